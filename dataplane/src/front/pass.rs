//! Who has sent a request, and from where.

use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use toolquay_config::usage::Denial;
use toolquay_config::{Route, Scope, Site, bearer_token};
use toolquay_oauth::Resource;
use toolquay_protocol::{Code, RpcError, trace};

use super::verdict::{Peer, Verdict};
use crate::credentials::{self, Asked, Credential, Rebuff};
use crate::http::{Head, Refusal, Status};
use crate::mail::Provenance;
use crate::routes::{self, Routes};
use crate::worker::Worker;

const CHALLENGE: &str = "www-authenticate";

pub struct Pass {
    /// `None` at a server that takes no key.
    pub credential: Option<Rc<Credential>>,
    pub provenance: Provenance,
    /// For a token: the origin and the path of the endpoint, which a challenge names.
    endpoint: Option<(String, String)>,
}

/// A request whose `Host` is the gateway's own.
pub struct Visit<'a> {
    pub worker: &'a Worker,
    pub routes: &'a Routes,
    pub peer: Peer,
    pub head: &'a Head<'a>,
    pub site: Site<'a>,
}

impl<'a> Visit<'a> {
    /// `origin` is the page that the request may not come from, unless that is allowed.
    pub fn new(
        (worker, routes): (&'a Worker, &'a Routes),
        (peer, head): (Peer, &'a Head<'a>),
        origin: Option<&[u8]>,
    ) -> Result<Self, Refusal> {
        let host =
            head.headers.host.ok_or_else(|| Refusal::bad_request("the Host header is missing"))?;
        let site = routes.hosts.check(host, origin);
        let site = site.map_err(|cause| Refusal::new(Status::Forbidden, cause.to_string()))?;
        Ok(Self { worker, routes, peer, head, site })
    }

    pub fn address(&self) -> IpAddr {
        self.worker.options.proxies.client(self.peer.address, &self.head.headers.forwarding)
    }

    /// As in `https://mcp.example.com`.
    pub fn origin(&self) -> String {
        let Self { worker, peer, head, .. } = self;
        let is_https = match (&self.routes.settings.public_url, self.site) {
            (Some(public), Site::Bare) => return public.clone(),
            (Some(public), Site::Server(_)) => public.starts_with("https:"),
            (None, _) => {
                peer.is_tls
                    || worker.options.proxies.report_https(peer.address, &head.headers.forwarding)
            }
        };
        let host =
            String::from_utf8_lossy(head.headers.host.unwrap_or_default()).to_ascii_lowercase();
        format!("{}://{host}", if is_https { "https" } else { "http" })
    }

    /// Checks the key or token. `route` is `None` if there is no such server, which a stranger must
    /// not find out. `endpoint` gives the path of the URL that the client was given.
    pub fn pass(
        &self,
        route: Option<&Route>,
        endpoint: impl Fn() -> String,
    ) -> Result<Pass, Box<Verdict>> {
        let mut pass = Pass { credential: None, provenance: self.provenance(), endpoint: None };
        if route.is_some_and(Route::is_keyless) {
            return Ok(pass);
        }
        let headers = &self.head.headers;
        let secret = match (headers.authorization.and_then(bearer_token), headers.api_key) {
            (Some(one), Some(other)) if one != other => {
                return Err(Refusal::bad_request(
                    "Authorization and X-API-Key hold different keys",
                )
                .into());
            }
            (bearer, api_key) => bearer.or(api_key),
        };
        let shown = (
            secret.ok_or_else(|| self.challenge(route, &endpoint(), None))?,
            pass.provenance.address,
        );
        let credential = match credentials::authenticate(self.worker, self.routes, shown, route) {
            Ok(credential) => credential,
            Err(Rebuff::Locked(wait)) => return Err(locked(self.worker, wait).into()),
            Err(Rebuff::Invalid(cause)) => {
                return Err(self.challenge(route, &endpoint(), Some(cause)).into());
            }
            Err(Rebuff::UnknownSigningKey) => {
                return Err(match route.filter(|_| !self.head.has_waited) {
                    Some(route) => Box::new(Verdict::Undecided(route.name.clone())),
                    None => {
                        let cause = "the token's signing key is not among those that could be fetched from the issuer";
                        self.challenge(route, &endpoint(), Some(cause)).into()
                    }
                });
            }
        };
        if credential.token.is_some() {
            pass.provenance.grant = Some(Arc::clone(&credential.grant));
            pass.endpoint = Some((self.origin(), endpoint()));
        }
        Ok(Pass { credential: Some(credential), ..pass })
    }

