//! Whose work a message is about, when it does not say.

use toolquay_config::Caller;
use toolquay_config::Isolation;
use toolquay_protocol::Era;

use super::calls::{Call, Stage, Waiter};
use super::{Client, Multiplexer, SessionId};

/// Whose work a process has done, and so who may hear what it says unasked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Served {
    Nobody,
    /// With the session if the caller is anonymous, since those are strangers to each other.
    Only(Caller, Option<SessionId>),
    Several,
}

impl Served {
    pub fn only(client: &Client) -> Self {
        Self::Only(client.caller, (client.caller == Caller::Anonymous).then_some(client.session))
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nobody, any) | (any, Self::Nobody) => any,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

pub(super) enum Owner<'a, A> {
    /// The only client with calls in flight, by the one of them that is best placed to hear it.
    Call(u64, &'a Call<A>),
    /// There is no call in flight.
    Nobody,
    Unknown,
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    #[inline]
    pub(super) fn note_served(&mut self, client: &Client) {
        let served = if self.is_in_crowd(client) { Served::Several } else { Served::only(client) };
        self.served = self.served.and(served);
    }

    /// With neither a key nor a session, any two requests may be from strangers.
    fn is_in_crowd(&self, client: &Client) -> bool {
        client.caller == Caller::Anonymous
            && client.era() == Era::Modern
            && self.profile.isolation == Isolation::Shared
    }

    /// `about` is the call that the transport names. `may_own` rules out calls that the message
    /// cannot be about.
    pub(super) fn owner(
        &self,
        about: Option<u64>,
        may_own: impl Fn(&Call<A>) -> bool,
    ) -> Owner<'_, A> {
        if let Some(number) = about {
            return self
                .calls
                .get(&number)
                .map_or(Owner::Unknown, |call| Owner::Call(number, call));
        }
        // The gateway's own trial is no client, and has nothing to keep from one.
        let is_clients =
            |call: &Call<A>| call.stage == Stage::Sent && call.client.caller != Caller::Gateway;
        let sent = self.calls.iter().filter(|(_, call)| is_clients(call) && may_own(call));
        // A call that is parked, or has become a task, yields to one that a client is waiting on.
        let is_attended = sent.clone().any(|(_, call)| call.asker().is_some());
        let rivals = sent.clone().filter(|(_, call)| call.asker().is_some() == is_attended);
        let best = rivals.clone().max_by_key(|(number, call)| (call.stream().is_some(), **number));
        let Some((number, call)) = best else { return Owner::Nobody };

        let client = &call.client;
        // A legacy process that has worked for another caller may still be talking about that
        // work. A stateless one may speak only of requests in flight, which is trust enough for
        // a server that takes no key.
        let is_only_caller = self.served == Served::Nobody
            || self.served == Served::only(client)
            || (client.caller == Caller::Anonymous && self.era() == Some(Era::Modern));
        // What a task says names the task, so it is no rival of another session's call.
        let parked = sent.filter(|(_, call)| matches!(call.waiter, Waiter::Parked(_)));
        let at_work = rivals.clone().chain(parked).map(|(_, call)| &call.client.session);
        // Each stateless request may be from another of its caller's clients.
        let is_only_client = at_work.chain(self.withdrawn.keys()).all(|own| *own == client.session)
            && (client.era() == Era::Legacy || !is_attended || rivals.count() == 1)
            && (!self.is_in_crowd(client) || self.withdrawn.is_empty());
        if is_only_caller && is_only_client { Owner::Call(*number, call) } else { Owner::Unknown }
    }
}
