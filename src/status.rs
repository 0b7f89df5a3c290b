//! `toolquay status`, `logs` and `join-token`.

use std::time::Duration;

use anyhow::{Result, ensure};
use toolquay_config::ServerName;
use toolquay_controlplane::api::{Gateway, JoinToken, LogEntry, Status};
use toolquay_controlplane::printable;

use crate::admin::Admin;
use crate::cli::Common;
use crate::output::{self, count, label, say, table};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct LogsArgs {
    name: ServerName,
    /// Keep printing new lines
    #[arg(short, long)]
    follow: bool,
}

pub fn show(common: &Common) -> Result<()> {
    let admin = Admin::find(common)?;
    let status = Status {
        gateway: admin.get("status")?,
        servers: admin.all("servers", &[])?,
        data_planes: admin.all("dataplanes", &[])?,
    };
    output::show(common.json, &status, describe)
}

pub fn join_token(common: &Common) -> Result<()> {
    let token = Admin::find(common)?.get("join-token")?;
    output::show(common.json, &token, |JoinToken { token }| token.clone())
}

pub fn headline(gateway: &Gateway) -> String {
    let Gateway { version, url, admin_url, workers, driver, confinement, .. } = gateway;
    let confinement = match confinement {
        Some(mechanism) => format!("servers confined by {mechanism}"),
        None => "servers unconfined, so only operator keys work".to_owned(),
    };
    match workers.zip(driver.as_ref()) {
        Some((workers, driver)) => {
            format!(
                "Toolquay {version} at {url} ({} on {driver}; {confinement})",
                count(workers, "worker")
            )
        }
        None => format!("Toolquay {version} control plane at {admin_url} ({confinement})"),
    }
}

pub fn no_data_plane(Gateway { admin_url, .. }: &Gateway) -> String {
    format!("Clients are served by `toolquay dataplane --controlplane {admin_url}`.")
}

fn describe(status: &Status) -> String {
    let heading = ["SERVER", "STATE", "TOOLS", "ISOLATION", "URL"].map(String::from);
    let servers = status.servers.iter().map(|server| {
        let tools = server.tools.map_or("-".into(), |tools| tools.to_string());
        [
            server.name.to_string(),
            label(server.state),
            tools,
            label(server.isolation),
            server.url.clone(),
        ]
    });
    let mut sections = vec![headline(&status.gateway), table([heading].into_iter().chain(servers))];

    let heading = ["INSTANCE", "SERVER", "CALLER", "STATE", "RESTARTS"].map(String::from);
    let instances = status.servers.iter().flat_map(|server| {
        server.instances.iter().map(|own| {
            [
                own.id.clone(),
                server.name.to_string(),
                own.caller.clone(),
                label(own.state),
                own.restarts.to_string(),
            ]
        })
    });
    if instances.clone().next().is_some() {
        sections.push(table([heading].into_iter().chain(instances)));
    }
    let heading =
        ["DEPLOYMENT", "SERVER", "SANDBOX", "CREATED", "COMMIT", "SOURCE"].map(String::from);
    let deployments = status.servers.iter().filter_map(|server| {
        let own = server.deployment.clone()?;
        let commit = format!("{:.10}", own.commit.as_deref().unwrap_or("-"));
        Some([
            own.id,
            server.name.to_string(),
            server.sandbox.clone()?,
            own.created_at,
            commit,
            printable(&own.source),
        ])
    });
    if deployments.clone().next().is_some() {
        sections.push(table([heading].into_iter().chain(deployments)));
    }
    let heading = ["DATA PLANE", "STATE", "SINCE", "WORKERS", "HOST", "URL"].map(String::from);
    let planes = status.data_planes.iter().map(|own| {
        let state = if own.joined { "joined" } else { "away" };
        [&own.id, state, &own.since, &own.workers.to_string(), &own.host, &own.url].map(printable)
    });
    if !status.data_planes.is_empty() {
        sections.push(table([heading].into_iter().chain(planes)));
    } else if status.gateway.workers.is_none() {
        sections.push(no_data_plane(&status.gateway));
    }
    let errors = status
        .servers
        .iter()
        .filter_map(|server| Some(format!("{}: {}", server.name, server.error.as_ref()?)));
    sections.push(errors.collect::<Vec<_>>().join("\n"));
    sections.join("\n\n").trim_end().to_owned()
}

pub fn logs(args: &LogsArgs, common: &Common) -> Result<()> {
    ensure!(
        !(args.follow && common.json),
        "--json prints one value, so it cannot be used with --follow"
    );
    let admin = Admin::find(common)?;
    let mut after = 0;
    loop {
        let entries: Vec<LogEntry> =
            admin.get(&format!("servers/{}/logs?after={after}", args.name))?;
        if common.json {
            return output::show(true, &entries, |_| String::new());
        }
        for LogEntry { sequence, time, instance, source, text } in entries {
            after = sequence;
            if !say(format_args!("{time} {instance} {source}: {text}")) {
                return Ok(());
            }
        }
        if !args.follow {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}
