//! One server's instances: who gets which, and when they start and stop.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use toolquay_config::Caller;
use toolquay_config::usage::{Outcome, Usage};
use toolquay_config::{Access, Isolation, Remembered, Route};
use toolquay_protocol::{Code, Era, Kind, Method, RpcError, Splice};
use toolquay_stdio_adapter::{Client, Event, Meter, Recipient, SessionId, Submission};

use super::books::Books;
use super::common::Common;
use super::instance::{Instance, Mux};
use super::retiring::Retiring;
use super::witness::Witness;
use crate::http::{Refusal, Status};
use crate::mail::{Action, Address, Call};
use crate::routes::Server;
use crate::worker::Worker;

/// How long a session's instance waits for the client that it has greeted, who may have left.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(15);
/// How often a server is tried again for a client that waits for its updates.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(3);
/// Sleeping instances hold only their sessions' settings. Past this many, the silent ones go.
const MAX_SLEEPING: usize = 16_384;

/// Whom an instance is for. Both are `None` if it is shared.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tenant {
    pub caller: Option<Caller>,
    session: Option<SessionId>,
}

pub struct Hosted {
    server: Rc<Server>,
    common: Rc<Common>,
    instances: HashMap<Tenant, Rc<Instance>>,
    retiring: Retiring,
    books: RefCell<Books>,
}

impl Hosted {
    pub fn new(worker: &Worker, server: Rc<Server>) -> Self {
        let common = Common::new(worker, &server, None);
        Self {
            server,
            common,
            instances: HashMap::default(),
            retiring: Retiring::default(),
            books: RefCell::default(),
        }
    }

    pub fn route(&self) -> &Route {
        &self.server.route
    }

    pub fn instances(&self) -> impl Iterator<Item = &Rc<Instance>> {
        self.instances.values()
    }

    /// Serves by a new route.
    pub fn adopt(&mut self, worker: &Worker, server: &Rc<Server>) {
        let earlier = std::mem::replace(&mut self.server, Rc::clone(server));
        let (earlier, route) = (&earlier.route, &server.route);
        if route.policy.issuer != earlier.policy.issuer {
            self.expel(worker, |caller| matches!(caller, Caller::Subject(_)));
        }
        if route.definition != earlier.definition {
            self.common = Common::new(worker, server, Some(&self.common));
            if matches!(route.access, Access::Disabled(_))
                || route.policy.isolation != earlier.policy.isolation
            {
                self.stop_all(worker, "was stopped because its configuration changed");
            }
            self.switch_over(worker);
        }
        self.expel_lapsed_callers(worker);
    }

    pub fn learn(&self, remembered: &Remembered) {
        self.common.learn(remembered);
    }

    pub fn report_usage(&mut self, worker: &Worker, now: Instant, usage: &mut Usage) {
        self.books.get_mut().report(worker, &self.server.route, now, usage);
    }

    /// Gives each tenant an instance of the new definition. The old one finishes its calls.
    fn switch_over(&mut self, worker: &Worker) {
        for (tenant, instance) in &mut self.instances {
            let successor = Instance::new(&self.common, tenant.caller, worker.now());
            successor.follow_on(instance);
            successor.drive(worker, |mux, out| mux.succeed(&mut instance.mux.borrow_mut(), out));
            self.retiring.add(*tenant, std::mem::replace(instance, successor));
        }
        self.retiring.tick(worker, worker.now());
    }

    fn tenant(&self, caller: Caller, session: Option<SessionId>) -> Tenant {
        match self.server.route.policy.isolation {
            Isolation::Shared => Tenant { caller: None, session: None },
            Isolation::Caller => Tenant { caller: Some(caller), session: None },
            Isolation::Session => Tenant { caller: Some(caller), session },
        }
    }

    /// A subscription is a session of its own, on the instance that its client calls. A client
    /// may ask after a task with other capabilities than it began it with.
    fn stateless_tenant(&self, client: &Client, action: &Action) -> Tenant {
        let own =
            self.tenant(client.caller, Some(SessionId::stateless(client.caller, client.hello)));
        let (Action::Send(permitted), Some(_)) = (action, own.session) else { return own };
        let request = permitted.submission().message;
        let (Kind::Request(Method::Task(_)), Some(task)) = (request.kind(), request.task_id())
        else {
            return own;
        };
        let has_it = |tenant: &Tenant| {
            self.instances.get(tenant).is_some_and(|one| one.mux.borrow().has_task(client, &task))
        };
        let others = self.instances.keys().copied().filter(|other| other.caller == own.caller);
        [own].into_iter().chain(others).find(has_it).unwrap_or(own)
    }

