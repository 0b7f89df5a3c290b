//! The accepting worker's half of a request: read it, authorize it, and render what comes back.

mod admission;
mod batch;
mod body;
mod connection;
mod exchange;
mod http2;
mod inner;
mod intake;
mod judge;
mod oauth;
mod opening;
mod outbox;
mod pass;
mod permit;
mod precedent;
mod rendering;
mod session_token;
mod slots;
mod stateless;
mod stdio;
mod trial;
mod verdict;
mod wire;

pub use self::connection::serve;
pub use self::permit::Permitted;
pub use self::slots::Slots;
pub use self::stdio::{Input, serve_lines};
pub use self::trial::try_server;
