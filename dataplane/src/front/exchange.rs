//! Turns an admitted request into calls to the server's home worker, or into its refusal.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use toolquay_config::random_bytes;
use toolquay_config::usage::Denial;
use toolquay_protocol::mirror::Param;
use toolquay_protocol::{
    ClientCapabilities, Code, Era, Hello, Invalid, Kind, Message, Method, Revision, RpcError,
    Splice, render,
};
use toolquay_stdio_adapter::{Client, Event, Recipient, SessionId};

use super::admission::{Admitted, Intent};
use super::batch::Batch;
use super::body::{Body, Parsed};
use super::pass::Pass;
use super::permit::Permitted;
use super::rendering::Shape;
use super::session_token::Seal;
use super::slots::Slot;
use super::stateless::{self, Mirrored};
use crate::http::{Refusal, Status};
use crate::mail::{Action, Address, Call};
use crate::routes::Server;

const HANDSHAKE_GRACE: Duration = Duration::from_secs(5);

/// A call whose events are on their way to a slot.
pub struct Exchange {
    pub server: Rc<Server>,
    pub client: Client,
    pass: Rc<Pass>,
    recipient: Recipient<Address>,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Handshake,
    /// It ends when its client hangs up.
    Attended,
    /// The stream of the HTTP+SSE transport, which is its session.
    Stream,
    Other,
}

