//! Codes and refresh tokens, which are good for one use.
//!
//! A family stores only the digest of its latest. Each is sealed with its family's id, so an
//! earlier one is still told from a forgery, with no table of those that were used.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use toolquay_config::{Digest, random_bytes};
use toolquay_oauth::Seal;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ticket {
    Code,
    Refresh,
}

impl Ticket {
    pub fn issue(self, seal: &Seal, family: u64) -> String {
        seal.wrap(self.prefix(), &[&family.to_be_bytes()[..], &random_bytes::<32>()].concat())
    }

    pub fn family(self, seal: &Seal, text: &str) -> Option<u64> {
        Some(u64::from_be_bytes(*seal.content(self.prefix(), text.as_bytes())?.first_chunk()?))
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Code => "tqc1_",
            Self::Refresh => "tqr1_",
        }
    }
}

/// It is also PKCE's S256.
pub(super) fn digest(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(Digest::of(text.as_bytes()).0)
}

pub(super) fn is_digest(text: &str) -> bool {
    URL_SAFE_NO_PAD.decode(text).is_ok_and(|bytes| bytes.len() == 32)
}
