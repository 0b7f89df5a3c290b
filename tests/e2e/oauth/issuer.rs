//! JWTs of an outside issuer, which is a mock.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::app::{assert_invalid_token, get, post, scopes_to_ask_for};
use crate::support::{
    Gateway, Remote, Session, Setup, assert_has, call_body, eventually, fake, peer,
};

struct MockIssuer(Remote);

impl MockIssuer {
    fn start() -> Self {
        Self(Remote::start(Command::new("node").arg(peer("oauth/mock-issuer.js"))))
    }

    fn gateway(&self) -> Gateway {
        let scopes = json!({ "read": ["tools:call:echo"], "write": ["tools:*"] });
        let issuer = json!({ "url": self.0.url, "audience": "tracker", "scopes": scopes });
        let servers =
            json!({ "fake": fake(json!({ "token_issuer": issuer })), "other": fake(json!({})) });
        Gateway::start(servers)
    }

    fn post(&self, path: &str, body: &str) -> String {
        post(self.0.url.trim_start_matches("http://"), path, "application/json", body).body
    }

    /// `changes` replace the usual claims.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({ "sub": "ann", "aud": "tracker", "scope": "write" });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.post("/sign", &claims.to_string())
    }
}

#[test]
fn a_token_needs_the_issuers_signature_and_the_right_claims() {
    let issuer = MockIssuer::start();
    let gateway = issuer.gateway();
    let good = issuer.token(json!({}));
    gateway.session("fake", &good).assert_works();
    gateway.operator().assert_works();

    let unsigned = issuer.token(json!({ "sub": "bob" }));
    let altered = [unsigned.rsplit_once('.').unwrap().0, good.rsplit_once('.').unwrap().1];
    for (server, token, cause) in [
        ("fake", issuer.token(json!({ "aud": "other" })), "`aud`"),
        ("fake", issuer.token(json!({ "iss": "https://other.test" })), "`iss`"),
        ("fake", issuer.token(json!({ "exp": 1 })), "expired"),
        ("fake", altered.join("."), "signature"),
        ("other", good.clone(), "no outside issuer"),
    ] {
        assert_invalid_token(gateway.client(server, &token).hello(json!({})), cause);
    }
}

#[test]
fn the_default_audience_is_the_public_url_and_never_the_requests_host() {
    let issuer = MockIssuer::start();
    let gateway = Setup { is_split: true, ..Setup::args(&["--public-url", "https://mcp.test"]) }
        .start(json!({ "fake": fake(json!({ "token_issuer": { "url": issuer.0.url } })) }));
    let plane = gateway.local_plane();
    let token = |origin: &str| {
        issuer.token(json!({ "aud": format!("{origin}/fake/mcp"), "scope": "tools:call" }))
    };
    plane.session("fake", &token("https://mcp.test")).assert_works();
    let as_requested = token(&format!("http://{}", plane.address));
    assert_invalid_token(plane.client("fake", &as_requested).hello(json!({})), "`aud`");
}

#[test]
fn claims_are_mapped_to_scopes_and_clients_are_told_the_issuers_names() {
    let issuer = MockIssuer::start();
    let gateway = issuer.gateway();
    let metadata = get(&gateway.address, "/.well-known/oauth-protected-resource/fake/mcp").reply();
    assert_eq!(metadata["authorization_servers"][0], issuer.0.url);
    assert_eq!(metadata["scopes_supported"], json!(["read", "write"]));

    let reader = gateway.session("fake", &issuer.token(json!({ "scope": "read tools:*" })));
    reader.assert_works();
    assert_eq!(reader.list("tools/list", "name"), ["echo"]);
    let scope = scopes_to_ask_for(reader.call("secret", json!({})));
    assert_eq!(scope, "read tools:* write");
    let writer = Session { key: issuer.token(json!({ "scope": scope })), ..reader };
    assert_eq!(writer.value("secret", json!({})), "secret");
}

#[test]
fn a_new_signing_key_works_at_once_and_ends_the_withdrawn_one() {
    let issuer = MockIssuer::start();
    let gateway = issuer.gateway();
    let old = gateway.session("fake", &issuer.token(json!({})));
    issuer.post("/rotate", "");
    Session { key: issuer.token(json!({})), ..old.clone() }.assert_works();
    assert_invalid_token(old.call("echo", json!({})), "signing key");
}

#[test]
fn a_new_signing_key_works_at_once_in_http_2() {
    let issuer = MockIssuer::start();
    let gateway = issuer.gateway();
    let session = gateway.session("fake", &issuer.token(json!({})));
    issuer.post("/rotate", "");
    let output = Command::new("curl")
        .args(["-sS", "--noproxy", "*", "--http2-prior-knowledge", "--oauth2-bearer"])
        .arg(issuer.token(json!({})))
        .args(["-H", &format!("Mcp-Session-Id: {}", session.id.unwrap())])
        .args(["--json", &call_body("echo", json!({ "text": "rotated" }))])
        .arg(format!("http://{}/fake/mcp", gateway.address))
        .output()
        .unwrap();
    assert_has(String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), "rotated");
}

#[test]
fn the_last_signing_keys_outlast_a_restart_while_the_issuer_is_down() {
    let issuer = MockIssuer::start();
    let mut gateway = issuer.gateway();
    let withdrawn = issuer.token(json!({}));
    gateway.session("fake", &withdrawn).assert_works();
    issuer.post("/rotate", "");
    let token = issuer.token(json!({}));
    gateway.session("fake", &token).assert_works();
    drop(issuer);
    gateway.restart(Signal::KILL);
    gateway.session("fake", &token).assert_works();
    assert_invalid_token(gateway.client("fake", &withdrawn).hello(json!({})), "signing key");
}

#[test]
fn each_subject_has_its_own_instance_and_sessions() {
    let issuer = MockIssuer::start();
    let gateway = issuer.gateway();
    let session = |claims| gateway.session("fake", &issuer.token(claims));
    let (ann, bob) = (session(json!({})), session(json!({ "sub": "bob" })));
    let instance = ann.about()["instance"].take();
    assert_ne!(bob.about()["instance"], instance);
    assert_eq!(session(json!({ "jti": "later" })).about()["instance"], instance);
    assert_eq!(Session { id: ann.id, ..bob }.call("echo", json!({})).status, 404);
    eventually("its usage names it", || gateway.run(&["usage"]).unwrap().contains("bob"));
}
