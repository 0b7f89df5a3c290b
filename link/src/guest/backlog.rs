//! Usage that the control plane has not yet stored. Each batch has a number, and is sent until
//! that is acknowledged.

use std::collections::VecDeque;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use toolquay_config::link::Report;
use toolquay_config::usage::{Spent, Usage, UsageSum};
use toolquay_config::{Edit, Snapshot};

/// Past this the control plane has them, and only cannot store them.
const MAX_SENT: usize = 1024;

/// As it is kept on disk.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Unstored {
    sent: VecDeque<(u64, Usage)>,
    unsent: Usage,
}

impl Unstored {
    pub fn is_empty(&self) -> bool {
        self.sent.is_empty() && self.unsent.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    sent: VecDeque<(u64, Usage)>,
    unsent: UsageSum,
    last_number: u64,
}

impl Backlog {
    pub fn restore(Unstored { sent, unsent }: Unstored) -> Self {
        let last_number = sent.back().map_or(0, |(number, _)| *number);
        let mut backlog = Self { sent, unsent: UsageSum::default(), last_number };
        backlog.add(unsent);
        backlog
    }

    pub fn unstored(&self) -> Unstored {
        Unstored { sent: self.sent.clone(), unsent: self.unsent.to_usage() }
    }

    pub fn add(&mut self, usage: Usage) {
        self.unsent.add(usage);
    }

    /// Numbers all that has been added. The time keeps numbers rising from one run to the next.
    pub fn next_batch(&mut self, now: SystemTime) -> Option<Report> {
        let usage = Some(self.unsent.take()).filter(|usage| !usage.is_empty())?;
        let millis = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        self.last_number = (self.last_number + 1).max(millis.try_into().unwrap_or_default());
        self.sent.drain(..(self.sent.len() + 1).saturating_sub(MAX_SENT));
        self.sent.push_back((self.last_number, usage.clone()));
        Some(Report::Used(Some(self.last_number), usage))
    }

    pub fn unacknowledged(&self) -> impl Iterator<Item = Report> {
        self.sent.iter().map(|(number, usage)| Report::Used(Some(*number), usage.clone()))
    }

    pub fn acknowledge(&mut self, number: u64) {
        self.sent.retain(|(own, _)| *own > number);
        self.last_number = self.last_number.max(number);
    }

    /// Counts it against the quotas in a snapshot that was stored without it.
    pub fn charge(&self, snapshot: &mut Snapshot) {
        let unsent = self.unsent.to_usage();
        let all = self.sent.iter().map(|(_, usage)| usage).chain([&unsent]);
        for (series, tally) in all.flat_map(|usage| &usage.tallies) {
            let more = Spent { month: series.month, calls: tally.begun };
            for account in series.accounts() {
                let spent = snapshot.spent(&account).map_or(more, |own| own.plus(more));
                snapshot.edit(Edit::Spent(account, spent));
            }
        }
    }
}
