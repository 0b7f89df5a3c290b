//! The forms that an answer takes.

use serde_json::{Value, json};
use toolquay_config::web::WebResponse;
use toolquay_oauth::quotable;

use crate::Error;

const INVALID_CLIENT: &str = "invalid_client";
const UNAVAILABLE: &str = "temporarily_unavailable";

/// An OAuth error.
#[derive(Debug)]
pub(super) struct Refusal {
    pub code: &'static str,
    pub cause: String,
}

impl Refusal {
    pub fn new(code: &'static str, cause: impl Into<String>) -> Self {
        Self { code, cause: cause.into() }
    }

    pub fn request(cause: impl Into<String>) -> Self {
        Self::new("invalid_request", cause)
    }

    pub fn client(cause: impl Into<String>) -> Self {
        Self::new(INVALID_CLIENT, cause)
    }

    pub fn grant(cause: impl Into<String>) -> Self {
        Self::new("invalid_grant", cause)
    }

    pub fn unavailable(cause: impl Into<String>) -> Self {
        Self::new(UNAVAILABLE, cause)
    }

    pub fn status(&self) -> u16 {
        if self.code == UNAVAILABLE { 503 } else { 400 }
    }

    pub fn json(&self) -> WebResponse {
        let body = json!({ "error": self.code, "error_description": quotable(&self.cause) });
        if self.code == INVALID_CLIENT {
            with(json(401, &body), &[("www-authenticate", "Basic realm=\"clients\"")])
        } else {
            json(self.status(), &body)
        }
    }
}

/// Never `invalid_grant`, on which a client throws its tokens away.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        tracing::warn!("an OAuth request failed: {error}");
        Self::unavailable("the gateway failed, and its log says why; try again")
    }
}

pub(super) fn new(status: u16, headers: &[(&str, &str)], body: String) -> WebResponse {
    let always = [("cache-control", "no-store"), ("x-content-type-options", "nosniff")];
    with(with(WebResponse { status, headers: Vec::new(), body }, &always), headers)
}

pub(super) fn json(status: u16, body: &Value) -> WebResponse {
    new(status, &[("content-type", "application/json")], body.to_string())
}

pub(super) fn wrong_method(allowed: &str) -> WebResponse {
    let refusal = Refusal::request(format!("the methods here are {allowed}"));
    with(WebResponse { status: 405, ..refusal.json() }, &[("allow", allowed)])
}

pub(super) fn preflight() -> WebResponse {
    let headers = [
        ("access-control-allow-methods", "GET, POST"),
        // The wildcard does not cover `authorization`.
        ("access-control-allow-headers", "authorization, content-type, mcp-protocol-version, *"),
        ("access-control-max-age", "7200"),
    ];
    new(204, &headers, String::new())
}

/// Safe, since nothing here depends on a cookie.
pub(super) fn for_any_origin(response: WebResponse) -> WebResponse {
    with(response, &[("access-control-allow-origin", "*")])
}

fn with(mut response: WebResponse, headers: &[(&str, &str)]) -> WebResponse {
    response.headers.extend(headers.iter().map(|&(name, value)| (name.into(), value.into())));
    response
}
