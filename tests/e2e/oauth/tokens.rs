//! Where the gateway's own tokens work, and what ends them.

use rustix::process::Signal;
use serde_json::json;

use super::app::{App, Tokens, assert_invalid_grant, assert_invalid_token, get};
use crate::support::{Gateway, Session, Setup, assert_has, eventually, fake};

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

fn has_link(plane: &str) -> bool {
    get(plane, "/.well-known/oauth-authorization-server").status == 200
}

/// Checks that `end` stops the session's token, even on a connection that has just used it, and
/// in a request that has only its body left to send.
#[track_caller]
fn assert_ends(session: &Session, cause: &str, end: impl FnOnce()) {
    let used = session.post(PING);
    assert_eq!(used.status, 200);
    let framing = format!("Expect: 100-continue\r\nContent-Length: {}\r\n\r\n", PING.len());
    let begun = session.raw(session.head("POST") + &framing).response();
    assert_eq!(begun.status, 100);
    end();
    assert_has(begun.connection.send(PING).response().error(401), cause);
    assert_invalid_token(used.connection.send(session.framed(PING)).response(), cause);
    assert_invalid_token(session.post(PING), cause);
}

#[test]
fn a_token_works_only_at_its_server_and_never_reaches_it() {
    let gateway = Gateway::start(json!({ "fake": fake(json!({})), "other": fake(json!({})) }));
    let app = App::register(&gateway.address);
    let tokens = app.tokens(&gateway.key, &[]);
    let session = app.session(&tokens);
    assert_eq!(session.about()["instance"], gateway.operator().about()["instance"]);
    assert!(!session.received().contains(&tokens.access));
    for server in ["other", "absent"] {
        let refusal = gateway.client(server, &tokens.access).hello(json!({}));
        assert_invalid_token(refusal, "for another server");
    }
    assert_eq!(gateway.client("fake", &tokens.refresh).hello(json!({})).status, 401);

    let stranger = Gateway::with_fake(json!({}));
    assert_invalid_token(stranger.client("fake", &tokens.access).hello(json!({})), "did not issue");
}

#[test]
fn a_token_expires_even_on_an_open_connection_or_stream_and_its_session_goes_on() {
    let gateway = Setup::args(&["--token-seconds", "5"]).start(json!({ "fake": fake(json!({})) }));
    let (app, opened) = (App::register(&gateway.address), gateway.operator());
    opened.assert_works();
    let tokens = app.tokens(&gateway.key, &[]);
    let session = Session { key: tokens.access.clone(), ..opened };
    assert_ends(&session, "expired", || {
        let modern = session.clone().stateless(json!({}));
        let interests = json!({ "notifications": { "toolsListChanged": true } });
        let legacy = Session { path: "/fake/sse".into(), id: None, ..session.clone() };
        for mut stream in
            [session.listen(), modern.request("subscriptions/listen", interests), legacy.listen()]
        {
            while stream.data().is_some() {}
        }
    });
    Session { key: Tokens::of(app.refresh(&tokens)).access, ..session }.assert_works();
}

#[test]
fn a_replayed_code_ends_the_tokens_of_that_consent_alone() {
    let gateway = Gateway::with_fake(json!({}));
    let app = App::register(&gateway.address);
    let (code, other) = (app.code(&gateway.key, &[]), app.tokens(&gateway.key, &[]));
    let tokens = Tokens::of(app.redeem(&code, &[]));
    assert_ends(&app.session(&tokens), "revoked", || {
        assert_invalid_grant(app.redeem(&code, &[]), "already used");
    });
    assert_invalid_grant(app.refresh(&tokens), "revoked");
    app.session(&other).assert_works();
}

#[test]
fn a_reused_refresh_token_ends_the_old_tokens_and_the_new() {
    let gateway = Gateway::with_fake(json!({}));
    let app = App::register(&gateway.address);
    let old = app.tokens(&gateway.key, &[]);
    let new = Tokens::of(app.refresh(&old));
    assert_ends(&app.session(&old), "revoked", || {
        assert_ends(&app.session(&new), "revoked", || {
            assert_invalid_grant(app.refresh(&old), "already used");
        });
    });
    assert_invalid_grant(app.refresh(&new), "revoked");
}

#[test]
fn revoking_a_consent_ends_its_streams_and_no_others() {
    let gateway = Gateway::with_fake(json!({}));
    let app = App::register(&gateway.address);
    let [kept, revoked] = [(); 2].map(|()| app.tokens(&gateway.key, &[]));
    let (bystander, session) = (app.session(&kept), app.session(&revoked));
    let modern = session.clone().stateless(json!({}));
    let interests = json!({ "notifications": { "toolsListChanged": true } });
    let legacy = Session { path: "/fake/sse".into(), id: None, ..session.clone() };
    let streams =
        [session.listen(), modern.request("subscriptions/listen", interests), legacy.listen()];
    let mut other = bystander.listen();
    assert_eq!(app.revoke(&revoked.refresh).status, 200);
    bystander.value("addTool", json!({ "name": "new" }));
    assert_has(other.event().unwrap(), "list_changed");
    for mut stream in streams {
        while let Some(data) = stream.data() {
            assert!(!data.contains("list_changed"), "{data}");
        }
    }
}

