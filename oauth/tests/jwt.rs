//! Tokens of an outside issuer.

#![allow(clippy::unwrap_used)]

use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use aws_lc_rs::{hmac, rsa};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use toolquay_config::{Grant, TokenIssuer};
use toolquay_oauth::{Fault, SigningKeys, Verified, scopes, verify};

const NOW: u64 = 1_000_000;
const OWN: &str = "https://gw.example/notes/mcp";

fn base64(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

fn jwt(header: &Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let message = format!("{}.{}", base64(header.to_string()), base64(claims.to_string()));
    format!("{message}.{}", base64(sign(message.as_bytes())))
}

/// `null` removes a member.
fn changed(mut object: Value, changes: &Value) -> Value {
    let members = object.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    object
}

fn claims() -> Value {
    json!({ "iss": "https://id.example", "aud": OWN, "sub": "ada", "exp": NOW + 1 })
}

/// An issuer with one P-256 key.
struct Provider {
    pair: EcdsaKeyPair,
    issuer: TokenIssuer,
}

impl Provider {
    fn new() -> Self {
        let pair = EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        Self { pair, issuer: TokenIssuer::new("https://id.example".into()) }
    }

    fn jwk(&self) -> Value {
        let (x, y) = self.pair.public_key().as_ref()[1..].split_at(32);
        json!({ "kty": "EC", "crv": "P-256", "kid": "one", "x": base64(x), "y": base64(y) })
    }

    fn sign(&self, header: &Value, changes: &Value) -> String {
        let header = changed(json!({ "alg": "ES256", "kid": "one" }), header);
        jwt(&header, &changed(claims(), changes), |message| {
            self.pair.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec()
        })
    }

    fn check_with(&self, jwks: &[Value], token: &str) -> Result<Verified, Fault> {
        let keys = SigningKeys::parse(&json!({ "keys": jwks }).to_string()).unwrap();
        let now = UNIX_EPOCH + Duration::from_secs(NOW);
        verify(token.as_bytes(), &self.issuer, &keys, &[OWN.into()], now)
    }

    fn check(&self, token: &str) -> Result<Verified, Fault> {
        self.check_with(&[self.jwk()], token)
    }

    fn judge(&self, changes: &Value) -> Result<Verified, Fault> {
        self.check(&self.sign(&json!({}), changes))
    }
}

#[test]
fn a_good_token_gives_its_subject_and_scopes() {
    let changes = json!({ "scope": "openid tools:list", "aud": ["other", OWN], "nbf": NOW + 60 });
    let expected = Verified {
        subject: "ada".into(),
        grant: Grant(vec!["tools:list".parse().unwrap()]),
        claimed: vec!["openid".into(), "tools:list".into()],
        expires: UNIX_EPOCH + Duration::from_secs(NOW + 1),
    };
    assert_eq!(Provider::new().judge(&changes), Ok(expected));
}

#[test]
fn each_claim_is_checked() {
    let provider = Provider::new();
    for (changes, cause) in [
        (json!({ "aud": "https://gw.example/other/mcp" }), "`aud`"),
        (json!({ "aud": "https://gw.example" }), "`aud`"),
        (json!({ "aud": [] }), "`aud`"),
        (json!({ "aud": null }), "`aud`"),
        (json!({ "iss": "https://id.example/" }), "`iss`"),
        (json!({ "iss": null }), "`iss`"),
        (json!({ "sub": "" }), "`sub`"),
        (json!({ "sub": null }), "`sub`"),
        (json!({ "exp": NOW }), "expired"),
        (json!({ "exp": null }), "`exp`"),
        (json!({ "exp": -1 }), "`exp`"),
        (json!({ "exp": 1e19 }), "`exp`"),
        (json!({ "nbf": NOW + 61 }), "not valid yet"),
        (json!({ "nbf": "soon" }), "`nbf`"),
        (json!({ "cnf": { "jkt": "x" } }), "proof of possession"),
        (json!({ "padding": "x".repeat(16 << 10) }), "16 KiB"),
    ] {
        let fault = provider.judge(&changes).unwrap_err();
        assert!(matches!(fault, Fault::Invalid(text) if text.contains(cause)), "{cause}: {fault}");
    }
}

#[test]
fn a_named_audience_replaces_the_servers_url() {
    let mut provider = Provider::new();
    provider.issuer.audiences = vec!["api://mcp".into()];
    assert!(provider.judge(&json!({ "aud": "api://mcp" })).is_ok());
    assert!(provider.judge(&json!({ "aud": OWN })).is_err());
}

#[test]
fn scopes_come_from_the_first_claim_that_is_there() {
    let mut provider = Provider::new();
    let granted =
        |provider: &Provider, changes| scopes::spell(&provider.judge(&changes).unwrap().grant);
    assert_eq!(granted(&provider, json!({})), "");
    assert_eq!(granted(&provider, json!({ "scope": 1 })), "");
    assert_eq!(granted(&provider, json!({ "scp": ["tools:list", 1] })), "tools:list");
    assert_eq!(granted(&provider, json!({ "scope": "tools:list", "scp": "*" })), "tools:list");

    provider.issuer.scope_claims = vec!["realm.roles".into()];
    provider.issuer.scopes = Some([("all staff".into(), Grant::everything())].into());
    assert_eq!(granted(&provider, json!({ "realm": { "roles": ["all staff"] } })), "*");
    assert_eq!(granted(&provider, json!({ "realm.roles": ["all staff"] })), "*");
    assert_eq!(granted(&provider, json!({ "scope": "*", "realm.roles": ["*"] })), "");
}

#[test]
fn a_new_key_is_told_from_a_forgery() {
    let (provider, forger, none) = (Provider::new(), Provider::new(), json!({}));
    assert!(matches!(provider.check(&forger.sign(&none, &none)), Err(Fault::Invalid(_))));
    for header in [json!({ "kid": "two" }), json!({ "kid": null, "jwk": forger.jwk() })] {
        assert_eq!(provider.check(&forger.sign(&header, &none)), Err(Fault::UnknownKey));
    }
    let unnamed = provider.sign(&json!({ "kid": null }), &none);
    assert!(provider.check_with(&[forger.jwk(), provider.jwk()], &unnamed).is_ok());

    let token = provider.sign(&none, &none);
    assert!((0..token.len()).all(|end| provider.check(&token[..end]).is_err()));
}

#[test]
fn a_token_cannot_choose_its_algorithm() {
    let provider = Provider::new();
    let public = provider.pair.public_key().as_ref();
    let jwks = [provider.jwk(), json!({ "kty": "oct", "kid": "one", "k": base64(public) })];
    let with_public_key = |message: &[u8]| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, public), message).as_ref().into()
    };
    for token in [
        jwt(&json!({ "alg": "none", "kid": "one" }), &claims(), |_| Vec::new()),
        jwt(&json!({ "alg": "ES256", "kid": "one" }), &claims(), |_| Vec::new()),
        jwt(&json!({ "alg": "HS256", "kid": "one" }), &claims(), with_public_key),
        provider.sign(&json!({ "alg": "ES384" }), &json!({})),
        provider.sign(&json!({ "alg": "RS256" }), &json!({})),
        provider.sign(&json!({ "crit": ["b64"], "b64": false }), &json!({})),
    ] {
        assert!(matches!(provider.check_with(&jwks, &token), Err(Fault::Invalid(_))), "{token}");
    }
}

