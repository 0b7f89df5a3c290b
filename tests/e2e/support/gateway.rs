//! Runs the real binary in a folder of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Connection, Session, eventually, fake};

const BINARY: &str = env!("CARGO_BIN_EXE_toolquay");

/// What the kernel is made to refuse, by a seccomp filter like a container's.
#[derive(Clone, Copy)]
pub enum Refuse {
    IoUring,
    Namespaces,
    Landlock,
}

#[derive(Clone, Default)]
pub struct Setup {
    pub args: Vec<&'static str>,
    pub env: Vec<(&'static str, &'static str)>,
    pub refuse: Vec<Refuse>,
    /// It runs `controlplane` in place of `up`, and keeps its admin port through restarts.
    pub is_split: bool,
    pub admin_address: Option<String>,
    /// A process in whose mount namespace it runs, and the folder there that holds its data.
    pub disk: Option<(u32, PathBuf)>,
}

pub struct Gateway {
    child: Child,
    /// The gateway's home folder, which holds its configuration and its data folder.
    pub home: TempDir,
    pub address: String,
    pub welcome: Value,
    /// The operator's.
    pub key: String,
    setup: Setup,
}

/// The binary, with `home` as its account's home folder.
pub fn toolquay(home: &Path) -> Command {
    at_home(Command::new(BINARY), home)
}

fn at_home(mut command: Command, home: &Path) -> Command {
    command.env("HOME", home).stdin(Stdio::null());
    for name in [
        "XDG_DATA_HOME",
        "TOOLQUAY_DATA_DIR",
        "TOOLQUAY_KEY",
        "TOOLQUAY_ADMIN_TOKEN",
        "OTEL_EXPORTER_OTLP_ENDPOINT",
    ] {
        command.env_remove(name);
    }
    command
}

impl Setup {
    pub fn args(args: &[&'static str]) -> Self {
        Self { args: args.to_vec(), ..Self::default() }
    }

    pub fn refusing(refuse: &[Refuse]) -> Self {
        Self { refuse: refuse.to_vec(), ..Self::default() }
    }

    pub fn start(self, servers: Value) -> Gateway {
        self.start_in(tempfile::tempdir().unwrap(), servers)
    }

    pub fn start_in(mut self, home: TempDir, servers: Value) -> Gateway {
        fs::write(home.path().join("mcp.json"), json!({ "mcpServers": servers }).to_string())
            .unwrap();
        let (child, welcome) = self.up(home.path());
        let admin_address = welcome["admin_url"].as_str().unwrap().replace("http://", "");
        self.admin_address = self.is_split.then_some(admin_address);
        let key_file = self.seen_from_here(welcome["key_file"].as_str().unwrap().as_ref());
        let key = fs::read_to_string(key_file).unwrap().trim().to_owned();
        Gateway { child, home, address: address_in(&welcome), welcome, key, setup: self }
    }

    fn seen_from_here(&self, path: &Path) -> PathBuf {
        let root = self.disk.as_ref().map(|(pid, _)| format!("/proc/{pid}/root"));
        format!("{}{}", root.unwrap_or_default(), path.display()).into()
    }

    pub fn adapt(self, command: &[&str]) -> Gateway {
        let home = tempfile::tempdir().unwrap();
        let (child, welcome) =
            self.spawn(toolquay(home.path()).arg("adapt").args(&self.args), home.path(), command);
        let key = welcome["key"].as_str().unwrap_or_default().to_owned();
        Gateway { child, home, address: address_in(&welcome), welcome, key, setup: self }
    }

    fn up(&self, home: &Path) -> (Child, Value) {
        let mut command = toolquay(home);
        if let Some((pid, folder)) = &self.disk {
            command = at_home(Command::new("nsenter"), home);
            command.args(["-U", "-m", "--preserve-credentials", "-t", &pid.to_string(), BINARY]);
            command.arg("--data-dir").arg(folder.join("data"));
        }
        // Connections go to the workers in turn, so calls take both the local and the crossing path.
        command.args(if self.is_split { &["controlplane"][..] } else { &["up", "--workers", "2"] });
        // No other test's socket takes a port on the second address while this one is free.
        let first = if self.is_split { "127.0.0.2:0" } else { "127.0.0.1:0" };
        command.args(["--admin-listen", self.admin_address.as_deref().unwrap_or(first)]);
        command.arg("--config").arg(home.join("mcp.json"));
        self.spawn(command.args(&self.args), home, &[])
    }

    #[expect(unsafe_code)]
    fn spawn(&self, command: &mut Command, home: &Path, trailing: &[&str]) -> (Child, Value) {
        command
            .args(if self.is_split { &[][..] } else { &["--listen", "127.0.0.1:0"] })
            .args(["--json", "--"])
            .args(trailing)
            .envs(self.env.iter().copied());
        if !self.refuse.is_empty() {
            let filter = refusal_filter(&self.refuse);
            // SAFETY: the closure makes two system calls and allocates nothing.
            unsafe {
                command.pre_exec(move || {
                    seccompiler::apply_filter(&filter).map_err(|_| std::io::ErrorKind::Other.into())
                })
            };
        }
        launch(command, home)
    }
}

/// Returns once it has printed its welcome.
pub(super) fn launch(command: &mut Command, home: &Path) -> (Child, Value) {
    let stderr = home.join("stderr");
    let mut child =
        command.stdout(Stdio::piped()).stderr(File::create(&stderr).unwrap()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let welcome = serde_json::from_str(&line)
        .unwrap_or_else(|_| panic!("{}", fs::read_to_string(stderr).unwrap()));
    (child, welcome)
}

fn refusal_filter(refused: &[Refuse]) -> BpfProgram {
    let call = |refuse: &Refuse| match refuse {
        Refuse::IoUring => libc::SYS_io_uring_setup,
        Refuse::Namespaces => libc::SYS_unshare,
        Refuse::Landlock => libc::SYS_landlock_create_ruleset,
    };
    let rules: BTreeMap<_, _> = refused.iter().map(|refuse| (call(refuse), Vec::new())).collect();
    let deny = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        deny,
        std::env::consts::ARCH.try_into().unwrap(),
    );
    filter.unwrap().try_into().unwrap()
}

pub(super) fn address_in(welcome: &Value) -> String {
    welcome["url"].as_str().unwrap().split('/').nth(2).unwrap().to_owned()
}

impl Gateway {
    pub fn start(servers: Value) -> Self {
        Setup::default().start(servers)
    }

