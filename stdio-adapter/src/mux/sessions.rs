//! What an instance remembers of each client: its stream, log level and subscriptions.
//!
//! A session id vouches for itself, so forgetting a session loses only this state. Each
//! `subscriptions/listen` is a session of its own.

use std::borrow::Borrow;
use std::hash::Hash;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use serde_json::json;
use toolquay_config::Caller;
use toolquay_config::Isolation;
use toolquay_protocol::listen::{self, Lists};
use toolquay_protocol::{Code, Era, Id, Level, RpcError, Splice};

use super::calls::Waiter;
use super::questions::OpenQuestion;
use super::{Client, Event, Multiplexer, Outputs, ScopeSet, SessionId};

const MAX_SESSIONS: usize = 32_768;
/// For each caller, so that one cannot use up another's.
const MAX_SUBSCRIPTIONS: usize = 4096;
/// Keyless clients are all one caller.
const MAX_SUBSCRIPTIONS_OF_SESSION: usize = 1024;
const MAX_URI_BYTES: usize = 4096;
/// How long a silent session that has set nothing stays with its instance.
const BLANK_LIFETIME: Duration = Duration::from_secs(30);

pub(super) struct Session<A> {
    pub client: Client,
    pub listener: Option<A>,
    /// Those of the token that opened the listener.
    pub listener_scopes: Option<ScopeSet>,
    /// The listener is the stream of the HTTP+SSE transport.
    pub carries_replies: bool,
    pub level: Option<Level>,
    pub subscriptions: HashSet<Rc<str>>,
    pub subscription: Option<Box<Subscription>>,
    pub last_seen: Instant,
    /// A successor has taken it over, and tells it of changes.
    pub is_lent: bool,
}

/// What a `subscriptions/listen` asked for, beside its URIs.
#[derive(Clone)]
pub(super) struct Subscription {
    pub id: Id,
    pub lists: Lists,
    pub tasks: Vec<String>,
}

pub(super) struct Sessions<A> {
    pub by_id: HashMap<SessionId, Session<A>>,
    /// How many sessions subscribe to each URI.
    subscribers: HashMap<Rc<str>, usize>,
    /// How many subscriptions each caller has.
    subscriptions: HashMap<Caller, usize>,
    /// URIs that have gained their first subscriber or lost their last.
    pub changed: Vec<Rc<str>>,
}

impl<A> Default for Sessions<A> {
    fn default() -> Self {
        Self {
            by_id: HashMap::default(),
            subscribers: HashMap::default(),
            subscriptions: HashMap::default(),
            changed: Vec::new(),
        }
    }
}

