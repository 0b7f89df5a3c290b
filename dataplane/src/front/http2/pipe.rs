//! The buffers between hyper, which polls for bytes, and a socket, which is lent whole buffers.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};

use crate::buffers::SMALL_BYTES;
use crate::channel::Channel;

/// Room for a frame, or for many small requests.
const READ_BYTES: usize = 17 << 10;

/// It wakes nobody: one task drives hyper and the socket, and looks here in between.
pub struct Pipe {
    input: RefCell<Vec<u8>>,
    /// How much of the input hyper has taken.
    taken: Cell<usize>,
    has_ended: Cell<bool>,
    output: RefCell<Vec<u8>>,
}

impl Pipe {
    pub fn new(input: Vec<u8>) -> Self {
        let (taken, has_ended, output) = Default::default();
        Self { input: RefCell::new(input), taken, has_ended, output }
    }

    pub fn has_input(&self) -> bool {
        self.taken.get() < self.input.borrow().len()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.get()
    }

    pub fn has_output(&self) -> bool {
        !self.output.borrow().is_empty()
    }

    /// Takes what hyper has written, in exchange for an `empty` buffer.
    pub fn swap_output(&self, empty: &mut Vec<u8>) {
        std::mem::swap(empty, &mut self.output.borrow_mut());
    }

    /// Whether hyper may be waiting for room to write.
    pub fn is_full(&self) -> bool {
        self.output.borrow().len() >= SMALL_BYTES
    }

    /// Reads whenever hyper has taken all that came before. Never returns.
    pub async fn fill(&self, mut channel: Channel) {
        loop {
            let is_due = || !self.has_input() && !self.has_ended();
            poll_fn(|_| if is_due() { Poll::Ready(()) } else { Poll::Pending }).await;
            let mut input = self.input.take();
            self.taken.set(0);
            input.clear();
            input.reserve(READ_BYTES);
            match channel.read(&mut input).await {
                Ok(1..) => drop(self.input.replace(input)),
                Ok(0) | Err(_) => self.has_ended.set(true),
            }
        }
    }
}

impl Read for &Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context,
        mut room: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        if !self.has_input() && !self.has_ended() {
            return Poll::Pending;
        }
        let rest = &self.input.borrow()[self.taken.get()..];
        let size = rest.len().min(room.remaining());
        room.put_slice(&rest[..size]);
        self.taken.update(|taken| taken + size);
        Poll::Ready(Ok(()))
    }
}

impl Write for &Pipe {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.is_full() {
            return Poll::Pending;
        }
        let output = &mut *self.output.borrow_mut();
        let size = bytes.len().min(SMALL_BYTES - output.len());
        output.extend_from_slice(&bytes[..size]);
        Poll::Ready(Ok(size))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
