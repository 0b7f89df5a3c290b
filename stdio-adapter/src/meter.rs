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
    is_counted: Cell<bool>,
    on_end: Option<Box<dyn FnOnce(Outcome)>>,
}

impl Meter {
    #[inline]
    pub fn new(tally: Rc<RefCell<Tally>>, began: Instant) -> Self {
        let (outcome, is_counted) = (Cell::new(Outcome::Result), Cell::new(false));
        Self { tally, began, outcome, is_counted, on_end: None }
    }

    pub fn on_end(&mut self, then: impl FnOnce(Outcome) + 'static) {
        self.on_end = Some(Box::new(then));
    }

    /// The request has reached the server, so it counts however it ends.
    #[inline]
    pub fn count(&self) {
        self.tally.borrow_mut().begun += u64::from(!self.is_counted.replace(true));
    }

    /// For any end but a result.
    pub fn note(&self, outcome: Outcome) {
        self.outcome.set(outcome);
    }
}

impl Drop for Meter {
    #[inline]
    fn drop(&mut self) {
        match self.outcome.get() {
            Outcome::Result | Outcome::ToolError => self.count(),
            _ => self.tally.borrow_mut().unsent += u64::from(!self.is_counted.get()),
        }
        self.tally.borrow_mut().note_end(self.outcome.get(), self.began.elapsed());
        if let Some(then) = self.on_end.take() {
            then(self.outcome.get());
        }
    }
}
