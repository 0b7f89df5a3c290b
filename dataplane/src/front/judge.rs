//! Decides from a request's head whether it goes to a server or is answered at once.

use std::rc::Rc;

use toolquay_protocol::Splice;

use super::admission::{Admitted, admit};
use super::precedent::Precedent;
use super::slots::Slot;
use crate::buffers::LARGE_BYTES;
use crate::http::{Framing, Head, Manner, Refusal, Status, Verb};
use crate::worker::Worker;

/// A request whose head has been read and judged.
pub struct Request {
    pub head_size: usize,
    pub framing: Framing,
    pub expects_continue: bool,
    /// `None` if the response is already rendered.
    pub admitted: Option<Admitted>,
}

/// Judges one connection's requests.
#[derive(Default)]
pub struct Judge {
    precedent: Option<Box<Precedent>>,
}

impl Judge {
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
        let origin = head.headers.origin.and_then(|origin| worker.options.hosts.allowed(origin));
        head.manner.origin = origin.map(Rc::from);
        let is_preflight = head.verb == Verb::Options && origin.is_some();
        let verdict = match head.framing {
            _ if head.path == "/healthz" && matches!(head.verb, Verb::Get | Verb::Head) => {
                health(worker).map(|()| None)
            }
            // A browser sends no key with it, so the answer is the same for every URL.
            _ if is_preflight => Ok(None),
            Framing::Length(size) if size > limits.request_bytes => {
                Err(Refusal::body_too_large(limits.request_bytes))
            }
            _ => admit(&head, &worker.options.hosts, &routes).map(Some),
        };
        // The connection can go on only if the whole body is, or will be, taken off it.
        let arrived = (input.len() - head.size).min(LARGE_BYTES - 1);
        let is_taken = matches!(verdict, Ok(Some(_)))
            || matches!(head.framing, Framing::Length(size) if size <= arrived);
        let keep_alive = head.manner.keep_alive && is_taken && !worker.is_draining();
        state.begin(Manner { keep_alive, ..head.manner.clone() });
        match &verdict {
            Ok(Some(admitted)) => self.precedent = Precedent::set(input, &head, admitted, &routes),
            Ok(None) if is_preflight => {
                state.response.allow_preflight(head.headers.preflight.unwrap_or_default())
            }
            Ok(None) => state.response.finish(Status::Ok, &Splice::whole(br#"{"status":"ok"}"#)),
            Err(refusal) => state.refuse(refusal, None),
        }
        let Head { size: head_size, framing, expects_continue, .. } = head;
        Ok(Some(Request { head_size, framing, expects_continue, admitted: verdict.ok().flatten() }))
    }
}

/// It tells nothing worth hiding, and probes use hosts of their own, so it checks no header.
fn health(worker: &Worker) -> Result<(), Refusal> {
    match &*worker.complaint.borrow() {
        _ if worker.is_draining() => {
            Err(Refusal::new(Status::Unavailable, "the gateway is shutting down"))
        }
        Some(complaint) => Err(Refusal::new(Status::Unavailable, complaint)),
        None => Ok(()),
    }
}
