//! The accepting worker's half of a request: read it, authorize it, and render what comes back.

mod admission;
mod connection;
mod exchange;
mod judge;
mod list_filter;
mod outbox;
mod permit;
mod precedent;
mod session_token;
mod slots;
mod trial;
mod wire;

pub use self::connection::serve;
pub use self::permit::Permitted;
pub use self::slots::Slots;
pub use self::trial::try_server;
