//! Keeps the server subscribed to what its clients want to hear of.
//!
//! A legacy server gets one `resources/subscribe` for each URI. A stateless one gets a single
//! `subscriptions/listen` for everything, and a new one is open before the old one ends.

use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use serde_json::json;
use toolquay_protocol::listen::{Interests, Lists};
use toolquay_protocol::{
    ClientCapabilities, Code, Era, Feature, Id, Kind, Message, Method, RpcError, Splice, render,
};

use super::calls::{Call, Stage};
use super::sessions::Subscription;
use super::{Event, Multiplexer, Outputs};

const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(10);
/// The first and the longest wait before listening again.
const BACK_OFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(60)];

#[derive(Default)]
pub(super) struct Watches {
    verdicts: HashMap<Rc<str>, Verdict>,
    /// A legacy server's unanswered subscriptions.
    asked: HashMap<u64, Rc<str>>,
    /// A stateless server's open `subscriptions/listen`, and the one that is to replace it.
    current: Option<u64>,
    next: Option<Listen>,
    is_outdated: bool,
    /// When to listen again after a failure.
    retry: Option<Instant>,
    /// The last wait before listening again, and when it ended.
    last_pause: Option<(Duration, Instant)>,
    /// The last failure was that the server could not be reached.
    was_unreachable: bool,
    /// A call may have what it was waiting for.
    has_waiters: bool,
}

enum Verdict {
    /// With the request, if there has been one.
    Pending(Option<u64>),
    Accepted,
    /// With the error, as a reply.
    Refused(Rc<Message<'static>>),
}

struct Listen {
    number: u64,
    deadline: Instant,
}

impl Watches {
    pub fn has_news(&self) -> bool {
        self.has_waiters || (self.is_outdated && self.next.is_none())
    }

    pub fn awaits(&self, number: u64) -> bool {
        self.asked.contains_key(&number) || self.current == Some(number) || self.is_next(number)
    }

    fn is_next(&self, number: u64) -> bool {
        self.next.as_ref().is_some_and(|next| next.number == number)
    }

    /// Whether a notification came on a subscription that has been replaced.
    pub fn is_repeat(&self, notice: &Message) -> bool {
        notice.subscription().is_some_and(|id| id.as_number() != self.current)
    }

    pub fn start(&mut self) {
        self.is_outdated = true;
    }

    /// A call is about to show whether the server is back, and may cause changes if it is.
    #[inline]
    pub fn hasten(&mut self) {
        self.is_outdated |= mem::take(&mut self.was_unreachable);
    }

    /// Gives a verdict on each URI that the request `number` asked for.
    fn judge(&mut self, number: u64, verdict_on: impl Fn(&str) -> Verdict) {
        for (uri, verdict) in &mut self.verdicts {
            if matches!(verdict, Verdict::Pending(Some(own)) if *own == number) {
                *verdict = verdict_on(uri);
            }
        }
        self.has_waiters = true;
    }
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    /// Registers what a client's `resources/subscribe` or `subscriptions/listen` asks for.
    pub(super) fn watch(
        &mut self,
        call: &mut Call<A>,
        request: &Message,
        out: &mut impl Outputs<A>,
    ) -> Result<(), RpcError> {
        let client = call.client;
        let uris = match (call.method, call.asker(), self.known_greeting()) {
            (Method::Listen, Some(asker), Some(server)) => {
                let Interests { lists, uris, mut tasks } = Interests::parse(request)?;
                if !tasks.is_empty() && !client.hello.capabilities.has(ClientCapabilities::TASKS) {
                    return Err(ClientCapabilities::TASKS.missing());
                }
                tasks.retain(|id| self.has_task(&client, id));
                let own = Subscription {
                    id: asker.id.clone(),
                    lists: lists.and(server.announces),
                    tasks,
                };
                let uris = if server.offers_subscriptions { uris } else { Vec::new() };
                self.sessions
                    .by_id
                    .entry(client.session)
                    .and_modify(|session| session.subscription = Some(Box::new(own)));
                uris
            }
            _ => {
                let uri = request.uri().unwrap_or_default();
                call.story_mut().subject = Some((&*uri).into());
                vec![uri.into_owned()]
            }
        };
        self.sessions
            .by_id
            .entry(client.session)
            .and_modify(|own| own.client.scopes = client.scopes);
        self.make_room_to_subscribe(client.caller, uris.len(), out);
        for uri in uris {
            self.sessions.subscribe(client.session, &uri)?;
            self.note_served(&client);
            // The server may have changed its mind.
            if let Some(Verdict::Refused(_)) = self.watches.verdicts.get(&*uri) {
                self.watches.verdicts.remove(&*uri);
                self.sessions.changed.push(uri.into());
            }
        }
        self.watches.has_waiters = true;
        Ok(())
    }

