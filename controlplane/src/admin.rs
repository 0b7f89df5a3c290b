//! The admin API over HTTP. Every request needs the admin token; a caller's key is no use here.

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get};
use axum::{Json, Router};
use serde::Deserialize;
use tokio::net::TcpListener;
use toolquay_config::{Digest, HostPolicy, InvalidName};

use crate::api::{CreatedKey, Failure, KeyInfo, LogEntry, NewKey, Status};
use crate::{ControlPlane, Error};

type Plane = State<Arc<ControlPlane>>;

pub struct Guard {
    pub token: Digest,
    pub hosts: HostPolicy,
}

pub async fn serve(
    listener: TcpListener,
    plane: Arc<ControlPlane>,
    guard: Guard,
) -> std::io::Result<()> {
    let router = Router::new()
        .route("/v1/status", get(status))
        .route("/v1/keys", get(list_keys).post(create_key))
        .route("/v1/keys/{name}", delete(revoke_key))
        .route("/v1/servers/{name}/logs", get(logs))
        .fallback(async || Error::NotFound("no such URL; the admin API is under /v1".into()))
        .layer(middleware::from_fn_with_state(Arc::new(guard), authorize))
        .with_state(plane);
    axum::serve(listener, router).await
}

async fn authorize(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let value = |name| headers.get(name).map(HeaderValue::as_bytes);
    if let Err(cause) =
        guard.hosts.check(value(header::HOST).unwrap_or_default(), value(header::ORIGIN))
    {
        return failure(StatusCode::FORBIDDEN, &cause);
    }
    let token = value(header::AUTHORIZATION).and_then(toolquay_config::bearer_token);
    if token.map(Digest::of) != Some(guard.token) {
        return failure(StatusCode::UNAUTHORIZED, &"the admin token is missing or wrong");
    }
    next.run(request).await
}

async fn status(State(plane): Plane) -> Json<Status> {
    Json(plane.status())
}

async fn list_keys(State(plane): Plane) -> Result<Json<Vec<KeyInfo>>, Error> {
    plane.keys().await.map(Json)
}

async fn create_key(
    State(plane): Plane,
    new: Result<Json<NewKey>, JsonRejection>,
) -> Result<(StatusCode, Json<CreatedKey>), Error> {
    let Json(new) = new.map_err(|rejection| Error::Invalid(rejection.body_text()))?;
    let created = to_the_end(async move { plane.create_key(new).await }).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

async fn revoke_key(State(plane): Plane, Path(name): Path<String>) -> Result<Json<KeyInfo>, Error> {
    to_the_end(async move { plane.revoke_key(&name).await }).await.map(Json)
}

#[derive(Deserialize)]
struct LogQuery {
    #[serde(default)]
    after: u64,
}

async fn logs(
    State(plane): Plane,
    Path(name): Path<String>,
    query: Result<Query<LogQuery>, QueryRejection>,
) -> Result<Json<Vec<LogEntry>>, Error> {
    let Query(query) = query.map_err(|rejection| Error::Invalid(rejection.body_text()))?;
    let name = name.parse().map_err(|error: InvalidName| Error::Invalid(error.to_string()))?;
    plane.fleet.logs(&name, query.after).map(Json)
}

/// A handler is dropped when its client leaves, which could leave a change stored but not in force.
async fn to_the_end<T: Send + 'static>(change: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(change).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn failure(status: StatusCode, cause: &dyn std::fmt::Display) -> Response {
    (status, Json(Failure { error: cause.to_string() })).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Store(_) | Self::Io(..) | Self::DataPlaneGone => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        failure(status, &self)
    }
}
