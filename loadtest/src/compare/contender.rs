//! Starts each proxy on loopback, in front of the demo server, and stops it again.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;
use toolquay_dataplane::cores;
use toolquay_protocol::Era;

use super::certificate::Certificate;
use super::{Plan, nginx};
use crate::connection::{Connection, Dialer};
use crate::demo::DEMO_COMMAND;
use crate::{Target, usage};

const ANY_PORT: &str = "127.0.0.1:0";
const POLL: Duration = Duration::from_millis(20);
const START_POLLS: usize = 500;
const STALL: Duration = Duration::from_secs(60);
const SERVERS: &str = "servers.json";
/// With these the demo server's list has 16 KB.
const EXTRA_TOOLS: &str = "35";

/// The proxy has one core. The load and the servers behind the proxy share the other.
#[derive(Clone, Copy)]
pub(super) struct Cores {
    pub proxy: usize,
    pub load: usize,
}

impl Cores {
    /// Moves this thread to the load's.
    pub fn take() -> Result<Self> {
        let [proxy, load, ..] = cores::allowed()?[..] else {
            bail!("the benchmark needs two cores")
        };
        cores::pin(None, load)?;
        Ok(Self { proxy, load })
    }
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

    /// The demo server on stdio, with a long list, with limits that are never reached, and by URL.
    pub fn and_its_likes(&self, plan: &Plan) -> Value {
        json!({
            "demo": { "command": plan.toolquay, "args": [DEMO_COMMAND] },
            "long": { "command": plan.toolquay, "args": [DEMO_COMMAND, "--extra-tools", EXTRA_TOOLS] },
            "limited": {
                "command": plan.toolquay,
                "args": [DEMO_COMMAND],
                "rate_limit": { "requests": u32::MAX, "window_seconds": 60 },
                "monthly_quota": u32::MAX,
            },
            "remote": { "url": format!("http://{}/mcp", self.address) },
        })
    }
}

pub(super) struct Contender {
    url: String,
    key: String,
    pub driver: String,
    proxy: Running,
    load_core: usize,
    home: Home,
}

/// A proxy's program, and the folder that holds its files.
struct Home {
    program: PathBuf,
    folder: TempDir,
    /// With one, it speaks TLS.
    certificate: Option<Rc<Certificate>>,
}

impl Home {
    fn new(program: &Path, certificate: Option<&Rc<Certificate>>) -> Result<Self> {
        Ok(Self {
            program: program.to_owned(),
            folder: tempfile::tempdir()?,
            certificate: certificate.cloned(),
        })
    }