    pub(super) fn sync_watches(&mut self, out: &mut impl Outputs<A>) {
        let changed = mem::take(&mut self.sessions.changed);
        let Some(era) = self.era() else { return };
        for uri in changed {
            match (self.sessions.is_wanted(&uri), self.watches.verdicts.contains_key(&uri)) {
                (true, false) => self.begin_watch(uri, era),
                (false, true) => self.end_watch(&uri, era),
                _ => {}
            }
        }
        if self.watches.next.is_none()
            && mem::take(&mut self.watches.is_outdated)
            && era == Era::Modern
        {
            self.listen_afresh();
        }
        if mem::take(&mut self.watches.has_waiters) {
            self.answer_watchers(out);
            if self.sessions.has_news() {
                self.sync_watches(out);
            }
        }
    }

    fn begin_watch(&mut self, uri: Rc<str>, era: Era) {
        let request =
            (era == Era::Legacy).then(|| self.tell("resources/subscribe", &json!({ "uri": *uri })));
        self.watches.asked.extend(request.map(|number| (number, Rc::clone(&uri))));
        self.watches.verdicts.insert(uri, Verdict::Pending(request));
        self.watches.is_outdated = true;
    }

    fn end_watch(&mut self, uri: &str, era: Era) {
        let verdict = self.watches.verdicts.remove(uri);
        if let Some(Verdict::Pending(Some(number))) = verdict {
            self.watches.asked.remove(&number);
        }
        if !matches!(verdict, Some(Verdict::Refused(_))) {
            self.watches.is_outdated = true;
            if era == Era::Legacy {
                self.tell("resources/unsubscribe", &json!({ "uri": uri }));
            }
        }
    }

    fn listen_afresh(&mut self) {
        let lists = self.greeting().map(|server| server.announces).unwrap_or_default();
        let wanted =
            self.watches.verdicts.iter().filter(|(_, own)| !matches!(own, Verdict::Refused(_)));
        let interests = Interests {
            lists,
            uris: wanted.map(|(uri, _)| uri.to_string()).collect(),
            tasks: Vec::new(),
        };
        if interests == Interests::default() {
            return self
                .watches
                .current
                .take()
                .into_iter()
                .for_each(|old| self.send_cancellation(old));
        }
        let number = self.tell("subscriptions/listen", &interests.to_params());
        self.watches.next = Some(Listen { number, deadline: self.now + ACKNOWLEDGEMENT_TIMEOUT });
        for verdict in
            self.watches.verdicts.values_mut().filter(|own| matches!(own, Verdict::Pending(_)))
        {
            *verdict = Verdict::Pending(Some(number));
        }
    }

    pub(super) fn watch_acknowledged(&mut self, notice: &Message, out: &mut impl Outputs<A>) {
        let number = notice.subscription().and_then(|id| id.as_number());
        let Some(number) = number.filter(|number| self.watches.is_next(*number)) else { return };
        let accepted: HashSet<_> =
            Interests::parse(notice).unwrap_or_default().uris.into_iter().collect();
        let error =
            self.error(Code::InvalidParams, "does not report changes to this resource", false);
        let Ok(refusal) =
            render::parsed(render::error(Some(&Id::from(number)), &error)).map(Rc::new)
        else {
            return;
        };
        self.watches.judge(number, |uri| match accepted.contains(uri) {
            true => Verdict::Accepted,
            false => Verdict::Refused(Rc::clone(&refusal)),
        });
        self.watches.next = None;
        if self.watches.retry.take().is_some() {
            // Changes in between went unheard.
            let announced = self.greeting().map(|server| server.announces).unwrap_or_default();
            for feature in [Feature::Tools, Feature::Resources, Feature::Prompts] {
                let name = Method::ListChanged(feature).name().filter(|_| announced.has(feature));
                if let Some(Ok(notice)) =
                    name.map(|name| render::parsed(render::notification(name, &json!({}))))
                {
                    self.list_changed(feature, &notice, out);
                }
            }
        }
        self.watches
            .current
            .replace(number)
            .into_iter()
            .for_each(|old| self.send_cancellation(old));
    }

