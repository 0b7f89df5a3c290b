//! All that can be decided from a request's head: who is calling which server, in which session.
//! A stranger's body is never read.

use std::rc::Rc;

use toolquay_config::Caller;
use toolquay_config::{Access, Site};
use toolquay_protocol::{Era, Revision};
use toolquay_stdio_adapter::Client;

use super::pass::{Pass, Visit};
use super::session_token::Seal;
use super::stateless::Mirrored;
use super::verdict::Verdict;
use crate::http::{Head, Refusal, Status, Verb};
use crate::routes::{self, Routes, Server};

/// A caller who may talk to a server.
#[derive(Clone)]
pub struct Admitted {
    pub server: Rc<Server>,
    pub pass: Rc<Pass>,
    pub caller: Caller,
    /// Only the body tells whether a fault here matters.
    pub client: Result<Client, SessionFault>,
    /// `None` if the head is plainly a legacy client's.
    pub mirrored: Option<Rc<Mirrored>>,
    pub intent: Intent,
    pub streams: bool,
}

#[derive(Clone, PartialEq)]
pub enum Intent {
    Send,
    Listen,
    EndSession,
    /// Opens a session of the HTTP+SSE transport. Its id completes this URL, where its client posts.
    OpenStream(Rc<str>),
    /// A message in such a session.
    Post,
    /// A message that did not come by HTTP.
    Line,
}

#[derive(Clone, Copy)]
pub enum SessionFault {
    Missing,
    Unknown,
}

/// The last segment of a server's URLs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Door {
    Mcp,
    Sse,
    Messages,
}

const SESSION_PARAMETER: &str = "session=";

impl Admitted {
    /// The legacy session that the request belongs to.
    pub fn session(&self) -> Result<Client, Refusal> {
        if let Some(name) = self.mirrored.as_deref().and_then(Mirrored::unknown_revision) {
            return Err(Refusal::of(Status::BadRequest, Revision::unsupported(name)));
        }
        self.client.map_err(|fault| match (fault, &self.intent) {
            (SessionFault::Unknown, _) | (_, Intent::Post) => Refusal::unknown_session(),
            (SessionFault::Missing, Intent::Line) => {
                Refusal::bad_request("send `initialize` first")
            }
            (SessionFault::Missing, _) => Refusal::bad_request(
                "the Mcp-Session-Id header is missing; send `initialize` first",
            ),
        })
    }
}

pub fn admit(visit: &Visit) -> Result<Admitted, Box<Verdict>> {
    let Visit { head, routes, .. } = *visit;
    let (name, prefix, door) = locate(visit.site, head.path, routes)?;
    let server = routes.server(name);
    let endpoint =
        || if door == Door::Messages { format!("{prefix}/sse") } else { head.path.into() };
    let pass = visit.pass(server.map(|own| &*own.route), endpoint)?;
    let server = Rc::clone(server.ok_or_else(|| {
        Refusal::new(Status::NotFound, format!("there is no server named `{name:.64}`"))
    })?);
    if let Some(credential) = &pass.credential {
        routes::check_reach(credential.key.as_deref(), &server.route)?;
    }
    if let Access::Disabled(cause) = &server.route.access {
        let text = format!("server `{name}` is disabled: {cause}");
        return Err(Refusal::new(Status::Unavailable, text).into());
    }
    let caller = pass.credential.as_ref().map_or(Caller::Anonymous, |own| own.caller);
    let seal = Seal { secret: &routes.settings.secret, server: &server.route.name };
    let headers = &head.headers;
    let token = match door {
        Door::Messages => head
            .query
            .split('&')
            .find_map(|pair| pair.strip_prefix(SESSION_PARAMETER))
            .map(str::as_bytes),
        Door::Mcp | Door::Sse => headers.session,
    };
    let client = token.map_or(Err(SessionFault::Missing), |own| {
        seal.open(own, caller).ok_or(SessionFault::Unknown)
    });
    let is_legacy = |name| Revision::from_name(name).is_some_and(|own| own.era() == Era::Legacy);
    let is_plain = headers.revision.is_none_or(is_legacy) && headers.method.is_none();
    let mirrored = (!is_plain).then(|| Rc::new(Mirrored::of(headers)));
    let intent = intent(
        head,
        (prefix, door),
        mirrored.as_deref().is_some_and(Mirrored::names_modern_revision),
    )?;
    Ok(Admitted {
        intent,
        streams: headers.accepts_events(),
        server,
        pass: Rc::new(pass),
        caller,
        client,
        mirrored,
    })
}

