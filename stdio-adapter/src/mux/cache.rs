//! Lists and resources as each caller last saw them: filtered, translated and ready to send.
//!
//! The cache lives with the instance, on the thread that reads the server's notifications. So an
//! entry is gone before any client hears of the change, and nothing is locked.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use toolquay_config::Caller;
use toolquay_protocol::caching::{self, Subject};
use toolquay_protocol::list::Page;
use toolquay_protocol::{Era, Hello, Id, Kind, Message, Method, Splice, render};

use super::calls::{Call, Stage};
use super::{Event, Multiplexer, Outputs, Profile, ScopeSet};
use crate::memory::{Allotment, Held};

const MAX_INSTANCE_BYTES: usize = 16 << 20;
const MAX_ENTRY_BYTES: usize = 2 << 20;
const MAX_ITEM_BYTES: usize = 4096;
/// About what an entry takes beside its key and reply.
const OVERHEAD_BYTES: usize = 512;
const LONGEST_HINT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    caller: Caller,
    scopes: Option<ScopeSet>,
    hello: Hello,
    /// A hash of all that a stateless client declares, which is more than `hello` holds.
    declared: u64,
    method: Method,
    item: Box<[u8]>,
}

pub(super) struct Cache {
    entries: HashMap<Key, Held<Entry>>,
    /// The call that is fetching each.
    fills: HashMap<Key, u64>,
    room: Allotment,
}

pub(super) struct Entry {
    /// `None` notes that the result cannot be kept, so that identical calls need not wait in line.
    reply: Option<Message<'static>>,
    until: Instant,
    /// When the server's own hint runs out.
    hinted_until: Instant,
}

/// The part of a call that fetches an entry.
pub(super) struct Fill {
    key: Key,
    followers: Vec<u64>,
}

impl Cache {
    pub fn new(profile: &Profile) -> Self {
        let room = Allotment::new(MAX_INSTANCE_BYTES, &profile.cache);
        Self { entries: HashMap::default(), fills: HashMap::default(), room }
    }

    /// A fetch that is under way is forgotten too: its result may be from before the change.
    pub fn forget(&mut self, chosen: impl Fn(Method) -> bool) {
        self.entries.retain(|key, _| !chosen(key.method));
        self.fills.retain(|key, _| !chosen(key.method));
    }

