//! The data planes that the control plane feeds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};
use toolquay_config::link::{Chore, ControlEnd, Introduction, Order, Question, Report, Ticket};
use toolquay_config::usage::Usage;
use toolquay_config::{Edit, random_bytes};
use toolquay_link::Joined;

use super::roster::InstanceKey;
use super::{Fleet, instance};
use crate::{Error, lock};

/// A data plane in another process that takes longer to confirm a change is dropped.
const CONFIRMATION_LIMIT: Duration = Duration::from_secs(10);
/// How long a restarted control plane holds changes back for the data planes that it had.
const RETURN_LIMIT: Duration = Duration::from_secs(3);
/// The run of the data plane in this process.
pub(super) const OWN: u64 = 0;

/// What the control plane does beyond running instances. `adapt` has none.
pub(crate) trait Overseer: Send + Sync {
    fn joined(self: Arc<Self>, plane: &Arc<Plane>);
    fn left(self: Arc<Self>, plane: &Arc<Plane>);
    fn used(&self, plane: &Arc<Plane>, number: Option<u64>, usage: Usage);
    fn asked(self: Arc<Self>, plane: &Arc<Plane>, ticket: Ticket, question: Question);
}

/// One data plane, for as long as one link lasts.
pub(crate) struct Plane {
    /// `None` for the one in this process.
    pub introduction: Option<Introduction>,
    pub is_local: bool,
    orders: flume::Sender<Order>,
    progress: watch::Sender<Progress>,
    chores: Mutex<HashMap<u64, oneshot::Sender<Result<usize, String>>>>,
    dismissed: Notify,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Progress {
    New,
    Applied(u64),
    Gone,
}

impl Plane {
    pub(super) fn new(
        introduction: Option<Introduction>,
        is_local: bool,
        end: &ControlEnd,
    ) -> Arc<Self> {
        Arc::new(Self {
            introduction,
            is_local,
            orders: end.orders.clone(),
            progress: watch::Sender::new(Progress::New),
            chores: Mutex::default(),
            dismissed: Notify::new(),
        })
    }

    pub(super) fn run(&self) -> u64 {
        self.introduction.as_ref().map_or(OWN, |own| own.run)
    }

    pub fn id(&self) -> Option<&str> {
        self.introduction.as_ref().map(|own| own.id.as_str())
    }

    /// The last that it has confirmed.
    pub fn version(&self) -> Option<u64> {
        if let Progress::Applied(version) = *self.progress.borrow() { Some(version) } else { None }
    }

    pub fn order(&self, order: Order) {
        // A data plane that is gone needs no news.
        let _ = self.orders.send(order);
    }

    pub(super) async fn chore(&self, chore: Chore) -> Result<Result<usize, String>, Error> {
        // Random, since an answer may be to the last run of the control plane.
        let (number, (sender, done)) = (u64::from_ne_bytes(random_bytes()), oneshot::channel());
        lock(&self.chores).retain(|_, own| !own.is_closed());
        lock(&self.chores).insert(number, sender);
        self.order(Order::Chore(number, chore));
        tokio::select! {
            Ok(outcome) = done => Ok(outcome),
            () = self.reach(Progress::Gone) => Err(Error::DataPlaneGone),
        }
    }

    /// For a chore that takes no time, from a data plane that may hang.
    pub(super) async fn brief_chore(&self, chore: Chore) -> Option<usize> {
        timeout(RETURN_LIMIT, self.chore(chore)).await.ok()?.ok()?.ok()
    }

    async fn confirm(&self, version: u64) {
        let applied = self.reach(Progress::Applied(version));
        let Some(id) = self.id() else { return applied.await };
        // A whole snapshot may take longer, and would only be sent again.
        if timeout(CONFIRMATION_LIMIT, applied).await.is_err() && self.version().is_some() {
            tracing::warn!("data plane {id} does not confirm changes, and is dropped");
            self.dismissed.notify_one();
            self.reach(Progress::Gone).await;
        }
    }

