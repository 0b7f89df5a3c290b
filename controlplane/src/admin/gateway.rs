//! Routes about the gateway as a whole.

use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::{Plane, Reply, Routes};
use crate::api::{DataPlane, Gateway, JoinToken, Page, PageQuery, UsageQuery, UsageRow};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_status))
        .routes(routes!(list_data_planes))
        .routes(routes!(get_join_token))
        .routes(routes!(list_usage))
        .routes(routes!(get_metrics))
}

pub(super) fn health() -> Routes {
    Routes::new().routes(routes!(get_health))
}

/// Answers once the control plane is ready
#[utoipa::path(get, path = "/healthz", tag = "gateway", security(()), responses((status = OK, body = Object)))]
async fn get_health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

/// Describe the gateway
#[utoipa::path(get, path = "/v1/status", tag = "gateway", responses((status = OK, body = Gateway)))]
async fn get_status(State(plane): Plane) -> Json<Gateway> {
    Json(plane.gateway())
}

/// List the data planes in other processes that are joined, or have left within a week
#[utoipa::path(get, path = "/v1/dataplanes", tag = "gateway", params(PageQuery), responses((status = OK, body = Page<DataPlane>)))]
async fn list_data_planes(
    State(plane): Plane,
    Query(page): Query<PageQuery>,
) -> Reply<Page<DataPlane>> {
    let mut planes = plane.data_planes().await?;
    planes.retain(|own| Some(&own.id) > page.after.as_ref());
    page.of(planes, |own| own.id.clone()).map(Json)
}

/// Get the token with which a data plane on another machine joins
#[utoipa::path(get, path = "/v1/join-token", tag = "gateway", responses((status = OK, body = JoinToken)))]
async fn get_join_token(Extension(token): Extension<JoinToken>) -> Json<JoinToken> {
    Json(token)
}

/// List a month's calls by server, caller and tool
#[utoipa::path(get, path = "/v1/usage", tag = "gateway", params(UsageQuery, PageQuery), responses((status = OK, body = Page<UsageRow>)))]
async fn list_usage(
    State(plane): Plane,
    Query(query): Query<UsageQuery>,
    Query(page): Query<PageQuery>,
) -> Reply<Page<UsageRow>> {
    super::to_the_end(async move { plane.usage(&query, &page).await }).await.map(Json)
}

/// Scrape Prometheus metrics, with the admin token or the metrics token
#[utoipa::path(get, path = "/metrics", tag = "gateway", responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
async fn get_metrics(State(plane): Plane) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, OPEN_METRICS)], plane.metrics().await)
}