    fn toolquay(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).args(["--json", "--data-dir"]).arg(self.folder.path().join("data"));
        command.env_remove("TOOLQUAY_ADMIN_TOKEN");
        command
    }

    fn ask(&self, args: &[&str]) -> Result<Value> {
        let output = self.toolquay(args).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

impl Contender {
    /// With its defaults: a key, a scope for each tool, an instance for the caller, confinement.
    pub async fn toolquay(plan: &Plan<'_>, servers: &Value, cores: Cores) -> Result<Self> {
        Self::toolquay_with(plan, servers, None, cores).await
    }

    pub async fn toolquay_with(
        plan: &Plan<'_>,
        servers: &Value,
        certificate: Option<&Rc<Certificate>>,
        cores: Cores,
    ) -> Result<Self> {
        let home = Home::new(plan.toolquay, certificate)?;
        fs::write(home.folder.path().join(SERVERS), json!({ "mcpServers": servers }).to_string())?;
        let mut contender = Self::up(home, String::new(), cores)?;
        let scopes = ["echo", "repeat", "extra*"].map(|tool| format!("--scope=tools:call:{tool}"));
        let create: Vec<_> =
            ["key", "create", "load"].into_iter().chain(scopes.iter().map(|own| &**own)).collect();
        contender.key = text(&contender.home.ask(&create).context("cannot create a key")?["key"]);
        // Its builds and trials must be over before anything is measured.
        contender.wait_until_idle().await?;
        Ok(contender)
    }

    fn up(home: Home, key: String, cores: Cores) -> Result<Self> {
        let mut up = home.toolquay(&[
            "up",
            "--workers",
            "1",
            "--listen",
            ANY_PORT,
            "--admin-listen",
            ANY_PORT,
        ]);
        up.arg("--config").arg(home.folder.path().join(SERVERS)).stderr(Stdio::null());
        if let Some(own) = &home.certificate {
            up.arg("--tls-cert").arg(own.chain_file()).arg("--tls-key").arg(own.key_file());
        }
        let mut proxy = Running::on_core(&mut up, cores.proxy, cores.load)?;
        let status: Value =
            serde_json::from_str(&proxy.first_line()?).context("the gateway did not start")?;
        let (url, driver) = (text(&status["url"]), text(&status["driver"]));
        Ok(Self { url, key, driver, proxy, load_core: cores.load, home })
    }

    pub async fn admin(&self) -> Result<Connection> {
        let url = text(&self.home.ask(&["status"])?["admin_url"]);
        let token = fs::read_to_string(self.home.folder.path().join("data/admin-token"))?;
        // A stateless client has no handshake.
        let target = Target::new(url + "/", Some(token.trim().into()), Era::Modern);
        let opened = Connection::open(&target, &Rc::new(Dialer::new(&target)?), 1).await?;
        opened.into_iter().next().context("no connection was opened")
    }

    pub fn restart(self, cores: Cores) -> Result<Self> {
        drop(self.proxy);
        Self::up(self.home, self.key, cores)
    }

    /// Returns once each of the gateway's servers has been tried, and has no process.
    pub async fn wait_until_idle(&self) -> Result<()> {
        let (mut least, mut since) = (usize::MAX, Instant::now());
        while since.elapsed() < STALL {
            let status = self.home.ask(&["status"])?;
            let servers = || status["servers"].as_array().into_iter().flatten();
            if let Some(error) = servers().find_map(|server| server["error"].as_str()) {
                bail!("the gateway could not start the demo server: {error}");
            }
            let busy =
                servers().filter(|own| !own["tools"].is_number() || own["instances"] != json!([]));
            match busy.count() {
                0 => return Ok(()),
                count if count < least => (least, since) = (count, Instant::now()),
                _ => {}
            }
            tokio::time::sleep(POLL * u32::try_from(least.min(100))?).await;
        }
        bail!("the gateway's servers did not come to rest")
    }

    /// Forwarding blindly, with no log, over kept-alive connections to the same server's HTTP
    /// front. At `/list` it answers with `list`, from memory.
    pub async fn nginx(
        plan: &Plan<'_>,
        nginx: &Path,
        upstream: &Upstream,
        list: &str,
        certificate: Option<&Rc<Certificate>>,
        cores: Cores,
    ) -> Result<Self> {
        let (home, address) =
            (Home::new(nginx, certificate)?, TcpListener::bind(ANY_PORT)?.local_addr()?);
        let folder = &home.folder;
        let configuration = nginx::configuration(
            address,
            upstream.address,
            plan.connections,
            list,
            home.certificate.as_deref(),
        );
        fs::write(folder.path().join("nginx.conf"), configuration)?;
        let mut command = Command::new(nginx);
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let proxy = Running::on_core(&mut command, cores.proxy, cores.load)
            .context("install nginx, or pass its path as --nginx")?;
        for _ in 0..START_POLLS {
            if TcpStream::connect(address).is_ok() {
                // It gets the same headers as the gateway, and ignores them.
                let scheme = if certificate.is_some() { "https" } else { "http" };
                let (url, key) = (format!("{scheme}://{address}"), "k".repeat(55));
                return Ok(Self {
                    url,
                    key,
                    driver: "epoll".into(),
                    proxy,
                    load_core: cores.load,
                    home,
                });
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("nginx did not start")
    }

    pub fn target(&self, server: &str, era: Era) -> Target {
        let target = Target::new(format!("{}/{server}/mcp", self.url), Some(self.key.clone()), era);
        Target { certificate: self.home.certificate.as_ref().map(|own| own.der.clone()), ..target }
    }

    /// All of the proxy's processes, but not the server that it hosts.
    pub fn processes(&self) -> Vec<Pid> {
        usage::family(Pid::from_child(&self.proxy.0), is_demo)
    }

    pub fn whole_family(&self) -> Vec<Pid> {
        usage::family(Pid::from_child(&self.proxy.0), |_| false)
    }

    /// A hosted server inherits the gateway's core, but belongs on the load's, like nginx's.
    pub fn place_servers(&self) -> Result<()> {
        let servers = usage::family(Pid::from_child(&self.proxy.0), |line| !is_demo(line));
        Ok(servers.into_iter().try_for_each(|server| cores::pin(Some(server), self.load_core))?)
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn is_demo(command_line: &[u8]) -> bool {
    command_line.split(|byte| *byte == 0).nth(1) == Some(DEMO_COMMAND.as_bytes())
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
