//! Clients of 2026-07-28, on a legacy server unless a test says otherwise.

use serde_json::{Value, json};

use crate::support::{Fixture, Gateway, Session, assert_has, eventually};

fn asked_client(gateway: &Gateway, name: &str) -> Session {
    gateway
        .client("fake", &gateway.create_key(&[name]))
        .stateless(json!({ "elicitation": { "form": {}, "url": {} } }))
}

fn ask() -> Value {
    json!({ "name": "ask", "arguments": { "method": "elicitation/create" } })
}

/// The request that answers every question of `required` with `answer`.
fn retry(mut params: Value, required: &Value, answer: Value) -> Value {
    assert_eq!(required["resultType"], "input_required", "{required}");
    let keys = required["inputRequests"].as_object().unwrap().keys();
    params["inputResponses"] = keys.map(|key| (key.clone(), answer.clone())).collect();
    params["requestState"] = required["requestState"].clone();
    params
}

#[test]
fn a_request_that_disagrees_with_its_headers_never_reaches_the_server() {
    let gateway = Gateway::with_fake(json!({}));
    let client = asked_client(&gateway, "a");
    let request = client.framed_request("tools/call", json!({ "name": "secret" }));
    for (from, to, code) in [
        ("Mcp-Name: secret", "Mcp-Name: echo", -32020),
        ("Mcp-Name: secret", "Mcp-Name: =?base64?c2VjcmV0!?=", -32020),
        ("Mcp-Name: secret", "X: y", -32020),
        ("Mcp-Method: tools/call", "Mcp-Method: tools/list", -32020),
        (
            "Mcp-Method: tools/call",
            "Mcp-Method: tools/call\r\nMcp-Param-A: 1\r\nMcp-Param-a: 2",
            -32020,
        ),
        ("Version: 2026-07-28", "Version: 2025-11-25", -32020),
        ("2026-07-28", "2099-01-01", -32022),
        ("/clientCapabilities", "/serverCapabilities", -32602),
    ] {
        let mut response = client.raw(request.replace(from, to)).response();
        let reply = response.reply();
        assert_eq!(
            (response.status, &reply["error"]["code"], &reply["id"]),
            (400, &json!(code), &json!(1)),
            "{to}"
        );
    }
    assert_eq!(client.count("secret"), 0);
    let encoded = request.replace("Mcp-Name: secret", "mcp-name:  =?base64?c2VjcmV0?= ");
    assert_eq!(client.raw(encoded).response().value(), "secret");
    assert_has(client.request("ping", json!({})).error(404), "`ping`");
    assert_eq!(
        client
            .raw(client.head("GET") + "MCP-Protocol-Version: 2026-07-28\r\n\r\n")
            .response()
            .status,
        405
    );
}

#[test]
fn parameter_headers_are_checked_for_a_stdio_server_of_either_era() {
    for era in ["legacy", "modern"] {
        let gateway = Gateway::start(json!({ "fixture": Fixture::new(era, "stdio").entry }));
        let client = gateway.client("fixture", &gateway.key).stateless(json!({}));
        let send = |arguments: Value, header: &str| {
            let request = client.framed_request(
                "tools/call",
                json!({ "name": "echo_region", "arguments": arguments }),
            );
            client.raw(request.replacen("\r\n", &format!("\r\n{header}\r\n"), 1)).response()
        };
        assert_has(send(json!({ "region": "eu" }), "Mcp-Param-Other: eu").error(400), "is missing");
        assert_has(
            send(json!({ "region": "eu" }), "Mcp-Param-Region: us").error(400),
            "does not match",
        );
        assert_has(send(json!({}), "Mcp-Param-Region: us").error(400), "does not match");
        assert_has(
            send(json!({ "region": "eu" }), "mcp-param-region: eu").reply()["result"].take(),
            "eu",
        );
    }
}

