//! Keys: the secret that a caller holds, and what the gateway keeps of it.

use std::fmt;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{Environment, Grant, ServerName};

const PREFIX: &str = "tq_";

/// Bytes from the operating system's generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux always has a random number generator");
    bytes
}

/// The token in an `Authorization` header, if its scheme is `Bearer`.
pub fn bearer_token(header: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = header.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

/// The public part of a key. Unlike a key's name it is never reused, so it can own private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyId(pub [u8; 8]);

impl KeyId {
    /// The id that a presented secret claims. One that an operator chose has no id in it and
    /// goes under a fixed one.
    pub fn claimed_by(secret: &[u8]) -> Self {
        let id = secret.strip_prefix(PREFIX.as_bytes()).and_then(|rest| rest.first_chunk());
        Self(*id.unwrap_or(b"supplied"))
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.0.escape_ascii())
    }
}

/// `tq_`, the id, `_`, and 256 random bits: 55 bytes, which SHA-256 takes in one block.
pub struct Secret(String);

impl Secret {
    pub fn generate() -> Self {
        let id =
            random_bytes().map(|byte| b"abcdefghijklmnopqrstuvwxyz234567"[usize::from(byte % 32)]);
        Self(format!("{PREFIX}{}_{}", KeyId(id), URL_SAFE_NO_PAD.encode(random_bytes::<32>())))
    }

    /// A secret that the operator chose, if it fits in a header.
    pub fn supplied(text: String) -> Option<Self> {
        (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())).then_some(Self(text))
    }

    pub fn id(&self) -> KeyId {
        KeyId::claimed_by(self.0.as_bytes())
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.0.as_bytes())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// SHA-256. A secret of 256 random bits cannot be guessed, so a slow hash would add nothing.
#[derive(Clone, Copy, Debug, Eq, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        constant_time_eq::constant_time_eq_32(&self.0, &other.0)
    }
}

/// All that a data plane knows of a key. Its scopes never change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub id: KeyId,
    pub digest: Digest,
    /// Empty covers every server.
    pub servers: Vec<ServerName>,
    pub grant: Grant,
    pub expires: Option<SystemTime>,
    /// Calls to all its servers together.
    pub monthly_quota: Option<u32>,
    /// Held by whoever runs the gateway, and so trusted with that account's files.
    pub operator: bool,
    /// Set if it has credentials of its own for its one server. A data plane is given only those
    /// that it must put in a remote server's headers.
    pub credentials: Option<Environment>,
}

impl Key {
    /// The operator's key to everything, for ever.
    pub fn for_operator(secret: &Secret) -> Self {
        Self {
            id: secret.id(),
            digest: secret.digest(),
            servers: Vec::new(),
            grant: Grant::everything(),
            expires: None,
            monthly_quota: None,
            operator: true,
            credentials: None,
        }
    }

    pub fn covers(&self, server: &ServerName) -> bool {
        self.servers.is_empty() || self.servers.contains(server)
    }

    /// `now` is called only for a key that can expire.
    pub fn has_expired(&self, now: impl FnOnce() -> SystemTime) -> bool {
        self.expires.is_some_and(|expires| expires <= now())
    }
}