    /// Serves the fake server as `fake`.
    pub fn with_fake(options: Value) -> Self {
        Self::start(json!({ "fake": fake(options) }))
    }

    pub fn config(&self) -> PathBuf {
        self.home.path().join("mcp.json")
    }

    pub fn data_dir(&self) -> PathBuf {
        let usual = || self.home.path().join(".local/share/toolquay");
        let on_disk = self.setup.disk.as_ref().map(|(_, folder)| folder.join("data"));
        self.setup.seen_from_here(&on_disk.unwrap_or_else(usual))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    pub fn restart(&mut self, signal: Signal) {
        self.signal(signal);
        self.wait();
        self.start_again();
    }

    pub fn start_again(&mut self) {
        (self.child, self.welcome) = self.setup.up(self.home.path());
        self.address = address_in(&self.welcome);
    }

    /// Saves the file as editors do, by renaming a new one into place.
    pub fn save_config(&self, text: &str) {
        let draft = self.data_dir().join("draft");
        fs::write(&draft, text).unwrap();
        fs::rename(draft, self.config()).unwrap();
    }

    pub fn reload(&self, servers: Value) {
        let reloads = || self.stderr().matches("read again").count();
        let before = reloads();
        self.save_config(&json!({ "mcpServers": servers }).to_string());
        self.signal(Signal::HUP);
        eventually("the file is read again", || reloads() > before);
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.home.path().join("stderr")).unwrap()
    }

    /// Runs a command, and returns its stdout or, if it fails, its stderr.
    pub fn run(&self, args: &[&str]) -> Result<String, String> {
        let output = toolquay(self.home.path()).args(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[args, &["--json"]].concat()).unwrap()).unwrap()
    }

    /// `args` follow `key create`.
    #[track_caller]
    pub fn create_key(&self, args: &[&str]) -> String {
        self.json(&[&["key", "create"], args].concat())["key"].as_str().unwrap().to_owned()
    }

    pub fn status(&self, server: &str) -> Value {
        let status = self.json(&["status"]);
        status["servers"]
            .as_array()
            .unwrap()
            .iter()
            .find(|own| own["name"] == server)
            .cloned()
            .unwrap_or_default()
    }

    pub fn wait_until_idle(&self, server: &str) {
        eventually("the server is tried and has no instance", || {
            let status = self.status(server);
            status["tools"].is_number() && status["instances"] == json!([])
        });
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.address)
    }

    /// A client that has not shaken hands.
    pub fn client(&self, server: &str, key: &str) -> Session {
        let path = if server.is_empty() { "/mcp".to_owned() } else { format!("/{server}/mcp") };
        Session::new(&self.address, &path, key)
    }

    #[track_caller]
    pub fn session(&self, server: &str, key: &str) -> Session {
        self.client(server, key).initialize(json!({}))
    }

    /// The operator's session with `fake`.
    #[track_caller]
    pub fn operator(&self) -> Session {
        self.session("fake", &self.key)
    }

    /// The session with `fake` of a new key; `args` follow `key create`.
    #[track_caller]
    pub fn caller(&self, args: &[&str]) -> Session {
        self.session("fake", &self.create_key(args))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let stderr = self.stderr();
        if std::thread::panicking() {
            eprintln!("the gateway's stderr:\n{stderr}");
        } else {
            assert!(!stderr.contains("panicked"), "{stderr}");
        }
    }
}
