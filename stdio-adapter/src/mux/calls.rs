//! Calls in flight: admitting them, and ending them early.

use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;
use toolquay_config::Caller;
use toolquay_config::usage::Outcome;
use toolquay_protocol::mirror::Param;
use toolquay_protocol::{
    ClientCapabilities, Code, Id, Level, Message, Method, RpcError, Splice, render,
};

use super::cache::Fill;
use super::rounds::{Pursuit, Round};
use super::{Client, Event, Multiplexer, Outputs, Recipient, SessionId, Submission};
use crate::Meter;
use crate::memory::Held;

const MAX_CALLS: usize = 8192;
/// How much restart back-off one call waits out, in all.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a server may go on with a call after it was told to stop.
const WIND_DOWN: Duration = Duration::from_secs(10);

pub(super) struct Call<A> {
    pub client: Client,
    /// What the client asked for, whatever has been sent on its behalf since.
    pub method: Method,
    pub waiter: Waiter<A>,
    pub deadline: Instant,
    pub stage: Stage,
    /// The least severe log message that the server was asked for, with this call.
    pub level: Option<Level>,
    /// A hash of the tool, prompt or resource, which a stateless client's retry must match.
    pub target: u64,
    /// The request, while it may have to be sent. The reply, in [`Stage::Answered`].
    pub kept: Option<Box<Held<Kept>>>,
    story: Option<Box<Story>>,
}

/// Who gets a call's outcome.
pub(super) enum Waiter<A> {
    Client(Asker<A>),
    /// Whoever comes back with this secret.
    Parked(u128),
    /// The task with this id.
    Task(Rc<str>),
}

pub(super) struct Asker<A> {
    pub recipient: Recipient<A>,
    /// The client's own id and progress token.
    pub id: Id,
    pub token: Option<Id>,
    pub meter: Option<Meter>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// It is in the backlog, and will wait out this much more back-off.
    Waiting(Duration),
    /// It waits for the reply to an identical call.
    Following,
    /// It waits for a subscription to start, or for a task to end.
    Awaiting,
    Sent,
    /// The server needs the client's answers before it is sent again.
    Asking,
    /// The server wants to hear of it again at this time.
    Resting(Instant),
    /// It was parked when its reply came.
    Answered,
}

pub(super) struct Kept {
    pub message: Message<'static>,
    pub params: Option<Vec<Param>>,
}

/// What only calls that are more than one request and its reply need.
#[derive(Default)]
pub(super) struct Story {
    pub fill: Option<Fill>,
    pub round: Round,
    /// The task that the server has made of the call.
    pub pursuit: Option<Pursuit>,
    /// The server may make a task of the call.
    pub allows_task: bool,
    /// The client asked for a task, in the legacy way.
    pub wants_task: bool,
    /// What it calls, if it may become a task. Not noted for a stateless client without a token,
    /// since any of its calls may.
    pub tool: Option<Box<str>>,
    /// The URI or task that it awaits.
    pub subject: Option<Rc<str>>,
    /// What the client lacked to answer a question.
    pub lacks: Option<ClientCapabilities>,
    /// The `Mcp-Param-*` headers for a remote server.
    pub params: Vec<Param>,
    pub is_reworked: bool,
    pub was_resent: bool,
}

impl<A> Call<A> {
    pub fn story(&self) -> Option<&Story> {
        self.story.as_deref()
    }

    pub fn story_mut(&mut self) -> &mut Story {
        self.story.get_or_insert_default()
    }

    pub fn asker(&self) -> Option<&Asker<A>> {
        match &self.waiter {
            Waiter::Client(asker) => Some(asker),
            Waiter::Parked(_) | Waiter::Task(_) => None,
        }
    }

    /// Whether it is what `session` means by `id`.
    pub fn is_asked_by(&self, session: SessionId, id: &Id) -> bool {
        self.client.session == session && self.asker().is_some_and(|asker| asker.id == *id)
    }

    /// Where messages about the call can go ahead of its reply.
    pub fn stream(&self) -> Option<&A> {
        self.asker().filter(|asker| asker.recipient.streams).map(|asker| &asker.recipient.address)
    }

