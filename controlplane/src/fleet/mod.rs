//! The running half of the control plane: it feeds a data plane and starts what that asks for.
//! It stores nothing, so `adapt` runs on it alone.

mod instance;
mod launcher;
mod logs;
mod roster;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, oneshot};
use toolquay_config::link::{Caller, ControlEnd, LogLine, LogSource, Order, Report};
use toolquay_config::{Digest, Key, Server, ServerName};

pub use self::launcher::{Launcher, SHIM_COMMAND};
pub use self::logs::printable;
use self::roster::Roster;
use crate::Error;
use crate::api::{LogEntry, ServerStatus};

/// A server takes some 100 MB while it is tried.
const TRIALS_AT_ONCE: usize = 8;
/// How much of a server's own output goes with the report of a failed trial.
const LAST_WORDS: usize = 20;

/// All that is to be served.
pub struct Declaration {
    pub servers: Vec<Server>,
    /// With their names.
    pub keys: Vec<(String, Key)>,
    pub session_secret: [u8; 16],
    pub default_server: Option<ServerName>,
}

/// How many tools a server has, or why it does not work.
pub type Trial = Result<usize, TrialFailure>;

pub struct TrialFailure {
    pub cause: String,
    /// The end of what the server printed.
    pub last_words: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Gateway,
    /// One server: its log goes to stderr, and its health is the health URL's.
    Adapter,
}

pub struct Fleet {
    setting: Setting,
    launcher: Launcher,
    orders: flume::Sender<Order>,
    roster: Mutex<Roster>,
    awaited: Mutex<Awaited>,
    instance_ended: Notify,
    trials: Semaphore,
}

/// Reports that someone is waiting for.
#[derive(Default)]
struct Awaited {
    applied: Option<oneshot::Sender<()>>,
    drained: Option<oneshot::Sender<()>>,
    trials: HashMap<u64, oneshot::Sender<Result<usize, String>>>,
    last_trial: u64,
}

impl Fleet {
    pub fn start(link: ControlEnd, launcher: Launcher, setting: Setting) -> Arc<Self> {
        let fleet = Arc::new(Self {
            setting,
            launcher,
            orders: link.orders,
            roster: Mutex::default(),
            awaited: Mutex::default(),
            instance_ended: Notify::new(),
            trials: Semaphore::new(TRIALS_AT_ONCE),
        });
        let listener = Arc::clone(&fleet);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Ok(report) = link.reports.recv_async() => listener.hear(report),
                    Ok(line) = link.logs.recv_async() => listener.log(&line),
                    else => return,
                }
                tokio::task::consume_budget().await;
            }
        });
        fleet
    }

    /// Returns once every worker serves by `declared`. Call it from one task at a time.
    pub async fn publish(&self, declared: &Declaration) -> Result<(), Error> {
        let can_confine = self.launcher.mechanism().is_some() || self.setting == Setting::Adapter;
        let snapshot = self.roster().adopt(declared, can_confine);
        self.ask(|awaited, reply| {
            awaited.applied = Some(reply);
            Order::Apply(Arc::new(snapshot))
        })
        .await
    }

    pub fn wake(&self, server: ServerName, caller: Caller) {
        self.order(Order::Wake(server, caller));
    }

    /// Gives calls in flight up to `limit`, and returns once every server's process is gone.
    pub async fn shut_down(&self, limit: Duration) -> Result<(), Error> {
        self.ask(|awaited, reply| {
            awaited.drained = Some(reply);
            Order::Drain(limit)
        })
        .await?;
        self.roster().close();
        self.wait_until(Roster::has_no_instances).await;
        Ok(())
    }

    pub(crate) async fn try_server(&self, name: &ServerName) -> Result<Trial, Error> {
        let _turn = self.trials.acquire().await;
        let before = self.roster().server(name)?.log.last_sequence();
        let outcome = self.ask(|awaited, reply| {
            awaited.last_trial += 1;
            awaited.trials.insert(awaited.last_trial, reply);
            Order::Try(awaited.last_trial, name.clone())
        });
        Ok(outcome.await?.map_err(|cause| {
            let said = self.logs(name, before).unwrap_or_default().into_iter();
            let mut last_words: Vec<_> = said
                .filter(|entry| entry.source != LogSource::Gateway)
                .map(|entry| entry.text)
                .collect();
            last_words.drain(..last_words.len().saturating_sub(LAST_WORDS));
            let cause = cause.strip_prefix(&format!("server `{name}` ")).unwrap_or(&cause);
            TrialFailure { cause: printable(cause), last_words }
        }))
    }

    pub(crate) fn note_trial(&self, name: &ServerName, definition: Digest, outcome: &Trial) {
        self.roster().note_trial(name, definition, outcome);
    }

    pub(crate) fn definition(&self, name: &ServerName) -> Result<Digest, Error> {
        Ok(self.roster().server(name)?.definition)
    }

    pub(crate) fn is_remote(&self, name: &ServerName) -> bool {
        self.roster().server(name).is_ok_and(|listed| listed.server.remote().is_some())
    }

    pub(crate) fn status(&self, base_url: &str) -> Vec<ServerStatus> {
        self.roster().status(base_url)
    }

    pub(crate) fn logs(&self, name: &ServerName, after: u64) -> Result<Vec<LogEntry>, Error> {
        Ok(self.roster().server(name)?.log.after(after))
    }

    fn hear(self: &Arc<Self>, report: Report) {
        match report {
            Report::Applied => answer(lock(&self.awaited).applied.take(), ()),
            Report::Drained => answer(lock(&self.awaited).drained.take(), ()),
            Report::Tried(number, outcome) => {
                answer(lock(&self.awaited).trials.remove(&number), outcome)
            }
            Report::Start { instance, server, caller } => {
                instance::start(self, instance, server, caller)
            }
            Report::Broken { instance, run } => self.roster().end_run(instance, run),
            Report::Reached(server, failure) => {
                self.roster().note_reach(&server, failure.as_deref())
            }
            Report::Stop(instance) => self.roster().stop(instance),
        }
    }

    fn log(&self, line: &LogLine) {
        let LogLine { server, instance, source, text, dropped } = line;
        let mut roster = self.roster();
        let Ok(server) = roster.server(server) else { return };
        let lost = (*dropped > 0).then(|| {
            (LogSource::Gateway, format!("{dropped} lines came too fast and were dropped"))
        });
        for (source, text) in
            lost.iter().map(|(source, text)| (*source, text)).chain([(*source, text)])
        {
            let entry = server.log.push(instance.to_string(), source, text);
            if self.setting == Setting::Adapter {
                tracing::info!("{source}: {}", entry.text);
            }
        }
    }

    /// Sends the order that `prepare` makes, and waits for the report that it arranged to get.
    async fn ask<T>(
        &self,
        prepare: impl FnOnce(&mut Awaited, oneshot::Sender<T>) -> Order,
    ) -> Result<T, Error> {
        let (reply, report) = oneshot::channel();
        let order = prepare(&mut lock(&self.awaited), reply);
        self.orders.send(order).map_err(|_| Error::DataPlaneGone)?;
        report.await.map_err(|_| Error::DataPlaneGone)
    }

    fn order(&self, order: Order) {
        // A data plane that is gone needs no news.
        let _ = self.orders.send(order);
    }

    /// Checks again whenever an instance ends.
    async fn wait_until(&self, holds: impl Fn(&Roster) -> bool) {
        loop {
            let ended = self.instance_ended.notified();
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

fn answer<T>(waiter: Option<oneshot::Sender<T>>, report: T) {
    // It may have stopped waiting.
    let _ = waiter.map(|waiter| waiter.send(report));
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
