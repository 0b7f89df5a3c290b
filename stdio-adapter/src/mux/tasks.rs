//! Tasks as clients see them.
//!
//! The two eras' tasks are incompatible, and a server's own `tasks/list` would show every caller's.
//! So the gateway follows each task to its end, and answers for it to its caller alone.

use std::cmp::Reverse;
use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use toolquay_config::random_bytes;
use toolquay_protocol::task::{Status, Task};
use toolquay_protocol::{
    ClientCapabilities, Code, Era, Id, Kind, Message, Method, RpcError, Splice, TaskMethod, bridge,
    input, render,
};

use super::calls::{Asker, Call, Stage, Waiter};
use super::owner::Served;
use super::{Client, Event, Multiplexer, Outputs, Profile, SessionId};
use crate::memory::{Allotment, Held};

/// Running tasks are calls, and are bounded as those are.
const MAX_FINISHED: usize = 4096;
const LONGEST_RUN: Duration = Duration::from_secs(24 * 3600);
/// How long an outcome is kept: the task's own lifetime, within these.
const RETENTION: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(24 * 3600)];

type Key = (Served, Rc<str>);

pub(super) struct Tasks {
    records: HashMap<Key, Record>,
    room: Allotment,
    most_bytes: usize,
}

struct Record {
    task: Task,
    /// The client that started it.
    client: Client,
    tool: Option<Box<str>>,
    /// Once it has ended: the reply in that client's form, and until when it is kept.
    outcome: Option<(Held<Message<'static>>, Instant)>,
}

impl Record {
    /// A task is its caller's, but a token may allow less than its caller has.
    fn is_open_to<A>(&self, client: &Client, out: &impl Outputs<A>) -> bool {
        match &self.tool {
            Some(tool) if client.scopes.is_some() => out.may_call(client, tool),
            _ => !out.is_narrowed(client),
        }
    }

    fn reply(&self) -> Option<&Message<'static>> {
        self.outcome.as_ref().map(|(reply, _)| &reply.value)
    }
}