#[test]
fn a_legacy_server_sees_nothing_of_the_new_era_and_every_field_survives() {
    let gateway = Gateway::with_fake(json!({}));
    let client = asked_client(&gateway, "a");
    let discovered = client.result("server/discover", json!({}));
    assert_eq!(discovered["supportedVersions"][0], "2026-07-28");
    assert_eq!(discovered["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "fake");

    let own = r#""n":123456789012345678901234567890,"_meta":{"z":1.50}"#;
    let response = client.call("verbatim", json!({ "result": format!("{{{own}}}") }));
    let signature = r#""io.modelcontextprotocol/serverInfo":{"name":"fake","version":"1"}"#;
    assert_has(
        response.body,
        &format!(r#"{{"resultType":"complete",{}}}"#, own.replace('{', &format!("{{{signature},"))),
    );
    assert_eq!(client.count("clientCapabilities"), 1, "only the gateway's `server/discover`");

    let missing = client.request("resources/read", json!({ "uri": "a://absent" })).reply();
    assert_eq!(
        (&missing["error"]["code"], &missing["error"]["data"]["uri"]),
        (&json!(-32602), &json!("a://absent"))
    );
}

#[test]
fn a_parked_call_resumes_once_for_its_own_caller_and_is_never_sent_twice() {
    let gateway = Gateway::with_fake(json!({}));
    let (owner, other) = (asked_client(&gateway, "a"), asked_client(&gateway, "b"));
    let required = owner.result("tools/call", ask());
    let answer = retry(ask(), &required, json!({ "action": "accept", "content": { "n": 1 } }));

    let mut another_tool = answer.clone();
    another_tool["name"] = "echo".into();
    assert_has(other.request("tools/call", answer.clone()).error(200), "`requestState`");
    assert_has(owner.request("tools/call", another_tool).error(200), "`requestState`");

    let mut damaged = answer.clone();
    damaged["requestState"] = "damaged".into();
    assert_has(owner.request("tools/call", damaged).error(200), "`requestState`");

    let mut unanswered = answer.clone();
    unanswered["inputResponses"] = json!({});
    let again = owner.result("tools/call", unanswered);
    assert_eq!(again["inputRequests"], required["inputRequests"]);
    assert_has(owner.request("tools/call", answer).error(200), "`requestState`");

    let answer = retry(ask(), &again, json!({ "action": "accept", "content": { "n": 1 } }));
    assert_eq!(owner.request("tools/call", answer.clone()).value()["result"]["content"]["n"], 1);
    assert_has(owner.request("tools/call", answer).error(200), "`requestState`");
    assert_eq!((owner.count(r#""ask""#), other.count(r#""ask""#)), (1, 0));
}

#[test]
fn a_reply_that_comes_while_its_call_is_parked_waits_for_the_retry() {
    let gateway = Gateway::with_fake(json!({}));
    let (client, call) = (asked_client(&gateway, "a"), json!({ "name": "askAndMoveOn" }));
    let required = client.result("tools/call", call.clone());
    assert_eq!(client.value("release", json!({})), 1);
    assert_eq!(client.request("tools/call", retry(call, &required, json!({}))).value(), "moved on");
}

#[test]
fn a_parked_call_that_is_abandoned_blocks_no_other_and_expires() {
    let gateway = Gateway::with_fake(json!({ "timeout_seconds": 5 }));
    let client = asked_client(&gateway, "a");
    let abandoned = client.result("tools/call", ask());
    let second = client.result("tools/call", ask());
    assert_ne!(abandoned["inputRequests"], second["inputRequests"]);
    client.wait_for_line("notifications/cancelled");
    assert_has(
        client.request("tools/call", retry(ask(), &abandoned, json!({}))).error(200),
        "expired",
    );
}

#[test]
fn a_question_with_two_stateless_calls_in_flight_fails_instead_of_being_guessed() {
    let gateway = Gateway::with_fake(json!({}));
    let client = asked_client(&gateway, "a");
    let mut held = client.call("hold", json!({ "text": "first" }));
    assert_has(client.request("tools/call", ask()).value(), "cannot tell which client");
    client.value("release", json!({}));
    assert_eq!(held.value(), "first");
}

#[test]
fn hanging_up_cancels_the_call() {
    let gateway = Gateway::with_fake(json!({}));
    let client = asked_client(&gateway, "a");
    let (left, mut stays) =
        (client.call("hold", json!({})), client.call("hold", json!({ "text": "kept" })));
    drop(left);
    client.wait_for_line("notifications/cancelled");
    client.value("release", json!({}));
    assert_eq!(stays.value(), "kept");
    assert_eq!(client.count("notifications/cancelled"), 1);
}

#[test]
fn logs_come_only_to_a_request_that_asks_for_their_level() {
    for options in [json!({}), json!({ "env": { "ERA": "modern" } })] {
        let gateway = Gateway::with_fake(options);
        let client = asked_client(&gateway, "a");
        let hears = |wanted: Value| {
            let meta = json!({ "io.modelcontextprotocol/logLevel": wanted });
            let params = json!({ "name": "log", "arguments": { "level": "warning", "data": "x" }, "_meta": meta });
            client.request("tools/call", params).is_stream()
        };
        assert_eq!(
            [json!(null), json!("error"), json!("warning")].map(hears),
            [false, false, true]
        );
    }
}

#[test]
fn a_page_that_must_be_visited_first_becomes_a_question() {
    let gateway = Gateway::with_fake(json!({}));
    let client = asked_client(&gateway, "a");
    let visit = json!({ "mode": "url", "url": "https://a.test", "message": "Sign in", "elicitationId": "e" });
    let call = json!({ "name": "refuse", "arguments": { "code": -32042, "data": { "elicitations": [visit] } } });
    let required = client.result("tools/call", call.clone());
    assert_eq!(
        required["inputRequests"]["visit-0"]["params"],
        json!({ "mode": "url", "url": "https://a.test", "message": "Sign in" })
    );
    assert_has(
        client
            .request("tools/call", retry(call.clone(), &required, json!({ "action": "decline" })))
            .error(200),
        "declined",
    );
    assert_eq!(client.count(r#""refuse""#), 1);
    client.result("tools/call", retry(call.clone(), &required, json!({ "action": "accept" })));
    assert_eq!(client.count(r#""refuse""#), 2);
    assert_has(client.stateless(json!({})).request("tools/call", call).error(400), "url");
}

#[test]
fn a_subscription_gets_only_what_it_asked_for_and_may_read() {
    for options in [json!({}), json!({ "env": { "ERA": "modern" } })] {
        let gateway = Gateway::with_fake(options);
        let key =
            gateway.create_key(&["a", "--scope", "tools:*", "--scope", "resources:read:a://*"]);
        let client = gateway.client("fake", &key).stateless(json!({}));
        let listen = |filter: Value| {
            client.request("subscriptions/listen", json!({ "notifications": filter }))
        };
        assert_has(
            listen(json!({ "resourceSubscriptions": ["a://1", "b://1"] })).error(200),
            "resources:read:b://1",
        );

        let mut resource =
            listen(json!({ "resourceSubscriptions": ["a://1"], "promptsListChanged": true }));
        let mut tools = listen(json!({ "toolsListChanged": true }));
        assert_eq!(
            resource.event().unwrap()["params"]["notifications"],
            json!({ "resourceSubscriptions": ["a://1"] })
        );
        assert_eq!(
            tools.event().unwrap()["params"]["notifications"],
            json!({ "toolsListChanged": true })
        );
        client.value("update", json!({ "uri": "a://2" }));
        client.value("addTool", json!({ "name": "new" }));
        client.value("update", json!({ "uri": "a://1" }));
        let meta = json!({ "io.modelcontextprotocol/subscriptionId": 1 });
        assert_eq!(resource.event().unwrap()["params"], json!({ "uri": "a://1", "_meta": meta }));
        assert_eq!(tools.event().unwrap()["method"], "notifications/tools/list_changed");

        let before = client.received().len();
        drop(resource);
        eventually("the server is unsubscribed", || {
            let since = client.received().split_off(before);
            since.contains("resources/unsubscribe") || since.contains("notifications/cancelled")
        });
        gateway.json(&["key", "revoke", "a"]);
        assert_eq!(tools.reply()["result"], json!({ "resultType": "complete", "_meta": meta }));
    }
}

#[test]
fn a_modern_servers_own_state_works_only_for_the_caller_that_got_it() {
    let gateway = Gateway::with_fake(json!({ "env": { "ERA": "modern" }, "isolation": "shared" }));
    let (owner, other) = (asked_client(&gateway, "a"), asked_client(&gateway, "b"));
    let answer = retry(ask(), &owner.result("tools/call", ask()), json!({ "action": "cancel" }));
    assert_has(other.request("tools/call", answer.clone()).error(200), "`requestState`");
    let mut unsealed = answer.clone();
    unsealed["requestState"] = json!(["own"]);
    assert_has(other.request("tools/call", unsealed).error(400), "must be a string");
    assert_eq!(owner.request("tools/call", answer).value()["requestState"], "own");
}

#[test]
fn a_parked_calls_next_question_does_not_go_to_another_session() {
    let gateway = Gateway::with_fake(json!({}));
    let client = asked_client(&gateway, "a");
    client.result("tools/call", json!({ "name": "askAndMoveOn", "arguments": { "again": true } }));
    let other = gateway.client("fake", &client.key).initialize(json!({ "elicitation": {} }));
    let mut running = other.call("tick", json!({ "times": 2, "ms": 1000 }));
    other.value("release", json!({}));
    assert!(
        std::iter::from_fn(|| running.event()).all(|event| event["method"] != "elicitation/create")
    );
    other.wait_for_line("cannot tell which client");
}

#[test]
fn with_no_key_a_log_just_after_a_strangers_cancellation_is_not_guessed() {
    let gateway = Gateway::with_fake(json!({ "auth": "none", "env": { "ERA": "modern" } }));
    let client = gateway.client("fake", "").stateless(json!({}));
    let meta = json!({ "io.modelcontextprotocol/logLevel": "debug" });
    let log =
        json!({ "name": "log", "arguments": { "level": "info", "data": "x" }, "_meta": meta });
    assert!(client.request("tools/call", log.clone()).is_stream());
    drop(client.call("hold", json!({})));
    client.wait_for_line("notifications/cancelled");
    assert!(!client.request("tools/call", log).is_stream());
}

#[test]
fn an_update_to_a_part_of_a_resource_reaches_subscribers_who_may_read_that_part() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let mut streams = [("wide", "resources:read:a://b*"), ("narrow", "resources:read:a://b")].map(
        |(name, scope)| {
            let client = gateway
                .client("fake", &gateway.create_key(&[name, "--scope", scope]))
                .stateless(json!({}));
            let mut stream = client.request(
                "subscriptions/listen",
                json!({ "notifications": { "resourceSubscriptions": ["a://b", "a://b"] } }),
            );
            stream.event();
            stream
        },
    );
    for uri in ["a://bc", "a://b/c", "a://b"] {
        gateway.operator().value("update", json!({ "uri": uri }));
    }
    assert_eq!(
        streams.each_mut().map(|own| own.event().unwrap()["params"]["uri"].take()),
        ["a://b/c", "a://b"]
    );
}
