//! What clients send.

use std::time::Instant;

use toolquay_config::Isolation;
use toolquay_protocol::{Code, Id, Kind, Level, Message, Method, RpcError};

use super::calls::{Purpose, reply_error, reply_result};
use super::{Client, Event, Multiplexer, Outputs, Recipient, SessionId};

impl<A: Copy + PartialEq> Multiplexer<A> {
    /// Whether a sleeping instance must be woken before it takes `message`.
    pub fn needs_process(message: &Message) -> bool {
        matches!(
            message.kind(),
            Kind::Request(method) if !matches!(method, Method::Ping | Method::SetLevel | Method::Unsubscribe)
        )
    }

    /// Takes a message from a session that has joined. The recipient gets exactly one event that
    /// ends the exchange, now or later.
    pub fn client_sent(
        &mut self,
        client: &Client,
        recipient: Recipient<A>,
        message: &Message,
        now: Instant,
        out: &mut impl Outputs<A>,
    ) {
        match (message.kind(), message.id()) {
            (Kind::Request(method), Some(id)) => {
                if method == Method::Subscribe {
                    self.make_room_to_subscribe(client.caller, out);
                }
                match self.request(client, recipient, (method, id.clone(), message), now) {
                    Ok(None) => {}
                    Ok(Some(result)) => reply_result(recipient.address, &id, &result, out),
                    Err(error) => reply_error(recipient.address, &id, &error, out),
                }
                return self.ask_held_questions(out);
            }
            (Kind::Result | Kind::Error, _) => self.answer(client.session, message),
            (Kind::Notification(Method::Cancelled), _) => self.cancel(client.session, message, out),
            (Kind::Notification(Method::RootsChanged), _)
                if self.isolation == Isolation::Session =>
            {
                self.send(message.unchanged());
            }
            // The server has had the gateway's `initialized`, and nothing else is meant for it.
            _ => {}
        }
        out.deliver(recipient.address, Event::Accepted);
        self.check_server_reads(out);
    }

    /// Opens a session's stream of unsolicited messages, in place of any earlier one.
    pub fn listen(&mut self, session: SessionId, address: A, out: &mut impl Outputs<A>) {
        let Some(session) = self.sessions.by_id.get_mut(&session) else {
            return out.deliver(address, Event::Closed);
        };
        if let Some(earlier) = session.listener.replace(address) {
            out.deliver(earlier, Event::Closed);
        }
        out.deliver(address, Event::Listening);
        self.ask_held_questions(out);
    }

    /// A recipient has disconnected. That cancels nothing: its call stays in flight, so that what
    /// the server says about it is never taken for another client's.
    pub fn disconnected(&mut self, session: SessionId, address: A) {
        let session = self.sessions.by_id.get_mut(&session);
        if session.and_then(|session| session.listener.take_if(|own| *own == address)).is_none()
            && let Some(call) =
                self.calls.values_mut().find(|call| call.recipient.address == address)
        {
            call.recipient.streams = false;
        }
    }

    /// Returns the result if the gateway has it.
    fn request(
        &mut self,
        client: &Client,
        recipient: Recipient<A>,
        (method, id, request): (Method, Id, &Message),
        now: Instant,
    ) -> Result<Option<String>, RpcError> {
        let empty = || Ok(Some("{}".to_owned()));
        let uri = || request.uri().unwrap_or_default();
        let purpose = match method {
            Method::Ping => return empty(),
            Method::SetLevel => {
                return self.set_level(client.session, request).and_then(|()| empty());
            }
            Method::Unsubscribe => {
                let was_last = self.sessions.unsubscribe(client.session, &uri());
                if !was_last || self.greeting().is_none() {
                    return empty();
                }
                Purpose::Forward
            }
            Method::Subscribe => self
                .sessions
                .subscribe(client.session, &uri())?
                .map_or(Purpose::Forward, Purpose::Subscribe),
            Method::Initialize => match self.greeting() {
                Some(greeting) => return Ok(Some(greeting.result(client.hello.revision))),
                None => Purpose::Greet(client.hello.revision),
            },
            _ => Purpose::Forward,
        };
        self.last_used = now;
        self.declare(client.hello.capabilities, now);
        let subscribes = matches!(purpose, Purpose::Subscribe(_));
        let admitted = self.admit(client, recipient, (id, request), purpose, now);
        if admitted.is_err() && subscribes {
            self.sessions.unsubscribe(client.session, &uri());
        }
        admitted.map(|()| None)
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
        for call in self.withdraw(|call| call.session == session && call.id == id) {
            out.deliver(call.recipient.address, Event::Closed);
        }
    }
}
