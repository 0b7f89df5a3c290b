//! Where events for a client are rendered, and wait for its connection to write them.
//!
//! Whoever delivers never waits for a client. One that reads too slowly fails alone.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use slab::Slab;
use toolquay_protocol::{Id, Splice};
use toolquay_stdio_adapter::Event;

use super::permit::ListFilter;
use crate::buffers::Lease;
use crate::http::{Refusal, Response, Status};
use crate::mail::Address;
use crate::worker::Worker;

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

/// The connection is to be given up.
pub struct Cut;

pub struct Outbox {
    pub awaiting: Cell<Awaiting>,
    pub state: RefCell<State>,
    cut: Cell<bool>,
    task: Waker,
}

pub struct State {
    pub response: Response,
    pub filter: Option<ListFilter>,
    /// Whether the exchange ended with a result.
    pub succeeded: bool,
    ticket: u64,
    lease: Lease,
    /// Taken, and still being written.
    writing: usize,
}

impl Outbox {
    /// Runs `work` unless the connection is cut first.
    pub async fn unless_cut<T>(&self, work: impl Future<Output = T>) -> Result<T, Cut> {
        let mut work = pin!(work);
        poll_fn(|context| match work.as_mut().poll(context) {
            _ if self.cut.take() => Poll::Ready(Err(Cut)),
            poll => poll.map(Ok),
        })
        .await
    }

