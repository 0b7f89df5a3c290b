//! Calls that the gateway sees through several requests: a stateless server's rounds of
//! questions, and the tasks of either era.

use std::mem;
use std::time::Duration;

use foldhash::HashSet;
use serde_json::{Value, json};
use toolquay_protocol::input::{self, Keyed};
use toolquay_protocol::task::{self, Status, Task};
use toolquay_protocol::{
    ClientCapabilities, Code, Era, Id, Kind, Message, RpcError, Splice, bridge, render,
};

use super::calls::{Call, Stage, Waiter};
use super::questions::Origin;
use super::{Event, Multiplexer, Outputs};
use crate::memory::Held;

const MAX_ROUNDS: usize = 32;
const MAX_TASK_QUESTIONS: usize = 1024;
const MAX_KEY_BYTES: usize = 1024;
const USUAL_POLL_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(30);

/// What goes to the server with the next request.
#[derive(Default)]
pub(super) struct Round {
    pub count: usize,
    pub responses: Vec<Keyed>,
    pub state: Option<String>,
    /// Accounts for the two.
    sizes: Vec<Held<()>>,
}

pub(super) struct Pursuit {
    pub task: String,
    /// When the server last said that the task had changed.
    updated_at: String,
    /// A server may list a question for a while after its answer.
    asked: HashSet<String>,
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    /// Takes a stateless server's `input_required`.
    pub(super) fn input_required(
        &mut self,
        number: u64,
        mut call: Call<A>,
        reply: &Message,
        out: &mut impl Outputs<A>,
    ) {
        let state = reply.request_state();
        if let (Era::Modern, Some(asker), true) =
            (call.client.era(), call.asker(), call.method.takes_input())
        {
            let mut sealed = Vec::new();
            let state = self.seal(call.client.caller, state.as_deref().unwrap_or_default());
            bridge::write_with_state(reply, &asker.id, &state, &mut sealed);
            return out.deliver(asker.recipient.address, Event::Result(Splice::whole(&sealed)));
        }
        let size = self.room.hold(state.as_ref().map_or(0, |state| state.len()), || ());
        let round = &mut call.story_mut().round;
        let count = round.count + 1;
        *round = Round {
            count,
            responses: Vec::new(),
            state: state.map(Into::into),
            sizes: Vec::from_iter(size),
        };
        let what = match round.sizes.is_empty() {
            true => "sent more state than the gateway can hold".to_owned(),
            false if count > MAX_ROUNDS => format!("asked for input more than {MAX_ROUNDS} times"),
            false if !call.method.takes_input() => {
                "asked for input to a method that takes none".into()
            }
            false => {
                return self.ask_for(
                    input::requests_in(reply),
                    (number, call),
                    Duration::ZERO,
                    out,
                );
            }
        };
        self.fail(&call, Code::BadReply, &what, out);
    }

    /// Puts the call back, to wait for answers to `requests` or, if there are none, for `pause`.
    fn ask_for(
        &mut self,
        requests: Vec<(String, &str)>,
        (number, mut call): (u64, Call<A>),
        pause: Duration,
        out: &mut impl Outputs<A>,
    ) {
        call.stage =
            if requests.is_empty() { Stage::Resting(self.now + pause) } else { Stage::Asking };
        if call.asker().is_some() && !requests.is_empty() {
            call.deadline = self.now + self.profile.timeout;
        }
        let opened = requests
            .into_iter()
            .try_for_each(|(key, request)| self.open_input((number, &call), key, request));
        self.calls.insert(number, call);
        match opened {
            Ok(()) => self.present_questions(number, out),
            Err(error) => self.abort(number, &error, out),
        }
    }

    fn open_input(
        &mut self,
        (number, call): (u64, &Call<A>),
        key: String,
        request: &str,
    ) -> Result<(), RpcError> {
        let (question, client) = (self.fresh_id(), &call.client);
        let (mut request, needs) = input::to_request(request, &Id::from(question))
            .filter(|_| key.len() <= MAX_KEY_BYTES)
            .ok_or_else(|| {
                self.error(Code::BadReply, "asked for input of an unknown kind", true)
            })?;
        if !client.hello.capabilities.has(needs) {
            return Err(needs.missing());
        }
        match (&call.waiter, client.era()) {
            (Waiter::Task(task), Era::Legacy) => {
                request = render::parsed(bridge::for_task(&request, task))?
            }
            (Waiter::Client(_), _)
                if call.stream().copied().or(self.listener_of(client.session)).is_none() =>
            {
                return Err(self.error(
                    Code::Unavailable,
                    "has a question, and the client has no stream open",
                    true,
                ));
            }
            _ => {}
        }
        self.open_question(question, (client.session, Some(number)), Origin::Input(key), request)
    }

    fn abort(&mut self, number: u64, error: &RpcError, out: &mut impl Outputs<A>) {
        for call in self.withdraw(|own, _| own == number) {
            self.fail_with(&call, error, out);
        }
    }