#[test]
fn rsa_and_ed25519_keys_verify_what_they_are_published_for() {
    let provider = Provider::new();
    let pair = RsaKeyPair::generate(rsa::KeySize::Rsa2048).unwrap();
    let (n, e) = (pair.public_key().modulus(), pair.public_key().exponent());
    let [n, e] =
        [n.big_endian_without_leading_zero(), e.big_endian_without_leading_zero()].map(base64);
    let token = jwt(&json!({ "alg": "RS256", "kid": "r" }), &claims(), |message| {
        let mut signed = vec![0; 256];
        pair.sign(&signature::RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signed)
            .unwrap();
        signed
    });
    for (algorithm, is_taken) in [(None, true), (Some("RS256"), true), (Some("PS256"), false)] {
        let jwk = json!({ "kty": "RSA", "kid": "r", "n": n, "e": e, "alg": algorithm });
        assert_eq!(provider.check_with(&[jwk], &token).is_ok(), is_taken, "{algorithm:?}");
    }

    let pair = Ed25519KeyPair::generate().unwrap();
    let jwk = json!({ "kty": "OKP", "crv": "Ed25519", "x": base64(pair.public_key()) });
    let token = jwt(&json!({ "alg": "EdDSA" }), &claims(), |text| pair.sign(text).as_ref().into());
    assert!(provider.check_with(&[jwk], &token).is_ok());
    for x in ["", "AA"] {
        let short = json!({ "kty": "OKP", "crv": "Ed25519", "x": x });
        assert!(provider.check_with(&[short, provider.jwk()], &token).is_err());
    }
}

#[test]
fn keys_that_cannot_be_used_are_skipped() {
    let provider = Provider::new();
    let mut jwks = vec![json!(1), json!({ "kty": "RSA", "n": "AQAB", "e": "AQAB" })];
    for change in [
        json!({ "use": "enc" }),
        json!({ "key_ops": ["encrypt"] }),
        json!({ "alg": "ECDH-ES" }),
        json!({ "crv": "P-521" }),
        json!({ "kty": "AKP" }),
        json!({ "x": "!" }),
    ] {
        jwks.push(changed(provider.jwk(), &change));
    }
    let error = SigningKeys::parse(&json!({ "keys": jwks }).to_string()).unwrap_err();
    assert!(error.contains("has no RSA"), "{error}");
    jwks.push(provider.jwk());
    assert!(provider.check_with(&jwks, &provider.sign(&json!({}), &json!({}))).is_ok());
}
