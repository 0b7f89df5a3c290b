//! A snapshot compiled for one worker, so that a request touches no shared count or lock.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use toolquay_config::{
    Caller, Change, Digest, Edit, Grant, Key, KeyId, ListView, Route, ServerName, Settings,
};
use toolquay_protocol::list::Listing;
use toolquay_stdio_adapter::ListFilter;

use crate::http::{Refusal, Status};

#[derive(Clone, Default)]
pub struct Routes {
    /// Rises with each change that can alter a verdict.
    pub generation: u64,
    pub settings: Settings,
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
    own: OnceCell<Rc<Key>>,
}

impl Routes {
    /// Takes time by the size of the change, not of the snapshot.
    pub fn apply(&mut self, change: &Change, workers: usize) {
        if change.is_whole {
            *self = Self { generation: self.generation, ..Self::default() };
        }
        for edit in &change.edits {
            match edit.clone() {
                Edit::Settings(settings) => self.settings = settings,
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
                Edit::SigningKeys(..) | Edit::RevokeTokens(..) => {}
                Edit::Remembered(_) | Edit::Spent(..) => continue,
            }
            self.generation += 1;
        }
    }

    /// Host names, and so server names, ignore case.
    pub fn server(&self, name: &str) -> Option<&Rc<Server>> {
        self.servers.get(name).or_else(|| self.servers.get(name.to_ascii_lowercase().as_str()))
    }

    pub fn authenticate(&self, secret: &[u8]) -> Result<&Rc<Key>, Refusal> {
        let digest = Digest::of(secret);
        let known = self.keys.get(&KeyId::claimed_by(secret));
        let known = known.filter(|known| known.shared.digest == digest);
        in_force(known.map(|known| known.own.get_or_init(|| Rc::new((*known.shared).clone()))))
    }

    pub fn key(&self, caller: Caller) -> Option<&Key> {
        let Caller::Key(id) = caller else { return None };
        self.keys.get(&id).map(|known| &*known.shared)
    }

    /// `None` if no scope limits the caller. A key that has gone since it was let in has no scope.
    pub fn grant(&self, caller: Caller) -> Option<&Grant> {
        static NOTHING: Grant = Grant(Vec::new());
        match caller {
            Caller::Key(_) | Caller::Subject(_) => {
                Some(self.key(caller).map_or(&NOTHING, |key| &key.grant))
            }
            Caller::Anonymous | Caller::Gateway => None,
        }
    }

    /// What must be taken out of a list before `caller` sees it.
    pub fn list_filter(
        &self,
        caller: Caller,
        listing: Listing,
        route: &Route,
    ) -> Option<ListFilter> {
        let hides = |grant: &&Grant| {
            grant.list_view(listing.feature(), route.policy.filter_lists) != ListView::Whole
        };
        ListFilter::new(listing, self.grant(caller).filter(hides), route)
    }

    /// Whether a caller who was let in earlier may still use a server.
    pub fn still_admits(&self, caller: Caller, route: &Route) -> Result<(), Refusal> {
        match caller {
            Caller::Key(_) | Caller::Subject(_) => check_reach(in_force(self.key(caller))?, route),
            Caller::Anonymous if !route.is_keyless() => Err(key_required()),
            Caller::Anonymous | Caller::Gateway => Ok(()),
        }
    }
}

fn in_force<K: std::borrow::Borrow<Key>>(key: Option<&K>) -> Result<&K, Refusal> {
    match key {
        None => Err(Refusal::new(Status::Unauthorized, "the key is unknown or was revoked")),
        Some(key) if key.borrow().has_expired(SystemTime::now) => {
            Err(Refusal::new(Status::Unauthorized, "the key has expired"))
        }
        Some(key) => Ok(key),
    }
}

pub fn check_reach(key: &Key, route: &Route) -> Result<(), Refusal> {
    route.check_key(key).map_err(|cause| Refusal::new(Status::Forbidden, cause))
}

pub fn key_required() -> Refusal {
    Refusal::new(
        Status::Unauthorized,
        "a key is required, as `Authorization: Bearer KEY` or `X-API-Key: KEY`",
    )
}
