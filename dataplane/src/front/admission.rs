//! All that can be decided from a request's head: who is calling which server, in which session.
//! A stranger's body is never read.

use std::rc::Rc;

use toolquay_config::link::Caller;
use toolquay_config::{Access, HostPolicy, Key, Site, bearer_token};
use toolquay_protocol::Revision;
use toolquay_stdio_adapter::Client;

use super::session_token::Seal;
use crate::http::{Head, Refusal, Status, Verb};
use crate::routes::{self, Routes, Server};

/// A caller who may talk to a server.
#[derive(Clone)]
pub struct Admitted {
    pub server: Rc<Server>,
    /// `None` at a server that takes no key.
    pub key: Option<Rc<Key>>,
    pub caller: Caller,
    /// A fault here does not matter to `initialize`, and only the body tells whether it is one.
    pub client: Result<Client, SessionFault>,
    pub intent: Intent,
    pub streams: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Send,
    Listen,
    EndSession,
}

#[derive(Clone, Copy)]
pub enum SessionFault {
    Revision,
    Missing,
    Unknown,
}

impl From<SessionFault> for Refusal {
    fn from(fault: SessionFault) -> Self {
        match fault {
            SessionFault::Revision => Self::bad_request(format!(
                "unsupported MCP-Protocol-Version; use `initialize` with one of {}",
                Revision::NAMES.join(", ")
            )),
            SessionFault::Missing => {
                Self::bad_request("the Mcp-Session-Id header is missing; send `initialize` first")
            }
            SessionFault::Unknown => Self::unknown_session(),
        }
    }
}

pub fn admit(head: &Head, hosts: &HostPolicy, routes: &Routes) -> Result<Admitted, Refusal> {
    let host =
        head.headers.host.ok_or_else(|| Refusal::bad_request("the Host header is missing"))?;
    let site = hosts.check(host, head.headers.origin);
    let site = site.map_err(|cause| Refusal::new(Status::Forbidden, cause.to_string()))?;
    let name = server_name(site, head.path, routes)?;
    let (server, key) = authorize(name, head, routes)?;
    if let Access::Disabled(cause) = &server.route.access {
        return Err(Refusal::new(
            Status::Unavailable,
            format!("server `{name}` is disabled: {cause}"),
        ));
    }
    let caller = key.as_ref().map_or(Caller::Anonymous, |key| Caller::Key(key.id));
    let seal = Seal { secret: &routes.session_secret, server: &server.route.name };
    let client = match head.headers.session {
        _ if head.headers.revision.is_some_and(|name| Revision::from_name(name).is_none()) => {
            Err(SessionFault::Revision)
        }
        Some(token) => seal.open(token, caller).ok_or(SessionFault::Unknown),
        None => Err(SessionFault::Missing),
    };
    Ok(Admitted {
        intent: intent(head)?,
        streams: head.headers.accepts_events(),
        server,
        key,
        caller,
        client,
    })
}

fn server_name<'a>(site: Site<'a>, path: &'a str, routes: &'a Routes) -> Result<&'a str, Refusal> {
    let path = path.strip_suffix('/').unwrap_or(path);
    let name = match (site, path.strip_suffix("/mcp")) {
        (Site::Server(name), Some("")) => Some(name),
        (Site::Bare, Some("")) => routes.default_server.as_ref().map(|name| name.as_str()),
        (Site::Bare, Some(prefix)) => prefix.strip_prefix('/').filter(|name| !name.contains('/')),
        _ => None,
    };
    name.ok_or_else(|| {
        let served = if routes.default_server.is_some() {
            "/mcp"
        } else {
            "/NAME/mcp, or /mcp on the host NAME.<domain>"
        };
        Refusal::new(
            Status::NotFound,
            format!("no such URL; Streamable HTTP is served at {served}"),
        )
    })
}

/// The key is checked first, so that a stranger cannot find out which servers exist.
fn authorize(
    name: &str,
    head: &Head,
    routes: &Routes,
) -> Result<(Rc<Server>, Option<Rc<Key>>), Refusal> {
    let server = routes.server(name);
    if let Some(server) = server.filter(|server| server.route.is_keyless()) {
        return Ok((Rc::clone(server), None));
    }
    let key = routes.authenticate(credential(head)?)?;
    let server = server.ok_or_else(|| {
        Refusal::new(Status::NotFound, format!("there is no server named `{name:.64}`"))
    })?;
    routes::check_reach(key, &server.route)?;
    Ok((Rc::clone(server), Some(Rc::clone(key))))
}

fn credential<'a>(head: &Head<'a>) -> Result<&'a [u8], Refusal> {
    match (head.headers.authorization.and_then(bearer_token), head.headers.api_key) {
        (Some(one), Some(other)) if one != other => {
            Err(Refusal::bad_request("Authorization and X-API-Key hold different keys"))
        }
        (bearer, api_key) => bearer.or(api_key).ok_or_else(routes::key_required),
    }
}

fn intent(head: &Head) -> Result<Intent, Refusal> {
    let headers = &head.headers;
    let media_type =
        headers.content_type.and_then(|value| value.split(|byte| *byte == b';').next());
    let is_json =
        media_type.is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(b"application/json"));
    let is_plain =
        headers.content_encoding.is_none_or(|coding| coding.eq_ignore_ascii_case(b"identity"));
    let (status, text) = match head.verb {
        Verb::Post if is_json && is_plain => return Ok(Intent::Send),
        Verb::Get if headers.accepts_events() => return Ok(Intent::Listen),
        Verb::Delete => return Ok(Intent::EndSession),
        Verb::Post => (
            Status::UnsupportedMediaType,
            "the body must be uncompressed, with Content-Type: application/json",
        ),
        Verb::Get => (Status::NotAcceptable, "GET must accept text/event-stream"),
        Verb::Head | Verb::Other => (Status::MethodNotAllowed, "use POST, GET or DELETE"),
    };
    Err(Refusal::new(status, text))
}