    async fn reach(&self, wanted: Progress) {
        let _ = self.progress.subscribe().wait_for(|progress| *progress >= wanted).await;
    }
}

impl Fleet {
    /// Gives a data plane in another process all that is published, and every change from now on.
    pub fn admit(self: &Arc<Self>, Joined { introduction, is_local, end }: Joined) {
        let plane = Plane::new(Some(introduction), is_local, &end);
        let mut roster = self.roster();
        plane.order(Order::Apply(Arc::new(roster.published.whole())));
        // Its last link may have died unnoticed.
        let earlier = roster.planes.extract_if(.., |_, own| own.id() == plane.id());
        earlier.for_each(|(_, own)| own.dismissed.notify_one());
        roster.planes.insert(plane.run(), Arc::clone(&plane));
        drop(roster);
        self.changed.notify_waiters();
        self.overseer().into_iter().for_each(|own| own.joined(&plane));
        tokio::spawn(Arc::clone(self).listen_to(plane, end));
    }

    /// For a while, no change counts as in force until these have joined and have it too.
    pub(crate) fn expect_planes(&self, ids: Vec<String>) {
        let _ = self.absentees.set((ids, Instant::now() + RETURN_LIMIT));
    }

    pub(crate) fn planes(&self) -> Vec<Arc<Plane>> {
        self.roster().planes.values().cloned().collect()
    }

    /// Returns once every data plane serves by this version or a later one.
    pub(super) async fn confirm(&self, version: u64) {
        if let Some((ids, deadline)) = self.absentees.get() {
            let are_back = self.wait_until(|roster| {
                ids.iter().all(|id| roster.planes.values().any(|own| own.id() == Some(id)))
            });
            let _ = timeout_at(*deadline, are_back).await;
        }
        let planes = self.planes();
        futures_util::future::join_all(planes.iter().map(|plane| plane.confirm(version))).await;
    }

    /// Returns once the data planes have reported all that they have counted.
    pub(crate) async fn gather_usage(&self) {
        let planes = self.planes();
        futures_util::future::join_all(
            planes.iter().map(|own| own.brief_chore(Chore::ReportUsage)),
        )
        .await;
    }

    pub(super) async fn listen_to(self: Arc<Self>, plane: Arc<Plane>, end: ControlEnd) {
        loop {
            tokio::select! {
                report = end.reports.recv_async() => match report {
                    Ok(report) => self.hear(&plane, report),
                    Err(_) => break,
                },
                Ok(line) = end.logs.recv_async() => self.log(plane.run(), &line),
                () = plane.dismissed.notified() => break,
            }
            tokio::task::consume_budget().await;
        }
        self.roster().planes.retain(|_, own| !Arc::ptr_eq(own, &plane));
        plane.progress.send_replace(Progress::Gone);
        self.overseer().into_iter().for_each(|own| own.left(&plane));
    }

    fn hear(self: &Arc<Self>, plane: &Arc<Plane>, report: Report) {
        let key = |id| InstanceKey { run: plane.run(), id };
        match report {
            Report::Applied(version) => _ = plane.progress.send_replace(Progress::Applied(version)),
            Report::Done(number, outcome) => {
                // It may have stopped waiting.
                let _ = lock(&plane.chores).remove(&number).map(|own| own.send(outcome));
            }
            // It asks the next run of the control plane.
            Report::Start { .. } if plane.run() != OWN && self.roster().is_closed() => {}
            Report::Start { instance, server, caller } => {
                instance::start(self, key(instance), server, caller)
            }
            Report::Running(id, berth) => instance::adopt(self, key(id), &berth),
            Report::Stop(id) => self.stop(key(id)),
            Report::Reached(server, failure) => {
                self.roster().note_reach(&server, failure.as_deref())
            }
            Report::Remembered(remembered) => {
                let mut roster = self.roster();
                if roster.remember((*remembered).clone()) {
                    roster.send(vec![Edit::Remembered(remembered)], Some(plane.run()));
                    self.has_remembered.notify_one();
                }
            }
            Report::Used(number, usage) => {
                let _ = self.overseer().map(|own| own.used(plane, number, usage));
            }
            Report::Asked(ticket, question) => {
                let _ = self.overseer().map(|own| own.asked(plane, ticket, question));
            }
        }
    }
}
