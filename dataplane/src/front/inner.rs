//! Exchanges for a client inside the process, through the same checks and the same instance code.

use std::rc::Rc;

use toolquay_config::Caller;
use toolquay_stdio_adapter::Client;

use super::admission::{Admitted, Intent, SessionFault};
use super::body::Body;
use super::exchange::Exchange;
use super::outbox::Awaiting;
use super::pass::Pass;
use super::slots::Slot;
use crate::http::Manner;
use crate::routes::Server;
use crate::worker::Worker;

/// One exchange, whose messages come as lines of JSON. It belongs to the task that began it.
pub struct Inner {
    pub slot: Slot,
    exchange: Option<Exchange>,
    pub is_over: bool,
}

/// Who is talking to which server.
#[derive(Clone)]
pub struct Visitor {
    pub server: Rc<Server>,
    pub caller: Caller,
    /// Its legacy session, once it has one.
    pub client: Option<Client>,
    /// Whether it wants more than replies.
    pub streams: bool,
}

impl Inner {
    /// `body` matters only to [`Intent::Line`].
    pub async fn begin(
        worker: &Rc<Worker>,
        visitor: &Visitor,
        intent: Intent,
        body: Vec<u8>,
    ) -> Self {
        let Visitor { server, caller, client, streams } = visitor.clone();
        let client = client.ok_or(SessionFault::Missing);
        let admitted = Admitted {
            server,
            pass: Pass::inner(),
            caller,
            client,
            mirrored: None,
            intent,
            streams,
        };
        let slot = Slot::open(Rc::clone(worker)).await;
        slot.outbox.state.borrow_mut().begin(Manner { is_lines: true, ..Manner::default() });
        slot.outbox.awaiting.set(Awaiting::Inner);
        let depth = worker.options.limits.json_depth;
        let exchange = Exchange::begin(&slot, &admitted, || Body::parse(body.into(), depth));
        Self { slot, exchange, is_over: false }
    }

    pub fn client(&self) -> Option<Client> {
        self.exchange.as_ref().map(|exchange| exchange.client)
    }

    pub fn has_succeeded(&self) -> bool {
        self.slot.outbox.state.borrow().exchange.succeeded
    }

    /// The lines that have come since the last call. `None` after the last, or once it is cut.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        let (outbox, mut lines) = (&self.slot.outbox, Vec::new());
        if self.is_over || outbox.unless_cut(outbox.changed()).await.is_err() {
            return None;
        }
        outbox.state.borrow_mut().take(&mut lines);
        self.is_over = outbox.state.borrow().response.is_done();
        Some(lines)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some(exchange) = &self.exchange {
            exchange.close(&self.slot, self.is_over);
        }
    }
}
