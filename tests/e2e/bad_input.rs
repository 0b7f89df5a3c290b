//! HTTP at its edges, and clients that are broken or slow.

use std::io::Write;
use std::time::Duration;

use serde_json::json;

use crate::support::{Gateway, Setup, assert_has, call_body, eventually, fake};

fn with_limits(args: &[&'static str]) -> Gateway {
    Setup::args(args).start(json!({ "fake": fake(json!({})) }))
}

fn echo(text: &str) -> String {
    call_body("echo", json!({ "text": text }))
}

#[test]
fn malformed_or_ambiguous_http_is_refused_and_the_connection_closed() {
    let gateway = with_limits(&["--max-request-bytes", "100000"]);
    let session = gateway.operator();
    let post = |rest: &str| format!("{}{rest}", session.head("POST"));
    let chunked = |body: &str| post(&format!("Transfer-Encoding: chunked\r\n\r\n{body}"));
    for (request, status, cause) in [
        ("\x16\x03\x01 hello".to_owned(), 400, "malformed HTTP"),
        (post("Content-Length: 2\r\nContent-Length: 2\r\n\r\n{}"), 400, "two Content-Length"),
        (post("Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n{}"), 400, "both"),
        (post("Content-Length: +2\r\n\r\n{}"), 400, "not a valid number"),
        (post("Content-Length: 99999999999999999999999\r\n\r\n"), 400, "not a valid number"),
        (post("Content-Length : 2\r\n\r\n{}"), 400, "malformed HTTP"),
        (post("Transfer-Encoding: gzip, chunked\r\n\r\n"), 400, "Transfer-Encoding"),
        (post("Content-Length: 100001\r\nExpect: 100-continue\r\n\r\n"), 413, "100000 bytes"),
        (
            post(&format!("Content-Length: 9000000\r\n\r\n{}", "x".repeat(9_000_000))),
            413,
            "100000 bytes",
        ),
        (post(&format!("X: {}\r\n\r\n", "x".repeat(70_000))), 431, "65536 bytes"),
        (chunked("zz\r\n"), 400, "hexadecimal"),
        (chunked("1\r\nab\r\n"), 400, "longer than its size"),
        (chunked("2\n{}\n0\n\n"), 400, "CRLF"),
        (chunked("ffffffffffffffff\r\n"), 413, "100000 bytes"),
    ] {
        let mut response = session.raw(request).response();
        assert_has(response.error(status), cause);
        assert_eq!(response.connection.rest(), b"");
    }
    session.assert_works();
}

#[test]
fn a_bad_body_is_refused_and_the_connection_goes_on() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    let nested =
        |depth| echo("x").replace(r#""x""#, &format!("{}{}", "[".repeat(depth), "]".repeat(depth)));
    let mut connection = gateway.connect();
    for (request, status, cause) in [
        (session.framed(""), 400, "malformed JSON"),
        (session.framed(r#"{"jsonrpc":"2.0","#), 400, "malformed JSON"),
        (session.framed(r#"{"id":1,"method":"ping"}"#), 400, "`jsonrpc`"),
        (session.framed(r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#), 400, "`id`"),
        (session.framed(r#"{"jsonrpc":"2.0","id":1,"ID":2,"method":"ping"}"#), 400, "`ID`"),
        (session.framed(r#"{"jsonrpc":"2.0","id":1,"method":"tools/call"}"#), 200, "`params.name`"),
        (session.framed(&nested(126)), 400, "deeper than the limit of 128"),
        (session.framed(&nested(1_000_000)), 400, "deeper than the limit of 128"),
        (session.framed("{}").replace("application/json\r", "text/plain\r"), 415, "Content-Type"),
        (session.framed("{}").replace("POST", "PUT"), 405, "POST"),
        (
            session.framed(&echo("x")).replace("Accept", "MCP-Protocol-Version: 1999\r\nAccept"),
            400,
            "2025-11-25",
        ),
    ] {
        let mut response = connection.send(request).response();
        assert_has(response.error(status), cause);
        connection = response.connection;
    }
    assert_has(connection.send(session.framed(&nested(125))).response().body, &"[".repeat(125));
}

#[test]
fn chunked_bodies_expect_and_pipelining_work() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    let body = echo("in pieces");
    let chunks: String = body
        .as_bytes()
        .chunks(7)
        .map(|piece| format!("{:X};x=y\r\n{}\r\n", piece.len(), str::from_utf8(piece).unwrap()))
        .collect();
    let chunked = format!(
        "{}Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\nTrailer: 1\r\n\r\n",
        session.head("POST")
    );
    let (slow, large) = (call_body("tick", json!({ "times": 1, "ms": 100 })), "y".repeat(300_000));
    let pipeline = [
        session.framed(&slow),
        chunked,
        "\r\n".into(),
        session.framed(&echo(&large)),
        session.framed(&echo("last")),
    ];
    let mut connection = session.raw(pipeline.concat());
    for expected in ["done", "in pieces", &large, "last"] {
        let mut response = connection.response();
        assert!(response.value() == expected);
        connection = response.connection;
    }

    let head = format!(
        "{}Expect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        session.head("POST"),
        body.len()
    );
    let interim = connection.send(head).response();
    assert_eq!(interim.status, 100);
    let mut response = interim.connection.send(&body).response();
    assert_eq!(response.value(), "in pieces");

    let bytewise = session
        .framed(&body)
        .bytes()
        .fold(response.connection, |connection, byte| connection.send([byte]));
    assert_eq!(bytewise.response().value(), "in pieces");
}

#[test]
fn http_1_0_gets_a_stream_that_ends_by_closing() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    let request = session
        .framed(&call_body("tick", json!({ "times": 1, "ms": 1 })))
        .replace("HTTP/1.1", "HTTP/1.0");
    let events = String::from_utf8(session.raw(request).response().connection.rest()).unwrap();
    assert!(events.starts_with("event: message\ndata: {") && events.contains("done"), "{events}");
}

#[test]
fn a_client_that_sends_slowly_is_timed_out_however_steadily_it_drips() {
    let gateway = with_limits(&["--client-timeout-seconds", "2"]);
    let session = gateway.operator();
    for start in [
        "POST /fake/mcp HTTP/1.1\r\nX: ".to_owned(),
        session.head("POST") + "Content-Length: 10000\r\n\r\n",
    ] {
        let connection = session.raw(start);
        let mut drip = connection.0.get_ref().try_clone().unwrap();
        std::thread::spawn(move || {
            while drip.write_all(b"x").is_ok() {
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        session.assert_works();
        assert_has(connection.response().error(408), "too slowly");
    }
    assert_eq!(gateway.connect().rest(), b"", "a silent connection is closed");
}

#[test]
fn a_client_that_reads_slowly_fails_alone() {
    let gateway = with_limits(&["--client-timeout-seconds", "2"]);
    let session = gateway.operator();
    let flooded = session.call("flood", json!({ "times": 600 }));
    let stalled = session.raw(session.framed(&call_body("large", json!({ "bytes": 40_000_000 }))));
    session.wait_for_line("40000000");
    std::thread::sleep(Duration::from_secs(5));
    session.assert_works();
    assert!(!String::from_utf8_lossy(&flooded.connection.rest()).contains("flooded"));
    assert!(stalled.rest().len() < 40_000_000);
}

#[test]
fn silent_connections_give_way_at_the_connection_limit() {
    let gateway = with_limits(&["--max-connections", "4"]);
    let session = gateway.operator();
    let _silent: Vec<_> = (0..40).map(|_| session.raw("POST /fake")).collect();
    session.assert_works();
}

#[test]
fn large_messages_are_refused_when_the_buffers_are_full_and_small_ones_still_work() {
    let gateway = with_limits(&["--max-buffer-bytes", "500000"]);
    let session = gateway.operator();
    assert_has(session.post(&echo(&"x".repeat(900_000))).error(503), "--max-buffer-bytes");
    assert_has(session.call("large", json!({ "bytes": 900_000 })).error(503), "--max-buffer-bytes");
    for _ in 0..6 {
        assert!(
            session.value("echo", json!({ "text": "x".repeat(400_000) })).is_string(),
            "what was held is given back"
        );
    }
}

#[test]
fn what_comes_late_for_one_request_never_answers_the_next_on_its_connection() {
    let gateway = with_limits(&["--max-buffer-bytes", "100000"]);
    let (first, second) = (gateway.caller(&["first"]), gateway.caller(&["second"]));
    let mut refused = first.call("hold", json!({ "text": "the first's", "logBytes": 500_000 }));
    assert_has(refused.error(503), "--max-buffer-bytes");
    assert_eq!(refused.reply()["error"]["data"]["mayHaveRun"], true);

    let body = echo("the second's");
    let head = format!(
        "{}Expect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        second.head("POST"),
        body.len()
    );
    let waiting = refused.connection.send(head).response().connection;
    first.value("release", json!({}));
    first.assert_works();
    assert_eq!(waiting.send(body).response().value(), "the second's");
}

#[test]
fn the_connection_limit_holds_against_busy_clients_but_not_for_those_that_have_left() {
    let gateway = with_limits(&["--max-connections", "2"]);
    let session = gateway.operator();
    let calls: Vec<_> = (0..12).map(|_| session.call("hold", json!({}))).collect();
    assert_eq!(calls.iter().filter(|call| call.status == 200).count(), 4, "two on each worker");
    drop(calls);
    eventually("there is room again", || session.call("echo", json!({})).status == 200);
}

#[test]
fn a_client_that_closes_its_sending_side_still_gets_its_reply() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    let connection =
        session.raw(session.framed(&call_body("tick", json!({ "times": 2, "ms": 700 }))));
    connection.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(connection.response().value(), "done");
}

#[test]
fn at_the_connection_limit_old_idle_connections_go_before_new_ones() {
    let gateway = with_limits(&["--max-connections", "8"]);
    let session = gateway.operator();
    let _idle: Vec<_> = (0..16)
        .map(|_| gateway.connect().send("GET /healthz HTTP/1.1\r\n\r\n").response())
        .collect();
    // Age is told in ticks of a quarter of a second.
    std::thread::sleep(Duration::from_secs(1));
    for newcomer in [(); 8].map(|()| gateway.connect()) {
        assert_eq!(newcomer.send(session.framed(&echo("in"))).response().value(), "in");
    }
}
