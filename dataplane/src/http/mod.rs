//! HTTP/1.1 as pure functions.

mod chunked;
mod head;
#[cfg(test)]
mod properties;
mod reply;
mod response;

use std::time::Duration;

use serde_json::json;
use toolquay_protocol::{Code, RpcError};

pub use self::chunked::Chunked;
use self::head::lists;
pub use self::head::{Framing, Head, Headers, Verb, decimal};
pub use self::reply::{Extent, ReplyHead};
pub use self::response::{Manner, Response, Status};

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
        let challenge = || ("www-authenticate", r#"Bearer realm="toolquay""#.into());
        Self { status, error, header: (status == Status::Unauthorized).then(challenge) }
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

    pub fn body_too_large(limit: usize) -> Self {
        Self::new(
            Status::ContentTooLarge,
            format!("the request body is over the limit of {limit} bytes"),
        )
    }
}
