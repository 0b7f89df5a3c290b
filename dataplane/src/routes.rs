//! A snapshot compiled for one worker, so that a request touches no shared count or lock.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use toolquay_config::{Caller, Change, Edit, HostPolicy, Key, KeyId, Route, ServerName, Settings};
use toolquay_oauth::{Seal, SigningKeys};

use crate::credentials::{Credential, EXPIRED_KEY, Tokens, UNKNOWN_KEY};
use crate::http::{Refusal, Status};
use crate::plane::Options;

#[derive(Clone)]
pub struct Routes {
    /// Rises with each change that can alter a verdict.
    pub generation: u64,
    pub settings: Settings,
    /// This data plane's own, and the public URL's.
    pub hosts: HostPolicy,
    pub tokens: Tokens,
    servers: HashMap<ServerName, Rc<Server>>,
    keys: HashMap<KeyId, KnownKey>,
}

pub struct Server {
    pub route: Arc<Route>,
    /// The worker that owns its instances.
    pub home: usize,
}

#[derive(Clone)]
struct KnownKey {
    shared: Arc<Key>,
    /// Only keys that are in use cost each worker a copy.
    own: OnceCell<Rc<Credential>>,
}

impl Routes {
    pub fn new(hosts: HostPolicy) -> Self {
        let (settings, tokens, servers, keys) = Default::default();
        Self { generation: 0, settings, hosts, tokens, servers, keys }
    }

    /// Takes time by the size of the change, not of the snapshot.
    pub fn apply(&mut self, change: &Change, options: &Options) {
        let (workers, before) = (options.workers.get(), self.generation);
        if change.is_whole {
            // Signing keys stay, since a restarted control plane may be unable to fetch them.
            (self.servers, self.keys) = Default::default();
        }
        for edit in &change.edits {
            match edit.clone() {
                Edit::Settings(settings) => {
                    self.hosts =
                        options.hosts.clone().with_public_url(settings.public_url.as_deref());
                    self.tokens.seal = settings.token_secret.as_ref().map(Seal::new);
                    self.settings = settings;
                }
                Edit::Route(route) => {
                    // Every worker must arrive at the same home, in every snapshot.
                    let hash = foldhash::quality::FixedState::default().hash_one(&route.name);
                    let home = usize::try_from(hash % workers as u64).unwrap_or_default();
                    self.servers.insert(route.name.clone(), Rc::new(Server { route, home }));
                }
                Edit::RemoveRoute(name) => drop(self.servers.remove(&name)),
                Edit::Key(shared) => {
                    self.keys.insert(shared.id, KnownKey { shared, own: OnceCell::new() });
                }
                Edit::RemoveKey(id) => drop(self.keys.remove(&id)),
                Edit::SigningKeys(source, json) => {
                    let keys = json.and_then(|json| SigningKeys::parse(&json).ok());
                    self.tokens.signing_keys.remove(&source);
                    self.tokens.signing_keys.extend(keys.map(|keys| (source, Rc::new(keys))));
                }
                Edit::RevokeTokens(family, until) => {
                    self.tokens.revoked.insert(family, until);
                }
                Edit::Remembered(_) | Edit::Spent(..) => continue,
            }
            self.generation += 1;
        }
        if self.generation != before {
            let now = SystemTime::now();
            self.tokens.revoked.retain(|_, until| now < *until);
            self.tokens.checked.take();
        }
    }

    /// Host names, and so server names, ignore case.
    pub fn server(&self, name: &str) -> Option<&Rc<Server>> {
        self.servers.get(name).or_else(|| self.servers.get(name.to_ascii_lowercase().as_str()))
    }

    pub fn credential(&self, id: KeyId) -> Option<Rc<Credential>> {
        let known = self.keys.get(&id)?;
        Some(Rc::clone(known.own.get_or_init(|| Credential::of_key(&known.shared))))
    }

    pub fn key(&self, caller: Caller) -> Option<&Key> {
        let Caller::Key(id) = caller else { return None };
        self.keys.get(&id).map(|known| &*known.shared)
    }

    /// Whether a caller who was let in earlier may still use a server.
    pub fn still_admits(&self, caller: Caller, route: &Route) -> Result<(), Refusal> {
        let lapsed = |cause| Err(Refusal::new(Status::Unauthorized, cause));
        match (caller, self.key(caller)) {
            (Caller::Key(_), None) => lapsed(UNKNOWN_KEY),
            (_, Some(key)) if key.has_expired(SystemTime::now) => lapsed(EXPIRED_KEY),
            (Caller::Subject(_), _) if route.policy.issuer.is_none() => Err(key_required()),
            (Caller::Key(_) | Caller::Subject(_), key) => check_reach(key, route),
            (Caller::Anonymous, _) if !route.is_keyless() => Err(key_required()),
            (Caller::Anonymous | Caller::Gateway, _) => Ok(()),
        }
    }
}

/// `key` is `None` for the subject of an outside issuer's token.
pub fn check_reach(key: Option<&Key>, route: &Route) -> Result<(), Refusal> {
    let of_subject = |cause| format!("the token cannot use `{}`: {cause}", route.name);
    let checked = key.map_or_else(
        || route.check_caller(false, None).map_err(of_subject),
        |key| route.check_key(key),
    );
    checked.map_err(|cause| Refusal::new(Status::Forbidden, cause))
}

pub fn key_required() -> Refusal {
    Refusal::new(
        Status::Unauthorized,
        "a key is required, as `Authorization: Bearer KEY` or `X-API-Key: KEY`",
    )
}