    /// The cursor or URI that `fill` fetches, unless what it leads to has changed meanwhile.
    pub fn current_item<'a>(&self, number: u64, fill: &'a Fill) -> Option<&'a [u8]> {
        (self.fills.get(&fill.key) == Some(&number)).then_some(&fill.key.item)
    }

    pub fn clear(&mut self) {
        self.forget(|_| true);
    }

    pub fn expire(&mut self, now: Instant) {
        self.entries.retain(|_, entry| now < entry.value.until);
        self.entries.shrink_to(2 * self.entries.len());
    }

    /// Makes room if need be, by dropping the half of the entries that would expire first.
    fn store(&mut self, key: Key, entry: Entry) {
        self.entries.remove(&key);
        let reply_bytes = entry.reply.as_ref().map_or(0, |reply| reply.bytes().len());
        let bytes = OVERHEAD_BYTES + key.item.len() + reply_bytes;
        if self.room.hold(bytes, || ()).is_none() {
            let mut times: Vec<_> = self.entries.values().map(|entry| entry.value.until).collect();
            times.sort_unstable();
            times.get(times.len() / 2).into_iter().for_each(|median| self.expire(*median));
        }
        self.entries.extend(self.room.hold(bytes, || entry).map(|entry| (key, entry)));
    }
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub fn clear_cache(&mut self) {
        self.cache.clear();
    }

    pub fn has_cached(&self) -> bool {
        !self.cache.entries.is_empty()
    }

    fn cache_key(&self, call: &Call<A>, request: &Message) -> Option<Key> {
        // Only a stateless server can say how long a resource stays fresh.
        let is_off = self.profile.cache_lifetime.is_zero()
            || (call.method == Method::ReadResource && self.spoken == Era::Legacy)
            || call.story().is_some_and(|story| story.round.count > 0);
        let subject =
            Subject::of(request).filter(|own| !is_off && own.item.len() <= MAX_ITEM_BYTES)?;
        Some(Key {
            caller: call.client.caller,
            scopes: call.client.scopes,
            hello: call.client.hello,
            declared: self.cache.entries.hasher().hash_one(subject.capabilities),
            method: call.method,
            item: subject.item.into(),
        })
    }

    pub(super) fn answer_from_cache(
        &self,
        call: &Call<A>,
        request: &Message,
        out: &mut impl Outputs<A>,
    ) -> bool {
        let entry = self.cache_key(call, request).and_then(|key| self.cache.entries.get(&key));
        let now = out.clock();
        let Some((Entry { reply: Some(reply), hinted_until, .. }, asker)) =
            entry.map(|entry| &entry.value).filter(|entry| now < entry.until).zip(call.asker())
        else {
            return false;
        };
        let left = hinted_until.saturating_duration_since(now).as_millis();
        let left = Id::from(u64::try_from(left).unwrap_or_default());
        out.deliver(
            asker.recipient.address,
            Event::Result(caching::reuse(reply, &asker.id, &left)),
        );
        true
    }

    /// Returns whether the call can wait for an identical one. If not, it may fill the cache.
    pub(super) fn follow(&mut self, number: u64, call: &mut Call<A>, request: &Message) -> bool {
        let Some(key) = self.cache_key(call, request) else { return false };
        let is_futile =
            self.cache.entries.get(&key).is_some_and(|entry| entry.value.reply.is_none());
        let leader = self.cache.fills.get(&key).and_then(|leader| self.calls.get_mut(leader));
        match leader.and_then(|leader| leader.story_mut().fill.as_mut()) {
            Some(_) if is_futile => return false,
            Some(fill) => fill.followers.push(number),
            None => {
                self.cache.fills.insert(key.clone(), number);
                call.story_mut().fill = Some(Fill { key, followers: Vec::new() });
                return false;
            }
        }
        true
    }

    /// The entry for a reply. `translated` is what its client was sent.
    pub(super) fn cacheable(
        &self,
        method: Method,
        reply: &Message,
        translated: &Splice,
        now: Instant,
    ) -> Entry {
        let hint = caching::hinted_lifetime(reply).min(LONGEST_HINT);
        let lifetime = match method {
            _ if reply.kind() != Kind::Result || translated.size() > MAX_ENTRY_BYTES => {
                Duration::ZERO
            }
            Method::List(listing) if Page::parse(listing, reply).is_err() => Duration::ZERO,
            // SDKs say zero unless they are told otherwise, so that is no hint against a list.
            Method::List(_) if hint.is_zero() => self.profile.cache_lifetime,
            Method::List(_) => hint.min(self.profile.cache_lifetime),
            _ => hint,
        };
        let reply =
            (!lifetime.is_zero()).then(|| render::parsed(translated.to_vec()).ok()).flatten();
        let lifetime = if reply.is_some() { lifetime } else { self.profile.cache_lifetime };
        Entry { reply, until: now + lifetime, hinted_until: now + hint }
    }

    /// Stores what a call has fetched, if anything, and lets its followers look again.
    pub(super) fn end_fill(&mut self, number: u64, call: &mut Call<A>, entry: Option<Entry>) {
        let fill = call.story().is_some().then(|| call.story_mut().fill.take()).flatten();
        let Some(Fill { key, followers }) = fill else { return };
        if self.cache.fills.get(&key) == Some(&number) {
            self.cache.fills.remove(&key);
            entry.into_iter().for_each(|entry| self.cache.store(key.clone(), entry));
        }
        for number in followers {
            if self.calls.get(&number).is_some_and(|call| call.stage == Stage::Following)
                && let Some(follower) = self.calls.remove(&number)
            {
                self.enqueue(number, follower);
            }
        }
    }
}
