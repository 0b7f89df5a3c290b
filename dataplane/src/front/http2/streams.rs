//! Gives each of a connection's streams a task and a slot, and knows when there is none.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Instant;

use toolquay_stdio_adapter::Budget;

use crate::buffers::SMALL_BYTES;
use crate::front::outbox::Outbox;
use crate::front::slots::Slot;
use crate::runtime;
use crate::worker::Worker;

pub struct Streams {
    worker: Rc<Worker>,
    /// The connection's.
    outbox: Rc<Outbox>,
    open: Cell<usize>,
    idle_until: Cell<Instant>,
    /// hyper starts a stream's task and its service apart, so the slot passes from one to the
    /// other through here, within the task's first poll.
    pub starting: Cell<Option<Rc<Slot>>>,
    /// For the ends of replies that hyper still holds when their streams' tasks are over.
    pub leftovers: Budget,
}

impl Streams {
    pub fn new(connection: &Slot) -> Rc<Self> {
        Rc::new(Self {
            worker: Rc::clone(&connection.worker),
            outbox: Rc::clone(&connection.outbox),
            open: Cell::new(0),
            idle_until: Cell::new(connection.deadline()),
            starting: Cell::new(None),
            leftovers: Budget::new(SMALL_BYTES, 0),
        })
    }

    /// `None` while a stream is open.
    pub fn idle_until(&self) -> Option<Instant> {
        (self.open.get() == 0).then(|| self.idle_until.get())
    }
}

#[derive(Clone)]
pub struct Spawner(pub Rc<Streams>);

impl<F: Future + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, stream: F) {
        self.0.open.update(|open| open + 1);
        let open = Open(Rc::clone(&self.0));
        runtime::spawn(async move {
            let slot = Rc::new(Slot::open(Rc::clone(&open.0.worker)).await);
            open.0.starting.set(Some(Rc::clone(&slot)));
            // Dropping it resets the stream, and frees what the client has not taken.
            let _ = slot.outbox.unless_cut(pin!(stream)).await;
            drop(open);
        });
    }
}

/// Counts as an open stream for as long as it lives.
struct Open(Rc<Streams>);

impl Drop for Open {
    fn drop(&mut self) {
        let streams = &self.0;
        streams.open.update(|open| open - 1);
        if streams.open.get() == 0 {
            streams.idle_until.set(streams.outbox.rest(&streams.worker));
            streams.outbox.wake();
        }
    }
}
