//! Cuts a server's output into lines, holding no more than one message's limit.

use std::borrow::Cow;
use std::mem;

use toolquay_protocol::Outline;

/// The least room offered to a read.
const MIN_READ_BYTES: usize = 16 * 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub enum Line<'a> {
    /// Owned if it is large, so that it can go to another thread without a copy.
    Whole(Cow<'a, [u8]>),
    TooLong(Outline),
}

pub struct Lines {
    buffer: Vec<u8>,
    /// Where the next line starts.
    start: usize,
    /// No line ends between `start` and here.
    scanned: usize,
    /// Set while a line over the limit is being thrown away.
    skipping: Option<Outline>,
    large: usize,
    limit: usize,
}

impl Lines {
    pub fn new(large: usize, limit: usize) -> Self {
        Self { buffer: Vec::new(), start: 0, scanned: 0, skipping: None, large, limit }
    }

    /// Lends out the buffer, with room to append to. Hand it back with [`Self::filled`].
    pub fn lend(&mut self) -> Vec<u8> {
        self.buffer.drain(..self.start);
        self.scanned -= mem::take(&mut self.start);
        if self.buffer.is_empty() {
            self.buffer.shrink_to(self.large);
        }
        self.buffer.reserve(MIN_READ_BYTES);
        mem::take(&mut self.buffer)
    }

    pub fn filled(&mut self, buffer: Vec<u8>) {
        self.buffer = buffer;
    }

    /// Ends a last line that has no line break.
    pub fn finish(&mut self) {
        if self.start < self.buffer.len() || self.skipping.is_some() {
            self.buffer.push(b'\n');
        }
    }

    pub fn next_line(&mut self) -> Option<Line<'_>> {
        let found = memchr::memchr(b'\n', &self.buffer[self.scanned..]).map(|at| self.scanned + at);
        let mut line = self.start..found.unwrap_or(self.buffer.len());
        self.scanned = found.map_or(line.end, |at| at + 1);

        if self.skipping.is_some() || line.len() > self.limit {
            self.skipping.get_or_insert_default().feed(&self.buffer[line]);
            self.start = self.scanned;
            return found.and_then(|_| self.skipping.take()).map(Line::TooLong);
        }
        found?;
        self.start = self.scanned;
        // .NET writes one at the start of its output.
        if self.buffer[line.clone()].starts_with(BYTE_ORDER_MARK) {
            line.start += BYTE_ORDER_MARK.len();
        }
        // What follows a line is copied when the line leaves, so that must be the smaller part.
        if line.len() < self.large.max(self.buffer.len() - line.end) {
            return Some(Line::Whole(Cow::Borrowed(&self.buffer[line])));
        }
        let rest = self.buffer.split_off(self.start);
        let mut owned = mem::replace(&mut self.buffer, rest);
        (self.start, self.scanned) = (0, 0);
        owned.truncate(line.end);
        owned.drain(..line.start);
        Some(Line::Whole(Cow::Owned(owned)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_byte_order_mark_is_not_part_of_a_line() {
        let mut lines = Lines::new(100, 100);
        lines.filled("\u{feff}{}\n".into());
        assert!(matches!(lines.next_line(), Some(Line::Whole(line)) if *line == *b"{}"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn lines_do_not_depend_on_where_reads_end(text in "[a€\n]{0,80}", step in 1..40_usize) {
            const LIMIT: usize = 12;
            let mut lines = Lines::new(6, LIMIT);
            let mut seen = Vec::new();
            for piece in text.as_bytes().chunks(step).map(Some).chain([None]) {
                let mut buffer = lines.lend();
                prop_assert!(buffer.len() <= LIMIT);
                buffer.extend(piece.unwrap_or_default());
                lines.filled(buffer);
                if piece.is_none() {
                    lines.finish();
                }
                while let Some(line) = lines.next_line() {
                    seen.push(match line {
                        Line::Whole(bytes) => Some(String::from_utf8(bytes.into_owned()).unwrap()),
                        Line::TooLong(_) => None,
                    });
                }
            }
            let expected: Vec<_> = text.lines().map(|line| (line.len() <= LIMIT).then(|| line.to_owned())).collect();
            prop_assert_eq!(seen, expected);
        }
    }
}
