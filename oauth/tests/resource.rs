//! Metadata and challenges.

#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use toolquay_config::{Grant, Scope, TokenIssuer};
use toolquay_oauth::{Resource, scopes};
use toolquay_protocol::Feature::Tools;

const NOTES: Resource = Resource { origin: "https://gw.example", path: "/notes/mcp", issuer: None };
const METADATA: &str =
    r#"resource_metadata="https://gw.example/.well-known/oauth-protected-resource/notes/mcp""#;

fn grant(scopes: &str) -> Grant {
    Grant(scopes.split(' ').map(|scope| scope.parse().unwrap()).collect())
}

fn mapped() -> TokenIssuer {
    let meanings =
        [("admin", "*"), ("read", "tools:call:get_*"), ("write", "tools:call"), ("a b", "*")];
    let scopes = Some(meanings.map(|(name, scopes)| (name.to_owned(), grant(scopes))).into());
    TokenIssuer { scopes, ..TokenIssuer::new("https://id.example/".into()) }
}

fn scope_in(challenge: &str) -> Option<&str> {
    challenge.split_once(" scope=\"")?.1.split('"').next()
}

#[test]
fn the_built_in_issuer_is_the_origin() {
    assert_eq!(
        serde_json::from_str::<Value>(&NOTES.metadata()).unwrap(),
        json!({
            "resource": "https://gw.example/notes/mcp",
            "authorization_servers": ["https://gw.example"],
            "bearer_methods_supported": ["header"],
            "scopes_supported": ["tools:call", "resources:read", "prompts:get"],
        })
    );
    let scope = r#"scope="tools:call resources:read prompts:get""#;
    assert_eq!(NOTES.missing(), format!("Bearer {METADATA}, {scope}"));
    assert_eq!(
        NOTES.invalid("a\"\r\nb=é"),
        format!(
            r#"Bearer error="invalid_token", {METADATA}, {scope}, error_description="a???b ?""#
        )
    );
    assert_eq!(
        NOTES.insufficient(&grant("prompts:get"), &Scope::UseOne(Tools, "add".into())),
        format!(
            r#"Bearer error="insufficient_scope", {METADATA}, scope="prompts:get tools:call:add""#
        )
    );
}

#[test]
fn an_outside_issuer_goes_first_with_its_own_names() {
    let issuer = mapped();
    let resource = Resource { issuer: Some(&issuer), ..NOTES };
    let document: Value = serde_json::from_str(&resource.metadata()).unwrap();
    assert_eq!(document["authorization_servers"], json!([issuer.url, NOTES.origin]));
    assert_eq!(document["scopes_supported"], json!(["admin", "read", "write"]));
    for (needed, scope) in [
        ("tools:list", "openid read"),
        ("tools:call:get_a", "openid read"),
        ("tools:call:put", "openid write"),
        ("prompts:get:a", "openid admin"),
    ] {
        let challenge = resource.insufficient_jwt(&["openid".into()], &needed.parse().unwrap());
        assert_eq!(scope_in(&challenge), Some(scope));
    }
}

#[test]
fn an_issuer_without_a_mapping_is_asked_for_our_scopes() {
    let issuer = TokenIssuer { scopes: None, ..mapped() };
    let claimed = ["tools:call:a", "openid", "x\"y"].map(String::from);
    let needed = Scope::UseOne(Tools, "b".into());
    let challenge = Resource { issuer: Some(&issuer), ..NOTES }.insufficient_jwt(&claimed, &needed);
    assert_eq!(scope_in(&challenge), Some("openid tools:call:a tools:call:b"));
}

#[test]
fn groups_are_not_asked_for() {
    let issuer = TokenIssuer { scope_claims: vec!["groups".into()], ..mapped() };
    let resource = Resource { issuer: Some(&issuer), ..NOTES };
    assert!(!resource.metadata().contains("scopes_supported"));
    assert_eq!(scope_in(&resource.missing()), None);
    assert_eq!(scope_in(&resource.insufficient_jwt(&[], &Scope::List(Tools))), None);
}

#[test]
fn a_target_that_is_no_word_gives_way_to_the_broader_scope() {
    for name in ["", "a b", "a\"", "a\\", "a\r\nb: c", "é", "a*", "a *", &"a".repeat(2000)] {
        let challenge =
            NOTES.insufficient(&grant("tools:call:x"), &Scope::UseOne(Tools, name.into()));
        assert_eq!(scope_in(&challenge), Some("tools:call"), "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn following_a_challenge_gains_the_scope_and_loses_none(names in prop::collection::vec("[a-z]{60,400}|[a*,=\"\\\\ \r\né]{0,4}", 1..8)) {
        let mut held = grant("prompts:get:a");
        for (at, name) in names.iter().enumerate() {
            let challenge = NOTES.insufficient(&held, &Scope::UseOne(Tools, name.clone()));
            prop_assert!(challenge.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'\\'));
            prop_assert_eq!(challenge.matches('"').count(), 6);
            held = scopes::requested(scope_in(&challenge).unwrap()).unwrap().unwrap();
            prop_assert!(names[..=at].iter().all(|name| held.allows(Tools, name)));
            prop_assert!(held.covers(&"prompts:get:a".parse().unwrap()));
        }
    }
}
