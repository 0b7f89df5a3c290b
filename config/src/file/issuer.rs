//! A server's `token_issuer`.

use std::collections::BTreeMap;

use url::Url;

use super::node::{Fault, Member};
use super::vocabulary::near_miss;
use crate::{Grant, TokenIssuer};

const KEYS: [&str; 5] = ["url", "jwks_url", "audience", "scope_claim", "scopes"];

/// What other software calls them.
const SYNONYMS: [(&str, &str); 4] =
    [("issuer", "url"), ("iss", "url"), ("jwks", "jwks_url"), ("aud", "audience")];

pub(super) fn read(member: &Member) -> Result<TokenIssuer, Fault> {
    let mut issuer = TokenIssuer::new(String::new());
    for member in &member.members()? {
        match member.key {
            "url" if url(member)?.query().is_some() => {
                return Err(member.fault("an issuer's `url` cannot have a query"));
            }
            "url" => issuer.url = member.string()?,
            "jwks_url" => issuer.jwks_url = Some(url(member)?),
            "audience" => issuer.audiences = one_or_more(member)?,
            "scope_claim" => issuer.scope_claims = one_or_more(member)?,
            "scopes" => issuer.scopes = Some(meanings(member)?),
            _ => return Err(unknown(member)),
        }
    }
    if issuer.url.is_empty() {
        return Err(member.fault("`token_issuer` needs a `url`, as its tokens spell it in `iss`"));
    }
    Ok(issuer)
}

fn url(member: &Member) -> Result<Url, Fault> {
    TokenIssuer::checked_url(&member.string()?)
        .map_err(|rule| member.fault(format!("`{}` must be {rule}", member.key)))
}

fn one_or_more(member: &Member) -> Result<Vec<String>, Fault> {
    let texts = member.string().map(|only| vec![only]).or_else(|_| member.strings()).ok();
    let key = member.key.escape_debug();
    match texts {
        None => Err(member.fault(format!("`{key}` must be a string or a list of strings"))),
        Some(texts) if texts.is_empty() || texts.iter().any(String::is_empty) => {
            Err(member.fault(format!("`{key}` cannot be empty")))
        }
        Some(texts) => Ok(texts),
    }
}

fn meanings(member: &Member) -> Result<BTreeMap<String, Grant>, Fault> {
    let meaning = |value: &Member| {
        let scopes: Result<_, _> = one_or_more(value)?.iter().map(|text| text.parse()).collect();
        Ok((value.key.to_owned(), Grant(scopes.map_err(|error| value.fault(error))?)))
    };
    match member.members()?.as_slice() {
        [] => Err(member.fault("`scopes` is empty, so no token could do anything")),
        values => values.iter().map(meaning).collect(),
    }
}

/// Never just a warning: a misspelt `audience` or `scopes` changes which tokens are taken.
fn unknown(member: &Member) -> Fault {
    let synonym = SYNONYMS.iter().find(|(other, _)| *other == member.key).map(|(_, own)| *own);
    let advice = match synonym.or_else(|| near_miss(member.key, KEYS.into_iter())) {
        Some(own) => format!("did you mean `{own}`?"),
        None => format!("it takes `{}`", KEYS.join("`, `")),
    };
    member.fault(format!("unknown key `{}` in `token_issuer`; {advice}", member.key.escape_debug()))
}
