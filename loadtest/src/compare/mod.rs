//! Runs Toolquay and nginx in turn under the same load, and measures their CPU per call.
//!
//! The load saturates first, so the figure to compare is CPU time, not throughput.

mod certificate;
mod contender;
pub mod hosting;
mod nginx;
pub mod scale;

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Pid;
use serde::Serialize;
use toolquay_protocol::Era;

use self::certificate::Certificate;
use self::contender::{Contender, Cores, Upstream};
use crate::{Load, Outcome, Target, Workload, usage};

const WARM_UP: Duration = Duration::from_millis(500);
const LARGE_RESULT_BYTES: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    /// A legacy client calls a legacy stdio server.
    Stdio,
    /// A stateless client calls the same server.
    Modern,
    /// A legacy client calls a remote server.
    Remote,
    /// A legacy client lists 16 KB of tools, which nginx serves from memory.
    List,
    /// Like `Stdio`, with a rate limit and a quota.
    Limits,
    /// Like `Stdio`, over TLS.
    Tls,
    /// Like `Tls`, in HTTP/2.
    Http2,
}

pub struct Plan<'a> {
    /// The `toolquay` binary.
    pub toolquay: &'a Path,
    pub connections: usize,
    pub request_bytes: usize,
    pub rounds: usize,
    /// Of each contender's turn in a round.
    pub duration: Duration,
}

/// What to compare with nginx.
pub struct Rivalry<'a> {
    pub nginx: &'a Path,
    pub scenarios: &'a [Scenario],
    pub idle_streams: usize,
    /// How many callers share each HTTP/2 connection.
    pub http2_streams: usize,
}

#[derive(Debug, Serialize)]
pub struct Turn {
    pub cpu_micros_per_call: f64,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Serialize)]
pub struct Round {
    pub toolquay: Turn,
    pub nginx: Turn,
}

#[derive(Debug, Serialize)]
pub struct Match {
    pub scenario: Scenario,
    pub rounds: Vec<Round>,
    /// Medians over the rounds.
    pub toolquay_cpu_micros_per_call: f64,
    pub nginx_cpu_micros_per_call: f64,
    pub ratio: f64,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub driver: String,
    pub scenarios: Vec<Match>,
    /// Toolquay passing on a 10 MB result.
    pub large_result_cpu_millis: f64,
    /// The gateway and the shim of one running server, after some load, with no client.
    pub idle_resident_mebibytes: f64,
    /// What each idle stream adds to that: a session's GET, and a `subscriptions/listen`.
    pub legacy_stream_kibibytes: f64,
    pub modern_stream_kibibytes: f64,
}

pub async fn run(
    plan: &Plan<'_>,
    rivalry: &Rivalry<'_>,
    mut on_round: impl FnMut(Scenario, &Round),
) -> Result<Comparison> {
    let cores = Cores::take()?;
    let upstream = Upstream::start(plan, cores)?;
    let toolquay = Contender::toolquay(plan, &upstream.and_its_likes(plan), cores).await?;
    let (demo, echo) = (toolquay.target("demo", Era::Legacy), Workload::Echo(plan.request_bytes));
    turn(&toolquay, Contender::processes, (&demo, &echo), plan.connections, plan.duration).await?;
    let idle_bytes = usage::resident_bytes(&toolquay.processes())?;

    let list = Load::connect(&toolquay.target("long", Era::Legacy), 1).await?.list().await?;
    let list_text = str::from_utf8(&list)?;
    let nginx = Contender::nginx(plan, rivalry.nginx, &upstream, list_text, None, cores).await?;
    let list = Workload::List(list);
    let mut scenarios = Vec::new();
    for &scenario in rivalry.scenarios {
        let (server, era, workload) = match scenario {
            Scenario::Stdio | Scenario::Tls | Scenario::Http2 => ("demo", Era::Legacy, &echo),
            Scenario::Limits => ("limited", Era::Legacy, &echo),
            Scenario::Modern => ("demo", Era::Modern, &echo),
            Scenario::Remote => ("remote", Era::Legacy, &echo),
            Scenario::List => ("long", Era::Legacy, &list),
        };
        let secure;
        let [toolquay, nginx] = if matches!(scenario, Scenario::Tls | Scenario::Http2) {
            secure = start_with_tls(plan, rivalry, &upstream, cores).await?;
            secure.each_ref()
        } else {
            [&toolquay, &nginx]
        };
        let later_path = (scenario == Scenario::List).then(|| "/list".to_owned());
        let http2_streams = (scenario == Scenario::Http2).then_some(rivalry.http2_streams);
        let ours = Target { http2_streams, ..toolquay.target(server, era) };
        let theirs = Target { http2_streams, later_path, ..nginx.target(server, era) };
        let play = |contender, target| {
            turn(
                contender,
                Contender::processes,
                (target, workload),
                plan.connections,
                plan.duration,
            )
        };
        let mut rounds = Vec::new();
        for _ in 0..plan.rounds {
            let round = Round {
                toolquay: play(toolquay, &ours).await?,
                nginx: play(nginx, &theirs).await?,
            };
            on_round(scenario, &round);
            rounds.push(round);
        }
        scenarios.push(Match::of(scenario, rounds));
    }
    let large = turn(
        &toolquay,
        Contender::processes,
        (&demo, &Workload::Repeat(LARGE_RESULT_BYTES)),
        1,
        plan.duration,
    )
    .await?;
    Ok(Comparison {
        driver: toolquay.driver.clone(),
        scenarios,
        large_result_cpu_millis: large.cpu_micros_per_call / 1000.0,
        idle_resident_mebibytes: idle_bytes as f64 / f64::from(1 << 20),
        legacy_stream_kibibytes: stream_cost(
            plan,
            &upstream,
            (rivalry.idle_streams, Era::Legacy),
            cores,
        )
        .await?,
        modern_stream_kibibytes: stream_cost(
            plan,
            &upstream,
            (rivalry.idle_streams, Era::Modern),
            cores,
        )
        .await?,
    })
}