    pub fn pursued_task(&self) -> Option<&str> {
        Some(&self.story()?.pursuit.as_ref()?.task)
    }

    pub fn may_have_run(&self) -> bool {
        let has_begun = |story: &Story| story.pursuit.is_some() || story.round.count > 0;
        self.stage == Stage::Sent || self.story().is_some_and(has_begun)
    }
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    /// Takes a request that needs the server, or says why not.
    pub(super) fn admit(
        &mut self,
        client: &Client,
        (method, asker): (Method, Asker<A>),
        request: Submission,
        out: &mut impl Outputs<A>,
    ) {
        let is_greeting = matches!(method, Method::Initialize | Method::Discover);
        let timeout = if is_greeting { self.handshake_timeout() } else { self.profile.timeout };
        let mut call = self.new_call(client, method, asker, timeout);
        call.target = self.target_of(client, request.message);
        if self.answer_from_memory(&call, request.message, out) {
            return;
        } else if self.is_asleep() && self.known_greeting().is_some() {
            return self.recite(call, request.message, out);
        }
        // A trial should report the first failure, not sit through restarts.
        let patience = if client.caller == Caller::Gateway { Duration::ZERO } else { PATIENCE };
        match self.check_capacity().and_then(|()| self.wait_out_back_off(patience)) {
            Ok(patience) => call.stage = Stage::Waiting(patience),
            Err(error) => return self.fail_with(&call, &error, out),
        }
        let number = self.fresh_id();
        if self.backlog.is_empty() && self.can_dispatch(&call) {
            return self.dispatch(number, call, Some(request), out);
        }
        match self.keep(&mut call, request) {
            Ok(()) => self.enqueue(number, call),
            Err(error) => self.fail_with(&call, &error, out),
        }
    }

    pub(super) fn new_call(
        &self,
        client: &Client,
        method: Method,
        asker: Asker<A>,
        timeout: Duration,
    ) -> Call<A> {
        Call {
            client: *client,
            method,
            waiter: Waiter::Client(asker),
            deadline: self.now + timeout,
            stage: Stage::Awaiting,
            level: None,
            target: 0,
            kept: None,
            story: None,
        }
    }

    pub(super) fn check_capacity(&self) -> Result<(), RpcError> {
        if self.calls.len() < MAX_CALLS { Ok(()) } else { Err(self.busy()) }
    }

    pub(super) fn busy(&self) -> RpcError {
        self.error(Code::Busy, "has too many calls waiting; try again later", false)
    }

    /// Gives the call a copy of a message.
    pub(super) fn keep(&self, call: &mut Call<A>, from: Submission) -> Result<(), RpcError> {
        let Submission { message, params } = from;
        let copy = || Kept { message: message.clone().into_owned(), params: params.map(Vec::from) };
        let headers = params.unwrap_or_default().iter().map(|own| own.name.len() + own.value.len());
        let held = self.room.hold(message.bytes().len() + headers.sum::<usize>(), copy);
        call.kept = Some(Box::new(held.ok_or_else(|| self.busy())?));
        Ok(())
    }

    pub(super) fn enqueue(&mut self, number: u64, mut call: Call<A>) {
        if !matches!(call.stage, Stage::Waiting(_)) {
            call.stage = Stage::Waiting(Duration::ZERO);
        }
        self.backlog.insert(number);
        self.calls.insert(number, call);
    }

    /// Queues a call that the server is done with, to be sent again under a new number.
    pub(super) fn reissue(&mut self, mut call: Call<A>) {
        call.story_mut().is_reworked = false;
        let number = self.fresh_id();
        self.enqueue(number, call);
    }

    /// Takes a call that will not succeed off the books.
    pub(super) fn remove_failed(&mut self, number: u64) -> Option<Call<A>> {
        let mut call = self.calls.remove(&number)?;
        self.backlog.remove(&number);
        self.untie(number, &mut call);
        match (call.method, call.story().and_then(|story| story.subject.as_ref())) {
            (Method::Subscribe, Some(uri)) => self.sessions.unsubscribe(call.client.session, uri),
            (Method::Listen, _) => drop(self.sessions.remove(call.client.session)),
            _ => {}
        }
        Some(call)
    }

