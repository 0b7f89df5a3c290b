//! What a protected server tells a client: its metadata (RFC 9728), and challenges (RFC 6750).

use serde_json::json;
use toolquay_config::{Grant, ListView, Scope, TokenIssuer};

use crate::{paths, quotable, scopes};

const MAX_CAUSE_CHARS: usize = 200;

/// An endpoint, as the client addressed it.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    /// As in `https://mcp.example.com`. It is also the built-in issuer.
    pub origin: &'a str,
    /// As in `/notes/mcp`.
    pub path: &'a str,
    pub issuer: Option<&'a TokenIssuer>,
}

impl Resource<'_> {
    /// The JSON to serve at [`paths::RESOURCE_METADATA`] followed by the path.
    pub fn metadata(&self) -> String {
        // Clients take the first.
        let issuers = self.issuer.map(|issuer| issuer.url.as_str()).into_iter();
        let mut document = json!({
            "resource": format!("{}{}", self.origin, self.path),
            "authorization_servers": issuers.chain([self.origin]).collect::<Vec<_>>(),
            "bearer_methods_supported": ["header"],
        });
        if let Some(scope) = self.first_scope() {
            document["scopes_supported"] = scope.split(' ').collect();
        }
        document.to_string()
    }

    /// `WWW-Authenticate` for a 401 to a request without credentials.
    pub fn missing(&self) -> String {
        self.challenge(None, self.first_scope().as_deref(), None)
    }

    /// For a 401 to a request with bad ones.
    pub fn invalid(&self, cause: &str) -> String {
        self.challenge(Some("invalid_token"), self.first_scope().as_deref(), Some(cause))
    }

    /// For a 403 to a built-in token, whose own scopes are `held`.
    pub fn insufficient(&self, held: &Grant, needed: &Scope) -> String {
        let scope = scopes::spell(&scopes::extended(held, needed));
        self.challenge(Some("insufficient_scope"), Some(&scope), None)
    }

    /// For a 403 to a JWT. It names no scope if the issuer has none that would help.
    pub fn insufficient_jwt(&self, claimed: &[String], needed: &Scope) -> String {
        let issuer = self.issuer.filter(|issuer| issuer.has_requestable_scopes());
        let scope = issuer.and_then(|issuer| step_up(issuer, claimed, needed));
        self.challenge(Some("insufficient_scope"), scope.as_deref(), None)
    }

    /// What a client without a token should ask the first issuer for.
    fn first_scope(&self) -> Option<String> {
        match self.issuer {
            Some(issuer) if !issuer.has_requestable_scopes() => None,
            Some(TokenIssuer { scopes: Some(meanings), .. }) => sentence(meanings.keys()),
            _ => Some(scopes::spell(&scopes::usual())),
        }
    }

    /// The official clients take the first `NAME=` anywhere in the header, even between quotes, so
    /// what a client can influence comes last.
    fn challenge(&self, error: Option<&str>, scope: Option<&str>, cause: Option<&str>) -> String {
        let metadata = format!("{}{}{}", self.origin, paths::RESOURCE_METADATA, self.path);
        let cause = cause.map(|cause| format!("{cause:.MAX_CAUSE_CHARS$}").replace('=', " "));
        let fields = [
            ("error", error),
            ("resource_metadata", Some(&metadata)),
            ("scope", scope),
            ("error_description", cause.as_deref()),
        ];
        let field =
            |(name, value): (_, Option<&str>)| Some(format!("{name}=\"{}\"", quotable(value?)));
        format!("Bearer {}", fields.into_iter().filter_map(field).collect::<Vec<_>>().join(", "))
    }
}

/// In the issuer's own names.
fn step_up(issuer: &TokenIssuer, claimed: &[String], needed: &Scope) -> Option<String> {
    let Some(meanings) = &issuer.scopes else {
        let others = claimed.iter().filter(|name| name.parse::<Scope>().is_err());
        let ours = scopes::extended(&issuer.grant(claimed), needed).0;
        return sentence(others.chain(&ours.iter().map(Scope::to_string).collect::<Vec<_>>()));
    };
    let helps = |grant: &Grant| match needed {
        Scope::List(feature) => grant.list_view(*feature, true) != ListView::Denied,
        _ => grant.covers(needed),
    };
    let helpful = meanings.iter().filter(|(name, grant)| scopes::is_word(name) && helps(grant));
    let (narrowest, _) = helpful.reduce(|best, next| {
        if next.1.0.iter().all(|scope| best.1.covers(scope)) { next } else { best }
    })?;
    sentence(claimed.iter().filter(|name| *name != narrowest).chain([narrowest]))
}

/// Those of the names that a client can ask for, if there are any.
fn sentence<'a>(names: impl Iterator<Item = &'a String>) -> Option<String> {
    let words: Vec<_> = names.map(String::as_str).filter(|name| scopes::is_word(name)).collect();
    (!words.is_empty()).then(|| words.join(" "))
}
