//! What clients send.

use std::time::Instant;

use toolquay_config::Isolation;
use toolquay_protocol::{Code, Era, Hello, Kind, Level, Message, Method, RpcError};

use super::calls::{Asker, Stage, Waiter};
use super::{Client, Event, Multiplexer, Outputs, Recipient, SessionId, Submission};
use crate::Meter;

impl<A: Copy + PartialEq> Multiplexer<A> {
    /// Whether a sleeping instance must be woken before it takes `message`.
    pub fn needs_process(message: &Message) -> bool {
        use Method::{Ping, SetLevel, Task, Unsubscribe};
        matches!(
            message.kind(),
            Kind::Request(method) if !matches!(method, Ping | SetLevel | Unsubscribe | Task(_))
        )
    }

    /// Takes a message from a session that has joined. The recipient gets exactly one event that
    /// ends the exchange, now or later.
    pub fn client_sent(
        &mut self,
        client: &Client,
        recipient: Recipient<A>,
        (submission, meter): (Submission, Option<Meter>),
        now: Instant,
        out: &mut impl Outputs<A>,
    ) {
        self.now = now;
        let message = submission.message;
        if let (Kind::Request(method), Some(id)) = (message.kind(), message.id()) {
            let asker = Asker { recipient, id, token: message.offered_token(), meter };
            self.request(client, (method, asker), submission, out);
            if !self.questions.is_empty() {
                self.ask_held_questions(out);
            }
        } else {
            if client.era() == Era::Legacy {
                self.remark(client.session, message, out);
            }
            out.deliver(recipient.address, Event::Accepted);
            self.check_server_reads(out);
        }
        self.catch_up(out);
    }

    /// Opens a session's stream of unsolicited messages, in place of any earlier one. In the
    /// HTTP+SSE transport it `carries_replies` too.
    pub fn listen(
        &mut self,
        client: &Client,
        address: A,
        carries_replies: bool,
        out: &mut impl Outputs<A>,
    ) {
        let Some(session) = self.sessions.by_id.get_mut(&client.session) else {
            return out.deliver(address, Event::Closed);
        };
        session.close_listener(out);
        (session.listener, session.carries_replies) = (Some(address), carries_replies);
        session.listener_scopes = client.scopes;
        out.deliver(address, Event::Listening);
        self.ask_held_questions(out);
    }

    /// The stream of an HTTP+SSE session, and what its client has said of itself.
    pub fn reply_stream(&self, session: SessionId) -> Option<(A, Hello)> {
        let session = self.sessions.by_id.get(&session).filter(|own| own.carries_replies)?;
        Some((session.listener?, session.client.hello))
    }

    /// A recipient has disconnected. From a stateless client that is a cancellation. A legacy
    /// client's call stays in flight, so that what the server says about it is never taken for
    /// another client's.
    pub fn disconnected(&mut self, session: SessionId, address: A, out: &mut impl Outputs<A>) {
        let own = self.sessions.by_id.get_mut(&session);
        match own.filter(|own| own.listener == Some(address)) {
            Some(own) if own.subscription.is_some() => drop(self.sessions.remove(session)),
            Some(own) => (own.listener, own.last_seen) = (None, self.now),
            None => drop(self.withdraw(|_, call| {
                let is_moot = call.client.era() == Era::Modern
                    || (call.stage == Stage::Awaiting && matches!(call.method, Method::Task(_)));
                let Waiter::Client(Asker { recipient, .. }) = &mut call.waiter else {
                    return false;
                };
                recipient.streams &= recipient.address != address;
                is_moot && recipient.address == address
            })),
        }
        self.catch_up(out);
    }

    fn request(
        &mut self,
        client: &Client,
        (method, asker): (Method, Asker<A>),
        request: Submission,
        out: &mut impl Outputs<A>,
    ) {
        let message = request.message;
        let outcome = match method {
            Method::Ping => Ok(()),
            Method::SetLevel => self.set_level(client.session, message),
            Method::Unsubscribe => {
                self.sessions.unsubscribe(client.session, &message.uri().unwrap_or_default());
                Ok(())
            }
            Method::Task(method) => {
                return self.task_request(client, (method, asker), message, out);
            }
            _ => {
                self.last_used = self.now;
                if let Some(secret) = Self::parking_secret(client, message) {
                    return self.resume(client, (method, asker), (secret, message), out);
                }
                if method == Method::Initialize {
                    self.sessions
                        .by_id
                        .entry(client.session)
                        .and_modify(|own| own.client = *client);
                }
                self.found(client);
                self.watches.hasten();
                return self.admit(client, (method, asker), request, out);
            }
        };
        match outcome {
            Ok(()) => asker.reply("{}", out),
            Err(error) => asker.fail(&error, out),
        }
    }

    /// Takes a notification or an answer.
    fn remark(&mut self, session: SessionId, message: &Message, out: &mut impl Outputs<A>) {
        match message.kind() {
            Kind::Result | Kind::Error => self.answer(session, message, out),
            Kind::Notification(Method::Cancelled) => self.cancel(session, message, out),
            Kind::Notification(Method::RootsChanged)
                if self.profile.isolation == Isolation::Session
                    && self.era() == Some(Era::Legacy) =>
            {
                // What a server lists may depend on them.
                self.cache.clear();
                self.send(message.unchanged());
            }
            // The server has had the gateway's `initialized`, and nothing else is meant for it.
            _ => {}
        }
    }

    fn set_level(&mut self, session: SessionId, request: &Message) -> Result<(), RpcError> {
        let level = request.level().ok_or_else(|| {
            let text = format!("`params.level` must be one of {}", Level::NAMES.join(", "));
            RpcError::new(Code::InvalidParams, text)
        })?;
        self.sessions.by_id.entry(session).and_modify(|session| session.level = Some(level));
        self.sync_level();
        Ok(())
    }

    fn cancel(&mut self, session: SessionId, notice: &Message, out: &mut impl Outputs<A>) {
        let Some(id) = notice.subject() else { return };
        let cancelled = self.withdraw(|_, call| call.is_asked_by(session, &id));
        for asker in cancelled.iter().filter_map(|call| call.asker()) {
            out.deliver(asker.recipient.address, Event::Closed);
        }
    }
}
