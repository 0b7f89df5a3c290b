//! A worker's table of outboxes: how events find them, and which gives way when it is full.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use slab::Slab;
use toolquay_protocol::Splice;
use toolquay_stdio_adapter::Event;

use super::outbox::{Awaiting, Cut, Outbox, Presence};
use super::rendering::State;
use crate::http::{Refusal, Status};
use crate::mail::Address;
use crate::worker::Worker;

/// A client must average this many bytes a second in a body or a reply.
const MIN_RATE: u32 = 8 << 10;

#[derive(Default)]
pub struct Slots {
    entries: RefCell<Slab<Entry>>,
    seated: Cell<usize>,
    last_ticket: Cell<u64>,
}

struct Entry {
    outbox: Rc<Outbox>,
    /// Counts towards the limit on connections. One with no seat is only saying goodbye.
    is_seated: bool,
}

impl Slots {
    pub fn deliver(&self, to: Address, event: Event<Splice>) {
        self.render(to, |state| state.render(event, to.member.map(usize::from)));
    }

    pub fn refuse(&self, to: Address, refusal: &Refusal) {
        self.render(to, |state| {
            state.refuse(refusal, to.member.map(usize::from));
            Ok(())
        });
    }

    fn render(&self, to: Address, render: impl FnOnce(&mut State) -> Result<(), Cut>) {
        if let Some(entry) = self.entries.borrow().get(to.slot) {
            entry.outbox.render(to.ticket, render);
        }
    }

    pub fn tick(&self, now: Instant) {
        self.entries.borrow().iter().for_each(|(_, entry)| entry.outbox.tick(now));
    }

    /// Ends the streams that tokens of the chosen families have opened.
    pub fn end_streams_of(&self, chosen: impl Fn(u64) -> bool) {
        for (_, Entry { outbox, .. }) in self.entries.borrow().iter() {
            let family = outbox.state.borrow().exchange.family;
            if family.is_some_and(&chosen) {
                outbox.end_stream();
            }
        }
    }

    /// Closes the stalest connection whose client has hung up or has no request under way, so
    /// that silent clients cannot keep others out. Returns whether there was one.
    pub fn evict_one(&self) -> bool {
        let mut entries = self.entries.borrow_mut();
        let seated = entries.iter_mut().map(|(_, entry)| entry).filter(|entry| entry.is_seated);
        let candidates = seated.filter(|Entry { outbox, .. }| match outbox.awaiting.get() {
            Awaiting::Request(_) | Awaiting::Head(_) => true,
            Awaiting::Server(_) => matches!(outbox.presence.get(), Presence::HungUp(_)),
            Awaiting::Transfer(_) | Awaiting::Streams | Awaiting::Inner => false,
        });
        let Some(entry) = candidates.min_by_key(|entry| entry.outbox.free_since.get()) else {
            return false;
        };
        entry.is_seated = false;
        entry.outbox.cut();
        self.seated.update(|seated| seated - 1);
        true
    }

    pub fn close_idle_and_count_rest(&self) -> usize {
        let mut rest = 0;
        for (_, Entry { outbox, .. }) in self.entries.borrow().iter() {
            match outbox.awaiting.get() {
                Awaiting::Request(_) | Awaiting::Inner => outbox.cut(),
                Awaiting::Streams => {
                    // It has to tell its client to open no more.
                    outbox.wake();
                    rest += 1;
                }
                _ => rest += 1,
            }
        }
        rest
    }
}

/// One task's outbox, which is in its worker's table for as long as this lives.
pub struct Slot {
    pub worker: Rc<Worker>,
    pub outbox: Rc<Outbox>,
    index: usize,
}

impl Slot {
    pub async fn open(worker: Rc<Worker>) -> Self {
        let outbox = Rc::new(Outbox::new(worker.budget.lease(), worker.now()).await);
        let entry = Entry { outbox: Rc::clone(&outbox), is_seated: false };
        let index = worker.slots.entries.borrow_mut().insert(entry);
        Self { worker, outbox, index }
    }

    /// Fails if the worker has all the connections that it may, and none can give way.
    pub fn take_seat(&self) -> Result<(), Refusal> {
        let slots = &self.worker.slots;
        let has_room =
            slots.seated.get() < self.worker.options.limits.connections || slots.evict_one();
        slots.entries.borrow_mut()[self.index].is_seated = has_room;
        slots.seated.update(|seated| seated + usize::from(has_room));
        let text = "the gateway has too many connections; see --max-connections";
        has_room.then_some(()).ok_or_else(|| Refusal::new(Status::Unavailable, text))
    }

    fn is_seated(&self) -> bool {
        self.worker.slots.entries.borrow()[self.index].is_seated
    }

    /// For a wait on the client that begins now.
    pub fn deadline(&self) -> Instant {
        self.worker.now() + self.worker.options.limits.client_timeout
    }

    /// Each byte earns a little more time, but never more than a whole timeout in hand.
    pub fn extend(&self, deadline: Instant, bytes: usize) -> Instant {
        let earned = Duration::from_secs(bytes as u64) / MIN_RATE;
        self.deadline().min(deadline + earned)
    }

    /// How much of `limit` a client gets that is being sent away. Past the limit on connections
    /// there is no room to wait long.
    pub fn patience(&self, limit: Duration) -> Duration {
        if self.is_seated() { limit } else { Duration::ZERO }
    }

    /// The address for the current request's events.
    pub fn new_address(&self) -> Address {
        let ticket = self.worker.slots.last_ticket.get() + 1;
        self.worker.slots.last_ticket.set(ticket);
        self.outbox.state.borrow_mut().exchange.ticket = Some(ticket);
        Address { worker: self.worker.index, slot: self.index, ticket, member: None }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let slots = &self.worker.slots;
        let entry = slots.entries.borrow_mut().remove(self.index);
        slots.seated.update(|seated| seated - usize::from(entry.is_seated));
    }
}