    /// Waits until there is something to write. Only the task that opened the outbox may call it.
    pub async fn filled(&self) {
        poll_fn(|_| {
            let response = &self.state.borrow().response;
            if response.bytes.is_empty() && !response.is_done() {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
    }

    /// Swaps what is rendered into `buffer`, whose earlier bytes have all been written.
    pub fn take(&self, buffer: &mut Vec<u8>) {
        let state = &mut *self.state.borrow_mut();
        buffer.clear();
        mem::swap(buffer, &mut state.response.bytes);
        state.writing = buffer.len();
        state.lease.resize(state.writing);
    }

    fn cut(&self) {
        self.cut.set(true);
        self.task.wake_by_ref();
    }

    /// Applies `render` if the exchange is still open, and wakes the connection if it waits for that.
    fn render(&self, ticket: u64, render: impl FnOnce(&mut State) -> Result<(), Cut>) {
        let state = &mut *self.state.borrow_mut();
        if state.ticket != ticket || state.response.is_done() {
            return;
        }
        let was_empty = state.response.bytes.is_empty();
        if render(state).is_err() {
            // Nothing may follow a lost event, or the client would take the stream for whole.
            state.ticket = 0;
            self.cut();
        } else if was_empty && matches!(self.awaiting.get(), Awaiting::Server(_) | Awaiting::Trial)
        {
            self.task.wake_by_ref();
        }
    }
}

impl State {
    fn render(&mut self, event: Event<Splice>) -> Result<(), Cut> {
        let response = &mut self.response;
        if let Event::Message(message) | Event::Result(message) | Event::Error(message) = &event {
            let queued = response.bytes.len();
            let lags = matches!(event, Event::Message(_))
                && self.writing > 0
                && queued > MAX_QUEUED_EVENT_BYTES;
            if lags || !self.lease.resize(self.writing + queued + message.size()) {
                if response.is_streaming() {
                    return Err(Cut);
                }
                response.refuse(&Refusal::out_of_buffers(), None);
                return Ok(());
            }
        }
        self.succeeded = matches!(event, Event::Result(_));
        match (event, &self.filter) {
            (Event::Result(reply), None) => response.finish(Status::Ok, &reply),
            (Event::Result(reply), Some(filter)) => {
                response.finish(Status::Ok, &Splice::whole(&filter.apply(&reply)))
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

    pub fn refuse(&mut self, refusal: &Refusal, id: Option<&Id>) {
        self.response.session = None;
        self.response.refuse(refusal, id);
    }
}

/// A worker's open outboxes.
#[derive(Default)]
pub struct Outboxes {
    slots: RefCell<Slab<Rc<Outbox>>>,
    last_ticket: Cell<u64>,
}

impl Outboxes {
    pub fn count(&self) -> usize {
        self.slots.borrow().len()
    }

    pub fn deliver(&self, to: Address, event: Event<Splice>) {
        self.render(to, |state| state.render(event));
    }

    pub fn refuse(&self, to: Address, refusal: &Refusal) {
        self.render(to, |state| {
            state.refuse(refusal, None);
            Ok(())
        });
    }

    fn render(&self, to: Address, render: impl FnOnce(&mut State) -> Result<(), Cut>) {
        if let Some(outbox) = self.slots.borrow().get(to.slot) {
            outbox.render(to.ticket, render);
        }
    }

    pub fn tick(&self, now: Instant) {
        for (_, outbox) in self.slots.borrow().iter() {
            match outbox.awaiting.get() {
                Awaiting::Request(deadline)
                | Awaiting::Head(deadline)
                | Awaiting::Transfer(deadline) => {
                    if deadline <= now {
                        outbox.cut();
                    }
                }
                Awaiting::Trial => {}
                Awaiting::Server(since) => {
                    let response = &mut outbox.state.borrow_mut().response;
                    if response.is_streaming() && since + KEEP_ALIVE_INTERVAL <= now {
                        response.keep_stream_alive();
                        outbox.task.wake_by_ref();
                    }
                }
            }
        }
    }

    /// Closes the connection nearest its timeout among those with no request under way, so that
    /// silent clients cannot keep others out. Returns whether there was one.
    pub fn evict_one(&self) -> bool {
        let slots = self.slots.borrow();
        let candidates = slots.iter().filter_map(|(_, outbox)| match outbox.awaiting.get() {
            Awaiting::Request(deadline) | Awaiting::Head(deadline) if !outbox.cut.get() => {
                Some((deadline, outbox))
            }
            _ => None,
        });
        candidates.min_by_key(|(deadline, _)| *deadline).map(|(_, outbox)| outbox.cut()).is_some()
    }

    pub fn close_idle_and_count_rest(&self) -> usize {
        let slots = self.slots.borrow();
        let idle = slots.iter().filter(|(_, outbox)| {
            matches!(outbox.awaiting.get(), Awaiting::Request(_) | Awaiting::Trial)
        });
        slots.len() - idle.inspect(|(_, outbox)| outbox.cut()).count()
    }
}

/// One task's outbox, which is listed with its worker for as long as this lives.
pub struct Slot {
    pub worker: Rc<Worker>,
    pub outbox: Rc<Outbox>,
    index: usize,
}

impl Slot {
    pub async fn open(worker: Rc<Worker>) -> Self {
        let state = State {
            response: Response::default(),
            filter: None,
            succeeded: false,
            ticket: 0,
            lease: worker.budget.lease(),
            writing: 0,
        };
        let outbox = Rc::new(Outbox {
            awaiting: Cell::new(Awaiting::Server(worker.now())),
            state: RefCell::new(state),
            cut: Cell::new(false),
            task: poll_fn(|context| Poll::Ready(context.waker().clone())).await,
        });
        let index = worker.outboxes.slots.borrow_mut().insert(Rc::clone(&outbox));
        Self { worker, outbox, index }
    }

    /// The address of a new exchange. Events for any earlier one are dropped from now on.
    pub fn next_address(&self, filter: Option<ListFilter>) -> Address {
        let last_ticket = &self.worker.outboxes.last_ticket;
        last_ticket.update(|ticket| ticket + 1);
        let state = &mut *self.outbox.state.borrow_mut();
        (state.ticket, state.filter, state.succeeded) = (last_ticket.get(), filter, false);
        Address { worker: self.worker.index, slot: self.index, ticket: state.ticket }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.worker.outboxes.slots.borrow_mut().remove(self.index);
    }
}
