//! The declared servers, their instances and the data planes, as plain data.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::oneshot;
use toolquay_config::link::{Berth, InstanceId};
use toolquay_config::{
    Audience, Caller, Digest, Environment, KeyId, Mask, Recollections, ServerName, Snapshot,
};

use super::listed::Listed;
use super::logs::printable;
use super::{Offer, Plane, Trial};
use crate::Error;
use crate::api::{InstanceStatus, ServerStatus, State};

/// Names the home folder of an instance that all callers share. A key's id is longer.
pub(super) const SHARED_HOME: &str = "shared";

/// An instance, by the run of the data plane that numbered it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct InstanceKey {
    pub run: u64,
    pub id: InstanceId,
}

#[derive(Default)]
pub(super) struct Roster {
    pub servers: BTreeMap<ServerName, Listed>,
    pub key_names: HashMap<KeyId, Arc<str>>,
    /// What data planes have been sent.
    pub published: Snapshot,
    /// By their runs.
    pub planes: BTreeMap<u64, Arc<Plane>>,
    /// For a server's next definition: what the store has for it, or what a build's trial heard.
    pub expected: HashMap<ServerName, (Option<Digest>, Recollections)>,
    /// Recollections that have changed since they were stored.
    pub unstored: HashSet<(ServerName, Audience)>,
    instances: BTreeMap<InstanceKey, Record>,
    enrolled: u64,
    closed: bool,
}

struct Record {
    /// Rises with each instance.
    number: u64,
    offer: Arc<Offer>,
    definition: Digest,
    caller: Option<Caller>,
    /// With the secrets that it was given, which may have been changed since.
    mask: Arc<Mask>,
    /// It counts against the gateway's limit.
    has_room: bool,
    /// Which of its caller's layers it writes to.
    slot: Option<usize>,
    status: InstanceStatus,
    /// Dropping it stops the instance.
    control: Option<oneshot::Sender<()>>,
}

#[derive(Debug)]
pub(crate) struct Census {
    pub servers: u64,
    pub keys: u64,
    /// In other processes.
    pub data_planes: u64,
    pub instances: BTreeMap<ServerName, u64>,
}

/// What it takes to launch an instance.
pub(super) struct Enrolment {
    pub offer: Arc<Offer>,
    pub definition: Digest,
    pub caller: Option<Caller>,
    pub home: Home,
    pub credentials: Environment,
    /// Other servers' `envFile`s.
    pub secret_files: Vec<PathBuf>,
}

/// Whose home folder an instance gets.
pub(super) enum Home {
    Account,
    /// Kept from one start to the next, under this name.
    Private(String),
    /// Gone when the instance is.
    Throwaway,
}

impl Roster {
    pub fn server(&mut self, name: &ServerName) -> Result<&mut Listed, Error> {
        self.servers.get_mut(name).ok_or_else(|| Error::no_server(name))
    }

    /// What keeps secrets out of an instance's log.
    pub fn mask_of(&self, id: InstanceKey) -> Option<Arc<Mask>> {
        self.instances.get(&id).map(|record| Arc::clone(&record.mask))
    }