/// The server's name, the path up to its last segment, and that segment.
pub(super) fn locate<'a>(
    site: Site<'a>,
    path: &'a str,
    routes: &'a Routes,
) -> Result<(&'a str, &'a str, Door), Refusal> {
    let (prefix, last) =
        path.strip_suffix('/').unwrap_or(path).rsplit_once('/').unwrap_or_default();
    let door = match last {
        "mcp" => Some(Door::Mcp),
        "sse" => Some(Door::Sse),
        "messages" => Some(Door::Messages),
        _ => None,
    };
    let name = match (site, prefix) {
        (Site::Server(name), "") => Some(name),
        (Site::Bare, "") => routes.settings.default_server.as_ref().map(|name| name.as_str()),
        (Site::Bare, _) => prefix.strip_prefix('/').filter(|name| !name.contains('/')),
        _ => None,
    };
    name.zip(door).map(|(name, door)| (name, prefix, door)).ok_or_else(|| {
        let served = if routes.settings.default_server.is_some() {
            "/mcp"
        } else {
            "/NAME/mcp, or /mcp on the host NAME.<domain>"
        };
        Refusal::new(Status::NotFound, format!("no such URL; MCP is served at {served}"))
    })
}

fn intent(head: &Head, (prefix, door): (&str, Door), is_modern: bool) -> Result<Intent, Refusal> {
    let headers = &head.headers;
    let media_type =
        headers.content_type.and_then(|value| value.split(|byte| *byte == b';').next());
    let is_json =
        media_type.is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(b"application/json"));
    let is_plain =
        headers.content_encoding.is_none_or(|coding| coding.eq_ignore_ascii_case(b"identity"));
    // A client of the HTTP+SSE transport may be given either URL, and knows neither header.
    let opens_stream =
        door == Door::Sse || (headers.session.is_none() && headers.revision.is_none());
    let (status, text) = match (head.verb, door) {
        (Verb::Post, Door::Mcp) if is_json && is_plain => return Ok(Intent::Send),
        (Verb::Post, Door::Messages) if is_json && is_plain => return Ok(Intent::Post),
        (Verb::Post, Door::Mcp | Door::Messages) => (
            Status::UnsupportedMediaType,
            "the body must be uncompressed, with Content-Type: application/json",
        ),
        (_, Door::Messages) => (Status::MethodNotAllowed, "use POST"),
        (_, Door::Mcp) if is_modern => (Status::MethodNotAllowed, "this revision uses only POST"),
        (Verb::Get, _) if !headers.accepts_events() => {
            (Status::NotAcceptable, "GET must accept text/event-stream")
        }
        (Verb::Get, _) if opens_stream => {
            return Ok(Intent::OpenStream(format!("{prefix}/messages?{SESSION_PARAMETER}").into()));
        }
        (Verb::Get, _) => return Ok(Intent::Listen),
        (Verb::Delete, Door::Mcp) => return Ok(Intent::EndSession),
        (_, Door::Mcp) => (Status::MethodNotAllowed, "use POST, GET or DELETE"),
        (_, Door::Sse) => {
            (Status::MethodNotAllowed, "use GET here, or POST to /mcp in place of /sse")
        }
    };
    Err(Refusal::new(status, text))
}
