//! An outside issuer whose tokens a server takes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::Grant;

/// The claims that hold what a client asked for, as RFC 9068 and as Entra and Okta name them.
const REQUESTED_CLAIMS: [&str; 2] = ["scope", "scp"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenIssuer {
    /// As its tokens spell it in `iss`.
    pub url: String,
    /// `None` leaves it to discovery.
    pub jwks_url: Option<Url>,
    /// A token must name one of them. Empty stands for the server's own URL.
    pub audiences: Vec<String>,
    /// The first of these that a token has holds its scopes.
    pub scope_claims: Vec<String>,
    /// What each value of that claim allows. `None` takes the values for our own scopes.
    pub scopes: Option<BTreeMap<String, Grant>>,
}

impl TokenIssuer {
    pub fn new(url: String) -> Self {
        let scope_claims = REQUESTED_CLAIMS.map(String::from).into();
        Self { url, jwks_url: None, audiences: Vec::new(), scope_claims, scopes: None }
    }

    /// A URL that signing keys may come from. The error says what it must be.
    pub fn checked_url(text: &str) -> Result<Url, &'static str> {
        let url = Url::parse(text).ok().filter(|_| !text.contains(char::is_whitespace));
        let url = url.ok_or("a URL that starts with https://")?;
        if !(url.scheme() == "https" || (url.scheme() == "http" && Self::is_loopback(&url))) {
            Err("https, unless its host is loopback")
        } else if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some()
        {
            Err("a URL without a user name or a fragment")
        } else {
            Ok(url)
        }
    }

    /// The same for all servers that take the same signing keys.
    pub fn key_source(&self) -> &str {
        self.jwks_url.as_ref().map_or(&self.url, Url::as_str)
    }

    pub fn is_loopback(url: &Url) -> bool {
        url.host().is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(ip) => ip.is_loopback(),
            Host::Ipv6(ip) => ip.is_loopback(),
        })
    }

    /// Whether a client can ask for the claim's values. It cannot ask for groups or roles.
    pub fn has_requestable_scopes(&self) -> bool {
        self.scope_claims.iter().any(|claim| REQUESTED_CLAIMS.contains(&claim.as_str()))
    }

    /// What these values of the claim allow together.
    pub fn grant(&self, claimed: &[String]) -> Grant {
        Grant(match &self.scopes {
            Some(meanings) => (claimed.iter().filter_map(|name| meanings.get(name)))
                .flat_map(|grant| grant.0.iter().cloned())
                .collect(),
            None => claimed.iter().filter_map(|name| name.parse().ok()).collect(),
        })
    }
}
