//! `toolquay connect`: a data plane with one remote server, and stdio as its one client.

use std::io::{self, Read, Write};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use toolquay_config::link::{self, LogLine};
use toolquay_config::{
    Auth, Change, Edit, HostPolicy, Limits, Policy, Remote, Route, ServerName, Settings,
    random_bytes,
};
use toolquay_controlplane::printable;
use toolquay_dataplane::{Input, Options};
use toolquay_protocol::{Code, RpcError, render};
use toolquay_stdio_adapter::shim::URL_ON_STDIN;
use toolquay_stdio_adapter::{Line, Lines};

/// The client and the server have timeouts of their own.
const TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const LAST_WRITES: Duration = Duration::from_secs(10);
const QUEUED_MESSAGES: usize = 16;
const READ_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// A Streamable HTTP or HTTP+SSE endpoint, such as https://mcp.example.com/notes/mcp
    url: String,
    /// Sent as a bearer token. The variable keeps it out of the list of processes
    #[arg(long, env = "TOOLQUAY_KEY", hide_env_values = true)]
    key: Option<String>,
    /// Another header to send; repeatable
    #[arg(long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// What errors call the server
    #[arg(long, default_value = "remote", hide = true)]
    name: ServerName,
}

pub fn run(mut args: Args) -> Result<()> {
    let is_bridge = args.url == URL_ON_STDIN;
    if is_bridge {
        // A server may end before it has listened.
        let mut lines = io::stdin().lines();
        let Some((url, key)) = lines.next().zip(lines.next()) else { return Ok(()) };
        (args.url, args.key) = (url?, Some(key?));
    }
    let snapshot = args.snapshot(is_bridge)?;
    // Some clients hand over pipes that do not block.
    for stream in [io::stdin().as_fd(), io::stdout().as_fd()] {
        rustix::io::ioctl_fionbio(stream, false)?;
    }
    let limits = Limits { request_bytes: Limits::DEFAULT.message_bytes, ..Limits::DEFAULT };
    let hosts = HostPolicy { domain: String::new(), aliases: Vec::new(), origins: Vec::new() };
    let options = Options::new(NonZeroUsize::MIN, hosts, limits);
    let (control, data) = link::in_process();
    drop(control.reports);
    thread::spawn(move || {
        for LogLine { text, .. } in control.logs {
            let _ = writeln!(io::stderr(), "{}", printable(&text));
        }
    });
    let ((to_server, input), (output, to_client)) =
        (flume::bounded(QUEUED_MESSAGES), flume::bounded::<Vec<u8>>(QUEUED_MESSAGES));
    let (refusals, on_signal, on_failure) = (output.clone(), to_server.clone(), to_server.clone());
    thread::spawn(move || {
        read_lines(limits.request_bytes, &to_server, &refusals);
        to_server.send(Input::End)
    });
    // A bridge ends in silence, so that its callers hear from the gateway how the server ended.
    if !is_bridge {
        let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
        thread::spawn(move || signals.forever().try_for_each(|_| on_signal.send(Input::Stop)));
    }
    let (finished, outcome) = flume::bounded(1);
    thread::spawn(move || {
        // An empty batch says that all has been sent.
        let mut batches = to_client.into_iter().take_while(|lines| !lines.is_empty());
        let _ = finished.send(batches.try_for_each(|lines| io::stdout().write_all(&lines)));
        drop(batches);
        on_failure.send(Input::Stop)
    });
    toolquay_dataplane::serve_one_client(&snapshot, options, &data, (input, output.clone()))?;
    let _ = output.send_timeout(Vec::new(), LAST_WRITES);
    match outcome.recv_timeout(LAST_WRITES) {
        Ok(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("nothing is reading stdout")?.context("cannot write to stdout"),
    }
}

impl Args {
    fn snapshot(self, is_bridge: bool) -> Result<Change> {
        let header = |text: &String| {
            text.split_once(':').map(|(name, value)| (name.trim().to_owned(), value.to_owned()))
        };
        let headers: Option<Vec<_>> = self.headers.iter().map(header).collect();
        let mut headers = headers.context("a --header must be written as `NAME: VALUE`")?;
        let has_own = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let key = self.key.filter(|key| !has_own && !key.trim().is_empty());
        headers
            .extend(key.map(|key| ("authorization".to_owned(), format!("Bearer {}", key.trim()))));
        let mut remote = Remote::new(&self.url, headers, false).map_err(|cause| anyhow!(cause))?;
        remote.is_supervised = is_bridge;
        let policy = Policy {
            auth: Auth::None,
            timeout: TIMEOUT,
            idle: None,
            cache: Duration::ZERO,
            ..Policy::for_remote()
        };
        let default_server = Some(self.name.clone());
        let settings = Settings { secret: random_bytes(), default_server, ..Settings::default() };
        let route = Route::fixed(self.name, policy, Some(remote));
        let edits = vec![Edit::Settings(settings), Edit::Route(route.into())];
        Ok(Change { version: 1, is_whole: true, edits })
    }
}

/// Returns at the end of stdin.
fn read_lines(
    limit: usize,
    to_server: &flume::Sender<Input>,
    to_client: &flume::Sender<Vec<u8>>,
) -> Option<()> {
    let (mut lines, mut piece) = (Lines::new(READ_BYTES, limit), vec![0; READ_BYTES]);
    loop {
        let size = io::stdin().read(&mut piece).unwrap_or_else(|error| {
            let _ = writeln!(io::stderr(), "cannot read stdin: {error}");
            0
        });
        let mut buffer = lines.lend();
        buffer.extend_from_slice(&piece[..size]);
        lines.filled(buffer);
        if size == 0 {
            lines.finish();
        }
        while let Some(line) = lines.next_line() {
            match line {
                Line::Whole(blank) if blank.trim_ascii().is_empty() => {}
                Line::Whole(line) => to_server.send(Input::Line(line.into_owned())).ok()?,
                Line::TooLong(outline) => {
                    let error = RpcError::new(
                        Code::InvalidRequest,
                        format!("the message is over the limit of {limit} bytes"),
                    );
                    let reply =
                        [render::error(outline.request_id().as_ref(), &error), b"\n".to_vec()]
                            .concat();
                    to_client.send(reply).ok()?;
                }
            }
        }
        if size == 0 {
            return None;
        }
    }
}
