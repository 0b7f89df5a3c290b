//! One pass over a message that validates all of it and notes where the routing fields are.
//!
//! JSON readers disagree on repeated keys (first or last wins) and on case (Go reads `Name` as
//! `name`). Any object that the gateway routes on is refused if a server could read it otherwise.

use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::Method;

/// A value that the gateway reads or rewrites.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Field {
    Id,
    Name,
    Uri,
    Level,
    Task,
    /// `params.requestId`: what a cancellation cancels.
    RequestId,
    /// `params.progressToken`: what a progress notification reports on.
    ReportedToken,
    /// `params._meta.progressToken`: the token that a request offers.
    OfferedToken,
    RefType,
    RefName,
    RefUri,
}

/// Each is held until its object ends, at many times its size.
const MAX_UNKNOWN_KEYS: usize = 1024;
const FIELDS: usize = Field::RefUri as usize + 1;

/// Where each field lies in a message's bytes. An absent field has an empty span.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Envelope {
    spans: [(u32, u32); FIELDS],
    pub is_version_2: bool,
    pub method: Option<Method>,
    /// A `null` counts as absent, since some servers write one beside the other.
    pub has_result: bool,
    pub has_error: bool,
    /// `params`, `_meta`, `ref`, `result` or `error` is `null`.
    pub has_nulls: bool,
}

impl Envelope {
    /// Reads `text`, which must be shorter than 4 GiB. After an error, the fields that came
    /// before it are still set.
    pub fn read(&mut self, text: &str) -> serde_json::Result<()> {
        let mut json = serde_json::Deserializer::from_str(text);
        Object { shape: &MESSAGE, text, envelope: self }.deserialize(&mut json)?;
        json.end()
    }

    pub fn span(&self, field: Field) -> Option<Range<usize>> {
        let (start, end) = self.spans[field as usize];
        (end > 0).then_some(start as usize..end as usize)
    }

    fn is_present(&mut self, value: Option<IgnoredAny>) -> bool {
        self.has_nulls |= value.is_none();
        value.is_some()
    }

    #[expect(clippy::cast_possible_truncation, reason = "`text` is shorter than 4 GiB")]
    fn note(&mut self, field: Field, text: &str, value: &str) {
        let start = value.as_ptr().addr() - text.as_ptr().addr();
        self.spans[field as usize] = (start as u32, (start + value.len()) as u32);
    }
}

struct Shape {
    name: &'static str,
    members: &'static [(&'static str, Member)],
}

#[derive(Clone, Copy)]
enum Member {
    Version,
    Method,
    Result,
    Error,
    Note(Field),
    Enter(&'static Shape),
    Skip,
}

static MESSAGE: Shape = Shape {
    name: "the message",
    members: &[
        ("jsonrpc", Member::Version),
        ("id", Member::Note(Field::Id)),
        ("method", Member::Method),
        ("params", Member::Enter(&PARAMS)),
        ("result", Member::Result),
        ("error", Member::Error),
    ],
};

static PARAMS: Shape = Shape {
    name: "`params`",
    members: &[
        ("name", Member::Note(Field::Name)),
        ("arguments", Member::Skip),
        ("_meta", Member::Enter(&META)),
        ("uri", Member::Note(Field::Uri)),
        ("progressToken", Member::Note(Field::ReportedToken)),
        ("requestId", Member::Note(Field::RequestId)),
        ("level", Member::Note(Field::Level)),
        ("task", Member::Note(Field::Task)),
        ("ref", Member::Enter(&REFERENCE)),
    ],
};

static META: Shape =
    Shape { name: "`_meta`", members: &[("progressToken", Member::Note(Field::OfferedToken))] };

static REFERENCE: Shape = Shape {
    name: "`ref`",
    members: &[
        ("type", Member::Note(Field::RefType)),
        ("name", Member::Note(Field::RefName)),
        ("uri", Member::Note(Field::RefUri)),
    ],
};

struct Object<'a> {
    shape: &'static Shape,
    text: &'a str,
    envelope: &'a mut Envelope,
}

impl<'de> DeserializeSeed<'de> for Object<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Object<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} to be an object", self.shape.name)
    }

    // serde's own error would quote the whole string, however long.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<(), E> {
        Err(E::invalid_type(de::Unexpected::Other("string"), &self))
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.envelope.has_nulls = true;
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Object { shape, text, envelope } = self;
        let mut keys = Keys { shape, known: 0, unknown: None };
        while let Some(member) = map.next_key_seed(Text(|key: &str| keys.admit(key)))? {
            let member = member.map_err(de::Error::custom)?;
            // `RawValue` scans its text twice, so it is kept for short values whose place matters.
            match member {
                Member::Version => {
                    envelope.is_version_2 = map.next_value_seed(Text(|text: &str| text == "2.0"))?
                }
                Member::Method => {
                    envelope.method = Some(map.next_value_seed(Text(Method::from_name))?)
                }
                Member::Result => envelope.has_result = envelope.is_present(map.next_value()?),
                Member::Error => envelope.has_error = envelope.is_present(map.next_value()?),
                Member::Note(field) => {
                    envelope.note(field, text, map.next_value::<&RawValue>()?.get());
                }
                Member::Enter(shape) => map.next_value_seed(Object { shape, text, envelope })?,
                Member::Skip => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// The keys seen so far in one object.
struct Keys {
    shape: &'static Shape,
    /// One bit for each of the shape's members.
    known: u16,
    /// Case-folded.
    unknown: Option<foldhash::HashSet<String>>,
}

impl Keys {
    fn admit(&mut self, key: &str) -> Result<Member, String> {
        match self.shape.members.iter().position(|(name, _)| *name == key) {
            Some(index) if self.known & (1 << index) == 0 => {
                self.known |= 1 << index;
                Ok(self.shape.members[index].1)
            }
            None if self.unknown.as_ref().is_some_and(|keys| keys.len() == MAX_UNKNOWN_KEYS) => {
                Err(format!("more than {MAX_UNKNOWN_KEYS} unknown keys in {}", self.shape.name))
            }
            None if self.admit_unknown(key) => Ok(Member::Skip),
            _ => Err(format!("duplicate or case-variant key `{key:.64}` in {}", self.shape.name)),
        }
    }

    #[cold]
    fn admit_unknown(&mut self, key: &str) -> bool {
        // Upper case first, so that the long s and the Kelvin sign fold as they do in Go.
        let folded = key.to_uppercase().to_lowercase();
        !self.shape.members.iter().any(|(name, _)| name.eq_ignore_ascii_case(&folded))
            && !key.contains('\0')
            && self.unknown.get_or_insert_default().insert(folded)
    }
}

/// Hands a string, unescaped, to a function.
struct Text<F>(F);

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for Text<F> {
    type Value = T;

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<T, D::Error> {
        json.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`jsonrpc` and `method` to be strings")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}
