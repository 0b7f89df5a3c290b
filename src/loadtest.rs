//! `toolquay loadtest`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use serde_json::{Map, Value};
use toolquay_loadtest::compare::hosting::{self, Hosting};
use toolquay_loadtest::compare::scale::{self, Scale, Size};
use toolquay_loadtest::compare::{self, Comparison, Plan, Rivalry, Round, Scenario};
use toolquay_loadtest::{Load, Outcome, Target, Workload};

use toolquay_protocol::Era;

use crate::cli::Common;
use crate::output::{label, show, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Call one tool at a URL as fast as it answers
    Run {
        /// A Streamable HTTP endpoint, such as http://127.0.0.1:8787/demo/mcp
        url: String,
        #[arg(long, env = "TOOLQUAY_KEY", hide_env_values = true)]
        key: Option<String>,
        /// The tool to call [default: the demo server's `echo`, whose text is checked too]
        #[arg(long, conflicts_with = "request_bytes")]
        tool: Option<String>,
        /// Its arguments, as a JSON object
        #[arg(long, requires = "tool", value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
        arguments: Option<Map<String, Value>>,
        /// Speak 2026-07-28, with no handshake or session
        #[arg(long)]
        stateless: bool,
        /// Speak HTTP/2: by ALPN to an https URL, and by prior knowledge to an http one
        #[arg(long)]
        http2: bool,
        #[command(flatten)]
        sharing: Sharing,
        #[command(flatten)]
        shape: Shape,
    },
    /// Run Toolquay and nginx in turn on loopback, and print their CPU per call
    Compare {
        /// The nginx binary [default: in /usr/sbin, or on PATH]
        #[arg(long, value_name = "FILE")]
        nginx: Option<PathBuf>,
        #[arg(long, value_name = "N", default_value_t = 7, value_parser = within(1, 1000))]
        rounds: usize,
        /// What to compare; repeatable
        #[arg(long = "scenario", value_name = "NAME", value_parser = scenario(), default_values = SCENARIOS.map(|(name, _)| name))]
        scenarios: Vec<Scenario>,
        /// How many streams of events to open, to measure the memory of each
        #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = within(1, 16_000))]
        idle_streams: usize,
        #[command(flatten)]
        sharing: Sharing,
        #[command(flatten)]
        shape: Shape,
    },
    /// Measure what waking, the sandbox and sleeping servers cost
    Hosting {
        #[arg(long, value_name = "N", default_value_t = 7, value_parser = within(1, 1000))]
        rounds: usize,
        /// How many sleeping servers to deploy
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = within(1, 10_000))]
        servers: usize,
        #[command(flatten)]
        shape: Shape,
    },
    /// Measure a call and a revocation among many servers and keys
    Scale {
        #[arg(long, value_name = "N", default_value_t = 7, value_parser = within(1, 1000))]
        rounds: usize,
        #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = within(2, 100_000))]
        servers: usize,
        #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = within(2, 1_000_000))]
        keys: usize,
        #[command(flatten)]
        shape: Shape,
    },
}

#[derive(clap::Args)]
struct Shape {
    /// Each has its own session
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = within(1, 50_000))]
    connections: usize,
    /// How long a run, or each turn, lasts
    #[arg(long, default_value = "3s", value_parser = duration)]
    duration: Duration,
    /// The size of each `echo` request's body
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = within(128, 16 << 20))]
    request_bytes: usize,
}

#[derive(clap::Args)]
struct Sharing {
    /// In HTTP/2, how many of the --connections are streams of one socket
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = within(1, 100))]
    streams: usize,
}

const SCENARIOS: [(&str, Scenario); 7] = [
    ("stdio", Scenario::Stdio),
    ("modern", Scenario::Modern),
    ("remote", Scenario::Remote),
    ("list", Scenario::List),
    ("limits", Scenario::Limits),
    ("tls", Scenario::Tls),
    ("http2", Scenario::Http2),
];

fn scenario() -> impl TypedValueParser<Value = Scenario> {
    let find =
        |given: String| SCENARIOS.iter().find(|(name, _)| *name == given).map(|(_, own)| *own);
    PossibleValuesParser::new(SCENARIOS.map(|(name, _)| name))
        .try_map(move |given| find(given).ok_or("unknown"))
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

fn duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(
        (Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&duration),
        "expected 10ms to 24h"
    );
    Ok(duration)
}

