//! OAuth's own URLs. A server's metadata is served here, and the rest by the control plane.

use std::time::{Duration, SystemTime};

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use toolquay_config::link::{Answer, Question};
use toolquay_config::usage::Denial;
use toolquay_config::web::{WebRequest, WebResponse};
use toolquay_config::{KeyId, Site};
use toolquay_oauth::{Resource, paths};
use url::form_urlencoded;

use super::admission::locate;
use super::outbox::Awaiting;
use super::pass::{self, Visit};
use super::slots::Slot;
use super::verdict::{Next, Peer, Verdict};
use crate::credentials::{self, Rebuff};
use crate::http::{Framing, Head, Refusal, Status, Verb};
use crate::routes::Routes;
use crate::worker::Worker;

/// Anyone may send one.
pub const MAX_BODY_BYTES: usize = 64 << 10;
/// Less than it takes to give up on a question, or on a silent link, so the answer has time to come.
const TIME_TO_BEGIN: Duration = Duration::from_secs(8);
/// The field of the consent form that holds the key.
const KEY: &str = "key";

pub fn is_for_it(path: &str, routes: &Routes) -> bool {
    (paths::FORWARDED.contains(&path) || path.starts_with(paths::RESOURCE_METADATA))
        && routes.tokens.seal.is_some()
}

pub fn judge(
    worker: &Worker,
    routes: &Routes,
    peer: Peer,
    head: &mut Head,
) -> Result<Verdict, Refusal> {
    // Any page may read these, and they say so themselves. Only the consent form is ours alone.
    head.manner.origin = None;
    let origin = head.headers.origin.filter(|_| head.path == paths::AUTHORIZE);
    let visit = Visit::new((worker, routes), (peer, head), origin)?;
    if let Some(path) = head.path.strip_prefix(paths::RESOURCE_METADATA) {
        return metadata(&visit, path);
    }
    if let Framing::Length(size) = head.framing {
        Refusal::unless_body_fits(size, MAX_BODY_BYTES)?;
    }
    let text = |value| String::from_utf8_lossy(value).into_owned();
    Ok(Verdict::Passed(Next::ControlPlane(Box::new(WebRequest {
        method: head.verb.name().into(),
        origin: visit.origin(),
        site: if let Site::Server(name) = visit.site { name.parse().ok() } else { None },
        path: head.path.into(),
        query: head.query.into(),
        content_type: head.headers.content_type.map(text),
        authorization: head.headers.authorization.map(text),
        body: String::new(),
        address: visit.address(),
        key: None,
        deadline: None,
    }))))
}

/// It is the same whether or not there is such a server, unless that has an issuer of its own.
fn metadata(visit: &Visit, path: &str) -> Result<Verdict, Refusal> {
    let path = if path.is_empty() { "/mcp" } else { path };
    let server = visit.routes.server(locate(visit.site, path, visit.routes)?.0);
    if server.is_some_and(|server| server.route.is_keyless()) {
        return Err(Refusal::new(Status::NotFound, "this server takes no key or token"));
    }
    let issuer = server.and_then(|server| server.route.policy.issuer.as_deref());
    let (status, body) = match visit.head.verb {
        Verb::Get | Verb::Head => {
            (StatusCode::OK, Resource { origin: &visit.origin(), path, issuer }.metadata())
        }
        Verb::Options => (StatusCode::NO_CONTENT, String::new()),
        _ => return Err(Refusal::new(Status::MethodNotAllowed, "use GET")),
    };
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "*"),
    ];
    let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value)));
    Ok(Verdict::Answered(status, headers.collect(), body.into_bytes().into()))
}

/// Renders the control plane's answer.
pub async fn forward(slot: &Slot, mut request: Box<WebRequest>, body: &[u8]) {
    let worker = &slot.worker;
    request.body = String::from_utf8_lossy(body).into_owned();
    if request.path == paths::AUTHORIZE {
        let (keys, others): (Vec<_>, Vec<_>) =
            form_urlencoded::parse(body).partition(|(name, _)| name == KEY);
        request.body =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
        let secret = keys.first().map(|(_, secret)| secret.trim()).filter(|own| !own.is_empty());
        request.key = secret.map(|secret| check_key(worker, secret, &request));
    }
    request.deadline = Some(SystemTime::now() + TIME_TO_BEGIN);
    slot.outbox.awaiting.set(Awaiting::Server(worker.now()));
    let answer = worker.questions.ask(worker, Question::Web(request)).await;
    let WebResponse { status, headers, body } = match answer {
        Answer::Web(response) => response,
        Answer::Done | Answer::Unavailable => unavailable(),
    };
    let header = |(name, value): &(String, String)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let headers: HeaderMap = headers.iter().filter_map(header).collect();
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    slot.outbox.state.borrow_mut().response.send(status, &headers, body.as_bytes());
}

fn check_key(worker: &Worker, secret: &str, request: &WebRequest) -> Result<KeyId, String> {
    match credentials::check_key(worker, &worker.routes(), secret.as_bytes(), request.address) {
        Ok(_) => Ok(KeyId::claimed_by(secret.as_bytes())),
        Err(Rebuff::Locked(wait)) => Err(pass::locked(worker, wait).error.message),
        Err(Rebuff::Invalid(cause)) => {
            worker.note_denial(None, Denial::Credentials);
            Err(cause.into())
        }
        Err(Rebuff::UnknownSigningKey) => Err(credentials::UNKNOWN_KEY.into()),
    }
}

/// In OAuth's own form, so that a client keeps its refresh token.
fn unavailable() -> WebResponse {
    let body = r#"{"error":"temporarily_unavailable","error_description":"the control plane is busy or out of reach"}"#;
    let headers = [
        ("content-type", "application/json"),
        ("access-control-allow-origin", "*"),
        ("retry-after", "5"),
    ];
    let headers = headers.map(|(name, value)| (name.into(), value.into())).into();
    WebResponse { status: 503, headers, body: body.into() }
}
