//! What `up` and `adapt` share: a data plane on a port, and an orderly end.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use toolquay_config::link::{self, ControlEnd};
use toolquay_config::{HostPolicy, Limits};
use toolquay_controlplane::Error;
use toolquay_dataplane::{Driver, Options};
use url::{Position, Url};

/// Servers inherit the limit, and some loop over every descriptor that it allows.
const MOST_DESCRIPTORS: u64 = 1 << 18;

#[derive(clap::Args)]
pub struct Args {
    /// Where clients connect
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787", value_parser = socket_address)]
    pub listen: SocketAddr,
    /// Servers are also at NAME.<DOMAIN>
    #[arg(long, default_value = "localhost", value_parser = host_name)]
    domain: String,
    /// Another name that clients use for this host; repeatable
    #[arg(long = "allow-host", value_name = "NAME", value_parser = host_name)]
    aliases: Vec<String>,
    /// A web origin whose pages may call the gateway, such as https://app.example.com; repeatable
    #[arg(long = "allow-origin", value_name = "ORIGIN", value_parser = web_origin)]
    origins: Vec<String>,
    /// How long calls in flight get to finish at shutdown
    #[arg(long, value_name = "N", default_value_t = 20)]
    drain_seconds: u32,
    #[command(flatten)]
    pub tls: crate::tls::Args,
    #[command(flatten)]
    limits: LimitArgs,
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

fn host_name(text: &str) -> Result<String> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    ensure!(text.split('.').all(is_label), "expected a host name alone, such as mcp.example.com");
    Ok(text.to_owned())
}

/// As a browser writes it in the `Origin` header.
fn web_origin(text: &str) -> Result<String> {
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
    /// As it is bound.
    pub address: SocketAddr,
    pub url: String,
    pub driver: Driver,
}

impl Args {
    pub fn hosts(&self) -> HostPolicy {
        HostPolicy {
            domain: self.domain.clone(),
            aliases: self.aliases.clone(),
            origins: self.origins.clone(),
        }
    }

    pub fn start_data_plane(&self, workers: NonZeroUsize) -> Result<Serving> {
        raise_descriptor_limit();
        let (listener, address) = bind(self.listen, "--listen")?;
        let given = &self.limits;
        let limits = Limits {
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
        let (link, data_end) = link::in_process();
        let certificates = self.tls.certificates()?;
        let scheme = if certificates.is_some() { "https" } else { "http" };
        let options = Options { workers, hosts: self.hosts(), limits, certificates };
        let driver = toolquay_dataplane::start(listener, &options, data_end)
            .context("cannot start the data plane")?;
        if let Driver::Epoll(reason) = &driver {
            tracing::warn!("io_uring is refused here, so the data plane runs on epoll: {reason}");
        }
        let (url, address) =
            (format!("{scheme}://{address}"), SocketAddr::new(self.listen.ip(), address.port()));
        Ok(Serving { link, address, url, driver })
    }

    /// Drains and stops every server. A second signal stops the wait, and the shims do the rest.
    pub async fn shut_down<F: Future<Output = Result<(), Error>>>(
        &self,
        stop: impl FnOnce(Duration) -> F,
        signals: &mut StopSignals,
    ) -> Result<()> {
        tracing::info!("shutting down; calls in flight have up to {} s", self.drain_seconds);
        tokio::select! {
            stopped = stop(Duration::from_secs(self.drain_seconds.into())) => Ok(stopped?),
            () = signals.next() => Ok(()),
        }
    }
}

/// Also returns the address at which this host reaches the listener.
pub fn bind(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address} (see {flag})"))?;
    let mut bound = listener.local_addr()?;
    if !bound.ip().is_loopback() {
        tracing::warn!(
            "{bound} is open to other hosts and is not encrypted; put a TLS proxy in front of it"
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

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
