//! The running half of the control plane: it feeds the data planes and starts what they ask for.
//! It stores nothing, so `adapt` runs on it alone.

mod bench;
mod instance;
mod launcher;
mod listed;
mod logs;
mod offer;
mod planes;
mod publishing;
mod roster;
mod scratch;
mod shim;
mod site;
mod trials;

use std::ops::Bound;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, Semaphore};
use toolquay_config::link::{Chore, ControlEnd, LogLine, LogSource, Order};
use toolquay_config::usage::Account;
use toolquay_config::{Caller, Digest, ServerName, Snapshot};

pub(crate) use self::bench::Bench;
pub use self::launcher::{Enclosure, Launcher, SHIM_COMMAND};
pub(crate) use self::logs::Log;
pub use self::logs::printable;
pub(crate) use self::offer::Candidate;
pub use self::offer::Offer;
use self::planes::OWN;
pub(crate) use self::planes::{Overseer, Plane};
pub use self::publishing::Amendment;
pub(crate) use self::roster::Census;
use self::roster::{InstanceKey, Roster, SHARED_HOME};
pub use self::trials::{Trial, TrialFailure};
use crate::api::{Deployed, LogEntry, ServerStatus};
use crate::{Error, lock};

/// A server takes some 100 MB while it is tried.
const TRIALS_AT_ONCE: usize = 8;
/// The idlest instance may be put to use just as it is chosen.
const EVICTION_ATTEMPTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Gateway {
        /// The most processes that it runs at once.
        max_instances: usize,
        /// Those of other data planes go on when the control plane ends.
        instances_outlast_it: bool,
    },
    /// One server: its log goes to stderr, and its health is the health URL's.
    Adapter,
}

pub struct Fleet {
    setting: Setting,
    pub launcher: Launcher,
    /// The data plane in this process, which tries servers even if it has no clients.
    own: Arc<Plane>,
    roster: Mutex<Roster>,
    pub(crate) overseer: OnceLock<Weak<dyn Overseer>>,
    /// The data planes that the last run had, and until when they are waited for.
    absentees: OnceLock<(Vec<String>, tokio::time::Instant)>,
    /// An instance has ended or has been told to, or a data plane has joined.
    changed: Notify,
    pub(crate) has_remembered: Notify,
    pub(crate) trials: Semaphore,
    /// Held by the one instance for which room is being made.
    evicting: tokio::sync::Mutex<()>,
}

impl Fleet {
    pub fn start(link: ControlEnd, launcher: Launcher, setting: Setting) -> Arc<Self> {
        let fleet = Arc::new(Self {
            setting,
            launcher,
            own: Plane::new(None, true, &link),
            roster: Mutex::default(),
            overseer: OnceLock::new(),
            absentees: OnceLock::new(),
            changed: Notify::new(),
            has_remembered: Notify::new(),
            evicting: Default::default(),
            trials: Semaphore::new(TRIALS_AT_ONCE),
        });
        fleet.roster().planes.insert(OWN, Arc::clone(&fleet.own));
        tokio::spawn(Arc::clone(&fleet).listen_to(Arc::clone(&fleet.own), link));
        fleet
    }

    /// Makes one change of them, and returns once every worker of every data plane serves by it.
    /// The first change must begin with the settings.
    pub async fn publish(&self, amendments: Vec<Amendment>) {
        self.confirm(self.announce(amendments)).await;
    }

    /// The same, without the wait. Returns the version.
    pub(crate) fn announce(&self, amendments: Vec<Amendment>) -> u64 {
        let can_confine = self.launcher.mechanism().is_some() || self.setting == Setting::Adapter;
        let mut roster = self.roster();
        let amend = |own| roster.amend(own, can_confine, |name| self.veterans(name));
        let edits = amendments.into_iter().filter_map(amend).collect();
        roster.send(edits, None);
        roster.published.expire(SystemTime::now());
        roster.published.version
    }

    pub(crate) fn published<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> T {
        read(&self.roster().published)
    }

    pub(crate) fn quota_of(&self, account: &Account) -> Option<u32> {
        self.roster().quota_of(account)
    }

    pub fn wake(&self, server: ServerName, caller: Caller) {
        self.own.order(Order::Wake(server, caller));
    }

    /// Gives this process's calls in flight up to `limit`, and returns once the processes that are
    /// not to outlast it are gone.
    pub async fn shut_down(&self, limit: Duration) -> Result<(), Error> {
        let _ = self.own.chore(Chore::Drain(limit)).await?;
        let lasts = matches!(self.setting, Setting::Gateway { instances_outlast_it: true, .. });
        self.roster().close(|run| run == OWN || !lasts);
        self.changed.notify_waiters();
        self.wait_until(Roster::has_none_stopping).await;
        Ok(())
    }

    /// Returns once the server has no process.
    pub(crate) async fn stop_instances_of(&self, name: &ServerName) {
        self.roster().stop_all_of(name);
        self.changed.notify_waiters();
        self.wait_until(|roster| !roster.has_instances_of(name)).await;
    }

