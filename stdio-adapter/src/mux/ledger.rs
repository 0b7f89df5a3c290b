//! What is remembered of sessions that no instance holds. Their sealed ids would otherwise be
//! good for ever.

use std::mem;
use std::time::Instant;

use foldhash::HashMap;

use super::SessionId;

/// At least this many of each kind are remembered. An older id works again, for its own caller,
/// which grants nothing that `initialize` would not.
const REMEMBERED: usize = 16_384;

#[derive(Default)]
pub(super) struct Ledger {
    /// Apart, so that a flood of silent sessions cannot bring back one that was ended.
    ended: Recent,
    silent: Recent,
}

/// The newest entries, each with the time from which its session is over.
#[derive(Default)]
struct Recent([HashMap<SessionId, Instant>; 2]);

impl Recent {
    fn insert(&mut self, id: SessionId, end: Instant) {
        let [newer, older] = &mut self.0;
        if newer.len() == REMEMBERED {
            *older = mem::take(newer);
        }
        newer.insert(id, end);
    }

    fn get(&self, id: SessionId) -> Option<Instant> {
        self.0.iter().find_map(|entries| entries.get(&id).copied())
    }
}

impl Ledger {
    pub fn note_end(&mut self, id: SessionId, now: Instant) {
        self.ended.insert(id, now);
    }

    pub fn note_silence(&mut self, id: SessionId, expiry: Instant) {
        self.silent.insert(id, expiry);
    }

    pub fn note_return(&mut self, id: SessionId) {
        for entries in &mut self.silent.0 {
            entries.remove(&id);
        }
    }

    pub fn is_over(&self, id: SessionId, now: Instant) -> bool {
        self.ended.get(id).is_some() || self.silent.get(id).is_some_and(|expiry| expiry <= now)
    }
}
