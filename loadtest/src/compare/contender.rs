//! Starts each proxy on loopback, in front of the demo server, and stops it again.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;
use toolquay_dataplane::cores;
use toolquay_protocol::Era;

use super::Plan;
use crate::demo::DEMO_COMMAND;
use crate::{Target, usage};

const ANY_PORT: &str = "127.0.0.1:0";
const POLL: Duration = Duration::from_millis(20);
const START_POLLS: usize = 500;
/// With these the demo server's list has 16 KB.
const EXTRA_TOOLS: &str = "35";
/// nginx reads no longer word in its configuration.
const NGINX_WORD_BYTES: usize = 4000;

/// The proxy has one core. The load and the servers behind the proxy share the other.
#[derive(Clone, Copy)]
pub(super) struct Cores {
    pub proxy: usize,
    pub load: usize,
}

/// The demo server's HTTP front.
pub(super) struct Upstream {
    address: SocketAddr,
    _process: Running,
}

impl Upstream {
    pub fn start(plan: &Plan, cores: Cores) -> Result<Self> {
        let mut command = Command::new(plan.toolquay);
        let mut process =
            Running::on_core(command.args([DEMO_COMMAND, "--http"]), cores.load, cores.load)?;
        Ok(Self { address: process.first_line()?.trim().parse()?, _process: process })
    }
}

pub(super) struct Contender {
    url: String,
    key: String,
    proxy: Running,
    load_core: usize,
    _folder: TempDir,
}