impl Exchange {
    /// `None` means that the slot already holds the response. Only a POST's body is looked at.
    pub fn begin<'a>(
        slot: &Slot,
        admitted: &Admitted,
        body: impl FnOnce() -> Body<'a>,
    ) -> Option<Self> {
        let act = |purpose, action| {
            Ok(Self::new(slot, admitted, admitted.session()?, purpose).with(slot, action))
        };
        let begun = match &admitted.intent {
            Intent::Listen => {
                end_with_token(slot, admitted);
                act(Purpose::Attended, Action::Listen)
            }
            Intent::EndSession => act(Purpose::Other, Action::EndSession),
            Intent::OpenStream(path) => Ok(Self::open_stream(slot, admitted, path)),
            Intent::Send | Intent::Post | Intent::Line => match body() {
                Body::One(Ok(message)) => Self::send(slot, admitted, message),
                Body::One(Err((id, error))) => {
                    slot.outbox.state.borrow_mut().exchange.id = id;
                    Err(Refusal::of(Status::BadRequest, error))
                }
                Body::Batch(members) => Self::send_batch(slot, admitted, members),
            },
        };
        begun.map_err(|refusal| slot.outbox.state.borrow_mut().refuse(&refusal, None)).ok()
    }

    fn send(slot: &Slot, admitted: &Admitted, message: Message) -> Result<Self, Refusal> {
        let kind = message.kind();
        let is_request = matches!(kind, Kind::Request(_));
        slot.outbox.state.borrow_mut().exchange.id = message.request_id();
        let opens_session = kind == Kind::Request(Method::Initialize);
        // Some legacy clients put the latest revision in the header of `initialize`.
        let has_modern_header = !opens_session
            && admitted.mirrored.as_deref().is_some_and(Mirrored::names_modern_revision);
        if admitted.intent != Intent::Post && (message.is_stateless() || has_modern_header) {
            return Self::send_stateless(slot, admitted, message);
        }
        // A request is denied with 200, so that the client's session lives on.
        let status = if is_request { Status::Ok } else { Status::BadRequest };
        let deny = |error| Refusal::of(status, error);
        let hello = opens_session.then(|| Hello::parse(&message)).transpose().map_err(deny)?;
        let (client, purpose) = match hello {
            Some(hello) if admitted.intent == Intent::Post => {
                (Client { hello, ..admitted.session()? }, Purpose::Other)
            }
            Some(hello) => {
                let (client, token) = new_session(slot, admitted, hello);
                slot.outbox.state.borrow_mut().response.session = Some(token);
                (client, Purpose::Handshake)
            }
            None => (admitted.session()?, Purpose::Other),
        };
        let action = legacy_action(slot, admitted, message)
            .map_err(|error| denial(admitted, status, error))?;
        Ok(Self::new(slot, admitted, client, purpose).with(slot, action))
    }

    fn send_stateless(slot: &Slot, admitted: &Admitted, message: Message) -> Result<Self, Refusal> {
        let refuse = |status| move |error| Refusal::of(status, error);
        let no_headers = Mirrored::default();
        let headers = (admitted.intent != Intent::Line)
            .then(|| admitted.mirrored.as_deref().unwrap_or(&no_headers));
        let hello = match message.kind() {
            Kind::Request(_) => {
                stateless::check(&message, headers).map_err(refuse(Status::BadRequest))?
            }
            // No notification of this era means anything over HTTP, so it is taken and dropped.
            _ => Hello { revision: Revision::MODERN, capabilities: ClientCapabilities::default() },
        };
        let session = match message.kind() {
            Kind::Request(Method::Listen) => {
                end_with_token(slot, admitted);
                SessionId(u128::from_le_bytes(random_bytes()))
            }
            _ => SessionId::stateless(admitted.caller, hello),
        };
        let params: Option<&[Param]> = headers.map(|headers| &*headers.params);
        let permitted =
            permit(slot, admitted, (message, params), hello.revision.era()).map_err(|error| {
                let is_unknown = error.code == Code::MethodNotFound;
                denial(admitted, if is_unknown { Status::NotFound } else { Status::Ok }, error)
            })?;
        slot.outbox.state.borrow_mut().exchange.is_stateless = true;
        let client = Client::new(session, admitted.caller, hello);
        Ok(Self::new(slot, admitted, client, Purpose::Attended).with(slot, Action::Send(permitted)))
    }

    /// Each member is checked by itself, and one that is refused does not stop the others.
    fn send_batch(slot: &Slot, admitted: &Admitted, members: Vec<Parsed>) -> Result<Self, Refusal> {
        let refusal = || Refusal::of(Status::BadRequest, Invalid::Batch.to_error());
        if admitted.mirrored.as_deref().is_some_and(Mirrored::names_modern_revision) {
            return Err(refusal());
        }
        let client = admitted.session()?;
        if client.hello.revision > Revision::V2025_03_26 {
            return Err(refusal());
        }
        let request_id = |member: &Parsed| match member {
            Ok(message) => message.request_id(),
            Err((id, _)) => id.clone(),
        };
        let batch = Batch::new(members.iter().map(request_id));
        slot.outbox.state.borrow_mut().exchange.shape = Shape::Batch(Box::new(batch));
        let exchange = Self::new(slot, admitted, client, Purpose::Other);
        for (index, member) in members.into_iter().enumerate() {
            let (id, recipient) = (request_id(&member), exchange.member(index));
            let action = member.map_err(|(_, error)| error).and_then(|message| {
                if message.is_stateless() || message.kind() == Kind::Request(Method::Initialize) {
                    return Err(RpcError::new(
                        Code::InvalidRequest,
                        "this request cannot be in a batch",
                    ));
                }
                legacy_action(slot, admitted, message)
            });
            match action {
                Ok(action) => exchange.call_as(slot, recipient, action),
                Err(error) => {
                    let reply = render::error(id.as_ref(), &error);
                    slot.worker.deliver(recipient.address, Event::Error(Splice::whole(&reply)));
                }
            }
        }
        Ok(exchange)
    }

    /// The client says what it is later, in an `initialize` that it posts to `path`.
    fn open_stream(slot: &Slot, admitted: &Admitted, path: &str) -> Self {
        let hello =
            Hello { revision: Revision::FIRST, capabilities: ClientCapabilities::default() };
        let (client, token) = new_session(slot, admitted, hello);
        end_with_token(slot, admitted);
        slot.outbox.state.borrow_mut().exchange.shape =
            Shape::Stream(format!("{path}{token}").into());
        Self::new(slot, admitted, client, Purpose::Stream).with(slot, Action::OpenStream)
    }

    fn new(slot: &Slot, admitted: &Admitted, client: Client, purpose: Purpose) -> Self {
        let recipient = Recipient { address: slot.new_address(), streams: admitted.streams };
        let token = admitted.pass.credential.as_ref().and_then(|own| own.token.as_ref());
        let client = Client { scopes: token.map(|own| own.scopes), ..client };
        let (server, pass) = (Rc::clone(&admitted.server), Rc::clone(&admitted.pass));
        Self { server, client, pass, recipient, purpose }
    }

    fn with(self, slot: &Slot, action: Action) -> Self {
        self.call(slot, action);
        self
    }

    fn member(&self, index: usize) -> Recipient<Address> {
        Recipient { address: self.recipient.address.member(index), ..self.recipient }
    }

    /// How long to go on once the client has closed its side. A legacy call ends by itself.
    pub fn grace_after_hang_up(&self) -> Option<Duration> {
        match self.purpose {
            Purpose::Attended | Purpose::Stream => Some(Duration::ZERO),
            // It may be keeping a process of its own waiting, which nobody will use.
            Purpose::Handshake => Some(HANDSHAKE_GRACE),
            Purpose::Other => None,
        }
    }

    /// Tells the home worker of whatever it would otherwise hold on to.
    pub fn close(&self, slot: &Slot, was_written: bool) {
        let has_succeeded = || was_written && slot.outbox.state.borrow().exchange.succeeded;
        if self.purpose == Purpose::Stream
            || (self.purpose == Purpose::Handshake && !has_succeeded())
        {
            // Nobody can use the session, so nobody else would end it.
            self.call(slot, Action::EndSession);
        } else if !was_written || slot.outbox.state.borrow().exchange.was_cut_short {
            let members = match &slot.outbox.state.borrow().exchange.shape {
                Shape::Batch(batch) => {
                    batch.unanswered().map(|(index, _)| self.member(index)).collect()
                }
                _ => vec![self.recipient],
            };
            members.into_iter().for_each(|member| self.call_as(slot, member, Action::Disconnect));
        }
    }

    pub fn call(&self, slot: &Slot, action: Action) {
        self.call_as(slot, self.recipient, action);
    }

    fn call_as(&self, slot: &Slot, recipient: Recipient<Address>, action: Action) {
        let Self { server, client, .. } = self;
        let provenance = Cow::Borrowed(&self.pass.provenance);
        let (name, rules) = (Cow::Borrowed(&server.route.name), server.route.rules);
        slot.worker.call(
            server,
            Call { server: name, rules, client: *client, provenance, recipient, action },
        );
    }
}

