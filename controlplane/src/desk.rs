//! All that has been declared, from the file, through the API and by commands, and what is to be served by it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use toolquay_config::file::{self, Entry};
use toolquay_config::{Environment, Key, KeyId, Server, ServerName, Sourced, Upstream};

use crate::deployment::{Declared, Deployment};
use crate::fleet::{Amendment, Offer};
use crate::store::{Pushed, Secrets, StoredKey};

pub(crate) const NOT_YET_BUILT: &str = "it has not been built yet";

/// Of two servers with one name, a deployed one goes before a pushed one, and that before the file's.
#[derive(Default)]
pub(crate) struct Desk {
    /// The configuration file's servers.
    pub file: BTreeMap<ServerName, Offer>,
    /// Those that were declared through the API.
    pub pushed: BTreeMap<ServerName, (Pushed, Offer)>,
    /// Served while nothing else is declared.
    pub stand_in: Option<Offer>,
    /// Oldest first. None is empty.
    histories: BTreeMap<ServerName, Vec<Arc<Deployment>>>,
    /// Servers that were deployed by a command, as their entries read.
    commanded: BTreeMap<ServerName, Server>,
    pub secrets: BTreeMap<ServerName, Secrets>,
    /// With their names.
    keys: HashMap<KeyId, (Arc<str>, Arc<Key>)>,
}

impl Desk {
    pub fn add_key(&mut self, stored: &StoredKey) {
        self.keys
            .insert(stored.key.id, (stored.name.as_str().into(), Arc::new(stored.key.clone())));
    }

    pub fn remove_key(&mut self, id: KeyId) {
        let key = self.keys.remove(&id);
        if let Some(secrets) = key.and_then(|(_, key)| self.secrets.get_mut(key.servers.first()?)) {
            secrets.remove(&Some(id));
        }
    }

    pub fn history(&self, name: &ServerName) -> &[Arc<Deployment>] {
        self.histories.get(name).map_or(&[], Vec::as_slice)
    }

    /// Only the artifacts of `history` are kept from now on.
    pub fn set_history(&mut self, name: &ServerName, history: Vec<Arc<Deployment>>) {
        self.histories.remove(name).into_iter().flatten().for_each(|own| own.artifact.keep(false));
        history.iter().for_each(|own| own.artifact.keep(true));
        self.histories.extend((!history.is_empty()).then(|| (name.clone(), history)));
        let read = |entry| {
            file::read_entry(name, entry)
                .unwrap_or_else(|cause| Server::disabled(name.clone(), cause))
        };
        match self.entry(name).map(read) {
            Some(server) => self.commanded.insert(name.clone(), server),
            None => self.commanded.remove(name),
        };
    }

    /// Returns the keys that go with it. Without their own credentials, those would act with the
    /// server's if it came back.
    pub fn remove(&mut self, name: &ServerName) -> Vec<(KeyId, Arc<str>)> {
        self.set_history(name, Vec::new());
        self.pushed.remove(name);
        let owners = self.secrets.remove(name).unwrap_or_default().into_keys().flatten();
        owners.filter_map(|id| Some((id, self.keys.remove(&id)?.0))).collect()
    }

    pub fn deployments(&self) -> impl Iterator<Item = &Arc<Deployment>> {
        self.histories.values().flatten()
    }

    /// The settings of a server that was deployed by a command.
    pub fn entry(&self, name: &ServerName) -> Option<&Entry> {
        match &self.history(name).last()?.record.declared {
            Declared::Entry(entry) => Some(entry),
            Declared::File { .. } => None,
        }
    }

    /// As it is declared, without its secrets.
    pub fn server(&self, name: &ServerName) -> Option<&Server> {
        self.commanded.get(name).or_else(|| self.declared(name).map(|offer| &offer.server))
    }

    /// One that has an entry, in the file or through the API, and was not deployed by a command.
    pub fn declared(&self, name: &ServerName) -> Option<&Offer> {
        let pushed = self.pushed.get(name).map(|(_, offer)| offer);
        pushed.or_else(|| self.file.get(name)).filter(|_| !self.commanded.contains_key(name))
    }

    pub fn is_from_file(&self, name: &ServerName) -> bool {
        self.declared(name).is_some() && !self.pushed.contains_key(name)
    }