impl Tasks {
    pub fn new(profile: &Profile) -> Self {
        Self {
            records: HashMap::default(),
            room: Allotment::new(profile.room_bytes, &profile.outcomes),
            most_bytes: profile.room_bytes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn expire(&mut self, now: Instant) {
        self.records
            .retain(|_, record| record.outcome.as_ref().is_none_or(|(_, until)| now < *until));
    }

    /// Drops the tasks that the chosen clients started.
    pub fn forget(&mut self, chosen: impl Fn(&Client) -> bool) {
        self.records.retain(|_, record| !chosen(&record.client));
    }

    /// Holds `reply`, in place of its owner's oldest outcomes if the owner has too many.
    fn hold(&mut self, owner: Served, reply: Message<'static>) -> Option<Held<Message<'static>>> {
        let own = self.records.iter().filter(|((other, _), _)| *other == owner);
        let finished = own.filter_map(|(key, record)| {
            let (reply, until) = record.outcome.as_ref()?;
            Some((Reverse(*until), reply.value.bytes().len(), key.clone()))
        });
        let mut newest_first: Vec<_> = finished.collect();
        newest_first.sort_unstable_by_key(|(until, ..)| *until);
        let mut total = reply.bytes().len();
        for (index, (_, bytes, key)) in newest_first.into_iter().enumerate() {
            total += bytes;
            if total > self.most_bytes || index + 1 >= MAX_FINISHED {
                self.records.remove(&key);
            }
        }
        let no_room = || {
            let error =
                RpcError::new(Code::Busy, "the gateway had no room to keep the task's result");
            let reply = render::parsed(render::error(Some(&Id::from(0)), &error)).ok()?;
            self.room.hold(0, || reply)
        };
        self.room.hold(reply.bytes().len(), || reply).or_else(no_room)
    }
}

/// A stateless client has no session, and the id of its task is all that it has to show.
fn key(client: &Client, id: &str) -> Key {
    let session = if client.era() == Era::Modern { SessionId(0) } else { client.session };
    (Served::only(&Client { session, ..*client }), id.into())
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub fn has_task(&self, client: &Client, id: &str) -> bool {
        self.tasks.records.contains_key(&key(client, id))
    }

    /// Answers a call with a task, and makes that its waiter. `made` is the server's own task.
    pub(super) fn announce_task(
        &mut self,
        call: &mut Call<A>,
        made: Option<Task>,
        out: &mut impl Outputs<A>,
    ) {
        let task = made.unwrap_or_else(|| Task {
            id: String::new(),
            status: Status::Working,
            message: None,
            created_at: out.timestamp(),
            updated_at: out.timestamp(),
            lifetime: None,
            poll_interval: None,
        });
        // A server's own ids can be guessed, or come again after a restart.
        let id = format!("{:032x}", u128::from_le_bytes(random_bytes()));
        // Its questions and its outcome have yet to be fetched.
        let task = Task { id, status: Status::Working, ..task };
        let key = key(&call.client, &task.id);
        if let Waiter::Client(asker) =
            mem::replace(&mut call.waiter, Waiter::Task(Rc::clone(&key.1)))
        {
            asker.reply(&task.announcement(call.client.era()), out);
        }
        call.deadline = self.now + LONGEST_RUN;
        let tool = call.story().and_then(|story| story.tool.clone());
        self.tasks.records.insert(key, Record { task, client: call.client, tool, outcome: None });
    }

    pub(super) fn task_request(
        &mut self,
        client: &Client,
        (method, asker): (TaskMethod, Asker<A>),
        request: &Message,
        out: &mut impl Outputs<A>,
    ) {
        let key = key(client, &request.task_id().unwrap_or_default());
        let era = client.era();
        let outcome = match method {
            _ if era == Era::Modern
                && !client.hello.capabilities.has(ClientCapabilities::TASKS) =>
            {
                Err(ClientCapabilities::TASKS.missing())
            }
            TaskMethod::List => Ok(self.list_tasks(key.0, |record| record.is_open_to(client, out))),
            _ if !self.tasks.records.get(&key).is_some_and(|own| own.is_open_to(client, out)) => {
                Err(RpcError::invalid_params("the task is unknown or has expired"))
            }
            TaskMethod::Get => Ok(self.report(&key, era)),
            TaskMethod::Result => return self.await_task(client, asker, &key, out),
            TaskMethod::Update => input::responses_in(request).map(|responses| {
                if let Some(call) = self.runner_of(&key) {
                    self.answer_all(call, responses, out);
                }
                "{}".into()
            }),
            TaskMethod::Cancel => match (self.cancel_task(&key, out), era) {
                (_, Era::Modern) => Ok("{}".into()),
                (true, Era::Legacy) => Ok(self.report(&key, era)),
                (false, Era::Legacy) => Err(RpcError::invalid_params("the task has already ended")),
            },
        };
        match (outcome, era) {
            (Ok(result), Era::Legacy) => asker.reply(&result, out),
            (Ok(result), Era::Modern) => {
                let members = &result[1..];
                let comma = if members == "}" { "" } else { "," };
                asker.reply(&format!(r#"{{"resultType":"complete"{comma}{members}"#), out)
            }
            (Err(error), _) => asker.fail(&error, out),
        }
    }

    fn list_tasks(&self, owner: Served, is_shown: impl Fn(&Record) -> bool) -> String {
        let all = self.tasks.records.iter();
        let mut own: Vec<_> =
            all.filter(|((other, _), record)| *other == owner && is_shown(record)).collect();
        own.sort_by_key(|(_, record)| &record.task.created_at);
        let reports: Vec<_> =
            own.into_iter().map(|(key, _)| self.report(key, Era::Legacy)).collect();
        format!(r#"{{"tasks":[{}]}}"#, reports.join(","))
    }

    fn report(&self, key: &Key, era: Era) -> String {
        let Some(record) = self.tasks.records.get(key) else { return "{}".into() };
        match era {
            Era::Legacy => record.task.legacy_report(record.reply()),
            Era::Modern => {
                let runner =
                    (record.task.status == Status::InputRequired).then(|| self.runner_of(key));
                let questions = runner.flatten().map(|call| self.input_requests(call));
                record.task.modern_report(&questions.unwrap_or_default(), record.reply())
            }
        }
    }

    /// The call behind a task that has not ended.
    fn runner_of(&self, wanted: &Key) -> Option<u64> {
        let runs = |call: &Call<A>| matches!(&call.waiter, Waiter::Task(id) if *id == wanted.1 && key(&call.client, id) == *wanted);
        self.calls.iter().find(|(_, call)| runs(call)).map(|(number, _)| *number)
    }

    fn awaits_task(call: &Call<A>, wanted: &Key) -> bool {
        let subject = call.story().and_then(|story| story.subject.as_ref());
        call.method == Method::Task(TaskMethod::Result)
            && subject.is_some_and(|id| key(&call.client, id) == *wanted)
    }

    fn await_task(
        &mut self,
        client: &Client,
        asker: Asker<A>,
        key: &Key,
        out: &mut impl Outputs<A>,
    ) {
        if let Err(error) = self.check_capacity() {
            return asker.fail(&error, out);
        }
        let mut call = self.new_call(client, Method::Task(TaskMethod::Result), asker, LONGEST_RUN);
        (call.stage, call.story_mut().subject) = (Stage::Awaiting, Some(Rc::clone(&key.1)));
        let number = self.fresh_id();
        self.calls.insert(number, call);
        match self.runner_of(key) {
            Some(runner) => self.present_questions(runner, out),
            None => self.hand_out(key, out),
        }
    }

    /// Answers each `tasks/result` for a task that has ended.
    fn hand_out(&mut self, key: &Key, out: &mut impl Outputs<A>) {
        let reply = self.tasks.records.get(key).and_then(Record::reply);
        let reply = reply.and_then(|reply| render::parsed(bridge::for_task(reply, &key.1)).ok());
        for (_, call) in self.calls.extract_if(|_, call| Self::awaits_task(call, key)) {
            match (call.asker(), &reply) {
                (Some(Asker { recipient, id, .. }), Some(reply)) => {
                    let event =
                        if reply.kind() == Kind::Result { Event::Result } else { Event::Error };
                    out.deliver(recipient.address, event(reply.with_id(id)));
                }
                (Some(asker), None) => asker
                    .fail(&RpcError::new(Code::Busy, "the task's result could not be kept"), out),
                (None, _) => {}
            }
        }
    }

    /// Returns whether it was still running.
    fn cancel_task(&mut self, key: &Key, out: &mut impl Outputs<A>) -> bool {
        let runner = self.runner_of(key);
        let Some(call) = self.withdraw(|number, _| Some(number) == runner).pop() else {
            return false;
        };
        self.tasks
            .records
            .entry(key.clone())
            .and_modify(|record| record.task.status = Status::Cancelled);
        self.fail_with(&call, &RpcError::new(Code::Internal, "the task was cancelled"), out);
        true
    }

    pub(super) fn fail_task(
        &mut self,
        client: &Client,
        id: &str,
        error: &RpcError,
        out: &mut impl Outputs<A>,
    ) {
        self.tasks
            .records
            .entry(key(client, id))
            .and_modify(|record| record.task.message = Some(error.message.clone()));
        self.finish_task(client, id, render::error(Some(&Id::from(0)), error), out);
    }

    pub(super) fn finish_task(
        &mut self,
        client: &Client,
        id: &str,
        reply: Vec<u8>,
        out: &mut impl Outputs<A>,
    ) {
        let key = key(client, id);
        let held = render::parsed(reply).ok().and_then(|reply| self.tasks.hold(key.0, reply));
        match (held, self.tasks.records.get_mut(&key)) {
            (Some(reply), Some(record)) => {
                let status = match (record.task.status, reply.value.kind()) {
                    (Status::Cancelled, Kind::Error) => Status::Cancelled,
                    (_, Kind::Error) => Status::Failed,
                    _ => Status::Completed,
                };
                let kept =
                    record.task.lifetime.unwrap_or(Duration::MAX).clamp(RETENTION[0], RETENTION[1]);
                record.outcome = Some((reply, self.now + kept));
                record.task.status = Status::Working;
                self.set_status(&key, status, out);
            }
            _ => drop(self.tasks.records.remove(&key)),
        }
        self.hand_out(&key, out);
    }

    /// Takes a legacy server's word that a task has changed.
    pub(super) fn task_reported(&mut self, notice: &Message, out: &mut impl Outputs<A>) {
        if let Some(report) = Task::reported_in(notice)
            && let Some((number, call)) =
                self.pursuer_of(&report.id).and_then(|number| self.calls.remove_entry(&number))
        {
            self.note_report(&call, &report, out);
            self.calls.insert(number, call);
        }
    }

    /// The status follows the questions and the outcome that the gateway has, not the report.
    pub(super) fn note_report(&mut self, call: &Call<A>, report: &Task, out: &mut impl Outputs<A>) {
        let Waiter::Task(id) = &call.waiter else { return };
        let key = key(&call.client, id);
        let Some(Record { task, .. }) =
            self.tasks.records.get_mut(&key).filter(|_| call.pursued_task() == Some(&report.id))
        else {
            return;
        };
        let is_news = task.message != report.message
            && task.status == Status::Working
            && report.status == Status::Working;
        let status = if report.status == Status::Cancelled { report.status } else { task.status };
        *task = Task { id: id.to_string(), status, ..report.clone() };
        if is_news {
            self.tell_of_task(&key, out);
        }
    }

    /// Brings a task's status into line with its call's questions. Returns where a legacy client
    /// can be sent them: it asks for them with `tasks/result`.
    pub(super) fn task_questions_changed(
        &mut self,
        number: u64,
        out: &mut impl Outputs<A>,
    ) -> Option<(SessionId, A)> {
        let call = self.calls.get(&number)?;
        let Waiter::Task(id) = &call.waiter else { return None };
        let key = key(&call.client, id);
        let is_asking = self.questions.values().any(|question| question.call == Some(number));
        self.set_status(&key, if is_asking { Status::InputRequired } else { Status::Working }, out);
        let mut waiting = self.calls.values().filter(|call| Self::awaits_task(call, &key));
        waiting.find_map(|call| {
            Some((
                call.client.session,
                call.stream().copied().or(self.listener_of(call.client.session))?,
            ))
        })
    }

    fn set_status(&mut self, key: &Key, status: Status, out: &mut impl Outputs<A>) {
        if let Some(Record { task, .. }) =
            self.tasks.records.get_mut(key).filter(|own| own.task.status != status)
        {
            (task.status, task.updated_at) = (status, out.timestamp());
            self.tell_of_task(key, out);
        }
    }

    fn tell_of_task(&self, key: &Key, out: &mut impl Outputs<A>) {
        let Some(record) = self.tasks.records.get(key) else { return };
        for session in self.sessions.by_id.values() {
            let follows = match &session.subscription {
                Some(own) => own.tasks.iter().any(|id| self::key(&session.client, id) == *key),
                None => session.client.session == record.client.session,
            };
            let era = session.client.era();
            let method = Method::TaskChanged(era).name().unwrap_or_default();
            if let Some(listener) = session.listener.filter(|_| follows)
                && record.is_open_to(&session.hearer(), out)
                && let Ok(notice) =
                    render::parsed(render::raw(None, method, &self.report(key, era)))
            {
                let notice =
                    bridge::notification(&notice, session.subscription.as_ref().map(|own| &own.id));
                out.deliver(listener, Event::Message(Splice::whole(&notice)));
            }
        }
    }
}
