//! Routes for builds, deployments, secrets and webhooks.

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;
use toolquay_builder::source::Verdict;
use toolquay_config::ServerName;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{LogQuery, Named};
use super::{Plane, Reply, Routes, failure, to_the_end};
use crate::api::{Build, Deployed, DeploymentInfo, NewDeployment, SecretValue, Webhook};
use crate::{Condition, Error};

/// GitHub sends no larger payload.
const MAX_PUSH_BYTES: usize = 25 << 20;
/// Anyone may send a push, so few are read at once, and none for long.
static PUSHES: Semaphore = Semaphore::const_new(4);
const PUSH_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(deploy))
        .routes(routes!(get_build, cancel_build))
        .routes(routes!(list_deployments))
        .routes(routes!(roll_back))
        .routes(routes!(list_secrets))
        .routes(routes!(set_secret, unset_secret))
        .routes(routes!(create_webhook))
}

pub(super) fn push_route() -> Routes {
    Routes::new().routes(routes!(hear_push))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct SecretPath {
    #[param(value_type = String, example = "demo")]
    name: ServerName,
    variable: String,
}

/// Queue a build. Nothing that is served changes until it has been verified
#[utoipa::path(post, path = "/v1/servers/{name}/builds", tag = "deployments", params(Named, Condition), request_body = NewDeployment, responses((status = ACCEPTED, body = Build)))]
async fn deploy(
    State(plane): Plane,
    Path(Named { name }): Path<Named>,
    condition: Condition,
    Json(new): Json<NewDeployment>,
) -> Result<(StatusCode, Json<Build>), Error> {
    Ok((StatusCode::ACCEPTED, Json(plane.deploy(&name, new, &condition).await?)))
}

/// Read a build's state and log
#[utoipa::path(get, path = "/v1/builds/{id}", tag = "deployments", params(("id" = u64, Path), LogQuery), responses((status = OK, body = Build)))]
async fn get_build(
    State(plane): Plane,
    Path(id): Path<u64>,
    Query(query): Query<LogQuery>,
) -> Reply<Build> {
    plane.build(id, query.after).map(Json)
}

/// Cancel a build
#[utoipa::path(delete, path = "/v1/builds/{id}", tag = "deployments", params(("id" = u64, Path)), responses((status = OK, body = Build)))]
async fn cancel_build(State(plane): Plane, Path(id): Path<u64>) -> Reply<Build> {
    plane.cancel_build(id).await.map(Json)
}

/// List a server's last three deployments. The first is serving
#[utoipa::path(get, path = "/v1/servers/{name}/deployments", tag = "deployments", params(Named), responses((status = OK, body = Vec<DeploymentInfo>)))]
async fn list_deployments(
    State(plane): Plane,
    Path(Named { name }): Path<Named>,
) -> Reply<Vec<DeploymentInfo>> {
    plane.deployments(&name).await.map(Json)
}

/// Serve the previous deployment again
#[utoipa::path(post, path = "/v1/servers/{name}/rollback", tag = "deployments", params(Named, Condition), responses((status = OK, body = Deployed)))]
async fn roll_back(
    State(plane): Plane,
    Path(Named { name }): Path<Named>,
    condition: Condition,
) -> Reply<Deployed> {
    to_the_end(async move { plane.rollback(&name, &condition).await }).await.map(Json)
}

/// List the names of a server's secrets
#[utoipa::path(get, path = "/v1/servers/{name}/secrets", tag = "secrets", params(Named), responses((status = OK, body = Vec<String>)))]
async fn list_secrets(State(plane): Plane, Path(Named { name }): Path<Named>) -> Json<Vec<String>> {
    Json(plane.secret_names(&name).await)
}

/// Set a secret, and list the names that the server then has
#[utoipa::path(put, path = "/v1/servers/{name}/secrets/{variable}", tag = "secrets", params(SecretPath, Condition), request_body = SecretValue, responses((status = OK, body = Vec<String>)))]
async fn set_secret(
    State(plane): Plane,
    Path(SecretPath { name, variable }): Path<SecretPath>,
    condition: Condition,
    body: Result<Json<SecretValue>, JsonRejection>,
) -> Reply<Vec<String>> {
    // The parser's own message could quote the value.
    let Json(SecretValue { value }) =
        body.map_err(|_| Error::Invalid(r#"the body must be JSON, as {"value": "..."}"#.into()))?;
    to_the_end(async move { plane.set_secret(&name, &variable, Some(value), &condition).await })
        .await
        .map(Json)
}

/// Delete a secret, and list the names that the server then has
#[utoipa::path(delete, path = "/v1/servers/{name}/secrets/{variable}", tag = "secrets", params(SecretPath, Condition), responses((status = OK, body = Vec<String>)))]
async fn unset_secret(
    State(plane): Plane,
    Path(SecretPath { name, variable }): Path<SecretPath>,
    condition: Condition,
) -> Reply<Vec<String>> {
    to_the_end(async move { plane.set_secret(&name, &variable, None, &condition).await })
        .await
        .map(Json)
}

/// Make the secret with which a git host signs its pushes
#[utoipa::path(post, path = "/v1/servers/{name}/webhook", tag = "deployments", params(Named), responses((status = OK, body = Webhook)))]
async fn create_webhook(State(plane): Plane, Path(Named { name }): Path<Named>) -> Reply<Webhook> {
    to_the_end(async move { plane.create_webhook(&name).await }).await.map(Json)
}

/// Take a git host's signed push, and build the server again
#[utoipa::path(post, path = "/v1/servers/{name}/push", tag = "deployments", security(()), params(Named), responses((status = ACCEPTED, body = Object), (status = OK, description = "The push was to something else", body = Object)))]
async fn hear_push(
    State(plane): Plane,
    Path(Named { name }): Path<Named>,
    request: Request,
) -> Result<Response, Error> {
    let (head, body) = request.into_parts();
    let header = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
    let verdict = match plane.webhook_of(&name).await {
        None => Verdict::Unsigned,
        Some(webhook) => {
            let read = async {
                (PUSHES.acquire().await, axum::body::to_bytes(body, MAX_PUSH_BYTES).await)
            };
            let Ok((_turn, Ok(body))) = tokio::time::timeout(PUSH_TIMEOUT, read).await else {
                return Err(Error::Invalid("the request was too large or too slow".into()));
            };
            plane.hear_push(&name, &webhook, &header, &body)
        }
    };
    Ok(match verdict {
        Verdict::Unsigned => {
            failure(StatusCode::UNAUTHORIZED, &"the signature is missing or wrong")
        }
        Verdict::Ignored(reason) => Json(json!({ "ignored": reason })).into_response(),
        Verdict::Redeploy => {
            (StatusCode::ACCEPTED, Json(json!({ "redeploying": true }))).into_response()
        }
    })
}
