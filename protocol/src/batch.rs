//! Several messages in one JSON array, which only 2025-03-26 has.

use std::fmt;
use std::ops::Range;

use serde::Deserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::Invalid;

pub const MAX_MEMBERS: usize = 256;

/// Where each member lies in `json`. They have yet to be parsed as messages.
pub fn split(json: &[u8]) -> Result<Vec<Range<usize>>, Invalid> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let members = reader.deserialize_seq(Bounded)?;
    reader.end()?;
    let span = |member: &RawValue| {
        let start = member.get().as_ptr().addr() - json.as_ptr().addr();
        start..start + member.get().len()
    };
    Ok(members.into_iter().map(span).collect())
}

struct Bounded;

impl<'de> Visitor<'de> for Bounded {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a batch")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while members.len() <= MAX_MEMBERS
            && let Some(member) = array.next_element()?
        {
            members.push(member);
        }
        if !(1..=MAX_MEMBERS).contains(&members.len()) {
            return Err(Error::custom(format!("a batch must have 1 to {MAX_MEMBERS} members")));
        }
        Ok(members)
    }
}
