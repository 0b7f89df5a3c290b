//! What the commands that serve share: a data plane on a port, and an orderly end.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use ipnet::IpNet;
use rustix::process::{Resource, Rlimit};
use rustls::server::ResolvesServerCert;
use tokio::signal::unix::{Signal, SignalKind, signal};
use toolquay_config::link::{self, ControlEnd};
use toolquay_config::{HostPolicy, Limits, Proxies};
use toolquay_dataplane::{Driver, Options};
use url::{Position, Url};

use crate::tls;
use crate::traces::Traces;

/// Servers inherit the limit, and some loop over every descriptor that it allows.
const MOST_DESCRIPTORS: u64 = 1 << 18;
const MAX_WORKERS: usize = 1024;
const DEFAULT_ADDRESS: &str = "127.0.0.1:8787";

#[derive(clap::Args)]
pub struct Args {
    /// Where clients connect
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = socket_address)]
    listen: SocketAddr,
    #[command(flatten)]
    names: Names,
    /// A web origin whose pages may call the gateway, such as https://app.example.com; repeatable
    #[arg(long = "allow-origin", value_name = "ORIGIN", value_parser = web_origin)]
    origins: Vec<String>,
    /// An address or range whose forwarding headers are believed; repeatable
    #[arg(long = "trusted-proxy", value_name = "RANGE", value_parser = address_range)]
    proxies: Vec<IpNet>,
    /// The header in which those proxies name the client
    #[arg(long, value_name = "NAME", default_value = "x-forwarded-for", value_parser = ["x-forwarded-for", "forwarded"])]
    proxy_header: String,
    /// How long calls in flight get to finish at shutdown
    #[arg(long, value_name = "N", default_value_t = 20)]
    drain_seconds: u32,
    #[command(flatten)]
    tls: tls::Args,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
pub struct Names {
    /// Servers are also at NAME.<DOMAIN>
    #[arg(long, default_value = "localhost", value_parser = host_name)]
    domain: String,
    /// Another name that clients use for this host; repeatable
    #[arg(long = "allow-host", value_name = "NAME", value_parser = host_name)]
    aliases: Vec<String>,
}

#[derive(clap::Args)]
pub struct Workers {
    /// Data plane threads [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,
}

#[derive(clap::Args)]
struct LimitArgs {
    /// The largest request body
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = Limits::DEFAULT.request_bytes, value_parser = positive())]
    max_request_bytes: usize,
    /// The largest message from a server
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = Limits::DEFAULT.message_bytes, value_parser = positive())]
    max_message_bytes: usize,
    /// The most bytes of headers in a request
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = Limits::DEFAULT.header_bytes, value_parser = positive())]
    max_header_bytes: usize,
    /// The deepest nesting of JSON in a request
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = Limits::DEFAULT.json_depth, value_parser = positive())]
    max_json_depth: usize,
    /// The most connections to each worker
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = Limits::DEFAULT.connections, value_parser = positive())]
    max_connections: usize,
    /// The most that each worker holds of large requests and unsent replies
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = Limits::DEFAULT.buffer_bytes, value_parser = positive())]
    max_buffer_bytes: usize,
    /// The most that each worker caches of lists and resources
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = Limits::DEFAULT.cache_bytes, value_parser = positive())]
    max_cache_bytes: usize,
    /// How long a client may take over its headers, or stall in a body or a reply
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = Limits::DEFAULT.client_timeout.as_secs(), value_parser = clap::value_parser!(u64).range(1..=86_400))]
    client_timeout_seconds: u64,
    /// How long a session may go with no request and no stream
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = Limits::DEFAULT.session_lifetime.as_secs(), value_parser = clap::value_parser!(u64).range(1..=365 * 86_400))]
    session_seconds: u64,
}

fn positive() -> RangedU64ValueParser<usize> {
    (1..u64::from(u32::MAX)).into()
}

pub fn socket_address(text: &str) -> Result<SocketAddr> {
    let numeric =
        text.strip_prefix("localhost:").map_or(text.to_owned(), |port| format!("127.0.0.1:{port}"));
    numeric.parse().ok().context("expected an IP address and a port, such as 127.0.0.1:8787")
}

fn address_range(text: &str) -> Result<IpNet> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.ok().context("expected an address or a range, such as 10.0.0.0/8")
}

fn host_name(text: &str) -> Result<String> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    ensure!(text.split('.').all(is_label), "expected a host name alone, such as mcp.example.com");
    Ok(text.to_owned())
}

/// As a browser writes it in the `Origin` header.
pub fn web_origin(text: &str) -> Result<String> {
    let is_origin = |url: &Url| {
        matches!(&url[Position::AfterPort..], "" | "/")
            && url.username().is_empty()
            && url.host_str().is_some_and(|host| !host.contains('*'))
    };
    let url = Url::parse(text).ok().filter(is_origin);
    let url =
        url.context("expected one scheme and host with no path, such as https://app.example.com")?;
    Ok(url[..Position::AfterPort].to_owned())
}

