//! One server, with all that it takes to run it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use toolquay_config::{
    Access, Digest, Environment, KeyId, Mask, Recollections, Route, Server, Upstream,
};
use toolquay_protocol::Era;
use toolquay_stdio_adapter::shim::wire::{Endpoint, Transport};

use crate::deploy::Journal;
use crate::deployment::Deployment;

const SCRIPTS: [&str; 9] = ["js", "mjs", "cjs", "ts", "py", "rb", "sh", "php", "jar"];

#[derive(Clone)]
pub struct Offer {
    pub(crate) server: Server,
    pub(crate) deployment: Option<Arc<Deployment>>,
    /// Callers' own variables.
    pub(crate) credentials: BTreeMap<KeyId, Environment>,
    pub(crate) candidate: Option<Candidate>,
    /// When a `command` and its script were last changed.
    edited: Vec<SystemTime>,
}

/// A build that is being verified. Its instances keep nothing, and speak to the build.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub journal: Arc<Journal>,
    pub probed: flume::Sender<Result<Endpoint, String>>,
}

impl From<Server> for Offer {
    /// A server whose script has been edited counts as changed, or its old lists would be kept.
    fn from(server: Server) -> Self {
        let mut edited = Vec::new();
        if let Ok(Upstream::Program(program)) = &server.upstream {
            let is_script = |arg: &&String| {
                Path::new(arg)
                    .extension()
                    .is_some_and(|own| SCRIPTS.iter().any(|kind| own == *kind))
            };
            let files = [&program.command].into_iter().chain(program.args.iter().filter(is_script));
            let found = files.filter_map(|file| {
                program.cwd.join(file).metadata().ok().filter(|own| own.is_file())
            });
            edited.extend(found.filter_map(|own| own.modified().ok()));
        }
        Self { server, deployment: None, credentials: BTreeMap::new(), candidate: None, edited }
    }
}

impl Offer {
    /// Changes whenever its processes must be replaced, which a new limit does not call for.
    pub(super) fn definition(&self, key: &[u8]) -> Digest {
        let mut server = self.server.clone();
        (server.policy.rate_limit, server.policy.monthly_quota) = (None, None);
        self.digest(&server, key)
    }

    /// Changes with anything that an operator has set for it.
    pub(super) fn revision(&self, key: &[u8]) -> Digest {
        self.digest(&self.server, key)
    }

    /// Keyed, because it is stored or shown, and the server may have a short secret.
    fn digest(&self, server: &Server, key: &[u8]) -> Digest {
        let record = self.deployment.as_ref().map(|own| (&own.record.id, &own.record.launch));
        let parts = (server, record, &self.edited);
        let text = serde_json::to_vec(&parts).unwrap_or_else(|_| format!("{parts:?}").into_bytes());
        Digest::of(&[key, &text].concat())
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.server == other.server && self.edited == other.edited
    }

    /// Whether none of its instances has the account's own home folder.
    pub(super) fn is_apart(&self) -> bool {
        self.server.walls.is_some() || self.deployment.is_some()
    }

    pub(super) fn route(
        &self,
        definition: Digest,
        recollections: Recollections,
        can_confine: bool,
    ) -> Route {
        let server = &self.server;
        let access = match &server.upstream {
            Err(cause) => Access::Disabled(cause.clone()),
            Ok(_) if self.candidate.is_some() => Access::Disabled("it is being verified".into()),
            Ok(_) if can_confine || server.walls.is_some() || server.remote().is_some() => {
                Access::Open
            }
            Ok(_) => Access::OperatorOnly,
        };
        let mut policy = server.policy.clone();
        if self
            .deployment
            .as_ref()
            .is_some_and(|own| matches!(own.record.transport, Transport::Http(_)))
        {
            // The bridge then has one session with it, and many such servers can hold no more.
            policy.era = policy.era.or(Some(Era::Legacy));
        }
        let rules = format!(
            "{:?}",
            (
                &access,
                policy.auth,
                &policy.issuer,
                policy.isolation,
                policy.filter_lists,
                &policy.tools
            )
        );
        Route {
            name: server.name.clone(),
            policy,
            access,
            remote: server.remote().cloned(),
            definition,
            rules: Digest::of(rules.as_bytes()),
            recollections,
            is_tried_apart: self.is_apart(),
        }
    }

    pub(super) fn mask(&self) -> Mask {
        let own: Vec<_> = match &self.server.upstream {
            Ok(Upstream::Program(program)) => program.env.values().collect(),
            Ok(Upstream::Source(sourced)) => sourced.env.values().collect(),
            Ok(Upstream::Remote(remote)) => {
                remote.headers().iter().map(|(_, value)| value).collect()
            }
            Err(_) => Vec::new(),
        };
        let callers = self.credentials.values().flat_map(Environment::values);
        Mask::new(own.into_iter().chain(callers).map(String::as_str))
    }
}
