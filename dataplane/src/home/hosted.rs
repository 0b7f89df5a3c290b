//! One server's instances: who gets which, and when they start and stop.

use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use toolquay_config::Isolation;
use toolquay_config::link::Caller;
use toolquay_protocol::{Code, Kind, Method, RpcError, Splice};
use toolquay_stdio_adapter::{Client, Event, SessionId};

use super::ended::EndedSessions;
use super::instance::{Instance, Mux};
use crate::http::{Refusal, Status};
use crate::mail::{Action, Call};
use crate::routes::Server;
use crate::worker::Worker;

/// How long a session's instance waits for the client that it has greeted, who may have left.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(15);
/// Sleeping instances hold only their sessions' settings. Past this many, the silent ones go.
const MAX_SLEEPING: usize = 16_384;

/// Whom an instance is for. Both are `None` if it is shared.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Tenant {
    caller: Option<Caller>,
    session: Option<SessionId>,
}

pub struct Hosted {
    pub server: Rc<Server>,
    instances: HashMap<Tenant, Rc<Instance>>,
    ended: EndedSessions,
}

impl Hosted {
    pub fn new(server: Rc<Server>) -> Self {
        Self { server, instances: HashMap::default(), ended: EndedSessions::default() }
    }

    fn tenant(&self, caller: Caller, session: Option<SessionId>) -> Tenant {
        match self.server.route.policy.isolation {
            Isolation::Shared => Tenant { caller: None, session: None },
            Isolation::Caller => Tenant { caller: Some(caller), session: None },
            Isolation::Session => Tenant { caller: Some(caller), session },
        }
    }

    pub fn take(&mut self, worker: &Rc<Worker>, call: &Call) -> Result<(), Refusal> {
        let Call { client, recipient, .. } = call;
        let now = worker.now();
        let tenant = self.tenant(client.caller, Some(client.session));
        let known = self
            .instances
            .get(&tenant)
            .filter(|instance| instance.mux.borrow_mut().touch(client.session, now));
        let instance = match (known, &call.action) {
            (Some(instance), _) => Rc::clone(instance),
            (None, Action::Disconnect) => return Ok(()),
            (None, _) => self.join(worker, tenant, client)?,
        };
        match &call.action {
            Action::Send(permitted) => {
                let message = permitted.message();
                if tenant.session.is_some() && message.kind() != Kind::Request(Method::Initialize) {
                    instance.is_claimed.set(true);
                }
                if instance.mux.borrow().is_asleep() && Mux::needs_process(message) {
                    self.make_room(worker, tenant)?;
                    instance.wake(worker);
                }
                instance.drive(worker, |mux, out| {
                    mux.client_sent(client, *recipient, message, now, out)
                });
            }
            Action::Listen if worker.is_draining() => {
                worker.deliver(recipient.address, Event::Closed)
            }
            Action::Listen => instance
                .drive(worker, |mux, out| mux.listen(client.session, recipient.address, out)),
            Action::Disconnect => {
                instance.mux.borrow_mut().disconnected(client.session, recipient.address)
            }
            Action::EndSession => {
                self.ended.insert(client.session);
                let error = RpcError::new(Code::NotFound, "the session was ended");
                instance.drive(worker, |mux, out| mux.end_session(client.session, &error, out));
                self.retire(worker, tenant, client.caller, &instance);
                // The Python client takes only 200 and 204 for success here.
                worker.deliver(recipient.address, Event::Result(Splice::whole(b"{}")));
            }
        }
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
        if self.ended.contains(client.session) {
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
            if vacant.mux.borrow_mut().hand_over(client.hello.capabilities) {
                self.instances.insert(tenant, vacant);
            } else {
                vacant.sleep(worker, "was stopped");
            }
        }
        let instance = self.instance(worker, tenant);
        let joined = instance.drive(worker, |mux, out| mux.join(client, worker.now(), out));
        joined.map(|()| instance).map_err(|error| Refusal { status: Status::Unavailable, error })
    }

    fn instance(&mut self, worker: &Worker, tenant: Tenant) -> Rc<Instance> {
        let new = || Instance::new(&self.server.route, tenant.caller, worker.now());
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
            Refusal { status: Status::Unavailable, error: RpcError::new(Code::Busy, text) }
        })?;
        instance.sleep(worker, "was stopped to make room");
        Ok(())
    }

    pub fn tick(&mut self, worker: &Worker, now: Instant) {
        self.expel_lapsed_callers(worker);
        let idle_limit = self.server.route.policy.idle;
        let is_per_session = self.server.route.policy.isolation == Isolation::Session;
        self.instances.retain(|_, instance| {
            let is_unclaimed = is_per_session
                && !instance.is_claimed.get()
                && instance.mux.borrow().greeting().is_some();
            let idle_limit =
                idle_limit.into_iter().chain(is_unclaimed.then_some(CLAIM_TIMEOUT)).min();
            instance.drive(worker, |mux, out| mux.tick(now, out));
            let idle_since = instance.mux.borrow().idle_since();
            if idle_since.zip(idle_limit).is_some_and(|(since, limit)| since + limit <= now) {
                instance.sleep(worker, "was stopped because it was idle");
            }
            let mux = instance.mux.borrow();
            !mux.is_asleep() || mux.has_sessions()
        });
    }

    /// Ends the sessions and instances of keys that have been revoked or have expired.
    pub fn expel_lapsed_callers(&self, worker: &Worker) {
        let routes = worker.routes();
        let has_lapsed = |caller| routes.still_admits(caller, &self.server.route).is_err();
        for (tenant, instance) in &self.instances {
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
        self.close_listeners(worker);
        for (_, instance) in self.instances.drain() {
            instance.sleep(worker, cause);
        }
    }
}