#[test]
fn revoking_a_key_ends_its_tokens_and_their_streams() {
    let gateway = Gateway::with_fake(json!({}));
    let app = App::register(&gateway.address);
    let tokens = app.tokens(&gateway.create_key(&["person"]), &[]);
    let session = app.session(&tokens);
    let mut stream = session.listen();
    assert_ends(&session, "revoked", || drop(gateway.json(&["key", "revoke", "person"])));
    assert_eq!(stream.event(), None);
    assert_invalid_grant(app.refresh(&tokens), "revoked");
}

#[test]
fn tokens_and_their_revocation_survive_a_restart() {
    let mut gateway = Gateway::with_fake(json!({}));
    let mut app = App::register(&gateway.address);
    let [kept, revoked] = [(); 2].map(|()| app.tokens(&gateway.key, &[]));
    assert_ends(&app.session(&revoked), "revoked", || drop(app.revoke(&revoked.access)));
    gateway.restart(Signal::KILL);
    app.address.clone_from(&gateway.address);
    app.session(&kept).assert_works();
    app.session(&Tokens::of(app.refresh(&kept))).assert_works();
    assert_invalid_token(gateway.client("fake", &revoked.access).hello(json!({})), "revoked");
}

#[test]
fn replacing_the_join_token_voids_tokens_and_registrations() {
    let setup = Setup { is_split: true, ..Setup::default() };
    let mut gateway = setup.start(json!({ "fake": fake(json!({})) }));
    let mut plane = gateway.local_plane();
    gateway.wait_for_planes(1);
    let mut app = App::register(&plane.address);
    let tokens = app.tokens(&gateway.key, &[]);
    app.session(&tokens).assert_works();
    std::fs::remove_file(gateway.data_dir().join("link.key")).unwrap();
    gateway.restart(Signal::KILL);
    plane.restart(Signal::KILL, &mut []);
    app.address.clone_from(&plane.address);
    eventually("the link", || has_link(&plane.address));

    assert_invalid_token(plane.client("fake", &tokens.access).hello(json!({})), "did not issue");
    assert_has(app.refresh(&tokens).body, "invalid_client");
    let app = App::register(&plane.address);
    app.session(&app.tokens(&gateway.key, &[])).assert_works();
}

#[test]
fn every_data_plane_checks_tokens_without_the_control_plane() {
    let setup = Setup { is_split: true, ..Setup::default() };
    let mut gateway = setup.start(json!({ "fake": fake(json!({})) }));
    let (plane, other) = (gateway.local_plane(), gateway.local_plane());
    gateway.wait_for_planes(2);
    let app = App::register(&plane.address);
    let [unseen, revoked] = [(); 2].map(|()| app.tokens(&gateway.key, &[]));
    let elsewhere = other.session("fake", &revoked.access);
    elsewhere.assert_works();
    assert_ends(&elsewhere, "revoked", || drop(app.revoke(&revoked.refresh)));
    gateway.signal(Signal::KILL);
    gateway.wait();

    other.session("fake", &unseen.access).assert_works();
    assert_invalid_token(elsewhere.post(PING), "revoked");
    let postponed = app.refresh(&unseen);
    assert_eq!(postponed.status, 503);
    assert_has(postponed.body, "temporarily_unavailable");

    gateway.start_again();
    gateway.wait_for_planes(2);
    other.session("fake", &Tokens::of(app.refresh(&unseen)).access).assert_works();
    assert_invalid_token(elsewhere.post(PING), "revoked");
}

#[test]
fn a_refresh_that_a_stalled_control_plane_left_unanswered_can_be_tried_again() {
    let setup = Setup { is_split: true, ..Setup::default() };
    let gateway = setup.start(json!({ "fake": fake(json!({})) }));
    let plane = gateway.local_plane();
    gateway.wait_for_planes(1);
    let app = App::register(&plane.address);
    let tokens = app.tokens(&gateway.key, &[]);
    gateway.signal(Signal::STOP);
    let postponed = app.refresh(&tokens);
    gateway.signal(Signal::CONT);
    assert_eq!(postponed.status, 503);
    eventually("the link", || has_link(&plane.address));
    app.session(&Tokens::of(app.refresh(&tokens))).assert_works();
}
