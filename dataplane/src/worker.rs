//! One thread's state, its inbox and its clock.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use toolquay_config::link::{LogLine, Report};
use toolquay_config::usage::{Denial, Month, Usage};
use toolquay_config::{Caller, Change, ServerName};
use toolquay_protocol::Splice;
use toolquay_stdio_adapter::{Budget, Event};

use crate::buffers::SMALL_BYTES;
use crate::front::{self, Slots};
use crate::home::Home;
use crate::http::Refusal;
use crate::limits::{Lockouts, Quotas};
use crate::mail::{Action, Address, Call, Inboxes, Mail, WhenAllDone};
use crate::plane::Options;
use crate::questions::Questions;
use crate::routes::{Routes, Server};
use crate::runtime;

/// Deadlines are checked this often, so that no request needs a timer or a look at the clock.
const TICK: Duration = Duration::from_millis(250);
const CROWDED_PAUSE: Duration = Duration::from_millis(1);
const LAST_EVENTS: Duration = Duration::from_millis(10);

/// What all workers share.
#[derive(Clone)]
pub struct Crew {
    pub options: Options,
    pub inboxes: Inboxes,
    pub reports: flume::Sender<Report>,
    pub logs: flume::Sender<LogLine>,
    pub quotas: Quotas,
    pub lockouts: Arc<Lockouts>,
}

pub struct Worker {
    pub index: usize,
    pub options: Options,
    pub inboxes: Inboxes,
    pub reports: flume::Sender<Report>,
    pub logs: flume::Sender<LogLine>,
    pub quotas: Quotas,
    pub lockouts: Arc<Lockouts>,
    pub questions: Questions,
    /// For large requests and unsent replies.
    pub budget: Budget,
    pub cache_budget: Budget,
    pub slots: Slots,
    pub home: Home,
    /// What the health URL complains of.
    pub complaint: RefCell<Option<String>>,
    routes: RefCell<Rc<Routes>>,
    /// Since the last report.
    denials: RefCell<HashMap<(Option<ServerName>, Denial), u64>>,
    pub subjects: RefCell<Vec<(Caller, String)>>,
    next_tick: Cell<Instant>,
    month: Cell<Month>,
    draining: Cell<bool>,
}

impl Worker {
    pub fn new(index: usize, crew: Crew) -> Rc<Self> {
        let Crew { options, inboxes, reports, logs, quotas, lockouts } = crew;
        Rc::new(Self {
            index,
            budget: Budget::new(options.limits.buffer_bytes, SMALL_BYTES),
            cache_budget: Budget::new(options.limits.cache_bytes, 0),
            routes: RefCell::new(Rc::new(Routes::new(options.hosts.clone()))),
            options,
            inboxes,
            reports,
            logs,
            quotas,
            lockouts,
            questions: Questions::default(),
            slots: Slots::default(),
            home: Home::default(),
            complaint: RefCell::default(),
            denials: RefCell::default(),
            subjects: RefCell::default(),
            next_tick: Cell::new(Instant::now() + TICK),
            month: Cell::new(Month::of(SystemTime::now())),
            draining: Cell::new(false),
        })
    }

    /// Up to a tick ahead of the true time, so that a deadline counted from it is never early.
    pub fn now(&self) -> Instant {
        self.next_tick.get()
    }

    /// As of the last tick.
    pub fn month(&self) -> Month {
        self.month.get()
    }

    pub fn routes(&self) -> Rc<Routes> {
        Rc::clone(&self.routes.borrow())
    }

    pub fn is_draining(&self) -> bool {
        self.draining.get()
    }

    pub fn report(&self, report: Report) {
        // With the control plane gone, what is running keeps serving.
        let _ = self.reports.send(report);
    }

    #[cold]
    pub fn note_denial(&self, server: Option<&ServerName>, denial: Denial) {
        *self.denials.borrow_mut().entry((server.cloned(), denial)).or_default() += 1;
    }

    /// Ahead of the next tick.
    #[cold]
    pub fn report_usage_soon(&self) {
        self.inboxes.post_to_all(|| Mail::ReportUsage(None));
    }

    fn report_usage(&self) {
        let denials = self.denials.take().into_iter().collect();
        let mut usage = Usage { tallies: Vec::new(), denials, subjects: self.subjects.take() };
        self.home.report_usage(self, &mut usage);
        if !usage.is_empty() {
            self.report(Report::Used(None, usage));
        }
    }

    /// Hands a call to the server's home worker.
    pub fn call(self: &Rc<Self>, server: &Server, call: Call<'_>) {
        if server.home == self.index {
            self.home.take(self, &call);
        } else {
            self.inboxes.post(server.home, Mail::Call(Box::new(call.into_owned())));
        }
    }

