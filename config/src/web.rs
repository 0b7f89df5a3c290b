//! Requests for the authorization server, which a data plane passes to the control plane.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::KeyId;

#[derive(Debug, Serialize, Deserialize)]
pub struct WebRequest {
    /// In capitals.
    pub method: String,
    /// How the client reached the gateway, as in `https://mcp.example.com`. It is the issuer.
    pub origin: String,
    pub path: String,
    pub query: String,
    pub content_type: Option<String>,
    pub authorization: Option<String>,
    pub body: String,
    pub address: IpAddr,
    /// What came of the key in a consent form. The data plane checks it, since it counts wrong
    /// guesses, and takes it out of `body`.
    pub key: Option<Result<KeyId, String>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WebResponse {
    pub status: u16,
    /// With names in lower case, and none of those that frame a body.
    pub headers: Vec<(String, String)>,
    pub body: String,
}
