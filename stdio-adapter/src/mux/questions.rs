//! What a server asks of a client, and the answers.

use std::time::Instant;

use toolquay_config::Isolation;
use toolquay_protocol::input::{self, Keyed};
use toolquay_protocol::{
    Code, Era, Id, Kind, Message, Method, Question, RpcError, Splice, bridge, render,
};

use super::calls::{Call, Waiter};
use super::owner::Owner;
use super::{Event, Multiplexer, Outputs, SessionId};
use crate::memory::Held;

const MAX_QUESTIONS: usize = 1024;

pub(super) struct OpenQuestion {
    /// The only legacy session that may answer.
    pub session: SessionId,
    /// The call that cannot go on without it, where the gateway has to know.
    pub call: Option<u64>,
    pub origin: Origin,
    deadline: Instant,
    /// The request under its private id, until a legacy client has been sent it.
    pub request: Option<Held<Message<'static>>>,
}

pub(super) enum Origin {
    /// A legacy server's request, with its own id.
    Request(Id),
    /// One of a stateless server's `inputRequests`, with its key.
    Input(String),
}

impl OpenQuestion {
    pub fn is_request(&self) -> bool {
        matches!(self.origin, Origin::Request(_))
    }
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub(super) fn question(
        &mut self,
        request: &Message,
        about: Option<u64>,
        out: &mut impl Outputs<A>,
    ) {
        let Some(id) = request.id() else { return };
        if request.kind() == Kind::Request(Method::Ping) {
            return self.send(Splice::whole(&render::result(&id, "{}")));
        }
        if let Err(error) = self.ask((id.clone(), request), about, out) {
            self.send(Splice::whole(&render::error(Some(&id), &error)));
        }
    }

    fn ask(
        &mut self,
        (id, request): (Id, &Message),
        about: Option<u64>,
        out: &mut impl Outputs<A>,
    ) -> Result<(), RpcError> {
        let unknown = |text| RpcError::new(Code::MethodNotFound, text);
        let unroutable = |text| RpcError::new(Code::Unavailable, text);
        let needs =
            input::needs(request).ok_or(unknown("the gateway does not pass on this method"))?;
        let is_roots = request.kind() == Kind::Request(Method::Ask(Question::Roots));
        let is_alone = self.profile.isolation == Isolation::Session;

        let task = bridge::related_task(request).and_then(|task| self.pursuer_of(&task));
        let may_own =
            |call: &Call<A>| call.client.era() == Era::Legacy || call.method.takes_input();
        let (client, call) = match self.owner(task.or(about), may_own) {
            Owner::Call(number, call) if may_own(call) => Some((call.client, Some((number, call)))),
            Owner::Nobody if is_alone => {
                let mut clients = self.sessions.by_id.values().map(|own| own.client);
                clients.find(|client| client.era() == Era::Legacy).map(|client| (client, None))
            }
            _ => None,
        }
        .ok_or(unroutable("the gateway cannot tell which client this is for"))?;
        let stream = call.and_then(|(_, call)| call.stream().copied());
        // A legacy client answers a legacy server by the question's id, whichever call it is for.
        let bound = call.filter(|(_, call)| client.era() == Era::Modern || call.asker().is_none());
        let bound = bound.map(|(number, _)| number);

        if !client.hello.capabilities.has(needs) {
            if let Some(call) = bound.and_then(|number| self.calls.get_mut(&number)) {
                call.story_mut().lacks = Some(needs);
            }
            return Err(unknown("the client does not support this method"));
        } else if is_roots && !is_alone {
            return Err(unknown("only a server with `session` isolation may ask for roots"));
        }
        let stream = stream.or(self.listener_of(client.session));
        // Servers ask for roots right after the handshake, before the client has a stream.
        if bound.is_none() && stream.is_none() && !is_roots {
            return Err(unroutable("the client has no stream open"));
        }
        let number = self.fresh_id();
        let mut request = render::parsed(request.with_id(&Id::from(number)).to_vec())?;
        if let Some(Waiter::Task(task)) =
            bound.and_then(|call| self.calls.get(&call)).map(|call| &call.waiter)
        {
            request = render::parsed(bridge::for_task(&request, task))?;
        }
        self.open_question(number, (client.session, bound), Origin::Request(id), request)?;
        match (bound, stream) {
            (Some(call), _) => self.present_questions(call, out),
            (None, Some(stream)) => {
                self.send_questions(|own| own.call.is_none(), (client.session, stream), out)
            }
            (None, None) => {}
        }
        Ok(())
    }

    pub(super) fn open_question(
        &mut self,
        number: u64,
        (session, call): (SessionId, Option<u64>),
        origin: Origin,
        request: Message<'static>,
    ) -> Result<(), RpcError> {
        let request = self.room.hold(request.bytes().len(), || request);
        if request.is_none() || self.questions.len() >= MAX_QUESTIONS {
            return Err(RpcError::new(Code::Busy, "too many questions are unanswered"));
        }
        let deadline = self.now + self.profile.timeout;
        self.questions.insert(number, OpenQuestion { session, call, origin, deadline, request });
        Ok(())
    }

    pub(super) fn listener_of(&self, session: SessionId) -> Option<A> {
        self.sessions.by_id.get(&session)?.listener
    }

    /// Puts a call's open questions before its client, in the way that suits both.
    pub(super) fn present_questions(&mut self, number: u64, out: &mut impl Outputs<A>) {
        let Some(call) = self.calls.get(&number) else { return };
        let session = call.client.session;
        let stream = match (&call.waiter, call.client.era()) {
            (Waiter::Parked(_), _) => None,
            (Waiter::Client(_), Era::Modern) => return self.park(number, out),
            (Waiter::Client(_), Era::Legacy) => {
                call.stream().copied().or(self.listener_of(session)).map(|stream| (session, stream))
            }
            (Waiter::Task(_), _) => self.task_questions_changed(number, out),
        };
        if let Some(stream) = stream {
            self.send_questions(|question| question.call == Some(number), stream, out);
        }
    }