    /// Keeps a build's outcome with its server, where `status` and `logs` show it.
    pub(crate) fn note_build(&self, name: &ServerName, outcome: Result<Deployed, String>) {
        let mut roster = self.roster();
        let Ok(listed) = roster.server(name) else { return };
        let account = match &outcome {
            Ok(own) => {
                format!("deployment {} of {} is serving", own.deployment.id, own.deployment.source)
            }
            Err(cause) => format!("a deploy failed: {cause}"),
        };
        let mask = listed.mask();
        for line in account.lines() {
            listed.log.push("build".into(), LogSource::Gateway, (line, false), &mask);
        }
        listed.build_failure =
            outcome.err().map(|cause| cause.lines().next().unwrap_or_default().to_owned());
    }

    pub(crate) fn definition(&self, name: &ServerName) -> Result<Digest, Error> {
        Ok(self.roster().server(name)?.definition)
    }

    pub(crate) fn offer(&self, name: &ServerName) -> Result<Arc<Offer>, Error> {
        Ok(Arc::clone(&self.roster().server(name)?.offer))
    }

    /// Every server's `envFile`.
    pub(crate) fn secret_files(&self) -> Vec<PathBuf> {
        self.roster().secret_files().cloned().collect()
    }

    pub(crate) fn revision(&self, name: &ServerName) -> Option<Digest> {
        let roster = self.roster();
        Some(roster.servers.get(name)?.offer.revision(&roster.published.settings.secret))
    }

    pub(crate) fn status(&self, url: &str, start: Bound<&str>, limit: usize) -> Vec<ServerStatus> {
        self.roster().status(url, start, limit)
    }

    pub(crate) fn status_of(&self, url: &str, name: &ServerName) -> Option<ServerStatus> {
        self.status(url, Bound::Included(name.as_str()), 1).pop().filter(|own| own.name == *name)
    }

    pub(crate) fn census(&self) -> Census {
        self.roster().census()
    }

    pub(crate) fn logs(&self, name: &ServerName, after: u64) -> Result<Vec<LogEntry>, Error> {
        Ok(self.roster().server(name)?.log.after(after))
    }

    fn stop(&self, id: InstanceKey) {
        self.roster().stop(id);
        self.changed.notify_waiters();
    }

    /// At the gateway's limit, has a data plane stop its process that has been idle longest.
    async fn make_room(&self, id: InstanceKey) -> bool {
        let Setting::Gateway { max_instances, .. } = self.setting else { return true };
        let _alone = self.evicting.lock().await;
        for plane in self.planes() {
            for _ in 0..EVICTION_ATTEMPTS {
                if self.roster().take_room(id, max_instances) {
                    return true;
                } else if plane.brief_chore(Chore::MakeRoom).await != Some(1) {
                    break;
                }
            }
        }
        self.roster().take_room(id, max_instances)
    }

    fn veterans(&self, name: &ServerName) -> Vec<Caller> {
        let homes = std::fs::read_dir(self.launcher.homes_of(name)).into_iter().flatten().flatten();
        let owner = |home: std::fs::DirEntry| match home.file_name().to_str()? {
            SHARED_HOME => Some(Caller::Anonymous),
            id => Caller::from_id(id),
        };
        homes.filter_map(owner).collect()
    }

    fn log(&self, run: u64, line: &LogLine) {
        let LogLine { server: name, instance, source, text, is_cut, dropped } = line;
        let mut roster = self.roster();
        let instance = InstanceKey { run, id: *instance };
        let (mask, label) = (roster.mask_of(instance), roster.label(instance));
        let Ok(server) = roster.server(name) else { return };
        if let Some(candidate) =
            server.offer.candidate.as_ref().filter(|_| *source != LogSource::Gateway)
        {
            candidate.journal.hear(*source, text, *is_cut);
        }
        let mask = mask.unwrap_or_else(|| server.mask());
        let lost =
            (*dropped > 0).then(|| format!("{dropped} lines came too fast and were dropped"));
        let lost = lost.iter().map(|text| (LogSource::Gateway, (text.as_str(), false)));
        for (source, line) in lost.chain([(*source, (text.as_str(), *is_cut))]) {
            let entry = server.log.push(label.clone(), source, line, &mask);
            if self.setting == Setting::Adapter {
                tracing::info!("{source}: {}", entry.text);
            } else {
                tracing::debug!(server = %name, instance = label, %source, "{}", entry.text);
            }
        }
    }

    fn order(&self, run: u64, order: Order) {
        // One that is away asks again when it is back.
        let _ = self.roster().planes.get(&run).map(|plane| plane.order(order));
    }

    fn overseer(&self) -> Option<Arc<dyn Overseer>> {
        self.overseer.get()?.upgrade()
    }

    /// Checks again at each notice of [`Self::changed`].
    async fn wait_until(&self, holds: impl Fn(&Roster) -> bool) {
        loop {
            let ended = self.changed.notified();
            if holds(&self.roster()) {
                return;
            }
            ended.await;
        }
    }

    fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }
}
