//! `toolquay connect`. The matrix runs the official clients through it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Gateway, assert_has, call_body, eventually, toolquay};

const HELLO: &str =
    r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}"#;

fn connect(gateway: &Gateway, key: &str) -> Child {
    let mut command = toolquay(gateway.home.path());
    command
        .args(["connect", &format!("http://{}/fake/mcp", gateway.address)])
        .env("TOOLQUAY_KEY", key);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

/// All that it says to `input`, by id.
fn converse(mut child: Child, input: &str) -> Vec<Value> {
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut replies: Vec<Value> =
        lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    assert!(child.wait().unwrap().success());
    replies.sort_by_key(|reply| reply["id"].as_u64());
    replies
}

#[test]
fn it_answers_all_that_came_before_its_input_ended_and_then_ends_the_session() {
    let gateway = Gateway::with_fake(json!({ "isolation": "session" }));
    let input =
        format!("\u{feff}{HELLO}\r\n\nnot JSON\n{}", call_body("echo", json!({ "text": "é" })));
    let replies = converse(connect(&gateway, &gateway.key), &input);
    assert_eq!((replies.len(), &replies[0]["error"]["code"]), (3, &json!(-32700)));
    assert_eq!(replies[2]["result"]["structuredContent"]["value"], "é");
    gateway.wait_until_idle("fake");
}

#[test]
fn a_wrong_key_is_an_error_for_the_client() {
    let gateway = Gateway::with_fake(json!({}));
    assert_has(&converse(connect(&gateway, "wrong"), HELLO)[0]["error"], "the key is unknown");
    assert_has(gateway.run(&["connect", "localhost:1/mcp"]).unwrap_err(), "must start with http");
}

#[test]
fn a_stateless_clients_cancellation_reaches_the_server() {
    let gateway = Gateway::with_fake(json!({}));
    let (mut child, watcher) = (connect(&gateway, &gateway.key), gateway.operator());
    let request = watcher
        .clone()
        .stateless(json!({}))
        .framed_request("tools/call", json!({ "name": "hold" }));
    writeln!(child.stdin.as_mut().unwrap(), "{}", request.lines().last().unwrap()).unwrap();
    eventually("the server has the call", || watcher.about()["held"] == 1);
    let cancel = r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#;
    writeln!(child.stdin.as_mut().unwrap(), "{cancel}").unwrap();
    watcher.wait_for_line("notifications/cancelled");
    assert_eq!(converse(child, ""), [] as [Value; 0]);
}

#[test]
fn a_signal_or_a_closed_stdout_ends_the_session() {
    let gateway = Gateway::with_fake(json!({ "isolation": "session" }));
    for is_signalled in [true, false] {
        let mut child = connect(&gateway, &gateway.key);
        let mut stdin = child.stdin.take().unwrap();
        writeln!(stdin, "{HELLO}\n{}", call_body("hold", json!({}))).unwrap();
        assert_eq!(BufReader::new(child.stdout.as_mut().unwrap()).lines().take(2).count(), 2);
        if is_signalled {
            kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        } else {
            child.stdout = None;
            writeln!(stdin, "{}", call_body("echo", json!({}))).unwrap();
        }
        assert!(child.wait().unwrap().success());
        gateway.wait_until_idle("fake");
    }
}
