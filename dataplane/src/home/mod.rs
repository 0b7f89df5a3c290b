//! The home worker's half of a request: find the caller's instance and hand it the message.

mod books;
mod common;
mod hosted;
mod instance;
mod lifeline;
mod process;
mod retiring;
mod scope_sets;
mod witness;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use foldhash::HashMap;
use toolquay_config::Caller;
use toolquay_config::link::{InstanceId, Launch, Report};
use toolquay_config::usage::Usage;
use toolquay_config::{Change, Edit, ServerName};

use self::hosted::Hosted;
pub use self::instance::Instance;
use self::process::Processes;
use self::scope_sets::ScopeSets;
use crate::http::{Refusal, Status};
use crate::mail::Call;
use crate::worker::Worker;

/// The servers whose instances this worker owns, from their first use.
#[derive(Default)]
pub struct Home {
    servers: RefCell<HashMap<ServerName, Hosted>>,
    processes: Processes,
    scope_sets: ScopeSets,
    /// Shared with each task that is ending a remote session.
    farewells: Rc<()>,
}

impl Home {
    pub fn take(&self, worker: &Rc<Worker>, call: &Call) {
        if let (Some(set), Some(grant)) = (call.client.scopes, &call.provenance.grant) {
            self.scope_sets.note(set, grant);
        }
        let taken = self.with_hosted(worker, &call.server, |hosted| {
            (hosted.route().rules == call.rules).then(|| hosted.take(worker, call))
        });
        let changed = || {
            Err(Refusal::new(
                Status::Unavailable,
                "the server's configuration has just changed; try again",
            ))
        };
        if let Err(refusal) = taken.flatten().unwrap_or_else(changed) {
            worker.refuse(call, refusal);
        }
    }

    pub fn wake(&self, worker: &Rc<Worker>, server: &ServerName, caller: Caller) {
        self.with_hosted(worker, server, |hosted| hosted.wake(worker, caller));
    }

    /// `None` if the server does not exist or is another worker's.
    fn with_hosted<T>(
        &self,
        worker: &Worker,
        name: &ServerName,
        work: impl FnOnce(&mut Hosted) -> T,
    ) -> Option<T> {
        let mut servers = self.servers.borrow_mut();
        if let Some(hosted) = servers.get_mut(name) {
            return Some(work(hosted));
        }
        let server = worker
            .routes()
            .server(name.as_str())
            .filter(|server| server.home == worker.index)
            .cloned()?;
        Some(work(servers.entry(name.clone()).or_insert(Hosted::new(worker, server))))
    }

    pub fn launched(&self, id: InstanceId, launch: Launch) {
        self.processes.notify(id, launch);
    }

    /// Brings what is running into line with a change that the routes have taken.
    pub fn reconcile(&self, worker: &Worker, change: &Change) {
        if change.edits.iter().any(|edit| matches!(edit, Edit::RevokeTokens(..))) {
            let revoked = &worker.routes().tokens.revoked;
            worker.slots.end_streams_of(|family| revoked.contains_key(&family));
        }
        if change.is_whole {
            let names: Vec<_> = self.servers.borrow().keys().cloned().collect();
            return names.iter().for_each(|name| self.reconcile_server(worker, name));
        }
        for edit in &change.edits {
            match edit {
                Edit::Route(route) => self.reconcile_server(worker, &route.name),
                Edit::RemoveRoute(name) => self.reconcile_server(worker, name),
                Edit::Remembered(own) => {
                    self.with_hosted(worker, &own.server, |hosted| hosted.learn(own));
                }
                _ => {}
            }
        }
        if change.edits.iter().any(|edit| matches!(edit, Edit::RemoveKey(_) | Edit::Key(_))) {
            self.servers.borrow().values().for_each(|hosted| hosted.expel_lapsed_callers(worker));
        }
    }

    fn reconcile_server(&self, worker: &Worker, name: &ServerName) {
        let mut servers = self.servers.borrow_mut();
        let Some(hosted) = servers.get_mut(name) else { return };
        match worker.routes().server(name.as_str()) {
            Some(server) => hosted.adopt(worker, server),
            None => {
                hosted.stop_all(worker, "was removed");
                let mut usage = Usage::default();
                hosted.report_usage(worker, Instant::now(), &mut usage);
                worker.report(Report::Used(None, usage));
                servers.remove(name);
            }
        }
    }

    pub fn report_usage(&self, worker: &Worker, usage: &mut Usage) {
        let (mut servers, now) = (self.servers.borrow_mut(), Instant::now());
        servers.values_mut().for_each(|hosted| hosted.report_usage(worker, now, usage));
    }

    pub fn tick(&self, worker: &Rc<Worker>, now: Instant) {
        self.servers.borrow_mut().values_mut().for_each(|hosted| hosted.tick(worker, now));
    }

    /// The process that has been idle longest, and since when.
    pub fn idlest(&self) -> Option<(Instant, InstanceId)> {
        let servers = self.servers.borrow();
        servers.values().flat_map(Hosted::instances).filter_map(|own| own.idle_process()).min()
    }

    /// Stops a process, unless it has been put to use meanwhile.
    pub fn evict(&self, worker: &Worker, id: InstanceId) {
        for instance in self.servers.borrow().values().flat_map(Hosted::instances) {
            if instance.idle_process().is_some_and(|(_, own)| own == id) {
                instance.sleep(worker, "was stopped to make room");
            }
        }
    }

    pub fn farewell(&self) -> Rc<()> {
        Rc::clone(&self.farewells)
    }

    /// Whether every remote session that was to be ended has been.
    pub fn is_quiet(&self) -> bool {
        Rc::strong_count(&self.farewells) == 1
    }

    pub fn close_listeners(&self, worker: &Worker) {
        self.servers.borrow().values().for_each(|hosted| hosted.close_listeners(worker));
    }

    pub fn stop_all(&self, worker: &Worker) {
        for hosted in self.servers.borrow_mut().values_mut() {
            hosted.stop_all(worker, "was stopped because the gateway is shutting down");
        }
    }
}