    pub fn take(&mut self, worker: &Rc<Worker>, call: &Call) -> Result<(), Refusal> {
        let Call { client, recipient, .. } = call;
        let now = worker.now();
        let tenant = match client.era() {
            Era::Legacy => self.tenant(client.caller, Some(client.session)),
            Era::Modern => self.stateless_tenant(client, &call.action),
        };
        if let Action::Disconnect = call.action {
            for instance in self.retiring.of(tenant, client) {
                instance.drive(worker, |mux, out| {
                    mux.disconnected(client.session, recipient.address, out)
                });
            }
        }
        let known = self
            .instances
            .get(&tenant)
            .filter(|instance| instance.mux.borrow_mut().touch(client.session, now));
        let instance = match (known, &call.action) {
            (Some(instance), _) => Rc::clone(instance),
            (None, Action::Disconnect) => return Ok(()),
            (None, Action::Post(_) | Action::Relay(_)) => return Err(Refusal::unknown_session()),
            (None, _) => self.join(worker, tenant, client)?,
        };
        let stream = || {
            let (address, hello) = instance.mux.borrow().reply_stream(client.session)?;
            Some((Recipient { address: address.member(0), streams: true }, hello))
        };
        match &call.action {
            Action::Send(permitted) => self.send(
                worker,
                (tenant, &instance),
                (call, client, *recipient),
                permitted.submission(),
            )?,
            Action::Post(permitted) => {
                let ((stream, said), message) =
                    (stream().ok_or_else(Refusal::unknown_session)?, permitted.submission());
                let is_hello = message.message.kind() == Kind::Request(Method::Initialize);
                let client =
                    Client { hello: if is_hello { client.hello } else { said }, ..*client };
                self.send(worker, (tenant, &instance), (call, &client, stream), message)?;
                worker.deliver(recipient.address, Event::Accepted);
            }
            Action::Relay(reply) => {
                let (stream, _) = stream().ok_or_else(Refusal::unknown_session)?;
                worker.deliver(stream.address, Event::Error(Splice::whole(reply)));
                worker.deliver(recipient.address, Event::Accepted);
            }
            Action::Listen | Action::OpenStream if worker.is_draining() => {
                worker.deliver(recipient.address, Event::Closed)
            }
            Action::Listen | Action::OpenStream => {
                let carries_replies = matches!(call.action, Action::OpenStream);
                instance.drive(worker, |mux, out| {
                    mux.listen(client, recipient.address, carries_replies, out)
                })
            }
            Action::Disconnect => instance
                .drive(worker, |mux, out| mux.disconnected(client.session, recipient.address, out)),
            Action::EndSession => {
                let error = RpcError::new(Code::NotFound, "the session was ended");
                for instance in self.retiring.of(tenant, client).chain([&instance]) {
                    instance.drive(worker, |mux, out| mux.end_session(client.session, &error, out));
                }
                self.retire(worker, tenant, client.caller, &instance);
                // The Python client takes only 200 and 204 for success here.
                worker.deliver(recipient.address, Event::Result(Splice::whole(b"{}")));
            }
        }
        Ok(())
    }

    #[inline]
    fn send(
        &self,
        worker: &Rc<Worker>,
        (tenant, instance): (Tenant, &Rc<Instance>),
        (call, client, recipient): (&Call, &Client, Recipient<Address>),
        submission: Submission,
    ) -> Result<(), Refusal> {
        let pass = |submission: Submission, meter| {
            self.pass(worker, (tenant, instance), (client, recipient), (submission, meter))
        };
        let (message, is_trial) = (submission.message, client.caller == Caller::Gateway);
        let (Kind::Request(method), false) = (message.kind(), is_trial) else {
            return pass(submission, None);
        };
        let (sender, request) =
            ((&*self.server.route, client.caller, call.provenance.address), (method, message));
        let books = &mut *self.books.borrow_mut();
        if !Witness::is_wanted(worker) {
            return books.admit(worker, sender, request, |meter| pass(submission, Some(meter)));
        }
        let witness = Witness::new(worker, (call, client), request);
        let traced = witness.pass_on(message);
        let submission = Submission { message: traced.as_ref().unwrap_or(message), ..submission };
        let mut witness = Some(witness);
        books.admit(worker, sender, request, |mut meter| {
            witness.take().into_iter().for_each(|own| meter.on_end(|outcome| own.end(outcome)));
            pass(submission, Some(meter))
        })
    }