    pub fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.servers.values().filter_map(|listed| listed.offer.server.env_file.as_ref())
    }

    pub fn note_trial(&mut self, name: &ServerName, definition: Digest, outcome: &Trial) {
        if let Some(listed) =
            self.servers.get_mut(name).filter(|listed| listed.definition == definition)
        {
            listed.tools = outcome.as_ref().ok().copied();
            listed.failure = outcome.as_ref().err().map(|failure| failure.cause.clone());
        }
    }

    pub fn note_reach(&mut self, name: &ServerName, failure: Option<&str>) {
        if let Some(listed) = self.servers.get_mut(name) {
            listed.failure = failure.map(|text| printable(&listed.mask().apply(text, false)));
        }
    }

    /// Records a new instance, or says why there cannot be one.
    pub fn enrol(
        &mut self,
        id: InstanceKey,
        name: &ServerName,
        caller: Option<Caller>,
    ) -> Result<(Enrolment, oneshot::Receiver<()>), &'static str> {
        let listed =
            self.servers.get(name).filter(|_| !self.closed).ok_or("is no longer served")?;
        if self.instances.contains_key(&id) {
            return Err("was not started, since the link to the control plane broke; try again");
        }
        let offer = Arc::clone(&listed.offer);
        // A `command` has the account's home folder where a desktop client would give it that.
        let unless_apart = |home| if offer.is_apart() { home } else { Home::Account };
        let (label, home, credentials) = match caller {
            _ if offer.candidate.is_some() => ("(trial)".to_owned(), Home::Throwaway, None),
            None => ("(shared)".to_owned(), unless_apart(Home::Private(SHARED_HOME.into())), None),
            Some(Caller::Gateway) => ("(trial)".to_owned(), unless_apart(Home::Throwaway), None),
            Some(Caller::Anonymous) => ("(anonymous)".to_owned(), Home::Throwaway, None),
            Some(own @ Caller::Subject(_)) => {
                (own.to_string(), Home::Private(own.to_string()), None)
            }
            Some(Caller::Key(key)) => {
                let known = self.key_names.get(&key).zip(self.published.keys.get(&key));
                let (name, known) = known.ok_or("was not started, since the key was revoked")?;
                let home = Home::Private(key.to_string());
                (
                    name.to_string(),
                    if known.operator { unless_apart(home) } else { home },
                    offer.credentials.get(&key),
                )
            }
        };
        let credentials = credentials.cloned().unwrap_or_default();
        let is_secret =
            |file: &&PathBuf| offer.is_apart() || Some(*file) != offer.server.env_file.as_ref();
        let secret_files = self.secret_files().filter(is_secret).cloned().collect();
        let (sender, control) = oneshot::channel();
        let status = InstanceStatus {
            id: self.label(id),
            caller: label,
            state: State::Starting,
            restarts: 0,
            error: None,
        };
        let definition = listed.definition;
        self.enrolled += 1;
        let record = Record {
            number: self.enrolled,
            offer: Arc::clone(&offer),
            definition,
            caller,
            mask: listed.mask(),
            has_room: false,
            slot: None,
            status,
            control: Some(sender),
        };
        self.instances.insert(id, record);
        Ok((Enrolment { offer, definition, caller, home, credentials, secret_files }, control))
    }

    /// Records an instance that an earlier run of the control plane started. Says too whether it
    /// has the server's present secrets, so that they can be kept out of its log.
    pub fn adopt(
        &mut self,
        id: InstanceKey,
        berth: &Berth,
    ) -> Option<(oneshot::Receiver<()>, bool)> {
        let (enrolment, control) = self.enrol(id, &berth.server, berth.caller).ok()?;
        let record = self.instances.get_mut(&id)?;
        (record.definition, record.slot) = (berth.definition, berth.slot);
        (record.has_room, record.status.state) = (true, State::Running);
        Some((control, enrolment.definition == berth.definition))
    }

    /// As logs and `status` show it.
    pub fn label(&self, key: InstanceKey) -> String {
        let known = self.instances.get(&key).map(|own| own.status.id.clone());
        known.unwrap_or_else(|| match self.planes.get(&key.run).and_then(|own| own.id()) {
            Some(plane) => format!("{plane}/{}", key.id),
            None => key.id.to_string(),
        })
    }

    /// Whether an earlier instance for the same caller is stopping, and may still hold its files
    /// and ports.
    pub fn has_predecessor(&self, id: InstanceKey) -> bool {
        self.earlier_peers(id)
            .any(|(own, (_, other))| own.control.is_some() && other.control.is_none())
    }

    /// Whether an instance of an earlier definition is finishing the same caller's calls.
    pub fn has_elder(&self, id: InstanceKey) -> bool {
        self.earlier_peers(id)
            .any(|(own, (_, other))| own.control.is_some() && own.definition != other.definition)
    }

    /// Each is paired with the instance itself.
    fn earlier_peers(
        &self,
        id: InstanceKey,
    ) -> impl Iterator<Item = (&Record, (&InstanceKey, &Record))> {
        let own = self.instances.get(&id).into_iter().cycle();
        own.zip(&self.instances)
            .filter(|(own, (_, other))| other.number < own.number && own.is_peer_of(other))
    }

    /// Instances of one caller that run at once, for sessions or data planes, have a layer each.
    pub fn take_slot(&mut self, id: InstanceKey) -> usize {
        let Some(own) = self.instances.get(&id) else { return 0 };
        let rivals = self
            .instances
            .values()
            .filter(|other| own.is_peer_of(other) && own.definition == other.definition);
        let taken: HashSet<_> = rivals.filter_map(|other| other.slot).collect();
        let slot = (0..).find(|slot| !taken.contains(slot)).unwrap_or_default();
        self.instances.entry(id).and_modify(|record| record.slot = Some(slot));
        slot
    }

    /// Counts the instance among those that run, unless there are `limit` already. Trials are
    /// few and brief, and do not count. A successor takes over the room of its elder.
    pub fn take_room(&mut self, id: InstanceKey, limit: usize) -> bool {
        let elder = self
            .earlier_peers(id)
            .find(|(own, (_, other))| other.has_room && own.definition != other.definition);
        if let Some(elder) = elder.map(|(_, (elder, _))| *elder) {
            self.instances.entry(elder).and_modify(|elder| elder.has_room = false);
        }
        let running =
            self.instances.values().filter(|own| own.has_room && own.control.is_some()).count();
        let is_counted = |own: &&mut Record| {
            own.caller != Some(Caller::Gateway) && own.offer.candidate.is_none()
        };
        self.instances.get_mut(&id).filter(is_counted).is_none_or(|record| {
            record.has_room = running < limit;
            record.has_room
        })
    }

    /// Records that an instance's process has started, or has ended with `error`.
    pub fn update(&mut self, id: InstanceKey, state: State, error: Option<&str>) {
        let Some(record) = self.instances.get_mut(&id).filter(|record| record.control.is_some())
        else {
            return;
        };
        record.status.restarts +=
            u64::from(state == State::Running && record.status.state != State::Starting);
        record.status.state = state;
        record.status.error = error.map(str::to_owned).or(record.status.error.take());
        if let Some(listed) = self.servers.get_mut(&record.offer.server.name) {
            listed.failure = error.map(str::to_owned);
        }
    }

    pub fn stop(&mut self, id: InstanceKey) {
        self.instances.entry(id).and_modify(Record::stop);
    }

    pub fn stop_all_of(&mut self, name: &ServerName) {
        self.instances
            .values_mut()
            .filter(|own| own.offer.server.name == *name)
            .for_each(Record::stop);
    }

    pub fn has_instances_of(&self, name: &ServerName) -> bool {
        self.instances.values().any(|own| own.offer.server.name == *name)
    }

    /// Lets no instance start, and stops those that are chosen by their data plane's run.
    pub fn close(&mut self, chosen: impl Fn(u64) -> bool) {
        self.closed = true;
        self.instances
            .iter_mut()
            .filter(|(key, _)| chosen(key.run))
            .for_each(|(_, own)| own.stop());
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn remove(&mut self, id: InstanceKey) {
        self.instances.remove(&id);
    }

    pub fn has_none_stopping(&self) -> bool {
        self.instances.values().all(|own| own.control.is_some())
    }

    pub fn census(&self) -> Census {
        let mut instances = BTreeMap::new();
        for record in self.instances.values().filter(|own| own.offer.candidate.is_none()) {
            *instances.entry(record.offer.server.name.clone()).or_default() += 1;
        }
        Census {
            servers: self.servers.values().filter(|own| own.offer.candidate.is_none()).count()
                as u64,
            keys: self.key_names.len() as u64,
            data_planes: self.planes.values().filter_map(|own| own.id()).count() as u64,
            instances,
        }
    }

    /// In the order of their names, from `start` on.
    pub fn status(&self, url: &str, start: Bound<&str>, limit: usize) -> Vec<ServerStatus> {
        let mut by_server: HashMap<_, Vec<_>> = HashMap::new();
        for record in self.instances.values() {
            by_server.entry(&record.offer.server.name).or_default().push(record.status.clone());
        }
        let listed = self.servers.range::<str, _>((start, Bound::Unbounded));
        let served = listed.filter(|(_, listed)| listed.offer.candidate.is_none()).take(limit);
        served
            .map(|(name, own)| own.status(url, by_server.remove(name).unwrap_or_default()))
            .collect()
    }
}

impl Record {
    fn is_peer_of(&self, other: &Self) -> bool {
        self.offer.server.name == other.offer.server.name && self.caller == other.caller
    }

    fn stop(&mut self) {
        self.control = None;
        self.status.state = State::Stopping;
    }
}
