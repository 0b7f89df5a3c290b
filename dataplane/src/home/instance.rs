//! One instance of a server: its multiplexer, joined to the worker and to its process or link.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Instant, SystemTime};

use toolquay_config::Caller;
use toolquay_config::link::{InstanceId, LogLine, LogSource, Report, cut_log_line};
use toolquay_config::{Grant, ListView, ServerName};
use toolquay_protocol::list::Listing;
use toolquay_protocol::{Feature, Message, Rejected, Splice};
use toolquay_stdio_adapter::{Client, Event, ListFilter, Multiplexer, Outputs};

use super::common::Common;
use super::process::Process;
use crate::buffers::{self, LARGE_BYTES};
use crate::credentials::is_narrowed;
use crate::mail::Address;
use crate::remote::Link;
use crate::runtime;
use crate::worker::Worker;

pub type Mux = Multiplexer<Address>;

pub struct Instance {
    pub mux: RefCell<Mux>,
    common: Rc<Common>,
    pub caller: Option<Caller>,
    /// `None` while it sleeps.
    backend: RefCell<Option<(InstanceId, Backend)>>,
    /// How many times its process has started since it woke.
    pub run: Cell<u64>,
    /// For a session's instance: whether the client has sent more than `initialize`.
    pub is_claimed: Cell<bool>,
    pub last_woken: Cell<Option<Instant>>,
    /// The instance of an earlier definition whose place it took.
    elder: RefCell<Weak<Self>>,
    /// The task that waits to write to the server.
    writer: Cell<Option<Waker>>,
    dropped_log_lines: Cell<u64>,
}

enum Backend {
    Process(Process),
    Remote(Rc<Link>),
}

impl Instance {
    pub fn new(common: &Rc<Common>, caller: Option<Caller>, now: Instant) -> Rc<Self> {
        Rc::new(Self {
            mux: RefCell::new(Mux::new(Rc::clone(&common.profile), now)),
            common: Rc::clone(common),
            caller,
            backend: RefCell::new(None),
            run: Cell::new(0),
            is_claimed: Cell::new(false),
            last_woken: Cell::new(None),
            elder: RefCell::default(),
            writer: Cell::new(None),
            dropped_log_lines: Cell::new(0),
        })
    }

    pub fn follow_on(&self, earlier: &Rc<Self>) {
        self.is_claimed.set(earlier.is_claimed.get());
        let is_awake = earlier.backend.borrow().is_some();
        self.elder.replace(if is_awake { Rc::downgrade(earlier) } else { earlier.elder.take() });
    }

    /// Whether an earlier process is still finishing its calls.
    pub fn has_elder(&self) -> bool {
        self.elder.borrow().upgrade().is_some_and(|elder| elder.backend.borrow().is_some())
    }

    fn name(&self) -> &ServerName {
        &self.common.server.route.name
    }

    /// Works the multiplexer and carries out its effects.
    ///
    /// The writer joins the back of the run queue, so every request that arrived with this one
    /// is in the same write.
    pub fn drive<T>(&self, worker: &Worker, work: impl FnOnce(&mut Mux, &mut Effects) -> T) -> T {
        let mux = &mut *self.mux.borrow_mut();
        let outcome = work(mux, &mut Effects { worker, instance: self });
        if mux.outgoing_bytes() > 0 {
            match (self.writer.take(), &*self.backend.borrow()) {
                (Some(writer), _) => writer.wake(),
                (None, Some((_, Backend::Remote(link)))) => link.call_courier(),
                (None, _) => {}
            }
        }
        outcome
    }

    pub async fn wait_for_outgoing(&self) {
        poll_fn(|context| {
            if self.mux.borrow().outgoing_bytes() > 0 {
                return Poll::Ready(());
            }
            self.writer.set(self.writer.take().or_else(|| Some(context.waker().clone())));
            Poll::Pending
        })
        .await;
    }

    /// Takes one message from the server. The work on a large one is done off the worker.
    pub async fn hear(&self, worker: &Worker, bytes: Vec<u8>, about: Option<u64>) {
        if bytes.len() < LARGE_BYTES {
            return self.hear_parsed(worker, &Message::parse(Cow::Borrowed(&bytes), None), about);
        }
        Box::pin(async {
            let mut parsed = buffers::parse_owned(bytes).await;
            let rework = parsed
                .as_ref()
                .ok()
                .and_then(|own| self.drive(worker, |mux, out| mux.take_rework(own, out)));
            if let Some(rework) = rework {
                parsed = runtime::offload(move || {
                    parsed.map(|reply| rework.apply(&reply).unwrap_or(reply))
                })
                .await;
            }
            self.hear_parsed(worker, &parsed, about);
        })
        .await;
    }

    #[inline]
    pub fn hear_parsed(
        &self,
        worker: &Worker,
        parsed: &Result<Message, Rejected>,
        about: Option<u64>,
    ) {
        self.drive(worker, |mux, out| match parsed {
            Ok(message) => mux.server_sent(message, about, worker.now(), out),
            Err(rejected) => mux.server_printed(rejected, out),
        });
    }

    /// Returns whether what is known of the sleeping server is enough to answer `request`.
    pub fn recall(&self, worker: &Worker, client: &Client, request: &Message) -> bool {
        let mux = &mut *self.mux.borrow_mut();
        // A trial is there to find out.
        let capabilities = mux.audience_of(client).filter(|_| client.caller != Caller::Gateway);
        mux.recall(
            capabilities.and_then(|own| self.common.recall(worker, self.caller, own)),
            request,
        )
    }

