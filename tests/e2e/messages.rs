//! What passes between clients and a server, and to whom.

use serde_json::{Value, json};

use crate::support::{
    Gateway, Refuse, Session, Setup, assert_has, call_body, eventually, fake, peer,
};

#[test]
fn overlapping_calls_with_one_id_and_token_each_get_their_own() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let (first, second) = (gateway.caller(&["first"]), gateway.caller(&["second"]));
    let calls = [(&first, "a"), (&second, "b"), (&first, "c")]
        .map(|(session, text)| (session.call("hold", json!({ "text": text })), text));
    assert_eq!(second.value("release", json!({})), 3);
    for (mut call, text) in calls {
        assert_eq!(
            call.event().unwrap()["params"],
            json!({ "progressToken": "t", "progress": 1, "message": text })
        );
        let reply = call.event().unwrap();
        assert_eq!(
            (&reply["id"], &reply["result"]["structuredContent"]["value"]),
            (&json!(1), &json!(text))
        );
        assert_eq!(call.event(), None);
    }
}

#[test]
fn a_reply_is_plain_json_unless_the_server_streams_and_the_client_can_take_it() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    assert_eq!(session.call("echo", json!({})).headers["content-type"], "application/json");
    let request = session.framed(&call_body("tick", json!({ "times": 1, "ms": 1 })));
    assert!(session.raw(&request).response().is_stream());
    let mut plain = session.raw(request.replace(", text/event-stream", "")).response();
    assert!(!plain.is_stream());
    assert_eq!(plain.value(), "done");
}

#[test]
fn a_late_reply_to_a_client_that_left_is_dropped() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    drop(session.call("hold", json!({ "text": "late" })));
    assert_eq!(session.value("release", json!({})), 1);
    session.assert_works();
    assert!(!session.received().contains("cancelled"), "disconnecting does not cancel");
}

#[test]
fn a_cancellation_ends_only_that_sessions_call() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let (first, second) = (gateway.caller(&["first"]), gateway.caller(&["second"]));
    let mut cancelled = first.call("hold", json!({ "text": "first" }));
    let mut kept = second.call("hold", json!({ "text": "second" }));
    first.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } }));
    assert_eq!(
        cancelled.reply()["method"],
        "notifications/progress",
        "the stream ends with no reply"
    );

    let received: Vec<Value> =
        first.received().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let call =
        received.iter().find(|message| message["params"]["arguments"]["text"] == "first").unwrap();
    let notices: Vec<_> =
        received.iter().filter(|message| message["method"] == "notifications/cancelled").collect();
    assert_eq!(
        notices.iter().map(|notice| &notice["params"]["requestId"]).collect::<Vec<_>>(),
        [&call["id"]]
    );
    second.value("release", json!({}));
    assert_eq!(kept.value(), "second");
}

#[test]
fn a_silent_call_times_out_and_progress_restarts_the_clock() {
    let gateway = Gateway::with_fake(json!({ "timeout_seconds": 3 }));
    let session = gateway.operator();
    let mut silent = session.call("hold", json!({}));
    assert_eq!(session.value("tick", json!({ "times": 20, "ms": 200 })), "done");
    let error = &silent.reply()["error"];
    assert_has(&error["message"], "no reply or progress for 3 s");
    assert_eq!(error["data"]["mayHaveRun"], true);
    session.wait_for_line("notifications/cancelled");
}

#[test]
fn a_second_client_is_served_by_a_server_that_refuses_a_second_handshake() {
    let gateway = Gateway::with_fake(json!({}));
    let (first, second) = (gateway.operator(), gateway.operator());
    assert_eq!(first.about()["instance"], second.about()["instance"]);
    assert_eq!(
        second.received().matches("initialize").count(),
        2,
        "one request and one notification"
    );
}

#[test]
fn a_character_split_over_two_writes_arrives_whole() {
    assert_eq!(Gateway::with_fake(json!({})).operator().value("split", json!({})), "a€b");
}

#[test]
fn a_large_result_arrives_intact_and_one_over_the_limit_fails_alone() {
    for refuse in [vec![], vec![Refuse::IoUring]] {
        let setup = Setup { refuse, ..Setup::args(&["--max-message-bytes", "11000000"]) };
        let gateway = setup.start(json!({ "fake": fake(json!({})) }));
        let session = gateway.operator();
        let mut bystander = session.call("hold", json!({ "text": "untouched" }));
        for id_first in [true, false] {
            let large = session.value("large", json!({ "bytes": 10_000_000, "idFirst": id_first }));
            assert!(large == "é".repeat(5_000_000));
        }
        for id_first in [true, false] {
            let mut over =
                session.call("large", json!({ "bytes": 12_000_000, "idFirst": id_first }));
            assert_has(over.error(200), "over the limit of 11000000 bytes");
        }
        session.value("release", json!({}));
        assert_eq!(bystander.value(), "untouched");
    }
}

