//! Turns records into plaintext and back, for either end of a connection, with no I/O.

use std::io::{self, BufRead, Write};
use std::mem;

/// The most plaintext that is sealed ahead of the socket.
const MAX_SEALED_BYTES: usize = 64 << 10;
/// What an idle connection keeps of its buffer.
const KEPT_BYTES: usize = 17 << 10;

pub struct Tls {
    pub session: rustls::Connection,
    /// Records that the socket has yet to take.
    pub unsent: Vec<u8>,
    /// How much plaintext they hold.
    sealed: usize,
    pub peer_has_closed: bool,
}

impl Tls {
    pub fn new(mut session: rustls::Connection) -> Self {
        // `seal` has a bound of its own.
        session.set_buffer_limit(None);
        Self { session, unsent: Vec::new(), sealed: 0, peer_has_closed: false }
    }

    /// Replaces the records in `buffer[start..]` with their plaintext. Part of one is kept.
    pub fn open(&mut self, buffer: &mut Vec<u8>, start: usize) -> io::Result<()> {
        let records = buffer[start..].to_vec();
        buffer.truncate(start);
        let mut records = &records[..];
        while !records.is_empty() && !self.peer_has_closed {
            self.session.read_tls(&mut records)?;
            let state = self.session.process_new_packets().map_err(io::Error::other)?;
            self.peer_has_closed = state.peer_has_closed();
            let (mut reader, end) =
                (self.session.reader(), buffer.len() + state.plaintext_bytes_to_read());
            while buffer.len() < end {
                let plain = reader.fill_buf()?;
                buffer.extend_from_slice(plain);
                let size = plain.len();
                reader.consume(size);
            }
        }
        Ok(())
    }

    /// Puts the start of `plain` into `unsent`, unless it is there already, and whatever TLS itself
    /// has to say.
    pub fn seal(&mut self, plain: &[u8]) -> io::Result<()> {
        if self.sealed == 0 && !plain.is_empty() {
            self.sealed =
                self.session.writer().write(&plain[..plain.len().min(MAX_SEALED_BYTES)])?;
        }
        while self.session.wants_write() {
            self.session.write_tls(&mut self.unsent)?;
        }
        Ok(())
    }

    /// Notes that the socket took `size` bytes, and says how much plaintext is now wholly sent.
    pub fn sent(&mut self, size: usize) -> usize {
        self.unsent.drain(..size);
        if !self.unsent.is_empty() {
            return 0;
        }
        self.unsent.shrink_to(KEPT_BYTES);
        mem::take(&mut self.sealed)
    }

    /// Ends the plaintext, unless a write was given up: what was cut short must not look whole.
    pub fn close(&mut self) {
        if self.sealed == 0 {
            self.session.send_close_notify();
        }
    }
}
