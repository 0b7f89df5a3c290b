//! How the two planes know each other. A join token holds a secret, which the data plane shows,
//! and the control plane's public key, to which it shows it. No certificate is needed.

use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use aws_lc_rs::signature::Ed25519KeyPair;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme};
use toolquay_config::{Digest, Secret};

/// Tells a link from other connections to the admin port.
pub const ALPN: &[u8] = b"toolquay-link";
const PREFIX: &str = "tqj_";

#[derive(Clone, PartialEq)]
pub struct JoinToken {
    pub(crate) secret: String,
    /// The digest of the control plane's public key.
    pin: Digest,
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{PREFIX}{}.{}", self.secret, URL_SAFE_NO_PAD.encode(self.pin.0))
    }
}

impl FromStr for JoinToken {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (secret, pin) = text.trim().strip_prefix(PREFIX)?.split_once('.')?;
            let pin = Digest(URL_SAFE_NO_PAD.decode(pin).ok()?.try_into().ok()?);
            Some(Self { secret: secret.to_owned(), pin })
        };
        read().ok_or_else(|| "it is not a join token; `toolquay join-token` prints one".into())
    }
}

impl JoinToken {
    pub(crate) fn client_config(&self) -> io::Result<Arc<ClientConfig>> {
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_protocol_versions(&[&TLS13]).map_err(io::Error::other)?;
        let pinned = builder.dangerous().with_custom_certificate_verifier(Arc::new(Pin(self.pin)));
        let mut config = pinned.with_no_client_auth();
        config.alpn_protocols = vec![ALPN.to_vec()];
        Ok(Arc::new(config))
    }
}

/// The control plane's side. All of it follows from one secret, which no data plane has.
pub struct Identity {
    pub token: JoinToken,
    pub tls: Arc<ServerConfig>,
}

impl Identity {
    pub fn new(root: &Secret) -> io::Result<Self> {
        let derive = |use_: &str| Digest::of(&[use_.as_bytes(), &root.digest().0].concat()).0;
        let pair = Ed25519KeyPair::from_seed_unchecked(&derive("key")).map_err(io::Error::other)?;
        let private = pair.to_pkcs8v1().map_err(io::Error::other)?.as_ref().to_vec();
        let provider = default_provider();
        let key = provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(private.into()));
        let key = key.map_err(io::Error::other)?;
        let public = key.public_key().ok_or(io::ErrorKind::Unsupported)?.to_vec();
        let secret = URL_SAFE_NO_PAD.encode(derive("token"));
        let token = JoinToken { secret, pin: Digest::of(&public) };

        let shown = CertifiedKey::new(vec![public.into()], key);
        let builder = ServerConfig::builder_with_provider(provider.into());
        let mut tls = (builder.with_protocol_versions(&[&TLS13]).map_err(io::Error::other)?)
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(shown.into())));
        tls.alpn_protocols = vec![ALPN.to_vec()];
        Ok(Self { token, tls: Arc::new(tls) })
    }
}

/// Trusts one raw public key (RFC 7250).
#[derive(Debug)]
struct Pin(Digest);

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match Digest::of(key) == self.0 {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(rustls::CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = default_provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature_with_raw_key(
            message,
            &key.as_ref().into(),
            signed,
            &algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
