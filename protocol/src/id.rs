//! Request ids and progress tokens.

use smallvec::SmallVec;

const MAX_BYTES: usize = 256;

/// A string or an integer, kept as the exact JSON that its sender wrote.
#[derive(Clone, Debug)]
pub struct Id(SmallVec<[u8; 24]>);

impl Id {
    /// `json` must be one valid JSON value.
    pub(crate) fn is_valid(json: &[u8]) -> bool {
        json.len() <= MAX_BYTES
            && (json.starts_with(b"\"")
                || json.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-')))
    }

    pub(crate) fn from_json(json: &[u8]) -> Option<Self> {
        Self::is_valid(json).then(|| Self(SmallVec::from_slice(json)))
    }

    pub fn as_json(&self) -> &[u8] {
        &self.0
    }

    pub fn as_number(&self) -> Option<u64> {
        str::from_utf8(&self.0).ok()?.parse().ok()
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self(SmallVec::from_slice(itoa::Buffer::new().format(number).as_bytes()))
    }
}

/// Strings are equal if they are once unescaped.
impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        let text = |id: &Self| serde_json::from_slice::<String>(&id.0).ok();
        let escaped = || self.0.contains(&b'\\') || other.0.contains(&b'\\');
        self.0 == other.0 || (escaped() && text(self).is_some_and(|own| Some(own) == text(other)))
    }
}
