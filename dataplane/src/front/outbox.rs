//! Where events for a client are rendered, and wait for its connection to write them.
//!
//! Whoever delivers never waits for a client. One that reads too slowly fails alone.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use serde_json::json;
use toolquay_protocol::{Id, Splice};
use toolquay_stdio_adapter::Event;

use super::list_filter::ListFilter;
use crate::buffers::{self, Lease};
use crate::http::{Manner, Refusal, Response, Status};

/// How far a client may fall behind on a stream of events.
const MAX_QUEUED_EVENT_BYTES: usize = 8 << 20;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// What a connection is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaiting {
    /// The first byte of a request.
    Request(Instant),
    /// The rest of a head, from a client that has not yet shown a key.
    Head(Instant),
    /// The client, to send a body or to take a reply.
    Transfer(Instant),
    /// Events. The time is when it began to wait.
    Server(Instant),
    /// Events for the gateway itself, which need not hold up a shutdown.
    Trial,
}

/// What is known of a client while it waits for a response.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// Most calls end before it is worth a system call to find out.
    Assumed,
    Watched,
    /// It has closed its side, though it may still be reading, as `nc` does. Holds when to give up.
    HungUp(Option<Instant>),
}

/// The connection is to be given up.
pub struct Cut;

pub struct Outbox {
    pub awaiting: Cell<Awaiting>,
    pub presence: Cell<Presence>,
    /// When the connection opened, or its last response ended.
    pub free_since: Cell<Instant>,
    pub state: RefCell<State>,
    cut: Cell<bool>,
    task: Waker,
}

pub struct State {
    pub response: Response,
    pub exchange: Current,
    lease: Lease,
    /// Taken, and still being written.
    writing: usize,
}

/// What belongs to the request being answered, and must not outlive it.
#[derive(Default)]
pub struct Current {
    /// Only events that bear it are rendered.
    pub ticket: Option<u64>,
    pub id: Option<Id>,
    pub filter: Option<Box<ListFilter>>,
    /// A list that has come, and that the filter has yet to see.
    unfiltered: Option<Vec<u8>>,
    /// Whether it ended with a result.
    pub succeeded: bool,
}

impl Outbox {
    /// For the calling task.
    pub async fn new(lease: Lease, now: Instant) -> Self {
        let state = State {
            response: Response::default(),
            exchange: Current::default(),
            lease,
            writing: 0,
        };
        Self {
            awaiting: Cell::new(Awaiting::Server(now)),
            free_since: Cell::new(now),
            presence: Cell::new(Presence::Assumed),
            state: RefCell::new(state),
            cut: Cell::new(false),
            task: poll_fn(|context| Poll::Ready(context.waker().clone())).await,
        }
    }

    /// Runs `work` unless the connection is cut first.
    pub async fn unless_cut<T>(&self, work: impl Future<Output = T>) -> Result<T, Cut> {
        let mut work = pin!(work);
        poll_fn(|context| match work.as_mut().poll(context) {
            _ if self.cut.take() => Poll::Ready(Err(Cut)),
            poll => poll.map(Ok),
        })
        .await
    }

