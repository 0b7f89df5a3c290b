//! `toolquay loadtest`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use serde_json::{Map, Value};
use toolquay_loadtest::compare::{self, Comparison, Plan, Round};
use toolquay_loadtest::{Load, Outcome, Target, Workload};

use crate::cli::Common;
use crate::output::{show, table};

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
    match args.command {
        Command::Run { url, key, tool, arguments, shape } => {
            let arguments = arguments.unwrap_or_default().into();
            let workload = tool.map_or(Workload::Echo(shape.request_bytes), |name| {
                Workload::Tool { name, arguments }
            });
            let mut load = Load::connect(&Target { url, key }, shape.connections).await?;
            let outcome = load.run(&workload, shape.duration).await?;
            load.close().await;
            show(common.json, &outcome, describe_run)
        }
        Command::Compare {
            nginx,
            rounds,
            shape: Shape { connections, duration, request_bytes },
        } => {
            // Debian keeps it off an ordinary account's PATH.
            let packaged = Some(PathBuf::from("/usr/sbin/nginx")).filter(|path| path.exists());
            let (toolquay, nginx) =
                (std::env::current_exe()?, nginx.or(packaged).unwrap_or_else(|| "nginx".into()));
            let plan = Plan {
                toolquay: &toolquay,
                nginx: &nginx,
                connections,
                request_bytes,
                rounds,
                duration,
            };
            show(common.json, &compare::run(&plan, report_round).await?, describe_comparison)
        }
    }
}

fn describe_run(outcome: &Outcome) -> String {
    let Outcome { calls, calls_per_second, p50_micros, p99_micros, max_micros } = outcome;
    format!(
        "{calls} calls, all checked: {calls_per_second:.0} a second\nlatency: p50 {p50_micros} µs, p99 {p99_micros} µs, max {max_micros} µs"
    )
}

fn report_round(Round { toolquay, nginx }: &Round) {
    let [ours, theirs] = [toolquay, nginx].map(|turn| {
        format!(
            "{:.2} µs a call at {:.0} a second",
            turn.cpu_micros_per_call, turn.outcome.calls_per_second
        )
    });
    let _ = writeln!(std::io::stderr(), "Toolquay {ours}; nginx {theirs}");
}

fn describe_comparison(found: &Comparison) -> String {
    table([
        [
            format!("CPU per call, Toolquay on {}", found.driver),
            format!("{:.2} µs", found.toolquay_cpu_micros_per_call),
        ],
        ["CPU per call, nginx".into(), format!("{:.2} µs", found.nginx_cpu_micros_per_call)],
        ["Ratio of the medians".into(), format!("{:.2}", found.ratio)],
        ["CPU for a 10 MB result".into(), format!("{:.1} ms", found.large_result_cpu_millis)],
        ["Resident when idle".into(), format!("{:.1} MiB", found.idle_resident_mebibytes)],
    ])
}
