//! Adds, removes and replaces members of a message while it is copied.

use std::ops::Range;

use smallvec::SmallVec;

use crate::envelope::{Envelope, Field};
use crate::splice::{Splice, flatten};

const LONG_RUN_BYTES: usize = 64;

pub(crate) struct Edit<'a> {
    json: &'a [u8],
    envelope: &'a Envelope,
    changes: SmallVec<[Change<'a>; 8]>,
}

struct Change<'a> {
    span: Range<usize>,
    /// What takes the span's place.
    parts: [&'a [u8]; 3],
    /// It may leave a comma with no member after it.
    is_loose: bool,
}

impl<'a> Edit<'a> {
    pub fn new(json: &'a [u8], envelope: &'a Envelope) -> Self {
        Self { json, envelope, changes: SmallVec::new() }
    }

    pub fn put(&mut self, field: Field, value: &'a [u8]) -> &mut Self {
        self.put_parts(field, [value, b"", b""])
    }

    pub fn put_parts(&mut self, field: Field, parts: [&'a [u8]; 3]) -> &mut Self {
        let change = |span| Change { span, parts, is_loose: false };
        self.changes.extend(self.envelope.span(field).map(change));
        self
    }

    pub fn remove(&mut self, fields: &[Field]) -> &mut Self {
        for value in fields.iter().filter_map(|field| self.envelope.span(*field)) {
            // No key that the envelope knows has a quote in it, however it is escaped.
            let key = memchr::memrchr_iter(b'"', &self.json[..value.start]).nth(1);
            let rest = self.json[value.end..].trim_ascii_start();
            let end = self.json.len() - rest.strip_prefix(b",").unwrap_or(rest).len();
            let change = |start| Change { span: start..end, parts: [b""; 3], is_loose: true };
            self.changes.extend(key.map(change));
        }
        self
    }

    /// Adds `members` to `params` or `result`, and `notes` to the `_meta` in it. Each is empty or
    /// JSON members without their braces. Call it once, since it makes any object that is missing.
    pub fn add(&mut self, body: Field, members: &'a str, notes: &'a str) -> &mut Self {
        let inside = |field| self.envelope.span(field).map(|brace| brace.end);
        let meta = if matches!(body, Field::Params) { Field::Meta } else { Field::ResultMeta };
        let (opened, meta) = (inside(body), inside(meta));
        let at = match (opened, body) {
            (Some(at), _) => at,
            (None, Field::Params) => self.json.len() - self.json.trim_ascii_start().len() + 1,
            // A result that is no object has no place for them.
            (None, _) => return self,
        };
        let mut insert = |at, parts: [&'a str; 3]| {
            self.changes.push(Change {
                span: at..at,
                parts: parts.map(str::as_bytes),
                is_loose: true,
            });
        };
        if opened.is_none() {
            insert(at, [r#""params":{"#, "", ""]);
        }
        if !members.is_empty() {
            insert(at, [members, ",", ""]);
        }
        match meta {
            _ if notes.is_empty() => {}
            Some(at) => insert(at, [notes, ",", ""]),
            None => insert(at, [r#""_meta":{"#, notes, "},"]),
        }
        if opened.is_none() {
            insert(at, ["},", "", ""]);
        }
        self
    }

    /// Appends the edited message, with no line break in it.
    pub fn write_to(&mut self, out: &mut Vec<u8>) {
        let start = out.len();
        out.reserve(self.json.len());
        self.write_all_but(usize::MAX, out);
        flatten(&mut out[start..]);
    }

    /// The edited message. Its first long run of unchanged bytes stays where it is, and the rest
    /// is written to `scratch`, which must be empty.
    pub fn splice<'s>(&mut self, scratch: &'s mut Vec<u8>) -> Splice<'s>
    where
        'a: 's,
    {
        let (at, run) = self.write_all_but(LONG_RUN_BYTES, scratch).unwrap_or_default();
        Splice::joining([&scratch[..at], run, &scratch[at..]])
    }

    /// Returns the run of at least `long` bytes that it left out, and where that belongs.
    fn write_all_but(&mut self, long: usize, out: &mut Vec<u8>) -> Option<(usize, &'a [u8])> {
        self.changes.sort_by_key(|change| (change.span.start, change.span.end));
        let end = self.json.len();
        let last = Change { span: end..end, parts: [b""; 3], is_loose: false };
        let (mut at, mut is_loose, mut left_out) = (0, false, None);
        for change in self.changes.iter().chain([&last]) {
            match self.json[at..change.span.start].trim_ascii() {
                // Its ends are written, since they decide what becomes of a comma.
                [first, run @ .., last] if run.len() >= long && left_out.is_none() => {
                    append(&[*first], &mut is_loose, out);
                    left_out = Some((out.len(), run));
                    out.push(*last);
                }
                kept => append(kept, &mut is_loose, out),
            }
            change.parts.iter().for_each(|part| append(part, &mut is_loose, out));
            (at, is_loose) = (change.span.end, change.is_loose);
        }
        left_out
    }
}

#[inline]
fn append(part: &[u8], is_loose: &mut bool, out: &mut Vec<u8>) {
    let Some(first) = part.trim_ascii_start().first() else { return };
    if std::mem::take(is_loose)
        && *first == b'}'
        && let Some(before) = out.trim_ascii_end().strip_suffix(b",")
    {
        out.truncate(before.len());
    }
    out.extend_from_slice(part);
}
