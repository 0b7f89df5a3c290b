//! Runs Toolquay and nginx in turn under the same load, and measures their CPU per call.
//!
//! The proxy has one core. The load and the server behind the proxy share another. The load
//! saturates first, so the figure to compare is CPU time, not throughput.

mod contender;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;
use toolquay_dataplane::cores;

use self::contender::Contender;
use crate::{Load, Outcome, Workload, usage};

const WARM_UP: Duration = Duration::from_millis(500);
const LARGE_RESULT_BYTES: usize = 10_000_000;

pub struct Plan<'a> {
    /// The `toolquay` binary.
    pub toolquay: &'a Path,
    pub nginx: &'a Path,
    pub connections: usize,
    pub request_bytes: usize,
    pub rounds: usize,
    /// Of each contender's turn in a round.
    pub duration: Duration,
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
pub struct Comparison {
    pub driver: String,
    pub rounds: Vec<Round>,
    /// Medians over the rounds.
    pub toolquay_cpu_micros_per_call: f64,
    pub nginx_cpu_micros_per_call: f64,
    pub ratio: f64,
    /// Toolquay passing on a 10 MB result.
    pub large_result_cpu_millis: f64,
    /// The gateway and the shim of one running server, after the rounds, with no client.
    pub idle_resident_mebibytes: f64,
}

pub async fn run(plan: &Plan<'_>, mut on_round: impl FnMut(&Round)) -> Result<Comparison> {
    let [proxy_core, load_core, ..] = cores::allowed()?[..] else {
        bail!("the comparison needs two cores")
    };
    let folder = tempfile::tempdir()?;
    cores::pin(None, load_core)?;
    let nginx = Contender::nginx(plan, folder.path(), proxy_core, load_core).await?;
    let (toolquay, driver) =
        Contender::toolquay(plan, folder.path(), proxy_core, load_core).await?;

    let workload = Workload::Echo(plan.request_bytes);
    let mut rounds = Vec::new();
    for _ in 0..plan.rounds {
        let toolquay = turn(&toolquay, &workload, plan.connections, plan.duration).await?;
        let round = Round {
            toolquay,
            nginx: turn(&nginx, &workload, plan.connections, plan.duration).await?,
        };
        on_round(&round);
        rounds.push(round);
    }
    let idle_bytes = usage::resident_bytes(&toolquay.processes())?;
    let large = turn(&toolquay, &Workload::Repeat(LARGE_RESULT_BYTES), 1, plan.duration).await?;

    let ours = median(rounds.iter().map(|round| round.toolquay.cpu_micros_per_call));
    let theirs = median(rounds.iter().map(|round| round.nginx.cpu_micros_per_call));
    Ok(Comparison {
        driver,
        rounds,
        toolquay_cpu_micros_per_call: ours,
        nginx_cpu_micros_per_call: theirs,
        ratio: ours / theirs,
        large_result_cpu_millis: large.cpu_micros_per_call / 1000.0,
        idle_resident_mebibytes: idle_bytes as f64 / f64::from(1 << 20),
    })
}

async fn turn(
    contender: &Contender,
    workload: &Workload,
    connections: usize,
    duration: Duration,
) -> Result<Turn> {
    let mut load = Load::connect(&contender.target, connections).await?;
    contender.place_servers()?;
    load.run(workload, WARM_UP.min(duration)).await?;
    let processes = contender.processes();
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
