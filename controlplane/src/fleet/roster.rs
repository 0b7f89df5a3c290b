//! The declared servers and their instances, as plain data.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use tokio::sync::watch;
use toolquay_config::link::{Caller, InstanceId};
use toolquay_config::{Access, Digest, KeyId, Route, Server, ServerName, Snapshot};

use super::launcher::Home;
use super::logs::{Log, printable};
use super::{Declaration, Trial};
use crate::Error;
use crate::api::{InstanceStatus, ServerStatus, State};

#[derive(Default)]
pub(super) struct Roster {
    servers: BTreeMap<ServerName, Listed>,
    /// Each key's name, and whether it is the operator's.
    keys: HashMap<KeyId, (String, bool)>,
    instances: BTreeMap<InstanceId, Record>,
    closed: bool,
}

pub(super) struct Listed {
    pub server: Server,
    pub definition: Digest,
    pub log: Log,
    tools: Option<usize>,
    /// How the last attempt to run it failed, until one is made again.
    failure: Option<String>,
}

struct Record {
    server: ServerName,
    caller: Option<Caller>,
    status: InstanceStatus,
    /// Carries the run to end. Dropping it stops the instance.
    control: Option<watch::Sender<u64>>,
}

/// What it takes to launch an instance.
pub(super) struct Enrolment {
    pub server: Server,
    pub home: Home,
    /// Other servers' `envFile`s.
    pub secret_files: Vec<PathBuf>,
    pub control: watch::Receiver<u64>,
}

impl Roster {
    /// Takes on `declared`, and returns what a data plane needs of it.
    pub fn adopt(&mut self, declared: &Declaration, can_confine: bool) -> Snapshot {
        let mut earlier = std::mem::take(&mut self.servers);
        let mut routes = Vec::new();
        for server in &declared.servers {
            // Keyed, because it is stored and the definition may hold a short secret.
            let text =
                serde_json::to_vec(server).unwrap_or_else(|_| format!("{server:?}").into_bytes());
            let definition = Digest::of(&[&declared.session_secret[..], &text].concat());
            let listed = match earlier.remove(&server.name) {
                Some(listed) if listed.definition == definition => listed,
                changed => {
                    let log = changed.map(|listed| listed.log).unwrap_or_default();
                    Listed { server: server.clone(), definition, log, tools: None, failure: None }
                }
            };
            self.servers.insert(server.name.clone(), listed);
            let access = match &server.upstream {
                Err(cause) => Access::Disabled(cause.clone()),
                Ok(_) if can_confine || server.remote().is_some() => Access::Open,
                Ok(_) => Access::OperatorOnly,
            };
            routes.push(Route {
                name: server.name.clone(),
                policy: server.policy.clone(),
                access,
                remote: server.remote().cloned(),
                definition,
            });
        }
        self.keys = declared
            .keys
            .iter()
            .map(|(name, key)| (key.id, (name.clone(), key.operator)))
            .collect();
        Snapshot {
            routes,
            keys: declared.keys.iter().map(|(_, key)| key.clone()).collect(),
            session_secret: declared.session_secret,
            default_server: declared.default_server.clone(),
        }
    }