    pub(super) fn input_given(
        &mut self,
        number: u64,
        (key, result): (String, &str),
        out: &mut impl Outputs<A>,
    ) {
        let Some(size) = self.room.hold(result.len(), || ()) else {
            return self.abort(number, &self.busy(), out);
        };
        let Some(call) = self.calls.get_mut(&number) else { return };
        let round = &mut call.story_mut().round;
        round.responses.push((key, result.to_owned()));
        round.sizes.push(size);
        self.questions_answered(number, out);
    }

    /// A stateless server has no way to hear of an error.
    pub(super) fn input_refused(&mut self, number: u64, cause: &str, out: &mut impl Outputs<A>) {
        let what = format!("asked a question that the client failed to answer: {cause:.500}");
        self.abort(number, &self.error(Code::Internal, &what, true), out);
    }

    /// Lets a call go on if that was the last of its questions.
    pub(super) fn questions_answered(&mut self, number: u64, out: &mut impl Outputs<A>) {
        self.task_questions_changed(number, out);
        if self.calls.get(&number).is_some_and(|call| call.stage == Stage::Asking)
            && self.questions.values().all(|question| question.call != Some(number))
            && let Some(mut call) = self.calls.remove(&number)
        {
            call.deadline = call.deadline.max(self.now + self.profile.timeout);
            self.reissue(call);
        }
    }

    /// The server has made a task of the call. If the client knows tasks, it gets one too.
    pub(super) fn task_created(
        &mut self,
        mut call: Call<A>,
        task: Task,
        out: &mut impl Outputs<A>,
    ) {
        let pursuit = Pursuit {
            task: task.id.clone(),
            updated_at: task.updated_at.clone(),
            asked: HashSet::default(),
        };
        let knows_tasks = call.client.era() == Era::Modern || call.story_mut().wants_task;
        (call.kept, call.level) = (None, None);
        let story = call.story_mut();
        (story.round, story.pursuit) = (Round::default(), Some(pursuit));
        if knows_tasks {
            self.announce_task(&mut call, Some(task), out);
        }
        self.reissue(call);
    }

    /// Sends the next request about a call's task.
    pub(super) fn pursue(&mut self, number: u64, call: &mut Call<A>, era: Era) -> Stage {
        let (capabilities, task) =
            (call.client.hello.capabilities, Value::from(call.pursued_task()));
        let answers = input::retry(&call.story_mut().round.responses, None);
        let (method, params) = match era {
            // It returns when the task ends, and carries the task's questions until then.
            Era::Legacy => ("tasks/result", json!({ "taskId": task }).to_string()),
            Era::Modern if answers.is_empty() => {
                ("tasks/get", json!({ "taskId": task }).to_string())
            }
            Era::Modern => ("tasks/update", format!(r#"{{"taskId":{task},{answers}}}"#)),
        };
        let request = render::raw(Some(&Id::from(number)), method, &params);
        self.write_own(era, request, capabilities.with(ClientCapabilities::TASKS));
        Stage::Sent
    }

    pub(super) fn pursuit_replied(
        &mut self,
        number: u64,
        mut call: Call<A>,
        reply: &Message,
        out: &mut impl Outputs<A>,
    ) {
        if self.spoken == Era::Legacy || reply.kind() == Kind::Error {
            return self.conclude(number, call, reply, out);
        }
        // Answers are kept until now, in case their request is lost. Its reply is empty.
        call.story_mut().round = Round::default();
        let Some(report) = Task::reported_in(reply) else {
            return self.ask_for(Vec::new(), (number, call), Duration::ZERO, out);
        };
        self.note_report(&call, &report, out);
        if report.status.is_final() {
            return match task::outcome_in(reply, &Id::from(number)) {
                Some(outcome) => self.conclude(number, call, &outcome, out),
                None if report.status == Status::Cancelled => {
                    self.fail(&call, Code::Internal, "cancelled the task", out)
                }
                None => self.fail(&call, Code::BadReply, "ended the task with no result", out),
            };
        }
        let Some(pursuit) = &mut call.story_mut().pursuit else { return };
        let mut requests = input::requests_in(reply);
        requests.retain(|(key, _)| {
            pursuit.asked.len() < MAX_TASK_QUESTIONS && pursuit.asked.insert(key.clone())
        });
        let pause = report.poll_interval.unwrap_or(USUAL_POLL_INTERVAL).min(LONGEST_POLL_INTERVAL);
        // A change counts as progress.
        if mem::replace(&mut pursuit.updated_at, report.updated_at.clone()) != report.updated_at {
            call.deadline = call.deadline.max(self.now + self.profile.timeout);
        }
        self.ask_for(requests, (number, call), pause, out);
    }

    pub(super) fn pursuer_of(&self, task: &str) -> Option<u64> {
        self.calls
            .iter()
            .find(|(_, call)| call.pursued_task() == Some(task))
            .map(|(number, _)| *number)
    }
}