#[test]
fn a_malformed_reply_fails_its_call_instead_of_leaving_it_waiting() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    assert_has(
        session.call("verbatim", json!({ "result": r#"{"x":NaN}"# })).error(200),
        "invalid reply",
    );
    session.assert_works();
}

#[test]
fn stray_output_and_stderr_go_to_the_log() {
    let gateway = Gateway::with_fake(json!({}));
    assert_eq!(gateway.operator().value("noise", json!({})), "quiet");
    for line in [
        "stdout: before the handshake\n",
        "stdout: between replies\n",
        "a JSON log",
        "stderr: on stderr\n",
    ] {
        eventually(line, || gateway.run(&["logs", "fake"]).unwrap().contains(line));
    }
}

#[test]
fn unknown_fields_key_order_and_big_numbers_survive_both_ways() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    let result = r#"{"z":123456789012345678901234567890,"structuredContent":{"a":1.10},"x-future":["\ud800"]}"#;
    let params = format!(
        r#"{{"x-new":1e400,"name":"verbatim","arguments":{}}}"#,
        json!({ "result": result })
    );
    let response = session.post(&format!(
        r#"{{"id":"\u0061","params":{params},"method":"tools/call","jsonrpc":"2.0"}}"#
    ));
    assert_eq!(response.body, format!(r#"{{"jsonrpc":"2.0","id":"\u0061","result":{result}}}"#));
    assert_has(session.received(), &params);
}

#[test]
fn nulls_that_would_make_a_server_drop_a_request_are_left_out() {
    let gateway = Gateway::start(
        json!({ "real": { "command": peer("node_modules/.bin/mcp-server-everything") } }),
    );
    let session = gateway.session("real", &gateway.key);
    for members in [
        r#""params":null"#,
        r#""params":{"_meta":null}"#,
        r#""params":{"_meta":{"progressToken":null}}"#,
        r#""result":null,"error":null"#,
    ] {
        let mut response =
            session.post(&format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/list",{members}}}"#));
        assert!(response.reply()["result"]["tools"].is_array(), "{members}");
    }
}

#[test]
fn a_restarted_shared_process_does_not_tell_one_caller_of_anothers_subscriptions() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let (subscriber, other) = (gateway.caller(&["subscriber"]), gateway.caller(&["other"]));
    subscriber.request("resources/subscribe", json!({ "uri": "file:///private" }));
    other.call("die", json!({ "status": 1 }));
    assert!(!other.call("log", json!({ "level": "info", "data": "file:///private" })).is_stream());
}

#[test]
fn a_question_reaches_the_caller_at_once_and_only_their_answer_returns() {
    let gateway = Gateway::with_fake(json!({}));
    let key = gateway.create_key(&["filtered", "--scope", "tools:call:ask"]);
    let [asked, other] =
        [(); 2].map(|()| gateway.client("fake", &key).initialize(json!({ "elicitation": {} })));
    assert_eq!(asked.list("tools/list", "name"), ["ask"]);

    let mut call = asked.call("ask", json!({ "method": "elicitation/create" }));
    let question = call.event().unwrap();
    assert_eq!(question["method"], "elicitation/create");
    other.tell(json!({ "id": question["id"], "result": { "from": "another session" } }));
    asked.tell(json!({ "id": question["id"], "result": { "from": "the one asked" } }));
    assert_eq!(call.value()["result"]["from"], "the one asked");
}

/// Both on one caller's instance.
fn two_sampling_sessions() -> (Gateway, [Session; 2]) {
    let gateway = Gateway::with_fake(json!({}));
    let sessions = [(); 2]
        .map(|()| gateway.client("fake", &gateway.key).initialize(json!({ "sampling": {} })));
    (gateway, sessions)
}

#[test]
fn a_question_with_two_clients_in_flight_fails_instead_of_being_guessed() {
    let (_gateway, [first, second]) = two_sampling_sessions();
    let _other = second.call("hold", json!({}));
    assert_has(
        &first.value("ask", json!({ "method": "sampling/createMessage" }))["error"],
        "cannot tell which client",
    );
    assert_eq!(first.value("ask", json!({ "method": "ping" }))["result"], json!({}));
}

#[test]
fn logs_are_filtered_for_each_session() {
    let gateway = Gateway::with_fake(json!({}));
    let (quiet, chatty) = (gateway.operator(), gateway.operator());
    chatty.request("logging/setLevel", json!({ "level": "debug" }));
    quiet.request("logging/setLevel", json!({ "level": "error" }));
    let info = json!({ "level": "info", "data": "note" });
    assert!(!quiet.call("log", info.clone()).is_stream());
    assert_eq!(chatty.call("log", info).event().unwrap()["params"]["data"], "note");
    assert!(
        !quiet.received().contains(r#""level":"error""#),
        "the process stays at the lowest level"
    );
}

#[test]
fn once_a_shared_process_has_served_two_callers_its_logs_go_to_the_operator() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let (first, second) = (gateway.caller(&["first"]), gateway.caller(&["second"]));
    assert!(first.call("log", json!({ "level": "info", "data": "own" })).is_stream());
    assert!(!second.call("log", json!({ "level": "info", "data": "whose?" })).is_stream());
    eventually("the operator has it", || {
        gateway.run(&["logs", "fake"]).unwrap().contains("whose?")
    });
}

#[test]
fn list_changes_reach_everyone_and_updates_only_subscribers() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let [subscriber, quitter] = ["subscriber", "quitter"].map(|name| gateway.caller(&[name]));
    let mut streams = [subscriber.listen(), quitter.listen()];
    let uri = json!({ "uri": "file:///docs/a" });
    subscriber.request("resources/subscribe", uri.clone());
    quitter.request("resources/subscribe", uri.clone());
    quitter.request("resources/unsubscribe", uri.clone());
    quitter.value("update", uri.clone());
    quitter.value("addTool", json!({ "name": "added" }));

    assert_eq!(streams[0].event().unwrap()["params"], uri);
    for stream in &mut streams {
        assert_eq!(stream.event().unwrap()["method"], "notifications/tools/list_changed");
    }
    assert!(subscriber.list("tools/list", "name").contains(&"added".to_owned()));
    assert!(!quitter.received().contains("unsubscribe"));
    subscriber.end();
    quitter.wait_for_line("resources/unsubscribe");
}

#[test]
fn fifty_four_tools_in_pages_of_fifty_are_all_counted_and_listed() {
    let gateway = Gateway::with_fake(json!({ "env": { "PAGED": "1" } }));
    gateway.wait_until_idle("fake");
    assert_eq!(gateway.status("fake")["tools"], 54);
    let session = gateway.caller(&["filtered", "--scope", "tools:call:tool5*"]);
    let first = session.request("tools/list", json!({})).reply();
    let second =
        session.request("tools/list", json!({ "cursor": first["result"]["nextCursor"] })).reply();
    assert_eq!(
        [first, second].map(|page| page["result"]["tools"].as_array().unwrap().len()),
        [1, 4]
    );
}

#[test]
fn a_server_that_stops_reading_holds_up_only_its_own_calls_and_loses_none() {
    let gateway = Gateway::start(json!({ "fake": fake(json!({})), "other": fake(json!({})) }));
    let (session, other) = (gateway.operator(), gateway.session("other", &gateway.key));
    let stalled = session.raw(session.framed(&call_body("stopReading", json!({ "ms": 1500 }))));
    let texts: Vec<_> = (0..12).map(|number| number.to_string().repeat(400_000)).collect();
    let waiting: Vec<_> = texts
        .iter()
        .map(|text| session.raw(session.framed(&call_body("echo", json!({ "text": text })))))
        .collect();
    other.assert_works();
    assert_eq!(stalled.response().value(), "back");
    for (connection, text) in waiting.into_iter().zip(texts) {
        assert!(connection.response().value() == text);
    }
}

#[test]
fn keyless_clients_are_strangers_to_each_other() {
    let gateway = Gateway::with_fake(json!({ "auth": "none" }));
    let (first, second) = (gateway.session("fake", "none"), gateway.session("fake", "none"));
    assert!(first.call("log", json!({ "level": "info", "data": "own" })).is_stream());
    assert!(!second.call("log", json!({ "level": "info", "data": "whose?" })).is_stream());
}

#[test]
fn a_question_just_after_another_sessions_cancellation_is_not_guessed() {
    let (_gateway, [first, second]) = two_sampling_sessions();
    let _cancelled = first.call("hold", json!({}));
    first.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } }));
    let ask = || second.call("ask", json!({ "method": "sampling/createMessage" }));
    assert_has(ask().body, "cannot tell which client");
    eventually("questions work again", || ask().is_stream());
}
