//! Bounds the memory that one worker holds for large requests and unsent replies, and keeps
//! their validation off the worker.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

use toolquay_protocol::{Message, Rejected};

use crate::runtime;

/// A connection may hold this much without counting, so small calls work whatever large ones do.
pub const SMALL_BYTES: usize = 64 << 10;
/// Validating this much takes a few hundred microseconds at worst.
pub const LARGE_BYTES: usize = 256 << 10;

/// The bytes that are still free.
#[derive(Clone)]
pub struct Budget(Rc<Cell<usize>>);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Rc::new(Cell::new(bytes)))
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
        let wanted = bytes.saturating_sub(SMALL_BYTES);
        let Some(free) = (self.budget.0.get() + self.held).checked_sub(wanted) else {
            return false;
        };
        self.budget.0.set(free);
        self.held = wanted;
        true
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Does work that grows with `bytes`, on a helper thread if they are many.
pub async fn process<T: Send + 'static>(
    bytes: Vec<u8>,
    work: impl FnOnce(Vec<u8>) -> T + Send + 'static,
) -> T {
    if bytes.len() < LARGE_BYTES {
        work(bytes)
    } else {
        runtime::offload(move || work(bytes)).await
    }
}

pub async fn parse_owned(
    bytes: Vec<u8>,
    max_depth: Option<usize>,
) -> Result<Message<'static>, Rejected<'static>> {
    process(bytes, move |bytes| Message::parse(Cow::Owned(bytes), max_depth)).await
}
