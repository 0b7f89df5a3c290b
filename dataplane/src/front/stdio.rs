//! One client that speaks in lines, as over stdio.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use slab::Slab;
use toolquay_config::link::Caller;
use toolquay_protocol::{Era, Id, Kind, Message, Method};

use super::admission::Intent;
use super::inner::{Inner, Visitor};
use super::outbox::Outbox;
use crate::routes::Server;
use crate::runtime;
use crate::worker::Worker;

/// How long calls in flight get once the input has ended, and then the session's end.
const LAST_CALLS: Duration = Duration::from_secs(30);
const FAREWELL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

struct Peer {
    worker: Rc<Worker>,
    visitor: RefCell<Visitor>,
    output: flume::Sender<Vec<u8>>,
    /// Stateless requests in flight, for which a cancellation is a hang-up.
    cancellable: RefCell<Slab<(Id, Rc<Outbox>)>>,
    /// Exchanges that end by themselves.
    pending: Cell<usize>,
}

/// Returns when `input` has ended.
pub async fn serve_lines(
    worker: Rc<Worker>,
    server: Rc<Server>,
    input: flume::Receiver<Vec<u8>>,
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
    while let Ok(line) = input.recv_async().await {
        runtime::spawn(Rc::clone(&peer).take(line));
        // It has begun before the next line does.
        runtime::yield_now().await;
    }
    wait(LAST_CALLS, || peer.pending.get() == 0).await;
    peer.worker.home.stop_all(&peer.worker);
    wait(FAREWELL, || peer.pending.get() == 0 && peer.worker.home.is_quiet()).await;
}

async fn wait(limit: Duration, is_done: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_done() && began.elapsed() < limit {
        runtime::sleep(POLL).await;
    }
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
            let meant = cancellable.iter().filter(|(_, (id, _))| Some(id) == cancelled.as_ref());
            meant.for_each(|(_, (_, outbox))| outbox.cut());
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
        let entry = id.filter(|_| era == Some(Era::Modern));
        let entry = entry
            .map(|id| self.cancellable.borrow_mut().insert((id, Rc::clone(&exchange.slot.outbox))));
        let ends = usize::from(kind != Some(Kind::Request(Method::Listen)));
        self.pending.update(|pending| pending + ends);
        self.pass_on(&mut exchange).await;
        self.pending.update(|pending| pending - ends);
        entry.into_iter().for_each(|entry| drop(self.cancellable.borrow_mut().remove(entry)));

        if opens_session && exchange.has_succeeded() {
            let visitor = Visitor { client: exchange.client(), ..visitor };
            self.pass_on(
                &mut Inner::begin(&self.worker, &visitor, Intent::Listen, Vec::new()).await,
            )
            .await;
        }
    }

    async fn pass_on(&self, exchange: &mut Inner) {
        while let Some(lines) = exchange.next().await
            && (lines.is_empty() || self.output.send_async(lines).await.is_ok())
        {}
    }
}
