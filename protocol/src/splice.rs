//! A message with its ids replaced, not yet copied anywhere.

use std::ops::Range;

/// The parts of one valid JSON text.
#[derive(Clone, Copy, Debug)]
pub struct Splice<'a> {
    parts: [&'a [u8]; 5],
}

impl<'a> Splice<'a> {
    pub fn whole(json: &'a [u8]) -> Self {
        Self { parts: [json, &[], &[], &[], &[]] }
    }

    /// `spans` lie in `json` and do not overlap.
    pub(crate) fn replacing(
        json: &'a [u8],
        spans: [Option<Range<usize>>; 2],
        with: &'a [u8],
    ) -> Self {
        match spans {
            [None, None] => Self::whole(json),
            [Some(only), None] | [None, Some(only)] => {
                Self { parts: [&json[..only.start], with, &json[only.end..], &[], &[]] }
            }
            [Some(a), Some(b)] => {
                let (first, last) = if a.start < b.start { (a, b) } else { (b, a) };
                let between = &json[first.end..last.start];
                Self { parts: [&json[..first.start], with, between, with, &json[last.end..]] }
            }
        }
    }

    pub fn size(&self) -> usize {
        self.parts.iter().map(|part| part.len()).sum()
    }

    /// Appends the message as one line of [`Self::size`] bytes, with no line ending.
    ///
    /// In valid JSON a raw CR or LF can only be white space. Left in, it would let a sender put a
    /// second, unchecked message on a line of its own.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        let start = out.len();
        for part in self.parts.iter().filter(|part| !part.is_empty()) {
            out.extend_from_slice(part);
        }
        if let Some(first) = memchr::memchr2(b'\r', b'\n', &out[start..]) {
            for byte in &mut out[start + first..] {
                *byte = if matches!(*byte, b'\r' | b'\n') { b' ' } else { *byte };
            }
        }
    }

    /// Appends the message and a line ending, as stdio frames it.
    pub fn write_line(&self, out: &mut Vec<u8>) {
        out.reserve(self.size() + 1);
        self.write_to(out);
        out.push(b'\n');
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.size());
        self.write_to(&mut out);
        out
    }
}
