//! What the server sends, and who may hear it.

use std::time::Instant;

use toolquay_config::Isolation;
use toolquay_config::link::LogSource;
use toolquay_protocol::{Code, Kind, Message, Method, Outline, Rejected};

use super::calls::{Call, Stage};
use super::sessions::Session;
use super::{Event, Multiplexer, Outputs, Served, SessionId};

/// Calls stop at a far lower mark. Only replies to a server that asks without reading get here.
const MAX_UNREAD_BYTES: usize = 128 << 20;

/// Whose work an unlabelled message is about.
pub(super) enum Owner<A> {
    /// The only session with calls in flight, and the newest of them that takes events.
    Session(SessionId, Option<A>),
    /// There is no call in flight.
    Nobody,
    Unknown,
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub fn server_sent(&mut self, message: &Message, now: Instant, out: &mut impl Outputs<A>) {
        match message.kind() {
            Kind::Result | Kind::Error => self.reply(message, out),
            Kind::Request(method) => {
                self.question(method, message, now, out);
                self.check_server_reads(out);
            }
            Kind::Notification(Method::Progress) => self.progress(message, now, out),
            Kind::Notification(Method::Cancelled) => self.question_cancelled(message, out),
            Kind::Notification(Method::ListChanged) => self.broadcast(message, |_| true, out),
            Kind::Notification(Method::ResourceUpdated) => {
                let uri = message.uri().unwrap_or_default();
                self.broadcast(message, |session| session.subscriptions.contains(&*uri), out);
            }
            Kind::Notification(_) => self.unlabelled(message, out),
        }
    }

    /// Takes a line that is no message: a stray print, or a reply that is malformed inside.
    pub fn server_printed(&mut self, line: &Rejected, out: &mut impl Outputs<A>) {
        let what = format!("sent an invalid reply: {}", line.cause);
        if !self.fail_unreadable(&Outline::of(&line.bytes), &what, out)
            && !line.bytes.trim_ascii().is_empty()
        {
            out.log(LogSource::Stdout, &line.bytes);
        }
    }

    /// Takes what is left of a line of more than `limit` bytes.
    pub fn server_overran(&mut self, line: &Outline, limit: usize, out: &mut impl Outputs<A>) {
        let what = format!("sent a message over the limit of {limit} bytes");
        if !self.fail_unreadable(line, &what, out) {
            out.log(LogSource::Gateway, what.as_bytes());
        }
    }

    /// Returns whether the line was a reply that something waited for.
    fn fail_unreadable(&mut self, line: &Outline, what: &str, out: &mut impl Outputs<A>) -> bool {
        let Some(number) = line.reply_id().and_then(|id| id.as_number()) else { return false };
        if self.is_handshake(number) {
            self.give_up(Some(what.to_owned()), out);
        } else if self.sent_call(number).is_some()
            && let Some(call) = self.remove_failed(number)
        {
            out.log(LogSource::Gateway, what.as_bytes());
            self.fail(&call, Code::BadReply, what, out);
        } else {
            return false;
        }
        true
    }

    pub(super) fn check_server_reads(&mut self, out: &mut impl Outputs<A>) {
        if self.outgoing.len() > MAX_UNREAD_BYTES {
            self.give_up(Some("stopped reading its input".into()), out);
        }
    }

    fn sent_call(&mut self, number: u64) -> Option<&mut Call<A>> {
        self.calls.get_mut(&number).filter(|call| call.stage == Stage::Sent)
    }

    fn reply(&mut self, reply: &Message, out: &mut impl Outputs<A>) {
        let Some(number) = reply.id().and_then(|id| id.as_number()) else {
            return out.log(LogSource::Stdout, reply.bytes());
        };
        if self.is_handshake(number) {
            self.finish_handshake(reply, out);
        } else if self.sent_call(number).is_none() {
            // Late, or to a request of the gateway's own.
        } else if reply.kind() == Kind::Result {
            if let Some(call) = self.calls.remove(&number) {
                out.deliver(call.recipient.address, Event::Result(reply.with_id(&call.id)));
            }
        } else if let Some(call) = self.remove_failed(number) {
            out.deliver(call.recipient.address, Event::Error(reply.with_id(&call.id)));
        }
    }

    fn progress(&mut self, notice: &Message, now: Instant, out: &mut impl Outputs<A>) {
        let deadline = now + self.timeout;
        if let Some(number) = notice.subject().and_then(|token| token.as_number())
            && let Some(call) = self.sent_call(number)
            && let Some(token) = &call.token
        {
            call.deadline = deadline;
            if call.recipient.streams {
                out.deliver(call.recipient.address, Event::Message(notice.with_subject(token)));
            }
        }
    }

    /// Sends a message once to each chosen session that can be reached.
    fn broadcast(
        &self,
        message: &Message,
        chosen: impl Fn(&Session<A>) -> bool,
        out: &mut impl Outputs<A>,
    ) {
        let streaming =
            self.calls.values().filter(|call| call.stage == Stage::Sent && call.recipient.streams);
        let calls: foldhash::HashMap<_, _> =
            streaming.map(|call| (call.session, call.recipient.address)).collect();
        for (id, session) in self.sessions.by_id.iter().filter(|(_, session)| chosen(session)) {
            if let Some(address) = session.listener.or_else(|| calls.get(id).copied()) {
                out.deliver(address, Event::Message(message.unchanged()));
            }
        }
    }

    /// Routes a log message or the like, which names no call.
    fn unlabelled(&self, message: &Message, out: &mut impl Outputs<A>) {
        let level = message.level();
        let mut heard = false;
        let mut offer = |session: &Session<A>, call: Option<A>| {
            if let Some(address) = call.or(session.listener) {
                heard = true;
                if level.is_none_or(|level| Some(level) >= session.level) {
                    out.deliver(address, Event::Message(message.unchanged()));
                }
            }
        };
        match self.owner() {
            Owner::Session(id, call) => {
                self.sessions.by_id.get(&id).into_iter().for_each(|own| offer(own, call))
            }
            // Every session here is one caller's, and so is all that the process has to say.
            Owner::Nobody if self.isolation != Isolation::Shared => {
                let sessions = self.sessions.by_id.iter();
                let may_own =
                    sessions.filter(|(id, _)| self.withdrawn.keys().all(|other| other == *id));
                may_own.for_each(|(_, session)| offer(session, None));
            }
            Owner::Nobody | Owner::Unknown => {}
        }
        if !heard {
            out.log(LogSource::Stdout, message.bytes());
        }
    }

    pub(super) fn owner(&self) -> Owner<A> {
        let mut sent = self.calls.iter().filter(|(_, call)| call.stage == Stage::Sent);
        let Some(session) = sent.clone().next().map(|(_, call)| call.session) else {
            return Owner::Nobody;
        };
        // A process that has worked for another caller may still be talking about that work.
        let own = self.sessions.by_id.get(&session).map(|own| Served::only(own.caller, session));
        let only_this_caller = self.served == Served::Nobody || Some(self.served) == own;
        let mut at_work = sent.clone().map(|(_, call)| &call.session).chain(self.withdrawn.keys());
        if !only_this_caller || at_work.any(|other| *other != session) {
            return Owner::Unknown;
        }
        let newest = sent
            .by_ref()
            .filter(|(_, call)| call.recipient.streams)
            .max_by_key(|(number, _)| **number);
        Owner::Session(session, newest.map(|(_, call)| call.recipient.address))
    }
}
