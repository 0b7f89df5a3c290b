//! The authorization endpoint. Its form posts the whole request back, to be checked afresh.

use std::time::{Duration, SystemTime};

use toolquay_config::web::{WebRequest, WebResponse};
use toolquay_config::{Grant, Key, ServerName, random_bytes};
use toolquay_oauth::{quotable, scopes};

use super::page::{self, Consent};
use super::parameters::Parameters;
use super::redirect::{self, Destination};
use super::registration::Registration;
use super::reply::Refusal;
use super::ticket::{self, Ticket};
use super::{AuthorizationServer, Gateway, documents};
use crate::store::oauth::Family;

const CODE_LIFETIME: Duration = Duration::from_secs(60);

/// Of one key: those in use, unredeemed, and revoked with access tokens that have yet to expire.
pub(super) const MAX_FAMILIES: u32 = 256;

/// What the form carries along.
const CARRIED: [&str; 8] = [
    "client_id",
    "redirect_uri",
    "response_type",
    "code_challenge",
    "code_challenge_method",
    "resource",
    "scope",
    "state",
];

/// What a client asks for.
struct Wish<'a> {
    code_challenge: &'a str,
    /// `None` if the request does not say.
    server: Option<ServerName>,
    scopes: Grant,
}

impl<G: Gateway> AuthorizationServer<G> {
    pub(super) async fn authorize(&self, request: &WebRequest, now: SystemTime) -> WebResponse {
        self.consent(request, now).await.unwrap_or_else(|refusal| page::refusal(&refusal, None))
    }

    /// An error is one that the client cannot safely be told of.
    async fn consent(&self, request: &WebRequest, now: SystemTime) -> Result<WebResponse, Refusal> {
        let given = Parameters::of(request)?;
        let client_id = given.required("client_id")?;
        let (client, publisher) = if documents::is_named_by(client_id) {
            let (client, host) = self.documents.client(client_id, request.address, now).await?;
            (client, Some(host))
        } else {
            (Registration::open(&self.seal, client_id)?.client, None)
        };
        let (redirect_uri, redirect) = client.redirect(given.optional("redirect_uri")?)?;
        let state = given.optional("state")?.map(|state| ("state", state));
        let back = |outcome: &[(&str, &str)]| {
            redirect.with(outcome.iter().copied().chain(state).chain([("iss", &*request.origin)]))
        };
        let wish = match Self::wish(request, &given) {
            Ok(wish) => wish,
            Err(refusal) => {
                let cause = quotable(&refusal.cause);
                let url = back(&[("error", refusal.code), ("error_description", &cause)]);
                // Anyone can register a site, so going there unasked would be an open redirect.
                return Ok(match redirect.destination() {
                    Destination::Loopback(_) => redirect::send_to(&url),
                    elsewhere => page::refusal(&refusal, Some((&url, &elsewhere))),
                });
            }
        };

        let (mut refusal, mut named) = (None, None);
        if request.method == "POST" {
            if given.optional("deny")?.is_some() {
                return Ok(redirect::send_to(&back(&[("error", "access_denied")])));
            }
            named = given.optional("server")?;
            let granted = async {
                let (key, server) = self.holder(request, &wish, named, now).await?;
                self.issue_code(&key, server, &wish, (client_id, redirect_uri), now).await
            };
            match granted.await {
                Ok(code) => return Ok(redirect::send_to(&back(&[("code", &code)]))),
                Err(cause) => refusal = Some(cause),
            }
        }
        let carry = |name| Some((name, given.optional(name).ok()??));
        Ok(page::consent(&Consent {
            origin: &request.origin,
            client_name: &client.name,
            publisher: publisher.as_deref(),
            destination: redirect.destination(),
            server: wish.server.as_ref(),
            named_server: named,
            scopes: &wish.scopes,
            carried: CARRIED.into_iter().filter_map(carry).collect(),
            refusal,
        }))
    }

    fn wish<'a>(request: &WebRequest, given: &'a Parameters) -> Result<Wish<'a>, Refusal> {
        if given.required("response_type")? != "code" {
            return Err(Refusal::new(
                "unsupported_response_type",
                "`response_type` must be `code`",
            ));
        }
        let code_challenge = given.required("code_challenge")?;
        if given.required("code_challenge_method")? != "S256" || !ticket::is_digest(code_challenge)
        {
            return Err(Refusal::request("`code_challenge` must be made with the method S256"));
        }
        // On a server's own host, the origin says which is meant.
        let server = Self::resource(request, given)?.or_else(|| request.site.clone());
        Ok(Wish { code_challenge, server, scopes: given.scopes()?.unwrap_or_else(scopes::usual) })
    }

    /// RFC 8707. Clients of 2025-03-26 send none.
    pub(super) fn resource(
        request: &WebRequest,
        given: &Parameters,
    ) -> Result<Option<ServerName>, Refusal> {
        let Some(resource) = given.optional("resource")? else { return Ok(None) };
        let cause = "`resource` is not the URL of a server of this gateway";
        let server = request.server_at(resource);
        server.map(Some).ok_or_else(|| Refusal::new("invalid_target", cause))
    }

    /// The key that the person gave, and the server that it is to be used for. Nothing is said
    /// about any server before the key is known to be good.
    async fn holder(
        &self,
        request: &WebRequest,
        wish: &Wish<'_>,
        named: Option<&str>,
        now: SystemTime,
    ) -> Result<(Key, ServerName), Refusal> {
        let id = request.key.clone().unwrap_or_else(|| Err("enter your key".into()));
        let key = self.key_in_force(id.map_err(Refusal::grant)?, now).await?;
        let server = match (&wish.server, named, key.servers.as_slice()) {
            (Some(server), ..) | (None, None, [server]) => server.clone(),
            (None, Some(name), _) => {
                name.parse::<ServerName>().map_err(|error| Refusal::request(error.to_string()))?
            }
            (None, None, _) => {
                return Err(Refusal::request("this key covers several servers, so name one"));
            }
        };
        self.gateway.admits(&key, &server).await.map_err(Refusal::grant)?;
        if key.grant.intersection(&wish.scopes).0.is_empty() {
            return Err(Refusal::grant("this key allows nothing that the client asks for"));
        }
        Ok((key, server))
    }

    async fn issue_code(
        &self,
        key: &Key,
        server: ServerName,
        wish: &Wish<'_>,
        (client_id, redirect_uri): (&str, &str),
        now: SystemTime,
    ) -> Result<String, Refusal> {
        let id = u64::from_be_bytes(random_bytes());
        let code = Ticket::Code.issue(&self.seal, id);
        let family = Family {
            id,
            key: key.id,
            server,
            scopes: wish.scopes.clone(),
            client_digest: ticket::digest(client_id),
            redirect_uri: redirect_uri.to_owned(),
            code_challenge: wish.code_challenge.to_owned(),
            ticket_digest: ticket::digest(&code),
        };
        if self.families.insert(&family, MAX_FAMILIES, now, now + CODE_LIFETIME).await? {
            Ok(code)
        } else {
            Err(Refusal::unavailable("this key has been given too often lately; try again later"))
        }
    }
}