    /// Lets go of all that was waiting on a call that has ended.
    pub(super) fn untie(&mut self, number: u64, call: &mut Call<A>) {
        if let Waiter::Parked(secret) = call.waiter {
            self.parked.remove(&secret);
        }
        self.end_fill(number, call, None);
        if !self.questions.is_empty() {
            self.abandon_questions(|question| question.call == Some(number), "the call has ended");
        }
    }

    /// Removes the chosen calls, and tells the server to stop work on those that it has.
    pub(super) fn withdraw(
        &mut self,
        mut chosen: impl FnMut(u64, &mut Call<A>) -> bool,
    ) -> Vec<Call<A>> {
        let calls = self.calls.iter_mut();
        let numbers = calls.filter_map(|(number, call)| chosen(*number, call).then_some(*number));
        let mut withdrawn = Vec::new();
        for number in numbers.collect::<Vec<_>>() {
            let Some(call) = self.remove_failed(number) else { continue };
            call.asker().into_iter().for_each(|asker| asker.note(Outcome::Cancelled));
            if call.stage == Stage::Sent {
                self.withdrawn.insert(call.client.session, self.now + WIND_DOWN);
                self.send_cancellation(number);
            }
            if let Some(task) = call.pursued_task() {
                self.tell("tasks/cancel", &json!({ "taskId": task }));
            }
            withdrawn.push(call);
        }
        withdrawn
    }

    pub(super) fn expire_calls(&mut self, out: &mut impl Outputs<A>) {
        let now = self.now;
        self.withdrawn.retain(|_, until| now < *until);
        for call in self.withdraw(|_, call| call.deadline <= now) {
            let seconds = self.profile.timeout.as_secs();
            let what = match (call.method, call.stage) {
                (Method::Initialize | Method::Discover, _) => {
                    "did not answer the handshake in time".into()
                }
                (_, Stage::Waiting(_)) => format!("was not ready for the call within {seconds} s"),
                (_, Stage::Asking) => format!("asked a question that got no answer in {seconds} s"),
                _ => format!("sent no reply or progress for {seconds} s"),
            };
            self.fail(&call, Code::Timeout, &what, out);
        }
        let is_rested = |_: &u64, call: &mut Call<A>| matches!(call.stage, Stage::Resting(until) if until <= now);
        for (_, call) in self.calls.extract_if(is_rested).collect::<Vec<_>>() {
            self.reissue(call);
        }
    }

    pub(super) fn fail(
        &mut self,
        call: &Call<A>,
        code: Code,
        what: &str,
        out: &mut impl Outputs<A>,
    ) {
        self.fail_with(call, &self.error(code, what, call.may_have_run()), out);
    }

    pub(super) fn fail_with(
        &mut self,
        call: &Call<A>,
        error: &RpcError,
        out: &mut impl Outputs<A>,
    ) {
        match &call.waiter {
            Waiter::Client(asker) => asker.fail(error, out),
            // Its client is told when it comes back.
            Waiter::Parked(_) => {}
            Waiter::Task(id) => self.fail_task(&call.client, id, error, out),
        }
    }

    /// Says whether the call may have had its effect, since only one that did not is safe to retry.
    pub(super) fn error(&self, code: Code, what: &str, sent: bool) -> RpcError {
        RpcError::new(code, format!("server `{}` {what}", self.profile.name))
            .with_data(json!({ "mayHaveRun": sent }))
    }
}

impl<A: Copy> Asker<A> {
    pub fn note(&self, outcome: Outcome) {
        self.meter.iter().for_each(|meter| meter.note(outcome));
    }

    /// `result` must be JSON.
    pub fn reply(&self, result: &str, out: &mut impl Outputs<A>) {
        let reply = render::result(&self.id, result);
        out.deliver(self.recipient.address, Event::Result(Splice::whole(&reply)));
    }

    pub fn fail(&self, error: &RpcError, out: &mut impl Outputs<A>) {
        self.note(Outcome::Error);
        let reply = render::error(Some(&self.id), error);
        out.deliver(self.recipient.address, Event::Error(Splice::whole(&reply)));
    }
}
