//! A client's socket, with a deadline on every wait.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};

use super::intake::Intake;
use super::outbox::{Awaiting, Cut, Presence};
use super::slots::Slot;
use crate::buffers::SMALL_BYTES;
use crate::channel::Channel;
use crate::http::{Chunked, Framing, Refusal};

/// What an idle connection keeps of each buffer.
const KEPT_BYTES: usize = 16 << 10;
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
    pub channel: Channel,
    /// Received and not yet used.
    pub input: Vec<u8>,
    pub output: Vec<u8>,
}

impl Wire {
    pub fn new(slot: Slot, channel: Channel) -> Self {
        Self { slot, channel, input: Vec::new(), output: Vec::new() }
    }

    /// Appends to `input`, and says how much.
    pub async fn read(&mut self, awaiting: Awaiting) -> Result<usize, Stop> {
        let outbox = &self.slot.outbox;
        outbox.awaiting.set(awaiting);
        // Unless it is pinned here, every connection's task has room for it twice.
        let reading = pin!(self.channel.read(&mut self.input));
        match (outbox.unless_cut(reading).await, awaiting) {
            (Ok(Ok(size @ 1..)), _) => Ok(size),
            (Err(Cut), Awaiting::Head(_) | Awaiting::Transfer(_)) => {
                Err(Refusal::too_slow().into())
            }
            (Ok(Ok(0)), Awaiting::Head(_) | Awaiting::Transfer(_)) => {
                Err(Refusal::ended_early().into())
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
        intake: &mut Intake,
    ) -> Result<Vec<u8>, Stop> {
        let mut chunked = Chunked::new(intake.limit);
        let mut body = Vec::new();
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
            let size = self.read(intake.awaiting()).await?;
            intake.note(&self.slot, size, self.input.len() + body.len())?;
        }
    }

    /// Writes all that the outbox holds.
    pub async fn flush(&mut self) -> Result<(), Cut> {
        loop {
            self.slot.outbox.state.borrow_mut().take(&mut self.output);
            if self.output.is_empty() {
                return Ok(());
            }
            self.write().await?;
        }
    }

    /// Writes all of `output`, and empties it.
    pub async fn write(&mut self) -> Result<(), Cut> {
        let written = self.channel.send_now(&self.output);
        if written < self.output.len() {
            Box::pin(self.write_from(written)).await?;
        }
        self.output.clear();
        if self.output.capacity() > KEPT_BYTES {
            self.output = Vec::new();
        }
        Ok(())
    }

    async fn write_from(&mut self, mut written: usize) -> Result<(), Cut> {
        let (outbox, mut deadline) = (&self.slot.outbox, self.slot.deadline());
        while written < self.output.len() {
            outbox.awaiting.set(Awaiting::Transfer(deadline));
            let writing = self.channel.write(&mut self.output, written);
            let size = outbox.unless_cut(writing).await?.map_err(|_| Cut)?;
            written += size;
            deadline = self.slot.extend(deadline, size);
        }
        Ok(())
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
            let (changed, readable) = (pin!(outbox.changed()), pin!(self.channel.readable()));
            matches!(outbox.unless_cut(select(changed, readable)).await?, Either::Right(_))
        };
        if is_readable {
            let reading = pin!(self.channel.read_once(&mut self.input));
            if !outbox.unless_cut(reading).await?.map_err(|_| Cut)? {
                outbox.presence.set(Presence::HungUp(grace.map(|grace| Instant::now() + grace)));
            }
        }
        Ok(())
    }

    /// Closing with bytes unread would reset the connection and discard the response.
    pub async fn linger(&mut self, awaiting: fn(Instant) -> Awaiting) {
        let (outbox, deadline) =
            (&self.slot.outbox, self.slot.worker.now() + self.slot.patience(LINGER));
        outbox.awaiting.set(Awaiting::Transfer(deadline));
        if outbox.unless_cut(self.channel.finish_writing()).await.is_err() {
            return;
        }
        self.input = Vec::with_capacity(KEPT_BYTES);
        while self.read(awaiting(deadline)).await.is_ok() {
            self.input.clear();
        }
    }
}