    /// Waits until there is something to write, or the client is to be watched from now on. Only
    /// the outbox's own task may call it.
    pub async fn changed(&self) {
        let presence = self.presence.get();
        poll_fn(|_| {
            let State { response, exchange, .. } = &*self.state.borrow();
            let has_news =
                !response.bytes.is_empty() || response.is_done() || exchange.unfiltered.is_some();
            if has_news || self.presence.get() != presence {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// Ends the response with the filtered list, if one is waiting.
    pub async fn finish_list(&self) {
        let Some(reply) = self.state.borrow_mut().exchange.unfiltered.take() else { return };
        let Some(filter) = self.state.borrow_mut().exchange.filter.take() else { return };
        let filtered = Box::pin(buffers::process(reply, move |reply| filter.apply(&reply))).await;
        self.state.borrow_mut().response.finish(Status::Ok, &Splice::whole(&filtered));
    }

    /// Swaps what is rendered into `buffer`, whose earlier bytes have all been written.
    pub fn take(&self, buffer: &mut Vec<u8>) {
        let state = &mut *self.state.borrow_mut();
        buffer.clear();
        mem::swap(buffer, &mut state.response.bytes);
        state.writing = buffer.len();
        state.lease.resize(state.writing);
    }

    pub fn cut(&self) {
        self.cut.set(true);
        self.task.wake_by_ref();
    }

    /// Applies `render` if the exchange is still open, and wakes a connection that waits for it.
    pub fn render(&self, ticket: u64, render: impl FnOnce(&mut State) -> Result<(), Cut>) {
        let state = &mut *self.state.borrow_mut();
        if state.exchange.ticket != Some(ticket) || state.response.is_done() {
            return;
        }
        let was_empty = state.response.bytes.is_empty();
        if render(state).is_err() {
            // Nothing may follow a lost event, or the client would take the stream for whole.
            state.exchange.ticket = None;
            self.cut();
        } else if was_empty && matches!(self.awaiting.get(), Awaiting::Server(_) | Awaiting::Trial)
        {
            self.task.wake_by_ref();
        }
    }

    pub fn tick(&self, now: Instant) {
        match self.awaiting.get() {
            Awaiting::Request(deadline)
            | Awaiting::Head(deadline)
            | Awaiting::Transfer(deadline)
                if deadline <= now =>
            {
                self.cut()
            }
            Awaiting::Server(_) if matches!(self.presence.get(), Presence::HungUp(Some(deadline)) if deadline <= now) => {
                self.cut()
            }
            Awaiting::Server(since) => {
                let response = &mut self.state.borrow_mut().response;
                if self.presence.get() == Presence::Assumed {
                    self.presence.set(Presence::Watched);
                } else if response.is_streaming() && since + KEEP_ALIVE_INTERVAL <= now {
                    response.keep_stream_alive();
                } else {
                    return;
                }
                self.task.wake_by_ref();
            }
            _ => {}
        }
    }
}

impl State {
    /// Starts on a new request. Behind a proxy it may be another caller's, so whatever still
    /// comes for the last one is dropped from here on.
    pub fn begin(&mut self, manner: Manner) {
        self.exchange = Current::default();
        self.response.begin(manner);
    }

    pub fn render(&mut self, event: Event<Splice>) -> Result<(), Cut> {
        if let Event::Message(message) | Event::Result(message) | Event::Error(message) = &event {
            let queued = self.response.bytes.len();
            if matches!(event, Event::Message(_))
                && self.writing > 0
                && queued > MAX_QUEUED_EVENT_BYTES
            {
                return Err(Cut);
            }
            if !self.lease.resize(self.writing + queued + message.size()) {
                let Refusal { status, error } = Refusal::out_of_buffers();
                self.refuse(&Refusal {
                    status,
                    error: error.with_data(json!({ "mayHaveRun": true })),
                });
                return Ok(());
            }
        }
        let response = &mut self.response;
        self.exchange.succeeded = matches!(event, Event::Result(_));
        match (event, &self.exchange.filter) {
            (Event::Result(reply), None) => response.finish(Status::Ok, &reply),
            (Event::Result(reply), Some(_)) => {
                self.exchange.unfiltered = Some(reply.to_vec());
                self.exchange.ticket = None;
            }
            (Event::Error(reply), _) => {
                response.session = None;
                response.finish(Status::Ok, &reply);
            }
            (Event::Message(message), _) => response.event(&message),
            (Event::Listening, _) => response.keep_stream_alive(),
            (Event::Accepted, _) => response.accept(),
            (Event::Closed, _) => response.end_stream(),
        }
        Ok(())
    }

    pub fn refuse(&mut self, refusal: &Refusal) {
        self.response.session = None;
        self.response.refuse(refusal, self.exchange.id.as_ref());
    }
}
