//! One pass over a message that validates all of it and notes where the routing fields are.
//!
//! JSON readers disagree on repeated keys (first or last wins) and on case (Go reads `Name` as
//! `name`). Any object that the gateway routes on is refused if a server could read it otherwise.

use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Method, meta, trace};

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
    Cursor,
    TaskId,
    /// `requestState`, in `params` or in `result`.
    State,
    Responses,
    // In `params._meta`.
    Revision,
    Capabilities,
    ClientInfo,
    LogLevel,
    SubscriptionId,
    TraceParent,
    TraceState,
    /// In `result._meta` too.
    RelatedTask,
    // In `result`.
    ResultType,
    IsError,
    Ttl,
    CacheScope,
    /// `structuredContent`, only if it is no object.
    BareContent,
    ServerInfo,
    // The opening braces of objects that members are added to.
    Params,
    Meta,
    Ref,
    Result,
    ResultMeta,
}

/// Each is held until its object ends, at many times its size.
const MAX_UNKNOWN_KEYS: usize = 1024;
const FIELDS: usize = Field::ResultMeta as usize + 1;

#[derive(Clone, Copy, Debug)]
struct Spans([(u32, u32); FIELDS]);

impl Default for Spans {
    fn default() -> Self {
        Self([(0, 0); FIELDS])
    }
}

/// Where each field lies in a message's bytes. An absent field has an empty span.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Envelope {
    spans: Spans,
    pub is_version_2: bool,
    pub method: Option<Method>,
    /// A `null` counts as absent, since some servers write one beside the other.
    pub has_result: bool,
    pub has_error: bool,
    /// An object that the gateway edits is `null`, or has its key spelt with escapes.
    pub is_untidy: bool,
    /// `params` or its `_meta` has a member that no revision knows.
    pub has_extras: bool,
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
        let (start, end) = self.spans.0[field as usize];
        (end > 0).then_some(start as usize..end as usize)
    }

    fn is_present(&mut self, value: Option<IgnoredAny>) -> bool {
        self.is_untidy |= value.is_none();
        value.is_some()
    }

    #[expect(clippy::cast_possible_truncation, reason = "`text` is shorter than 4 GiB")]
    fn note(&mut self, field: Field, text: &str, value: &str) {
        let start = value.as_ptr().addr() - text.as_ptr().addr();
        self.spans.0[field as usize] = (start as u32, (start + value.len()) as u32);
    }
}

/// The first byte of the value that follows `key`. `None` if the key was unescaped elsewhere.
fn value_opening<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let end = text.as_bytes().element_offset(key.as_bytes().first()?)? + key.len();
    let gap = |byte: &u8| byte.is_ascii_whitespace() || *byte == b':';
    let start = end + 1 + text.as_bytes().get(end + 1..)?.iter().position(|byte| !gap(byte))?;
    text.get(start..=start)
}

struct Shape {
    name: &'static str,
    /// Nothing is authorized on a result, so it may hold whatever its server likes.
    is_strict: bool,
    members: &'static [(&'static str, Member)],
}

