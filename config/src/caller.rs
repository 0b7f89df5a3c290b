//! On whose behalf a request is made.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Digest, KeyId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Caller {
    /// A key, or a token that was made from it.
    Key(KeyId),
    /// The subject of an outside issuer's token.
    Subject(SubjectId),
    /// Anyone at a server that takes no key.
    Anonymous,
    /// The gateway itself, trying a server.
    Gateway,
}

/// Stands for an issuer and a subject. It is keyed, so that nobody can look for two that collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SubjectId([u8; Caller::MAX_TAG_BYTES]);

impl SubjectId {
    pub fn of(secret: &[u8; 16], issuer: &str, subject: &str) -> Self {
        let parts = [secret, &Digest::of(issuer.as_bytes()).0[..], subject.as_bytes()];
        let Digest(digest) = Digest::of(&parts.concat());
        Self(std::array::from_fn(|at| digest[at]))
    }
}

impl Caller {
    pub const MAX_TAG_BYTES: usize = 14;
    const SUBJECT_PREFIX: &str = "sub-";

    /// What binds a sealed value to its caller. No key's id has a zero byte.
    pub fn tag(&self) -> &[u8] {
        match self {
            Self::Key(id) => &id.0,
            Self::Subject(id) => &id.0,
            Self::Anonymous => &[0; 8],
            Self::Gateway => &[0, 0, 0, 0, 0, 0, 0, 1],
        }
    }

    pub fn from_tag(tag: &[u8]) -> Option<Self> {
        let keyless = [Self::Anonymous, Self::Gateway].into_iter().find(|own| own.tag() == tag);
        let key = || Some(Self::Key(KeyId(tag.try_into().ok()?)));
        keyless.or_else(key).or_else(|| Some(Self::Subject(SubjectId(tag.try_into().ok()?))))
    }

    /// The key or subject that is displayed so.
    pub fn from_id(id: &str) -> Option<Self> {
        match id.strip_prefix(Self::SUBJECT_PREFIX) {
            Some(digits) => Self::from_tag(&hex::decode(digits).ok()?),
            None => Self::from_tag(id.as_bytes()),
        }
    }
}

/// It is safe as a folder's name.
impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Key(id) => id.fmt(f),
            Self::Subject(id) => write!(f, "{}{}", Self::SUBJECT_PREFIX, hex::encode(id.0)),
            Self::Anonymous => f.write_str("(anonymous)"),
            Self::Gateway => f.write_str("(trial)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subjects_differ_by_issuer_and_by_where_the_two_are_joined() {
        let of = |issuer, subject| SubjectId::of(&[1; 16], issuer, subject);
        assert_eq!(of("https://a", "bc"), of("https://a", "bc"));
        assert_ne!(of("https://a", "bc"), of("https://ab", "c"));
        assert_ne!(of("https://a", "bc"), of("https://b", "bc"));
    }

    #[test]
    fn a_caller_is_found_again_by_its_tag_and_its_id() {
        let subject = Caller::Subject(SubjectId::of(&[1; 16], "https://a", "b"));
        for caller in [subject, Caller::Key(KeyId(*b"abcdefgh"))] {
            assert_eq!(Caller::from_tag(caller.tag()), Some(caller));
            assert_eq!(Caller::from_id(&caller.to_string()), Some(caller));
        }
    }
}
