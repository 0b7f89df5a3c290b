//! Puts a call on the stream, in the form that the server's era needs.

use toolquay_protocol::{
    ClientCapabilities, Era, Id, Level, Message, Method, RpcError, bridge, input, stateless_meta,
};

use super::calls::{Call, Stage};
use super::{Multiplexer, Outputs, Submission};
use crate::Meter;

/// Past this many unwritten bytes, calls wait in the backlog, where they can still be withdrawn.
const HIGH_WATER_BYTES: usize = 256 << 10;

/// The `_meta` that the gateway last wrote for a stateless server. The next is most often the same.
#[derive(Default)]
pub(super) struct Introduction {
    says: Option<(ClientCapabilities, Option<Level>)>,
    notes: String,
}

impl Introduction {
    pub fn of(&mut self, capabilities: ClientCapabilities, level: Option<Level>) -> &str {
        if self.says.replace((capabilities, level)) != self.says {
            self.notes = stateless_meta(capabilities, level);
        }
        &self.notes
    }
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    /// Answers a call that needs nothing of the server that the gateway does not have.
    pub(super) fn answer_from_memory(
        &mut self,
        call: &Call<A>,
        request: &Message,
        out: &mut impl Outputs<A>,
    ) -> bool {
        let (Some(greeting), Some(asker)) = (self.known_greeting(), call.asker()) else {
            return false;
        };
        match call.method {
            Method::Initialize | Method::Discover => {
                asker.reply(&greeting.result(call.client.hello.revision), out);
                true
            }
            method => method.is_cacheable() && self.answer_from_cache(call, request, out),
        }
    }

    pub(super) fn can_dispatch(&self, call: &Call<A>) -> bool {
        self.greeting().is_some()
            && self.outgoing.len() < HIGH_WATER_BYTES
            && (self.catalogue.is_known() || !self.needs_catalogue(call))
    }

    pub(super) fn send_backlog(&mut self, out: &mut impl Outputs<A>) {
        while let Some(&number) = self.backlog.first() {
            if let Some(call) = self.calls.get(&number).filter(|call| !self.can_dispatch(call)) {
                if self.needs_catalogue(call) {
                    self.load_catalogue();
                }
                return;
            }
            self.backlog.remove(&number);
            let Some(call) = self.calls.remove(&number) else { continue };
            let request = call.kept.as_ref().map(|kept| &kept.value.message);
            if !request.is_some_and(|request| self.answer_from_memory(&call, request, out)) {
                self.dispatch(number, call, None, out);
            }
        }
    }

    /// `fresh` is the request, if the call has kept none.
    pub(super) fn dispatch(
        &mut self,
        number: u64,
        mut call: Call<A>,
        fresh: Option<Submission>,
        out: &mut impl Outputs<A>,
    ) {
        let Some(era) = self.era() else { return };
        let kept = call.kept.take();
        let request = fresh.or(kept.as_ref().map(|kept| Submission {
            message: &kept.value.message,
            params: kept.value.params.as_deref(),
        }));
        // The gateway brings a stateless server its answers by sending the call again.
        let may_repeat =
            era == Era::Modern && call.client.era() == Era::Legacy && call.method.takes_input();
        let stage = match request {
            None => Ok(self.pursue(number, &mut call, era)),
            Some(request) if matches!(call.method, Method::Subscribe | Method::Listen) => {
                self.watch(&mut call, request.message, out).map(|()| Stage::Awaiting)
            }
            Some(request) => {
                let follows =
                    call.method.is_cacheable() && self.follow(number, &mut call, request.message);
                let copied = match fresh {
                    Some(request) if follows || may_repeat => self.keep(&mut call, request),
                    _ => Ok(()),
                };
                copied.and_then(|()| match follows {
                    true => Ok(Stage::Following),
                    false => self.write(number, &mut call, request, era).map(|()| Stage::Sent),
                })
            }
        };
        if kept.is_some() && (may_repeat || matches!(stage, Ok(Stage::Following))) {
            call.kept = kept;
        }
        if let (Ok(_), Some(asker)) = (&stage, call.asker()) {
            asker.meter.iter().for_each(Meter::count);
        }
        call.stage = *stage.as_ref().unwrap_or(&call.stage);
        self.calls.insert(number, call);
        if let Err(error) = stage
            && let Some(call) = self.remove_failed(number)
        {
            self.fail_with(&call, &error, out);
        }
    }

    /// Appends the request as a line, under a private id that is also its progress token.
    fn write(
        &mut self,
        number: u64,
        call: &mut Call<A>,
        request: Submission,
        server: Era,
    ) -> Result<(), RpcError> {
        let (id, message) = (Id::from(number), request.message);
        let needs_task = self.needs_catalogue(call) && self.check_tool(call, request)?;
        if message.asks_for_task() && call.client.era() == Era::Legacy {
            let offers_tasks = self.greeting().is_some_and(|greeting| greeting.offers_tasks);
            let story = call.story_mut();
            (story.wants_task, story.allows_task) =
                (offers_tasks, offers_tasks || server == Era::Legacy);
            story.tool = message.name().map(Box::from);
        } else if call.client.scopes.is_some()
            && call.method == Method::CallTool
            && call.client.hello.capabilities.has(ClientCapabilities::TASKS)
        {
            call.story_mut().tool = message.name().map(Box::from);
        }
        match (call.client.era(), server) {
            (Era::Legacy, Era::Legacy) => {
                message.tidy().with_id_and_token(&id).write_to(&mut self.outgoing)
            }
            (Era::Modern, Era::Modern) => {
                call.level = message.wanted_level();
                match message.request_state() {
                    Some(sealed) => {
                        let state = self.unseal(call.client.caller, &sealed)?;
                        bridge::write_with_state(message, &id, state, &mut self.outgoing);
                    }
                    None => message.tidy().with_id_and_token(&id).write_to(&mut self.outgoing),
                }
            }
            (Era::Modern, Era::Legacy) => {
                Self::check_visits(message)?;
                let mut params = "";
                if needs_task {
                    if !call.client.hello.capabilities.has(ClientCapabilities::TASKS) {
                        return Err(ClientCapabilities::TASKS.missing());
                    }
                    (call.story_mut().allows_task, params) = (true, r#""task":{}"#);
                }
                call.level = message.wanted_level().or(call.level);
                self.lower_level(call.level);
                bridge::write_request(message, &id, params, "", &mut self.outgoing);
            }
            (Era::Legacy, Era::Modern) => {
                // A legacy client that has set no level hears everything.
                let set = self.sessions.by_id.get(&call.client.session).and_then(|own| own.level);
                let logs = self.greeting().is_some_and(|greeting| greeting.offers_logging);
                call.level = (logs && !matches!(call.method, Method::List(_)))
                    .then_some(set.unwrap_or(Level::DEBUG));
                let mut capabilities = call.client.hello.capabilities;
                let mut params = String::new();
                if let Some(story) = call.story() {
                    params = input::retry(&story.round.responses, story.round.state.as_deref());
                    if story.allows_task {
                        capabilities = capabilities.with(ClientCapabilities::TASKS);
                    }
                }
                let notes = self.introduction.of(capabilities, call.level);
                bridge::write_request(message, &id, &params, notes, &mut self.outgoing);
            }
        }
        self.outgoing.push(b'\n');
        // A list leaves nothing of its caller's in the process.
        if !matches!(call.method, Method::List(_)) {
            self.note_served(&call.client);
        }
        Ok(())
    }
}