    #[inline]
    fn pass(
        &self,
        worker: &Rc<Worker>,
        (tenant, instance): (Tenant, &Rc<Instance>),
        (client, recipient): (&Client, Recipient<Address>),
        (submission, meter): (Submission, Option<Meter>),
    ) -> Result<(), Refusal> {
        let message = submission.message;
        let claims = |earlier: &&Rc<Instance>| earlier.mux.borrow().claims(client, message);
        let instance = self.retiring.of(tenant, client).find(claims).unwrap_or(instance);
        if tenant.session.is_some() && message.kind() != Kind::Request(Method::Initialize) {
            instance.is_claimed.set(true);
        }
        if instance.mux.borrow().is_outgrown_by(client) {
            instance.sleep(worker, "was stopped");
        }
        if instance.mux.borrow().is_asleep()
            && Mux::needs_process(message)
            && !instance.recall(worker, client, message)
        {
            self.make_room(worker, tenant)
                .inspect_err(|_| meter.iter().for_each(|meter| meter.note(Outcome::Error)))?;
            instance.wake(worker);
        }
        instance.drive(worker, |mux, out| {
            mux.client_sent(client, recipient, (submission, meter), worker.now(), out)
        });
        Ok(())
    }

    /// Stops an instance that was only for a session that has now ended.
    fn retire(&mut self, worker: &Worker, tenant: Tenant, caller: Caller, instance: &Rc<Instance>) {
        let is_trial = caller == Caller::Gateway;
        if (tenant.session.is_none() && !is_trial) || instance.mux.borrow().has_sessions() {
            return;
        }
        // One that failed to start waits for the caller's next session instead. Otherwise each
        // new session would bring a new restart budget.
        let vacant = Tenant { session: None, ..tenant };
        let is_unused =
            !is_trial && !instance.is_claimed.get() && !self.instances.contains_key(&vacant);
        if is_unused && instance.mux.borrow().is_down() {
            self.instances.remove(&tenant);
            self.instances.insert(vacant, Rc::clone(instance));
        } else {
            instance.sleep(worker, "was stopped");
        }
    }

    /// Brings in a session that is new, or that was forgotten while it was silent.
    #[cold]
    fn join(
        &mut self,
        worker: &Worker,
        tenant: Tenant,
        client: &Client,
    ) -> Result<Rc<Instance>, Refusal> {
        // The key may have been revoked while the request was on its way here.
        worker.routes().still_admits(client.caller, &self.server.route)?;
        if self.common.profile.is_over(client.session, worker.now()) {
            return Err(Refusal::unknown_session());
        }
        if self.instances.len() >= self.server.route.policy.max_instances + MAX_SLEEPING {
            self.instances.retain(|_, instance| {
                let mux = instance.mux.borrow();
                !mux.is_asleep() || mux.has_listeners()
            });
        }
        if !self.instances.contains_key(&tenant)
            && let Some(vacant) = self.instances.remove(&Tenant { session: None, ..tenant })
        {
            if vacant.mux.borrow_mut().hand_over(client) {
                self.instances.insert(tenant, vacant);
            } else {
                vacant.sleep(worker, "was stopped");
            }
        }
        let instance = self.instance(worker, tenant);
        let joined = instance.drive(worker, |mux, out| mux.join(client, worker.now(), out));
        joined.map(|()| instance).map_err(|error| Refusal::of(Status::Unavailable, error))
    }

    fn instance(&mut self, worker: &Worker, tenant: Tenant) -> Rc<Instance> {
        let new = || Instance::new(&self.common, tenant.caller, worker.now());
        Rc::clone(self.instances.entry(tenant).or_insert_with(new))
    }

