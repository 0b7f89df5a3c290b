//! The official clients, against real servers.

use std::process::Command;

use serde_json::json;

use crate::support::{Refuse, Setup, assert_has, peer};

fn drive(setup: Setup, client: &mut Command) -> crate::support::Gateway {
    let everything = peer("node_modules/.bin/mcp-server-everything");
    let gateway = setup.start(json!({
        "everything": { "command": everything },
        "everything-per-session": { "command": everything, "isolation": "session" },
        "time": { "command": peer(".venv/bin/mcp-server-time") },
    }));
    let output = client
        .arg(format!("http://{}", gateway.address))
        .env("KEY", gateway.create_key(&["full"]))
        .env("LIMITED_KEY", gateway.create_key(&["limited", "--scope", "tools:call:echo"]))
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"ok\n", "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "the client has nothing to warn of");
    gateway
}

fn typescript(major: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(peer("client.js")).arg(major);
    command
}

#[test]
fn typescript_client_1() {
    drive(Setup::default(), &mut typescript("1"));
}

#[test]
fn typescript_client_2() {
    drive(Setup::default(), &mut typescript("2"));
}

#[test]
fn python_client() {
    drive(Setup::default(), Command::new(peer(".venv/bin/python")).arg(peer("client.py")));
}

#[test]
fn where_io_uring_is_refused_it_runs_on_epoll_and_says_so() {
    let gateway = drive(Setup::refusing(&[Refuse::IoUring]), &mut typescript("1"));
    assert_eq!(gateway.json(&["status"])["driver"], "epoll");
    assert_has(gateway.stderr(), "io_uring is refused");
}
