//! Tries a server as a client would.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::{Value, json};
use toolquay_config::ServerName;
use toolquay_config::link::{Caller, Report};
use toolquay_protocol::list::{Listing, Page};
use toolquay_protocol::{
    ClientCapabilities, Era, Greeting, Hello, Id, Kind, Message, Revision, initialize_params,
    render,
};

use super::admission::Intent;
use super::inner::{Inner, Visitor};
use crate::worker::Worker;

/// A cursor that never ends must not keep a trial going.
const MAX_PAGES: usize = 1000;

/// Reports how many tools the server has, or why it does not work.
pub async fn try_server(worker: Rc<Worker>, number: u64, name: ServerName) {
    let Some(server) = worker.routes().server(name.as_str()).cloned() else {
        return worker
            .report(Report::Tried(number, Err(format!("there is no server named `{name}`"))));
    };
    let visitor = Visitor { server, caller: Caller::Gateway, client: None, streams: false };
    let mut trial = Trial { worker, visitor };
    let outcome = trial.count_tools().await;
    Inner::begin(&trial.worker, &trial.visitor, Intent::EndSession, Vec::new()).await.next().await;
    trial.worker.report(Report::Tried(number, outcome));
}

struct Trial {
    worker: Rc<Worker>,
    visitor: Visitor,
}

impl Trial {
    async fn count_tools(&mut self) -> Result<usize, String> {
        let hello =
            Hello { revision: Revision::LAST_LEGACY, capabilities: ClientCapabilities::default() };
        let reply = self.request("initialize", &initialize_params(hello)).await?;
        if !Greeting::parse(&reply, Era::Legacy).is_ok_and(|greeting| greeting.offers_tools) {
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
        let request = render::request(&Id::from(1), method, params);
        let mut exchange = Inner::begin(&self.worker, &self.visitor, Intent::Line, request).await;
        self.visitor.client = exchange.client().or(self.visitor.client);
        let line = exchange.next().await.ok_or("the gateway is shutting down")?;
        match Message::parse(Cow::Owned(line), None) {
            Ok(reply) if reply.kind() == Kind::Result => Ok(reply),
            Ok(reply) => Err(reply.error_text()),
            Err(rejected) => Err(rejected.cause.to_string()),
        }
    }
}
