//! Keys, scopes, sessions, hosts and origins.

use std::fs;

use serde_json::json;

use crate::support::{Connection, Gateway, Setup, assert_has, call_body, eventually, fake};

#[test]
fn a_key_is_required_and_never_taken_from_the_query() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    let (request, bearer) = (
        session.framed(&call_body("echo", json!({}))),
        format!("Authorization: Bearer {}", gateway.key),
    );
    let with = |header: &str| session.raw(request.replace(&bearer, header)).response();

    assert_eq!(with(&format!("x-api-key: {}", gateway.key)).status, 200);
    assert_has(&with("X: y").headers["www-authenticate"], "Bearer");
    assert_has(with(&format!("{}?", &bearer[..bearer.len() - 1])).error(401), "unknown");
    assert_has(with(&format!("{bearer}\r\nX-API-Key: other")).error(400), "different keys");
    let in_query =
        request.replace(&bearer, "X: y").replace("/mcp ", &format!("/mcp?key={} ", gateway.key));
    assert_eq!(session.raw(in_query).response().status, 401);
    assert!(
        !session.received().contains(&gateway.key)
            && !session.about().to_string().contains(&gateway.key)
    );

    assert_eq!(
        gateway.client("absent", "wrong").hello(json!({})).status,
        401,
        "names are not given away"
    );
    assert_has(
        gateway.client("absent", &gateway.key).hello(json!({})).error(404),
        "no server named `absent`",
    );
    assert_eq!(gateway.connect().send("GET /healthz HTTP/1.0\r\n\r\n").response().status, 200);
}

#[test]
fn a_key_reaches_only_its_servers() {
    let gateway = Gateway::start(json!({ "fake": fake(json!({})), "other": fake(json!({})) }));
    let session = gateway.caller(&["one", "--server", "fake"]);
    session.assert_works();
    assert_has(
        gateway.client("other", &session.key).hello(json!({})).error(403),
        "does not cover the server `other`",
    );
}

#[test]
fn every_method_is_checked_and_a_denial_names_the_scope() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let session = gateway.caller(&[
        "k",
        "--scope",
        "tools:call:echo",
        "--scope",
        "resources:read:file:///docs/*",
    ]);
    let (hidden, climbing) = ("file:///hidden", "file:///docs/%2e%2e/hidden");
    for (method, params, scope) in [
        ("tools/call", json!({ "name": "hidden" }), "tools:call:hidden".to_owned()),
        ("prompts/list", json!({ "cursor": "hidden" }), "prompts:list".to_owned()),
        ("prompts/get", json!({ "name": "hidden" }), "prompts:get:hidden".to_owned()),
        ("resources/read", json!({ "uri": hidden }), format!("resources:read:{hidden}")),
        ("resources/read", json!({ "uri": climbing }), format!("resources:read:{climbing}")),
        ("resources/subscribe", json!({ "uri": hidden }), format!("resources:read:{hidden}")),
        (
            "completion/complete",
            json!({ "ref": { "type": "ref/prompt", "name": "hidden" } }),
            "prompts:get:hidden".to_owned(),
        ),
        (
            "completion/complete",
            json!({ "ref": { "type": "ref/resource", "uri": hidden } }),
            format!("resources:read:{hidden}"),
        ),
    ] {
        let mut denial = session.request(method, params);
        assert_has(denial.error(200), &format!("`{scope}`"));
        assert_eq!(denial.reply()["id"], 1);
    }
    let operator = gateway.operator();
    assert_eq!(operator.request("hidden/method", json!({})).reply()["error"]["code"], -32601);
    assert_has(session.result("resources/read", json!({ "uri": "file:///docs/a" })), "contents");
    assert!(!operator.received().contains("hidden"));
}

#[test]
fn lists_show_only_what_the_key_may_use() {
    let unfiltered = fake(json!({ "tool_list_filter_by_scope": false }));
    let gateway = Gateway::start(json!({ "fake": fake(json!({})), "unfiltered": unfiltered }));
    let scopes =
        ["tools:list", "tools:call:echo", "prompts:get:gr*", "resources:read:file:///docs/*"];
    let session =
        gateway.caller(&[vec!["k"], scopes.map(|scope| ["--scope", scope]).concat()].concat());
    assert_eq!(session.list("tools/list", "name"), ["echo"]);
    assert_eq!(session.list("prompts/list", "name"), ["greet"]);
    assert_eq!(session.list("resources/list", "uri"), ["file:///docs/a"]);
    assert_eq!(session.list("resources/templates/list", "uriTemplate"), ["file:///{path}"]);

    let all = gateway.operator().list("tools/list", "name");
    assert_eq!(gateway.session("unfiltered", &session.key).list("tools/list", "name"), all);
    assert_eq!(
        gateway.caller(&["lister", "--scope", "tools:list"]).list("tools/list", "name"),
        all
    );
}

