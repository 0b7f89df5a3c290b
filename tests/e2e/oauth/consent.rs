//! From a challenge to a code.

use serde_json::json;

use super::app::{App, Tokens, assert_invalid_grant, get};
use crate::support::{Gateway, Setup, assert_has, fake};

#[test]
fn a_challenge_leads_to_the_metadata_and_gives_no_name_away() {
    let gateway = Gateway::with_fake(json!({}));
    let (address, origin) = (&gateway.address, format!("http://{}", gateway.address));
    for server in ["fake", "absent"] {
        let path = format!("/.well-known/oauth-protected-resource/{server}/mcp");
        let refusal = get(address, &format!("/{server}/mcp"));
        assert_eq!(refusal.status, 401);
        let expected = format!(r#"Bearer resource_metadata="{origin}{path}""#);
        assert_has(&refusal.headers["www-authenticate"], &expected);
        let metadata = get(address, &path).reply();
        assert_eq!(metadata["resource"], format!("{origin}/{server}/mcp"));
        assert_eq!(metadata["authorization_servers"], json!([origin]));
    }
    assert_eq!(get(address, "/.well-known/oauth-authorization-server").reply()["issuer"], origin);
}

#[test]
fn on_a_servers_own_host_the_host_is_the_issuer_and_names_the_server() {
    let gateway = Setup::args(&["--domain", "mcp.test"]).start(json!({ "fake": fake(json!({})) }));
    let on_own_host = |path: &str| {
        let request = format!("GET {path} HTTP/1.1\r\nHost: fake.mcp.test\r\n\r\n");
        gateway.connect().send(request).response()
    };
    let metadata = on_own_host("/.well-known/oauth-protected-resource/mcp").reply();
    assert_eq!(metadata["resource"], "http://fake.mcp.test/mcp");
    let issuer = on_own_host("/.well-known/oauth-authorization-server").reply()["issuer"].take();
    assert_eq!(metadata["authorization_servers"], json!([issuer]));
    let wish = App::register(&gateway.address).wish(&[("resource", "http://fake.mcp.test/mcp")]);
    assert_has(on_own_host(&format!("/authorize?{wish}")).body, "Let this client use fake?");
}

#[test]
fn a_redirect_that_was_not_registered_gets_no_code() {
    let gateway = Gateway::with_fake(json!({}));
    let app = App::register(&gateway.address);
    for uri in ["https://other.test/callback", "https://app.test/callback/more"] {
        let refusal = app.consent(&gateway.key, &[("redirect_uri", uri)]);
        assert_eq!((refusal.status, refusal.headers.get("location")), (400, None));
        assert_has(refusal.body, "redirect_uri");
    }
}

#[test]
fn a_code_needs_its_own_redirect_verifier_and_client() {
    let gateway = Gateway::with_fake(json!({}));
    let (app, other) = (App::register(&gateway.address), App::register(&gateway.address));
    let code = app.code(&gateway.key, &[]);
    for (field, cause) in [
        (("redirect_uri", "https://other.test/callback"), "`redirect_uri`"),
        (("code_verifier", &"x".repeat(43)), "does not match the challenge"),
        (("client_id", &other.id), "another client"),
    ] {
        assert_invalid_grant(app.redeem(&code, &[field]), cause);
    }
    app.session(&Tokens::of(app.redeem(&code, &[]))).assert_works();
}

#[test]
fn only_a_key_for_that_server_can_consent() {
    let gateway = Gateway::start(json!({ "fake": fake(json!({})), "other": fake(json!({})) }));
    let app = App::register(&gateway.address);
    let elsewhere = gateway.create_key(&["elsewhere", "--server", "other"]);
    assert_has(app.consent(&elsewhere, &[]).body, "does not cover");
    assert_has(app.consent(&app.tokens(&gateway.key, &[]).access, &[]).body, "key is unknown");
}

#[test]
fn another_site_cannot_post_the_form() {
    let gateway = Gateway::with_fake(json!({}));
    let form = App::register(&gateway.address).wish(&[("key", &gateway.key)]);
    let own = gateway.address.as_str();
    for (origin, status) in [("other.test", 403), (own, 303)] {
        let request = format!(
            "POST /authorize HTTP/1.1\r\nHost: {own}\r\nOrigin: http://{origin}\r\n\
             Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{form}",
            form.len()
        );
        assert_eq!(gateway.connect().send(request).response().status, status);
    }
}

#[test]
fn wrong_guesses_on_the_page_lock_the_key() {
    let gateway = Gateway::with_fake(json!({}));
    let (app, key) = (App::register(&gateway.address), gateway.create_key(&["guessed"]));
    for guess in 0..5 {
        assert_has(app.consent(&format!("{key}{guess}"), &[]).body, "key is unknown");
    }
    assert_has(app.consent(&key, &[]).body, "key is locked");
    assert_has(gateway.client("fake", &key).hello(json!({})).error(429), "locked");
    app.code(&gateway.key, &[]);
}
