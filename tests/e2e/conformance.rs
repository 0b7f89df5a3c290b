//! The official conformance suite, through the gateway.

use std::collections::BTreeMap;
use std::process::Command;

use serde::Deserialize;
use serde_json::json;

use crate::support::{Fixture, Gateway, peer};

const LEGACY: (&str, usize) = ("2025-11-25", 30);
const MODERN: (&str, usize) = ("2026-07-28", 37);

/// What no gateway can make of a legacy server's requests.
const NEEDS_A_MODERN_SERVER: [&str; 2] = [
    // It wants the key `user_name`, and a legacy request has no key.
    "input-required-result-basic-elicitation",
    // It wants three questions in one result, and they come one at a time.
    "input-required-result-multiple-input-requests",
];

/// Each scenario's failures.
#[derive(Deserialize)]
struct Report {
    scored: BTreeMap<String, Vec<String>>,
    unscored: BTreeMap<String, Vec<String>>,
}

fn conforms((revision, scenarios): (&str, usize), era: &str, front: &str, cannot_apply: &[&str]) {
    let mut fixture = Fixture::new(era, front);
    // The suite sends no key, and a legacy process that strangers share is asked no questions.
    fixture.entry["auth"] = "none".into();
    if era == "legacy" {
        fixture.entry["isolation"] = "session".into();
    }
    let gateway = Gateway::start(json!({ "fixture": fixture.entry }));
    // The suite allows a call 600 ms, which is too little to start a process as well.
    if revision == MODERN.0 {
        let client = gateway.client("fixture", "").stateless(json!({ "elicitation": {} }));
        client.result("tools/list", json!({}));
    }
    let output = Command::new("node")
        .arg(peer("conformance.js"))
        .args([&format!("http://{}/fixture/mcp", gateway.address), revision])
        .output()
        .unwrap();
    let report: Report = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));

    assert_eq!(report.scored.len(), scenarios);
    let headers = ["http-header-validation", "http-custom-header-server-validation"];
    let headers = headers
        .iter()
        .filter(|_| revision == MODERN.0)
        .map(|name| (*name, &report.unscored[*name]));
    let all = report.scored.iter().map(|(name, failures)| (name.as_str(), failures)).chain(headers);
    let failed: BTreeMap<_, _> = all
        .filter(|(name, failures)| !failures.is_empty() && !cannot_apply.contains(name))
        .collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn legacy_suite_on_a_legacy_stdio_server() {
    conforms(LEGACY, "legacy", "stdio", &[]);
}

#[test]
fn legacy_suite_on_a_legacy_http_server() {
    conforms(LEGACY, "legacy", "http", &[]);
}

#[test]
fn legacy_suite_on_a_legacy_sse_server() {
    conforms(LEGACY, "legacy", "sse", &[]);
}

#[test]
fn legacy_suite_on_a_modern_stdio_server() {
    conforms(LEGACY, "modern", "stdio", &[]);
}

#[test]
fn legacy_suite_on_a_modern_http_server() {
    conforms(LEGACY, "modern", "http", &[]);
}

#[test]
fn modern_suite_on_a_modern_stdio_server() {
    conforms(MODERN, "modern", "stdio", &[]);
}

#[test]
fn modern_suite_on_a_modern_http_server() {
    conforms(MODERN, "modern", "http", &[]);
}

#[test]
fn modern_suite_on_a_legacy_stdio_server() {
    conforms(MODERN, "legacy", "stdio", &NEEDS_A_MODERN_SERVER);
}

#[test]
fn modern_suite_on_a_legacy_http_server() {
    conforms(MODERN, "legacy", "http", &NEEDS_A_MODERN_SERVER);
}