    /// Sends a legacy session the chosen among the questions that have not been sent.
    pub(super) fn send_questions(
        &mut self,
        chosen: impl Fn(&OpenQuestion) -> bool,
        (session, stream): (SessionId, A),
        out: &mut impl Outputs<A>,
    ) {
        for question in self.questions.values_mut().filter(|question| chosen(question)) {
            if (question.call.is_some() || question.session == session)
                && let Some(request) = question.request.take()
            {
                question.session = session;
                out.deliver(stream, Event::Message(request.value.unchanged()));
            }
        }
    }

    /// A call's open questions, as `inputRequests`.
    pub(super) fn input_requests(&self, call: u64) -> Vec<Keyed> {
        let open = self.questions.iter().filter(|(_, question)| question.call == Some(call));
        let embed = |(number, question): (&u64, &OpenQuestion)| {
            Some((question.key(*number), input::from_request(&question.request.as_ref()?.value)))
        };
        open.filter_map(embed).collect()
    }

    fn stream_of(&self, session: SessionId) -> Option<A> {
        let own = self.calls.iter().filter(|(_, call)| call.client.session == session);
        let streams = own.filter_map(|(number, call)| Some((number, *call.stream()?)));
        streams
            .max_by_key(|(number, _)| **number)
            .map(|(_, stream)| stream)
            .or(self.listener_of(session))
    }

    pub(super) fn ask_held_questions(&mut self, out: &mut impl Outputs<A>) {
        // Only a session's own instance holds any, so they are all for one session.
        let held = self.questions.values().find(|own| own.call.is_none() && own.request.is_some());
        if let Some(stream) = held.and_then(|own| Some((own.session, self.stream_of(own.session)?)))
        {
            self.send_questions(|question| question.call.is_none(), stream, out);
        }
    }

    /// Takes a legacy client's reply.
    pub(super) fn answer(
        &mut self,
        session: SessionId,
        answer: &Message,
        out: &mut impl Outputs<A>,
    ) {
        let is_asked =
            |question: &OpenQuestion| question.session == session && question.request.is_none();
        if let Some(number) = answer.id().and_then(|id| id.as_number())
            && self.questions.get(&number).is_some_and(is_asked)
            && let Some(question) = self.questions.remove(&number)
        {
            match (question.origin, question.call) {
                (Origin::Request(id), call) => {
                    self.send(answer.with_id(&id));
                    call.into_iter().for_each(|call| self.questions_answered(call, out));
                }
                (Origin::Input(key), Some(call)) => match input::answer_in(answer) {
                    Some(result) => self.input_given(call, (key, result), out),
                    None => self.input_refused(call, &answer.error_text(), out),
                },
                (Origin::Input(_), None) => {}
            }
        }
    }

    /// Takes a stateless client's `inputResponses`. Those that answer nothing are ignored.
    pub(super) fn answer_all(
        &mut self,
        call: u64,
        responses: Vec<(String, &str)>,
        out: &mut impl Outputs<A>,
    ) {
        let open = self.questions.iter().filter(|(_, question)| question.call == Some(call));
        let mut open: foldhash::HashMap<_, _> =
            open.map(|(number, own)| (own.key(*number), *number)).collect();
        for (key, result) in responses {
            match open
                .remove(&key)
                .and_then(|number| self.questions.remove(&number))
                .map(|own| own.origin)
            {
                Some(Origin::Request(id)) => {
                    self.send(Splice::whole(&render::result(&id, result)));
                    self.questions_answered(call, out);
                }
                Some(Origin::Input(key)) => self.input_given(call, (key, result), out),
                None => {}
            }
        }
    }

    pub(super) fn question_cancelled(&mut self, notice: &Message, out: &mut impl Outputs<A>) {
        let subject = notice.subject();
        let is_meant = |_: &u64, question: &mut OpenQuestion| matches!(&question.origin, Origin::Request(id) if Some(id) == subject.as_ref());
        let Some((number, question)) = self.questions.extract_if(.., is_meant).next() else {
            return;
        };
        if let Some(stream) =
            self.stream_of(question.session).filter(|_| question.request.is_none())
        {
            out.deliver(stream, Event::Message(notice.with_subject(&Id::from(number))));
        }
        question.call.into_iter().for_each(|call| self.questions_answered(call, out));
    }

    /// The others last as long as their calls.
    pub(super) fn expire_questions(&mut self) {
        let now = self.now;
        self.abandon_questions(
            |question| question.call.is_none() && question.deadline <= now,
            "the client did not answer in time",
        );
    }

    pub(super) fn abandon_questions(&mut self, chosen: impl Fn(&OpenQuestion) -> bool, why: &str) {
        let abandoned: Vec<_> =
            self.questions.extract_if(.., |_, question| chosen(question)).collect();
        for (_, question) in abandoned {
            if let Origin::Request(id) = &question.origin {
                let error = RpcError::new(Code::Unavailable, why);
                self.send(Splice::whole(&render::error(Some(id), &error)));
            }
        }
    }
}

impl OpenQuestion {
    /// What a stateless client knows it by.
    fn key(&self, number: u64) -> String {
        match &self.origin {
            Origin::Request(_) => format!("question-{number}"),
            Origin::Input(key) => key.clone(),
        }
    }
}