    pub(super) fn watch_replied(&mut self, number: u64, reply: &Message) {
        let refusal = || Verdict::Refused(Rc::new(reply.clone().into_owned()));
        if let Some(uri) = self.watches.asked.remove(&number) {
            let verdict = if reply.kind() == Kind::Result { Verdict::Accepted } else { refusal() };
            self.watches.verdicts.insert(uri, verdict);
            self.watches.has_waiters = true;
        } else if self.watches.awaits(number) {
            let watches = &mut self.watches;
            if watches.current.take_if(|current| *current == number).is_some() {
                self.cache.clear();
                self.catalogue.doubt();
            }
            let was_unopened = watches.next.take_if(|next| next.number == number).is_some();
            watches.was_unreachable = was_unopened && reply.is_error(Code::Unavailable);
            let refusal = Rc::new(reply.clone().into_owned());
            watches.judge(number, |_| Verdict::Refused(Rc::clone(&refusal)));
            // A server that ends each subscription at once is failing too.
            let recent =
                watches.last_pause.filter(|(_, end)| self.now < *end + 2 * ACKNOWLEDGEMENT_TIMEOUT);
            let pause = recent.map_or(BACK_OFF[0], |(last, _)| BACK_OFF[1].min(2 * last));
            (watches.retry, watches.last_pause) =
                (Some(self.now + pause), Some((pause, self.now + pause)));
        }
    }

    pub(super) fn expire_watch(&mut self, out: &mut impl Outputs<A>) {
        match (&self.watches.next, self.watches.retry) {
            (Some(Listen { number, deadline }), _) if *deadline <= self.now => {
                let (number, error) = (
                    *number,
                    self.error(Code::Timeout, "did not acknowledge the subscription", false),
                );
                self.send_cancellation(number);
                self.own_request_failed(number, &error, out);
            }
            (None, Some(due)) if due <= self.now => self.watches.is_outdated = true,
            _ => {}
        }
    }

    /// Answers each call that has a verdict on all that it asked for.
    fn answer_watchers(&mut self, out: &mut impl Outputs<A>) {
        let Watches { verdicts, next, current, .. } = &self.watches;
        let is_judged = |uri: &Rc<str>| !matches!(verdicts.get(uri), Some(Verdict::Pending(_)));
        let is_ready = |_: &u64, call: &mut Call<A>| match call.method {
            _ if call.stage != Stage::Awaiting => false,
            Method::Subscribe => {
                call.story().and_then(|story| story.subject.as_ref()).is_none_or(is_judged)
            }
            Method::Listen => {
                let session = self.sessions.by_id.get(&call.client.session);
                (current.is_some() || next.is_none())
                    && session.is_none_or(|own| own.subscriptions.iter().all(is_judged))
            }
            _ => false,
        };
        for (_, call) in self.calls.extract_if(is_ready).collect::<Vec<_>>() {
            match call.story().and_then(|story| story.subject.as_ref()) {
                Some(uri) => self.answer_subscriber(&call, uri, out),
                None => self.answer_listener(&call, out),
            }
        }
    }

    fn refusal_of(&self, uri: &str) -> Option<Rc<Message<'static>>> {
        match self.watches.verdicts.get(uri) {
            Some(Verdict::Refused(reply)) => Some(Rc::clone(reply)),
            _ => None,
        }
    }

    fn answer_subscriber(&mut self, call: &Call<A>, uri: &str, out: &mut impl Outputs<A>) {
        let Some(asker) = call.asker() else { return };
        let Some(refusal) = self.refusal_of(uri) else { return asker.reply("{}", out) };
        self.sessions.unsubscribe(call.client.session, uri);
        match refusal.kind() {
            Kind::Error => {
                out.deliver(asker.recipient.address, Event::Error(refusal.with_id(&asker.id)))
            }
            _ => self.fail(call, Code::Unavailable, "ended the subscription at once", out),
        }
    }

    pub(super) fn answer_listener(&mut self, call: &Call<A>, out: &mut impl Outputs<A>) {
        let id = call.client.session;
        let asked = self.sessions.by_id.get(&id).into_iter().flat_map(|own| &own.subscriptions);
        let refused: Vec<_> = asked.filter(|uri| self.refusal_of(uri).is_some()).cloned().collect();
        refused.iter().for_each(|uri| self.sessions.unsubscribe(id, uri));
        let (Some(asker), Some(session)) = (call.asker(), self.sessions.by_id.get_mut(&id)) else {
            return;
        };
        let mut uris: Vec<_> = session.subscriptions.iter().map(|uri| uri.to_string()).collect();
        uris.sort();
        let tasks = session.subscription.as_ref().map(|own| own.tasks.clone()).unwrap_or_default();
        let lists: Lists = session.lists();
        let acknowledgement = Interests { lists, uris, tasks }.acknowledgement(&asker.id);
        session.listener = Some(asker.recipient.address);
        out.deliver(asker.recipient.address, Event::Message(Splice::whole(&acknowledgement)));
    }
}
