//! A certificate authority, a gateway that shows its certificates, and a client that trusts it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Gateway, PATIENCE, Refuse, Setup, fake};

pub type Client = StreamOwned<ClientConnection, TcpStream>;

/// It signs through an intermediate, so a client needs the whole chain.
pub struct Authority {
    root: CertificateDer<'static>,
    intermediate: CertifiedIssuer<'static, KeyPair>,
    pub folder: TempDir,
}

pub struct Issued {
    pub der: CertificateDer<'static>,
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl Authority {
    pub fn new() -> Self {
        let params = |name: &str| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let key = || KeyPair::generate().unwrap();
        let root = CertifiedIssuer::self_signed(params("root"), key()).unwrap();
        let intermediate = CertifiedIssuer::signed_by(params("middle"), key(), &root).unwrap();
        let own =
            Self { root: root.der().clone(), intermediate, folder: tempfile::tempdir().unwrap() };
        fs::write(own.file(), root.pem()).unwrap();
        own
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("root.pem")
    }

    /// `label` names the files.
    pub fn issue(&self, label: &str, names: &[&str]) -> Issued {
        let key_pair = KeyPair::generate().unwrap();
        let params =
            CertificateParams::new(names.iter().map(|name| (*name).into()).collect::<Vec<_>>());
        let own = params.unwrap().signed_by(&key_pair, &self.intermediate).unwrap();
        let [chain, key] =
            ["crt", "key"].map(|end| self.folder.path().join(format!("{label}.{end}")));
        fs::write(&chain, own.pem() + &self.intermediate.pem()).unwrap();
        fs::write(&key, key_pair.serialize_pem()).unwrap();
        Issued { der: own.der().clone(), chain, key }
    }

    /// Returns after the handshake.
    pub fn connect(
        &self,
        gateway: &Gateway,
        name: &str,
        version: &'static SupportedProtocolVersion,
    ) -> Client {
        let mut client = self.begin(gateway, name, version);
        client.conn.complete_io(&mut client.sock).unwrap();
        client
    }

    /// An address as `name` is not sent.
    pub fn begin(
        &self,
        gateway: &Gateway,
        name: &str,
        version: &'static SupportedProtocolVersion,
    ) -> Client {
        let mut roots = RootCertStore::empty();
        roots.add(self.root.clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
        let config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
        let name = name.to_owned().try_into().unwrap();
        let session = ClientConnection::new(Arc::new(config), name).unwrap();
        let socket = TcpStream::connect(&gateway.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        StreamOwned::new(session, socket)
    }
}

/// On io_uring, and on epoll.
pub fn drivers() -> [Setup; 2] {
    [Setup::default(), Setup::refusing(&[Refuse::IoUring])]
}

/// Serves the fake server, with each pair of a chain and its key.
pub fn start(mut setup: Setup, pairs: &[(&Path, &Path)]) -> Gateway {
    for (chain, key) in pairs {
        setup.args.push(format!("--tls-cert={}", chain.display()).leak());
        setup.args.push(format!("--tls-key={}", key.display()).leak());
    }
    setup.start(json!({ "fake": fake(json!({})) }))
}

/// All that comes back. It fails unless that ends with `close_notify`.
pub fn exchange(mut client: Client, request: &str) -> String {
    client.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    client.read_to_string(&mut response).unwrap();
    response
}

/// A gateway with one certificate.
pub struct Secure {
    pub gateway: Gateway,
    pub authority: Authority,
}

impl Secure {
    pub fn start(setup: Setup) -> Self {
        let authority = Authority::new();
        let Issued { chain, key, .. } = authority.issue("only", &["localhost", "127.0.0.1"]);
        Self { gateway: start(setup, &[(&chain, &key)]), authority }
    }

    pub fn url(&self) -> String {
        format!("{}/fake/mcp", self.gateway.welcome["url"].as_str().unwrap())
    }

    pub fn connect(&self) -> Client {
        self.authority.connect(&self.gateway, "localhost", &rustls::version::TLS13)
    }

    pub fn exchange(&self, request: &str) -> String {
        exchange(self.connect(), request)
    }
}
