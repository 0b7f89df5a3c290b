//! The calls of this month, for each server and key that has a quota.
//!
//! A key's servers may have different home workers, so a counter is an atomic. Only a call that
//! has a quota touches one.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use toolquay_config::Edit;
use toolquay_config::usage::{Account, Month, Spent};

/// The month takes the bits above these, so a new month's count is more than any older one.
const CALL_BITS: u32 = 44;
const CALLS: u64 = (1 << CALL_BITS) - 1;

#[derive(Clone, Default)]
pub struct Quotas(Arc<Mutex<HashMap<Account, Arc<Counter>>>>);

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Quotas {
    pub fn counter(&self, account: Account) -> Arc<Counter> {
        Arc::clone(self.table().entry(account).or_default())
    }

    pub fn apply(&self, edit: &Edit) {
        match edit {
            Edit::Spent(account, spent) => self.counter(account.clone()).raise(*spent),
            Edit::RemoveKey(id) => drop(self.table().remove(&Account::Key(*id))),
            Edit::RemoveRoute(name) => drop(self.table().remove(&Account::Server(name.clone()))),
            _ => {}
        }
    }

    fn table(&self) -> std::sync::MutexGuard<'_, HashMap<Account, Arc<Counter>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Counter {
    /// Counts a call, unless the quota is spent. Says how many are left.
    #[inline]
    pub fn take(&self, month: Month, quota: u32) -> Option<u64> {
        let mut left = 0;
        let counted = self.0.fetch_update(Relaxed, Relaxed, |packed| {
            let packed = packed.max(pack(Spent { month, calls: 0 }));
            left = u64::from(quota).checked_sub((packed & CALLS) + 1)?;
            Some(packed + 1)
        });
        counted.ok().map(|_| left)
    }

    pub fn give_back(&self) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |own| (own & CALLS > 0).then(|| own - 1));
    }

    /// The control plane's sum lags behind this data plane's own calls, and is ahead by others'.
    fn raise(&self, spent: Spent) {
        self.0.fetch_max(pack(spent), Relaxed);
    }
}

fn pack(Spent { month, calls }: Spent) -> u64 {
    u64::from(month.0) << CALL_BITS | calls.min(CALLS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_renewed_each_month_and_never_by_a_late_sum() {
        let (counter, [january, february]) = (Counter::default(), [24_324, 24_325].map(Month));
        counter.raise(Spent { month: january, calls: 1 });
        assert_eq!([(); 3].map(|()| counter.take(january, 3)), [Some(1), Some(0), None]);
        counter.raise(Spent { month: january, calls: 2 });
        assert_eq!(counter.take(january, 3), None);
        counter.give_back();
        assert_eq!(counter.take(january, 3), Some(0));

        assert_eq!(counter.take(february, 3), Some(2));
        counter.raise(Spent { month: january, calls: 9 });
        assert_eq!(counter.take(february, 3), Some(1));
    }
}
