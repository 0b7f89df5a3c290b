//! What goes into a multiplexer, and what comes out.

use std::cell::{Cell, RefCell};
use std::num::NonZeroU64;
use std::rc::Rc;
use std::time::{Duration, Instant};

use toolquay_config::Caller;
use toolquay_config::link::LogSource;
use toolquay_config::{Isolation, Limits, Route, ServerName};
use toolquay_protocol::list::Listing;
use toolquay_protocol::mirror::Param;
use toolquay_protocol::{Code, Era, Hello, Message, Splice};

use super::ListFilter;
use super::ledger::Ledger;
use crate::memory::Budget;

const LEAST_ROOM_BYTES: usize = 64 << 20;

/// What all the instances of one server have in common.
pub struct Profile {
    pub(super) name: ServerName,
    pub(super) isolation: Isolation,
    /// The era to try first, whoever wakes an instance.
    pub(super) era: Option<Era>,
    pub(super) timeout: Duration,
    pub(super) cache_lifetime: Duration,
    /// How long a session may be silent.
    pub(super) session_lifetime: Duration,
    pub(super) ledger: RefCell<Ledger>,
    /// Each message travels by itself, so one can fail alone.
    pub(super) is_remote: bool,
    /// Seals a server's `requestState`.
    pub(super) secret: [u8; 16],
    pub(super) cache: Budget,
    pub(super) buffers: Budget,
    /// The results of tasks stay for hours, so they have room apart from what calls need.
    pub(super) outcomes: Budget,
    /// What one instance may take of `buffers`, and of `outcomes`.
    pub(super) room_bytes: usize,
    /// Remote sessions share connections, so a reply that strays must match no other's call.
    pub(super) last_id: Rc<Cell<u64>>,
    /// Once one instance has shown it, the others need not find out.
    pub(super) lacks_discover: Cell<bool>,
}

impl Profile {
    /// Whether a session has been ended, or has expired.
    pub fn is_over(&self, session: SessionId, now: Instant) -> bool {
        self.ledger.borrow().is_over(session, now)
    }

    /// Takes on what the server's last definition knew of its sessions. Their questions share
    /// a count, since a client may be asked by both at once.
    pub fn succeed(&mut self, earlier: &Self) {
        self.last_id = Rc::clone(&earlier.last_id);
        self.ledger.swap(&earlier.ledger);
    }

    /// The budgets are the worker's.
    pub fn new(route: &Route, secret: [u8; 16], limits: &Limits, budgets: [&Budget; 2]) -> Self {
        let [buffers, cache] = budgets.map(Budget::clone);
        let room_bytes = LEAST_ROOM_BYTES.max(limits.request_bytes).max(limits.message_bytes);
        Self {
            name: route.name.clone(),
            isolation: route.policy.isolation,
            era: route.policy.era,
            timeout: route.policy.timeout,
            cache_lifetime: route.policy.cache,
            session_lifetime: limits.session_lifetime,
            ledger: RefCell::default(),
            is_remote: route.remote.is_some(),
            secret,
            cache,
            buffers,
            outcomes: Budget::new(4 * room_bytes, 0),
            room_bytes,
            last_id: Rc::default(),
            lacks_discover: Cell::new(false),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub u128);

impl SessionId {
    /// Stateless requests with the same caller and capabilities count as one session. Other ids
    /// are random, so none will be the same.
    pub fn stateless(caller: Caller, hello: Hello) -> Self {
        let mut bytes = [0; 2 + Caller::MAX_TAG_BYTES];
        bytes[2..][..caller.tag().len()].copy_from_slice(caller.tag());
        Self(u128::from_le_bytes(bytes) | u128::from(hello.capabilities.0))
    }
}

/// Stands for the scopes of a token, which may be fewer than its caller has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeSet(pub NonZeroU64);

/// The sender of a request.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub session: SessionId,
    pub caller: Caller,
    pub hello: Hello,
    /// `None` unless it has shown a token.
    pub scopes: Option<ScopeSet>,
}

impl Client {
    pub fn new(session: SessionId, caller: Caller, hello: Hello) -> Self {
        Self { session, caller, hello, scopes: None }
    }

    pub fn era(&self) -> Era {
        self.hello.revision.era()
    }
}

/// A client's message.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub message: &'a Message<'a>,
    /// Its `Mcp-Param-*` headers, if it came by a transport that must send them.
    pub params: Option<&'a [Param]>,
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

/// Why one request will get no reply.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Code,
    /// Completes "server NAME ...".
    pub what: String,
    pub reach: Reach,
}

/// How far a failed request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It never ran, for a reason that has nothing to do with its form.
    Declined,
    /// It never ran, and might have in the other era's form.
    Misunderstood,
    /// It may have run.
    Unknown,
}

/// The multiplexer's effects, other than the bytes for the server, and what it asks of its host.
pub trait Outputs<A> {
    fn deliver(&mut self, to: A, event: Event<Splice<'_>>);
    /// Adds a line to the server's log.
    fn log(&mut self, source: LogSource, text: &[u8]);
    fn greeted(&mut self);
    /// The process is of no use. Stop it, then call `exited`. For a remote server that has been
    /// done, and only its connections are left to close.
    fn broken(&mut self, cause: Option<&str>);
    /// What must be taken out of a list before `client` sees it.
    fn list_filter(&self, client: &Client, listing: Listing) -> Option<ListFilter>;
    fn may_read(&self, client: &Client, uri: &str) -> bool;
    fn may_call(&self, client: &Client, tool: &str) -> bool;
    /// Whether it has shown a token that allows less than its caller may have.
    fn is_narrowed(&self, client: &Client) -> bool;
    /// The exact time. The one that each step is given may be coarse.
    fn clock(&self) -> Instant;
    /// The time of day, as RFC 3339.
    fn timestamp(&self) -> String;
}
