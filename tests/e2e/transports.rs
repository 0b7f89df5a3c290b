//! The older ways in: HTTP+SSE and batches. And web pages on other origins.

use serde_json::{Value, json};

use crate::support::{
    Gateway, Response, Session, Setup, assert_has, call_body, eventually, fake, peer,
};

/// Opens the stream at `client`'s path, and returns it with a client that posts to its endpoint.
fn open_stream(client: &Session) -> (Response, Session) {
    let mut stream = client.listen();
    let poster = Session { path: stream.data().unwrap(), ..client.clone() };
    let params = json!({ "protocolVersion": "2024-11-05", "capabilities": { "sampling": {} } });
    poster.tell(json!({ "id": 0, "method": "initialize", "params": params }));
    assert_eq!(stream.event().unwrap()["result"]["protocolVersion"], "2024-11-05");
    (stream, poster)
}

fn call(id: u32, tool: &str, arguments: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": tool, "arguments": arguments } })
}

#[test]
fn http_sse_carries_replies_questions_and_denials_on_its_stream() {
    let gateway = Gateway::with_fake(json!({}));
    let key = gateway.create_key(&["a", "--scope", "tools:call:ask", "--scope", "tools:call:echo"]);
    for path in ["/fake/sse", "/fake/mcp"] {
        let (mut stream, poster) =
            open_stream(&Session { path: path.into(), ..gateway.client("fake", &key) });
        poster.tell(call(1, "secret", json!({})));
        assert_has(stream.event().unwrap(), "tools:call:secret");
        poster.tell(json!({ "id": 2, "method": "tools/list" }));
        assert_eq!(stream.event().unwrap()["result"]["tools"].as_array().unwrap().len(), 2);

        poster.tell(call(3, "ask", json!({ "method": "sampling/createMessage" })));
        poster.tell(json!({ "id": stream.event().unwrap()["id"], "result": { "said": "this" } }));
        let reply = stream.event().unwrap();
        assert_eq!(
            (&reply["id"], &reply["result"]["structuredContent"]["value"]["result"]["said"]),
            (&json!(3), &json!("this"))
        );
    }
}

#[test]
fn an_http_sse_session_is_its_callers_alone_and_ends_with_its_stream() {
    let gateway = Gateway::with_fake(json!({}));
    let (stream, poster) =
        open_stream(&Session { path: "/fake/sse".into(), ..gateway.client("fake", &gateway.key) });
    let body = call_body("hold", json!({}));
    assert_eq!(
        Session { key: gateway.create_key(&["other"]), ..poster.clone() }.post(&body).status,
        404
    );
    assert_eq!(Session { key: "wrong".into(), ..poster.clone() }.post(&body).status, 401);
    assert_eq!(poster.post(&body).status, 202);
    drop(stream);
    gateway.operator().wait_for_line("notifications/cancelled");
    eventually("the session is gone", || poster.post(&body).status == 404);
}

#[test]
fn at_shutdown_an_http_sse_stream_stays_for_its_reply() {
    let mut gateway = Gateway::with_fake(json!({}));
    let (mut stream, poster) =
        open_stream(&Session { path: "/fake/sse".into(), ..gateway.client("fake", &gateway.key) });
    poster.tell(call(1, "tick", json!({ "times": 1, "ms": 1500 })));
    gateway.signal(rustix::process::Signal::TERM);
    assert_eq!(stream.value(), "done");
    assert!(gateway.wait().success());
}

#[test]
fn adapt_serves_http_sse_too() {
    let gateway = Setup::default().adapt(&["node", peer("fake-server.js").to_str().unwrap()]);
    let (mut stream, poster) =
        open_stream(&Session { path: "/sse".into(), ..gateway.client("", &gateway.key) });
    poster.tell(call(1, "echo", json!({ "text": "hi" })));
    assert_has(stream.event().unwrap(), "hi");
}

