//! Parts of a request that several routes take, with their descriptions.

use std::convert::Infallible;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::header::{self, HeaderName};
use axum::http::request::Parts;
use serde::Deserialize;
use toolquay_config::ServerName;
use utoipa::IntoParams;

use crate::Condition;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct Named {
    /// The server's.
    #[param(value_type = String, example = "demo")]
    pub name: ServerName,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct LogQuery {
    /// The `sequence` of the last line that was read.
    #[serde(default)]
    pub after: u64,
}

pub(super) type WithRevision<T> = ([(HeaderName, String); 1], Json<T>);

pub(super) fn with_revision<T>(value: T, revision: impl FnOnce(&T) -> &String) -> WithRevision<T> {
    ([(header::ETAG, format!("\"{}\"", revision(&value)))], Json(value))
}

impl<S: Sync> FromRequestParts<S> for Condition {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let joined = |name| {
            let values = request.headers.get_all(name).into_iter();
            let values: Vec<_> =
                values.map(|own| String::from_utf8_lossy(own.as_bytes())).collect();
            (!values.is_empty()).then(|| values.join(","))
        };
        Ok(Self {
            if_match: joined(header::IF_MATCH),
            if_none_match: joined(header::IF_NONE_MATCH),
        })
    }
}