impl Contender {
    /// With its defaults: a key, a scope for each tool, an instance for the caller, confinement.
    /// Also returns its driver.
    pub async fn toolquay(
        plan: &Plan<'_>,
        upstream: &Upstream,
        cores: Cores,
    ) -> Result<(Self, String)> {
        let folder = tempfile::tempdir()?;
        let (config, data) = (folder.path().join("servers.json"), folder.path().join("data"));
        let servers = json!({
            "demo": { "command": plan.toolquay, "args": [DEMO_COMMAND] },
            "long": { "command": plan.toolquay, "args": [DEMO_COMMAND, "--extra-tools", EXTRA_TOOLS] },
            "remote": { "url": format!("http://{}/mcp", upstream.address) },
        });
        fs::write(&config, json!({ "mcpServers": servers }).to_string())?;
        let command = |args: &[&str]| {
            let mut command = Command::new(plan.toolquay);
            command
                .args(args)
                .arg("--json")
                .arg("--data-dir")
                .arg(&data)
                .env_remove("TOOLQUAY_ADMIN_TOKEN");
            command
        };
        let mut up =
            command(&["up", "--workers", "1", "--listen", ANY_PORT, "--admin-listen", ANY_PORT]);
        let mut proxy = Running::on_core(
            up.arg("--config").arg(&config).stderr(Stdio::null()),
            cores.proxy,
            cores.load,
        )?;
        let status: Value =
            serde_json::from_str(&proxy.first_line()?).context("the gateway did not start")?;

        let scopes = ["echo", "repeat", "extra*"].map(|tool| format!("--scope=tools:call:{tool}"));
        let created = command(&["key", "create", "load"]).args(scopes).output()?;
        ensure!(
            created.status.success(),
            "cannot create a key: {}",
            String::from_utf8_lossy(&created.stderr)
        );
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let key = text(&serde_json::from_slice::<Value>(&created.stdout)?["key"]);

        // Its trials of the servers must be over before anything is measured.
        for _ in 0..START_POLLS {
            let now: Value = serde_json::from_slice(&command(&["status"]).output()?.stdout)?;
            let mut servers = now["servers"].as_array().into_iter().flatten();
            if servers.all(|server| server["tools"].is_number() && server["instances"] == json!([]))
            {
                let contender = Self {
                    url: text(&status["url"]),
                    key,
                    proxy,
                    load_core: cores.load,
                    _folder: folder,
                };
                return Ok((contender, text(&status["driver"])));
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("the gateway could not start the demo server")
    }

    /// Forwarding blindly, with no log, over kept-alive connections to the same server's HTTP
    /// front. At `/list` it answers with `list`, from memory.
    pub async fn nginx(
        plan: &Plan<'_>,
        upstream: &Upstream,
        list: &str,
        cores: Cores,
    ) -> Result<Self> {
        let (folder, address) = (tempfile::tempdir()?, TcpListener::bind(ANY_PORT)?.local_addr()?);
        let configuration = nginx_configuration(address, upstream.address, plan.connections, list);
        fs::write(folder.path().join("nginx.conf"), configuration)?;
        let mut command = Command::new(plan.nginx);
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let proxy = Running::on_core(&mut command, cores.proxy, cores.load)
            .context("install nginx, or pass its path as --nginx")?;
        for _ in 0..START_POLLS {
            if TcpStream::connect(address).is_ok() {
                // It gets the same headers as the gateway, and ignores them.
                let (url, key) = (format!("http://{address}"), "k".repeat(55));
                return Ok(Self { url, key, proxy, load_core: cores.load, _folder: folder });
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("nginx did not start")
    }

    pub fn target(&self, server: &str, era: Era) -> Target {
        Target::new(format!("{}/{server}/mcp", self.url), Some(self.key.clone()), era)
    }

    /// All of the proxy's processes, but not the server that it hosts.
    pub fn processes(&self) -> Vec<Pid> {
        usage::family(Pid::from_child(&self.proxy.0), is_demo)
    }

    /// A hosted server inherits the gateway's core, but belongs on the load's, like nginx's.
    pub fn place_servers(&self) -> Result<()> {
        let servers = usage::family(Pid::from_child(&self.proxy.0), |line| !is_demo(line));
        Ok(servers.into_iter().try_for_each(|server| cores::pin(Some(server), self.load_core))?)
    }
}

fn is_demo(command_line: &[u8]) -> bool {
    command_line.split(|byte| *byte == 0).nth(1) == Some(DEMO_COMMAND.as_bytes())
}

fn nginx_configuration(
    address: SocketAddr,
    upstream: SocketAddr,
    connections: usize,
    list: &str,
) -> String {
    let pieces = list.as_bytes().chunks(NGINX_WORD_BYTES).map(String::from_utf8_lossy).enumerate();
    let (names, constants): (String, String) = pieces
        .map(|(index, piece)| {
            (format!("$list{index}"), format!("map '' $list{index} {{ default '{piece}'; }}"))
        })
        .unzip();
    let descriptors = 2 * connections + 1024;
    // As root, some builds look up a default group that Debian does not have.
    let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
    format!(
        "{user} daemon off; master_process off; pid nginx.pid; error_log stderr error;
        events {{ worker_connections {descriptors}; }}
        http {{
            access_log off;
            keepalive_requests 1000000000;
            client_max_body_size 16m; client_body_buffer_size 16m; proxy_max_temp_file_size 0;
            client_body_temp_path body; proxy_temp_path proxy;
            fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
            {constants}
            upstream demo {{ server {upstream}; keepalive {connections}; keepalive_requests 1000000000; }}
            server {{
                listen {address} backlog=4096;
                location = /list {{ default_type application/json; return 200 {names}; }}
                location / {{ proxy_pass http://demo; proxy_http_version 1.1; proxy_set_header Connection \"\"; }}
            }}
        }}"
    )
}

/// A child that is stopped when this is dropped.
struct Running(Child);

impl Running {
    /// A child inherits the core of the thread that starts it, which then goes back to `own_core`.
    fn on_core(command: &mut Command, core: usize, own_core: usize) -> Result<Self> {
        cores::pin(None, core)?;
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        cores::pin(None, own_core)?;
        child.map(Self).with_context(|| format!("cannot run {}", command.get_program().display()))
    }

    fn first_line(&mut self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().context("stdout is not piped")?)
            .read_line(&mut line)?;
        Ok(line)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}
