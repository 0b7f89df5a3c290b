//! What the server sends, and what goes wrong on the way to it.

use std::time::{Duration, Instant};

use toolquay_config::Isolation;
use toolquay_config::link::LogSource;
use toolquay_protocol::{
    Code, Era, Feature, Id, Kind, Level, Message, Method, Outline, Rejected, RpcError, Splice,
    bridge, render,
};

use super::calls::{Call, Stage};
use super::owner::Owner;
use super::sessions::Session;
use super::{Event, Failure, Multiplexer, Outputs, Reach};

/// Calls stop at a far lower mark. Only replies to a server that asks without reading get here.
const MAX_UNREAD_BYTES: usize = 128 << 20;
/// How long to wait before asking after a task again, when the last request was lost.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

impl<A: Copy + PartialEq> Multiplexer<A> {
    /// `about` is the request on whose own stream it came, if the transport has such streams.
    pub fn server_sent(
        &mut self,
        message: &Message,
        about: Option<u64>,
        now: Instant,
        out: &mut impl Outputs<A>,
    ) {
        self.now = now;
        match message.kind() {
            Kind::Result | Kind::Error => self.reply(message, out),
            Kind::Request(_) => {
                self.question(message, about, out);
                self.check_server_reads(out);
            }
            Kind::Notification(Method::Progress) => self.progress(message, out),
            Kind::Notification(Method::Cancelled) => self.server_cancelled(message, out),
            Kind::Notification(Method::Acknowledged) => self.watch_acknowledged(message, out),
            Kind::Notification(Method::TaskChanged(_)) => self.task_reported(message, out),
            Kind::Notification(Method::ListChanged(feature)) => {
                self.list_changed(feature, message, out)
            }
            Kind::Notification(Method::ResourceUpdated) => {
                // It may name a part of what was read, so the URI cannot narrow this.
                self.cache.forget(|method| method == Method::ReadResource);
                let uri = message.uri().unwrap_or_default();
                self.broadcast(
                    message,
                    |session, out| {
                        session.subscriptions.contains(&*uri)
                            || (session.subscribes_above(&uri)
                                && out.may_read(&session.client, &uri))
                    },
                    out,
                );
            }
            Kind::Notification(_) => self.unlabelled(message, about, out),
        }
        self.catch_up(out);
    }

    /// Takes a line that is no message: a stray print, or a reply that is malformed inside.
    pub fn server_printed(&mut self, line: &Rejected, out: &mut impl Outputs<A>) {
        let what = format!("sent an invalid reply: {}", line.cause);
        if !self.fail_unreadable(&Outline::of(&line.bytes), what, out)
            && !line.bytes.trim_ascii().is_empty()
        {
            out.log(LogSource::Stdout, &line.bytes);
        }
    }

    /// Takes what is left of a line of more than `limit` bytes.
    pub fn server_overran(&mut self, line: &Outline, limit: usize, out: &mut impl Outputs<A>) {
        let what = Failure::too_large(limit).what;
        if !self.fail_unreadable(line, what.clone(), out) {
            out.log(LogSource::Gateway, what.as_bytes());
        }
    }

    /// Returns whether the line was a reply that something waited for.
    fn fail_unreadable(&mut self, line: &Outline, what: String, out: &mut impl Outputs<A>) -> bool {
        let number = line.reply_id().and_then(|id| id.as_number());
        let Some(number) = number.filter(|number| self.awaits(*number)) else { return false };
        self.request_failed(
            number,
            &Failure { code: Code::BadReply, what, reach: Reach::Unknown },
            out,
        );
        true
    }

    /// Whether a request is a client's, and still unanswered.
    pub fn is_call(&self, number: u64) -> bool {
        self.calls.get(&number).is_some_and(|call| call.stage == Stage::Sent)
    }

    pub fn sent_calls(&self) -> Vec<u64> {
        self.calls.keys().copied().filter(|number| self.is_call(*number)).collect()
    }

    /// Whether the reply to a request would still be of use.
    pub fn awaits(&self, number: u64) -> bool {
        self.is_call(number)
            || self.is_handshake(number)
            || self.catalogue.awaits(number)
            || self.watches.awaits(number)
            || self.notes.as_ref().is_some_and(|notes| notes.awaits(number))
    }

    /// One request will get no reply. The others are not affected.
    pub fn request_failed(&mut self, number: u64, failure: &Failure, out: &mut impl Outputs<A>) {
        let Failure { code, what, reach } = failure;
        if self.is_handshake(number) {
            return self.handshake_failed(what.clone(), *reach, out);
        }
        if self.awaits(number) {
            out.log(LogSource::Gateway, what.as_bytes());
        }
        let rested = self.now + RETRY_PAUSE;
        match self.sent_call(number) {
            // The task goes on, and asking after it is safe to repeat.
            Some(call) if call.pursued_task().is_some() && *code == Code::Unavailable => {
                call.stage = Stage::Resting(rested);
            }
            Some(call) => {
                if *reach != Reach::Unknown {
                    call.stage = Stage::Waiting(Duration::ZERO);
                }
                if let Some(call) = self.remove_failed(number) {
                    self.fail(&call, *code, what, out);
                }
            }
            None => self.own_request_failed(number, &self.error(*code, what, false), out),
        }
        self.catch_up(out);
    }

    pub(super) fn own_request_failed(
        &mut self,
        number: u64,
        error: &RpcError,
        out: &mut impl Outputs<A>,
    ) {
        if let Ok(reply) = render::parsed(render::error(Some(&Id::from(number)), error)) {
            self.own_reply(number, &reply, out);
        }
    }

