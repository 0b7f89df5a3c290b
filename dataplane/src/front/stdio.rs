//! One client that speaks in lines, as over stdio.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use slab::Slab;
use toolquay_config::Caller;
use toolquay_protocol::{Code, Era, Id, Kind, Message, Method, RpcError, render};

use super::admission::Intent;
use super::inner::{Inner, Visitor};
use super::outbox::Outbox;
use crate::routes::Server;
use crate::runtime;
use crate::worker::Worker;

/// How long calls in flight get once the input has ended, and then the session's end.
const LAST_CALLS: Duration = Duration::from_secs(30);
const FAREWELL: Duration = Duration::from_secs(2);

pub enum Input {
    Line(Vec<u8>),
    /// Calls in flight get time to finish.
    End,
    /// They get none.
    Stop,
}

struct Peer {
    worker: Rc<Worker>,
    visitor: RefCell<Visitor>,
    output: flume::Sender<Vec<u8>>,
    /// Stateless requests in flight, for which a cancellation is a hang-up.
    cancellable: RefCell<Slab<Cancellable>>,
    /// Exchanges that end by themselves.
    pending: Cell<usize>,
}

struct Cancellable {
    id: Id,
    outbox: Rc<Outbox>,
    is_cancelled: Cell<bool>,
}

impl Cancellable {
    fn cancel(&self) {
        self.is_cancelled.set(true);
        self.outbox.cut();
    }
}

/// Returns when `input` has ended.
pub async fn serve_lines(
    worker: Rc<Worker>,
    server: Rc<Server>,
    input: flume::Receiver<Input>,
    output: flume::Sender<Vec<u8>>,
) {
    let visitor =
        RefCell::new(Visitor { server, caller: Caller::Anonymous, client: None, streams: true });
    let peer = Rc::new(Peer {
        worker,
        visitor,
        output,
        cancellable: RefCell::default(),
        pending: Cell::new(0),
    });
    let must_stop = loop {
        let line = match input.recv_async().await {
            Ok(Input::Line(line)) => line,
            Ok(Input::End) => break false,
            Ok(Input::Stop) | Err(_) => break true,
        };
        runtime::spawn(Rc::clone(&peer).take(line));
        // It has begun before the next line does.
        runtime::yield_now().await;
    };
    runtime::wait_until(LAST_CALLS, || peer.pending.get() == 0 || !input.is_empty() || must_stop)
        .await;
    peer.worker.home.stop_all(&peer.worker);
    runtime::wait_until(FAREWELL, || peer.pending.get() == 0 && peer.worker.home.is_quiet()).await;
}

impl Peer {
    async fn take(self: Rc<Self>, line: Vec<u8>) {
        let message = Message::parse((&line).into(), None).ok();
        let (kind, id) =
            (message.as_ref().map(Message::kind), message.as_ref().and_then(Message::id));
        let has_session = self.visitor.borrow().client.is_some();
        if let (Some(Kind::Notification(method)), Some(notice)) = (kind, &message) {
            let cancelled = notice.subject().filter(|_| method == Method::Cancelled);
            let cancellable = self.cancellable.borrow();
            let meant = cancellable.iter().filter(|(_, own)| Some(&own.id) == cancelled.as_ref());
            meant.for_each(|(_, own)| own.cancel());
            if !has_session {
                return;
            }
        }
        let visitor = self.visitor.borrow().clone();
        let mut exchange = Inner::begin(&self.worker, &visitor, Intent::Line, line).await;
        let era = exchange.client().map(|client| client.era());
        let opens_session =
            kind == Some(Kind::Request(Method::Initialize)) && era == Some(Era::Legacy);
        if opens_session {
            self.visitor.borrow_mut().client = exchange.client();
        }
        let entry = id.clone().filter(|_| era == Some(Era::Modern)).map(|id| {
            let outbox = Rc::clone(&exchange.slot.outbox);
            self.cancellable.borrow_mut().insert(Cancellable {
                id,
                outbox,
                is_cancelled: Cell::new(false),
            })
        });
        let ends = usize::from(kind != Some(Kind::Request(Method::Listen)));
        self.pending.update(|pending| pending + ends);
        let was_cut = !self.pass_on(&mut exchange).await;
        let entry = entry.map(|entry| self.cancellable.borrow_mut().remove(entry));
        // There is no connection whose closing would tell the client.
        if was_cut && !entry.is_some_and(|own| own.is_cancelled.get()) {
            let error = RpcError::new(Code::Busy, "the client fell too far behind in reading");
            let reply = render::error(id.as_ref(), &error.with_data(json!({ "mayHaveRun": true })));
            let _ = self.output.send_async([reply, b"\n".into()].concat()).await;
        }
        self.pending.update(|pending| pending - ends);

        if opens_session && exchange.has_succeeded() {
            let visitor = Visitor { client: exchange.client(), ..visitor };
            let listen = || Inner::begin(&self.worker, &visitor, Intent::Listen, Vec::new());
            while !self.pass_on(&mut listen().await).await {}
        }
    }

    /// Returns false if the exchange was cut short.
    async fn pass_on(&self, exchange: &mut Inner) -> bool {
        while let Some(lines) = exchange.next().await {
            if !lines.is_empty() && self.output.send_async(lines).await.is_err() {
                return true;
            }
        }
        exchange.is_over
    }
}