pub async fn run(args: Args, common: &Common) -> Result<()> {
    crate::serving::raise_descriptor_limit();
    let toolquay = std::env::current_exe()?;
    let plan = |Shape { connections, duration, request_bytes }, rounds| Plan {
        toolquay: &toolquay,
        connections,
        request_bytes,
        rounds,
        duration,
    };
    match args.command {
        Command::Run { url, key, tool, arguments, stateless, http2, sharing, shape } => {
            let arguments = arguments.unwrap_or_default().into();
            let workload = tool.map_or(Workload::Echo(shape.request_bytes), |name| {
                Workload::Tool { name, arguments }
            });
            let era = if stateless { Era::Modern } else { Era::Legacy };
            let http2_streams = http2.then_some(sharing.streams);
            let target = Target { http2_streams, ..Target::new(url, key, era) };
            let mut load = Load::connect(&target, shape.connections).await?;
            let outcome = load.run(&workload, shape.duration).await?;
            load.close().await;
            show(common.json, &outcome, describe_run)
        }
        Command::Compare {
            nginx,
            rounds,
            scenarios,
            idle_streams,
            sharing: Sharing { streams: http2_streams },
            shape,
        } => {
            // Debian keeps it off an ordinary account's PATH.
            let packaged = Some(PathBuf::from("/usr/sbin/nginx")).filter(|path| path.exists());
            let nginx = nginx.or(packaged).unwrap_or_else(|| "nginx".into());
            let rivalry =
                Rivalry { nginx: &nginx, scenarios: &scenarios, idle_streams, http2_streams };
            show(
                common.json,
                &compare::run(&plan(shape, rounds), &rivalry, report_round).await?,
                describe_comparison,
            )
        }
        Command::Hosting { rounds, servers, shape } => {
            show(common.json, &hosting::run(&plan(shape, rounds), servers).await?, describe_hosting)
        }
        Command::Scale { rounds, servers, keys, shape } => {
            let found = scale::run(&plan(shape, rounds), Size { servers, keys }).await?;
            show(common.json, &found, describe_scale)
        }
    }
}

fn describe_run(outcome: &Outcome) -> String {
    let Outcome { calls, calls_per_second, p50_micros, p99_micros, max_micros } = outcome;
    format!(
        "{calls} calls, all checked: {calls_per_second:.0} a second\nlatency: p50 {p50_micros} µs, p99 {p99_micros} µs, max {max_micros} µs"
    )
}

fn report_round(scenario: Scenario, Round { toolquay, nginx }: &Round) {
    let [ours, theirs] = [toolquay, nginx].map(|turn| {
        format!(
            "{:.2} µs a call at {:.0} a second",
            turn.cpu_micros_per_call, turn.outcome.calls_per_second
        )
    });
    let _ = writeln!(std::io::stderr(), "{}: Toolquay {ours}; nginx {theirs}", label(scenario));
}

fn describe_comparison(found: &Comparison) -> String {
    let heading = [
        "CPU PER CALL".into(),
        format!("TOOLQUAY ({})", found.driver),
        "NGINX".into(),
        "RATIO".into(),
    ];
    let rows = found.scenarios.iter().map(|found| {
        [
            label(found.scenario),
            format!("{:.2} µs", found.toolquay_cpu_micros_per_call),
            format!("{:.2} µs", found.nginx_cpu_micros_per_call),
            format!("{:.2}", found.ratio),
        ]
    });
    let others = table([
        ["CPU for a 10 MB result".into(), format!("{:.1} ms", found.large_result_cpu_millis)],
        ["Resident when idle".into(), format!("{:.1} MiB", found.idle_resident_mebibytes)],
        ["Each idle GET stream".into(), format!("{:.1} KiB", found.legacy_stream_kibibytes)],
        [
            "Each idle subscriptions/listen".into(),
            format!("{:.1} KiB", found.modern_stream_kibibytes),
        ],
    ]);
    format!("{}\n\n{others}", table([heading].into_iter().chain(rows)))
}

fn describe_hosting(found: &Hosting) -> String {
    let sleeping = format!("{} sleeping servers add", found.sleeping_servers);
    table([
        ["The server's own start".into(), format!("{:.1} ms", found.own_start_millis)],
        ["Waking it in a sandbox adds".into(), format!("{:.1} ms", found.wake_adds_millis)],
        ["The same, if it speaks HTTP".into(), format!("{:.1} ms", found.http_wake_adds_millis)],
        [
            "CPU for a sandboxed call".into(),
            format!("{:.2} µs", found.sandboxed_cpu_micros_per_call),
        ],
        [
            "CPU for an unsandboxed call".into(),
            format!("{:.2} µs", found.unsandboxed_cpu_micros_per_call),
        ],
        [sleeping, format!("{:.1} MiB", found.sleeping_servers_add_mebibytes)],
    ])
}

fn describe_scale(found: &Scale) -> String {
    let Size { servers, keys } = found.size;
    let (median, max) = (found.revocation_median_millis, found.revocation_max_millis);
    table([
        [
            "CPU for a call, with one server and key".into(),
            format!("{:.2} µs", found.small_cpu_micros_per_call),
        ],
        [
            format!("With {servers} servers and {keys} keys"),
            format!("{:.2} µs", found.large_cpu_micros_per_call),
        ],
        ["Ratio".into(), format!("{:.2}", found.ratio)],
        ["A revocation under load".into(), format!("{median:.1} ms, at most {max:.1} ms")],
        ["Resident".into(), format!("{:.1} MiB", found.resident_mebibytes)],
    ])
}