    /// `cause` is `None` if the client has shown nothing.
    #[cold]
    fn challenge(&self, route: Option<&Route>, path: &str, cause: Option<&str>) -> Refusal {
        self.worker.note_denial(None, Denial::Credentials);
        let mut refusal =
            cause.map_or_else(routes::key_required, |own| Refusal::new(Status::Unauthorized, own));
        if self.routes.tokens.seal.is_some() {
            let issuer = route.and_then(|route| route.policy.issuer.as_deref());
            let resource = Resource { origin: &self.origin(), path, issuer };
            let challenge =
                cause.map_or_else(|| resource.missing(), |cause| resource.invalid(cause));
            refusal.header = Some((CHALLENGE, challenge.into()));
        }
        refusal
    }

    fn provenance(&self) -> Provenance {
        let headers = &self.head.headers;
        let is_traced = self.worker.options.tracer.is_some() && !headers.trace_parent.is_empty();
        let fields = [(trace::PARENT, &headers.trace_parent), (trace::STATE, &headers.trace_state)];
        let field = |(name, lines): (&str, &Vec<&[u8]>)| {
            (name.to_owned(), String::from_utf8_lossy(&lines.join(&b',')).into_owned())
        };
        let trace = is_traced.then(|| Arc::new(fields.map(field).into()));
        Provenance { address: self.address(), trace, grant: None }
    }
}

impl Pass {
    /// For a client inside the process.
    pub fn inner() -> Rc<Self> {
        let provenance =
            Provenance { address: Ipv4Addr::LOCALHOST.into(), trace: None, grant: None };
        Rc::new(Self { credential: None, provenance, endpoint: None })
    }

    /// Refuses a token that has expired or been revoked since it was shown.
    #[inline]
    pub fn check_again(&self, worker: &Worker, route: &Route) -> Result<(), Refusal> {
        let (Some((origin, path)), Some(credential)) = (&self.endpoint, &self.credential) else {
            return Ok(());
        };
        let family = credential.token.as_ref().and_then(|token| token.family);
        let cause = if credential.has_expired() {
            "the token has expired"
        } else if family.is_some_and(|own| worker.routes().tokens.revoked.contains_key(&own)) {
            credentials::REVOKED_TOKEN
        } else {
            return Ok(());
        };
        worker.note_denial(None, Denial::Credentials);
        let resource = Resource { origin, path, issuer: route.policy.issuer.as_deref() };
        let header = Some((CHALLENGE, resource.invalid(cause).into()));
        Err(Refusal { header, ..Refusal::new(Status::Unauthorized, cause) })
    }

    /// For a token that lacks a scope: the refusal that has its client ask for more.
    #[cold]
    pub fn step_up(&self, route: &Route, error: &RpcError) -> Option<Refusal> {
        let (origin, path) = self.endpoint.as_ref().filter(|_| error.code == Code::Forbidden)?;
        let needed: Scope =
            error.data.as_ref()?["scope"].as_str()?.parse().ok().or_else(|| broadest(error))?;
        let resource = Resource { origin, path, issuer: route.policy.issuer.as_deref() };
        let credential = self.credential.as_ref().filter(|own| own.can_ask_for(&needed))?;
        let challenge = match &credential.token.as_ref()?.asked {
            Asked::OfTheGateway(held) => resource.insufficient(held, &needed),
            Asked::OfAnIssuer(claimed) => resource.insufficient_jwt(claimed, &needed),
        };
        let header = Some((CHALLENGE, challenge.into()));
        Some(Refusal { header, ..Refusal::of(Status::Forbidden, error.clone()) })
    }
}

pub fn locked(worker: &Worker, wait: Duration) -> Refusal {
    worker.note_denial(None, Denial::Lockout);
    Refusal::for_now("the key is locked for this address, after five wrong guesses", wait)
}

/// A name that a client made up may be no scope's target.
fn broadest(error: &RpcError) -> Option<Scope> {
    let mut parts = error.data.as_ref()?["scope"].as_str()?.split(':');
    format!("{}:{}", parts.next()?, parts.next()?).parse().ok()
}