    fn remember(&self, worker: &Worker) {
        if let Some((capabilities, recollection)) = self.mux.borrow_mut().take_recollection() {
            self.common.remember(worker, self.caller, capabilities, recollection);
        }
    }

    /// Since when its process has been idle, if it has one.
    pub fn idle_process(&self) -> Option<(Instant, InstanceId)> {
        let Some((id, Backend::Process(_))) = *self.backend.borrow() else { return None };
        Some((self.mux.borrow().idle_since()?, id))
    }

    pub fn wake(self: &Rc<Self>, worker: &Rc<Worker>) {
        let (id, now) = (worker.home.processes.next_id(worker), worker.now());
        self.mux.borrow_mut().wake(now);
        self.run.set(0);
        self.last_woken.set(Some(now));
        // It was the last process's task.
        self.writer.take();
        let backend = match &self.common.origin {
            Some(origin) => {
                self.mux.borrow_mut().started(now);
                Backend::Remote(Link::open(worker, self, origin))
            }
            None => {
                worker.report(Report::Start {
                    instance: id,
                    server: self.name().clone(),
                    caller: self.caller,
                });
                Backend::Process(worker.home.processes.follow(id, worker, self))
            }
        };
        self.backend.replace(Some((id, backend)));
    }

    /// Stops the process or ends the remote session, if there is one. `cause` completes
    /// "server NAME ..." for calls in flight.
    pub fn sleep(&self, worker: &Worker, cause: &str) {
        let Some((id, backend)) = self.backend.take() else { return };
        self.remember(worker);
        self.drive(worker, |mux, out| mux.sleep(cause, worker.now(), out));
        match backend {
            Backend::Process(process) => {
                worker.report(Report::Stop(id));
                worker.home.processes.forget(id, &process);
            }
            Backend::Remote(link) => link.close(),
        }
    }

    pub fn tick(&self, worker: &Worker, now: Instant) {
        self.drive(worker, |mux, out| mux.tick(now, out));
        self.remember(worker);
        if let Some((_, Backend::Remote(link))) = &*self.backend.borrow() {
            link.tick(now);
        }
    }
}

pub struct Effects<'a> {
    worker: &'a Worker,
    instance: &'a Instance,
}

impl Effects<'_> {
    /// `None` if no scope limits the client. A key that has gone since it was let in has no scope.
    fn grant(&self, client: &Client) -> Option<Arc<Grant>> {
        let known = match (client.scopes, client.caller) {
            (Some(set), _) => self.worker.home.scope_sets.get(set),
            (None, Caller::Key(id)) => {
                self.worker.routes().credential(id).map(|own| Arc::clone(&own.grant))
            }
            (None, Caller::Subject(_)) => None,
            (None, Caller::Anonymous | Caller::Gateway) => return None,
        };
        Some(known.unwrap_or_else(|| Arc::new(Grant(Vec::new()))))
    }
}

impl Outputs<Address> for Effects<'_> {
    fn deliver(&mut self, to: Address, event: Event<Splice<'_>>) {
        self.worker.deliver(to, event);
    }

    fn log(&mut self, source: LogSource, text: &[u8]) {
        let Instance { backend, dropped_log_lines, .. } = self.instance;
        let Some((instance, _)) = *backend.borrow() else { return };
        let (server, dropped) = (self.instance.name().clone(), dropped_log_lines.take());
        let (text, is_cut) = cut_log_line(text);
        let line = LogLine { server, instance, source, text, is_cut, dropped };
        if self.worker.logs.try_send(line).is_err() {
            dropped_log_lines.set(dropped + 1);
        }
    }

    fn greeted(&mut self) {
        if self.instance.common.origin.is_some() {
            self.worker.report(Report::Reached(self.instance.name().clone(), None));
        }
    }

    fn broken(&mut self, cause: Option<&str>) {
        let Self { worker, instance } = self;
        let mut backend = instance.backend.borrow_mut();
        match &*backend {
            Some((_, Backend::Process(process))) => process.end_run(instance.run.get()),
            Some((_, Backend::Remote(link))) => {
                link.close();
                *backend = None;
                cause.into_iter().for_each(|cause| {
                    worker.report(Report::Reached(instance.name().clone(), Some(cause.into())))
                });
            }
            None => {}
        }
    }

    fn list_filter(&self, client: &Client, listing: Listing) -> Option<ListFilter> {
        let route = &self.instance.common.server.route;
        let view = |grant: &Grant| grant.list_view(listing.feature(), route.policy.filter_lists);
        let grant = self.grant(client).filter(|grant| view(grant) != ListView::Whole);
        ListFilter::new(listing, grant.as_deref(), route)
    }

    fn may_read(&self, client: &Client, uri: &str) -> bool {
        self.grant(client).is_none_or(|grant| grant.allows(Feature::Resources, uri))
    }

    fn may_call(&self, client: &Client, tool: &str) -> bool {
        self.grant(client).is_none_or(|grant| grant.allows(Feature::Tools, tool))
    }

    fn is_narrowed(&self, client: &Client) -> bool {
        let route = &self.instance.common.server.route;
        let grant = client.scopes.and_then(|_| self.grant(client));
        grant.is_some_and(|own| is_narrowed(&own, self.worker.routes().key(client.caller), route))
    }

    fn clock(&self) -> Instant {
        Instant::now()
    }

    fn timestamp(&self) -> String {
        humantime::format_rfc3339_millis(SystemTime::now()).to_string()
    }
}
