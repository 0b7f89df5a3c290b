//! Dynamic registration (RFC 7591). A client's id is its registration, sealed, so nothing is stored.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolquay_config::web::WebResponse;
use toolquay_config::{Digest, random_bytes};
use toolquay_oauth::Seal;

use super::client::{Client, Metadata};
use super::documents;
use super::parameters::Parameters;
use super::reply::{self, Refusal};

pub(super) const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
pub(super) const AUTH_METHODS: [&str; 3] = ["none", "client_secret_basic", "client_secret_post"];

const ID_PREFIX: &str = "tqi1_";
const SECRET_PREFIX: &str = "tqs1_";

/// The id travels in a URL.
const MAX_ID_BYTES: usize = 3000;

#[derive(Serialize, Deserialize)]
pub(super) struct Registration {
    #[serde(flatten)]
    pub client: Client,
    has_secret: bool,
    /// Or registering the same metadata again would yield another client's secret.
    nonce: String,
}

impl Registration {
    pub fn open(seal: &Seal, id: &str) -> Result<Self, Refusal> {
        let json = seal.content(ID_PREFIX, id.as_bytes());
        json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(|| {
            Refusal::client(
                "the client is not registered here; remove the server from it and add it again",
            )
        })
    }
}

pub(super) fn register(seal: &Seal, body: &str, now: SystemTime) -> Result<WebResponse, Refusal> {
    let invalid = |cause| Refusal::new("invalid_client_metadata", cause);
    let metadata = Metadata::parse(body)?;
    // RFC 7591 defaults to a secret but lets a server choose, and most such clients expect none.
    let method = metadata.token_endpoint_auth_method.as_deref().unwrap_or("none");
    if !AUTH_METHODS.contains(&method) {
        let methods = AUTH_METHODS.join(", ");
        return Err(invalid(format!("`token_endpoint_auth_method` must be one of {methods}")));
    }
    let (client, has_secret) = (metadata.client()?, method != "none");
    let registration =
        Registration { client, has_secret, nonce: STANDARD.encode(random_bytes::<15>()) };
    let id = seal.wrap(ID_PREFIX, json!(registration).to_string().as_bytes());
    if id.len() > MAX_ID_BYTES {
        return Err(invalid("`redirect_uris` is too long; register fewer".into()));
    }
    let mut answer = json!({
        "client_id": id,
        "client_id_issued_at": now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        "client_name": registration.client.name,
        "redirect_uris": registration.client.redirects,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    });
    if has_secret {
        answer["client_secret"] = secret_of(seal, &id).into();
        answer["client_secret_expires_at"] = 0.into();
    }
    Ok(reply::json(201, &answer))
}

/// The id of the client that sent a request, once it has shown its secret if it has one.
pub(super) fn authenticate(
    seal: &Seal,
    authorization: Option<&str>,
    form: &Parameters,
) -> Result<String, Refusal> {
    let (id, secret) = (form.optional("client_id")?, form.optional("client_secret")?);
    let (id, secret) = match authorization.and_then(basic) {
        Some((user, _)) if id.is_some_and(|id| id != user) => {
            return Err(Refusal::client("the header and the form name different clients"));
        }
        Some(credentials) => credentials,
        None => {
            let id = id.ok_or_else(|| Refusal::client("`client_id` is missing"))?;
            (id.to_owned(), secret.unwrap_or_default().to_owned())
        }
    };
    let has_secret = !documents::is_named_by(&id) && Registration::open(seal, &id)?.has_secret;
    if has_secret && Digest::of(secret.as_bytes()) != Digest::of(secret_of(seal, &id).as_bytes()) {
        return Err(Refusal::client("the client's secret is missing or wrong"));
    }
    Ok(id)
}

fn secret_of(seal: &Seal, id: &str) -> String {
    seal.wrap(SECRET_PREFIX, &Digest::of(id.as_bytes()).0)
}

fn basic(header: &str) -> Option<(String, String)> {
    let (_, encoded) =
        header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.rsplit_once(':')?;
    let plain = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((plain(user), plain(password)))
}
