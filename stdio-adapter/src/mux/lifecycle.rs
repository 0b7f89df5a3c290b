//! The process or remote session behind the stream: waking, exits, restarts and renewals.

use std::time::{Duration, Instant};

use toolquay_config::Caller;
use toolquay_config::link::{LogSource, Next};
use toolquay_protocol::{Code, Era, Greeting, Message, RpcError};

use super::calls::Stage;
use super::handshake::Attempt;
use super::{Client, Multiplexer, Outputs, Served, Submission};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);

pub(super) enum Phase {
    Asleep,
    Starting,
    /// Started ahead of any client, whose capabilities the handshake must declare.
    Attached,
    Greeting(Box<Attempt>),
    Ready(Box<Greeting>),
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

    pub fn is_down(&self) -> bool {
        matches!(self.phase, Phase::Down { .. })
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
        (self.now, self.last_used) = (now, now);
        // It holds what was recited.
        self.cache.clear();
        // There may be no request to come, if it is for the sake of a subscriber.
        self.founder = self.sessions.subscriber().map(|own| self.founder_from(&own.client));
    }

    /// The process is being stopped for good. Sessions stay.
    pub fn sleep(&mut self, cause: &str, now: Instant, out: &mut impl Outputs<A>) {
        self.exited(cause, Next::Nothing, now, out);
    }

    /// A new process is on the stream.
    pub fn started(&mut self, now: Instant) {
        (self.phase, self.now) = (Phase::Attached, now);
        self.greet();
    }

    /// The server closed its input or its output. New calls wait for the next process.
    pub fn stream_closed(&mut self, out: &mut impl Outputs<A>) {
        // Some legacy servers die of a method that they do not know, at once or at the next line.
        if matches!(&self.phase, Phase::Greeting(attempt) if attempt.era == Era::Modern || attempt.ignored.is_some())
        {
            self.profile.lacks_discover.set(true);
            // That may be the gateway's doing, so even a trial waits for the next start.
            for call in self.calls.values_mut() {
                if let Stage::Waiting(patience) = &mut call.stage {
                    *patience = FIRST_BACK_OFF.max(*patience);
                }
            }
        }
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
            (self.founder, self.notes) = (None, None);
        }
        self.forget_server();
        self.outgoing = Vec::new();
        self.questions.clear();

        let failed = self.withdraw(|_, call| match (&mut call.stage, next) {
            (Stage::Waiting(patience), Next::Restart(delay)) if delay <= *patience => {
                *patience -= delay;
                false
            }
            (Stage::Answered, Next::Restart(_) | Next::Renewal(_)) => false,
            _ => true,
        });
        self.withdrawn.clear();
        for call in failed {
            // A trial's instance is stopped next, not restarted.
            let is_trial = call.client.caller == Caller::Gateway;
            self.fail(&call, Code::Unavailable, if is_trial { &cause } else { &what }, out);
        }
    }

    /// Drops all that was true only of the last process or remote session.
    fn forget_server(&mut self) {
        self.served = Served::Nobody;
        self.level = None;
        self.cache.clear();
        self.catalogue = Default::default();
        self.watches = Default::default();
    }

    /// A remote server no longer knows the session. A new one is made, unseen by clients.
    pub fn session_lost(&mut self, out: &mut impl Outputs<A>) {
        if self.greeting().is_some() {
            out.log(LogSource::Gateway, b"the session has expired, so a new one is being made");
            self.forget_server();
            self.questions.retain(|_, question| !question.is_request());
            self.started(self.now);
        }
    }

    /// Queues a call again that a remote server turned away with its session. `request` is what
    /// was sent. Returns false if that has been tried already, or there is no room.
    pub fn resend(&mut self, number: u64, request: &Message, out: &mut impl Outputs<A>) -> bool {
        let Some(mut call) = self.take_sent(number) else { return true };
        let is_first = !std::mem::replace(&mut call.story_mut().was_resent, true);
        let submission = Submission { message: request, params: None };
        if !is_first || (call.pursued_task().is_none() && self.keep(&mut call, submission).is_err())
        {
            self.calls.insert(number, call);
            return false;
        }
        self.untie(number, &mut call);
        self.reissue(call);
        self.catch_up(out);
        true
    }

    /// Readies an instance that nobody has used for another client. Returns false if its process
    /// has been told of a different client.
    pub fn hand_over(&mut self, client: &Client) -> bool {
        match self.phase {
            Phase::Ready(_) => return false,
            Phase::Greeting(_) => return self.founder == Some(self.founder_from(client)),
            _ => self.founder = None,
        }
        true
    }

    /// The patience that a new call has left after any back-off under way.
    pub(super) fn wait_out_back_off(&self, patience: Duration) -> Result<Duration, RpcError> {
        let Phase::Down { cause, next, since } = &self.phase else { return Ok(patience) };
        let passed = self.now.saturating_duration_since(*since);
        let left = match next {
            Next::Restart(delay) => patience.checked_sub(delay.saturating_sub(passed)),
            Next::Renewal(_) | Next::Nothing => None,
        };
        left.ok_or_else(|| self.error(Code::Unavailable, &next.explain(cause, passed), false))
    }

    /// `cause` completes "server NAME ...". Without one, the process's exit will say why.
    pub fn give_up(&mut self, cause: Option<String>, out: &mut impl Outputs<A>) {
        if matches!(self.phase, Phase::Attached | Phase::Greeting(_) | Phase::Ready(_)) {
            if let Some(cause) = &cause {
                out.log(LogSource::Gateway, cause.as_bytes());
            }
            out.broken(cause.as_deref());
            self.phase = Phase::Ending { cause };
            self.outgoing = Vec::new();
            if self.profile.is_remote {
                self.sleep("closed its connection", self.now, out);
            }
        }
    }
}
