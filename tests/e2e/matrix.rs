//! Every official client against servers of each era and transport, with no setting.

use std::process::Command;

use serde_json::json;

use crate::support::{Fixture, Gateway, peer};

/// Each client's program, its arguments, and the URL's last segment.
const CLIENTS: [(&str, &[&str], &str); 7] = [
    ("node", &["matrix.js", "v2"], "mcp"),
    ("node", &["matrix.js", "v1"], "mcp"),
    ("node", &["matrix.js", "sse"], "sse"),
    ("node", &["matrix.js", "v1-stdio"], "mcp"),
    ("node", &["matrix.js", "v2-stdio"], "mcp"),
    (".venv1/bin/python", &["matrix.py"], "mcp"),
    (".venv/bin/python", &["matrix.py"], "mcp"),
];

fn every_client_works(era: &str, front: &str) {
    let fixture = Fixture::new(era, front);
    let gateway = Gateway::start(json!({ "fixture": fixture.entry }));
    // One key, so that legacy clients find the process that a stateless one woke.
    let key = gateway.create_key(&["client"]);
    let mut failures = Vec::new();
    for (program, args, door) in CLIENTS {
        let output = Command::new(if program == "node" { program.into() } else { peer(program) })
            .current_dir(peer(""))
            .args(args)
            .arg(format!("http://{}/fixture/{door}", gateway.address))
            .env("KEY", &key)
            .env("TOOLQUAY", env!("CARGO_BIN_EXE_toolquay"))
            .output()
            .unwrap();
        if output.stdout != b"ok\n" || !output.stderr.is_empty() {
            failures
                .push(format!("{program} {args:?}: {}", String::from_utf8_lossy(&output.stderr)));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn legacy_stdio_server() {
    every_client_works("legacy", "stdio");
}

#[test]
fn legacy_http_server() {
    every_client_works("legacy", "http");
}

#[test]
fn legacy_sse_server() {
    every_client_works("legacy", "sse");
}

#[test]
fn modern_stdio_server() {
    every_client_works("modern", "stdio");
}

#[test]
fn modern_http_server() {
    every_client_works("modern", "http");
}

#[test]
fn stdio_server_of_both_eras() {
    every_client_works("dual", "stdio");
}
