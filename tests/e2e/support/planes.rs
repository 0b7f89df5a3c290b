//! A data plane in a process of its own.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal};
use serde_json::json;
use tempfile::TempDir;

use super::gateway::{address_in, launch};
use super::{Gateway, Session, eventually, toolquay};

pub struct DataPlane {
    child: Child,
    pub address: String,
    command: Command,
    pub data_dir: PathBuf,
    home: TempDir,
}

impl Gateway {
    /// One that shares the data folder.
    pub fn local_plane(&self) -> DataPlane {
        DataPlane::start(self, None)
    }

    /// One that has only the join token, as if on another machine.
    pub fn distant_plane(&self) -> DataPlane {
        DataPlane::start(self, Some(self.run(&["join-token"]).unwrap()))
    }

    pub fn wait_for_planes(&self, count: usize) {
        eventually("the data planes have joined", || {
            let planes = self.api().get("/v1/dataplanes")["items"].take();
            planes.as_array().unwrap().iter().filter(|own| own["snapshot"].is_number()).count()
                == count
        });
    }
}

impl DataPlane {
    fn start(gateway: &Gateway, token: Option<String>) -> Self {
        let home = tempfile::tempdir().unwrap();
        let data_dir = if token.is_some() { home.path().join("data") } else { gateway.data_dir() };
        let mut command = Self::command(gateway, &home);
        command
            .arg("--data-dir")
            .arg(&data_dir)
            .envs(token.map(|own| ("TOOLQUAY_JOIN_TOKEN", own)));
        let (child, welcome) = launch(&mut command, home.path());
        Self { child, address: address_in(&welcome), command, data_dir, home }
    }

    pub fn command(gateway: &Gateway, home: &TempDir) -> Command {
        let mut command = toolquay(home.path());
        command.args(["dataplane", "--json", "--workers", "2", "--listen", "127.0.0.1:0"]);
        command.args(["--controlplane", gateway.welcome["admin_url"].as_str().unwrap()]);
        command
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// It comes back on another port, to which `sessions` are pointed.
    pub fn restart(&mut self, signal: Signal, sessions: &mut [&mut Session]) {
        self.signal(signal);
        self.child.wait().unwrap();
        let welcome;
        (self.child, welcome) = launch(&mut self.command, self.home.path());
        self.address = address_in(&welcome);
        sessions.iter_mut().for_each(|session| session.address = self.address.clone());
    }

    pub fn client(&self, server: &str, key: &str) -> Session {
        Session::new(&self.address, &format!("/{server}/mcp"), key)
    }

    #[track_caller]
    pub fn session(&self, server: &str, key: &str) -> Session {
        self.client(server, key).initialize(json!({}))
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.home.path().join("stderr")).unwrap()
    }
}

impl Drop for DataPlane {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the data plane's stderr:\n{}", self.stderr());
        } else {
            assert!(!self.stderr().contains("panicked"), "{}", self.stderr());
        }
    }
}