impl<A> Sessions<A> {
    pub fn has_news(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn is_wanted(&self, uri: &str) -> bool {
        self.subscribers.contains_key(uri)
    }

    /// A session that is waiting to hear of changes to a resource.
    pub fn subscriber(&self) -> Option<&Session<A>> {
        let waits = |own: &&Session<A>| own.listener.is_some() && !own.subscriptions.is_empty();
        (!self.subscribers.is_empty()).then(|| self.by_id.values().find(waits)).flatten()
    }

    pub fn subscribe(&mut self, id: SessionId, uri: &str) -> Result<(), RpcError> {
        let session =
            self.by_id.get_mut(&id).filter(|session| !session.subscriptions.contains(uri));
        let Some(session) = session else { return Ok(()) };
        if uri.len() > MAX_URI_BYTES {
            let text = format!("a URI to subscribe to may have at most {MAX_URI_BYTES} bytes");
            return Err(RpcError::new(Code::InvalidParams, text));
        }
        let held = self.subscriptions.entry(session.client.caller).or_default();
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
        self.changed.push(uri);
        Ok(())
    }

    /// Copies another instance's session.
    pub fn adopt(&mut self, id: SessionId, theirs: &Session<A>)
    where
        A: Copy,
    {
        let subscription = theirs.subscription.clone();
        self.by_id
            .insert(id, Session { subscriptions: HashSet::default(), subscription, ..*theirs });
        for uri in &theirs.subscriptions {
            // They were within the same limits there.
            let _ = self.subscribe(id, uri);
        }
    }

    pub fn unsubscribe(&mut self, id: SessionId, uri: &str) {
        let Some(session) = self.by_id.get_mut(&id) else { return };
        let caller = session.client.caller;
        session.subscriptions.take(uri).into_iter().for_each(|uri| self.release(caller, uri));
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session<A>> {
        let mut session = self.by_id.remove(&id)?;
        session.subscriptions.drain().for_each(|uri| self.release(session.client.caller, uri));
        Some(session)
    }

    fn release(&mut self, caller: Caller, uri: Rc<str>) {
        count_down(&mut self.subscriptions, &caller);
        if count_down(&mut self.subscribers, &*uri) {
            self.changed.push(uri);
        }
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

    /// Whether a client is waiting to hear of changes to a resource.
    pub fn awaits_updates(&self) -> bool {
        self.sessions.subscriber().is_some()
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
                .for_each(|session| *counts.entry(session.client.caller).or_default() += 1);
            let largest = counts.into_iter().max_by_key(|(_, count)| *count);
            self.forget_older_half(
                |session| Some(session.client.caller) == largest.map(|(caller, _)| caller),
                out,
            );
        }
        if self.sessions.by_id.len() >= MAX_SESSIONS {
            return Err(self.error(Code::Busy, "has too many sessions; try again later", false));
        }
        let session = Session {
            client: *client,
            listener: None,
            listener_scopes: client.scopes,
            carries_replies: false,
            subscription: None,
            level: None,
            subscriptions: HashSet::default(),
            last_seen: now,
            is_lent: false,
        };
        self.sessions.by_id.insert(client.session, session);
        self.profile.ledger.borrow_mut().note_return(client.session);
        Ok(())
    }

    /// Ends a session: its stream closes and its calls fail with `error`. Its tasks go on
    /// if another session of its caller can reach them.
    pub fn end_session(&mut self, id: SessionId, error: &RpcError, out: &mut impl Outputs<A>) {
        let is_alone = self.profile.isolation == Isolation::Session;
        let loses_tasks = |client: &Client| {
            client.session == id && (is_alone || client.caller == Caller::Anonymous)
        };
        let ended = self.withdraw(|_, call| match call.waiter {
            Waiter::Task(_) => loses_tasks(&call.client),
            _ => call.client.session == id,
        });
        ended.iter().for_each(|call| self.fail_with(call, error, out));
        self.tasks.forget(loses_tasks);
        self.profile.ledger.borrow_mut().note_end(id, self.now);
        self.forget(&HashSet::from_iter([id]), out);
        self.catch_up(out);
    }

    /// Ends every call and session of the chosen callers.
    pub fn expel(
        &mut self,
        chosen: impl Fn(Caller) -> bool,
        error: &RpcError,
        out: &mut impl Outputs<A>,
    ) {
        for call in self.withdraw(|_, call| chosen(call.client.caller)) {
            self.fail_with(&call, error, out);
        }
        self.tasks.forget(|client| chosen(client.caller));
        let sessions = self.sessions.by_id.iter();
        let ended: HashSet<_> =
            sessions.filter(|(_, own)| chosen(own.client.caller)).map(|(id, _)| *id).collect();
        if !ended.is_empty() {
            self.forget(&ended, out);
            self.catch_up(out);
        }
    }

    /// Closes every stream of unsolicited messages that has no reply still to carry.
    pub fn close_listeners(&mut self, out: &mut impl Outputs<A>) {
        let attended = self.calls.values().filter(|call| call.asker().is_some());
        let busy: HashSet<_> = attended.map(|call| call.client.session).collect();
        for (id, session) in &mut self.sessions.by_id {
            if !(session.carries_replies && busy.contains(id)) {
                session.close_listener(out);
            }
        }
    }

    pub(super) fn expire_sessions(&mut self, out: &mut impl Outputs<A>) {
        let now = self.now;
        let longest = self.profile.session_lifetime;
        let lifetime = |session: &Session<A>| {
            if session.is_blank() { longest.min(BLANK_LIFETIME) } else { longest }
        };
        self.forget_idle(|session| session.last_seen + lifetime(session) <= now, out);
    }

    /// Most clients never end their sessions, so the caller's forgotten ones give way to a new
    /// subscription.
    pub(super) fn make_room_to_subscribe(
        &mut self,
        caller: Caller,
        wanted: usize,
        out: &mut impl Outputs<A>,
    ) {
        if self
            .sessions
            .subscriptions
            .get(&caller)
            .is_some_and(|held| held + wanted > MAX_SUBSCRIPTIONS)
        {
            let newest = self.sessions.by_id.values().map(|session| session.last_seen).max();
            let is_stale = |session: &Session<A>| {
                !session.subscriptions.is_empty() && Some(session.last_seen) < newest
            };
            self.forget_older_half(
                |session| session.client.caller == caller && is_stale(session),
                out,
            );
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
                idle.remove(&call.client.session);
            }
            for own in idle
                .iter()
                .filter_map(|id| self.sessions.by_id.get(id))
                .filter(|own| own.client.era() == Era::Legacy)
            {
                let expiry = own.last_seen + self.profile.session_lifetime;
                self.profile.ledger.borrow_mut().note_silence(own.client.session, expiry);
            }
            self.forget(&idle, out);
        }
    }

    fn forget(&mut self, ids: &HashSet<SessionId>, out: &mut impl Outputs<A>) {
        let is_left =
            |question: &OpenQuestion| question.call.is_none() && ids.contains(&question.session);
        self.abandon_questions(is_left, "the client has left");
        for mut session in ids.iter().filter_map(|id| self.sessions.remove(*id)) {
            session.close_listener(out);
        }
        let kept = self.sessions.by_id.len();
        self.sessions.by_id.shrink_to(2 * kept);
    }

    /// Tells a new process what its sessions had set.
    pub(super) fn restore_session_state(&mut self) {
        self.sync_level();
        // The process will know these callers' URIs, and may speak of them.
        let subscribers = self.sessions.by_id.values().filter(|own| !own.subscriptions.is_empty());
        for client in subscribers.map(|own| own.client).collect::<Vec<_>>() {
            self.note_served(&client);
        }
        self.sessions.changed = self.sessions.subscribers.keys().cloned().collect();
        self.watches.start();
    }

    /// A legacy server has one level for the whole process, so it gets the lowest that any client
    /// has asked for, and each client's messages are filtered on the way out.
    pub(super) fn sync_level(&mut self) {
        let sessions = self.sessions.by_id.values().filter_map(|session| session.level);
        let lowest = sessions.chain(self.calls.values().filter_map(|call| call.level)).min();
        lowest.into_iter().for_each(|level| self.tell_level(level));
    }

    #[inline]
    pub(super) fn lower_level(&mut self, wanted: Option<Level>) {
        if let Some(level) = wanted.filter(|_| self.level.is_none() || wanted < self.level) {
            self.tell_level(level);
        }
    }

    fn tell_level(&mut self, level: Level) {
        if self.greeting().is_some_and(|own| own.offers_logging && own.era() == Era::Legacy)
            && self.level.replace(level) != Some(level)
        {
            self.tell("logging/setLevel", &json!({ "level": level.name() }));
        }
    }
}

impl<A> Session<A> {
    fn is_blank(&self) -> bool {
        self.level.is_none() && self.subscriptions.is_empty()
    }

    /// The client as it was when it opened the listener.
    pub fn hearer(&self) -> Client {
        Client { scopes: self.listener_scopes, ..self.client }
    }

    /// Whether it subscribes to something that `uri` is a part of.
    pub fn subscribes_above(&self, uri: &str) -> bool {
        let ends =
            uri.match_indices(['/', '#', '?']).map(|(at, _)| at).filter(|at| *at < MAX_URI_BYTES);
        !self.subscriptions.is_empty()
            && ends
                .flat_map(|at| [&uri[..at], &uri[..=at]])
                .any(|whole| self.subscriptions.contains(whole))
    }

    /// The lists whose changes it hears of.
    pub fn lists(&self) -> Lists {
        match self.client.era() {
            Era::Legacy => Lists::ALL,
            Era::Modern => self.subscription.as_ref().map(|own| own.lists).unwrap_or_default(),
        }
    }

    pub fn close_listener(&mut self, out: &mut impl Outputs<A>) {
        let farewell = self.subscription.as_ref().map(|own| listen::farewell(&own.id));
        if let Some(listener) = self.listener.take() {
            let last = farewell.as_deref().map(Splice::whole);
            out.deliver(listener, last.map_or(Event::Closed, Event::Result));
        }
    }
}