    pub(super) fn check_server_reads(&mut self, out: &mut impl Outputs<A>) {
        if self.outgoing.len() > MAX_UNREAD_BYTES {
            self.give_up(Some("stopped reading its input".into()), out);
        }
    }

    pub(super) fn sent_call(&mut self, number: u64) -> Option<&mut Call<A>> {
        self.calls.get_mut(&number).filter(|call| call.stage == Stage::Sent)
    }

    pub(super) fn list_changed(
        &mut self,
        feature: Feature,
        notice: &Message,
        out: &mut impl Outputs<A>,
    ) {
        self.notes.iter_mut().for_each(|notes| notes.doubt(feature));
        self.tell_of_change(feature, notice, out);
    }

    pub(super) fn tell_of_change(
        &mut self,
        feature: Feature,
        notice: &Message,
        out: &mut impl Outputs<A>,
    ) {
        self.cache.forget(|method| feature_of(method) == feature);
        if feature == Feature::Tools {
            self.catalogue.doubt();
        }
        self.broadcast(notice, |session, _| session.lists().has(feature), out);
    }

    fn server_cancelled(&mut self, notice: &Message, out: &mut impl Outputs<A>) {
        match (self.era(), notice.subject().and_then(|id| id.as_number())) {
            // A stateless server sends no requests, so this can only end a subscription.
            (Some(Era::Modern), Some(number)) if self.watches.awaits(number) => {
                let error = self.error(Code::Unavailable, "ended the subscription", false);
                self.own_request_failed(number, &error, out);
            }
            _ => self.question_cancelled(notice, out),
        }
    }

    fn progress(&mut self, notice: &Message, out: &mut impl Outputs<A>) {
        let deadline = self.now + self.profile.timeout;
        if let Some(number) = notice.subject().and_then(|token| token.as_number())
            && let Some(call) = self.sent_call(number)
            && let Some(token) = call.asker().and_then(|asker| asker.token.as_ref())
        {
            if let Some(address) = call.stream() {
                out.deliver(*address, Event::Message(notice.with_subject(token)));
            }
            call.deadline = deadline;
        }
    }

    /// Sends a change once to each chosen session that can be reached.
    fn broadcast<O: Outputs<A>>(
        &self,
        notice: &Message,
        chosen: impl Fn(&Session<A>, &O) -> bool,
        out: &mut O,
    ) {
        if self.watches.is_repeat(notice) {
            return;
        }
        let legacy = self.calls.values().filter(|call| call.client.era() == Era::Legacy);
        let calls: foldhash::HashMap<_, _> = legacy
            .filter(|call| call.stage == Stage::Sent)
            .filter_map(|call| Some((call.client.session, *call.stream()?)))
            .collect();
        let plain = bridge::notification(notice, None);
        for (id, session) in &self.sessions.by_id {
            let address = session.listener.or_else(|| calls.get(id).copied());
            let Some(address) = address.filter(|_| !session.is_lent && chosen(session, out)) else {
                continue;
            };
            let own = session
                .subscription
                .as_ref()
                .map(|own| bridge::notification(notice, Some(&own.id)));
            out.deliver(address, Event::Message(Splice::whole(own.as_ref().unwrap_or(&plain))));
        }
    }

    /// Routes a log message or the like, which names no call.
    fn unlabelled<O: Outputs<A>>(&self, message: &Message, about: Option<u64>, out: &mut O) {
        let level = message.level();
        let mut heard = false;
        let mut offer = |address: Option<A>, least: Option<Level>, out: &mut O| {
            heard |= address.is_some();
            if let Some(address) = address.filter(|_| level.is_none() || level >= least) {
                out.deliver(address, Event::Message(message.unchanged()));
            }
        };
        // A stateless server logs only for requests that ask it to.
        let may_own = |call: &Call<A>| {
            level.is_none() || call.level.is_some() || self.era() == Some(Era::Legacy)
        };
        match self.owner(about, may_own) {
            Owner::Call(_, call) if call.client.era() == Era::Modern => offer(
                call.stream().copied().filter(|_| level.is_none() || call.level.is_some()),
                call.level,
                out,
            ),
            Owner::Call(_, call) => {
                if let Some(own) = self.sessions.by_id.get(&call.client.session) {
                    offer(call.stream().copied().or(own.listener), own.level, out);
                }
            }
            // Every session here is one caller's, and so is all that the process has to say.
            Owner::Nobody if self.profile.isolation != Isolation::Shared => {
                let sessions = self.sessions.by_id.iter().filter(|(id, own)| {
                    own.client.era() == Era::Legacy
                        && self.withdrawn.keys().all(|other| other == *id)
                });
                let is_alone = self.profile.isolation == Isolation::Session;
                for (_, own) in sessions {
                    // It may be about another session's work, which this token does not allow.
                    if is_alone || !out.is_narrowed(&own.hearer()) {
                        offer(own.listener, own.level, out);
                    }
                }
            }
            Owner::Nobody | Owner::Unknown => {}
        }
        if !heard {
            out.log(LogSource::Stdout, message.bytes());
        }
    }
}

impl Failure {
    pub fn too_large(limit: usize) -> Self {
        let what = format!("sent a message over the limit of {limit} bytes");
        Self { code: Code::BadReply, what, reach: Reach::Unknown }
    }
}

fn feature_of(cacheable: Method) -> Feature {
    match cacheable {
        Method::List(listing) => listing.feature(),
        _ => Feature::Resources,
    }
}
