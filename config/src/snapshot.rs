//! Everything that a data plane needs to serve, as one immutable value.

use crate::{Auth, Digest, Key, Policy, Remote, ServerName};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub routes: Vec<Route>,
    /// Revoked keys are left out.
    pub keys: Vec<Key>,
    /// Seals session ids.
    pub session_secret: [u8; 16],
    /// The server at `/mcp` on the bare host.
    pub default_server: Option<ServerName>,
}

/// A server as a data plane sees it: without a hosted one's command or secrets.
#[derive(Clone, Debug)]
pub struct Route {
    pub name: ServerName,
    pub policy: Policy,
    pub access: Access,
    pub remote: Option<Remote>,
    /// Changes whenever the server's running instances must be replaced.
    pub definition: Digest,
}

impl Route {
    /// A server that takes no key cannot be kept to the operator's.
    pub fn is_keyless(&self) -> bool {
        self.policy.auth == Auth::None && self.access != Access::OperatorOnly
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    /// This host cannot hide the gateway's files from the server.
    OperatorOnly,
    Disabled(String),
}