/// Toolquay and nginx, with the same certificate.
async fn start_with_tls(
    plan: &Plan<'_>,
    rivalry: &Rivalry<'_>,
    upstream: &Upstream,
    cores: Cores,
) -> Result<[Contender; 2]> {
    let (certificate, servers) = (Rc::new(Certificate::new()?), upstream.and_its_likes(plan));
    Ok([
        Contender::toolquay_with(plan, &servers, Some(&certificate), cores).await?,
        Contender::nginx(plan, rivalry.nginx, upstream, "-", Some(&certificate), cores).await?,
    ])
}

impl Match {
    fn of(scenario: Scenario, rounds: Vec<Round>) -> Self {
        let ours = median(rounds.iter().map(|round| round.toolquay.cpu_micros_per_call));
        let theirs = median(rounds.iter().map(|round| round.nginx.cpu_micros_per_call));
        Self {
            scenario,
            rounds,
            toolquay_cpu_micros_per_call: ours,
            nginx_cpu_micros_per_call: theirs,
            ratio: ours / theirs,
        }
    }
}

/// On a gateway of its own, which has no freed memory to use again.
async fn stream_cost(
    plan: &Plan<'_>,
    upstream: &Upstream,
    (streams, era): (usize, Era),
    cores: Cores,
) -> Result<f64> {
    let toolquay = Contender::toolquay(plan, &upstream.and_its_likes(plan), cores).await?;
    let target = toolquay.target("demo", era);
    Load::connect(&target, 1).await?.listen().await?;
    let before = usage::resident_bytes(&toolquay.processes())?;
    let mut load = Load::connect(&target, streams).await?;
    load.listen().await?;
    // By then the gateway is watching each for a hang-up.
    tokio::time::sleep(2 * WARM_UP).await;
    let added = usage::resident_bytes(&toolquay.processes())?.saturating_sub(before);
    Ok(added as f64 / 1024.0 / streams as f64)
}

async fn turn(
    contender: &Contender,
    measured: fn(&Contender) -> Vec<Pid>,
    (target, workload): (&Target, &Workload),
    connections: usize,
    duration: Duration,
) -> Result<Turn> {
    let mut load = Load::connect(target, connections).await?;
    // A stateless client has no handshake to start the server.
    load.run(workload, Duration::ZERO).await?;
    contender.place_servers()?;
    load.run(workload, WARM_UP.min(duration)).await?;
    let processes = measured(contender);
    let before = usage::cpu_time(&processes)?;
    let outcome = load.run(workload, duration).await?;
    let used = usage::cpu_time(&processes)?.saturating_sub(before);
    load.close().await;
    Ok(Turn { cpu_micros_per_call: used.as_secs_f64() * 1e6 / outcome.calls as f64, outcome })
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
