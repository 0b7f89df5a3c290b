//! `requestState`, as stateless clients see it.
//!
//! When a legacy server asks a question, its call is parked: the client gets `input_required`,
//! and its retry takes over the same call. The server never sees the call twice.

use std::hash::{BuildHasher, Hasher};
use std::mem;

use siphasher::sip128::{Hasher128, SipHasher24};
use toolquay_config::Caller;
use toolquay_config::random_bytes;
use toolquay_protocol::input::{self, Keyed};
use toolquay_protocol::{Era, Message, Method, RpcError, mirror};

use super::calls::{Asker, Stage, Waiter};
use super::{Client, Multiplexer, Outputs};

const PARKED: &str = "parked.";
/// The server wanted pages visited, and the call made afresh after that.
const VISITS: &str = "visits";

impl<A: Copy + PartialEq> Multiplexer<A> {
    #[inline]
    pub(super) fn target_of(&self, client: &Client, request: &Message) -> u64 {
        let hash = || self.parked.hasher().hash_one(mirror::name_of(request));
        if client.era() == Era::Modern { hash() } else { 0 }
    }

    pub(super) fn park(&mut self, number: u64, out: &mut impl Outputs<A>) {
        let (requests, secret) = (self.input_requests(number), u128::from_le_bytes(random_bytes()));
        let Some(call) = self.calls.get_mut(&number).filter(|_| !requests.is_empty()) else {
            return;
        };
        if let Waiter::Client(asker) = mem::replace(&mut call.waiter, Waiter::Parked(secret)) {
            asker.reply(&input::required(&requests, &format!("{PARKED}{secret:032x}")), out);
        }
        call.deadline = self.now + self.profile.timeout;
        self.parked.insert(secret, number);
    }

    #[inline]
    pub(super) fn parking_secret(client: &Client, request: &Message) -> Option<u128> {
        let state = request.request_state().filter(|_| client.era() == Era::Modern)?;
        u128::from_str_radix(state.strip_prefix(PARKED)?, 16).ok()
    }

    /// Hands a parked call to the retry that has its secret, which then works no more.
    pub(super) fn resume(
        &mut self,
        client: &Client,
        (method, asker): (Method, Asker<A>),
        (secret, retry): (u128, &Message),
        out: &mut impl Outputs<A>,
    ) {
        let responses = match input::responses_in(retry) {
            Ok(responses) => responses,
            Err(error) => return asker.fail(&error, out),
        };
        let claim = (client.caller, method, self.target_of(client, retry));
        let number = self.parked.get(&secret).copied().unwrap_or_default();
        let call = self.calls.get_mut(&number);
        let Some(call) =
            call.filter(|call| (call.client.caller, call.method, call.target) == claim)
        else {
            return asker.fail(&unknown_state(), out);
        };
        self.parked.remove(&secret);
        call.waiter = Waiter::Client(asker);
        call.deadline = self.now + self.profile.timeout;
        call.level = retry.wanted_level();
        if call.stage != Stage::Answered {
            self.answer_all(number, responses, out);
            self.park(number, out);
        } else if let Some(mut call) = self.calls.remove(&number)
            && let Some(reply) = call.kept.take()
        {
            self.settle(number, call, &reply.value.message, out);
        }
    }

    pub(super) fn ask_to_visit(asker: &Asker<A>, visits: &[Keyed], out: &mut impl Outputs<A>) {
        asker.reply(&input::required(visits, VISITS), out);
    }

    /// A legacy server takes a retry for a new call, so only one that should be may reach it.
    #[inline]
    pub(super) fn check_visits(request: &Message) -> Result<(), RpcError> {
        match request.request_state().as_deref() {
            None => Ok(()),
            Some(VISITS) => {
                let agreed =
                    input::responses_in(request)?.iter().all(|(_, own)| input::is_accepted(own));
                let text = "the call needs a page to be visited first, and the user declined";
                agreed.then_some(()).ok_or_else(|| RpcError::invalid_params(text))
            }
            Some(_) => Err(unknown_state()),
        }
    }

    /// Binds a stateless server's own state to its caller, of whom the server knows nothing.
    pub(super) fn seal(&self, caller: Caller, state: &str) -> String {
        format!("{}.{state}", self.mac(caller, state))
    }

    pub(super) fn unseal<'a>(&self, caller: Caller, sealed: &'a str) -> Result<&'a str, RpcError> {
        let (mac, state) = sealed.split_once('.').unwrap_or_default();
        let is_own =
            constant_time_eq::constant_time_eq(mac.as_bytes(), self.mac(caller, state).as_bytes());
        is_own.then_some(state).ok_or_else(unknown_state)
    }

    fn mac(&self, caller: Caller, state: &str) -> String {
        let mut mac = SipHasher24::new_with_key(&self.profile.secret);
        for part in
            [b"state", caller.tag(), self.profile.name.as_str().as_bytes(), b"/", state.as_bytes()]
        {
            mac.write(part);
        }
        format!("{:032x}", mac.finish128().as_u128())
    }
}

fn unknown_state() -> RpcError {
    RpcError::invalid_params(
        "`requestState` is not this request's, has been used, or its call has failed or expired",
    )
}
