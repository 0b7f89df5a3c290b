//! What many servers and keys cost: a call among them, and the time that a revocation takes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};
use toolquay_protocol::Era;

use super::contender::{Contender, Cores, Upstream};
use super::{Plan, median, turn};
use crate::connection::Connection;
use crate::{Load, Target, Workload, usage};

const REVOCATIONS: usize = 21;
/// The most that the admin API makes at once.
const KEY_BATCH: usize = 1000;
/// The load beside the revocations is dropped when they are over, which is long before this.
const LONGEST_LOAD: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Size {
    pub servers: usize,
    pub keys: usize,
}

#[derive(Debug, Serialize)]
pub struct Scale {
    #[serde(flatten)]
    pub size: Size,
    /// Medians: with one server and one key, and with `size`.
    pub small_cpu_micros_per_call: f64,
    pub large_cpu_micros_per_call: f64,
    pub ratio: f64,
    /// From sending the request to the refusal of the key's next call, beside a full load.
    pub revocation_median_millis: f64,
    pub revocation_max_millis: f64,
    pub resident_mebibytes: f64,
}

pub async fn run(plan: &Plan<'_>, size: Size) -> Result<Scale> {
    let cores = Cores::take()?;
    let upstream = Upstream::start(plan, cores)?;
    let kinds = upstream.and_its_likes(plan);
    let small = Contender::toolquay(plan, &json!({ "demo": kinds["demo"] }), cores).await?;
    let mut servers: Map<_, _> =
        (1..size.servers).map(|number| (format!("s{number}"), kinds["remote"].clone())).collect();
    servers.insert("demo".into(), kinds["demo"].clone());
    let large = Contender::toolquay(plan, &servers.into(), cores).await?;
    let mut admin = large.admin().await?;
    let keys = create_keys(&mut admin, size).await?;

    let echo = Workload::Echo(plan.request_bytes);
    let (mut few, mut many) = (Vec::new(), Vec::new());
    for _ in 0..plan.rounds {
        for (gateway, costs) in [(&small, &mut few), (&large, &mut many)] {
            let work = (&gateway.target("demo", Era::Legacy), &echo);
            let turn = turn(gateway, Contender::processes, work, plan.connections, plan.duration);
            costs.push(turn.await?.cpu_micros_per_call);
        }
    }
    let [few, many] = [few, many].map(|costs| median(costs.into_iter()));

    let mut load = Load::connect(&large.target("demo", Era::Legacy), plan.connections).await?;
    let millis = tokio::select! {
        millis = revoke_some(&large, &mut admin, &keys, &echo) => millis?,
        outcome = load.run(&echo, LONGEST_LOAD) => {
            outcome?;
            bail!("the revocations did not end");
        }
    };
    Ok(Scale {
        size,
        small_cpu_micros_per_call: few,
        large_cpu_micros_per_call: many,
        ratio: many / few,
        revocation_median_millis: median(millis.iter().copied()),
        revocation_max_millis: millis.into_iter().fold(0.0, f64::max),
        resident_mebibytes: usage::resident_bytes(&large.processes())? as f64 / f64::from(1 << 20),
    })
}

/// Each is for one of the remote servers. Returns them as the admin API does.
async fn create_keys(admin: &mut Connection, size: Size) -> Result<Vec<Value>> {
    let key = |number: usize| {
        let server = format!("s{}", 1 + number % (size.servers - 1));
        json!({ "name": format!("k{number}"), "servers": [server], "scopes": ["tools:call:echo"] })
    };
    let mut keys = Vec::new();
    for first in (1..size.keys).step_by(KEY_BATCH) {
        let batch: Value = (first..size.keys).take(KEY_BATCH).map(key).collect();
        let made = admin.ask("POST", "/v1/key-batches", batch.to_string().as_bytes()).await?;
        keys.extend(serde_json::from_slice::<Vec<Value>>(made)?);
    }
    Ok(keys)
}

/// Returns how many milliseconds each took.
async fn revoke_some(
    gateway: &Contender,
    admin: &mut Connection,
    keys: &[Value],
    call: &Workload,
) -> Result<Vec<f64>> {
    let mut millis = Vec::new();
    for key in keys.iter().step_by(keys.len().div_ceil(REVOCATIONS)) {
        let text = |at| key.pointer(at).and_then(Value::as_str).context("a key lacks a field");
        let target = gateway.target(text("/servers/0")?, Era::Legacy);
        let target = Target { key: Some(text("/key")?.into()), ..target };
        let mut caller = Load::connect(&target, 1).await?;
        caller.run(call, Duration::ZERO).await?;
        let began = Instant::now();
        admin.ask("DELETE", &format!("/v1/keys/{}", text("/name")?), b"").await?;
        let refusal =
            caller.run(call, Duration::ZERO).await.err().context("a revoked key works")?;
        millis.push(began.elapsed().as_secs_f64() * 1e3);
        ensure!(refusal.to_string().starts_with("HTTP 401"), refusal);
    }
    Ok(millis)
}
