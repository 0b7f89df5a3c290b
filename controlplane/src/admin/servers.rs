//! Routes for declaring servers and looking at them.

use axum::Json;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{LogQuery, Named, WithRevision, with_revision};
use super::{Plane, Reply, Routes, to_the_end};
use crate::api::{
    Applied, Configuration, ConfigurationInfo, LogEntry, Page, PageQuery, Removed, ServerDetail,
    ServerStatus, Settings,
};
use crate::{Condition, Error};

const MAX_CONFIGURATION_BYTES: usize = 64 << 20;

type Revised<T> = Result<WithRevision<T>, Error>;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_configuration, apply_configuration))
        .layer(DefaultBodyLimit::max(MAX_CONFIGURATION_BYTES))
        .routes(routes!(list_servers))
        .routes(routes!(get_server, put_server, patch_server, remove_server))
        .routes(routes!(list_log_lines))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ApplyQuery {
    /// Say what would change, and change nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Name the servers of the configuration that was last applied
#[utoipa::path(get, path = "/v1/configuration", tag = "servers", responses((status = OK, body = ConfigurationInfo, headers(("ETag")))))]
async fn get_configuration(State(plane): Plane) -> WithRevision<ConfigurationInfo> {
    with_revision(plane.configuration().await, |own| &own.revision)
}

/// Apply a configuration in place of the last one, as one change
#[utoipa::path(put, path = "/v1/configuration", tag = "servers", params(ApplyQuery, Condition), request_body = Configuration, responses((status = OK, body = Applied, headers(("ETag")))))]
async fn apply_configuration(
    State(plane): Plane,
    Query(query): Query<ApplyQuery>,
    condition: Condition,
    Json(configuration): Json<Configuration>,
) -> Revised<Applied> {
    let applied =
        to_the_end(async move { plane.apply(configuration, query.dry_run, &condition).await });
    Ok(with_revision(applied.await?, |own| &own.revision))
}

/// List servers by name
#[utoipa::path(get, path = "/v1/servers", tag = "servers", params(PageQuery), responses((status = OK, body = Page<ServerStatus>)))]
async fn list_servers(
    State(plane): Plane,
    Query(page): Query<PageQuery>,
) -> Reply<Page<ServerStatus>> {
    plane.servers(&page).map(Json)
}

/// Describe a server
#[utoipa::path(get, path = "/v1/servers/{name}", tag = "servers", params(Named), responses((status = OK, body = ServerDetail, headers(("ETag")))))]
async fn get_server(
    State(plane): Plane,
    Path(Named { name }): Path<Named>,
) -> Revised<ServerDetail> {
    Ok(with_revision(plane.server(&name).await?, |own| &own.revision))
}

/// Declare a server, in place of any earlier entry of this name
#[utoipa::path(put, path = "/v1/servers/{name}", tag = "servers", params(Named, Condition), request_body = Settings, responses((status = OK, body = ServerDetail, headers(("ETag")))))]
async fn put_server(
    plane: Plane,
    name: Path<Named>,
    condition: Condition,
    settings: Json<Settings>,
) -> Revised<ServerDetail> {
    declare(plane, name, condition, (settings, false)).await
}

/// Replace some of a server's keys. `null` takes one away
#[utoipa::path(patch, path = "/v1/servers/{name}", tag = "servers", params(Named, Condition), request_body = Settings, responses((status = OK, body = ServerDetail, headers(("ETag")))))]
async fn patch_server(
    plane: Plane,
    name: Path<Named>,
    condition: Condition,
    settings: Json<Settings>,
) -> Revised<ServerDetail> {
    declare(plane, name, condition, (settings, true)).await
}

async fn declare(
    State(plane): Plane,
    Path(Named { name }): Path<Named>,
    condition: Condition,
    (Json(Settings(entry)), is_patch): (Json<Settings>, bool),
) -> Revised<ServerDetail> {
    let detail =
        to_the_end(async move { plane.put_server(&name, (entry, is_patch), &condition).await });
    Ok(with_revision(detail.await?, |own| &own.revision))
}

/// Stop a server, and delete its entry, deployments, secrets and callers' files. One that the
/// configuration file declares too is then served from there, and keeps its secrets and files
#[utoipa::path(delete, path = "/v1/servers/{name}", tag = "servers", params(Named, Condition), responses((status = OK, body = Removed)))]
async fn remove_server(
    State(plane): Plane,
    Path(Named { name }): Path<Named>,
    condition: Condition,
) -> Reply<Removed> {
    to_the_end(async move { plane.remove(&name, &condition).await }).await.map(Json)
}

/// Read the last 2,000 lines of a server's log, or those of them after a line
#[utoipa::path(get, path = "/v1/servers/{name}/logs", tag = "servers", params(Named, LogQuery), responses((status = OK, body = Vec<LogEntry>)))]
async fn list_log_lines(
    State(plane): Plane,
    Path(Named { name }): Path<Named>,
    Query(query): Query<LogQuery>,
) -> Reply<Vec<LogEntry>> {
    plane.fleet.logs(&name, query.after).map(Json)
}
