//! Rate limits, quotas and lockouts.

use std::thread::{self, sleep};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn from(session: &Session, forwarded_for: &str) -> Session {
    Session { headers: format!("X-Forwarded-For: {forwarded_for}\r\n"), ..session.clone() }
}

fn echo(session: &Session) -> Response {
    session.call("echo", json!({ "text": "x" }))
}

fn retry_after(response: &Response) -> u64 {
    response.headers["retry-after"].parse().unwrap()
}

#[test]
fn a_rate_limit_is_exact_and_each_callers_own() {
    let gateway =
        Gateway::with_fake(json!({ "rate_limit": { "requests": 20, "window_seconds": 3600 } }));
    let key = gateway.create_key(&["a", "--scope", "tools:call:echo"]);
    let sessions =
        [gateway.session("fake", &key), gateway.client("fake", &key).stateless(json!({}))];
    assert_has(sessions[0].call("secret", json!({})).error(200), "lacks the scope");
    let passed: usize = thread::scope(|scope| {
        let count = |session| move || (0..10).filter(|_| echo(session).status == 200).count();
        let threads =
            Vec::from_iter(sessions.iter().chain(&sessions).map(|own| scope.spawn(count(own))));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(passed, 20);
    let mut refused = echo(&gateway.session("fake", &key));
    assert_has(refused.error(429), "rate limit of 20 in 3600 s");
    assert!((3000..=3600).contains(&retry_after(&refused)));
    assert_eq!(refused.reply()["id"], 1);
    gateway.caller(&["b"]).assert_works();
}

#[test]
fn refused_requests_do_not_put_the_end_of_a_window_off() {
    let gateway =
        Gateway::with_fake(json!({ "rate_limit": { "requests": 1, "window_seconds": 2 } }));
    let session = gateway.operator();
    eventually("one is refused", || echo(&session).status == 429);
    // This asks far more often than the limit allows.
    eventually("one passes", || echo(&session).status == 200);
    let refused = std::iter::repeat_with(|| echo(&session)).find(|own| own.status == 429).unwrap();
    sleep(Duration::from_secs(retry_after(&refused)));
    session.assert_works();
}

#[test]
fn each_member_of_a_batch_counts() {
    let gateway =
        Gateway::with_fake(json!({ "rate_limit": { "requests": 2, "window_seconds": 3600 } }));
    let session = gateway.client("fake", &gateway.key).initialize_as("2025-03-26", json!({}));
    let call = |id| json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": "echo" } });
    let replies = session.post(&json!([call(1), call(2), call(3)]).to_string()).reply();
    assert!(replies[0]["result"].is_object() && replies[1]["result"].is_object());
    assert_has(&replies[2]["error"]["message"], "rate limit");
}

#[test]
fn a_new_limit_holds_at_once_and_restarts_nothing() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    let before = session.about()["instance"].take();
    gateway.json(&["usage"]);
    gateway.reload(json!({ "fake": fake(json!({ "monthly_quota": 2 })) }));
    assert_eq!(session.about()["instance"], before);
    assert_eq!(echo(&session).status, 429);
}

#[test]
fn quotas_count_only_calls_that_were_let_through_and_survive_restarts() {
    let mut gateway = Gateway::start(
        json!({ "fake": fake(json!({ "monthly_quota": 5 })), "other": fake(json!({})) }),
    );
    let key = gateway.create_key(&["k", "--monthly-quota", "3", "--scope", "tools:call:echo"]);
    let (here, there) = (gateway.session("fake", &key), gateway.session("other", &key));
    here.list("tools/list", "name");
    assert_has(here.call("secret", json!({})).error(200), "lacks the scope");
    [&here, &there].into_iter().for_each(Session::assert_works);

    gateway.restart(Signal::TERM);
    let here = gateway.session("fake", &key);
    here.assert_works();
    for _ in 0..5 {
        let mut refused = echo(&here);
        assert_has(refused.error(429), "the key's monthly quota of 3 calls");
        assert!(retry_after(&refused) <= 31 * 86_400);
    }
    here.list("tools/list", "name");
    let operator = gateway.operator();
    (0..3).for_each(|_| operator.assert_works());
    assert_has(echo(&operator).error(429), "the server's monthly quota of 5 calls");

    // Listing usage stores it, which otherwise takes a moment.
    gateway.json(&["usage"]);
    gateway.restart(Signal::KILL);
    assert_eq!(echo(&gateway.operator()).status, 429);
    assert_eq!(echo(&gateway.session("other", &key)).status, 429);
    gateway.session("other", &gateway.key).assert_works();
}

#[test]
fn a_call_to_a_server_that_cannot_start_costs_no_quota() {
    let broken = json!({ "command": "sh", "args": ["-c", "exit 1"] });
    let gateway = Gateway::start(json!({ "fake": fake(json!({})), "broken": broken }));
    let key = gateway.create_key(&["k", "--monthly-quota", "1"]);
    assert_has(
        echo(&gateway.client("broken", &key).stateless(json!({}))).reply().to_string(),
        r#""mayHaveRun":false"#,
    );
    assert_eq!(gateway.json(&["usage"])[0]["calls"], 0);
    let session = gateway.session("fake", &key);
    session.assert_works();
    assert_eq!(echo(&session).status, 429);
}

#[test]
fn a_call_that_the_gateway_turns_away_costs_no_quota() {
    let gateway = Gateway::with_fake(json!({ "monthly_quota": 3, "max_instances": 1 }));
    gateway.wait_until_idle("fake");
    let (first, second) = (
        gateway.operator(),
        gateway.client("fake", &gateway.create_key(&["k"])).stateless(json!({})),
    );
    let _held = first.call("hold", json!({}));
    for _ in 0..5 {
        assert_has(echo(&second).error(503), "max_instances");
    }
    first.value("release", json!({}));
    first.assert_works();
    assert_eq!(echo(&first).status, 429);
}

fn wrong(session: &Session) -> Session {
    Session { key: format!("{}wrong", &session.key[..12]), ..session.clone() }
}

#[test]
fn five_wrong_guesses_lock_a_key_for_that_address_alone() {
    let gateway =
        Setup::args(&["--trusted-proxy", "127.0.0.0/8"]).start(json!({ "fake": fake(json!({})) }));
    let (owner, other) = (gateway.caller(&["owner"]), gateway.caller(&["other"]));
    let guesser = from(&owner, "198.51.100.1");
    for _ in 0..2 {
        (0..4).for_each(|_| assert_eq!(echo(&wrong(&guesser)).status, 401));
        guesser.assert_works();
    }
    // A connection that was admitted before the lock does not get round it.
    let request = guesser.framed(&call_body("release", json!({})).replace("release", "about"));
    let kept = guesser.raw(&request).response().connection;
    (0..5).for_each(|_| assert_eq!(echo(&wrong(&guesser)).status, 401));
    let spoofer = from(&owner, "192.0.2.1, 198.51.100.1");
    for mut locked in
        [echo(&guesser), echo(&wrong(&guesser)), echo(&spoofer), kept.send(request).response()]
    {
        assert_has(locked.error(429), "wrong guesses");
        assert!((700..=900).contains(&retry_after(&locked)));
    }
    from(&owner, "198.51.100.2").assert_works();
    from(&other, "198.51.100.1").assert_works();
}

#[test]
fn an_expired_or_revoked_key_is_no_guess() {
    let gateway = Gateway::with_fake(json!({}));
    let keys = [gateway.create_key(&["e", "--expires", "1s"]), gateway.create_key(&["r"])];
    gateway.run(&["key", "revoke", "r"]).unwrap();
    for key in keys {
        let client = gateway.client("fake", &key);
        eventually("it has lapsed", || client.hello(json!({})).status == 401);
        (0..10).for_each(|_| assert_eq!(client.hello(json!({})).status, 401));
    }
    gateway.operator().assert_works();
}

#[test]
fn forwarding_headers_count_only_from_a_listed_proxy() {
    let open =
        fake(json!({ "auth": "none", "rate_limit": { "requests": 1, "window_seconds": 3600 } }));
    for (args, status) in
        [(&["--trusted-proxy", "10.0.0.1"], 429), (&["--trusted-proxy", "127.0.0.1"], 200)]
    {
        let gateway = Setup::args(args).start(json!({ "open": open, "fake": fake(json!({})) }));
        let (anonymous, owner) = (gateway.session("open", ""), gateway.operator());
        from(&anonymous, "198.51.100.1").assert_works();
        assert_eq!(echo(&from(&anonymous, "198.51.100.1")).status, 429);
        assert_eq!(echo(&from(&anonymous, "198.51.100.2")).status, status);
        (1..=5).for_each(|host| drop(echo(&wrong(&from(&owner, &format!("198.51.100.{host}"))))));
        assert_eq!(echo(&from(&owner, "198.51.100.9")).status, status);
    }
}
