//! The built-in authorization server, where a person trades a key for a client's tokens; and the
//! signing keys of outside issuers.
//!
//! Nothing is stored until a valid key has been given, so a stranger cannot fill a table.

mod authorize;
mod client;
mod documents;
mod page;
mod parameters;
mod redirect;
mod registration;
mod reply;
mod signing_keys;
#[cfg(test)]
mod tests;
mod ticket;
mod token;

use std::time::{Duration, SystemTime};

use serde_json::json;
use toolquay_config::web::{WebRequest, WebResponse};
use toolquay_config::{Egress, Key, KeyId, ServerName};
use toolquay_oauth::{Seal, paths, scopes};

use self::documents::Documents;
use self::reply::Refusal;
pub use self::signing_keys::fetch_signing_keys;
use crate::Error;
use crate::store::Store;
use crate::store::oauth::Families;

/// What the authorization server needs from the rest of the gateway. Causes are shown only to
/// whoever holds the key.
pub trait Gateway: Send + Sync {
    /// `None` if there is no such key, or it is revoked.
    fn key(&self, id: KeyId) -> impl Future<Output = Result<Option<Key>, Error>> + Send;

    /// Whether the server exists and takes this key, or why not.
    fn admits(
        &self,
        key: &Key,
        server: &ServerName,
    ) -> impl Future<Output = Result<(), String>> + Send;

    /// Returns once the family's access tokens are refused. They have all expired by `until`.
    /// It is called once for a family, so it cannot fail.
    fn revoke_family(&self, family: u64, until: SystemTime) -> impl Future<Output = ()> + Send;
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Of an access token. It is held between a second and a day.
    pub token_lifetime: Duration,
    /// Where client metadata documents may be, besides the public internet.
    pub document_ranges: Egress,
}

impl Default for Options {
    fn default() -> Self {
        Self { token_lifetime: Duration::from_mins(15), document_ranges: Egress::default() }
    }
}

pub struct AuthorizationServer<G> {
    gateway: G,
    seal: Seal,
    families: Families,
    documents: Documents,
    token_lifetime: Duration,
}

impl<G: Gateway> AuthorizationServer<G> {
    pub(crate) fn new(store: &Store, seal: Seal, gateway: G, options: Options) -> Self {
        Self {
            gateway,
            seal,
            families: Families::of(store),
            documents: Documents::new(options.document_ranges, std::sync::Arc::new(variable)),
            token_lifetime: (options.token_lifetime)
                .clamp(Duration::from_secs(1), Duration::from_hours(24)),
        }
    }

    /// Those whose access tokens a data plane must refuse from its start, and until when.
    pub async fn revoked_families(&self) -> Result<Vec<(u64, SystemTime)>, Error> {
        self.families.revoked(SystemTime::now()).await
    }

    /// Run it to its end even if the client has gone, or a revocation may be stored but not in force.
    pub async fn answer(&self, request: WebRequest) -> WebResponse {
        self.answer_at(&request, SystemTime::now()).await
    }

    async fn answer_at(&self, request: &WebRequest, now: SystemTime) -> WebResponse {
        let outcome = match (request.path.as_str(), request.method.as_str()) {
            (paths::AUTHORIZE, "GET" | "POST") => return self.authorize(request, now).await,
            (paths::AUTHORIZE, _) => return reply::wrong_method("GET, POST"),
            (_, "OPTIONS") => Ok(reply::preflight()),
            (paths::METADATA, "GET") => Ok(metadata(&request.origin)),
            (paths::METADATA, _) => Ok(reply::wrong_method("GET, OPTIONS")),
            (paths::REGISTER, "POST") => registration::register(&self.seal, &request.body, now),
            (paths::TOKEN, "POST") => self.token(request, now).await,
            (paths::REVOKE, "POST") => self.revoke(request, now).await,
            _ => Ok(reply::wrong_method("POST, OPTIONS")),
        };
        reply::for_any_origin(outcome.unwrap_or_else(|refusal| refusal.json()))
    }

    async fn key_in_force(&self, id: KeyId, now: SystemTime) -> Result<Key, Refusal> {
        let key = self.gateway.key(id).await?.filter(|key| !key.has_expired(|| now));
        key.ok_or_else(|| Refusal::grant("the key has expired or been revoked"))
    }
}

/// RFC 8414.
fn metadata(origin: &str) -> WebResponse {
    let document = json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}{}", paths::AUTHORIZE),
        "token_endpoint": format!("{origin}{}", paths::TOKEN),
        "registration_endpoint": format!("{origin}{}", paths::REGISTER),
        "revocation_endpoint": format!("{origin}{}", paths::REVOKE),
        "scopes_supported": scopes::usual(),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": registration::GRANT_TYPES,
        "token_endpoint_auth_methods_supported": registration::AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": registration::AUTH_METHODS,
        "code_challenge_methods_supported": ["S256"],
        "authorization_response_iss_parameter_supported": true,
        "client_id_metadata_document_supported": true,
    });
    reply::json(200, &document)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