#[derive(Clone, Copy)]
enum Member {
    Version,
    Method,
    Result,
    Error,
    Note(Field),
    NoteUnlessObject(Field),
    Enter(Field, &'static Shape),
    Skip,
}

static MESSAGE: Shape = Shape {
    name: "the message",
    is_strict: true,
    members: &[
        ("jsonrpc", Member::Version),
        ("id", Member::Note(Field::Id)),
        ("method", Member::Method),
        ("params", Member::Enter(Field::Params, &PARAMS)),
        ("result", Member::Result),
        ("error", Member::Error),
    ],
};

static PARAMS: Shape = Shape {
    name: "`params`",
    is_strict: true,
    members: &[
        ("name", Member::Note(Field::Name)),
        ("arguments", Member::Skip),
        ("_meta", Member::Enter(Field::Meta, &META)),
        ("uri", Member::Note(Field::Uri)),
        ("progressToken", Member::Note(Field::ReportedToken)),
        ("requestId", Member::Note(Field::RequestId)),
        ("level", Member::Note(Field::Level)),
        ("task", Member::Note(Field::Task)),
        ("ref", Member::Enter(Field::Ref, &REFERENCE)),
        ("cursor", Member::Note(Field::Cursor)),
        ("taskId", Member::Note(Field::TaskId)),
        ("requestState", Member::Note(Field::State)),
        ("inputResponses", Member::Note(Field::Responses)),
    ],
};

static META: Shape = Shape {
    name: "`_meta`",
    is_strict: true,
    members: &[
        ("progressToken", Member::Note(Field::OfferedToken)),
        (meta::REVISION, Member::Note(Field::Revision)),
        (meta::CAPABILITIES, Member::Note(Field::Capabilities)),
        (meta::CLIENT_INFO, Member::Note(Field::ClientInfo)),
        (meta::LOG_LEVEL, Member::Note(Field::LogLevel)),
        (meta::SUBSCRIPTION_ID, Member::Note(Field::SubscriptionId)),
        (meta::RELATED_TASK, Member::Note(Field::RelatedTask)),
        (trace::PARENT, Member::Note(Field::TraceParent)),
        (trace::STATE, Member::Note(Field::TraceState)),
    ],
};

static REFERENCE: Shape = Shape {
    name: "`ref`",
    is_strict: true,
    members: &[
        ("type", Member::Note(Field::RefType)),
        ("name", Member::Note(Field::RefName)),
        ("uri", Member::Note(Field::RefUri)),
    ],
};

static RESULT: Shape = Shape {
    name: "`result`",
    is_strict: false,
    members: &[
        ("resultType", Member::Note(Field::ResultType)),
        ("_meta", Member::Enter(Field::ResultMeta, &RESULT_META)),
        ("isError", Member::Note(Field::IsError)),
        ("ttlMs", Member::Note(Field::Ttl)),
        ("cacheScope", Member::Note(Field::CacheScope)),
        ("structuredContent", Member::NoteUnlessObject(Field::BareContent)),
        ("requestState", Member::Note(Field::State)),
    ],
};

static RESULT_META: Shape = Shape {
    name: "`_meta`",
    is_strict: false,
    members: &[
        (meta::SERVER_INFO, Member::Note(Field::ServerInfo)),
        (meta::RELATED_TASK, Member::Note(Field::RelatedTask)),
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
        self.envelope.is_untidy = true;
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Object { shape, text, envelope } = self;
        let mut keys = Keys { shape, known: 0, unknown: None };
        while let Some((member, opening)) = map.next_key_seed(Text(|key: &str| {
            let member = keys.admit(key);
            let may_enter = matches!(
                member,
                Ok(Member::Result | Member::Enter(..) | Member::NoteUnlessObject(_))
            );
            (member, may_enter.then(|| value_opening(text, key)).flatten())
        }))? {
            let brace = opening.filter(|opening| *opening == "{");
            // `RawValue` scans its text twice, so it is kept for short values whose place matters.
            match (member.map_err(de::Error::custom)?, brace) {
                (Member::Version, _) => {
                    envelope.is_version_2 = map.next_value_seed(Text(|text: &str| text == "2.0"))?
                }
                (Member::Method, _) => {
                    envelope.method = Some(map.next_value_seed(Text(Method::from_name))?)
                }
                (Member::Result, Some(brace)) => {
                    envelope.has_result = true;
                    envelope.note(Field::Result, text, brace);
                    map.next_value_seed(Object { shape: &RESULT, text, envelope })?;
                }
                (Member::Result, None) => {
                    envelope.is_untidy = true;
                    envelope.has_result = envelope.is_present(map.next_value()?);
                }
                (Member::Error, _) => envelope.has_error = envelope.is_present(map.next_value()?),
                (Member::Note(field), _) | (Member::NoteUnlessObject(field), None) => {
                    envelope.note(field, text, map.next_value::<&RawValue>()?.get());
                }
                (Member::Enter(field, shape), Some(brace)) => {
                    envelope.note(field, text, brace);
                    map.next_value_seed(Object { shape, text, envelope })?;
                }
                (Member::Enter(_, shape), None) => {
                    envelope.is_untidy = true;
                    if shape.is_strict {
                        map.next_value_seed(Object { shape, text, envelope })?;
                    } else {
                        map.next_value::<IgnoredAny>()?;
                    }
                }
                (Member::Skip | Member::NoteUnlessObject(_), _) => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        envelope.has_extras |= keys.unknown.is_some();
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
            Some(index) if self.known & (1 << index) == 0 || !self.shape.is_strict => {
                self.known |= 1 << index;
                Ok(self.shape.members[index].1)
            }
            None if !self.shape.is_strict => Ok(Member::Skip),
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
