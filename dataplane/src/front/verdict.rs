//! Decides from a request's head, in any version of HTTP, whether it goes to a server or is
//! answered at once.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use toolquay_config::ServerName;
use toolquay_config::link::Question;
use toolquay_config::web::WebRequest;

use super::admission::{Admitted, admit};
use super::oauth;
use super::outbox::{Awaiting, Cut};
use super::pass::Visit;
use super::rendering::State;
use super::slots::Slot;
use crate::http::{Framing, Head, Refusal, Status, VERBS, Verb};
use crate::routes::{self, Routes};
use crate::worker::Worker;

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    pub is_tls: bool,
}

impl Peer {
    /// `None` if it is already gone.
    pub fn of(socket: &OwnedFd, worker: &Worker) -> Option<Self> {
        let address = SocketAddr::try_from(rustix::net::getpeername(socket).ok()??).ok()?;
        let is_tls = worker.options.certificates.is_some();
        Some(Self { address: address.ip().to_canonical(), is_tls })
    }
}

pub enum Verdict {
    Passed(Next),
    Refused(Refusal),
    /// By the gateway itself.
    Answered(StatusCode, HeaderMap, Cow<'static, [u8]>),
    /// It is to be judged again, after [`wait_for_signing_keys`].
    Undecided(ServerName),
}

/// Where a request goes once its body has been read.
pub enum Next {
    Server(Admitted),
    ControlPlane(Box<WebRequest>),
}

impl From<Refusal> for Box<Verdict> {
    fn from(refusal: Refusal) -> Self {
        Self::new(Verdict::Refused(refusal))
    }
}

/// Also notes in `head` which web origin may read the response.
///
/// In HTTP/1.1 a head that repeats the last one admitted does not come here; see `precedent`.
pub fn judge(worker: &Worker, peer: Peer, head: &mut Head) -> Verdict {
    let routes = worker.routes();
    let origin = head.headers.origin.and_then(|origin| routes.hosts.allowed(origin));
    head.manner.origin = origin.map(Rc::from);
    let verdict = match head.verb {
        Verb::Get | Verb::Head if head.path == "/healthz" => health(worker),
        _ if oauth::is_for_it(head.path, &routes) => oauth::judge(worker, &routes, peer, head),
        // A browser sends no key with it, so the answer is the same for every URL.
        Verb::Options if origin.is_some() => Ok(allow_preflight(head)),
        _ => for_server(worker, &routes, peer, head),
    };
    verdict.unwrap_or_else(Verdict::Refused)
}

fn for_server(
    worker: &Worker,
    routes: &Routes,
    peer: Peer,
    head: &Head,
) -> Result<Verdict, Refusal> {
    if let Framing::Length(size) = head.framing {
        Refusal::unless_body_fits(size, worker.options.limits.request_bytes)?;
    }
    let admitted = admit(&Visit::new((worker, routes), (peer, head), head.headers.origin)?);
    Ok(admitted.map_or_else(|other| *other, |own| Verdict::Passed(Next::Server(own))))
}

/// A stranger's request may be what waits, so it gives way to other clients.
pub async fn wait_for_signing_keys(slot: &Slot, server: ServerName) -> Result<(), Cut> {
    let worker = &slot.worker;
    slot.outbox.awaiting.set(Awaiting::Head(slot.deadline()));
    let asking = worker.questions.ask(worker, Question::SigningKeys(server));
    slot.outbox.unless_cut(asking).await.map(drop)
}

impl Verdict {
    /// Renders the response, which must have been begun, unless the request is to go on.
    pub fn carry_out(self, state: &mut State) -> Option<Next> {
        match self {
            Self::Passed(next) => return Some(next),
            Self::Refused(refusal) => state.refuse(&refusal, None),
            Self::Answered(status, headers, body) => state.response.send(status, &headers, &body),
            Self::Undecided(_) => state.refuse(&routes::key_required(), None),
        }
        None
    }
}

/// It tells nothing worth hiding, and probes use hosts of their own, so it checks no header.
fn health(worker: &Worker) -> Result<Verdict, Refusal> {
    match &*worker.complaint.borrow() {
        _ if worker.is_draining() => {
            Err(Refusal::new(Status::Unavailable, "the gateway is shutting down"))
        }
        Some(complaint) => Err(Refusal::new(Status::Unavailable, complaint)),
        None => {
            let headers = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
            Ok(Verdict::Answered(
                StatusCode::OK,
                headers.into_iter().collect(),
                br#"{"status":"ok"}"#.into(),
            ))
        }
    }
}

/// Answers a browser that asks which headers it may send.
fn allow_preflight(head: &Head) -> Verdict {
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("7200"));
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static(VERBS));
    if let Ok(asked) = HeaderValue::from_bytes(head.headers.preflight.unwrap_or_default()) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked);
    }
    Verdict::Answered(StatusCode::OK, headers, Cow::default())
}
