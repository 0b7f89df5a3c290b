//! What a server has said of itself, kept so that it need not be woken to say it again.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toolquay_protocol::list::Listing;
use toolquay_protocol::{ClientCapabilities, Era};

use crate::Caller;

/// For one server. Past either, the oldest go.
const MAX_BYTES: usize = 16 << 20;
const MAX_ENTRIES: usize = 1024;

/// One process's own replies, unfiltered. It is cheap to clone, and it is stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recollection {
    pub era: Era,
    /// The reply to the handshake.
    pub greeting: Arc<str>,
    pub pages: Vec<ListPage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListPage {
    pub listing: Listing,
    /// `None` for the first.
    pub cursor: Option<Arc<str>>,
    pub reply: Arc<str>,
}

impl Recollection {
    pub fn page(&self, listing: Listing, cursor: Option<&str>) -> Option<&ListPage> {
        self.pages.iter().find(|page| page.listing == listing && page.cursor.as_deref() == cursor)
    }

    pub fn forget(&mut self, listing: Listing) {
        self.pages.retain(|page| page.listing != listing);
    }

    pub fn bytes(&self) -> usize {
        self.greeting.len() + self.pages.iter().map(|page| page.reply.len()).sum::<usize>()
    }

    /// Whether both hold the same replies, in whatever order they were asked for.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.greeting == other.greeting
            && self.pages.len() == other.pages.len()
            && self.pages.iter().all(|page| other.pages.contains(page))
    }
}

/// To whom a server said it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Audience {
    /// [`Caller::Anonymous`] stands for all who share an instance.
    pub caller: Caller,
    /// What the server was told of its client.
    pub capabilities: ClientCapabilities,
}

/// All that is kept of one definition of a server, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recollections {
    entries: VecDeque<(Audience, Recollection)>,
    /// Callers whose home folders were written under an earlier definition.
    pub veterans: Vec<Caller>,
}

impl Recollections {
    pub fn iter(&self) -> impl Iterator<Item = &(Audience, Recollection)> {
        self.entries.iter()
    }

    pub fn get(&self, audience: Audience) -> Option<&Recollection> {
        self.entries.iter().find(|(own, _)| *own == audience).map(|(_, kept)| kept)
    }

    /// Returns the audiences that were dropped to make room.
    pub fn insert(&mut self, audience: Audience, recollection: Recollection) -> Vec<Audience> {
        self.entries.retain(|(own, _)| *own != audience);
        self.entries.push_back((audience, recollection));
        let mut bytes: usize = self.entries.iter().map(|(_, kept)| kept.bytes()).sum();
        let mut dropped = Vec::new();
        while (bytes > MAX_BYTES || self.entries.len() > MAX_ENTRIES)
            && let Some(oldest) =
                self.entries.iter().position(|(own, _)| own.caller != Caller::Gateway)
            && let Some((audience, kept)) = self.entries.remove(oldest)
        {
            bytes -= kept.bytes();
            dropped.push(audience);
        }
        dropped
    }

    /// What `caller` was told or else, if `is_like_trial`, what the gateway's own trial was.
    pub fn find(
        &self,
        caller: Caller,
        capabilities: ClientCapabilities,
        is_like_trial: impl FnOnce() -> bool,
    ) -> Option<Recollection> {
        self.get(Audience { caller, capabilities }).cloned().or_else(|| {
            let mut borrowed = self.of_trials(capabilities).filter(|_| is_like_trial())?.clone();
            // Resources are a server's data, and this caller may have some that the trial lacked.
            if self.veterans.contains(&caller) || self.iter().any(|(own, _)| own.caller == caller) {
                borrowed.forget(Listing::Resources);
            }
            Some(borrowed)
        })
    }

    /// A server that said the same to a client with no capabilities and to one with all of them
    /// is taken to say it to any.
    fn of_trials(&self, capabilities: ClientCapabilities) -> Option<&Recollection> {
        self.get(Audience { caller: Caller::Gateway, capabilities }).or_else(|| {
            let mut trials = self.iter().filter(|(own, _)| own.caller == Caller::Gateway);
            let ((_, one), (_, other)) = (trials.next()?, trials.next()?);
            one.agrees_with(other).then_some(one)
        })
    }
}