#[test]
fn a_forbidden_call_never_reaches_the_server_however_it_is_dressed() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let session = gateway.caller(&["k", "--scope", "tools:call:echo"]);
    let call = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
    };
    let forbidden = call(r#"{"name":"secret"}"#);
    for (body, status, cause) in [
        (format!("[{forbidden}]"), 400, "batches"),
        (call(r#"{"name":"echo","name":"secret"}"#), 400, "duplicate"),
        (call(r#"{"name":"echo","n\u0061me":"secret"}"#), 400, "duplicate"),
        (call(r#"{"name":"echo","Name":"secret"}"#), 400, "case-variant"),
        (call(r#"{"name":"echo"},"param\u017f":{"name":"secret"}"#), 400, "case-variant"),
        (call(r#"["secret"]"#), 400, "`params` to be an object"),
        (call(r#"{"name":"s\u0065cret"}"#), 200, "tools:call:secret"),
        (forbidden.replace(r#""id":1,"#, ""), 400, "needs an `id`"),
        (forbidden.replace(r#""id":1,"#, r#""id":1,"result":{},"#), 400, "needs `method`, or"),
        (format!("{}\n{forbidden}", call(r#"{"name":"echo"}"#)), 400, "trailing characters"),
    ] {
        assert_has(session.post(&body).error(status), cause);
    }
    let operator = gateway.operator();
    assert!(!operator.received().contains("cret"));

    for end in ["\n", "\r", "\r\n"] {
        let smuggling = call(&format!(
            r#"{{"name":"echo","arguments":{{"text":"hi","x":{end}{forbidden}{end}}}}}"#
        ));
        assert_eq!(session.post(&smuggling).value(), "hi");
    }
    assert!(!operator.received().lines().any(|line| line.trim() == forbidden));
}

#[test]
fn a_tool_that_the_file_switches_off_is_neither_listed_nor_called() {
    let gateway = Gateway::with_fake(
        json!({ "includeTools": ["echo", "sec*"], "disabledTools": ["secret"] }),
    );
    let session = gateway.operator();
    assert_eq!(session.list("tools/list", "name"), ["echo"]);
    eventually("only that one is counted", || gateway.status("fake")["tools"] == 1);
    for tool in ["secret", "about"] {
        assert_has(session.call(tool, json!({})).error(200), "switched off");
    }
}

#[test]
fn revoking_a_key_ends_its_streams_calls_and_instances() {
    for isolation in ["caller", "shared"] {
        let gateway = Gateway::with_fake(json!({ "isolation": isolation }));
        let (revoked, other) = (gateway.caller(&["revoked"]), gateway.caller(&["other"]));
        let (mut stream, mut call) = (revoked.listen(), revoked.call("hold", json!({})));
        let mut kept = other.call("hold", json!({ "text": "kept" }));
        let request = revoked.framed(&call_body("echo", json!({})));
        let used = revoked.raw(&request).response().connection;
        let (start, end) = request.split_at(request.len() - 1);
        let halfway = revoked.raw(start);

        gateway.json(&["key", "revoke", "revoked"]);
        assert_eq!(used.send(&request).response().status, 401);
        assert_eq!(halfway.send(end).response().status, 401);
        assert_eq!(stream.event(), None);
        assert_has(call.error(200), "revoked");
        eventually("its instance is gone", || {
            !gateway.status("fake").to_string().contains("revoked")
        });
        other.value("release", json!({}));
        assert_eq!(kept.value(), "kept");
    }
}

#[test]
fn a_key_expires_even_on_a_connection_or_stream_that_is_open() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    gateway.wait_until_idle("fake");
    let _running = gateway.operator();
    let session = gateway.caller(&["brief", "--expires", "5s"]);
    let request = session.framed(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#);
    let used = session.raw(&request).response();
    assert_eq!(used.status, 200);
    assert_eq!(session.listen().event(), None);
    assert_has(used.connection.send(&request).response().error(401), "expired");
    assert_eq!(gateway.json(&["key", "list"])[1]["state"], "expired");
}

#[test]
fn callers_who_share_a_connection_through_a_proxy_stay_apart() {
    let gateway = Gateway::with_fake(json!({}));
    let (limited, operator) =
        (gateway.caller(&["k", "--scope", "tools:call:echo"]), gateway.operator());
    let secret = call_body("secret", json!({}));
    let mut connection = gateway.connect();
    for (session, is_allowed) in [
        (&operator, true),
        (&operator, true),
        (&limited, false),
        (&limited, false),
        (&operator, true),
    ] {
        let mut response = connection.send(session.framed(&secret)).response();
        assert_eq!(response.reply()["result"].is_object(), is_allowed);
        connection = response.connection;
    }
}

#[test]
fn a_session_that_is_unknown_ended_or_anothers_is_404() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    let with = |key: &str, id: Option<&str>| {
        let mut altered = gateway.client("fake", key);
        altered.id = id.map(str::to_owned);
        altered.call("echo", json!({}))
    };
    assert_has(with(&gateway.key, Some("unknown")).error(404), "initialize");
    assert_has(with(&gateway.key, None).error(400), "Mcp-Session-Id");
    assert_eq!(with(&gateway.create_key(&["other"]), session.id.as_deref()).status, 404);

    let mut stream = session.listen();
    assert_eq!(session.end().status, 200);
    assert_eq!(stream.event(), None);
    assert_eq!(session.call("echo", json!({})).status, 404);
    session.initialize(json!({})).assert_works();
}

#[test]
fn servers_are_at_their_subdomain_and_foreign_hosts_and_origins_get_403() {
    let setup = Setup::args(&["--domain", "mcp.test", "--allow-host", "gateway.test"]);
    let gateway = setup.start(json!({ "My Fake": fake(json!({})) }));
    let session = gateway.session("my-fake", &gateway.key);
    let request = session.framed(&call_body("echo", json!({})));
    let own = &gateway.address;
    for (path, host, status) in [
        ("/mcp", "My-Fake.mcp.test:1".to_owned(), 200),
        ("/my-fake/mcp", "gateway.test".to_owned(), 200),
        ("/my-fake/mcp", format!("{own}\r\nOrigin: http://{own}"), 200),
        ("/my-fake/mcp", format!("{own}\r\nOrigin: http://evil.test"), 403),
        ("/my-fake/mcp", "evil.test".to_owned(), 403),
        ("/my-fake/mcp", "other.mcp.test".to_owned(), 404),
        ("/mcp", own.clone(), 404),
    ] {
        let altered = request.replace("/my-fake/mcp", path).replace(own, &host);
        assert_eq!(session.raw(altered).response().status, status, "{host}{path}");
    }
}

#[test]
fn the_admin_port_takes_only_its_own_token() {
    let gateway = Gateway::with_fake(json!({}));
    let address = gateway.welcome["admin_url"].as_str().unwrap().trim_start_matches("http://");
    let token =
        fs::read_to_string(gateway.data_dir().join("admin-token")).unwrap().trim().to_owned();
    for (headers, status) in [
        (format!("Host: {address}"), 401),
        (format!("Host: {address}\r\nAuthorization: Bearer {}", gateway.key), 401),
        (format!("Host: evil.test\r\nAuthorization: Bearer {token}"), 403),
        (
            format!("Host: {address}\r\nOrigin: http://evil.test\r\nAuthorization: Bearer {token}"),
            403,
        ),
        (format!("Host: {address}\r\nAuthorization: Bearer {token}"), 200),
    ] {
        let request = format!("GET /v1/keys HTTP/1.1\r\n{headers}\r\n\r\n");
        assert_eq!(Connection::open(address).send(request).response().status, status, "{headers}");
    }
    assert_eq!(gateway.client("fake", &token).hello(json!({})).status, 401);
}

#[test]
fn a_silent_session_expires_unless_it_has_a_stream_open() {
    let gateway =
        Setup::args(&["--session-seconds", "3"]).start(json!({ "fake": fake(json!({})) }));
    let (silent, listening) = (gateway.operator(), gateway.operator());
    let _stream = listening.listen();
    silent.result("resources/subscribe", json!({ "uri": "a://b" }));
    listening.wait_for_line("resources/unsubscribe");
    assert_has(silent.request("ping", json!({})).error(404), "send `initialize` again");
    listening.assert_works();
}
