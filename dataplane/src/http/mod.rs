//! HTTP as pure functions. HTTP/1.1 is parsed and framed here, and HTTP/2 by hyper.

mod chunked;
mod head;
mod headers;
#[cfg(test)]
mod properties;
mod reply;
mod response;
mod status;

use std::time::Duration;

use serde_json::json;
use toolquay_protocol::{Code, RpcError};

pub use self::chunked::Chunked;
pub use self::head::{Framing, Head, Verb};
use self::headers::lists;
pub use self::headers::{Headers, decimal};
pub use self::reply::{Extent, ReplyHead};
pub use self::response::{Manner, Response};
pub use self::status::Status;

/// The methods that MCP uses.
pub const VERBS: &str = "GET, POST, DELETE";

/// A request turned away with an HTTP error, whose body is a JSON-RPC error.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: Status,
    pub error: RpcError,
    /// One that goes with the status. Its value is safe to write as it is.
    pub header: Option<(&'static str, Box<str>)>,
}

impl Refusal {
    #[cold]
    pub fn new(status: Status, text: impl Into<String>) -> Self {
        let code = match status {
            Status::Unauthorized => Code::Unauthorized,
            Status::Forbidden => Code::Forbidden,
            Status::NotFound => Code::NotFound,
            Status::RequestTimeout => Code::Timeout,
            Status::Unavailable => Code::Unavailable,
            _ => Code::InvalidRequest,
        };
        Self::of(status, RpcError::new(code, text))
    }

    pub fn of(status: Status, error: RpcError) -> Self {
        let header = match status {
            Status::Unauthorized => Some(("www-authenticate", r#"Bearer realm="toolquay""#.into())),
            Status::MethodNotAllowed => Some(("allow", VERBS.into())),
            _ => None,
        };
        Self { status, error, header }
    }

    pub fn for_now(text: impl Into<String>, wait: Duration) -> Self {
        let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0 || wait.is_zero());
        let error =
            RpcError::new(Code::Limited, format!("{}; try again in {seconds} s", text.into()))
                .with_data(json!({ "retryAfterSeconds": seconds }));
        let header = Some(("retry-after", seconds.to_string().into()));
        Self { status: Status::TooManyRequests, error, header }
    }

    pub fn bad_request(text: impl Into<String>) -> Self {
        Self::new(Status::BadRequest, text)
    }

    /// 404 is what makes a client start a new session.
    pub fn unknown_session() -> Self {
        Self::new(Status::NotFound, "the session is unknown or has ended; send `initialize` again")
    }

    pub fn out_of_buffers() -> Self {
        Self::new(
            Status::Unavailable,
            "the gateway holds too many large messages; see --max-buffer-bytes",
        )
    }

    pub fn too_slow() -> Self {
        Self::new(Status::RequestTimeout, "the request arrived too slowly")
    }

    pub fn ended_early() -> Self {
        Self::bad_request("the request ended early")
    }

    /// `size` is that of the body, or of as much as is known of it.
    pub fn unless_body_fits(size: usize, limit: usize) -> Result<(), Self> {
        if size <= limit {
            return Ok(());
        }
        let text = format!("the request body is over the limit of {limit} bytes");
        Err(Self::new(Status::ContentTooLarge, text))
    }
}
