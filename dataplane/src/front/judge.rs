//! Reads the heads of an HTTP/1.1 connection, and gets the verdict on each.

use toolquay_config::ServerName;

use super::precedent::Precedent;
use super::slots::Slot;
use super::verdict::{self, Next, Peer, Verdict};
use crate::buffers::LARGE_BYTES;
use crate::http::{Framing, Head, Manner, Refusal};

/// A request whose head has been read and judged.
pub struct Request {
    pub head_size: usize,
    pub framing: Framing,
    pub expects_continue: bool,
    /// `None` if the response is already rendered.
    pub next: Option<Next>,
}

/// Judges one connection's requests.
pub struct Judge {
    peer: Peer,
    precedent: Option<Box<Precedent>>,
    /// The head is all there, but its verdict needs this server's signing keys.
    pub undecided: Option<Box<ServerName>>,
}

impl Judge {
    pub fn new(peer: Peer) -> Self {
        Self { peer, precedent: None, undecided: None }
    }

    /// Begins the response to the request at the front of `input`, if its head is all there.
    pub fn decide(&mut self, slot: &Slot, input: &[u8]) -> Result<Option<Request>, Refusal> {
        let worker = &slot.worker;
        let (limits, routes) = (&worker.options.limits, worker.routes());
        let state = &mut *slot.outbox.state.borrow_mut();
        if let Some(precedent) = &self.precedent
            && !worker.is_draining()
            && let Some(request) = precedent.apply(input, &routes, worker)
        {
            state.begin(precedent.manner.clone());
            return Ok(Some(request));
        }

        let Some(mut head) = Head::parse(input, limits.header_bytes)? else { return Ok(None) };
        head.has_waited = self.undecided.take().is_some();
        let verdict = verdict::judge(worker, self.peer, &mut head);
        if let Verdict::Undecided(server) = verdict {
            self.undecided = Some(Box::new(server));
            return Ok(None);
        }
        // The connection can go on only if the whole body is, or will be, taken off it.
        let arrived = (input.len() - head.size).min(LARGE_BYTES - 1);
        let is_taken = matches!(verdict, Verdict::Passed(_))
            || matches!(head.framing, Framing::Length(size) if size <= arrived);
        let keep_alive = head.manner.keep_alive && is_taken && !worker.is_draining();
        state.begin(Manner { keep_alive, ..head.manner.clone() });
        let next = verdict.carry_out(state);
        if let Some(Next::Server(admitted)) = &next {
            self.precedent = Precedent::set(input, &head, admitted, &routes);
        }
        let Head { size: head_size, framing, expects_continue, .. } = head;
        Ok(Some(Request { head_size, framing, expects_continue, next }))
    }
}
