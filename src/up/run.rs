//! A control plane from its start to its end.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use toolquay_config::{HostPolicy, Policy, Program, Server, ServerName};
use toolquay_controlplane::admin::{self, Guard, Listener};
use toolquay_controlplane::api::{Gateway, Status};
use toolquay_controlplane::{
    ControlPlane, DataDir, Fleet, Launcher, Options, Setting, TrialFailure,
};
use toolquay_link::Host;
use toolquay_loadtest::demo::DEMO_COMMAND;
use url::Url;

use super::ControlArgs;
use super::welcome::{self, FirstKey};
use crate::cli::Common;
use crate::output::{count, say};
use crate::serving::{self, Serving, StopSignals};

pub(super) async fn run(
    args: &ControlArgs,
    start_data_plane: impl FnOnce() -> Result<Serving>,
    common: &Common,
) -> Result<()> {
    let (mut stop, mut reload) = (StopSignals::listen()?, signal(SignalKind::hangup())?);
    let config = args.config.as_deref();
    let servers = read_servers(config)?;
    let data = DataDir::claim(&common.data_dir()?)?;
    let mut serving = start_data_plane()?;
    let (drain_limit, _traces) = (serving.drain_limit, serving.traces.take());
    let (plane, first_key) = start(args, serving, &data, servers).await?;
    let status = plane.status().await?;
    welcome::print(&status, first_key, common.json)?;
    // Parsing options, migrating and making keys are over.
    toolquay_sandbox::unmap_code();

    let had_terminal = io::stdout().is_terminal();
    let mut trials = try_servers(&plane, status, common.json);
    loop {
        tokio::select! {
            () = stop.next() => break,
            _ = reload.recv() => match read_servers(config) {
                // The same signal says that the terminal has closed.
                _ if had_terminal && !io::stdout().is_terminal() => break,
                Ok(servers) => {
                    plane.reload(servers).await;
                    let status = plane.status().await?;
                    tracing::info!("the configuration was read again\n{}", welcome::servers(&status));
                    trials = try_servers(&plane, status, common.json);
                }
                Err(error) => tracing::error!("the configuration stays as it was: {error:#}"),
            },
        }
    }
    drop(trials);
    stop.shut_down(drain_limit, plane.shut_down(drain_limit)).await
}

async fn start(
    args: &ControlArgs,
    serving: Serving,
    data: &DataDir,
    servers: Vec<Server>,
) -> Result<(Arc<ControlPlane>, Option<FirstKey>)> {
    let Serving { link, address, url, workers, driver, hosts, certificates, key_files, .. } =
        serving;
    let (socket, admin_address) =
        serving::bind(args.admin_listen, "--admin-listen", certificates.is_some())?;
    let launcher =
        Launcher::new(data, args.config.as_deref(), admin_address).await?.hiding_too(key_files);
    let gateway = Gateway {
        version: env!("CARGO_PKG_VERSION").into(),
        url,
        admin_url: format!("http://{admin_address}"),
        workers: address.map(|_| workers.get()),
        driver: address.map(|_| driver.to_string()),
        snapshot: 0,
        confinement: launcher.mechanism(),
    };
    let max_instances = args.max_instances.get();
    let setting = Setting::Gateway { max_instances, instances_outlast_it: address.is_none() };
    let fleet = Fleet::start(link, launcher, setting);

    let public = args.public_url.as_deref().map(Url::parse).transpose()?;
    // No web page has any business with the admin API.
    let admin_hosts = HostPolicy {
        origins: Vec::new(),
        ..hosts.clone().with_public_url(args.public_url.as_deref())
    };
    let is_own_url = move |authority: (&str, u16)| {
        address.is_some_and(|address| hosts.is_own(authority, address))
            || public.as_ref().and_then(|own| own.host_str().zip(own.port_or_known_default()))
                == Some(authority)
    };
    let options = Options {
        gateway,
        public_url: args.public_url.clone(),
        is_own_url: Box::new(is_own_url),
        oauth: args.oauth()?,
        servers,
        stand_in: args.config.is_none().then(demo_server).transpose()?,
    };
    let plane = ControlPlane::open(data, Arc::clone(&fleet), options).await?;
    let link = Host::new(data.identity()?, move |joined| fleet.admit(joined));
    let (token, metrics_token) = (data.admin_token()?.digest(), data.metrics_token()?.digest());
    socket.set_nonblocking(true)?;
    let socket = tokio::net::TcpListener::from_std(socket)?;

    // Whoever sees the health URL answer must be able to find the key and the admin API too.
    let first_key = plane.create_first_key().await?;
    let first_key = first_key.map(|created| FirstKey::hand_over(created.key, data)).transpose()?;
    data.announce_admin(admin_address)?;
    plane.start().await?;
    link.listen_in(data.path()).context("cannot listen for data planes in the data folder")?;
    let guard = Guard { token, metrics_token, hosts: admin_hosts };
    tokio::spawn(admin::serve(Listener { socket, certificates, link }, Arc::clone(&plane), guard));
    Ok((plane, first_key))
}

fn read_servers(config: Option<&Path>) -> Result<Vec<Server>> {
    let Some(path) = config else { return Ok(Vec::new()) };
    let file = toolquay_config::file::read(path, &|name| std::env::var(name).ok())?;
    for warning in file.warnings {
        tracing::warn!("{warning}");
    }
    Ok(file.servers)
}

fn demo_server() -> Result<Server> {
    // In a shim, as here, this is the `toolquay` binary, wherever that lies.
    let command = "/proc/self/exe".to_owned();
    let program =
        Program { command, args: vec![DEMO_COMMAND.into()], env: BTreeMap::new(), cwd: "/".into() };
    Ok(Server::of_program("demo".parse()?, Policy::default(), program))
}

/// Builds and tries each server that needs it, and prints each outcome as it comes, until the set
/// is dropped. With `json`, stdout is taken.
fn try_servers(plane: &Arc<ControlPlane>, status: Status, json: bool) -> JoinSet<()> {
    let try_one = |name| {
        let plane = Arc::clone(plane);
        async move {
            match Box::pin(outcome_of(&plane, &name)).await {
                Some(text) if json => tracing::info!("{name}: {text}"),
                Some(text) => drop(say(format_args!("{name}: {text}"))),
                None => {}
            }
        }
    };
    status.servers.into_iter().map(|server| try_one(server.name)).collect()
}

async fn outcome_of(plane: &Arc<ControlPlane>, name: &ServerName) -> Option<String> {
    if let Some(Err(cause)) = plane.build_if_due(name).await {
        return Some(format!("failed: {cause}"));
    }
    Some(match plane.try_server(name).await.transpose()? {
        Ok(Ok(tools)) => count(tools, "tool"),
        Ok(Err(TrialFailure { cause, last_words })) => {
            last_words.iter().fold(format!("failed: {cause}"), |text, line| text + "\n  | " + line)
        }
        Err(error) => format!("could not be tried: {error}"),
    })
}