    /// Whether its entry asks for another build of the server than it has had.
    pub fn awaits_build(&self, name: &ServerName) -> bool {
        let server = self.declared(name).map(|offer| &offer.server);
        let Some((server, sourced)) = server.and_then(|own| Some((own, own.sourced()?))) else {
            return false;
        };
        !self.history(name).last().is_some_and(|own| {
            matches!(&own.record.declared, Declared::File { recipe, is_sandboxed }
                if *recipe == sourced.recipe && *is_sandboxed == server.walls.is_some())
        })
    }

    /// Those that are the server's own, not a caller's.
    pub fn own_secrets(&self, name: &ServerName) -> Environment {
        self.secrets.get(name).and_then(|all| all.get(&None)).cloned().unwrap_or_default()
    }

    /// The gateway's own variable for a server, such as [`Sourced::GIT_TOKEN`].
    pub fn reserved(&self, name: &ServerName, variable: &str) -> Option<String> {
        let declared = || self.server(name)?.sourced()?.env.get(variable).cloned();
        self.own_secrets(name).remove(variable).or_else(declared)
    }

    pub fn everything(&self) -> Vec<Amendment> {
        let names = self.file.keys().chain(self.pushed.keys()).chain(self.commanded.keys());
        let servers = self.amendments(&Vec::from_iter(names.cloned()));
        servers
            .into_iter()
            .chain(self.keys.keys().filter_map(|id| self.key_amendment(*id)))
            .collect()
    }

    /// What is to be served under these names now, and the keys that depend on that.
    pub fn amendments(&self, names: &[ServerName]) -> Vec<Amendment> {
        let stand_in = self.stand_in.iter().map(|own| &own.server.name);
        let servers = names.iter().chain(stand_in).map(|name| self.server_amendment(name));
        let owners = names.iter().filter_map(|name| self.secrets.get(name)).flat_map(Secrets::keys);
        servers.chain(owners.filter_map(|id| self.key_amendment((*id)?))).collect()
    }

    pub fn server_amendment(&self, name: &ServerName) -> Amendment {
        let is_alone = self.commanded.is_empty() && self.pushed.is_empty();
        let stand_in = self.stand_in.as_ref().filter(|own| is_alone && own.server.name == *name);
        let commanded = self.commanded.get(name).cloned().map(Offer::from);
        match commanded.or_else(|| self.declared(name).or(stand_in).cloned()) {
            Some(offer) => self.complete(offer).into(),
            None => Amendment::Withdraw(name.clone()),
        }
    }

    pub fn key_amendment(&self, id: KeyId) -> Option<Amendment> {
        let (name, key) = self.keys.get(&id)?;
        let key = match self.credentials_of(key) {
            None => Arc::clone(key),
            credentials => Arc::new(Key { credentials, ..Key::clone(key) }),
        };
        Some(Amendment::Key(Arc::clone(name), key))
    }

    /// Adds a server's secrets, and the deployment that serves it.
    fn complete(&self, mut offer: Offer) -> Offer {
        let name = offer.server.name.clone();
        offer.add_secrets(self.own_secrets(&name));
        let all = self.secrets.get(&name).into_iter().flatten();
        offer.credentials = all.filter_map(|(owner, own)| Some(((*owner)?, own.clone()))).collect();
        if let Ok(Upstream::Source(sourced)) = &mut offer.server.upstream {
            // One that was built for the other sandbox cannot run in this one.
            let fits =
                |own: &&Arc<Deployment>| own.record.is_sandboxed == offer.server.walls.is_some();
            offer.deployment = self.history(&name).last().filter(fits).cloned();
            match &offer.deployment {
                Some(deployment) => sourced.recipe = deployment.record.recipe.clone(),
                None => offer.server.upstream = Err(NOT_YET_BUILT.into()),
            }
        }
        offer
    }

    /// As a data plane is to see them.
    fn credentials_of(&self, key: &Key) -> Option<Environment> {
        let name = key.servers.first()?;
        let own = self.secrets.get(name)?.get(&Some(key.id))?;
        let is_remote = self.server(name).is_some_and(|server| server.remote().is_some());
        Some(if is_remote { own.clone() } else { Environment::new() })
    }
}

impl Offer {
    /// Lays secrets over the variables that are declared, and takes out the gateway's own.
    pub(crate) fn add_secrets(&mut self, secrets: Environment) {
        if let Some(env) = self.server.env_mut() {
            env.extend(secrets);
            env.retain(|name, _| !Sourced::RESERVED.contains(&&**name));
        }
    }
}
