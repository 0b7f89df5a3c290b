//! What workers say to each other.

use std::borrow::Cow;
use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use toolquay_config::Caller;
use toolquay_config::link::{Answer, InstanceId, Launch};
use toolquay_config::{Change, Digest, Grant, ServerName};
use toolquay_protocol::ClientCapabilities;
use toolquay_stdio_adapter::{Client, Event, Recipient};

use crate::front::Permitted;
use crate::http::Refusal;

/// One exchange with a client. A ticket is never reused, so an event for an exchange that is
/// over cannot reach the next one in its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub worker: usize,
    pub slot: usize,
    pub ticket: u64,
    /// Which request is meant, if the response carries the replies to several.
    pub member: Option<u16>,
}

impl Address {
    pub fn member(self, index: usize) -> Self {
        Self { member: u16::try_from(index).ok(), ..self }
    }
}

/// What a client asks of a server's home worker. It borrows until it has to cross threads.
pub struct Call<'a> {
    pub server: Cow<'a, ServerName>,
    /// The rules under which it was authorized.
    pub rules: Digest,
    pub client: Client,
    pub provenance: Cow<'a, Provenance>,
    pub recipient: Recipient<Address>,
    pub action: Action<'a>,
}

#[derive(Clone)]
pub struct Provenance {
    pub address: IpAddr,
    /// The headers that name a trace, if spans are being made.
    pub trace: Option<Arc<HashMap<String, String>>>,
    /// That of a token.
    pub grant: Option<Arc<Grant>>,
}

pub enum Action<'a> {
    Send(Permitted<'a>),
    Listen,
    /// Like `Listen`, for the HTTP+SSE transport.
    OpenStream,
    /// Like `Send`, but the recipient hears only that it was taken. The rest goes on the stream.
    Post(Permitted<'a>),
    /// A reply from the gateway itself, to go on the stream.
    Relay(Vec<u8>),
    EndSession,
    /// The recipient is gone. This alone gets no answer.
    Disconnect,
}

impl Call<'_> {
    pub fn into_owned(self) -> Call<'static> {
        let action = match self.action {
            Action::Send(message) => Action::Send(message.into_owned()),
            Action::Listen => Action::Listen,
            Action::OpenStream => Action::OpenStream,
            Action::Post(message) => Action::Post(message.into_owned()),
            Action::Relay(reply) => Action::Relay(reply),
            Action::EndSession => Action::EndSession,
            Action::Disconnect => Action::Disconnect,
        };
        let provenance = Cow::Owned(self.provenance.into_owned());
        Call { server: Cow::Owned(self.server.into_owned()), provenance, action, ..self }
    }
}

pub enum Mail {
    Connection(OwnedFd),
    Call(Box<Call<'static>>),
    Event(Address, Event<Vec<u8>>),
    Refusal(Address, Refusal),
    Apply(Arc<Change>, Arc<WhenAllDone>),
    Instance(InstanceId, Launch),
    Answer(u64, Answer),
    ReportUsage(Option<Arc<WhenAllDone>>),
    Try(u64, ServerName, ClientCapabilities),
    FindIdlest(Arc<Mutex<Option<(Instant, InstanceId)>>>, Arc<WhenAllDone>),
    Evict(InstanceId, Arc<WhenAllDone>),
    Wake(ServerName, Caller),
    Health(Option<String>),
    Drain(Duration, Arc<WhenAllDone>),
    StopInstances(Arc<WhenAllDone>),
}

/// Runs a closure once every worker has dropped its share.
pub struct WhenAllDone(Option<Box<dyn FnOnce() + Send + Sync>>);

impl WhenAllDone {
    pub fn new(then: impl FnOnce() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self(Some(Box::new(then))))
    }
}

impl Drop for WhenAllDone {
    fn drop(&mut self) {
        if let Some(then) = self.0.take() {
            then();
        }
    }
}

/// Every worker's inbox. Calls in one are bounded by the connections that wait for them, and
/// events by [`Inboxes::are_crowded`].
#[derive(Clone)]
pub struct Inboxes(Arc<[flume::Sender<Mail>]>);

impl Inboxes {
    const CROWD: usize = 4096;

    pub fn new(workers: usize) -> (Self, Vec<flume::Receiver<Mail>>) {
        let (senders, receivers): (Vec<_>, _) = (0..workers).map(|_| flume::unbounded()).unzip();
        (Self(senders.into()), receivers)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn post(&self, worker: usize, mail: Mail) {
        // Workers run until the process ends.
        let _ = self.0[worker].send(mail);
    }

    pub fn post_to_all(&self, mail: impl Fn() -> Mail) {
        (0..self.count()).for_each(|worker| self.post(worker, mail()));
    }

    /// Whether a worker has fallen so far behind that servers' output should wait for it.
    pub fn are_crowded(&self) -> bool {
        self.0.iter().any(|inbox| inbox.len() > Self::CROWD)
    }
}
