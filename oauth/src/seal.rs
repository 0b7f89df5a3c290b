//! Text that only this installation can have written. Anyone can read it.

use aws_lc_rs::{constant_time, hmac};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

const TAG_BYTES: usize = 32;

#[derive(Clone)]
pub struct Seal(hmac::Key);

impl Seal {
    pub fn new(secret: &[u8; 16]) -> Self {
        // The secret also seals session ids, so this use gets a key of its own.
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), b"toolquay oauth");
        Self(hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref()))
    }

    /// `prefix` names the kind and the version. It is sealed too, so no kind passes for another.
    pub fn wrap(&self, prefix: &str, content: &[u8]) -> String {
        let sealed = [content, self.tag(prefix, content).as_ref()].concat();
        format!("{prefix}{}", URL_SAFE_NO_PAD.encode(sealed))
    }

    /// The content, if `text` came from [`Self::wrap`] with this prefix.
    pub fn content(&self, prefix: &str, text: &[u8]) -> Option<Vec<u8>> {
        let mut content = URL_SAFE_NO_PAD.decode(text.strip_prefix(prefix.as_bytes())?).ok()?;
        let tag = content.split_off(content.len().checked_sub(TAG_BYTES)?);
        constant_time::verify_slices_are_equal(self.tag(prefix, &content).as_ref(), &tag).ok()?;
        Some(content)
    }

    fn tag(&self, prefix: &str, content: &[u8]) -> hmac::Tag {
        hmac::sign(&self.0, &[prefix.as_bytes(), b"\0", content].concat())
    }
}
