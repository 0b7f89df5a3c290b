//! JSON-RPC errors that the gateway raises or acts on.

use serde_json::Value;

/// The gateway's own codes lie outside the range that JSON-RPC reserves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Parse = -32700,
    InvalidRequest = -32600,
    MethodNotFound = -32601,
    InvalidParams = -32602,
    Internal = -32603,
    /// The stateless era uses `InvalidParams` for it.
    ResourceNotFound = -32002,
    HeaderMismatch = -32020,
    MissingCapability = -32021,
    UnsupportedRevision = -32022,
    /// Only in 2025-11-25.
    UrlElicitationRequired = -32042,
    Unauthorized = -31001,
    Forbidden = -31002,
    NotFound = -31003,
    /// The server could not take the call or ended before it replied.
    Unavailable = -31004,
    Timeout = -31005,
    /// A bound on waiting work was reached.
    Busy = -31006,
    /// The server replied with something that cannot be passed on.
    BadReply = -31007,
    /// A rate limit, a quota or a lockout.
    Limited = -31008,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct RpcError {
    pub code: Code,
    pub message: String,
    pub data: Option<Box<Value>>,
}

impl RpcError {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidParams, message)
    }

    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(Box::new(data)), ..self }
    }
}
