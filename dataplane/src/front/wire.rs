//! A client's socket, with a deadline on every wait.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use toolquay_stdio_adapter::Lease;

use super::outbox::{Awaiting, Cut, Presence};
use super::slots::Slot;
use crate::buffers::SMALL_BYTES;
use crate::http::{Chunked, Framing, Refusal, Status};
use crate::runtime::Stream;

/// The least room offered to a read. Most requests fit.
const MIN_READ_BYTES: usize = 1024;
/// What an idle connection keeps of each buffer.
const KEPT_BYTES: usize = 16 << 10;
/// A client must average this many bytes a second in a body or a reply.
const MIN_RATE: u32 = 8 << 10;
/// How long a refused client's bytes are read and dropped, so that it gets to see the refusal.
const LINGER: Duration = Duration::from_secs(5);

/// Why no more requests can be read.
pub enum Stop {
    Closed,
    Refused(Refusal),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Cut> for Stop {
    fn from(_: Cut) -> Self {
        Self::Closed
    }
}

pub struct Wire {
    pub slot: Slot,
    /// Received and not yet used.
    pub input: Vec<u8>,
    output: Vec<u8>,
    stream: Stream,
}

impl Wire {
    pub fn new(slot: Slot, stream: Stream) -> Self {
        Self { slot, input: Vec::new(), output: Vec::new(), stream }
    }

    pub fn deadline(&self) -> Instant {
        self.slot.worker.now() + self.slot.worker.options.limits.client_timeout
    }

    /// Each byte earns a little more time, but never more than a whole timeout in hand.
    fn extend(&self, deadline: Instant, bytes: usize) -> Instant {
        let earned = Duration::from_secs(bytes as u64) / MIN_RATE;
        self.deadline().min(deadline + earned)
    }

    /// Appends to `input`, and says how much.
    pub async fn read(&mut self, awaiting: Awaiting) -> Result<usize, Stop> {
        self.input.reserve(MIN_READ_BYTES);
        let outbox = &self.slot.outbox;
        outbox.awaiting.set(awaiting);
        match (outbox.unless_cut(self.stream.read(&mut self.input)).await, awaiting) {
            (Ok(Ok(size @ 1..)), _) => Ok(size),
            (Err(Cut), Awaiting::Head(_) | Awaiting::Transfer(_)) => {
                Err(Refusal::new(Status::RequestTimeout, "the request arrived too slowly").into())
            }
            (Ok(Ok(0)), Awaiting::Head(_) | Awaiting::Transfer(_)) => {
                Err(Refusal::bad_request("the request ended early").into())
            }
            _ => Err(Stop::Closed),
        }
    }

    pub fn consume(&mut self, bytes: usize) {
        self.input.drain(..bytes);
        if self.input.is_empty() {
            self.input.shrink_to(KEPT_BYTES);
        }
    }

    /// Reads a body that starts at the front of `input`.
    pub async fn read_body(
        &mut self,
        framing: Framing,
        lease: &mut Lease,
    ) -> Result<Vec<u8>, Stop> {
        let mut chunked = Chunked::new(self.slot.worker.options.limits.request_bytes);
        let mut body = Vec::new();
        let mut deadline = self.deadline();
        loop {
            match framing {
                Framing::Length(size) if self.input.len() >= size => {
                    let rest = self.input.split_off(size);
                    return Ok(std::mem::replace(&mut self.input, rest));
                }
                // Room grows with what has arrived, not with what is promised.
                Framing::Length(size) => {
                    let arrived = self.input.len();
                    self.input.reserve((size - arrived).min(arrived.max(SMALL_BYTES)));
                }
                Framing::Chunked => {
                    let used = chunked.feed(&self.input, &mut body)?;
                    self.input.drain(..used);
                    if chunked.is_done() {
                        return Ok(body);
                    }
                    self.input.reserve(body.len().min(SMALL_BYTES));
                }
            }
            let size = self.read(Awaiting::Transfer(deadline)).await?;
            deadline = self.extend(deadline, size);
            if !lease.resize(self.input.len() + body.len()) {
                return Err(Refusal::out_of_buffers().into());
            }
        }
    }

    /// Writes all that the outbox holds.
    pub async fn flush(&mut self) -> Result<(), Cut> {
        let mut deadline = self.deadline();
        loop {
            self.slot.outbox.state.borrow_mut().take(&mut self.output);
            if self.output.is_empty() {
                return Ok(());
            }
            let mut written = self.stream.send_now(&self.output);
            while written < self.output.len() {
                let outbox = &self.slot.outbox;
                outbox.awaiting.set(Awaiting::Transfer(deadline));
                let size = outbox
                    .unless_cut(self.stream.write(&mut self.output, written))
                    .await?
                    .map_err(|_| Cut)?;
                written += size;
                deadline = self.extend(deadline, size);
            }
            deadline = self.deadline();
            if self.output.capacity() > KEPT_BYTES {
                self.output = Vec::new();
            }
        }
    }

    /// Writes each event as it comes, until the response is complete. If the client hangs up,
    /// it is given up on after `grace`, if there is one.
    pub async fn respond(&mut self, grace: Option<Duration>) -> Result<(), Cut> {
        self.slot.outbox.presence.set(Presence::Assumed);
        loop {
            let outbox = &self.slot.outbox;
            outbox.awaiting.set(Awaiting::Server(self.slot.worker.now()));
            match outbox.presence.get() {
                Presence::Watched if self.input.len() < KEPT_BYTES => {
                    Box::pin(self.watch(grace)).await?
                }
                _ => outbox.unless_cut(outbox.changed()).await?,
            }
            self.flush().await?;
            if self.slot.outbox.state.borrow().response.is_done() {
                return Ok(());
            }
        }
    }

    /// Waits for an event, or for the client to hang up or to send its next request.
    async fn watch(&mut self, grace: Option<Duration>) -> Result<(), Cut> {
        let outbox = &self.slot.outbox;
        let is_readable = {
            let (changed, readable) = (pin!(outbox.changed()), pin!(self.stream.readable()));
            matches!(outbox.unless_cut(select(changed, readable)).await?, Either::Right(_))
        };
        if is_readable {
            self.input.reserve(MIN_READ_BYTES);
            if outbox.unless_cut(self.stream.read(&mut self.input)).await?.map_err(|_| Cut)? == 0 {
                outbox.presence.set(Presence::HungUp(grace.map(|grace| Instant::now() + grace)));
            }
        }
        Ok(())
    }

    /// Closing with bytes unread would reset the connection and discard the response.
    pub async fn linger(&mut self) {
        self.stream.finish_writing().await;
        self.input = Vec::with_capacity(KEPT_BYTES);
        // Past the limit on connections there is no room to wait long.
        let deadline =
            self.slot.worker.now() + if self.slot.is_seated() { LINGER } else { Duration::ZERO };
        while self.read(Awaiting::Request(deadline)).await.is_ok() {
            self.input.clear();
        }
    }
}
