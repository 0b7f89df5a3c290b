//! Stands between the workers and a control plane that comes and goes, so that they need not know.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use toolquay_config::link::{Answer, Berth, InstanceId, Launch, Order, Report};
use toolquay_config::{Caller, Change, Edit, ServerName};
use toolquay_stdio_adapter::shim::wire::{self, Instruction};

use super::Shelf;
use super::backlog::Backlog;

/// How long a call to a sleeping server waits for a control plane that is being restarted.
const START_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Deputy {
    workers: flume::Sender<Order>,
    shelf: Shelf,
    backlog: Backlog,
    /// Since it was last put on the shelf.
    is_backlog_changed: bool,
    has_shelved_usage: bool,
    is_joined: bool,
    starting: HashMap<InstanceId, (ServerName, Option<Caller>, Instant)>,
    /// With their lifelines.
    running: HashMap<InstanceId, (Berth, OwnedFd)>,
    /// Changes that the workers have yet to confirm, and how many of those no link waits for.
    applying: usize,
    stale: usize,
    version: u64,
}

impl Deputy {
    pub fn new(workers: flume::Sender<Order>, shelf: Shelf) -> Self {
        Self {
            workers,
            backlog: Backlog::restore(shelf.usage()),
            shelf,
            is_backlog_changed: false,
            has_shelved_usage: true,
            is_joined: false,
            starting: HashMap::new(),
            running: HashMap::new(),
            applying: 0,
            stale: 0,
            version: 0,
        }
    }

    /// Has the workers serve by the stored snapshot. Returns false if there is none.
    pub fn restore(&mut self) -> bool {
        let Some(mut snapshot) = self.shelf.snapshot() else { return false };
        self.backlog.charge(&mut snapshot);
        self.applying += 1;
        self.tell_workers(Order::Apply(Arc::new(snapshot.whole())));
        true
    }

    /// Returns what a control plane that has just been joined must hear first.
    pub fn join(&mut self) -> Vec<Report> {
        (self.is_joined, self.stale) = (true, self.applying);
        let running = self.running.iter().map(|(id, (own, _))| Report::Running(*id, own.clone()));
        let mut reports: Vec<_> = running.collect();
        reports.extend(self.starting.iter().map(|(id, (server, caller, _))| Report::Start {
            instance: *id,
            server: server.clone(),
            caller: *caller,
        }));
        reports.extend(self.backlog.unacknowledged());
        reports.extend(self.backlog.next_batch(SystemTime::now()));
        // On the shelf they must have their numbers before they are sent, or they could count twice.
        self.shelve_usage();
        reports
    }

    pub fn leave(&mut self) {
        (self.is_joined, self.is_backlog_changed) = (false, true);
    }

    pub fn take_order(&mut self, order: Order) {
        match order {
            Order::Stored(number) => {
                self.backlog.acknowledge(number);
                if self.has_shelved_usage {
                    self.shelve_usage();
                }
            }
            Order::Observe(id, observer) => {
                if let Some(((_, lifeline), socket)) = self.running.get(&id).zip(observer.socket) {
                    // If the shim is gone, the control plane sees the socket close.
                    let _ = wire::send(lifeline.as_fd(), &Instruction::Observe, &[socket.as_fd()]);
                }
            }
            Order::Apply(change) => {
                (self.applying, self.version) = (self.applying + 1, change.version);
                self.tell_workers(Order::Apply(Arc::clone(&change)));
                // The workers' confirmation is read only after this.
                self.shelf.keep(&change);
            }
            Order::Instance(id, launch) => {
                if let (Some(_), Launch::Started(berth, lifeline)) =
                    (self.starting.remove(&id), &launch)
                {
                    let copy = lifeline.socket.as_ref().and_then(|own| own.try_clone().ok());
                    self.running.extend(copy.map(|own| (id, (berth.clone(), own))));
                }
                self.tell_workers(Order::Instance(id, launch));
            }
            order => self.tell_workers(order),
        }
    }

    /// Returns what the control plane is to hear of it, if there is one.
    pub fn take_report(&mut self, report: Report) -> Option<Report> {
        match &report {
            Report::Applied(_) => {
                self.applying -= 1;
                if let Some(fewer) = self.stale.checked_sub(1) {
                    self.stale = fewer;
                    return None;
                }
            }
            Report::Start { instance, server, caller } => {
                self.starting.insert(*instance, (server.clone(), *caller, Instant::now()));
            }
            Report::Stop(id) => drop((self.starting.remove(id), self.running.remove(id))),
            Report::Remembered(own) => {
                let edits = vec![Edit::Remembered(own.clone())];
                self.shelf.keep(&Change { version: self.version, is_whole: false, edits });
            }
            Report::Asked(ticket, _) if !self.is_joined => {
                self.tell_workers(Order::Answer(*ticket, Answer::Unavailable))
            }
            _ => {}
        }
        let Report::Used(_, usage) = report else { return Some(report) };
        self.backlog.add(usage);
        self.is_backlog_changed = true;
        self.is_joined.then(|| self.backlog.next_batch(SystemTime::now())).flatten()
    }

    /// Call it a few times a second while there is no control plane.
    pub fn tick_alone(&mut self, now: Instant) {
        for (id, _) in self.starting.extract_if(|_, (.., since)| *since + START_PATIENCE <= now) {
            let cause = "is asleep, and cannot be started while the control plane is out of reach";
            let _ = self.workers.send(Order::Instance(id, Launch::Failed(cause.into())));
        }
        if self.is_backlog_changed {
            self.shelve_usage();
        }
    }

    pub fn shelve_usage(&mut self) {
        let unstored = self.backlog.unstored();
        // The control plane is told all the same, unless this process ends first.
        let is_kept = self.shelf.keep_usage(&unstored).is_ok();
        (self.is_backlog_changed, self.has_shelved_usage) =
            (false, !is_kept || !unstored.is_empty());
    }

    pub fn tell_workers(&self, order: Order) {
        // They run until the process ends.
        let _ = self.workers.send(order);
    }
}
