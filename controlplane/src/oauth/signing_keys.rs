//! Fetches an outside issuer's keys. The operator named the issuer, so it may be on an intranet.

use std::time::{Duration, Instant};

use serde_json::Value;
use toolquay_builder::source::network;
use toolquay_config::TokenIssuer;
use toolquay_oauth::{SigningKeys, paths};
use url::Url;

const OPENID_PATH: &str = "/.well-known/openid-configuration";
const MAX_BYTES: u64 = 512 << 10;
const MAX_REDIRECTS: u32 = 3;

/// For discovery and the keys together.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A key set that [`SigningKeys::parse`] takes. An error is for the operator.
pub async fn fetch_signing_keys(issuer: &TokenIssuer) -> Result<String, String> {
    let (own, deadline) = (issuer.clone(), Instant::now() + TIMEOUT);
    let fetched = tokio::task::spawn_blocking(move || {
        let url = own.jwks_url.map_or_else(|| discover(&own.url, deadline), Ok)?;
        let json = get(&url, deadline)?;
        SigningKeys::parse(&json).map_err(|cause| format!("{url}: {cause}"))?;
        Ok(json)
    });
    (fetched.await.unwrap_or_else(|error| Err(error.to_string())))
        .map_err(|cause| format!("cannot get the signing keys of {}: {cause}", issuer.url))
}

fn discover(issuer: &str, deadline: Instant) -> Result<Url, String> {
    let base = TokenIssuer::checked_url(issuer).map_err(|rule| format!("`url` must be {rule}"))?;
    let path = base.path().trim_end_matches('/');
    let mut failures = Vec::new();
    // OpenID Connect appends to an issuer's path, and RFC 8414 goes in front of it.
    for path in [format!("{path}{OPENID_PATH}"), format!("{}{path}", paths::METADATA)] {
        let mut url = base.clone();
        url.set_path(&path);
        let named = |json: String| {
            keys_named_in(&json, issuer, &base).map_err(|cause| format!("{url}: {cause}"))
        };
        match get(&url, deadline).and_then(named) {
            Ok(url) => return Ok(url),
            Err(cause) => failures.push(cause),
        }
    }
    Err(format!("{}; check `url`, or give `jwks_url`", failures.join("; ")))
}

fn keys_named_in(json: &str, issuer: &str, base: &Url) -> Result<Url, String> {
    let document: Value = serde_json::from_str(json).map_err(|_| "it is not JSON")?;
    if document["issuer"] != issuer {
        return Err(format!("its issuer is {:.200}", document["issuer"].to_string()));
    }
    let url = TokenIssuer::checked_url(document["jwks_uri"].as_str().unwrap_or_default())
        .map_err(|rule| format!("its `jwks_uri` must be {rule}"))?;
    if url.scheme() != "https" && base.scheme() == "https" {
        return Err("its `jwks_uri` must be https".into());
    }
    Ok(url)
}

fn get(url: &Url, deadline: Instant) -> Result<String, String> {
    let mut config = network::direct(&super::variable)
        .timeout_global(Some(deadline.saturating_duration_since(Instant::now())));
    if url.scheme() == "https" {
        config = config.https_only(true).max_redirects(MAX_REDIRECTS);
    }
    if !TokenIssuer::is_loopback(url) {
        let proxy = network::proxy(url, &super::variable).map_err(|error| error.to_string())?;
        config = config.proxy(proxy);
    }
    let explain = |error| format!("{url}: {error}");
    let request = config.build().new_agent().get(url.as_str());
    let mut reply = request.call().map_err(explain)?;
    if reply.status() != 200 {
        return Err(format!("{url} answered {}", reply.status()));
    }
    reply.body_mut().with_config().limit(MAX_BYTES).read_to_string().map_err(explain)
}
