//! Many clients of any revision on one server's stream, as a state machine with no I/O.
//!
//! Every id and progress token that reaches the server is a number that is never used again, so
//! a reply can only find the call that it answers. Whatever names no call goes to a client only
//! when there is exactly one that it can belong to.

mod cache;
mod calls;
mod catalogue;
mod dispatch;
mod from_client;
mod from_server;
mod handshake;
mod interface;
mod ledger;
mod lifecycle;
mod notes;
mod owner;
mod parking;
mod questions;
mod replies;
mod rework;
mod rounds;
mod sessions;
mod succession;
mod tasks;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::rc::Rc;
use std::time::Instant;

use foldhash::HashMap;
use serde_json::Value;
use toolquay_protocol::{ClientCapabilities, Era, Id, Level, Splice, bridge, render};

use self::cache::Cache;
use self::calls::Call;
use self::catalogue::Catalogue;
use self::dispatch::Introduction;
use self::handshake::Founder;
pub use self::interface::{
    Client, Event, Failure, Outputs, Profile, Reach, Recipient, ScopeSet, SessionId, Submission,
};
use self::lifecycle::Phase;
use self::notes::Notes;
use self::owner::Served;
use self::questions::OpenQuestion;
pub use self::rework::{ListFilter, Rework};
use self::sessions::Sessions;
use self::tasks::Tasks;
use self::watches::Watches;
use crate::memory::Allotment;

/// One instance of a server and its clients. `A` is the address of a recipient.
pub struct Multiplexer<A> {
    profile: Rc<Profile>,
    phase: Phase,
    /// The era of the last server that was greeted. One on its way out may still reply.
    spoken: Era,
    /// The client that woke the instance.
    founder: Option<Founder>,
    served: Served,
    /// The log level that the process was last told.
    level: Option<Level>,
    /// The latest time that it was given.
    now: Instant,
    last_used: Instant,
    sessions: Sessions<A>,
    calls: HashMap<u64, Call<A>>,
    /// Calls that the server cannot take yet, oldest first.
    backlog: BTreeSet<u64>,
    /// Calls that wait for a stateless client to come back, by the secret that it was given.
    parked: HashMap<u128, u64>,
    /// Sessions whose withdrawn calls the server may still be working on, and until when.
    withdrawn: HashMap<SessionId, Instant>,
    questions: BTreeMap<u64, OpenQuestion>,
    /// Room for the messages that calls and questions hold.
    room: Allotment,
    cache: Cache,
    catalogue: Catalogue,
    notes: Option<Box<Notes>>,
    watches: Watches,
    tasks: Tasks,
    introduction: Introduction,
    outgoing: Vec<u8>,
    /// Where a reply is translated.
    scratch: Vec<u8>,
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub fn new(profile: Rc<Profile>, now: Instant) -> Self {
        Self {
            phase: Phase::Asleep,
            spoken: Era::Legacy,
            founder: None,
            served: Served::Nobody,
            level: None,
            now,
            last_used: now,
            sessions: Sessions::default(),
            calls: HashMap::default(),
            backlog: BTreeSet::new(),
            parked: HashMap::default(),
            withdrawn: HashMap::default(),
            questions: BTreeMap::new(),
            room: Allotment::new(profile.room_bytes, &profile.buffers),
            cache: Cache::new(&profile),
            catalogue: Catalogue::default(),
            notes: None,
            watches: Watches::default(),
            tasks: Tasks::new(&profile),
            introduction: Introduction::default(),
            outgoing: Vec::new(),
            scratch: Vec::new(),
            profile,
        }
    }

    pub fn outgoing_bytes(&self) -> usize {
        self.outgoing.len()
    }

    pub fn calls_in_flight(&self) -> usize {
        self.calls.len()
    }

    /// Swaps all the lines that are due to the server into `batch`, for one write.
    pub fn take_outgoing(&mut self, batch: &mut Vec<u8>, out: &mut impl Outputs<A>) {
        batch.clear();
        mem::swap(batch, &mut self.outgoing);
        self.catch_up(out);
    }

    /// Applies timeouts. Call it a few times a second.
    pub fn tick(&mut self, now: Instant, out: &mut impl Outputs<A>) {
        self.now = now;
        if self.is_busy() {
            self.last_used = now;
        }
        self.expire_handshake(out);
        self.expire_calls(out);
        self.expire_questions();
        self.expire_sessions(out);
        self.expire_watch(out);
        self.catalogue.expire(now);
        self.cache.expire(now);
        self.tasks.expire(now);
        self.catch_up(out);
    }

    /// When it was last used, unless it is in use now. A client that only listens is not use.
    pub fn idle_since(&self) -> Option<Instant> {
        (!self.is_busy()).then_some(self.last_used)
    }

    /// Whether dropping it would lose nothing.
    pub fn is_blank(&self) -> bool {
        self.is_asleep() && !self.has_sessions() && self.tasks.is_empty()
    }

    fn is_busy(&self) -> bool {
        !self.calls.is_empty() || self.awaits_updates()
    }

    /// Does what an event has made possible. Every public step ends with it.
    #[inline]
    fn catch_up(&mut self, out: &mut impl Outputs<A>) {
        if !self.backlog.is_empty() {
            self.send_backlog(out);
        }
        if self.sessions.has_news() || self.watches.has_news() {
            self.sync_watches(out);
        }
    }

    fn fresh_id(&self) -> u64 {
        self.profile.last_id.update(|last| last + 1);
        self.profile.last_id.get()
    }

    /// The era that the server speaks, once that is known.
    fn era(&self) -> Option<Era> {
        self.greeting().map(|greeting| greeting.era())
    }

    /// Sends a message as it is. One for a process that is not ready is moot.
    fn send(&mut self, message: Splice<'_>) {
        if matches!(self.phase, Phase::Ready(_) | Phase::Greeting(_)) {
            message.write_line(&mut self.outgoing);
        }
    }

    /// Sends a request of the gateway's own, and returns its number.
    fn tell(&mut self, method: &str, params: &Value) -> u64 {
        let number = self.fresh_id();
        if let Some(era) = self.era() {
            let request = render::request(&Id::from(number), method, params);
            self.write_own(era, request, ClientCapabilities::ALL);
        }
        number
    }

    fn write_own(&mut self, era: Era, request: Vec<u8>, capabilities: ClientCapabilities) {
        let Ok(request) = render::parsed(request) else { return };
        match era {
            Era::Legacy => request.unchanged().write_to(&mut self.outgoing),
            Era::Modern => {
                let notes = self.introduction.of(capabilities, None);
                bridge::write_own_request(&request, notes, &mut self.outgoing);
            }
        }
        self.outgoing.push(b'\n');
    }

    /// Tells the server to stop work on a request.
    fn send_cancellation(&mut self, number: u64) {
        let params = serde_json::json!({ "requestId": number });
        self.send(Splice::whole(&render::notification("notifications/cancelled", &params)));
    }
}
