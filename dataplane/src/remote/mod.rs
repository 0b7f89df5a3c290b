//! Servers that are reached over HTTP, by Streamable HTTP or by the older HTTP+SSE.
//!
//! An instance of one is a session with it. Its multiplexer writes the same lines as for a
//! process, and a [`Link`] posts each of them.

mod connection;
mod courier;
mod errands;
mod link;
mod origin;
mod post;
mod response;
mod streams;
mod tls;

use toolquay_protocol::Code;
use toolquay_stdio_adapter::{Failure, Reach};

pub use self::link::Link;
pub use self::origin::Origin;

/// `what` completes "server NAME ...". Callers read it, so it holds no part of the URL.
fn unavailable(what: impl Into<String>, reach: Reach) -> Failure {
    Failure { code: Code::Unavailable, what: what.into(), reach }
}

fn bad_reply(what: impl Into<String>) -> Failure {
    Failure { code: Code::BadReply, what: what.into(), reach: Reach::Unknown }
}
