//! The cache of lists and resources.

use serde_json::{Value, json};

use crate::support::{Gateway, Session, Setup, eventually, fake};

fn tools(session: &Session) -> Vec<String> {
    session.list("tools/list", "name")
}

fn read(session: &Session, uri: &str) -> Value {
    session.result("resources/read", json!({ "uri": uri }))["contents"][0]["text"].take()
}

#[test]
fn a_list_is_fetched_once_for_all_of_a_callers_sessions_and_gets_each_requests_id() {
    let gateway = Gateway::with_fake(json!({}));
    let key = gateway.create_key(&["a"]);
    let sessions = [(); 3].map(|()| gateway.session("fake", &key));
    let first = sessions[0].result("tools/list", json!({}));
    for session in &sessions {
        let reply = session.post(r#"{"jsonrpc":"2.0","id":"mine","method":"tools/list"}"#).reply();
        assert_eq!((&reply["id"], &reply["result"]), (&json!("mine"), &first));
    }
    assert_eq!(sessions[0].count("tools/list"), 1);
    sessions[0].result("tools/list", json!({ "cursor": "1" }));
    sessions[0].result("tools/list", json!({ "_meta": { "tenant": "other" } }));
    assert_eq!(sessions[0].count("tools/list"), 3);
}

#[test]
fn concurrent_misses_make_one_request_and_outlive_the_first_clients_cancellation() {
    let gateway = Gateway::with_fake(json!({ "env": { "LIST_MS": "3000" } }));
    let key = gateway.create_key(&["a"]);
    let sessions = [(); 8].map(|()| gateway.session("fake", &key));
    let ask = |session: &Session, method, params: &Value| {
        session.raw(session.framed_request(method, params.clone()))
    };
    let waiting = sessions.each_ref().map(|session| ask(session, "tools/list", &json!({})));
    waiting
        .into_iter()
        .for_each(|own| assert_eq!(own.response().reply()["result"]["tools"][0]["name"], "echo"));
    assert_eq!(sessions[0].count("tools/list"), 1);

    let page = json!({ "cursor": "1" });
    let _first = ask(&sessions[0], "tools/list", &page);
    sessions[0].wait_for_line("cursor");
    let second = ask(&sessions[1], "tools/list", &page);
    sessions[0].tell(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } }));
    assert_eq!(second.response().reply()["result"]["tools"][0]["name"], "secret");
}

#[test]
fn on_a_shared_server_no_caller_gets_anothers_list_or_resource() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared", "env": { "ERA": "modern" } }));
    let (all, limited) = (
        gateway.caller(&["all"]),
        gateway.caller(&["few", "--scope", "tools:call:echo", "--scope", "resources:*"]),
    );
    for _ in 0..2 {
        assert!(tools(&all).len() > 1);
        assert_eq!(tools(&limited), ["echo"]);
    }
    assert_eq!(read(&all, "a://60000"), read(&all, "a://60000"));
    assert_ne!(read(&all, "a://60000"), read(&limited, "a://60000"));
}

#[test]
fn a_resource_is_kept_only_as_its_server_allows() {
    let gateway = Gateway::with_fake(json!({ "env": { "ERA": "modern" } }));
    let client = gateway.client("fake", &gateway.key).stateless(json!({}));
    assert_ne!(read(&client, "a://0"), read(&client, "a://0"));
    let brief = read(&client, "a://300");
    eventually("it expires", || read(&client, "a://300") != brief);

    let kept = read(&client, "a://600000");
    let again = client.result("resources/read", json!({ "uri": "a://600000" }));
    assert_eq!(again["contents"][0]["text"], kept);
    assert!((1..600_000).contains(&again["ttlMs"].as_u64().unwrap()), "the time that is left");
    client.value("update", json!({ "uri": "a://600000" }));
    assert_ne!(read(&client, "a://600000"), kept);

    let legacy = Gateway::with_fake(json!({}));
    assert_ne!(read(&legacy.operator(), "a://60000"), read(&legacy.operator(), "a://60000"));
}

#[test]
fn an_announced_change_drops_the_list_even_one_being_fetched() {
    for era in ["", "modern"] {
        let gateway = Gateway::with_fake(json!({ "env": { "ERA": era, "LIST_MS": "1000" } }));
        let session = gateway.caller(&["a"]);
        let mut stream = session.listen();
        let outdated = session.raw(session.framed_request("tools/list", json!({})));
        session.wait_for_line("tools/list");
        for name in ["first", "second"] {
            session.value("addTool", json!({ "name": name }));
            assert_eq!(stream.event().unwrap()["method"], "notifications/tools/list_changed");
            assert_eq!(tools(&session).last().unwrap(), name);
        }
        outdated.response();
    }
}

#[test]
fn a_restart_or_a_new_definition_drops_it_and_it_expires() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    session.value("addTool", json!({ "name": "passing" }));
    assert_eq!(tools(&session).last().unwrap(), "passing");
    session.call("die", json!({ "status": 1 })).error(200);
    assert_ne!(tools(&session).last().unwrap(), "passing");

    gateway
        .reload(json!({ "fake": fake(json!({ "disabledTools": ["echo"], "cache_seconds": 1 })) }));
    assert_ne!(tools(&session)[0], "echo");
    eventually("it is fetched again", || {
        !tools(&session).is_empty() && session.count("tools/list") > 1
    });
}

#[test]
fn with_the_cache_off_or_full_every_list_is_fetched() {
    for (setup, options) in [
        (Setup::default(), json!({ "cache_seconds": 0 })),
        (Setup::args(&["--max-cache-bytes", "1000"]), json!({})),
    ] {
        let gateway = setup.start(json!({ "fake": fake(options) }));
        let session = gateway.caller(&["a"]);
        assert_eq!(tools(&session), tools(&session));
        assert_eq!(session.count("tools/list"), 2);
    }
}

#[test]
fn a_gap_in_a_modern_servers_notifications_counts_as_a_change() {
    let gateway = Gateway::with_fake(json!({ "env": { "ERA": "modern" } }));
    let session = gateway.caller(&["a"]);
    let mut stream = session.listen();
    tools(&session);
    session.value("endSubscription", json!({}));
    tools(&session);
    assert_eq!(session.count("tools/list"), 2);
    assert_eq!(stream.event().unwrap()["method"], "notifications/tools/list_changed");
}
