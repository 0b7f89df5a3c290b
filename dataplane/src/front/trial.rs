//! Tries a server as a client would, through the same checks and the same instance code.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::{Value, json};
use toolquay_config::ServerName;
use toolquay_config::link::{Caller, Report};
use toolquay_protocol::list::{Listing, Page};
use toolquay_protocol::{
    ClientCapabilities, Greeting, Id, Kind, Message, initialize_params, render,
};

use super::admission::{Admitted, Intent, SessionFault};
use super::exchange::Exchange;
use super::outbox::Awaiting;
use super::slots::Slot;
use crate::http::Manner;
use crate::mail::Action;
use crate::routes::Server;
use crate::worker::Worker;

/// A cursor that never ends must not keep a trial going.
const MAX_PAGES: usize = 1000;

/// Reports how many tools the server has, or why it does not work.
pub async fn try_server(worker: Rc<Worker>, number: u64, name: ServerName) {
    let Some(server) = worker.routes().server(name.as_str()).cloned() else {
        return worker
            .report(Report::Tried(number, Err(format!("there is no server named `{name}`"))));
    };
    let mut trial = Trial { slot: Slot::open(Rc::clone(&worker)).await, server, last: None };
    let outcome = trial.count_tools().await;
    if let Some(exchange) = &trial.last {
        exchange.call(&trial.slot, Action::EndSession);
    }
    worker.report(Report::Tried(number, outcome));
}

struct Trial {
    slot: Slot,
    server: Rc<Server>,
    last: Option<Exchange>,
}

impl Trial {
    async fn count_tools(&mut self) -> Result<usize, String> {
        let reply =
            self.request("initialize", &initialize_params(ClientCapabilities::default())).await?;
        if !Greeting::parse(&reply).is_ok_and(|greeting| greeting.offers_tools) {
            return Ok(0);
        }
        let (mut count, mut params) = (0, json!({}));
        for _ in 0..MAX_PAGES {
            let reply = self.request("tools/list", &params).await?;
            let page = Page::parse(Listing::Tools, &reply)
                .map_err(|error| format!("its tool list is malformed: {error}"))?;
            count += page.entry_count();
            match page.next_cursor() {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(count),
            }
        }
        Err(format!("its tool list has more than {MAX_PAGES} pages"))
    }

    /// Returns the reply if it is a result.
    async fn request(&mut self, method: &str, params: &Value) -> Result<Message<'static>, String> {
        let client = self.last.as_ref().map(|exchange| exchange.client);
        let admitted = Admitted {
            server: Rc::clone(&self.server),
            key: None,
            caller: Caller::Gateway,
            client: client.ok_or(SessionFault::Missing),
            intent: Intent::Send,
            streams: false,
        };
        let outbox = &self.slot.outbox;
        outbox.state.borrow_mut().begin(Manner::default());
        let request = Cow::Owned(render::request(&Id::from(1), method, params));
        self.last = Exchange::begin(&self.slot, admitted, || Message::parse(request, None))
            .or(self.last.take());
        outbox.awaiting.set(Awaiting::Trial);
        outbox.unless_cut(outbox.changed()).await.map_err(|_| "the gateway is shutting down")?;

        outbox.finish_list().await;
        let mut response = Vec::new();
        outbox.take(&mut response);
        let body =
            memchr::memmem::find(&response, b"\r\n\r\n").map_or(&[][..], |end| &response[end..]);
        match Message::parse(Cow::Owned(body.to_vec()), None) {
            Ok(reply) if reply.kind() == Kind::Result => Ok(reply),
            Ok(reply) => Err(reply.error_text()),
            // A refusal, which has no id.
            Err(_) => Err(String::from_utf8_lossy(body).trim().to_owned()),
        }
    }
}
