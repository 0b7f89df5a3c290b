//! Instances of earlier definitions, which take no new calls and finish those that they have.

use std::rc::Rc;
use std::time::Instant;

use foldhash::HashMap;
use toolquay_config::Caller;
use toolquay_protocol::Era;
use toolquay_stdio_adapter::Client;

use super::hosted::Tenant;
use super::instance::Instance;
use crate::worker::Worker;

/// By their callers, who may ask after a task from any of their sessions. Each has a call, which
/// times out, or the outcome of a task, which expires.
#[derive(Default)]
pub(super) struct Retiring(HashMap<Option<Caller>, Vec<(Tenant, Rc<Instance>)>>);

impl Retiring {
    pub fn iter(&self) -> impl Iterator<Item = (&Tenant, &Rc<Instance>)> {
        self.0.values().flatten().map(|(tenant, instance)| (tenant, instance))
    }

    pub fn add(&mut self, tenant: Tenant, instance: Rc<Instance>) {
        self.0.entry(tenant.caller).or_default().push((tenant, instance));
    }

    /// Those that may have something to do with a request of `tenant`'s.
    pub fn of(&self, tenant: Tenant, client: &Client) -> impl Iterator<Item = &Rc<Instance>> {
        // A stateless client's capabilities, and so its tenant, may differ in each request.
        let is_stateless = client.era() == Era::Modern;
        let callers = (!self.0.is_empty()).then(|| self.0.get(&tenant.caller)).flatten();
        let own =
            callers.into_iter().flatten().filter(move |(own, _)| is_stateless || *own == tenant);
        own.map(|(_, instance)| instance)
    }

    pub fn tick(&mut self, worker: &Worker, now: Instant) {
        self.0.retain(|_, instances| {
            instances.retain(|(_, instance)| {
                instance.tick(worker, now);
                if instance.mux.borrow().calls_in_flight() > 0 {
                    return true;
                }
                instance.sleep(worker, "was replaced");
                instance.drive(worker, |mux, out| mux.bow_out(out))
            });
            !instances.is_empty()
        });
    }
}
