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

    pub(crate) fn joining([start, middle, end]: [&'a [u8]; 3]) -> Self {
        Self { parts: [start, middle, end, &[], &[]] }
    }

    /// The spans lie in `json` and do not overlap.
    #[inline]
    pub(crate) fn replacing(json: &'a [u8], values: [Option<(Range<usize>, &'a [u8])>; 2]) -> Self {
        match values {
            [None, None] => Self::whole(json),
            [Some((only, value)), None] | [None, Some((only, value))] => {
                Self { parts: [&json[..only.start], value, &json[only.end..], &[], &[]] }
            }
            [Some(a), Some(b)] => {
                let ((first, one), (last, other)) =
                    if a.0.start < b.0.start { (a, b) } else { (b, a) };
                let between = &json[first.end..last.start];
                Self { parts: [&json[..first.start], one, between, other, &json[last.end..]] }
            }
        }
    }

    pub fn size(&self) -> usize {
        self.parts.iter().map(|part| part.len()).sum()
    }

    /// Appends the message as one line of [`Self::size`] bytes, with no line ending.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        let start = out.len();
        for part in self.parts.iter().filter(|part| !part.is_empty()) {
            out.extend_from_slice(part);
        }
        flatten(&mut out[start..]);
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

/// In valid JSON a raw CR or LF can only be white space. Left in, it would let a sender put a
/// second, unchecked message on a line of its own.
pub(crate) fn flatten(json: &mut [u8]) {
    if let Some(first) = memchr::memchr2(b'\r', b'\n', json) {
        for byte in &mut json[first..] {
            *byte = if matches!(*byte, b'\r' | b'\n') { b' ' } else { *byte };
        }
    }
}
