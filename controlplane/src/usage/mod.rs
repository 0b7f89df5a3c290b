//! What the data planes count becomes metrics, stored usage, and the sums that quotas go by.

mod labels;
mod metrics;
mod rows;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tokio::time::timeout;
use toolquay_config::link::Order;
use toolquay_config::usage::{Account, Month, Spent, Usage, UsageSum};
use toolquay_config::{Edit, ServerName};

use self::labels::{Catalogues, Labels};
use self::metrics::Metrics;
use crate::api::{Page, PageQuery, UsageQuery, UsageRow};
use crate::fleet::{Amendment, Plane};
use crate::store::{StoredPlane, UsageFilter};
use crate::{ControlPlane, Error, lock};

/// What is reported within this time is stored together, unless a quota is spent.
const STORING_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Accounts {
    labels: Labels,
    metrics: Metrics,
    spent: HashMap<Account, Spent>,
    unstored: UsageSum,
    /// Those with a quota, whose sums data planes have not been sent.
    unsent: HashSet<Account>,
    /// By data plane's id: its last batch that was counted, and that was stored.
    counted: HashMap<String, u64>,
    stored: HashMap<String, u64>,
}

impl Accounts {
    pub fn new(month: Month, spent: Vec<(Account, u64)>, planes: &[StoredPlane]) -> Self {
        let spent = spent.into_iter().map(|(account, calls)| (account, Spent { month, calls }));
        let stored: HashMap<_, _> =
            planes.iter().map(|own| (own.introduction.id.clone(), own.last_batch)).collect();
        Self { spent: spent.collect(), counted: stored.clone(), stored, ..Self::default() }
    }

    /// Tells a data plane which of its batches it need not keep.
    pub fn greet(&self, plane: &Plane) {
        if let Some(number) = plane.id().and_then(|id| self.stored.get(id)) {
            plane.order(Order::Stored(*number));
        }
    }

    pub fn spent_edit(&self, account: Account) -> Option<Amendment> {
        let spent = *self.spent.get(&account)?;
        Some(Amendment::Edit(Edit::Spent(account, spent)))
    }

    /// Frees the labels of a server that is gone.
    pub fn forget(&mut self, server: &ServerName) {
        self.labels.forget(server);
        self.metrics.forget(server);
    }
}

impl ControlPlane {
    pub(crate) fn take_usage(&self, plane: &Plane, number: Option<u64>, mut usage: Usage) {
        let accounts = &mut *lock(&self.accounts);
        if let Some((id, number)) = plane.id().zip(number) {
            let counted = accounts.counted.entry(id.to_owned()).or_default();
            if number <= *counted {
                return;
            }
            *counted = number;
        }
        let mut catalogues = Catalogues::of(&self.fleet);
        for (series, tally) in &mut usage.tallies {
            accounts.labels.bound(series, tally, &mut catalogues);
            let more = Spent { month: series.month, calls: tally.begun };
            for account in series.accounts() {
                let spent = accounts.spent.entry(account.clone());
                let spent = *spent.and_modify(|own| *own = own.plus(more)).or_insert(more);
                let Some(quota) = self.fleet.quota_of(&account) else { continue };
                accounts.unsent.insert(account);
                if more.calls > 0 && spent.calls >= quota.into() {
                    self.has_spent_quota.notify_one();
                }
            }
        }
        accounts.metrics.add(&usage);
        usage.tallies.retain(|(series, _)| series.is_of_calls());
        accounts.unstored.add(Usage { denials: Vec::new(), ..usage });
        self.has_usage.notify_one();
    }

    pub(crate) async fn keep_usage(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            self.has_usage.notified().await;
            let stored = self.store_usage().await;
            if let Err(error) = &stored {
                self.has_usage.notify_one();
                if !was_failing {
                    tracing::warn!("usage is kept in memory until it can be stored: {error}");
                }
            }
            was_failing = stored.is_err();
            let _ = timeout(STORING_PAUSE, self.has_spent_quota.notified()).await;
        }
    }

    pub(crate) async fn store_usage(&self) -> Result<(), Error> {
        let _alone = self.storing_usage.lock().await;
        let (usage, batches, sums) = {
            let accounts = &mut *lock(&self.accounts);
            let mut batches = accounts.counted.clone();
            batches.retain(|id, number| accounts.stored.get(id) != Some(number));
            let unsent = std::mem::take(&mut accounts.unsent).into_iter();
            let sums = unsent.filter_map(|account| accounts.spent_edit(account)).collect();
            (accounts.unstored.take(), batches, sums)
        };
        self.fleet.announce(sums);
        if usage.is_empty() && batches.is_empty() {
            return Ok(());
        }
        let numbers = batches.iter().map(|(id, number)| (id.as_str(), *number));
        let stored = self.store.add_usage(&usage, numbers).await;
        let accounts = &mut *lock(&self.accounts);
        stored.inspect_err(|_| accounts.unstored.add(usage))?;
        accounts.stored.extend(batches);
        self.fleet.planes().iter().for_each(|plane| accounts.greet(plane));
        Ok(())
    }

    /// It includes every call that has begun.
    pub async fn usage(
        &self,
        query: &UsageQuery,
        page: &PageQuery,
    ) -> Result<Page<UsageRow>, Error> {
        let month = query.month.as_deref().map(str::parse).transpose().map_err(Error::Invalid)?;
        let read = |text| serde_json::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok();
        let after = page.after.as_ref().map(|text| read(text).ok_or_else(PageQuery::bad_cursor));
        let filter = UsageFilter {
            month: month.unwrap_or_else(|| Month::of(SystemTime::now())),
            server: query.server.as_ref(),
            key: query.key.as_deref(),
            after: after.transpose()?,
        };
        if filter.after.is_none() {
            self.fleet.gather_usage().await;
            // What cannot be stored is read from memory.
            let _ = self.store_usage().await;
        }
        let rows = self.usage_rows(filter, page.limit()? + 1).await?;
        page.of(rows, |row| {
            URL_SAFE_NO_PAD.encode(serde_json::json!(rows::cursor_of(row)).to_string())
        })
    }

    /// In the OpenMetrics text format.
    pub async fn metrics(&self) -> String {
        self.fleet.gather_usage().await;
        let metrics = lock(&self.accounts).metrics.clone();
        metrics.encode(self.fleet.census())
    }
}
