//! A socket, with or without TLS, towards a client or a remote server.
//!
//! As with a [`Stream`], drop a read or a write that is under way only to give the channel up.

mod tls;

use std::cell::RefCell;
use std::rc::Rc;
use std::{io, mem};

use self::tls::Tls;
use crate::runtime::Stream;

/// The least room offered to a read. Most requests fit.
const MIN_READ_BYTES: usize = 1024;

pub struct Channel {
    stream: Stream,
    tls: Option<Rc<RefCell<Tls>>>,
}

impl Channel {
    pub fn new(stream: Stream) -> Self {
        Self { stream, tls: None }
    }

    /// A second handle, so that a read can stay under way while this one writes.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { stream: self.stream.try_clone()?, tls: self.tls.clone() })
    }

    /// Turns to TLS. `input` holds the records that have come, and is left with any plaintext.
    pub async fn handshake(
        &mut self,
        session: impl Into<rustls::Connection>,
        input: &mut Vec<u8>,
    ) -> io::Result<()> {
        let tls = Rc::clone(self.tls.insert(Rc::new(RefCell::new(Tls::new(session.into())))));
        tls.borrow_mut().open(input, 0)?;
        self.flush().await?;
        while tls.borrow().session.is_handshaking() {
            if !self.read_once(input).await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.flush().await?;
        }
        Ok(())
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether the handshake settled on this protocol.
    pub fn speaks(&self, protocol: &[u8]) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.borrow().session.alpn_protocol() == Some(protocol))
    }

    /// Whether the socket is open, with nothing to read.
    pub fn is_silent(&self) -> bool {
        !self.peer_has_closed() && self.stream.is_silent()
    }

    fn peer_has_closed(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.borrow().peer_has_closed)
    }

    /// Waits until [`Self::read_once`] need not. Unlike a read, this is safe to drop.
    pub async fn readable(&self) {
        if !self.peer_has_closed() {
            self.stream.readable().await;
        }
    }

    /// Appends to `input`, and says how much. Returns 0 at the end of the stream.
    pub async fn read(&mut self, input: &mut Vec<u8>) -> io::Result<usize> {
        let start = input.len();
        while self.read_once(input).await? && input.len() == start {}
        Ok(input.len() - start)
    }

    /// Appends to `input`, though perhaps nothing. Returns false at the end of the stream.
    pub async fn read_once(&mut self, input: &mut Vec<u8>) -> io::Result<bool> {
        if self.peer_has_closed() {
            return Ok(false);
        }
        input.reserve(MIN_READ_BYTES);
        let size = self.stream.read(input).await?;
        if let Some(tls) = &self.tls {
            tls.borrow_mut().open(input, input.len() - size)?;
        }
        Ok(size > 0)
    }

    /// Sends what the socket takes at once, and says how much. The rest must be written next, and
    /// an error shows again there.
    pub fn send_now(&self, bytes: &[u8]) -> usize {
        let Some(tls) = &self.tls else { return self.stream.send_now(bytes) };
        let tls = &mut *tls.borrow_mut();
        if tls.seal(bytes).is_err() || tls.unsent.is_empty() {
            return 0;
        }
        let size = self.stream.send_now(&tls.unsent);
        tls.sent(size)
    }

    /// Writes some of `buffer[from..]`, and says how much.
    pub async fn write(&mut self, buffer: &mut Vec<u8>, from: usize) -> io::Result<usize> {
        match self.tls {
            None => self.stream.write(buffer, from).await,
            Some(_) => Box::pin(self.write_sealed(&buffer[from..])).await,
        }
    }

    pub async fn write_all(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let mut written = 0;
        while written < buffer.len() {
            written += self.write(buffer, written).await?;
        }
        Ok(())
    }

    async fn write_sealed(&mut self, plain: &[u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return Ok(0) };
        tls.borrow_mut().seal(plain)?;
        let mut records = mem::take(&mut tls.borrow_mut().unsent);
        self.stream.write_all(&mut records).await?;
        let (size, tls) = (records.len(), &mut *tls.borrow_mut());
        tls.unsent = records;
        Ok(tls.sent(size))
    }

    /// Writes what TLS itself has to say.
    async fn flush(&mut self) -> io::Result<()> {
        self.write_sealed(&[]).await.map(drop)
    }

    /// Tells the peer that nothing follows. From here on, reads are not decrypted.
    pub async fn finish_writing(&mut self) {
        self.tls.iter().for_each(|tls| tls.borrow_mut().close());
        // It fails only if the peer is already gone.
        let _ = self.flush().await;
        self.tls = None;
        self.stream.finish_writing().await;
    }

    /// Sends TLS's `close_notify`, or the alert that names an error, if that takes no waiting.
    pub fn close(&self) {
        if let Some(tls) = &self.tls {
            tls.borrow_mut().close();
            self.send_now(&[]);
        }
    }
}