    /// Hands an event to the worker that holds the exchange.
    pub fn deliver(&self, to: Address, event: Event<Splice<'_>>) {
        if to.worker == self.index {
            self.slots.deliver(to, event);
        } else {
            self.inboxes.post(to.worker, Mail::Event(to, event.map(Splice::to_vec)));
        }
    }

    pub fn refuse(&self, call: &Call, refusal: Refusal) {
        if !matches!(call.action, Action::Disconnect) {
            let to = call.recipient.address;
            self.inboxes.post(to.worker, Mail::Refusal(to, refusal));
        }
    }

    /// Holds a server's output back while another worker has fallen far behind.
    pub async fn wait_for_others(&self) {
        while self.inboxes.count() > 1 && self.inboxes.are_crowded() {
            Box::pin(runtime::sleep(CROWDED_PAUSE)).await;
        }
    }

    pub fn apply(&self, change: &Change) {
        Rc::make_mut(&mut self.routes.borrow_mut()).apply(change, &self.options);
        self.home.reconcile(self, change);
    }

    pub async fn run(self: Rc<Self>, inbox: flume::Receiver<Mail>) {
        runtime::spawn(Rc::clone(&self).keep_time());
        while let Ok(mail) = inbox.recv_async().await {
            // Only what is there now, or a busy sender could keep this worker from its sockets.
            for mail in [mail].into_iter().chain(inbox.drain()) {
                survive(|| self.open(mail));
            }
            runtime::yield_now().await;
        }
    }

    fn open(self: &Rc<Self>, mail: Mail) {
        match mail {
            Mail::Connection(socket) => front::serve(self, socket),
            Mail::Call(call) => self.home.take(self, &call),
            Mail::Event(to, event) => {
                self.slots.deliver(to, event.map(|bytes| Splice::whole(bytes)))
            }
            Mail::Refusal(to, refusal) => self.slots.refuse(to, &refusal),
            Mail::Apply(change, _done) => self.apply(&change),
            Mail::Instance(id, launch) => self.home.launched(id, launch),
            Mail::Answer(number, answer) => self.questions.answer(number, answer),
            Mail::ReportUsage(_done) => self.report_usage(),
            Mail::Try(number, server, capabilities) => {
                runtime::spawn(front::try_server(Rc::clone(self), number, server, capabilities))
            }
            Mail::FindIdlest(idlest, _done) => {
                if let Ok(mut idlest) = idlest.lock() {
                    *idlest = idlest.into_iter().chain(self.home.idlest()).min();
                }
            }
            Mail::Evict(id, _done) => self.home.evict(self, id),
            Mail::Wake(server, caller) => self.home.wake(self, &server, caller),
            Mail::Health(complaint) => drop(self.complaint.replace(complaint)),
            Mail::Drain(limit, done) => runtime::spawn(Rc::clone(self).drain(limit, done)),
            Mail::StopInstances(done) => runtime::spawn(Rc::clone(self).stop_instances(done)),
        }
    }

    async fn keep_time(self: Rc<Self>) {
        loop {
            runtime::sleep(TICK).await;
            let now = Instant::now();
            self.next_tick.set(now + TICK);
            survive(|| {
                self.slots.tick(now);
                self.home.tick(&self, now);
                self.report_usage();
                self.month.set(Month::of(SystemTime::now()));
                // A stream that had replies to carry may have none by now.
                if self.is_draining() {
                    self.home.close_listeners(&self);
                }
            });
        }
    }

    async fn drain(self: Rc<Self>, limit: Duration, _done: Arc<WhenAllDone>) {
        self.draining.set(true);
        self.home.close_listeners(&self);
        self.wait_for_exchanges(limit).await;
    }

    async fn stop_instances(self: Rc<Self>, _done: Arc<WhenAllDone>) {
        self.home.stop_all(&self);
        // The calls that have just failed still have to hear of it.
        runtime::sleep(LAST_EVENTS).await;
        self.wait_for_exchanges(TICK).await;
        self.report_usage();
    }

    async fn wait_for_exchanges(&self, limit: Duration) {
        runtime::wait_until(limit, || {
            self.slots.close_idle_and_count_rest() == 0 && self.home.is_quiet()
        })
        .await;
    }
}

/// A bug met on behalf of one client must not take the worker from all the others.
fn survive(work: impl FnOnce()) {
    // The panic hook has already printed it.
    let _ = catch_unwind(AssertUnwindSafe(work));
}
