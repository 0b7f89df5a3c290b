//! Routes for keys.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use utoipa_axum::routes;

use super::extract::{WithRevision, with_revision};
use super::{Plane, Reply, Routes, to_the_end};
use crate::api::{CreatedKey, KeyInfo, NewKey, Page, PageQuery};
use crate::{Condition, Error};

type Created<T> = Result<(StatusCode, Json<T>), Error>;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_keys, create_key))
        .routes(routes!(create_keys))
        .routes(routes!(get_key, revoke_key))
}

/// List keys, oldest first, revoked ones included
#[utoipa::path(get, path = "/v1/keys", tag = "keys", params(PageQuery), responses((status = OK, body = Page<KeyInfo>)))]
async fn list_keys(State(plane): Plane, Query(page): Query<PageQuery>) -> Reply<Page<KeyInfo>> {
    plane.keys(&page).await.map(Json)
}

/// Make a key
#[utoipa::path(post, path = "/v1/keys", tag = "keys", request_body = NewKey, responses((status = CREATED, body = CreatedKey)))]
async fn create_key(plane: Plane, Json(new): Json<NewKey>) -> Created<CreatedKey> {
    let (status, Json(mut created)) = create_keys(plane, Json(vec![new])).await?;
    Ok((status, Json(created.swap_remove(0))))
}

/// Make up to 1,000 keys: all of them, or none
#[utoipa::path(post, path = "/v1/key-batches", tag = "keys", request_body = Vec<NewKey>, responses((status = CREATED, body = Vec<CreatedKey>)))]
async fn create_keys(
    State(plane): Plane,
    Json(new): Json<Vec<NewKey>>,
) -> Created<Vec<CreatedKey>> {
    let created = to_the_end(async move { plane.create_keys(new).await }).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// Describe the unrevoked key of this name. Its revision is its id
#[utoipa::path(get, path = "/v1/keys/{name}", tag = "keys", params(("name" = String, Path)), responses((status = OK, body = KeyInfo, headers(("ETag")))))]
async fn get_key(
    State(plane): Plane,
    Path(name): Path<String>,
) -> Result<WithRevision<KeyInfo>, Error> {
    Ok(with_revision(plane.key(&name).await?, |key| &key.id))
}

/// Revoke a key, and end its calls, streams and instances
#[utoipa::path(delete, path = "/v1/keys/{name}", tag = "keys", params(("name" = String, Path), Condition), responses((status = OK, body = KeyInfo)))]
async fn revoke_key(
    State(plane): Plane,
    Path(name): Path<String>,
    condition: Condition,
) -> Reply<KeyInfo> {
    to_the_end(async move { plane.revoke_key(&name, &condition).await }).await.map(Json)
}
