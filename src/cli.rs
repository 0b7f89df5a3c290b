//! The command line.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use toolquay_config::{Environment, ServerName};
use toolquay_loadtest::demo::DEMO_COMMAND;

use crate::{
    adapt, apply, connect, dataplane, deploy, doctor, keys, loadtest, secrets, status, up, usage,
};

/// Turns any MCP server into an authenticated URL
#[derive(Parser)]
#[command(name = "toolquay", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve the servers of a configuration file, or a demo server
    Up(up::Args),
    /// Make a file's servers the running gateway's, in one change
    Apply(apply::Args),
    /// Create, list and revoke keys
    #[command(subcommand)]
    Key(keys::Command),
    /// Build a folder, repository or package in a sandbox, verify it and serve it
    Deploy(deploy::Args),
    /// Serve a server's previous deployment again
    Rollback { name: ServerName },
    /// Stop a deployed server, and delete its secrets and its callers' files
    Remove { name: ServerName },
    /// Set, list and delete a server's encrypted variables
    #[command(subcommand)]
    Secret(secrets::Command),
    /// Make the URL and secret with which a git host's pushes redeploy a server
    Webhook { name: ServerName },
    /// Report what this machine can do
    Doctor,
    /// Show each server and its instances
    Status,
    /// Show what a server has printed
    Logs(status::LogsArgs),
    /// Show a month's calls by server, key and tool
    Usage(usage::Args),
    /// Run the half of `up` that stores, builds and starts servers
    Controlplane(up::ControlPlaneArgs),
    /// Run the half of `up` that serves clients
    Dataplane(dataplane::Args),
    /// Print the token with which a data plane on another machine joins
    JoinToken,
    /// Serve one stdio server at /mcp and /sse, with no configuration and no stored state
    Adapt(adapt::Args),
    /// Offer a remote server on stdin and stdout, for a client that can only run commands
    Connect(connect::Args),
    /// Load an MCP endpoint and check every reply, or compare Toolquay with nginx
    Loadtest(loadtest::Args),
    #[command(name = doctor::TRIAL_COMMAND, hide = true)]
    TrySandbox { folder: PathBuf },
    #[command(name = DEMO_COMMAND, hide = true)]
    Demo {
        #[arg(long)]
        http: bool,
        #[arg(long, default_value_t = 0)]
        extra_tools: usize,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Where state lives [default: the XDG data folder]
    #[arg(long, global = true, env = "TOOLQUAY_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Reach the gateway here, with TOOLQUAY_ADMIN_TOKEN, instead of through the data folder
    #[arg(long, global = true, value_name = "URL")]
    pub admin_url: Option<String>,
    /// Print one JSON value
    #[arg(long, global = true)]
    pub json: bool,
    /// How a gateway writes its own log, on standard error
    #[arg(
        long,
        global = true,
        env = "TOOLQUAY_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub log_format: LogFormat,
    /// error, warn, info, or debug, which adds each call and what servers print
    #[arg(
        long,
        global = true,
        env = "TOOLQUAY_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Common {
    pub fn data_dir(&self) -> Result<PathBuf> {
        let default = || Some(dirs::data_dir()?.join("toolquay"));
        self.data_dir.clone().or_else(default).context("there is no home folder; pass --data-dir")
    }
}

/// Reads `--env` arguments. A name alone passes on this process's own variable.
pub fn variables(given: &[String]) -> Result<Environment> {
    let variable = |given: &String| match given.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => std::env::var(given)
            .map(|value| (given.clone(), value))
            .with_context(|| format!("cannot pass on {given}")),
    };
    given.iter().map(variable).collect()
}
