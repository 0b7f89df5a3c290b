//! The server's requests to a client, and the answers.

use std::time::Instant;

use toolquay_config::Isolation;
use toolquay_protocol::{Code, Id, Message, Method, Question, RpcError, Splice, render};

use super::from_server::Owner;
use super::{Event, Multiplexer, Outputs, SessionId};

const MAX_QUESTIONS: usize = 256;
const MAX_HELD_BYTES: usize = 4096;

pub(super) struct OpenQuestion {
    /// The only session that may answer.
    pub session: SessionId,
    /// The server's own id.
    id: Id,
    deadline: Instant,
    /// The request, until the client opens a stream to carry it.
    held: Option<Vec<u8>>,
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub(super) fn question(
        &mut self,
        method: Method,
        request: &Message,
        now: Instant,
        out: &mut impl Outputs<A>,
    ) {
        let Some(id) = request.id() else { return };
        let asked = match method {
            Method::Ping => return self.send(Splice::whole(&render::result(&id, "{}"))),
            Method::Ask(question) => self.ask(question, (id.clone(), request), now, out),
            _ => {
                Err(RpcError::new(Code::MethodNotFound, "the gateway does not pass on this method"))
            }
        };
        if let Err(error) = asked {
            self.send(Splice::whole(&render::error(Some(&id), &error)));
        }
    }

    fn ask(
        &mut self,
        question: Question,
        (id, request): (Id, &Message),
        now: Instant,
        out: &mut impl Outputs<A>,
    ) -> Result<(), RpcError> {
        let unroutable = |text| RpcError::new(Code::Unavailable, text);
        let unsupported =
            || RpcError::new(Code::MethodNotFound, "the client does not support this method");
        let alone = self.isolation == Isolation::Session;
        let session = match self.owner() {
            Owner::Session(session, _) => Some(session),
            Owner::Nobody if alone => self.sessions.by_id.keys().next().copied(),
            Owner::Nobody | Owner::Unknown => None,
        };
        let session = session
            .ok_or_else(|| unroutable("the gateway cannot tell which client this is for"))?;
        let answers =
            self.sessions.by_id.get(&session).is_some_and(|own| own.capabilities.answers(question));
        if !answers || (question == Question::Roots && !alone) {
            return Err(unsupported());
        }
        if self.questions.len() >= MAX_QUESTIONS {
            return Err(RpcError::new(Code::Busy, "too many questions are unanswered"));
        }

        let number = self.fresh_id();
        let private = Id::from(number);
        let request = request.with_id(&private);
        let mut held = None;
        match self.stream_of(session) {
            Some(address) => out.deliver(address, Event::Message(request)),
            // Servers ask for roots right after the handshake, before the client has a stream.
            None if question == Question::Roots && request.size() <= MAX_HELD_BYTES => {
                held = Some(request.to_vec())
            }
            None => return Err(unroutable("the client has no stream open")),
        }
        self.questions
            .insert(number, OpenQuestion { session, id, deadline: now + self.timeout, held });
        Ok(())
    }

    fn stream_of(&self, session: SessionId) -> Option<A> {
        match self.owner() {
            Owner::Session(owner, Some(call)) if owner == session => Some(call),
            _ => self.sessions.by_id.get(&session)?.listener,
        }
    }

    pub(super) fn ask_held_questions(&mut self, out: &mut impl Outputs<A>) {
        // Only a session's own instance holds any, so they are all for one session.
        let first = self.questions.values().find(|question| question.held.is_some());
        if let Some(address) = first.and_then(|question| self.stream_of(question.session)) {
            for request in self.questions.values_mut().filter_map(|question| question.held.take()) {
                out.deliver(address, Event::Message(Splice::whole(&request)));
            }
        }
    }

    pub(super) fn answer(&mut self, session: SessionId, answer: &Message) {
        if let Some(number) = answer.id().and_then(|id| id.as_number())
            && self.questions.get(&number).is_some_and(|question| question.session == session)
            && let Some(question) = self.questions.remove(&number)
        {
            self.send(answer.with_id(&question.id));
        }
    }

    pub(super) fn question_cancelled(&mut self, notice: &Message, out: &mut impl Outputs<A>) {
        let subject = notice.subject();
        let cancelled = self
            .questions
            .extract_if(.., |_, question| Some(&question.id) == subject.as_ref())
            .next();
        if let Some((number, question)) = cancelled
            && let Some(address) = self.stream_of(question.session)
        {
            out.deliver(address, Event::Message(notice.with_subject(&Id::from(number))));
        }
    }

    pub(super) fn expire_questions(&mut self, now: Instant) {
        self.abandon_questions(
            |question| question.deadline <= now,
            "the client did not answer in time",
        );
    }

    pub(super) fn abandon_questions(&mut self, chosen: impl Fn(&OpenQuestion) -> bool, why: &str) {
        let abandoned: Vec<_> =
            self.questions.extract_if(.., |_, question| chosen(question)).collect();
        for (_, question) in abandoned {
            let error = RpcError::new(Code::Unavailable, why);
            self.send(Splice::whole(&render::error(Some(&question.id), &error)));
        }
    }
}
