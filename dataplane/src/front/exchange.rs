//! Turns an admitted request into a call to the server's home worker, or into its refusal.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Duration;

use toolquay_config::random_bytes;
use toolquay_protocol::{Hello, Kind, Message, Method, Rejected, RpcError};
use toolquay_stdio_adapter::{Client, Recipient, SessionId};

use super::admission::{Admitted, Intent};
use super::permit::Permitted;
use super::session_token::Seal;
use super::slots::Slot;
use crate::http::{Refusal, Status};
use crate::mail::{Action, Address, Call};
use crate::routes::Server;

const HANDSHAKE_GRACE: Duration = Duration::from_secs(5);

/// A call whose events are on their way to a slot.
pub struct Exchange {
    pub server: Rc<Server>,
    pub client: Client,
    recipient: Recipient<Address>,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Handshake,
    Listen,
    Other,
}

impl Exchange {
    /// `None` means that the slot already holds the response. Only a POST's body is looked at.
    pub fn begin<'a>(
        slot: &Slot,
        admitted: Admitted,
        body: impl FnOnce() -> Result<Message<'a>, Rejected<'a>>,
    ) -> Option<Self> {
        let note_id = |id| slot.outbox.state.borrow_mut().exchange.id = id;
        let begun = match admitted.intent {
            Intent::Listen => Self::act(slot, admitted, Action::Listen),
            Intent::EndSession => Self::act(slot, admitted, Action::EndSession),
            Intent::Send => match body() {
                Ok(message) => {
                    let is_request = matches!(message.kind(), Kind::Request(_));
                    note_id(message.id().filter(|_| is_request));
                    Self::forward(slot, admitted, message, is_request)
                }
                Err(Rejected { id, cause, .. }) => {
                    note_id(id);
                    Err(Refusal { status: Status::BadRequest, error: cause.to_error() })
                }
            },
        };
        begun.map_err(|refusal| slot.outbox.state.borrow_mut().refuse(&refusal)).ok()
    }

    fn act(slot: &Slot, admitted: Admitted, action: Action) -> Result<Self, Refusal> {
        let client = admitted.client?;
        let purpose =
            if matches!(action, Action::Listen) { Purpose::Listen } else { Purpose::Other };
        Ok(Self::open(slot, admitted, client, purpose, action))
    }

    fn forward(
        slot: &Slot,
        admitted: Admitted,
        message: Message,
        is_request: bool,
    ) -> Result<Self, Refusal> {
        // A request is denied with 200, so that the client's session lives on.
        let deny = |error: RpcError| Refusal {
            status: if is_request { Status::Ok } else { Status::BadRequest },
            error,
        };
        let opens_session = message.kind() == Kind::Request(Method::Initialize);
        let client = if opens_session {
            let hello = Hello::parse(&message).map_err(deny)?;
            let client = Client {
                session: SessionId(u128::from_le_bytes(random_bytes())),
                caller: admitted.caller,
                hello,
            };
            let seal = Seal {
                secret: &slot.worker.routes().session_secret,
                server: &admitted.server.route.name,
            };
            slot.outbox.state.borrow_mut().response.session = Some(seal.issue(&client));
            client
        } else {
            admitted.client?
        };
        let (permitted, filter) =
            Permitted::check(message, admitted.key.as_deref(), &admitted.server).map_err(deny)?;
        slot.outbox.state.borrow_mut().exchange.filter = filter;
        let purpose = if opens_session { Purpose::Handshake } else { Purpose::Other };
        Ok(Self::open(slot, admitted, client, purpose, Action::Send(permitted)))
    }

    fn open(
        slot: &Slot,
        admitted: Admitted,
        client: Client,
        purpose: Purpose,
        action: Action,
    ) -> Self {
        let recipient = Recipient { address: slot.new_address(), streams: admitted.streams };
        let exchange = Self { server: admitted.server, client, recipient, purpose };
        exchange.call(slot, action);
        exchange
    }

    /// How long to go on once the client has closed its side. A call ends by itself.
    pub fn grace_after_hang_up(&self) -> Option<Duration> {
        match self.purpose {
            Purpose::Listen => Some(Duration::ZERO),
            // It may be keeping a process of its own waiting, which nobody will use.
            Purpose::Handshake => Some(HANDSHAKE_GRACE),
            Purpose::Other => None,
        }
    }

    /// Tells the home worker of whatever it would otherwise hold on to.
    pub fn close(&self, slot: &Slot, was_written: bool) {
        if self.purpose == Purpose::Handshake
            && !(was_written && slot.outbox.state.borrow().exchange.succeeded)
        {
            // Nobody has the session's id, so nobody else could end it.
            self.call(slot, Action::EndSession);
        } else if !was_written {
            self.call(slot, Action::Disconnect);
        }
    }

    pub fn call(&self, slot: &Slot, action: Action) {
        let Self { server, client, recipient, .. } = self;
        let (name, definition) = (Cow::Borrowed(&server.route.name), server.route.definition);
        slot.worker.call(
            server,
            Call { server: name, definition, client: *client, recipient: *recipient, action },
        );
    }
}