/// A data plane that is waiting for its first snapshot.
pub struct Serving {
    pub link: ControlEnd,
    /// As it is bound. `None` if it only tries servers.
    pub address: Option<SocketAddr>,
    pub url: String,
    pub workers: NonZeroUsize,
    pub driver: Driver,
    pub hosts: HostPolicy,
    pub certificates: Option<Arc<dyn ResolvesServerCert>>,
    pub key_files: Vec<PathBuf>,
    pub drain_limit: Duration,
    /// To be kept until the end.
    pub traces: Option<Traces>,
}

impl Serving {
    /// For a control plane, which verifies deploys whether or not a data plane has joined.
    pub fn for_trials(names: &Names, tls: &tls::Args) -> Result<Self> {
        Self::start(None, options(NonZeroUsize::MIN, names, tls)?, tls)
    }

    fn start(listen: Option<SocketAddr>, options: Options, tls: &tls::Args) -> Result<Self> {
        raise_descriptor_limit();
        let is_encrypted = options.certificates.is_some();
        let bound = listen.map(|address| bind(address, "--listen", is_encrypted));
        let (listener, reached_at) = bound.transpose()?.unzip();
        let (link, data_end) = link::in_process();
        let driver = toolquay_dataplane::start(listener, &options, data_end)
            .context("cannot start the data plane")?;
        if let Driver::Epoll(reason) = &driver {
            tracing::warn!("io_uring is refused here, so the data plane runs on epoll: {reason}");
        }
        let scheme = if is_encrypted { "https" } else { "http" };
        let Options { workers, hosts, certificates, .. } = options;
        Ok(Self {
            link,
            address: listen
                .zip(reached_at)
                .map(|(asked, own)| SocketAddr::new(asked.ip(), own.port())),
            url: format!(
                "{scheme}://{}",
                reached_at.map_or(DEFAULT_ADDRESS.into(), |own| own.to_string())
            ),
            workers,
            driver,
            hosts,
            certificates,
            key_files: tls.key_files(),
            drain_limit: Duration::ZERO,
            traces: None,
        })
    }
}

fn options(workers: NonZeroUsize, names: &Names, tls: &tls::Args) -> Result<Options> {
    let (domain, aliases) = (names.domain.clone(), names.aliases.clone());
    let hosts = HostPolicy { domain, aliases, origins: Vec::new() };
    Ok(Options {
        certificates: tls.certificates()?,
        ..Options::new(workers, hosts, Limits::DEFAULT)
    })
}

impl Workers {
    pub fn count(&self) -> Result<NonZeroUsize> {
        let count = self.workers.map_or_else(std::thread::available_parallelism, Ok)?;
        ensure!(count.get() <= MAX_WORKERS, "--workers can be at most {MAX_WORKERS}");
        Ok(count)
    }
}

impl Args {
    pub fn start_data_plane(&self, workers: NonZeroUsize) -> Result<Serving> {
        let mut options = options(workers, &self.names, &self.tls)?;
        options.hosts.origins = self.origins.clone();
        let write_forwarded = self.proxy_header == "forwarded";
        options.proxies = Proxies { trusted: self.proxies.clone(), write_forwarded };
        let traces = Traces::start()?;
        options.tracer = traces.as_ref().map(Traces::tracer);
        let given = &self.limits;
        options.limits = Limits {
            request_bytes: given.max_request_bytes,
            message_bytes: given.max_message_bytes,
            header_bytes: given.max_header_bytes,
            json_depth: given.max_json_depth,
            connections: given.max_connections,
            buffer_bytes: given.max_buffer_bytes,
            cache_bytes: given.max_cache_bytes,
            client_timeout: Duration::from_secs(given.client_timeout_seconds),
            session_lifetime: Duration::from_secs(given.session_seconds),
        };
        let drain_limit = Duration::from_secs(self.drain_seconds.into());
        Ok(Serving {
            drain_limit,
            traces,
            ..Serving::start(Some(self.listen), options, &self.tls)?
        })
    }
}

/// Also returns the address at which this host reaches the listener.
pub fn bind(
    address: SocketAddr,
    flag: &str,
    is_encrypted: bool,
) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address} (see {flag})"))?;
    let mut bound = listener.local_addr()?;
    if !bound.ip().is_loopback() && !is_encrypted {
        tracing::warn!(
            "{bound} is open to other hosts and is not encrypted; see --tls-cert, or put a TLS proxy in front of it"
        );
    }
    if bound.ip().is_unspecified() {
        bound.set_ip(if bound.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    Ok((listener, bound))
}

pub fn raise_descriptor_limit() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(MOST_DESCRIPTORS);
    if limit.current.is_some_and(|current| current < wanted) {
        // At the old limit the gateway works, with fewer connections.
        let _ =
            rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// SIGTERM and Ctrl-C.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Waits for `stop`. A second signal stops the wait, and the shims do the rest.
    pub async fn shut_down<E: Into<anyhow::Error>>(
        &mut self,
        limit: Duration,
        stop: impl Future<Output = Result<(), E>>,
    ) -> Result<()> {
        tracing::info!("shutting down; calls in flight have up to {} s", limit.as_secs());
        tokio::select! {
            stopped = stop => stopped.map_err(Into::into),
            () = self.next() => Ok(()),
        }
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
