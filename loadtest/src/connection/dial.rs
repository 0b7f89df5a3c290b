//! Opens sockets to a URL, with TLS if it asks for that.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::Target;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Dialer {
    pub scheme: &'static str,
    /// With its port, if the URL has one.
    pub host: String,
    pub path: String,
    address: String,
    tls: Option<TlsConnector>,
    wants_http2: bool,
}

impl Dialer {
    pub fn new(target: &Target) -> Result<Self> {
        let (scheme, port, rest) = [("http", 80), ("https", 443)]
            .into_iter()
            .find_map(|(scheme, port)| {
                Some((scheme, port, target.url.strip_prefix(scheme)?.strip_prefix("://")?))
            })
            .context("the URL must start with http:// or https://")?;
        let (host, path) = rest.split_at(rest.find('/').context("the URL has no path")?);
        ensure!(
            !target.url.contains(|c: char| c.is_whitespace() || c.is_control()),
            "the URL has white space in it"
        );
        let address = if host.rsplit(']').next().is_some_and(|end| end.contains(':')) {
            host.to_owned()
        } else {
            format!("{host}:{port}")
        };
        let wants_http2 = target.http2_streams.is_some();
        let tls = (scheme == "https").then(|| connector(target.certificate.as_ref(), wants_http2));
        let (host, path) = (host.to_owned(), path.to_owned());
        Ok(Self { scheme, host, path, address, tls: tls.transpose()?, wants_http2 })
    }

    pub async fn connect(&self) -> Result<Box<dyn Socket>> {
        // Every name under `localhost` is loopback, but many resolvers do not know that.
        let address = &self.address[self.address.rfind(".localhost:").map_or(0, |dot| dot + 1)..];
        let stream = TcpStream::connect(address)
            .await
            .with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = self.address.rsplit_once(':').unwrap_or_default().0.trim_matches(['[', ']']);
        let stream = tls
            .connect(ServerName::try_from(name.to_owned())?, stream)
            .await
            .context("TLS failed")?;
        let has_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        ensure!(has_http2 || !self.wants_http2, "the server does not offer HTTP/2");
        Ok(Box::new(stream))
    }
}

fn connector(certificate: Option<&CertificateDer<'static>>, http2: bool) -> Result<TlsConnector> {
    let (trusted, provider) = match certificate {
        // Contenders get no choice, so that both do the same work.
        Some(certificate) => (
            vec![certificate.clone()],
            CryptoProvider {
                cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
                kx_groups: vec![kx_group::X25519],
                ..default_provider()
            },
        ),
        None => (rustls_native_certs::load_native_certs().certs, default_provider()),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![if http2 { "h2" } else { "http/1.1" }.into()];
    Ok(Arc::new(config).into())
}
