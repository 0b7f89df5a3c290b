//! Hands hyper what is rendered for one stream, as fast as the client takes it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use hyper::Response;
use hyper::body::{Body, Buf, Frame};
use toolquay_stdio_adapter::Lease;

use super::streams::Streams;
use crate::front::exchange::Exchange;
use crate::front::outbox::Awaiting;
use crate::front::slots::Slot;

/// Dropping it before its end is the client's hang-up.
pub struct Reply {
    slot: Rc<Slot>,
    exchange: Option<Exchange>,
    streams: Rc<Streams>,
    /// The stream may end: hyper has written everything, or holds only a leftover.
    is_over: bool,
}

impl Reply {
    pub fn new(slot: Rc<Slot>, exchange: Option<Exchange>, streams: Rc<Streams>) -> Self {
        slot.outbox.awaiting.set(Awaiting::Server(slot.worker.now()));
        Self { slot, exchange, streams, is_over: false }
    }

    /// Waits for the head. The outbox wakes this task when there is one.
    pub async fn into_response(mut self) -> Response<Self> {
        let state = &self.slot.outbox.state;
        let head =
            poll_fn(|_| state.borrow_mut().response.head.take().map_or(Poll::Pending, Poll::Ready));
        let head = head.await;
        self.is_over =
            state.borrow().response.is_done() && state.borrow().response.bytes.is_empty();
        head.map(|()| self)
    }
}

impl Body for Reply {
    type Data = Piece;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Piece>, Infallible>>> {
        let Self { slot, exchange, streams, is_over } = &mut *self;
        // hyper would queue any number of pieces, so the next waits until the last is written.
        if !matches!(slot.outbox.awaiting.get(), Awaiting::Server(_)) {
            return Poll::Pending;
        }
        let (state, mut bytes) = (&mut *slot.outbox.state.borrow_mut(), Vec::new());
        state.take(&mut bytes);
        let is_last = state.response.is_done();
        if bytes.is_empty() {
            *is_over = is_last;
            return if is_last { Poll::Ready(None) } else { Poll::Pending };
        }
        // A stranger's stream gives way when the worker is full.
        let awaiting = if exchange.is_some() { Awaiting::Transfer } else { Awaiting::Head };
        slot.outbox.awaiting.set(awaiting(slot.deadline()));
        // Ending with the last piece saves a write, but then the stream can no longer be reset.
        let mut lease = streams.leftovers.lease();
        *is_over = is_last && lease.resize(bytes.capacity());
        let owner = if *is_over {
            Owner::Connection { _lease: lease }
        } else {
            Owner::Stream(Rc::clone(slot))
        };
        Poll::Ready(Some(Ok(Frame::data(Piece { bytes, written: 0, owner }))))
    }

    fn is_end_stream(&self) -> bool {
        self.is_over
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(exchange) = &self.exchange {
            exchange.close(&self.slot, self.is_over);
        }
    }
}

/// Bytes that hyper is writing.
pub struct Piece {
    bytes: Vec<u8>,
    written: usize,
    owner: Owner,
}

/// Who answers for a piece's memory.
enum Owner {
    Stream(Rc<Slot>),
    Connection { _lease: Lease },
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len() - self.written
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    fn advance(&mut self, size: usize) {
        self.written += size;
        if let Owner::Stream(slot) = &self.owner
            && let Awaiting::Transfer(deadline) = slot.outbox.awaiting.get()
        {
            slot.outbox.awaiting.set(Awaiting::Transfer(slot.extend(deadline, size)));
        }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if let Owner::Stream(slot) = &self.owner {
            slot.outbox.awaiting.set(Awaiting::Server(slot.worker.now()));
            slot.outbox.wake();
        }
    }
}
