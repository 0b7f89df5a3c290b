//! The official clients, given only a URL, with the consent page in Chromium.

use std::process::Command;

use serde_json::json;

use crate::support::{Gateway, Setup, peer};
use crate::tls::authority::Secure;

/// What the TypeScript client prints: the scopes of its token, and of the refreshed one.
const USUAL_SCOPES: [&str; 2] = ["tools:call resources:read prompts:get"; 2];

/// The client's lines of output.
fn run(gateway: &Gateway, client: &mut Command, trailing: &[&str]) -> Vec<String> {
    let output = client
        .arg(format!("{}/fake/mcp", gateway.welcome["url"].as_str().unwrap()))
        .args(trailing)
        .env("KEY", gateway.create_key(&["person"]))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

fn typescript(major: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(peer("oauth/client.js")).arg(major);
    command
}

fn python(venv: &str) {
    let mut command = Command::new(peer(venv).join("bin/python"));
    command.arg(peer("oauth/client.py")).env("PYTHONPATH", peer(""));
    assert_eq!(run(&Gateway::with_fake(json!({})), &mut command, &[]), ["héllo"]);
}

#[test]
fn typescript_client_1() {
    assert_eq!(run(&Gateway::with_fake(json!({})), &mut typescript("1"), &[]), USUAL_SCOPES);
}

#[test]
fn typescript_client_2_over_tls() {
    let Secure { gateway, authority } = Secure::start(Setup::default());
    let mut client = typescript("2");
    client.env("NODE_EXTRA_CA_CERTS", authority.file());
    assert_eq!(run(&gateway, &mut client, &[]), USUAL_SCOPES);
}

#[test]
fn typescript_client_2_steps_up() {
    let scopes = run(&Gateway::with_fake(json!({})), &mut typescript("2"), &["tools:call:echo"]);
    assert_eq!(scopes[0], "tools:call:echo");
    assert_eq!(scopes.len(), 3, "{scopes:?}");
}

#[test]
fn python_client_1() {
    python(".venv1");
}

#[test]
fn python_client_2() {
    python(".venv");
}
