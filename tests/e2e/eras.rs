//! Finding out a server's era, and legacy clients on a server of 2026-07-28.

use serde_json::{Value, json};

use crate::support::{Gateway, Session, assert_has, fake, peer};

fn modern(options: Value) -> Gateway {
    let mut entry = fake(options);
    entry["env"] = json!({ "ERA": "modern" });
    Gateway::start(json!({ "fake": entry }))
}

fn rooted(gateway: &Gateway, name: &str) -> Session {
    gateway.client("fake", &gateway.create_key(&[name])).initialize(json!({ "roots": {} }))
}

#[test]
fn a_server_of_both_eras_is_addressed_in_its_first_clients() {
    let gateway = Gateway::with_fake(json!({ "env": { "ERA": "dual" } }));
    assert_eq!(gateway.caller(&["old"]).count("server/discover"), 0);
    let new = gateway.client("fake", &gateway.create_key(&["new"])).stateless(json!({}));
    assert_eq!((new.count("server/discover"), new.count("initialize")), (1, 0));
}

#[test]
fn a_legacy_server_that_ignores_discovery_or_dies_of_it_is_served_and_not_asked_again() {
    for manner in ["ignore", "die", "die-later"] {
        let gateway = Gateway::with_fake(json!({ "env": { "DISCOVER": manner } }));
        let client =
            |name| gateway.client("fake", &gateway.create_key(&[name])).stateless(json!({}));
        client("first").assert_works();
        assert_eq!(client("second").count("server/discover"), 0, "{manner}");
    }
}

#[test]
fn silence_while_a_server_starts_does_not_decide_its_era() {
    let script = r#"sleep 8; exec node "$0""#;
    let entry = json!({ "command": "sh", "args": ["-c", script, peer("fake-server.js")], "env": { "ERA": "dual" } });
    let gateway = Gateway::start(json!({ "fake": entry }));
    assert_eq!(gateway.client("fake", &gateway.key).stateless(json!({})).count("initialize"), 0);
}

#[test]
fn questions_become_requests_and_find_their_own_caller_on_a_shared_server() {
    let gateway = modern(json!({ "isolation": "shared" }));
    let sessions = ["a", "b"].map(|name| rooted(&gateway, name));
    let mut calls =
        sessions.each_ref().map(|own| own.call("ask", json!({ "method": "roots/list" })));
    let questions = calls.each_mut().map(|call| call.event().unwrap());
    sessions[1].tell(json!({ "id": questions[0]["id"], "result": { "from": "the wrong caller" } }));
    for ((session, mut call), question) in sessions.iter().zip(calls).zip(questions) {
        assert_eq!(question["method"], "roots/list");
        session.tell(json!({ "id": question["id"], "result": { "from": session.key } }));
        let retry = call.value();
        assert_eq!(
            (&retry["inputResponses"]["only"]["from"], &retry["requestState"]),
            (&json!(session.key), &json!("own"))
        );
    }
}

#[test]
fn a_question_that_the_client_cannot_or_will_not_answer_fails_the_call() {
    let gateway = modern(json!({}));
    let session = rooted(&gateway, "a");
    assert_has(
        session.call("ask", json!({ "method": "sampling/createMessage" })).error(200),
        "sampling",
    );

    let mut call = session.call("ask", json!({ "method": "roots/list" }));
    session.tell(json!({ "id": call.event().unwrap()["id"], "error": { "code": 1, "message": "no thanks" } }));
    assert_has(call.error(200), "no thanks");

    let mut endless = session.call("insist", json!({}));
    let last = loop {
        match endless.event().unwrap() {
            question if question["method"].is_string() => {
                session.tell(json!({ "id": question["id"], "result": {} }))
            }
            reply => break reply,
        }
    };
    assert_has(last, "more than 32 times");
}

#[test]
fn results_take_the_form_of_the_clients_revision() {
    let gateway = modern(json!({}));
    let result = |revision, own: Value| {
        let session = gateway.client("fake", &gateway.key).initialize_as(revision, json!({}));
        session.result(
            "tools/call",
            json!({ "name": "verbatim", "arguments": { "result": own.to_string() } }),
        )
    };
    let bare =
        json!({ "resultType": "complete", "structuredContent": [1], "x": { "resultType": 1 } });
    assert_eq!(
        result("2025-11-25", bare),
        json!({ "structuredContent": { "result": [1] }, "x": { "resultType": 1 } })
    );

    let blocks = json!({ "content": [{ "type": "audio", "data": "", "mimeType": "audio/wav" }, { "type": "resource_link", "uri": "a://b" }] });
    for (revision, kinds) in [
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["audio", "text"]),
        ("2025-06-18", ["audio", "resource_link"]),
    ] {
        let content = result(revision, blocks.clone())["content"].take();
        assert_eq!([&content[0]["type"], &content[1]["type"]], kinds);
        assert_has(&content[1], "a://b");
    }
    let missing =
        gateway.operator().request("resources/read", json!({ "uri": "a://absent" })).reply();
    assert_eq!(missing["error"]["code"], -32002);
}

#[test]
fn subscriptions_are_backed_by_one_listen_and_survive_a_restart() {
    let gateway = modern(json!({}));
    let session = gateway.operator();
    let mut stream = session.listen();
    session.result("resources/subscribe", json!({ "uri": "a://1" }));
    session.call("die", json!({ "status": 1 })).error(200);
    session.wait_for_line(r#""resourceSubscriptions":["a://1"]"#);
    assert_eq!(session.count("subscriptions/listen"), 1);
    session.value("update", json!({ "uri": "a://1" }));
    assert_eq!(stream.event().unwrap()["params"], json!({ "uri": "a://1", "_meta": {} }));
}

#[test]
fn a_call_that_lacks_another_capability_than_tasks_is_not_sent_again() {
    let gateway = modern(json!({}));
    let (session, data) =
        (gateway.operator(), json!({ "requiredCapabilities": { "elicitation": {} } }));
    session.call("refuse", json!({ "code": -32021, "data": data })).error(200);
    assert_eq!(session.count(r#""refuse""#), 1);
}

#[test]
fn a_shared_server_is_tried_as_stateless_first_even_if_that_kills_it() {
    let shared = |env: Value| fake(json!({ "isolation": "shared", "env": env }));
    let gateway = Gateway::start(
        json!({ "fake": shared(json!({ "ERA": "dual" })), "frail": shared(json!({ "DISCOVER": "die" })) }),
    );
    assert_eq!(gateway.operator().count("initialize"), 0);
    gateway.wait_until_idle("frail");
}

#[test]
fn the_operator_can_choose_the_era_of_a_server_of_both() {
    let gateway = Gateway::with_fake(json!({ "env": { "ERA": "dual" }, "prefer_era": "legacy" }));
    assert_eq!(
        gateway.client("fake", &gateway.key).stateless(json!({})).count("server/discover"),
        0
    );
}