fn new_session(slot: &Slot, admitted: &Admitted, hello: Hello) -> (Client, String) {
    let session = SessionId(u128::from_le_bytes(random_bytes()));
    let client = Client::new(session, admitted.caller, hello);
    let seal =
        Seal { secret: &slot.worker.routes().settings.secret, server: &admitted.server.route.name };
    (client, seal.issue(&client))
}

/// A stream that no call ends must not outlast the token that opened it.
fn end_with_token(slot: &Slot, admitted: &Admitted) {
    let token = admitted.pass.credential.as_ref().filter(|own| own.token.is_some());
    let left = token.and_then(|own| own.expires).map(|end| end.duration_since(SystemTime::now()));
    let end = left.and_then(|left| Instant::now().checked_add(left.unwrap_or_default()));
    let exchange = &mut slot.outbox.state.borrow_mut().exchange;
    (exchange.end, exchange.family) = (end, token.and_then(|own| own.token.as_ref()?.family));
}

#[inline]
fn permit<'a>(
    slot: &Slot,
    admitted: &Admitted,
    (message, params): (Message<'a>, Option<&'a [Param]>),
    era: Era,
) -> Result<Permitted<'a>, RpcError> {
    Permitted::check(message, params, era, admitted).inspect_err(|error| {
        if error.code == Code::Forbidden {
            slot.worker.note_denial(Some(&admitted.server.route.name), Denial::Scope);
        }
    })
}

fn denial(admitted: &Admitted, status: Status, error: RpcError) -> Refusal {
    let step_up = admitted.pass.step_up(&admitted.server.route, &error);
    step_up.unwrap_or_else(|| Refusal::of(status, error))
}

/// In the HTTP+SSE transport a client looks for every reply on its stream, and so for a denial,
/// unless it can ask for more.
#[inline]
fn legacy_action<'a>(
    slot: &Slot,
    admitted: &Admitted,
    message: Message<'a>,
) -> Result<Action<'a>, RpcError> {
    if admitted.intent != Intent::Post {
        return permit(slot, admitted, (message, None), Era::Legacy).map(Action::Send);
    }
    let id = message.request_id();
    match (permit(slot, admitted, (message, None), Era::Legacy), id) {
        (Ok(permitted), _) => Ok(Action::Post(permitted)),
        (Err(error), Some(id))
            if admitted.pass.step_up(&admitted.server.route, &error).is_none() =>
        {
            Ok(Action::Relay(render::error(Some(&id), &error)))
        }
        (Err(error), _) => Err(error),
    }
}
