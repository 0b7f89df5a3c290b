//! What a client says about itself, when it registers or in a document.

use serde::{Deserialize, Serialize};

use super::redirect::{self, Redirect};
use super::reply::Refusal;

const MAX_NAME_CHARS: usize = 80;

/// The members of RFC 7591 that matter here.
#[derive(Deserialize)]
pub(super) struct Metadata {
    pub client_id: Option<String>,
    client_name: Option<String>,
    redirect_uris: Option<Vec<String>>,
    pub token_endpoint_auth_method: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Client {
    /// Nobody vouches for it. It may be empty.
    pub name: String,
    pub redirects: Vec<String>,
}

impl Metadata {
    pub fn parse(json: &str) -> Result<Self, Refusal> {
        serde_json::from_str(json).map_err(|error| {
            let cause = format!("the client's metadata is malformed: {:.200}", error.to_string());
            Refusal::new("invalid_client_metadata", cause)
        })
    }

    /// Keeps the safe redirect URIs, since a client lists those of all its platforms.
    pub fn client(&self) -> Result<Client, Refusal> {
        let listed = self.redirect_uris.iter().flatten();
        let redirects: Vec<_> =
            listed.filter(|uri| Redirect::parse(uri).is_some()).cloned().collect();
        if redirects.is_empty() {
            let cause = format!("`redirect_uris` has none that is usable: {}", redirect::RULE);
            return Err(Refusal::new("invalid_redirect_uri", cause));
        }
        Ok(Client { name: plain(self.client_name.as_deref().unwrap_or_default()), redirects })
    }
}

impl Client {
    /// The URI that was asked for, or else the client's only one.
    pub fn redirect<'a>(&'a self, asked: Option<&'a str>) -> Result<(&'a str, Redirect), Refusal> {
        let uri = match (asked, self.redirects.as_slice()) {
            (Some(asked), _) => asked,
            (None, [only]) => only,
            (None, _) => return Err(Refusal::request("`redirect_uri` is missing")),
        };
        let is_registered = self.redirects.iter().any(|own| redirect::matches(own, uri));
        let redirect = Redirect::parse(uri).filter(|_| is_registered);
        let unknown = || Refusal::request("`redirect_uri` is not one that the client registered");
        Ok((uri, redirect.ok_or_else(unknown)?))
    }
}

/// One short line, without the invisible characters that reorder or hide text.
fn plain(name: &str) -> String {
    let is_seen = |c: char| c.is_alphanumeric() || c.is_ascii_graphic() || c.is_whitespace();
    let seen = name.replace(|c| !is_seen(c), "");
    seen.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MAX_NAME_CHARS).collect()
}
