//! What an instance remembers of each client: its stream, log level and subscriptions.
//!
//! A session id vouches for itself, so forgetting a session loses only this state.

use std::borrow::Borrow;
use std::hash::Hash;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use serde_json::json;
use toolquay_config::link::Caller;
use toolquay_protocol::{ClientCapabilities, Code, Level, RpcError};

use super::calls::reply_error;
use super::{Client, Event, Multiplexer, Outputs, Served, SessionId};

const MAX_SESSIONS: usize = 32_768;
/// For each caller, so that one cannot use up another's.
const MAX_SUBSCRIPTIONS: usize = 4096;
/// Keyless clients are all one caller.
const MAX_SUBSCRIPTIONS_OF_SESSION: usize = 1024;
const MAX_URI_BYTES: usize = 4096;
/// How long a silent session is remembered, if it has set nothing and if it has.
const BLANK_LIFETIME: Duration = Duration::from_secs(30);
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Session<A> {
    pub caller: Caller,
    pub capabilities: ClientCapabilities,
    pub listener: Option<A>,
    pub level: Option<Level>,
    pub subscriptions: HashSet<Rc<str>>,
    pub last_seen: Instant,
}

pub(super) struct Sessions<A> {
    pub by_id: HashMap<SessionId, Session<A>>,
    /// How many sessions subscribe to each URI.
    subscribers: HashMap<Rc<str>, usize>,
    /// How many subscriptions each caller has.
    subscriptions: HashMap<Caller, usize>,
}

impl<A> Default for Sessions<A> {
    fn default() -> Self {
        Self {
            by_id: HashMap::default(),
            subscribers: HashMap::default(),
            subscriptions: HashMap::default(),
        }
    }
}

impl<A> Sessions<A> {
    pub fn awaits_updates(&self) -> bool {
        !self.subscribers.is_empty()
            && self
                .by_id
                .values()
                .any(|session| session.listener.is_some() && !session.subscriptions.is_empty())
    }

    /// Returns the URI if the subscription is new to this session.
    pub fn subscribe(&mut self, id: SessionId, uri: &str) -> Result<Option<Rc<str>>, RpcError> {
        let session =
            self.by_id.get_mut(&id).filter(|session| !session.subscriptions.contains(uri));
        let Some(session) = session else { return Ok(None) };
        if uri.len() > MAX_URI_BYTES {
            let text = format!("a URI to subscribe to may have at most {MAX_URI_BYTES} bytes");
            return Err(RpcError::new(Code::InvalidParams, text));
        }
        let held = self.subscriptions.entry(session.caller).or_default();
        if *held >= MAX_SUBSCRIPTIONS || session.subscriptions.len() >= MAX_SUBSCRIPTIONS_OF_SESSION
        {
            let text = format!(
                "a session may have {MAX_SUBSCRIPTIONS_OF_SESSION} subscriptions, and a caller {MAX_SUBSCRIPTIONS}"
            );
            return Err(RpcError::new(Code::Busy, text));
        }
        *held += 1;
        let entry = self.subscribers.entry(uri.into());
        let uri = Rc::clone(entry.key());
        *entry.or_default() += 1;
        session.subscriptions.insert(Rc::clone(&uri));
        Ok(Some(uri))
    }

    /// Returns whether this was the URI's last subscriber.
    pub fn unsubscribe(&mut self, id: SessionId, uri: &str) -> bool {
        let Some(session) = self.by_id.get_mut(&id) else { return false };
        let caller = session.caller;
        session.subscriptions.remove(uri) && self.release(caller, uri)
    }

    fn release(&mut self, caller: Caller, uri: &str) -> bool {
        count_down(&mut self.subscriptions, &caller);
        count_down(&mut self.subscribers, uri)
    }
}

