//! A server's `token_issuer`.

#![allow(clippy::unwrap_used)]

use toolquay_config::{TokenIssuer, file};

fn read(members: &str) -> Result<TokenIssuer, String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    let entry = format!(r#"{{ "command": "x", "token_issuer": {{ {members} }} }}"#);
    std::fs::write(&path, format!(r#"{{ "servers": {{ "a": {entry} }} }}"#)).unwrap();
    let file = file::read(path.path(), &|_| None).map_err(|error| error.to_string())?;
    Ok(file.servers[0].policy.issuer.as_deref().unwrap().clone())
}

fn allowed(issuer: &TokenIssuer, claimed: &[&str]) -> Vec<String> {
    let claimed: Vec<_> = claimed.iter().map(|name| name.to_string()).collect();
    issuer.grant(&claimed).0.into_iter().map(String::from).collect()
}

#[test]
fn the_url_is_enough_and_keeps_its_spelling() {
    for url in ["https://ID.example", "https://id.example/", "http://localhost:1", "http://[::1]"] {
        let issuer = read(&format!(r#""url": "{url}""#)).unwrap();
        assert_eq!(issuer.url, url);
        assert_eq!(issuer.scope_claims, ["scope", "scp"]);
        assert_eq!(allowed(&issuer, &["openid", "tools:list", "tools:x"]), ["tools:list"]);
    }
}

#[test]
fn with_scopes_only_the_values_named_count() {
    let issuer = read(
        r#""url": "https://id.example", "jwks_url": "https://id.example/keys?p=1",
        "audience": ["a", "b"], "scope_claim": "groups",
        "scopes": { "staff": ["tools:list", "prompts:*"], "admins": "*" }"#,
    )
    .unwrap();
    assert_eq!(issuer.jwks_url.as_ref().unwrap().as_str(), "https://id.example/keys?p=1");
    assert_eq!(issuer.audiences, ["a", "b"]);
    assert_eq!(issuer.scope_claims, ["groups"]);
    assert_eq!(allowed(&issuer, &["staff", "*", "tools:call"]), ["tools:list", "prompts:*"]);
    assert!(allowed(&issuer, &["guests"]).is_empty());
}

#[test]
fn mistakes_are_explained() {
    for (members, advice) in [
        ("", "needs a `url`"),
        (r#""url": "id.example""#, "starts with https://"),
        (r#""url": "http://id.example""#, "unless its host is loopback"),
        (r#""url": "http://localhost.id.example""#, "unless its host is loopback"),
        (r#""url": "https://id.example?a""#, "cannot have a query"),
        (r#""url": "https://me@id.example""#, "without a user name"),
        (r#""jwks_url": "http://id.example/keys""#, "`jwks_url` must be https"),
        (r#""jwks_uri": "x""#, "did you mean `jwks_url`?"),
        (r#""issuer": "x""#, "did you mean `url`?"),
        (r#""client_secret": "x""#, "it takes `url`, `jwks_url`"),
        (r#""audience": []"#, "cannot be empty"),
        (r#""audience": {}"#, "a string or a list"),
        (r#""scopes": {}"#, "no token could do anything"),
        (r#""scopes": { "a": ["tools:read"] }"#, "is not a scope"),
    ] {
        let error = read(members).unwrap_err();
        assert!(error.contains(advice), "{members}: {error}");
    }
}