    pub fn wake(&mut self, worker: &Rc<Worker>, caller: Caller) {
        let instance = self.instance(worker, self.tenant(caller, None));
        if instance.mux.borrow().is_asleep() {
            instance.wake(worker);
        }
    }

    /// At the limit, stops the instance that has been idle longest: the caller's own if there is
    /// one, so that a caller who opens many sessions displaces nobody else.
    fn make_room(&self, worker: &Worker, newcomer: Tenant) -> Result<(), Refusal> {
        let route = &self.server.route;
        if self.instances.len() <= route.policy.max_instances {
            return Ok(());
        }
        // A trial is brief, and no caller should be turned away for it.
        let counts = |tenant: &Tenant| tenant.caller != Some(Caller::Gateway);
        let running = self
            .instances
            .iter()
            .filter(|(tenant, instance)| counts(tenant) && !instance.mux.borrow().is_asleep());
        if !counts(&newcomer) || running.clone().count() < route.policy.max_instances {
            return Ok(());
        }
        let idle = running.filter_map(|(tenant, instance)| {
            Some((
                (tenant.caller != newcomer.caller, instance.mux.borrow().idle_since()?),
                instance,
            ))
        });
        let (_, instance) = idle.min_by_key(|(rank, _)| *rank).ok_or_else(|| {
            let text = format!(
                "server `{}` has reached `max_instances` and all are busy; try again later",
                route.name
            );
            Refusal::of(Status::Unavailable, RpcError::new(Code::Busy, text))
        })?;
        instance.sleep(worker, "was stopped to make room");
        Ok(())
    }

    pub fn tick(&mut self, worker: &Rc<Worker>, now: Instant) {
        self.common.origin.iter().for_each(|origin| origin.tick(now));
        self.expel_lapsed_callers(worker);
        self.retiring.tick(worker, now);
        let idle_limit = self.server.route.policy.idle;
        let is_per_session = self.server.route.policy.isolation == Isolation::Session;
        self.instances.retain(|_, instance| {
            let is_unclaimed = is_per_session
                && !instance.is_claimed.get()
                && instance.mux.borrow().greeting().is_some();
            let idle_limit =
                idle_limit.into_iter().chain(is_unclaimed.then_some(CLAIM_TIMEOUT)).min();
            instance.tick(worker, now);
            let idle_since = instance.mux.borrow().idle_since();
            if idle_since.zip(idle_limit).is_some_and(|(since, limit)| since + limit <= now)
                && instance.drive(worker, |mux, _| mux.prepare_to_sleep())
            {
                instance.sleep(worker, "was stopped because it was idle");
            }
            if !worker.is_draining()
                && instance.last_woken.get().is_none_or(|last| last + RECONNECT_INTERVAL <= now)
                && instance.mux.borrow().is_asleep()
                && instance.mux.borrow().awaits_updates()
            {
                instance.wake(worker);
            }
            !instance.mux.borrow().is_blank()
        });
    }

    /// Ends the sessions and instances of keys that have been revoked or have expired.
    pub fn expel_lapsed_callers(&self, worker: &Worker) {
        if self.instances.is_empty() && self.retiring.iter().next().is_none() {
            return;
        }
        let routes = worker.routes();
        self.expel(worker, |caller| routes.still_admits(caller, &self.server.route).is_err());
    }

    fn expel(&self, worker: &Worker, has_lapsed: impl Fn(Caller) -> bool + Copy) {
        for (tenant, instance) in self.instances.iter().chain(self.retiring.iter()) {
            if tenant.caller.is_none_or(has_lapsed) {
                let error = RpcError::new(Code::Unauthorized, "the key was revoked or has expired");
                instance.drive(worker, |mux, out| mux.expel(has_lapsed, &error, out));
                if tenant.caller.is_some() {
                    instance.sleep(worker, "was stopped");
                }
            }
        }
    }

    pub fn close_listeners(&self, worker: &Worker) {
        for instance in self.instances.values() {
            instance.drive(worker, |mux, out| mux.close_listeners(out));
        }
    }

    pub fn stop_all(&mut self, worker: &Worker, cause: &str) {
        let all = self.retiring.iter().chain(&self.instances);
        all.for_each(|(_, instance)| instance.sleep(worker, cause));
        self.close_listeners(worker);
        self.retiring = Retiring::default();
        self.instances.clear();
    }
}
