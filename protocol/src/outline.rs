//! Follows the nesting of JSON that cannot be parsed or held whole.

use std::borrow::Cow;

use crate::{Id, Kind, Message};

/// More than the top level of any real message.
const MAX_KEPT: usize = 4096;

/// The top level of a JSON text, with every nested value emptied.
///
/// When a reply is too large or is malformed inside, its outline still says which call to fail.
/// Some SDKs write the id first and some last, so neither end of the text would do.
#[derive(Debug, Default)]
pub struct Outline {
    kept: Vec<u8>,
    depth: usize,
    deepest: usize,
    in_string: bool,
    escaped: bool,
}

impl Outline {
    pub fn of(json: &[u8]) -> Self {
        let mut outline = Self::default();
        outline.feed(json);
        outline
    }

    pub(crate) fn is_deeper_than(limit: usize, json: &[u8]) -> bool {
        // Nearly every message has too few bytes or too few brackets to need the exact answer.
        json.len() > 2 * limit
            && memchr::memchr2_iter(b'{', b'[', json).nth(limit).is_some()
            && Self::of(json).deepest > limit
    }

    /// Takes the next piece of the text, cut anywhere.
    pub fn feed(&mut self, mut bytes: &[u8]) {
        loop {
            if self.in_string && !self.escaped {
                let plain = memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len());
                self.keep(&bytes[..plain]);
                bytes = &bytes[plain..];
            }
            let Some((&byte, rest)) = bytes.split_first() else { return };
            bytes = rest;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                b'\\' => self.escaped = self.in_string,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                b'{' | b'[' => {
                    self.keep(&[byte]);
                    self.depth += 1;
                    self.deepest = self.deepest.max(self.depth);
                    continue;
                }
                _ => {}
            }
            self.keep(&[byte]);
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.depth <= 1 {
            let room = MAX_KEPT - self.kept.len();
            self.kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
    }

    /// The id, if the text is a request.
    pub fn request_id(&self) -> Option<Id> {
        let message = Message::parse(Cow::Borrowed(&self.kept), None).ok()?;
        message.request_id()
    }

    /// The id, if the text looks like a reply.
    pub fn reply_id(&self) -> Option<Id> {
        match Message::parse(Cow::Borrowed(&self.kept), None) {
            Ok(message) if matches!(message.kind(), Kind::Result | Kind::Error) => message.id(),
            Ok(_) => None,
            // A log line may have an `id` too, and a question's id is from another space.
            Err(rejected) => {
                let has = |key: &[u8]| memchr::memmem::find(&self.kept, key).is_some();
                rejected.id.filter(|_| has(br#""jsonrpc""#) && !has(br#""method""#))
            }
        }
    }
}
