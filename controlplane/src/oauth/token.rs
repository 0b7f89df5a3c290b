//! The token endpoint, and revocation (RFC 7009).

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use serde_json::json;
use toolquay_config::Grant;
use toolquay_config::web::{WebRequest, WebResponse};
use toolquay_oauth::{AccessToken, scopes};

use super::parameters::Parameters;
use super::registration::authenticate;
use super::reply::{self, Refusal};
use super::ticket::{self, Ticket};
use super::{AuthorizationServer, Gateway};
use crate::store::oauth::Family;

/// Each refresh starts it anew.
const REFRESH_LIFETIME: Duration = Duration::from_hours(30 * 24);

/// Of one key. Clients seldom revoke what they abandon, so the one longest unused makes room.
pub(super) const MAX_IN_USE: usize = 128;

/// By RFC 7636.
const VERIFIER_BYTES: RangeInclusive<usize> = 43..=128;

impl<G: Gateway> AuthorizationServer<G> {
    pub(super) async fn token(
        &self,
        request: &WebRequest,
        now: SystemTime,
    ) -> Result<WebResponse, Refusal> {
        let form = Parameters::of(request)?;
        let (kind, name) = match form.required("grant_type")? {
            "authorization_code" => (Ticket::Code, "code"),
            "refresh_token" => (Ticket::Refresh, "refresh_token"),
            _ => {
                let cause = "`grant_type` must be `authorization_code` or `refresh_token`";
                return Err(Refusal::new("unsupported_grant_type", cause));
            }
        };
        let client = authenticate(&self.seal, request.authorization.as_deref(), &form)?;
        let presented = form.required(name)?;
        let family = self.family_of(&client, kind.family(&self.seal, presented), now).await?;
        let family =
            family.ok_or_else(|| Refusal::grant(format!("`{name}` is unknown or has expired")))?;
        // Its client is told to try again, and neither of the two tries is a replay of the other.
        if request.deadline.is_some_and(|deadline| deadline <= SystemTime::now()) {
            return Err(Refusal::unavailable(
                "the control plane was too slow, or its clock is ahead of the data plane's",
            ));
        }
        // Before the check for a replay, or whoever saw a code could end its client's access.
        if kind == Ticket::Code {
            check_proof(&family, &form)?;
        }
        if ticket::digest(presented) != family.ticket_digest {
            return Err(self.replayed(&family, name).await);
        }
        if Self::resource(request, &form)?.is_some_and(|server| server != family.server) {
            return Err(Refusal::new(
                "invalid_target",
                "`resource` is not the server that was allowed",
            ));
        }
        let token = self.access_token(&family, narrowed(&family.scopes, &form)?, now).await?;

        let next = Ticket::Refresh.issue(&self.seal, family.id);
        let (digest, expires) = (ticket::digest(&next), now + REFRESH_LIFETIME);
        if !self.families.advance(&family, &digest, token.expires, expires).await? {
            return Err(self.replayed(&family, name).await);
        }
        if kind == Ticket::Code {
            let in_use = self.families.in_use(family.key).await?;
            for stale in in_use.into_iter().filter(|id| *id != family.id).skip(MAX_IN_USE - 1) {
                self.end(stale).await?;
            }
        }
        let answer = json!({
            "access_token": self.seal.seal(&token),
            "token_type": "Bearer",
            // Some clients take 0 for no expiry.
            "expires_in": token.expires.duration_since(now).unwrap_or_default().as_secs().max(1),
            "refresh_token": next,
            "scope": scopes::spell(&token.scopes),
        });
        Ok(reply::json(200, &answer))
    }

    /// Either kind of token ends its whole family. One that is no longer good is no error.
    pub(super) async fn revoke(
        &self,
        request: &WebRequest,
        now: SystemTime,
    ) -> Result<WebResponse, Refusal> {
        let form = Parameters::of(request)?;
        let client = authenticate(&self.seal, request.authorization.as_deref(), &form)?;
        let token = form.required("token")?;
        let id = (Ticket::Refresh.family(&self.seal, token))
            .or_else(|| Some(self.seal.open(token.as_bytes(), now).ok()?.family));
        if let Some(family) = self.family_of(&client, id, now).await? {
            self.end(family.id).await?;
        }
        Ok(reply::json(200, &json!({})))
    }

    async fn family_of(
        &self,
        client: &str,
        id: Option<u64>,
        now: SystemTime,
    ) -> Result<Option<Family>, Refusal> {
        let Some(id) = id else { return Ok(None) };
        match self.families.find(id, now).await? {
            Some(family) if family.client_digest != ticket::digest(client) => {
                Err(Refusal::grant("it was issued to another client"))
            }
            family => Ok(family),
        }
    }

    async fn access_token(
        &self,
        family: &Family,
        scopes: Grant,
        now: SystemTime,
    ) -> Result<AccessToken, Refusal> {
        let key = self.key_in_force(family.key, now).await?;
        self.gateway.admits(&key, &family.server).await.map_err(Refusal::grant)?;
        let usual = now + self.token_lifetime;
        let expires = key.expires.map_or(usual, |last| last.min(usual));
        Ok(AccessToken {
            key: key.id,
            server: family.server.clone(),
            scopes,
            family: family.id,
            expires,
        })
    }

    /// One of the two who used it is a thief, and nothing says which.
    async fn replayed(&self, family: &Family, name: &str) -> Refusal {
        let cause = format!("`{name}` was already used or revoked, so all its tokens are revoked");
        self.end(family.id).await.err().unwrap_or_else(|| Refusal::grant(cause))
    }

    async fn end(&self, family: u64) -> Result<(), Refusal> {
        if let Some(until) = self.families.revoke(family).await? {
            self.gateway.revoke_family(family, until).await;
        }
        Ok(())
    }
}

/// Whether a code comes back from whoever asked for it.
fn check_proof(family: &Family, form: &Parameters) -> Result<(), Refusal> {
    let verifier = form.required("code_verifier")?;
    if !VERIFIER_BYTES.contains(&verifier.len()) {
        Err(Refusal::grant("`code_verifier` must have 43 to 128 characters"))
    } else if ticket::digest(verifier) != family.code_challenge {
        Err(Refusal::grant("`code_verifier` does not match the challenge"))
    // OAuth 2.1 lets a client leave it out.
    } else if form.optional("redirect_uri")?.is_some_and(|uri| uri != family.redirect_uri) {
        Err(Refusal::grant("`redirect_uri` is not the one that the code was sent to"))
    } else {
        Ok(())
    }
}

fn narrowed(allowed: &Grant, form: &Parameters) -> Result<Grant, Refusal> {
    let asked = form.scopes()?.unwrap_or_else(|| allowed.clone());
    match asked.0.iter().find(|scope| !allowed.covers(scope)) {
        Some(scope) => Err(Refusal::new("invalid_scope", format!("`{scope}` was not allowed"))),
        None => Ok(asked),
    }
}