#[test]
fn each_member_of_a_batch_is_checked_and_answered() {
    let gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let key =
        gateway.create_key(&["a", "--scope", "tools:call:echo", "--scope", "tools:call:tick"]);
    let session = gateway.client("fake", &key).initialize_as("2025-03-26", json!({}));
    let notice = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    let twice = r#"{"jsonrpc":"2.0","id":5,"method":"tools/call","params":{"name":"echo","name":"secret"}}"#;
    let batch = json!([
        call(1, "echo", json!({ "text": "one" })), call(2, "secret", json!({})), notice, [call(3, "secret", json!({}))],
        { "jsonrpc": "2.0", "id": 4, "method": "initialize" }, "TWICE", { "jsonrpc": "2.0", "id": 6, "method": "tools/list" },
    ]);
    let replies = session.post(&batch.to_string().replace(r#""TWICE""#, twice)).reply();
    let outcomes: Vec<_> = replies
        .as_array()
        .unwrap()
        .iter()
        .map(|own| (own["id"].as_u64(), own["result"].is_object()))
        .collect();
    assert_eq!(
        outcomes,
        [
            (Some(1), true),
            (Some(2), false),
            (None, false),
            (Some(4), false),
            (Some(5), false),
            (Some(6), true)
        ]
    );
    assert_eq!(replies[5]["result"]["tools"].as_array().unwrap().len(), 2);
    assert_eq!(gateway.operator().count("secret"), 0);

    assert_eq!(session.post(&json!([notice]).to_string()).status, 202);
    for size in [0, 257] {
        assert_has(
            session.post(&json!(vec![&notice; size]).to_string()).error(400),
            "1 to 256 members",
        );
    }
    let mut streamed = session.post(&format!(
        "[{},{}]",
        call_body("tick", json!({ "times": 1 })),
        call(2, "echo", json!({}))
    ));
    let ids: Vec<_> =
        std::iter::from_fn(|| streamed.event()).map(|event| event["id"].as_u64()).collect();
    assert_eq!(ids, [None, Some(1), Some(2)]);
    assert_has(gateway.operator().post(&json!([notice]).to_string()).error(400), "2025-03-26");
}

#[test]
fn only_a_page_on_an_allowed_origin_may_call_and_read_the_answers() {
    let gateway = Setup::args(&["--allow-origin", "HTTPS://App.test:443/"])
        .start(json!({ "fake": fake(json!({})) }));
    let session = gateway.operator();
    let from = |origin: &str, request: String| {
        session.raw(request.replacen("\r\n", &format!("\r\nOrigin: {origin}\r\n"), 1)).response()
    };
    let preflight = format!(
        "OPTIONS /fake/mcp HTTP/1.1\r\nHost: {}\r\nAccess-Control-Request-Headers: authorization,mcp-param-a\r\n\r\n",
        gateway.address
    );
    let call = session.framed_request("tools/call", json!({ "name": "hold" }));
    let ping = session.framed_request("ping", json!({}));
    let allowed = from("https://app.test", preflight.clone());
    assert_eq!(
        (allowed.status, &*allowed.headers["access-control-allow-headers"]),
        (200, "authorization,mcp-param-a")
    );
    for (request, status) in [
        (ping.clone(), 200),
        (ping.replace("Bearer ", "Bearer x"), 401),
        (session.head("GET") + "\r\n", 200),
    ] {
        let response = from("https://app.test", request);
        assert_eq!(
            (response.status, &*response.headers["access-control-allow-origin"]),
            (status, "https://app.test")
        );
        assert_has(&response.headers["access-control-expose-headers"], "mcp-session-id");
    }
    for (origin, request) in [("https://app.test.evil.test", preflight), ("http://app.test", call)]
    {
        let response = from(origin, request);
        assert_eq!(
            (response.status, response.headers.get("access-control-allow-origin")),
            (403, None)
        );
    }
    assert_has(gateway.run(&["up", "--allow-origin", "*"]).unwrap_err(), "one scheme and host");
}
