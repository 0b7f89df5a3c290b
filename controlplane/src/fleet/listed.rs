//! What is known of one declared server.

use std::sync::{Arc, OnceLock};

use toolquay_config::{Digest, Mask};

use super::Offer;
use super::logs::Log;
use crate::api::{InstanceStatus, ServerStatus, State, url_of};
use crate::desk::NOT_YET_BUILT;

pub(super) struct Listed {
    pub offer: Arc<Offer>,
    pub definition: Digest,
    /// Made when it is first needed, since most servers sleep.
    mask: OnceLock<Arc<Mask>>,
    pub log: Log,
    pub tools: Option<usize>,
    /// How the last attempt to run it failed, until one is made again.
    pub failure: Option<String>,
    /// How its last build failed, until one works.
    pub build_failure: Option<String>,
}

impl Listed {
    /// The log goes on from that of the `earlier` definition.
    pub fn new(offer: Arc<Offer>, definition: Digest, earlier: Option<Self>) -> Self {
        let (log, build_failure) =
            earlier.map(|own| (own.log, own.build_failure)).unwrap_or_default();
        let mask = OnceLock::new();
        Self { offer, definition, mask, log, tools: None, failure: None, build_failure }
    }

    /// For an offer of the same definition.
    pub fn with_offer(self, offer: Arc<Offer>) -> Self {
        Self { offer, mask: OnceLock::new(), ..self }
    }

    pub fn mask(&self) -> Arc<Mask> {
        Arc::clone(self.mask.get_or_init(|| Arc::new(self.offer.mask())))
    }

    pub fn status(&self, url: &str, instances: Vec<InstanceStatus>) -> ServerStatus {
        let Offer { server, deployment, .. } = &*self.offer;
        let worst = instances.iter().max_by_key(|instance| instance.state);
        let (state, error) = match (&server.upstream, worst, &self.failure) {
            (Err(cause), ..) if cause == NOT_YET_BUILT && self.build_failure.is_none() => {
                (State::Building, None)
            }
            (Err(cause), ..) if cause == NOT_YET_BUILT => (State::Failed, None),
            (Err(cause), ..) => (State::Disabled, Some(cause.clone())),
            (_, Some(worst), _) if worst.state >= State::Restarting => {
                (worst.state, worst.error.clone())
            }
            (_, Some(worst), _) if worst.state >= State::Starting => (worst.state, None),
            (_, _, Some(failure)) => (State::Failed, Some(failure.clone())),
            _ => (State::Idle, None),
        };
        let build_failure =
            || self.build_failure.as_ref().map(|cause| format!("its last deploy failed: {cause}"));
        ServerStatus {
            name: server.name.clone(),
            url: url_of(url, &server.name),
            state,
            auth: server.policy.auth,
            isolation: server.policy.isolation,
            sandbox: match (&server.upstream, &server.walls) {
                (_, Some(_)) => Some("bubblewrap".into()),
                (Ok(_), None) if server.remote().is_none() => Some("process".into()),
                _ => None,
            },
            deployment: deployment.as_ref().map(|own| own.record.info()),
            tools: self.tools,
            error: error.or_else(build_failure),
            instances,
        }
    }
}
