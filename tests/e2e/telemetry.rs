//! Metrics, usage, traces and the gateway's own log.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Each sample as Prometheus's own Python client reads it, with its name and labels sorted.
fn samples(gateway: &Gateway) -> Value {
    let token = fs::read_to_string(gateway.data_dir().join("metrics-token")).unwrap();
    let scraper = Api { token: token.trim().into(), ..gateway.api() };
    assert_eq!(scraper.send("GET /v1/keys", "", &Value::Null).status, 401);
    let parse = "import json, sys
from prometheus_client.openmetrics.parser import text_string_to_metric_families as read
print(json.dumps({' '.join([s.name, *(v for _, v in sorted(s.labels.items()))]): s.value
                  for family in read(open(sys.argv[1]).read()) for s in family.samples}))";
    let page = gateway.home.path().join("metrics");
    fs::write(&page, scraper.metrics()).unwrap();
    let output =
        Command::new(peer(".venv/bin/python")).args(["-c", parse]).arg(page).output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn metrics_and_usage_count_each_call_by_its_tool_and_outcome() {
    let mut gateway = Gateway::with_fake(json!({}));
    let (ada, bob) =
        (gateway.caller(&["ada"]), gateway.caller(&["bob", "--scope", "tools:call:echo"]));
    [&ada, &ada, &bob].into_iter().for_each(Session::assert_works);
    ada.call("refuse", json!({ "code": -1 }));
    ada.call("verbatim", json!({ "result": r#"{"content":[],"isError":true}"# }));
    ada.call("a\"b\\c", json!({}));
    bob.call("secret", json!({}));
    gateway.client("fake", "nobody").hello(json!({}));

    let samples = samples(&gateway);
    for (name, value) in [
        ("requests_total tools/call ok fake echo", 3),
        ("requests_total tools/call error fake refuse", 1),
        ("requests_total tools/call tool_error fake verbatim", 1),
        ("requests_total tools/call error fake a\"b\\c", 1),
        ("requests_total initialize ok fake", 2),
        ("request_duration_seconds_bucket +Inf tools/call fake echo", 3),
        ("denials_total scope fake", 1),
        ("denials_total credentials ", 1),
        ("keys", 3),
    ] {
        assert_eq!(
            samples[format!("toolquay_{name}")].as_f64(),
            Some(value.into()),
            "{name}: {samples:#}"
        );
    }

    gateway.run(&["key", "revoke", "ada"]).unwrap();
    gateway.restart(Signal::TERM);
    let usage = gateway.json(&["usage", "--key", "ada"]);
    let row = |row: &Value| json!([row["tool"], row["calls"], row["errors"]]);
    let rows: Value = usage.as_array().unwrap().iter().map(row).collect();
    assert_eq!(
        rows,
        json!([["a\"b\\c", 1, 1], ["echo", 2, 0], ["refuse", 1, 1], ["verbatim", 1, 1]])
    );
    assert_eq!(gateway.json(&["usage", "--month", "2001-01"]), json!([]));
    let next = gateway.api().get("/v1/usage?limit=4")["next"].take();
    let last = gateway.api().get(&format!("/v1/usage?after={}", next.as_str().unwrap()));
    assert_eq!(last["items"].as_array().unwrap().len(), 1);
}

#[test]
fn made_up_tool_names_neither_grow_the_metrics_nor_crowd_out_real_tools() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    (0..300).for_each(|n| drop(session.call(&format!("made-up-{n}"), json!({}))));
    gateway.json(&["usage"]);
    eventually("a real tool has its label", || {
        session.assert_works();
        samples(&gateway)["toolquay_requests_total tools/call ok fake echo"].is_number()
    });
    let usage = gateway.json(&["usage"]);
    let rows = usage.as_array().unwrap();
    assert!(rows.len() <= 34, "{usage}");
    assert_eq!(rows.iter().map(|row| row["errors"].as_u64().unwrap()).sum::<u64>(), 300);
}

#[test]
fn a_listed_tools_first_call_is_its_own_however_long_it_takes() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    session.list("tools/list", "name");
    (0..40).for_each(|n| drop(session.call(&format!("made-up-{n}"), json!({}))));
    gateway.json(&["usage"]);
    let _held = session.raw(session.framed(&call_body("hold", json!({ "text": "slow" }))));
    session.wait_for_line("slow");
    let usage = gateway.json(&["usage"]);
    let row = usage.as_array().unwrap().iter().find(|row| row["tool"] == "hold");
    assert!(row.is_some_and(|row| row["calls"] == 1), "{usage}");
}

#[test]
fn spans_follow_traceparent_and_servers_are_told_of_them() {
    let collector = Remote::start(Command::new(peer(".venv/bin/python")).arg(peer("collector.py")));
    let env = vec![("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url.clone().leak())];
    let mut gateway = Setup { env, ..Setup::default() }.start(json!({ "fake": fake(json!({})) }));
    let parent =
        |digit: &str, flags| format!("00-{}-{}-{flags}", digit.repeat(32), digit.repeat(16));
    let plain = gateway.operator();
    let with = |header: String| Session {
        headers: format!("traceparent: {header}\r\ntracestate: a=b\r\n"),
        ..plain.clone()
    };
    with(parent("1", "01")).assert_works();
    let in_meta = json!({ "name": "refuse", "arguments": { "code": -1 }, "_meta": { "traceparent": parent("2", "01") } });
    with(parent("3", "01")).request("tools/call", in_meta);
    with(parent("4", "00")).call("secret", json!({}));
    with("nonsense".into()).about();
    let received = plain.received();
    gateway.signal(Signal::TERM);
    gateway.wait();

    let address = collector.url.replace("http://", "");
    let spans = Connection::open(&address).send("GET / HTTP/1.0\r\n\r\n").response().reply();
    let span = |name: &str| {
        spans.as_array().unwrap().iter().find(|own| own["name"] == format!("tools/call {name}"))
    };
    for (tool, digit, error) in [("echo", "1", Value::Null), ("refuse", "2", json!("error"))] {
        let span = span(tool).unwrap();
        assert_eq!([&span["trace"], &span["parent"]], [&digit.repeat(32), &digit.repeat(16)]);
        assert_eq!(
            [&span["service.name"], &span["toolquay.server"], &span["gen_ai.tool.name"]],
            ["toolquay", "fake", tool]
        );
        assert_eq!(span["error.type"], error);
        assert_has(
            &received,
            &format!("00-{}-{}-01", digit.repeat(32), span["id"].as_str().unwrap()),
        );
    }
    assert_has(&received, r#""tracestate":"a=b""#);
    assert!(span("secret").is_none() && received.contains(&"4".repeat(32)));
    assert_eq!(span("about").unwrap()["parent"], "");
}

#[test]
fn the_log_can_be_json_and_holds_no_secret() {
    let setup = Setup::args(&["--log-format", "json", "--log-level", "debug"]);
    let gateway =
        setup.start(json!({ "fake": fake(json!({ "env": { "TOKEN": "hush-hush-hush" } })) }));
    let session = gateway.caller(&["k"]);
    session.call("two\nlines", json!({ "text": "an argument" }));
    gateway.api().send("POST /v1/keys", "", &json!({ "name": 5 }));
    session.call("die", json!({ "status": 9 }));
    eventually("the exit is logged", || gateway.stderr().contains("status 9"));
    let log = gateway.stderr();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let has = |wanted: Value| {
        lines
            .iter()
            .any(|line| wanted.as_object().unwrap().iter().all(|(key, own)| line[key] == *own))
    };
    assert!(
        has(json!({ "level": "INFO", "method": "POST", "path": "/v1/keys", "status": 201 })),
        "{log}"
    );
    assert!(
        has(json!({ "level": "DEBUG", "server": "fake", "tool": "die", "outcome": "error" })),
        "{log}"
    );
    assert!(has(json!({ "path": "/v1/keys", "status": 400 })), "{log}");
    assert!(has(json!({ "level": "WARN", "server": "fake" })), "{log}");
    assert!(
        [&session.key[12..], "hush-hush", "an argument"].iter().all(|secret| !log.contains(secret))
    );
}

#[test]
fn a_failed_start_is_logged_as_json_too() {
    let home = tempfile::tempdir().unwrap();
    let mut up = toolquay(home.path());
    up.args(["up", "--log-format", "json", "--config", "/absent.json"]);
    let output =
        up.args(["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]).output().unwrap();
    let line: Value = serde_json::from_slice(&output.stderr).unwrap();
    assert!(!output.status.success() && line["level"] == "ERROR");
    assert_has(&line["message"], "absent.json");
}
