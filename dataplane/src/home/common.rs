//! What the instances of one definition of a server share.

use std::cell::RefCell;
use std::rc::Rc;

use toolquay_config::Caller;
use toolquay_config::link::Report;
use toolquay_config::{Audience, Key, Recollection, Recollections, Remembered};
use toolquay_protocol::ClientCapabilities;
use toolquay_stdio_adapter::Profile;

use crate::remote::Origin;
use crate::routes::Server;
use crate::worker::Worker;

pub struct Common {
    pub server: Rc<Server>,
    pub profile: Rc<Profile>,
    pub origin: Option<Rc<Origin>>,
    /// Ahead of the snapshot's, which the control plane makes from what is reported here.
    recollections: RefCell<Recollections>,
}

impl Common {
    pub fn new(worker: &Worker, server: &Rc<Server>, earlier: Option<&Self>) -> Rc<Self> {
        let (route, limits) = (&server.route, &worker.options.limits);
        let budgets = [&worker.budget, &worker.cache_budget];
        let mut profile = Profile::new(route, worker.routes().settings.secret, limits, budgets);
        earlier.into_iter().for_each(|earlier| profile.succeed(&earlier.profile));
        Rc::new(Self {
            server: Rc::clone(server),
            profile: Rc::new(profile),
            // Each client's connection can need one for its call, and one for its session's stream.
            origin: route.remote.as_ref().map(|remote| {
                Rc::new(Origin::new(remote, 2 * limits.connections * worker.inboxes.count()))
            }),
            recollections: RefCell::new(route.recollections.clone()),
        })
    }

    /// What is known of the instance of `caller`, which is `None` if that is shared.
    pub fn recall(
        &self,
        worker: &Worker,
        caller: Option<Caller>,
        capabilities: ClientCapabilities,
    ) -> Option<Recollection> {
        let is_like_trial = || {
            let routes = worker.routes();
            let key = caller.and_then(|caller| routes.key(caller));
            // Otherwise the trial had the account's own home folder.
            let shares_home = caller.is_none() || key.is_some_and(|key| key.operator);
            (self.server.route.is_tried_apart || shares_home)
                && key.is_none_or(|Key { credentials, .. }| credentials.is_none())
        };
        self.recollections.borrow().find(
            caller.unwrap_or(Caller::Anonymous),
            capabilities,
            is_like_trial,
        )
    }

    pub fn remember(
        &self,
        worker: &Worker,
        caller: Option<Caller>,
        capabilities: ClientCapabilities,
        recollection: Recollection,
    ) {
        let audience = Audience { caller: caller.unwrap_or(Caller::Anonymous), capabilities };
        let mut recollections = self.recollections.borrow_mut();
        if !recollections.get(audience).is_some_and(|known| known.agrees_with(&recollection)) {
            recollections.insert(audience, recollection.clone());
            let (server, definition) =
                (self.server.route.name.clone(), self.server.route.definition);
            let remembered = Remembered { server, definition, audience, recollection };
            worker.report(Report::Remembered(Box::new(remembered)));
        }
    }

    /// Takes on what another data plane has heard.
    pub fn learn(&self, Remembered { definition, audience, recollection, .. }: &Remembered) {
        if *definition == self.server.route.definition {
            self.recollections.borrow_mut().insert(*audience, recollection.clone());
        }
    }
}
