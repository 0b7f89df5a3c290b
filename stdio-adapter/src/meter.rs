//! Times one request, however it ends.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use toolquay_config::usage::{Outcome, Tally};

/// Adds to its tally when it is dropped.
pub struct Meter {
    tally: Rc<RefCell<Tally>>,
    began: Instant,
    outcome: Cell<Outcome>,
    on_end: Option<Box<dyn FnOnce(Outcome)>>,
}

impl Meter {
    #[inline]
    pub fn new(tally: Rc<RefCell<Tally>>, began: Instant) -> Self {
        Self { tally, began, outcome: Cell::new(Outcome::Result), on_end: None }
    }

    pub fn on_end(&mut self, then: impl FnOnce(Outcome) + 'static) {
        self.on_end = Some(Box::new(then));
    }

    /// For any end but a result.
    pub fn note(&self, outcome: Outcome) {
        self.outcome.set(outcome);
    }
}

impl Drop for Meter {
    #[inline]
    fn drop(&mut self) {
        self.tally.borrow_mut().note_end(self.outcome.get(), self.began.elapsed());
        if let Some(then) = self.on_end.take() {
            then(self.outcome.get());
        }
    }
}
