//! Bounds on memory that many holders on one thread share.

use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone)]
pub struct Budget {
    free: Rc<Cell<usize>>,
    /// Each holder may have this much without counting.
    exempt: usize,
}

impl Budget {
    pub fn new(bytes: usize, exempt: usize) -> Self {
        Self { free: Rc::new(Cell::new(bytes)), exempt }
    }

    pub fn lease(&self) -> Lease {
        Lease { budget: self.clone(), held: 0 }
    }
}

/// One holder's share of a budget, returned on drop.
pub struct Lease {
    budget: Budget,
    held: usize,
}

impl Lease {
    /// Accounts for holding `bytes` from now on. False, with nothing changed, if there is no room.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let wanted = bytes.saturating_sub(self.budget.exempt);
        let Some(free) = (self.budget.free.get() + self.held).checked_sub(wanted) else {
            return false;
        };
        self.budget.free.set(free);
        self.held = wanted;
        true
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// One instance's part of its worker's budget, so that no instance can take all of that.
pub(crate) struct Allotment([Budget; 2]);

/// A value that counts against an allotment for as long as it lives.
pub(crate) struct Held<T> {
    pub value: T,
    _leases: [Lease; 2],
}

impl Allotment {
    pub fn new(bytes: usize, of: &Budget) -> Self {
        Self([Budget::new(bytes, 0), of.clone()])
    }

    /// Makes the value only if there is room for its `bytes`.
    pub fn hold<T>(&self, bytes: usize, make: impl FnOnce() -> T) -> Option<Held<T>> {
        let mut leases = self.0.each_ref().map(Budget::lease);
        let has_room = leases.iter_mut().all(|lease| lease.resize(bytes));
        has_room.then(|| Held { value: make(), _leases: leases })
    }
}
