//! Tries a server as a client would.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use toolquay_config::Caller;
use toolquay_config::ServerName;
use toolquay_config::link::Report;
use toolquay_protocol::list::{Listing, Page};
use toolquay_protocol::{
    ClientCapabilities, Code, Era, Greeting, Hello, Id, Kind, Message, Method, Revision,
    initialize_params, render,
};

use super::admission::Intent;
use super::inner::{Inner, Visitor};
use crate::runtime;
use crate::worker::Worker;

/// A cursor that never ends must not keep a trial going.
const MAX_PAGES: usize = 1000;
/// A server that is still starting may answer with errors. The pause doubles with each attempt.
const ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// For each list but that of tools.
const LESSER_LIMIT: Duration = Duration::from_secs(3);

/// Reports how many tools the server has, or why it does not work.
pub async fn try_server(
    worker: Rc<Worker>,
    number: u64,
    name: ServerName,
    capabilities: ClientCapabilities,
) {
    let Some(server) = worker.routes().server(name.as_str()).cloned() else {
        return worker
            .report(Report::Done(number, Err(format!("there is no server named `{name}`"))));
    };
    let visitor = Visitor { server, caller: Caller::Gateway, client: None, streams: false };
    let mut trial = Trial { worker, visitor };
    let outcome = trial.list_all(capabilities).await;
    Inner::begin(&trial.worker, &trial.visitor, Intent::EndSession, Vec::new()).await.next().await;
    trial.worker.report(Report::Done(number, outcome));
}

struct Trial {
    worker: Rc<Worker>,
    visitor: Visitor,
}

impl Trial {
    /// The instance takes note of the lists as they pass. Returns the number of tools.
    async fn list_all(&mut self, capabilities: ClientCapabilities) -> Result<usize, String> {
        let hello = Hello { revision: Revision::LAST_LEGACY, capabilities };
        let reply = self.request("initialize", &initialize_params(hello)).await.map_err(text_of)?;
        let greeting = Greeting::parse(&reply, Era::Legacy).map_err(|error| error.to_string())?;
        let is_hosted = self.visitor.server.route.remote.is_none();
        let mut tools = 0;
        for listing in Listing::ALL.into_iter().filter(|own| greeting.offers(own.feature())) {
            match listing {
                Listing::Tools => {
                    tools = self.count_tools(if is_hosted { ATTEMPTS } else { 1 }).await?
                }
                // These may need a real account, and the server is of use without them.
                _ if is_hosted => drop(runtime::within(LESSER_LIMIT, self.count(listing)).await),
                _ => {}
            }
        }
        Ok(tools)
    }

    async fn count_tools(&mut self, attempts: u32) -> Result<usize, String> {
        for attempt in 1..attempts {
            match self.count(Listing::Tools).await {
                Err(Stumble::Refused(_)) => {
                    runtime::sleep(FIRST_PAUSE * (1 << (attempt - 1))).await
                }
                outcome => return outcome.map_err(text_of),
            }
        }
        self.count(Listing::Tools).await.map_err(text_of)
    }

    async fn count(&mut self, listing: Listing) -> Result<usize, Stumble> {
        let method = Method::List(listing).name().unwrap_or_default();
        let (mut count, mut params) = (0, json!({}));
        for _ in 0..MAX_PAGES {
            let reply = self.request(method, &params).await?;
            let page = Page::parse(listing, &reply)
                .map_err(|error| Stumble::Fell(format!("its tool list is malformed: {error}")))?;
            count += page.entry_count();
            match page.next_cursor() {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(count),
            }
        }
        Err(Stumble::Fell(format!("its tool list has more than {MAX_PAGES} pages")))
    }

    /// Returns the reply if it is a result.
    async fn request(&mut self, method: &str, params: &Value) -> Result<Message<'static>, Stumble> {
        let request = render::request(&Id::from(1), method, params);
        let mut exchange = Inner::begin(&self.worker, &self.visitor, Intent::Line, request).await;
        self.visitor.client = exchange.client().or(self.visitor.client);
        let line = exchange.next().await;
        let line = line.ok_or_else(|| Stumble::Fell("the gateway is shutting down".into()))?;
        let reply = Message::parse(Cow::Owned(line), None)
            .map_err(|rejected| Stumble::Fell(rejected.cause.to_string()))?;
        let lasting = [Code::Unavailable, Code::Timeout, Code::BadReply, Code::MethodNotFound];
        match reply.kind() {
            Kind::Result => Ok(reply),
            _ if lasting.into_iter().any(|code| reply.is_error(code)) => {
                Err(Stumble::Fell(reply.error_text()))
            }
            _ => Err(Stumble::Refused(format!("refused `{method}`: {}", reply.error_text()))),
        }
    }
}

enum Stumble {
    /// The server answered with an error, and may not next time.
    Refused(String),
    Fell(String),
}

fn text_of((Stumble::Refused(text) | Stumble::Fell(text)): Stumble) -> String {
    text
}
