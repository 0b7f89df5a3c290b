//! Servers that run beside the gateway, and are reached by URL.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::peer;

pub struct Remote {
    child: Child,
    pub url: String,
}

impl Remote {
    pub fn fake() -> Self {
        Self::start(Command::new("node").arg(peer("fake-remote.js")))
    }

    /// `command` prints its URL first.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        assert!(url.starts_with("http"), "the server did not start");
        Self { child, url: url.trim().to_owned() }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A server on an official SDK.
pub struct Fixture {
    /// Its entry in the configuration.
    pub entry: Value,
    _remote: Option<Remote>,
}

impl Fixture {
    /// `era` is `legacy`, `modern` or `dual`, and `front` is `stdio`, `http` or `sse`.
    pub fn new(era: &str, front: &str) -> Self {
        if front == "stdio" {
            let entry = json!({ "command": "node", "args": [peer("fixture/main.js"), era, front] });
            return Self { entry, _remote: None };
        }
        let remote = Remote::start(&mut Self::command(era, front));
        Self { entry: json!({ "url": remote.url }), _remote: Some(remote) }
    }

    pub fn command(era: &str, front: &str) -> Command {
        let mut command = Command::new("node");
        command.arg(peer("fixture/main.js")).args([era, front]);
        command
    }
}