/// Returns whether the count has reached zero.
fn count_down<K: Borrow<Q> + Hash + Eq, Q: Hash + Eq + ?Sized>(
    counts: &mut HashMap<K, usize>,
    key: &Q,
) -> bool {
    let Some(count) = counts.get_mut(key) else { return false };
    *count -= 1;
    *count == 0 && counts.remove(key).is_some()
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub fn has_sessions(&self) -> bool {
        !self.sessions.by_id.is_empty()
    }

    pub fn has_listeners(&self) -> bool {
        self.sessions.by_id.values().any(|session| session.listener.is_some())
    }

    /// Notes that a session is active. Returns false if it must [`join`](Self::join) first.
    pub fn touch(&mut self, session: SessionId, now: Instant) -> bool {
        self.sessions.by_id.get_mut(&session).map(|session| session.last_seen = now).is_some()
    }

    pub fn join(
        &mut self,
        client: &Client,
        now: Instant,
        out: &mut impl Outputs<A>,
    ) -> Result<(), RpcError> {
        if self.sessions.by_id.len() >= MAX_SESSIONS {
            let mut counts = HashMap::<_, usize>::default();
            self.sessions
                .by_id
                .values()
                .for_each(|session| *counts.entry(session.caller).or_default() += 1);
            let largest = counts.into_iter().max_by_key(|(_, count)| *count);
            self.forget_older_half(
                |session| Some(session.caller) == largest.map(|(caller, _)| caller),
                out,
            );
        }
        if self.sessions.by_id.len() >= MAX_SESSIONS {
            return Err(self.error(Code::Busy, "has too many sessions; try again later", false));
        }
        let session = Session {
            caller: client.caller,
            capabilities: client.hello.capabilities,
            listener: None,
            level: None,
            subscriptions: HashSet::default(),
            last_seen: now,
        };
        self.sessions.by_id.insert(client.session, session);
        Ok(())
    }

    /// Ends a session: its stream closes and its calls fail with `error`.
    pub fn end_session(&mut self, id: SessionId, error: &RpcError, out: &mut impl Outputs<A>) {
        self.end(&HashSet::from_iter([id]), error, out);
    }

    /// Ends every session of the chosen callers.
    pub fn expel(
        &mut self,
        chosen: impl Fn(Caller) -> bool,
        error: &RpcError,
        out: &mut impl Outputs<A>,
    ) {
        let sessions = self.sessions.by_id.iter();
        let ended: HashSet<_> =
            sessions.filter(|(_, session)| chosen(session.caller)).map(|(id, _)| *id).collect();
        if !ended.is_empty() {
            self.end(&ended, error, out);
        }
    }

    fn end(&mut self, ended: &HashSet<SessionId>, error: &RpcError, out: &mut impl Outputs<A>) {
        for call in self.withdraw(|call| ended.contains(&call.session)) {
            reply_error(call.recipient.address, &call.id, error, out);
        }
        self.forget(ended, out);
    }

    /// Closes every stream of unsolicited messages.
    pub fn close_listeners(&mut self, out: &mut impl Outputs<A>) {
        for listener in
            self.sessions.by_id.values_mut().filter_map(|session| session.listener.take())
        {
            out.deliver(listener, Event::Closed);
        }
    }

    pub(super) fn expire_sessions(&mut self, now: Instant, out: &mut impl Outputs<A>) {
        let lifetime =
            |session: &Session<A>| if session.is_blank() { BLANK_LIFETIME } else { LIFETIME };
        self.forget_idle(|session| session.last_seen + lifetime(session) <= now, out);
    }

    /// Most clients never end their sessions, so the caller's forgotten ones give way to a new
    /// subscription.
    pub(super) fn make_room_to_subscribe(&mut self, caller: Caller, out: &mut impl Outputs<A>) {
        if self.sessions.subscriptions.get(&caller) >= Some(&MAX_SUBSCRIPTIONS) {
            let newest = self.sessions.by_id.values().map(|session| session.last_seen).max();
            let is_stale = |session: &Session<A>| {
                !session.subscriptions.is_empty() && Some(session.last_seen) < newest
            };
            self.forget_older_half(|session| session.caller == caller && is_stale(session), out);
        }
    }

    fn forget_older_half(
        &mut self,
        chosen: impl Fn(&Session<A>) -> bool,
        out: &mut impl Outputs<A>,
    ) {
        let silent = self
            .sessions
            .by_id
            .values()
            .filter(|session| session.listener.is_none() && chosen(session));
        let mut times: Vec<_> = silent.map(|session| session.last_seen).collect();
        times.sort_unstable();
        if let Some(median) = times.get(times.len() / 2) {
            self.forget_idle(|session| chosen(session) && session.last_seen <= *median, out);
        }
    }

    /// Forgets the chosen among the sessions that have nothing open.
    fn forget_idle(&mut self, chosen: impl Fn(&Session<A>) -> bool, out: &mut impl Outputs<A>) {
        let sessions = self.sessions.by_id.iter();
        let mut idle: HashSet<_> = sessions
            .filter(|(_, session)| session.listener.is_none() && chosen(session))
            .map(|(id, _)| *id)
            .collect();
        if !idle.is_empty() {
            for call in self.calls.values() {
                idle.remove(&call.session);
            }
            self.forget(&idle, out);
        }
    }

    fn forget(&mut self, ids: &HashSet<SessionId>, out: &mut impl Outputs<A>) {
        self.abandon_questions(|question| ids.contains(&question.session), "the client has left");
        for id in ids {
            let Some(session) = self.sessions.by_id.remove(id) else { continue };
            if let Some(listener) = session.listener {
                out.deliver(listener, Event::Closed);
            }
            for uri in session.subscriptions {
                if self.sessions.release(session.caller, &uri) {
                    self.tell("resources/unsubscribe", &json!({ "uri": *uri }));
                }
            }
        }
        let kept = self.sessions.by_id.len();
        self.sessions.by_id.shrink_to(2 * kept);
    }

    /// Tells a new process what its sessions had set.
    pub(super) fn restore_session_state(&mut self) {
        self.sync_level();
        // The process now knows these callers' URIs, and may speak of them.
        for (id, session) in &self.sessions.by_id {
            if !session.subscriptions.is_empty() {
                self.served = self.served.and(Served::only(session.caller, *id));
            }
        }
        for uri in self.sessions.subscribers.keys().cloned().collect::<Vec<_>>() {
            self.tell("resources/subscribe", &json!({ "uri": *uri }));
        }
    }

    /// The level is set for a whole process, so it gets the lowest that any session has asked
    /// for, and each session's messages are filtered on the way out.
    pub(super) fn sync_level(&mut self) {
        let lowest = self.sessions.by_id.values().filter_map(|session| session.level).min();
        if let Some(level) = lowest
            && lowest != self.level
            && self.greeting().is_some_and(|greeting| greeting.offers_logging)
        {
            self.level = lowest;
            self.tell("logging/setLevel", &json!({ "level": level.name() }));
        }
    }
}

impl<A> Session<A> {
    fn is_blank(&self) -> bool {
        self.level.is_none() && self.subscriptions.is_empty()
    }
}
