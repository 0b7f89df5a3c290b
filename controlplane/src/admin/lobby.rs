//! Connections that have yet to show a token. There is always room for one more, so those that say
//! nothing cannot keep an operator out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::lock;

const SEATS: usize = 1024;

#[derive(Default)]
pub(super) struct Lobby {
    arrivals: u64,
    taken: Taken,
}

/// Oldest first.
type Taken = Arc<Mutex<BTreeMap<u64, Arc<Notify>>>>;

pub(super) struct Seat {
    number: u64,
    taken: Taken,
}

impl Lobby {
    /// Also returns what tells the connection to close, when a newer one needs its seat.
    pub fn enter(&mut self) -> (Seat, Arc<Notify>) {
        let mut taken = lock(&self.taken);
        if taken.len() >= SEATS
            && let Some((_, oldest)) = taken.pop_first()
        {
            oldest.notify_one();
        }
        self.arrivals += 1;
        let eviction = Arc::clone(taken.entry(self.arrivals).or_default());
        (Seat { number: self.arrivals, taken: Arc::clone(&self.taken) }, eviction)
    }
}

impl Seat {
    /// From now on its connection is not closed to make room.
    pub fn leave(&self) {
        lock(&self.taken).remove(&self.number);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}
