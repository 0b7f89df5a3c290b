//! Requests for the authorization server, which a data plane passes to the control plane.

use std::net::IpAddr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{KeyId, ServerName};

#[derive(Debug, Serialize, Deserialize)]
pub struct WebRequest {
    /// In capitals.
    pub method: String,
    /// How the client reached the gateway, as in `https://mcp.example.com`. It is the issuer.
    pub origin: String,
    /// The server whose own host that is.
    pub site: Option<ServerName>,
    pub path: String,
    pub query: String,
    pub content_type: Option<String>,
    pub authorization: Option<String>,
    pub body: String,
    pub address: IpAddr,
    /// What came of the key in a consent form. The data plane checks it, since it counts wrong
    /// guesses, and takes it out of `body`.
    pub key: Option<Result<KeyId, String>>,
    /// By the data plane's clock. An answer begun after this may no longer reach the client.
    pub deadline: Option<SystemTime>,
}

impl WebRequest {
    /// The server that `resource` would be the URL of. Strangers see the answer, so it does not
    /// depend on which servers exist.
    pub fn server_at(&self, resource: &str) -> Option<ServerName> {
        let path = resource.strip_prefix(&self.origin)?.trim_end_matches('/');
        let prefix = ["/mcp", "/sse"].iter().find_map(|door| path.strip_suffix(door))?;
        if let Some(site) = &self.site {
            return prefix.is_empty().then(|| site.clone());
        }
        let spelling = prefix.strip_prefix('/')?;
        spelling.parse().ok().filter(|own: &ServerName| own.as_str().eq_ignore_ascii_case(spelling))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WebResponse {
    pub status: u16,
    /// With names in lower case, and none of those that frame a body.
    pub headers: Vec<(String, String)>,
    pub body: String,
}
