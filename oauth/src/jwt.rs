//! Access tokens of an outside issuer.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jsonwebtoken::{AlgorithmFamily, Validation};
use serde_json::Value;
use toolquay_config::{Grant, TokenIssuer};

use crate::SigningKeys;

const MAX_BYTES: usize = 16 << 10;

/// How far the issuer's clock may be ahead. Expiry gets no such grace, as a client can refresh.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verified {
    /// Unique only within its issuer.
    pub subject: String,
    pub grant: Grant,
    /// The values of the scope claim, in the issuer's own names.
    pub claimed: Vec<String>,
    pub expires: SystemTime,
}

/// Its text quotes nothing from the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The issuer may have a new key. Anyone can cause this, so refetching needs a limit.
    #[error("the token is signed with a key that the issuer does not publish")]
    UnknownKey,
    #[error("{0}")]
    Invalid(&'static str),
}

/// `own_audiences` count only if the issuer's entry names none.
pub fn verify(
    token: &[u8],
    issuer: &TokenIssuer,
    keys: &SigningKeys,
    own_audiences: &[String],
    now: SystemTime,
) -> Result<Verified, Fault> {
    let claims = signed_claims(token, keys)?;
    let audiences = if issuer.audiences.is_empty() { own_audiences } else { &issuer.audiences };
    judge(&claims, issuer, audiences, now).map_err(Fault::Invalid)
}

fn signed_claims(token: &[u8], keys: &SigningKeys) -> Result<Value, Fault> {
    if token.len() > MAX_BYTES {
        return Err(Fault::Invalid("the token is over 16 KiB"));
    }
    let header = (jsonwebtoken::decode_header(token).ok())
        .filter(|header| header.alg.family() != AlgorithmFamily::Hmac)
        .ok_or(Fault::Invalid("the token is not a JWT with a public-key signature"))?;
    if header.crit.is_some() {
        return Err(Fault::Invalid("the token has a critical extension"));
    }
    // The library's checks of claims read the clock, so `judge` makes them.
    let mut signature_only = Validation::new(header.alg);
    signature_only.required_spec_claims.clear();
    (signature_only.validate_exp, signature_only.validate_aud) = (false, false);

    let is_named = |id: &Option<String>| id.is_some() && *id == header.kid;
    let claims = (keys.0.iter())
        .filter(|key| is_named(&key.id) || key.id.is_none() || header.kid.is_none())
        .filter(|key| key.algorithms.contains(&header.alg))
        .find_map(|key| jsonwebtoken::decode(token, &key.public, &signature_only).ok());
    match claims {
        Some(decoded) => Ok(decoded.claims),
        None if keys.0.iter().any(|key| is_named(&key.id)) => {
            Err(Fault::Invalid("the token's signature or algorithm does not match its key"))
        }
        None => Err(Fault::UnknownKey),
    }
}

fn judge(
    claims: &Value,
    issuer: &TokenIssuer,
    audiences: &[String],
    now: SystemTime,
) -> Result<Verified, &'static str> {
    let expires = time(&claims["exp"]).ok_or("the token has no valid `exp`")?;
    let starts = claims.get("nbf").map_or(Some(now), time).ok_or("the token's `nbf` is no time")?;
    let subject = claims["sub"].as_str().filter(|subject| !subject.is_empty());
    let subject = subject.ok_or("the token has no `sub`")?.to_owned();
    let named =
        claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
    if claims["iss"] != issuer.url {
        Err("the token's `iss` is not this server's issuer")
    } else if !named.iter().any(|named| audiences.iter().any(|own| named == own)) {
        Err("the token's `aud` does not name this server")
    } else if expires <= now {
        Err("the token has expired")
    } else if starts.duration_since(now).is_ok_and(|wait| wait > CLOCK_SKEW) {
        Err("the token is not valid yet")
    } else if claims.get("cnf").is_some() {
        Err("the token needs a proof of possession, which this gateway cannot check")
    } else {
        let claimed = match issuer.scope_claims.iter().find_map(|name| claim(claims, name)) {
            Some(Value::String(words)) => words.split_whitespace().map(String::from).collect(),
            Some(Value::Array(names)) => {
                names.iter().filter_map(Value::as_str).map(String::from).collect()
            }
            _ => Vec::new(),
        };
        Ok(Verified { subject, grant: issuer.grant(&claimed), claimed, expires })
    }
}

/// Auth0 names claims by URLs, and Keycloak nests them, as in `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |outer, key| outer.get(key)))
}

fn time(seconds: &Value) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds.as_f64()?).ok()?)
}
