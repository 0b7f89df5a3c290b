//! TLS towards a remote server.

use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::runtime::Stream;

/// A whole record, with its overhead.
const READ_BYTES: usize = 17 << 10;

/// Trusts the system's certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
/// The first call reads files.
pub fn configuration() -> io::Result<Arc<ClientConfig>> {
    static LOADED: OnceLock<Arc<ClientConfig>> = OnceLock::new();
    if let Some(loaded) = LOADED.get() {
        return Ok(Arc::clone(loaded));
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(io::Error::other(
            "this host trusts no certificate; install ca-certificates or set SSL_CERT_FILE",
        ));
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut config =
        builder.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::clone(LOADED.get_or_init(|| Arc::new(config))))
}

pub struct Tls {
    session: ClientConnection,
    /// Records on their way in or out.
    records: Vec<u8>,
}

impl Tls {
    pub async fn handshake(
        config: Arc<ClientConfig>,
        host: &str,
        stream: &mut Stream,
    ) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let session = ClientConnection::new(config, name).map_err(io::Error::other)?;
        let mut tls = Self { session, records: Vec::new() };
        tls.flush(stream).await?;
        while tls.session.is_handshaking() {
            if !tls.fill(stream, &mut Vec::new()).await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            tls.flush(stream).await?;
        }
        Ok(tls)
    }

    pub async fn write_all(&mut self, stream: &mut Stream, mut plain: &[u8]) -> io::Result<()> {
        while !plain.is_empty() {
            plain = &plain[self.session.writer().write(plain)?..];
            self.flush(stream).await?;
        }
        Ok(())
    }

    /// Appends to `plain`. Returns false at the end of the stream.
    pub async fn read(&mut self, stream: &mut Stream, plain: &mut Vec<u8>) -> io::Result<bool> {
        let before = plain.len();
        while plain.len() == before && self.fill(stream, plain).await? {}
        Ok(plain.len() > before)
    }

    async fn flush(&mut self, stream: &mut Stream) -> io::Result<()> {
        self.records.clear();
        while self.session.wants_write() {
            self.session.write_tls(&mut self.records)?;
        }
        stream.write_all(&mut self.records).await
    }

    /// Reads once. Returns whether more can follow.
    async fn fill(&mut self, stream: &mut Stream, plain: &mut Vec<u8>) -> io::Result<bool> {
        self.records.clear();
        self.records.reserve(READ_BYTES);
        let mut is_open = self.session.wants_read() && stream.read(&mut self.records).await? > 0;
        let mut records = &self.records[..];
        while is_open && !records.is_empty() {
            self.session.read_tls(&mut records)?;
            let state = self.session.process_new_packets().map_err(io::Error::other)?;
            let start = plain.len();
            plain.resize(start + state.plaintext_bytes_to_read(), 0);
            self.session.reader().read_exact(&mut plain[start..])?;
            is_open = !state.peer_has_closed();
        }
        Ok(is_open)
    }
}
