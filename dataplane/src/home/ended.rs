//! Sessions that their clients have ended, whose sealed ids would otherwise still be good.

use std::collections::VecDeque;

use foldhash::HashSet;
use toolquay_stdio_adapter::SessionId;

/// An older id works again, for its own caller. That grants nothing that `initialize` would not.
const REMEMBERED: usize = 16_384;

#[derive(Default)]
pub struct EndedSessions {
    ids: HashSet<SessionId>,
    oldest_first: VecDeque<SessionId>,
}

impl EndedSessions {
    pub fn contains(&self, id: SessionId) -> bool {
        self.ids.contains(&id)
    }

    pub fn insert(&mut self, id: SessionId) {
        if self.oldest_first.len() == REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ids.remove(&oldest);
        }
        self.ids.insert(id);
        self.oldest_first.push_back(id);
    }
}
