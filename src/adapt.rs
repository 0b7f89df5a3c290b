//! `toolquay adapt`: one server, one key, and nothing stored.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use serde::Serialize;
use toolquay_config::Caller;
use toolquay_config::{
    Auth, Edit, Isolation, Key, Policy, Program, Secret, Server, ServerName, Settings, random_bytes,
};
use toolquay_controlplane::{Amendment, Fleet, Launcher, Offer, Setting};

use crate::cli::{Common, variables};
use crate::output::show;
use crate::serving::{self, Serving, StopSignals};

const KEY_VARIABLE: &str = "TOOLQUAY_KEY";

#[derive(clap::Args)]
#[group(id = "adapt")]
pub struct Args {
    /// Take no key. Otherwise the key is TOOLQUAY_KEY, or a new one that is printed
    #[arg(long)]
    no_auth: bool,
    /// Set a variable for the server, or with NAME alone pass it on; repeatable
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Restarts in a row before the health URL turns 503
    #[arg(long, value_name = "N", default_value_t = Policy::default().max_restarts)]
    max_restarts: u32,
    #[command(flatten)]
    serving: serving::Args,
    /// The server's command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

#[derive(Serialize)]
struct Welcome<'a> {
    url: String,
    health_url: String,
    driver: String,
    /// Only one that was made here.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
}

pub async fn run(args: Args, common: &Common) -> Result<()> {
    let mut stop = StopSignals::listen()?;
    let server = args.server()?;
    let name = server.name.clone();
    let supplied = std::env::var_os(KEY_VARIABLE).filter(|_| !args.no_auth).map(|text| {
        let secret =
            text.into_string().ok().and_then(|text| Secret::supplied(text.trim().to_owned()));
        secret.with_context(|| {
            format!("{KEY_VARIABLE} must be printable ASCII with no spaces, and not empty")
        })
    });
    let is_made_here = supplied.is_none();
    let secret = supplied.transpose()?.or_else(|| (!args.no_auth).then(Secret::generate));

    let Serving { link, url, driver, key_files, drain_limit, traces: _traces, .. } =
        args.serving.start_data_plane(NonZeroUsize::MIN)?;
    // A gateway on the same account may keep its state there.
    let launcher =
        Launcher::hiding(common.data_dir().ok().as_deref(), None).await?.hiding_too(key_files);
    let fleet = Fleet::start(link, launcher, Setting::Adapter);
    let settings = Settings {
        secret: random_bytes(),
        default_server: Some(name.clone()),
        ..Settings::default()
    };
    let key = |secret| Amendment::Key(KEY_VARIABLE.into(), Key::for_operator(secret).into());
    let declared = [Amendment::Edit(Edit::Settings(settings)), Offer::from(server).into()];
    fleet.publish(declared.into_iter().chain(secret.as_ref().map(key)).collect()).await;
    fleet.wake(name, secret.as_ref().map_or(Caller::Anonymous, |secret| Caller::Key(secret.id())));

    let key = secret.as_ref().filter(|_| is_made_here).map(Secret::expose);
    let welcome = Welcome {
        url: format!("{url}/mcp"),
        health_url: format!("{url}/healthz"),
        driver: driver.to_string(),
        key,
    };
    show(common.json, &welcome, |Welcome { url, health_url, driver, key }| {
        let key = key.map(|key| format!("\nKey:     {key}")).unwrap_or_default();
        format!("Serving: {url} (on {driver})\nHealth:  {health_url}{key}")
    })?;
    stop.next().await;
    stop.shut_down(drain_limit, fleet.shut_down(drain_limit)).await
}

impl Args {
    fn server(&self) -> Result<Server> {
        let (command, args) = self.command.split_first().context("a command is required")?;
        let program = Program {
            command: command.clone(),
            args: args.to_vec(),
            env: variables(&self.env)?,
            cwd: std::env::current_dir()?,
        };
        let (auth, isolation) = if self.no_auth {
            (Auth::None, Isolation::Shared)
        } else {
            (Auth::Required, Isolation::Caller)
        };
        let policy = Policy {
            auth,
            isolation,
            idle: None,
            max_restarts: self.max_restarts,
            ..Policy::default()
        };
        let name = command.rsplit('/').next().and_then(|file| file.parse::<ServerName>().ok());
        Ok(Server::of_program(name.map_or_else(|| "server".parse(), Ok)?, policy, program))
    }
}
