//! A server's replies: what each leads to, and how it reaches its client.

use std::collections::hash_map::Entry;
use std::mem;

use toolquay_config::link::LogSource;
use toolquay_config::usage::Outcome;
use toolquay_protocol::bridge::{self, ResultType};
use toolquay_protocol::list::Listing;
use toolquay_protocol::task::{self, Task};
use toolquay_protocol::{ClientCapabilities, Code, Era, Kind, Message, Method, Splice, input};

use super::calls::{Call, Stage, Waiter};
use super::lifecycle::Phase;
use super::{Event, Multiplexer, Outputs, Submission};

/// What the buffer for translations keeps between replies.
const KEPT_SCRATCH_BYTES: usize = 16 << 10;

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub(super) fn reply(&mut self, reply: &Message, out: &mut impl Outputs<A>) {
        let Some(number) = reply.id().and_then(|id| id.as_number()) else {
            return out.log(LogSource::Stdout, reply.bytes());
        };
        match self.take_sent(number) {
            Some(call) => self.settle(number, call, reply, out),
            None => self.own_reply(number, reply, out),
        }
    }

    /// Takes a call that the server has off the books.
    #[inline]
    pub(super) fn take_sent(&mut self, number: u64) -> Option<Call<A>> {
        match self.calls.entry(number) {
            Entry::Occupied(call) if call.get().stage == Stage::Sent => Some(call.remove()),
            _ => None,
        }
    }

    /// Takes a reply that is late, or is to a request of the gateway's own.
    pub(super) fn own_reply(&mut self, number: u64, reply: &Message, out: &mut impl Outputs<A>) {
        if self.is_handshake(number) {
            self.finish_handshake(reply, out);
        } else if let Phase::Greeting(attempt) = &mut self.phase {
            attempt.ignored.take_if(|ignored| *ignored == number);
        } else if self.catalogue.awaits(number) {
            self.read_catalogue(reply, out);
        } else if self.notes.as_ref().is_some_and(|notes| notes.awaits(number)) {
            self.page_came(number, reply, out);
        } else {
            self.watch_replied(number, reply);
        }
    }

    /// Takes the reply to a call that is off the books, and may put the call back.
    pub(super) fn settle(
        &mut self,
        number: u64,
        mut call: Call<A>,
        reply: &Message,
        out: &mut impl Outputs<A>,
    ) {
        if matches!(call.waiter, Waiter::Parked(_)) {
            self.abandon_questions(|question| question.call == Some(number), "the call has ended");
            call.stage = Stage::Answered;
            if self.keep(&mut call, Submission { message: reply, params: None }).is_ok() {
                self.calls.insert(number, call);
            } else {
                self.untie(number, &mut call);
            }
            return;
        }
        let server = self.spoken;
        let allows_task = call.story().is_some_and(|story| story.allows_task);
        let kind = if server == Era::Modern { ResultType::of(reply) } else { ResultType::Complete };
        let created = || Task::created_by(reply, server);
        if call.pursued_task().is_some() {
            self.pursuit_replied(number, call, reply, out);
        } else if kind == ResultType::InputRequired {
            self.end_fill(number, &mut call, None);
            self.input_required(number, call, reply, out);
        } else if let Some(task) = (allows_task || kind == ResultType::Task).then(created).flatten()
        {
            self.untie(number, &mut call);
            self.task_created(call, task, out);
        } else if reply.kind() == Kind::Error {
            self.failed(number, call, reply, out);
        } else if server == Era::Modern && call.story().is_some_and(|story| story.wants_task) {
            self.announce_task(&mut call, None, out);
            self.conclude(number, call, reply, out);
        } else {
            self.conclude(number, call, reply, out);
        }
    }

    /// Takes an error, which in the other era may be no failure.
    #[cold]
    fn failed(
        &mut self,
        number: u64,
        mut call: Call<A>,
        reply: &Message,
        out: &mut impl Outputs<A>,
    ) {
        if reply.is_error(Code::HeaderMismatch) {
            self.catalogue.doubt();
        }
        let has_tasks = self.greeting().is_some_and(|greeting| greeting.offers_tasks);
        let (client, story) = (call.client, call.story());
        let lacks = story.and_then(|story| story.lacks);
        let visits = || input::visits_required(reply).filter(|_| call.method.takes_input());
        match (client.era(), self.spoken) {
            // It refused to start without tasks, which the gateway can see through for the client.
            (Era::Legacy, Era::Modern)
                if has_tasks
                    && call.method == Method::CallTool
                    && !story.is_some_and(|story| story.allows_task)
                    && task::is_demanded_by(reply) =>
            {
                call.story_mut().allows_task = true;
                return self.reissue(call);
            }
            (Era::Modern, Era::Legacy) => {
                let needed = match (visits(), call.asker()) {
                    (None, _) | (_, None) => lacks,
                    (Some(visits), Some(asker))
                        if client.hello.capabilities.has(ClientCapabilities::URL_ELICITATION) =>
                    {
                        Self::ask_to_visit(asker, &visits, out);
                        return self.untie(number, &mut call);
                    }
                    (Some(_), _) => Some(ClientCapabilities::URL_ELICITATION),
                };
                if let Some(needed) = needed {
                    self.untie(number, &mut call);
                    return self.fail_with(&call, &needed.missing(), out);
                }
            }
            _ => {}
        }
        self.conclude(number, call, reply, out);
    }

    /// Ends a call with `reply`, which is still in the server's form.
    pub(super) fn conclude(
        &mut self,
        number: u64,
        mut call: Call<A>,
        reply: &Message,
        out: &mut impl Outputs<A>,
    ) {
        let reworked = self.rework(&call, reply, out).and_then(|rework| rework.apply(reply));
        if let (Method::List(listing), false) = (call.method, self.is_asleep()) {
            self.note_list(number, &call, reply);
            if listing == Listing::Tools {
                self.learn_from_list(number, &call, reply);
            }
        }
        let reply = reworked.as_ref().unwrap_or(reply);
        let (era, mut scratch) = (call.client.era(), mem::take(&mut self.scratch));
        let own_id = reply.id().filter(|_| call.asker().is_none());
        let Some(id) = call.asker().map(|asker| &asker.id).or(own_id.as_ref()) else { return };
        let tidied;
        let translated = match reply.kind() {
            _ if era == self.spoken => reply.with_id(id),
            Kind::Result => {
                tidied = reply.tidy();
                bridge::result((&tidied, call.method), id, era, self.known_greeting(), &mut scratch)
            }
            _ => match bridge::error((reply, call.method), id, era) {
                Some(error) => {
                    scratch = error;
                    Splice::whole(&scratch)
                }
                None => reply.with_id(id),
            },
        };
        let fills = call.story().is_some_and(|story| story.fill.is_some());
        let entry = fills.then(|| self.cacheable(call.method, reply, &translated, out.clock()));
        match &call.waiter {
            Waiter::Client(asker) if reply.kind() == Kind::Result => {
                if reply.is_tool_error() {
                    asker.note(Outcome::ToolError);
                }
                out.deliver(asker.recipient.address, Event::Result(translated))
            }
            Waiter::Client(asker) => {
                asker.note(Outcome::Error);
                out.deliver(asker.recipient.address, Event::Error(translated))
            }
            Waiter::Task(task) => {
                let outcome = translated.to_vec();
                self.finish_task(&call.client, task, outcome, out)
            }
            Waiter::Parked(_) => {}
        }
        self.end_fill(number, &mut call, entry);
        self.untie(number, &mut call);
        if scratch.capacity() <= KEPT_SCRATCH_BYTES {
            scratch.clear();
            self.scratch = scratch;
        }
    }
}
