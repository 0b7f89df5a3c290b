//! The one shape of every error.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::Error;
use crate::api::{Cause, Failure};

const MAX_MESSAGE_BYTES: usize = 4096;

pub(super) fn failure(status: StatusCode, cause: &dyn std::fmt::Display) -> Response {
    let code = match status {
        StatusCode::UNAUTHORIZED => "unauthorized",
        StatusCode::FORBIDDEN => "forbidden",
        StatusCode::NOT_FOUND => "not_found",
        StatusCode::METHOD_NOT_ALLOWED => "method_not_allowed",
        StatusCode::CONFLICT => "conflict",
        StatusCode::PRECONDITION_FAILED => "condition_failed",
        StatusCode::PAYLOAD_TOO_LARGE => "too_large",
        StatusCode::INSUFFICIENT_STORAGE => "disk_full",
        _ if status.is_client_error() => "invalid",
        _ => "internal",
    };
    let error = Cause { code: code.into(), message: cause.to_string() };
    let mut response = (status, Json(Failure { error })).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// axum's own errors, for a path, query, body or method that does not fit, are plain text.
pub(super) async fn give_shape(response: Response) -> Response {
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|own| own == "application/json");
    if response.status().is_success() || is_json {
        return response;
    }
    let (head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, MAX_MESSAGE_BYTES).await.unwrap_or_default();
    let (status, cause) = match (head.status, String::from_utf8_lossy(&text)) {
        (StatusCode::METHOD_NOT_ALLOWED, _) => (head.status, "this URL takes other methods".into()),
        (StatusCode::UNPROCESSABLE_ENTITY, cause) => (StatusCode::BAD_REQUEST, cause),
        unchanged => unchanged,
    };
    let mut shaped =
        failure(status, &if cause.is_empty() { "the request is malformed" } else { &cause });
    shaped
        .headers_mut()
        .extend(head.headers.get(header::ALLOW).map(|own| (header::ALLOW, own.clone())));
    shaped
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::ConditionFailed(_) => StatusCode::PRECONDITION_FAILED,
            Self::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            Self::Store(_) | Self::Io(..) | Self::DataPlaneGone | Self::WrongMasterKey => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        failure(status, &self)
    }
}
