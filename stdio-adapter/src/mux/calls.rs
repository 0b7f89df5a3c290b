//! Calls in flight: admitting them, sending them, and ending them early.

use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;
use toolquay_config::link::Caller;
use toolquay_protocol::{Code, Id, Kind, Message, Method, Revision, RpcError, Splice, render};

use super::lifecycle::{HANDSHAKE_TIMEOUT, Phase};
use super::{Client, Event, Multiplexer, Outputs, Recipient, Served, SessionId};

const MAX_CALLS: usize = 8192;
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// Past this many unwritten bytes, calls wait in the backlog, where they can still be withdrawn.
const HIGH_WATER_BYTES: usize = 256 << 10;
/// How much restart back-off one call waits out, in all.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a server may go on with a call after it was told to stop.
const WIND_DOWN: Duration = Duration::from_secs(10);

pub(super) struct Call<A> {
    pub session: SessionId,
    pub recipient: Recipient<A>,
    /// The client's own id and progress token.
    pub id: Id,
    pub token: Option<Id>,
    pub deadline: Instant,
    pub purpose: Purpose,
    pub stage: Stage,
    /// Nobody for a list, which leaves nothing of its caller's in the process.
    serves: Served,
}

pub(super) enum Purpose {
    Forward,
    /// An `initialize` that waits for the server's greeting.
    Greet(Revision),
    /// A new subscription, to be taken back unless the call succeeds.
    Subscribe(Rc<str>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// It has certainly not reached the server, and will wait out this much more back-off.
    Waiting(Duration),
    Sent,
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    /// Takes a request for the server, or says why not.
    pub(super) fn admit(
        &mut self,
        client: &Client,
        recipient: Recipient<A>,
        (id, request): (Id, &Message),
        purpose: Purpose,
        now: Instant,
    ) -> Result<(), RpcError> {
        let full = !self.backlog.is_empty()
            && self.backlog_bytes + request.bytes().len() > MAX_BACKLOG_BYTES;
        if full || self.calls.len() >= MAX_CALLS {
            return Err(self.error(
                Code::Busy,
                "has too many calls waiting; try again later",
                false,
            ));
        }
        // A trial should report the first failure, not sit through restarts.
        let patience = if client.caller == Caller::Gateway { Duration::ZERO } else { PATIENCE };
        let mut stage = Stage::Waiting(self.wait_out_back_off(patience, now)?);
        let mut timeout = self.timeout;
        let is_list = matches!(request.kind(), Kind::Request(Method::List(_)));
        let serves =
            if is_list { Served::Nobody } else { Served::only(client.caller, client.session) };

        let number = self.fresh_id();
        if matches!(purpose, Purpose::Greet(_)) {
            timeout = timeout.max(HANDSHAKE_TIMEOUT);
        } else if self.can_send() && self.backlog.is_empty() {
            write_private(request, number, &mut self.outgoing);
            stage = Stage::Sent;
            self.served = self.served.and(serves);
        } else {
            let mut line = Vec::new();
            write_private(request, number, &mut line);
            self.backlog_bytes += line.len();
            self.backlog.insert(number, line);
        }
        let (session, token) = (client.session, request.offered_token());
        let call =
            Call { session, recipient, id, token, deadline: now + timeout, purpose, stage, serves };
        self.calls.insert(number, call);
        Ok(())
    }

    fn can_send(&self) -> bool {
        matches!(self.phase, Phase::Ready(_)) && self.outgoing.len() < HIGH_WATER_BYTES
    }

    pub(super) fn send_backlog(&mut self) {
        while self.can_send()
            && let Some((number, line)) = self.backlog.pop_first()
        {
            self.backlog_bytes -= line.len();
            self.outgoing.extend_from_slice(&line);
            if let Some(call) = self.calls.get_mut(&number) {
                call.stage = Stage::Sent;
                self.served = self.served.and(call.serves);
            }
        }
    }

    /// Takes a call that will not succeed off the books.
    pub(super) fn remove_failed(&mut self, number: u64) -> Option<Call<A>> {
        let call = self.calls.remove(&number)?;
        self.backlog_bytes -= self.backlog.remove(&number).map_or(0, |line| line.len());
        if let Purpose::Subscribe(uri) = &call.purpose {
            self.sessions.unsubscribe(call.session, uri);
        }
        Some(call)
    }

    /// Removes the chosen calls, and tells the server to stop work on those that it has.
    pub(super) fn withdraw(
        &mut self,
        mut chosen: impl FnMut(&mut Call<A>) -> bool,
    ) -> Vec<Call<A>> {
        let numbers =
            self.calls.iter_mut().filter_map(|(number, call)| chosen(call).then_some(*number));
        let mut withdrawn = Vec::new();
        for number in numbers.collect::<Vec<_>>() {
            let Some(call) = self.remove_failed(number) else { continue };
            if call.stage == Stage::Sent {
                // The instance was busy until now, so it was last used at most a tick ago.
                self.withdrawn.insert(call.session, self.last_used + WIND_DOWN);
                let params = json!({ "requestId": number });
                self.send(Splice::whole(&render::notification("notifications/cancelled", &params)));
            }
            withdrawn.push(call);
        }
        withdrawn
    }

    pub(super) fn expire_calls(&mut self, now: Instant, out: &mut impl Outputs<A>) {
        self.withdrawn.retain(|_, until| now < *until);
        for call in self.withdraw(|call| call.deadline <= now) {
            let seconds = self.timeout.as_secs();
            let what = match (&call.purpose, call.stage) {
                (Purpose::Greet(_), _) => "did not answer `initialize` in time".to_owned(),
                (_, Stage::Sent) => format!("sent no reply or progress for {seconds} s"),
                (_, Stage::Waiting(_)) => format!("was not ready for the call within {seconds} s"),
            };
            self.fail(&call, Code::Timeout, &what, out);
        }
    }

    pub(super) fn fail(&self, call: &Call<A>, code: Code, what: &str, out: &mut impl Outputs<A>) {
        let error = self.error(code, what, call.stage == Stage::Sent);
        reply_error(call.recipient.address, &call.id, &error, out);
    }

    /// Says whether the call may have had its effect, since only one that did not is safe to retry.
    pub(super) fn error(&self, code: Code, what: &str, sent: bool) -> RpcError {
        RpcError::new(code, format!("server `{}` {what}", self.server))
            .with_data(json!({ "mayHaveRun": sent }))
    }
}

/// Appends `request` as a line, under a private id that is also its progress token.
fn write_private(request: &Message, number: u64, line: &mut Vec<u8>) {
    request
        .without_nulls()
        .as_ref()
        .unwrap_or(request)
        .with_id_and_token(&Id::from(number))
        .write_line(line);
}

pub(super) fn reply_result<A>(to: A, id: &Id, result: &str, out: &mut impl Outputs<A>) {
    out.deliver(to, Event::Result(Splice::whole(&render::result(id, result))));
}

pub(super) fn reply_error<A>(to: A, id: &Id, error: &RpcError, out: &mut impl Outputs<A>) {
    out.deliver(to, Event::Error(Splice::whole(&render::error(Some(id), error))));
}
