//! How this host reaches the web: its proxy, and the certificates that it trusts.

use std::path::PathBuf;
use std::sync::Arc;

use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy};
use url::Url;

use crate::source::{FetchError, Lookup, first_set};

/// A client that uses no proxy, follows no redirect, and takes any status for an answer.
pub fn direct(environment: Lookup) -> ConfigBuilder<AgentScope> {
    plain().tls_config(tls(environment))
}

/// The same for http alone, which saves reading the host's certificates.
pub fn plain() -> ConfigBuilder<AgentScope> {
    Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .user_agent(concat!("toolquay/", env!("CARGO_PKG_VERSION")))
}

fn tls(environment: Lookup) -> TlsConfig {
    let loaded = match first_set(environment, &["SSL_CERT_FILE"]).map(PathBuf::from) {
        Some(file) => {
            let folder = first_set(environment, &["SSL_CERT_DIR"]).map(PathBuf::from);
            rustls_native_certs::load_certs_from_paths(Some(&file), folder.as_deref())
        }
        None => rustls_native_certs::load_native_certs(),
    };
    let roots = loaded.certs.iter().map(|root| Certificate::from_der(root).to_owned());
    TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .build()
}

/// By curl's rules, which git follows too.
pub fn proxy(url: &Url, environment: Lookup) -> Result<Option<Proxy>, FetchError> {
    let exceptions = first_set(environment, &["no_proxy", "NO_PROXY"]).unwrap_or_default();
    let host = format!(".{}", url.host_str().unwrap_or_default());
    let is_exempt = exceptions.split([',', ' ']).any(|name| {
        let domain = name.trim_start_matches(['*', '.']).to_ascii_lowercase();
        name == "*" || host.ends_with(&format!(".{domain}"))
    });
    let name = format!("{}_proxy", url.scheme());
    let capitals = name.to_ascii_uppercase();
    first_set(environment, &[&name, &capitals, "all_proxy", "ALL_PROXY"])
        .filter(|_| !is_exempt)
        .map(|address| {
            let proxy = Proxy::new(&address).ok().filter(|_| !address.starts_with("socks"));
            proxy.ok_or_else(|| FetchError(format!("set {capitals} to an http(s) proxy's URL")))
        })
        .transpose()
}
