//! Bounds on what clients and servers may send.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub request_bytes: usize,
    /// One message from a server.
    pub message_bytes: usize,
    pub header_bytes: usize,
    /// Nesting in a request.
    pub json_depth: usize,
    /// Open connections on each worker.
    pub connections: usize,
    /// Large requests and unsent replies held by each worker.
    pub buffer_bytes: usize,
    /// Lists and resources cached by each worker.
    pub cache_bytes: usize,
    /// How long a client may take over a request's headers, or stall in a body or a reply.
    pub client_timeout: Duration,
    /// How long a session may go with no request and no stream.
    pub session_lifetime: Duration,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        request_bytes: 16 << 20,
        message_bytes: 64 << 20,
        header_bytes: 64 << 10,
        json_depth: 128,
        connections: 16_384,
        buffer_bytes: 1 << 30,
        cache_bytes: 128 << 20,
        client_timeout: Duration::from_secs(20),
        session_lifetime: Duration::from_secs(7 * 24 * 3600),
    };
}
