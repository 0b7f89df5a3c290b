//! The process behind the stream: waking, the one handshake, exits and restarts.

use std::time::{Duration, Instant};

use serde_json::json;
use toolquay_config::Isolation;
use toolquay_config::link::{Caller, LogSource, Next};
use toolquay_protocol::{
    ClientCapabilities, Code, Greeting, Id, Kind, Message, Question, RpcError, Splice,
    initialize_params, render,
};

use super::calls::{Purpose, Stage, reply_result};
use super::{Multiplexer, Outputs, Served};

/// A first `npx` run is silent while it downloads, whatever the timeout for calls is.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) enum Phase {
    Asleep,
    Starting,
    /// Started ahead of any client, whose capabilities the handshake must declare.
    Attached,
    Greeting {
        id: u64,
        deadline: Instant,
    },
    Ready(Greeting),
    /// The process is on its way out. `cause` is set if the gateway gave up on it.
    Ending {
        cause: Option<String>,
    },
    Down {
        cause: String,
        next: Next,
        since: Instant,
    },
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    pub fn is_asleep(&self) -> bool {
        matches!(self.phase, Phase::Asleep)
    }

    pub fn greeting(&self) -> Option<&Greeting> {
        match &self.phase {
            Phase::Ready(greeting) => Some(greeting),
            _ => None,
        }
    }

    /// A process has been asked for.
    pub fn wake(&mut self, now: Instant) {
        self.phase = Phase::Starting;
        self.last_used = now;
    }

    /// The process is being stopped for good. Sessions stay.
    pub fn sleep(&mut self, cause: &str, now: Instant, out: &mut impl Outputs<A>) {
        self.exited(cause, Next::Nothing, now, out);
    }

    /// A new process is on the stream.
    pub fn started(&mut self, now: Instant) {
        self.phase = Phase::Attached;
        self.greet(now);
    }

    /// The server closed its input or its output. New calls wait for the next process.
    pub fn stream_closed(&mut self, out: &mut impl Outputs<A>) {
        self.give_up(None, out);
    }

    /// The process is gone and all its output has been read. Calls that it had are never sent
    /// again; those that it never saw may wait for the next process.
    pub fn exited(&mut self, cause: &str, next: Next, now: Instant, out: &mut impl Outputs<A>) {
        let cause = match &mut self.phase {
            Phase::Ending { cause: own } => own.take(),
            _ => None,
        }
        .unwrap_or_else(|| cause.to_owned());
        let what = next.explain(&cause, Duration::ZERO);
        self.phase = Phase::Down { cause: cause.clone(), next, since: now };
        if next == Next::Nothing {
            self.phase = Phase::Asleep;
            self.declared = None;
        }
        self.served = Served::Nobody;
        self.level = None;
        self.outgoing = Vec::new();
        self.questions.clear();

        let failed = self.withdraw(|call| match (&mut call.stage, next) {
            (Stage::Waiting(patience), Next::Restart(delay)) if delay <= *patience => {
                *patience -= delay;
                false
            }
            _ => true,
        });
        self.withdrawn.clear();
        for call in failed {
            // A trial's instance is stopped next, not restarted.
            let session = self.sessions.by_id.get(&call.session);
            let is_trial = session.is_some_and(|session| session.caller == Caller::Gateway);
            self.fail(&call, Code::Unavailable, if is_trial { &cause } else { &what }, out);
        }
    }

    pub fn is_down(&self) -> bool {
        matches!(self.phase, Phase::Down { .. })
    }

    /// Readies an instance that nobody has used for another client. Returns false if its process
    /// has been told of a different client.
    pub fn hand_over(&mut self, capabilities: ClientCapabilities) -> bool {
        match self.phase {
            Phase::Ready(_) => return false,
            Phase::Greeting { .. } => return self.declared == Some(capabilities),
            _ => self.declared = None,
        }
        true
    }

    /// The patience that a new call has left after any back-off under way.
    pub(super) fn wait_out_back_off(
        &self,
        patience: Duration,
        now: Instant,
    ) -> Result<Duration, RpcError> {
        let Phase::Down { cause, next, since } = &self.phase else { return Ok(patience) };
        let passed = now.saturating_duration_since(*since);
        let left = match next {
            Next::Restart(delay) => patience.checked_sub(delay.saturating_sub(passed)),
            Next::Renewal(_) | Next::Nothing => None,
        };
        left.ok_or_else(|| self.error(Code::Unavailable, &next.explain(cause, passed), false))
    }

    /// Lets the first client decide what the server may ask.
    pub(super) fn declare(&mut self, capabilities: ClientCapabilities, now: Instant) {
        if self.declared.is_none() {
            self.declared = Some(match self.isolation {
                Isolation::Session => capabilities,
                // Roots are set for a whole process.
                Isolation::Caller => capabilities.without(Question::Roots),
                Isolation::Shared => ClientCapabilities::default(),
            });
            self.greet(now);
        }
    }

    fn greet(&mut self, now: Instant) {
        if let (Phase::Attached, Some(declared)) = (&self.phase, self.declared) {
            let id = self.fresh_id();
            self.phase =
                Phase::Greeting { id, deadline: now + self.timeout.max(HANDSHAKE_TIMEOUT) };
            let request =
                render::request(&Id::from(id), "initialize", &initialize_params(declared));
            self.send(Splice::whole(&request));
        }
    }

    pub(super) fn is_handshake(&self, number: u64) -> bool {
        matches!(self.phase, Phase::Greeting { id, .. } if id == number)
    }

    pub(super) fn finish_handshake(&mut self, reply: &Message, out: &mut impl Outputs<A>) {
        let greeting = match Greeting::parse(reply) {
            Ok(greeting) => greeting,
            Err(_) if reply.kind() == Kind::Error => {
                return self.give_up(
                    Some(format!("refused `initialize`: {:.500}", reply.error_text())),
                    out,
                );
            }
            Err(error) => {
                return self.give_up(
                    Some(format!("answered `initialize` badly: {:.500}", error.to_string())),
                    out,
                );
            }
        };
        self.calls.retain(|_, call| {
            let Purpose::Greet(revision) = call.purpose else { return true };
            reply_result(call.recipient.address, &call.id, &greeting.result(revision), out);
            false
        });
        self.phase = Phase::Ready(greeting);
        self.send(Splice::whole(&render::notification("notifications/initialized", &json!({}))));
        self.restore_session_state();
        self.send_backlog();
    }

    pub(super) fn expire_handshake(&mut self, now: Instant, out: &mut impl Outputs<A>) {
        if matches!(self.phase, Phase::Greeting { deadline, .. } if deadline <= now) {
            self.give_up(Some("did not answer `initialize` in time".into()), out);
        }
    }

    pub(super) fn give_up(&mut self, cause: Option<String>, out: &mut impl Outputs<A>) {
        if matches!(self.phase, Phase::Attached | Phase::Greeting { .. } | Phase::Ready(_)) {
            if let Some(cause) = &cause {
                out.log(LogSource::Gateway, cause.as_bytes());
            }
            self.phase = Phase::Ending { cause };
            self.outgoing = Vec::new();
            out.broken();
        }
    }
}
