//! A body that comes in pieces: the time and the memory that it may take.

use std::borrow::Cow;
use std::time::Instant;

use toolquay_stdio_adapter::Lease;

use super::body::Body;
use super::exchange::Exchange;
use super::oauth;
use super::outbox::Awaiting;
use super::slots::Slot;
use super::verdict::Next;
use crate::buffers::{self, LARGE_BYTES};
use crate::http::Refusal;
use crate::runtime;

pub struct Intake {
    lease: Lease,
    deadline: Instant,
    pub limit: usize,
    is_strangers: bool,
}

impl Intake {
    pub fn new(slot: &Slot, next: &Next) -> Self {
        let is_strangers = matches!(next, Next::ControlPlane(_));
        let limit = if is_strangers {
            oauth::MAX_BODY_BYTES
        } else {
            slot.worker.options.limits.request_bytes
        };
        Self { lease: slot.worker.budget.lease(), deadline: slot.deadline(), limit, is_strangers }
    }

    pub fn awaiting(&self) -> Awaiting {
        if self.is_strangers {
            Awaiting::Head(self.deadline)
        } else {
            Awaiting::Transfer(self.deadline)
        }
    }

    /// Notes that `size` more bytes have come, so that `held` are in memory.
    pub fn note(&mut self, slot: &Slot, size: usize, held: usize) -> Result<(), Refusal> {
        self.deadline = slot.extend(self.deadline, size);
        self.lease.resize(held).then_some(()).ok_or_else(Refusal::out_of_buffers)
    }

    /// Sends the whole body on its way. `None` means that the slot already holds the response.
    pub async fn begin(self, slot: &Slot, next: Next, body: Vec<u8>) -> Option<Exchange> {
        let admitted = match next {
            Next::Server(admitted) => admitted,
            Next::ControlPlane(request) => {
                Box::pin(oauth::forward(slot, request, &body)).await;
                return None;
            }
        };
        slot.outbox.awaiting.set(Awaiting::Server(slot.worker.now()));
        let depth = slot.worker.options.limits.json_depth;
        let is_large = body.len() >= LARGE_BYTES;
        let parse = move |body| Body::parse(Cow::Owned(body), depth);
        let (body, _lease) = if is_large {
            // A helper holds on to the body even if its stream is reset, so the lease must last too.
            let parsing = async move { (buffers::process(body, parse).await, self.lease) };
            Box::pin(runtime::to_the_end(parsing)).await
        } else {
            (parse(body), self.lease)
        };
        if let Err(refusal) = admitted.pass.check_again(&slot.worker, &admitted.server.route) {
            slot.outbox.state.borrow_mut().refuse(&refusal, None);
            return None;
        }
        Exchange::begin(slot, &admitted, || body)
    }
}
