//! Many clients on one server's stream, as a state machine: no I/O and no clock.
//!
//! Every id and progress token that reaches the server is a number that is never used again, so
//! a reply can only find the call that it answers. Whatever names no call goes to a client only
//! when there is exactly one that it can belong to.

mod calls;
mod from_client;
mod from_server;
mod lifecycle;
mod questions;
mod sessions;

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde_json::Value;
use toolquay_config::link::{Caller, LogSource};
use toolquay_config::{Isolation, ServerName};
use toolquay_protocol::{ClientCapabilities, Hello, Id, Level, Splice, render};

use self::calls::Call;
use self::lifecycle::Phase;
use self::questions::OpenQuestion;
use self::sessions::Sessions;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub u128);

/// The sender of a request.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub session: SessionId,
    pub caller: Caller,
    pub hello: Hello,
}

/// Where one request's events go.
#[derive(Clone, Copy, Debug)]
pub struct Recipient<A> {
    pub address: A,
    /// Whether it takes messages ahead of the reply.
    pub streams: bool,
}

/// What a recipient hears. `M` is a message.
#[derive(Clone, Copy, Debug)]
pub enum Event<M> {
    /// The stream for unsolicited messages is open.
    Listening,
    /// A notification or a question; more will follow.
    Message(M),
    Result(M),
    Error(M),
    /// The notification or answer was taken.
    Accepted,
    /// The stream ends with no reply.
    Closed,
}

impl<M> Event<M> {
    pub fn map<'a, N>(&'a self, convert: impl FnOnce(&'a M) -> N) -> Event<N> {
        match self {
            Self::Listening => Event::Listening,
            Self::Message(message) => Event::Message(convert(message)),
            Self::Result(message) => Event::Result(convert(message)),
            Self::Error(message) => Event::Error(convert(message)),
            Self::Accepted => Event::Accepted,
            Self::Closed => Event::Closed,
        }
    }
}

/// The multiplexer's effects, other than the bytes for the server.
pub trait Outputs<A> {
    fn deliver(&mut self, to: A, event: Event<Splice<'_>>);
    /// Adds a line to the server's log.
    fn log(&mut self, source: LogSource, text: &[u8]);
    /// The process is of no use. Stop it, then call [`Multiplexer::exited`].
    fn broken(&mut self);
}

/// Whose work a process has done, and so who may hear what it says unasked.
#[derive(Clone, Copy, PartialEq)]
enum Served {
    Nobody,
    /// With the session if the caller is anonymous, since those are strangers to each other.
    Only(Caller, Option<SessionId>),
    Several,
}

impl Served {
    fn only(caller: Caller, session: SessionId) -> Self {
        Self::Only(caller, (caller == Caller::Anonymous).then_some(session))
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nobody, any) | (any, Self::Nobody) => any,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

/// One instance of a server and its clients. `A` is the address of a recipient.
pub struct Multiplexer<A> {
    server: ServerName,
    isolation: Isolation,
    timeout: Duration,
    phase: Phase,
    /// Fixed by the client that woke the instance.
    declared: Option<ClientCapabilities>,
    served: Served,
    /// The log level that the process was last told.
    level: Option<Level>,
    last_used: Instant,
    last_id: u64,
    sessions: Sessions<A>,
    calls: HashMap<u64, Call<A>>,
    /// Sessions whose withdrawn calls the server may still be working on, and until when.
    withdrawn: HashMap<SessionId, Instant>,
    questions: BTreeMap<u64, OpenQuestion>,
    /// Calls that the server cannot take yet, as lines, oldest first.
    backlog: BTreeMap<u64, Vec<u8>>,
    backlog_bytes: usize,
    outgoing: Vec<u8>,
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub fn new(server: ServerName, isolation: Isolation, timeout: Duration, now: Instant) -> Self {
        Self {
            server,
            isolation,
            timeout,
            phase: Phase::Asleep,
            declared: None,
            served: Served::Nobody,
            level: None,
            last_used: now,
            last_id: 0,
            sessions: Sessions::default(),
            calls: HashMap::default(),
            withdrawn: HashMap::default(),
            questions: BTreeMap::new(),
            backlog: BTreeMap::new(),
            backlog_bytes: 0,
            outgoing: Vec::new(),
        }
    }

    pub fn outgoing_bytes(&self) -> usize {
        self.outgoing.len()
    }

    pub fn calls_in_flight(&self) -> usize {
        self.calls.len()
    }

    /// Swaps all that is due to the server into `batch`, for one write.
    pub fn take_outgoing(&mut self, batch: &mut Vec<u8>) {
        batch.clear();
        mem::swap(batch, &mut self.outgoing);
        self.send_backlog();
    }

    /// Applies timeouts. Call it about once a second.
    pub fn tick(&mut self, now: Instant, out: &mut impl Outputs<A>) {
        if self.is_busy() {
            self.last_used = now;
        }
        self.expire_handshake(now, out);
        self.expire_calls(now, out);
        self.expire_questions(now);
        self.expire_sessions(now, out);
    }

    /// When it was last used, unless it is in use now. A client that only listens is not use.
    pub fn idle_since(&self) -> Option<Instant> {
        (!self.is_busy()).then_some(self.last_used)
    }

    fn is_busy(&self) -> bool {
        !self.calls.is_empty() || self.sessions.awaits_updates()
    }

    fn fresh_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Sends a message that needs no reply. One for a process that is not ready is moot.
    fn send(&mut self, message: Splice<'_>) {
        if matches!(self.phase, Phase::Ready(_) | Phase::Greeting { .. }) {
            message.write_line(&mut self.outgoing);
        }
    }

    /// Sends a request of the gateway's own, whose reply matches no call and is dropped.
    fn tell(&mut self, method: &str, params: &Value) {
        if matches!(self.phase, Phase::Ready(_)) {
            let request = render::request(&Id::from(self.fresh_id()), method, params);
            self.send(Splice::whole(&request));
        }
    }
}
