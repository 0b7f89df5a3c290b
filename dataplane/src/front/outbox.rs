//! Where what has been rendered for a client waits for its connection to write them.
//!
//! Whoever delivers never waits for a client. One that reads too slowly fails alone.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use toolquay_stdio_adapter::Lease;

use super::rendering::State;
use crate::worker::Worker;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// How many client timeouts a connection may sit between requests. By default that is longer
/// than any common client or proxy keeps one, so that they close first.
const IDLE_TIMEOUTS: u32 = 6;

/// What a connection is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaiting {
    /// The first byte of a request.
    Request(Instant),
    /// The rest of a head, or in HTTP/2 a refusal's or a connection's end. No call depends on it,
    /// so it gives way to other clients, but a shutdown waits for it.
    Head(Instant),
    /// The client, to send a body or to take a reply.
    Transfer(Instant),
    /// Events. The time is when it began to wait.
    Server(Instant),
    /// The end of its HTTP/2 streams, each of which has an outbox of its own.
    Streams,
    /// Events for a client inside the process, which need not hold up a shutdown.
    Inner,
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

impl Outbox {
    /// For the calling task.
    pub async fn new(lease: Lease, now: Instant) -> Self {
        Self {
            awaiting: Cell::new(Awaiting::Server(now)),
            free_since: Cell::new(now),
            presence: Cell::new(Presence::Assumed),
            state: RefCell::new(State::new(lease)),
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
            let response = &self.state.borrow().response;
            if !response.bytes.is_empty() || response.is_done() || self.presence.get() != presence {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// Notes that the connection has no request under way, and says until when it may stay so.
    pub fn rest(&self, worker: &Worker) -> Instant {
        self.free_since.set(worker.now());
        worker.now() + worker.options.limits.client_timeout * IDLE_TIMEOUTS
    }

    pub fn cut(&self) {
        self.cut.set(true);
        self.wake();
    }

    pub fn wake(&self) {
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
        } else if was_empty && matches!(self.awaiting.get(), Awaiting::Server(_) | Awaiting::Inner)
        {
            self.task.wake_by_ref();
        }
    }

    /// Ends a stream now or, if it has yet to begin, at the first tick after that.
    pub fn end_stream(&self) {
        let State { response, exchange, .. } = &mut *self.state.borrow_mut();
        exchange.end = Some(Instant::now());
        if response.is_streaming() {
            exchange.was_cut_short = true;
            response.end_stream();
            self.wake();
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
                let State { response, exchange, .. } = &mut *self.state.borrow_mut();
                if response.is_streaming() && exchange.end.is_some_and(|end| end <= now) {
                    exchange.was_cut_short = true;
                    response.end_stream();
                } else if self.presence.get() == Presence::Assumed {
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
