//! The scopes of the tokens that have called lately. A multiplexer knows each set by a number.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;
use toolquay_config::Grant;
use toolquay_stdio_adapter::ScopeSet;

/// For each of the two generations. A set that has been dropped allows nothing.
const MAX_SETS: usize = 16_384;

/// Those used since the last turnover, and before it.
#[derive(Default)]
pub struct ScopeSets(RefCell<[HashMap<ScopeSet, Arc<Grant>>; 2]>);

impl ScopeSets {
    pub fn note(&self, set: ScopeSet, grant: &Arc<Grant>) {
        let [recent, older] = &mut *self.0.borrow_mut();
        if recent.len() >= MAX_SETS {
            *older = std::mem::take(recent);
        }
        recent.entry(set).or_insert_with(|| Arc::clone(grant));
    }

    pub fn get(&self, set: ScopeSet) -> Option<Arc<Grant>> {
        self.0.borrow().iter().find_map(|sets| sets.get(&set).cloned())
    }
}
