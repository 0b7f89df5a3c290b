//! Turns an admitted request into a call to the server's home worker, or into its refusal.

use std::borrow::Cow;
use std::rc::Rc;

use toolquay_config::random_bytes;
use toolquay_protocol::{Hello, Id, Kind, Message, Method, Rejected, RpcError};
use toolquay_stdio_adapter::{Client, Recipient, SessionId};

use super::admission::{Admitted, Intent};
use super::outbox::Slot;
use super::permit::{ListFilter, Permitted};
use super::session_token::Seal;
use crate::http::{Refusal, Status};
use crate::mail::{Action, Address, Call};
use crate::routes::Server;

/// A call whose events are on their way to a slot.
pub struct Exchange {
    pub server: Rc<Server>,
    pub client: Client,
    recipient: Recipient<Address>,
    opens_session: bool,
}

impl Exchange {
    /// `None` means that the slot already holds the response. Only a POST's body is looked at.
    pub fn begin<'a>(
        slot: &Slot,
        admitted: Admitted,
        body: impl FnOnce() -> Result<Message<'a>, Rejected<'a>>,
    ) -> Option<Self> {
        let mut id = None;
        let begun = match admitted.intent {
            Intent::Listen => Self::act(slot, admitted, Action::Listen),
            Intent::EndSession => Self::act(slot, admitted, Action::EndSession),
            Intent::Send => match body() {
                Ok(message) => {
                    id = message.id().filter(|_| matches!(message.kind(), Kind::Request(_)));
                    Self::forward(slot, admitted, message, id.is_some())
                }
                Err(rejected) => {
                    id = rejected.id;
                    Err(Refusal { status: Status::BadRequest, error: rejected.cause.to_error() })
                }
            },
        };
        begun.map_err(|refusal| refuse(slot, &refusal, id.as_ref())).ok()
    }

    fn act(slot: &Slot, admitted: Admitted, action: Action) -> Result<Self, Refusal> {
        let client = admitted.client?;
        Ok(Self::open(slot, admitted, client, None, action))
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
            Permitted::check(message, admitted.key.as_ref(), &admitted.server).map_err(deny)?;
        Ok(Self {
            opens_session,
            ..Self::open(slot, admitted, client, filter, Action::Send(permitted))
        })
    }

    fn open(
        slot: &Slot,
        admitted: Admitted,
        client: Client,
        filter: Option<ListFilter>,
        action: Action,
    ) -> Self {
        let recipient = Recipient { address: slot.next_address(filter), streams: admitted.streams };
        let exchange = Self { server: admitted.server, client, recipient, opens_session: false };
        exchange.call(slot, action);
        exchange
    }

    /// Tells the home worker of whatever it would otherwise hold on to.
    pub fn close(&self, slot: &Slot, was_written: bool) {
        if self.opens_session && !(was_written && slot.outbox.state.borrow().succeeded) {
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

pub fn refuse(slot: &Slot, refusal: &Refusal, id: Option<&Id>) {
    slot.outbox.state.borrow_mut().refuse(refusal, id);
}
