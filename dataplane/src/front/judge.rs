//! Reads the heads of an HTTP/1.1 connection, and gets the verdict on each.

use super::admission::Admitted;
use super::precedent::Precedent;
use super::slots::Slot;
use super::verdict::{self, Peer, Verdict};
use crate::buffers::LARGE_BYTES;
use crate::http::{Framing, Head, Manner, Refusal};

/// A request whose head has been read and judged.
pub struct Request {
    pub head_size: usize,
    pub framing: Framing,
    pub expects_continue: bool,
    /// `None` if the response is already rendered.
    pub admitted: Option<Admitted>,
}

/// Judges one connection's requests.
pub struct Judge {
    peer: Peer,
    precedent: Option<Box<Precedent>>,
}

impl Judge {
    pub fn new(peer: Peer) -> Self {
        Self { peer, precedent: None }
    }

    /// Begins the response to the request at the front of `input`, if its head is all there.
    pub fn decide(&mut self, slot: &Slot, input: &[u8]) -> Result<Option<Request>, Refusal> {
        let worker = &slot.worker;
        let (limits, routes) = (&worker.options.limits, worker.routes());
        let state = &mut *slot.outbox.state.borrow_mut();
        if let Some(precedent) = &self.precedent
            && !worker.is_draining()
            && let Some(request) = precedent.apply(input, &routes, limits)
        {
            state.begin(precedent.manner.clone());
            return Ok(Some(request));
        }

        let Some(mut head) = Head::parse(input, limits.header_bytes)? else { return Ok(None) };
        let verdict = verdict::judge(worker, self.peer, &mut head);
        // The connection can go on only if the whole body is, or will be, taken off it.
        let arrived = (input.len() - head.size).min(LARGE_BYTES - 1);
        let is_taken = matches!(verdict, Verdict::Admitted(_))
            || matches!(head.framing, Framing::Length(size) if size <= arrived);
        let keep_alive = head.manner.keep_alive && is_taken && !worker.is_draining();
        state.begin(Manner { keep_alive, ..head.manner.clone() });
        let admitted = verdict.carry_out(state);
        if let Some(admitted) = &admitted {
            self.precedent = Precedent::set(input, &head, admitted, &routes);
        }
        let Head { size: head_size, framing, expects_continue, .. } = head;
        Ok(Some(Request { head_size, framing, expects_continue, admitted }))
    }
}