    pub fn server(&mut self, name: &ServerName) -> Result<&mut Listed, Error> {
        self.servers
            .get_mut(name)
            .ok_or_else(|| Error::NotFound(format!("there is no server named `{name}`")))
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
            listed.failure = failure.map(printable);
        }
    }

    /// Records a new instance, or says why there cannot be one.
    pub fn enrol(
        &mut self,
        id: InstanceId,
        name: &ServerName,
        caller: Option<Caller>,
    ) -> Result<Enrolment, &'static str> {
        let listed =
            self.servers.get(name).filter(|_| !self.closed).ok_or("is no longer served")?;
        let (label, home) = match caller {
            None => ("(shared)".to_owned(), Home::Account),
            Some(Caller::Gateway) => ("(trial)".to_owned(), Home::Account),
            Some(Caller::Anonymous) => ("(anonymous)".to_owned(), Home::Throwaway),
            Some(Caller::Key(key)) => {
                let (name, is_operator) =
                    self.keys.get(&key).ok_or("was not started, since the key was revoked")?;
                (name.clone(), if *is_operator { Home::Account } else { Home::Private(key) })
            }
        };
        let env_files = self.servers.values().filter_map(|other| other.server.env_file.clone());
        let secret_files =
            env_files.filter(|file| Some(file) != listed.server.env_file.as_ref()).collect();
        let (sender, control) = watch::channel(0);
        let status = InstanceStatus {
            id: id.to_string(),
            caller: label,
            state: State::Starting,
            restarts: 0,
            error: None,
        };
        self.instances
            .insert(id, Record { server: name.clone(), caller, status, control: Some(sender) });
        Ok(Enrolment { server: listed.server.clone(), home, secret_files, control })
    }

    /// Whether an earlier instance for the same caller may still hold its files and ports.
    pub fn has_predecessor(&self, id: InstanceId) -> bool {
        let Some(own) = self.instances.get(&id) else { return false };
        let mut earlier = self.instances.range(..id).map(|(_, record)| record);
        earlier.any(|other| {
            other.control.is_none() && other.server == own.server && other.caller == own.caller
        })
    }

    /// Records that an instance's process has started, or has ended with `error`.
    pub fn update(&mut self, id: InstanceId, state: State, error: Option<&str>) {
        let Some(record) = self.instances.get_mut(&id).filter(|record| record.control.is_some())
        else {
            return;
        };
        record.status.restarts +=
            u64::from(state == State::Running && record.status.state != State::Starting);
        record.status.state = state;
        record.status.error = error.map(str::to_owned).or(record.status.error.take());
        if let Some(listed) = self.servers.get_mut(&record.server) {
            listed.failure = error.map(str::to_owned);
        }
    }

    pub fn end_run(&self, id: InstanceId, run: u64) {
        if let Some(control) = self.instances.get(&id).and_then(|record| record.control.as_ref()) {
            control.send_replace(run);
        }
    }

    pub fn stop(&mut self, id: InstanceId) {
        self.instances.entry(id).and_modify(Record::stop);
    }

    /// Stops every instance, and lets no other start.
    pub fn close(&mut self) {
        self.closed = true;
        self.instances.values_mut().for_each(Record::stop);
    }

    pub fn remove(&mut self, id: InstanceId) {
        self.instances.remove(&id);
    }

    pub fn has_no_instances(&self) -> bool {
        self.instances.is_empty()
    }

    pub fn status(&self, base_url: &str) -> Vec<ServerStatus> {
        let mut by_server: HashMap<_, Vec<_>> = HashMap::new();
        for record in self.instances.values() {
            by_server.entry(&record.server).or_default().push(record.status.clone());
        }
        let describe = |(name, listed): (&ServerName, &Listed)| {
            listed.status(base_url, by_server.remove(name).unwrap_or_default())
        };
        self.servers.iter().map(describe).collect()
    }
}

impl Listed {
    fn status(&self, base_url: &str, instances: Vec<InstanceStatus>) -> ServerStatus {
        let Server { name, policy, upstream, .. } = &self.server;
        let worst = instances.iter().max_by_key(|instance| instance.state);
        let (state, error) = match (upstream, worst, &self.failure) {
            (Err(cause), ..) => (State::Disabled, Some(cause.clone())),
            (_, Some(worst), _) if worst.state >= State::Restarting => {
                (worst.state, worst.error.clone())
            }
            (_, Some(worst), _) if worst.state >= State::Starting => (worst.state, None),
            (_, _, Some(failure)) => (State::Failed, Some(failure.clone())),
            _ => (State::Idle, None),
        };
        ServerStatus {
            name: name.clone(),
            url: format!("{base_url}/{name}/mcp"),
            state,
            auth: policy.auth,
            isolation: policy.isolation,
            tools: self.tools,
            error,
            instances,
        }
    }
}

impl Record {
    fn stop(&mut self) {
        self.control = None;
        self.status.state = State::Stopping;
    }
}
