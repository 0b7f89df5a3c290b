//! Server-sent event framing.

use std::mem;
use std::time::Duration;

use crate::Splice;

const OPENING: &[u8] = b"event: message\ndata: ";
const CLOSING: &[u8] = b"\n\n";

/// A comment, which keeps an idle stream open through proxies.
pub const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

pub fn event_size(message: &Splice) -> usize {
    OPENING.len() + message.size() + CLOSING.len()
}

pub fn write_event(message: &Splice, out: &mut Vec<u8>) {
    out.extend_from_slice(OPENING);
    message.write_to(out);
    out.extend_from_slice(CLOSING);
}

/// The event that tells a client of the HTTP+SSE transport where to post.
pub fn endpoint_event(path: &str) -> String {
    format!("event: endpoint\ndata: {path}\n\n")
}

#[derive(Debug, PartialEq, Eq)]
pub enum Received {
    Message(Vec<u8>),
    Endpoint(Vec<u8>),
}

/// An event has passed the decoder's limit.
#[derive(Debug, PartialEq, Eq)]
pub struct TooLong;

/// Reads a stream of events that is cut anywhere.
#[derive(Default)]
pub struct Decoder {
    /// The data of the event so far, each line with its break, and then the line being read.
    buffer: Vec<u8>,
    line_start: usize,
    name: Vec<u8>,
    follows_cr: bool,
    next_id: Option<Vec<u8>>,
    /// Where a broken stream can be taken up again, and how long the server wants that to wait.
    pub last_id: Option<Vec<u8>>,
    pub retry: Option<Duration>,
}

impl Decoder {
    pub fn held_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Drops a half-read event, for a new connection.
    pub fn restart(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..Self::default() };
    }

    /// Takes bytes off the front of `input` until an event is whole. Empty events are skipped.
    pub fn next(&mut self, input: &mut &[u8], limit: usize) -> Result<Option<Received>, TooLong> {
        while !input.is_empty() {
            if mem::take(&mut self.follows_cr) {
                *input = input.strip_prefix(b"\n").unwrap_or(input);
            }
            let end = memchr::memchr2(b'\r', b'\n', input);
            let (text, rest) = input.split_at(end.unwrap_or(input.len()));
            if self.buffer.len() + text.len() > limit.saturating_add("data: ".len()) {
                return Err(TooLong);
            }
            self.buffer.extend_from_slice(text);
            *input = rest.get(1..).unwrap_or_default();
            self.follows_cr = rest.starts_with(b"\r");
            if let Some(event) = end.and_then(|_| self.end_line()) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn end_line(&mut self) -> Option<Received> {
        let whole = &self.buffer[self.line_start..];
        let line = whole.strip_prefix("\u{feff}".as_bytes()).unwrap_or(whole);
        if line.is_empty() {
            return self.end_event();
        }
        let (field, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = rest.get(1..).unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" => {
                self.buffer.drain(self.line_start..self.buffer.len() - value.len());
                self.buffer.push(b'\n');
                self.line_start = self.buffer.len();
            }
            b"event" => self.name = value.to_vec(),
            b"id" => self.next_id = Some(value.to_vec()),
            b"retry" => {
                let millis = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
                self.retry = millis.map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
        self.buffer.truncate(self.line_start);
        None
    }

    fn end_event(&mut self) -> Option<Received> {
        let mut data = mem::take(&mut self.buffer);
        data.truncate(mem::take(&mut self.line_start).saturating_sub(1));
        if let Some(id) = self.next_id.take() {
            self.last_id = Some(id).filter(|id| !id.is_empty());
        }
        match &*mem::take(&mut self.name) {
            _ if data.trim_ascii().is_empty() => None,
            b"" | b"message" => Some(Received::Message(data)),
            b"endpoint" => Some(Received::Endpoint(data)),
            _ => None,
        }
    }
}
