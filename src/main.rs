//! The `toolquay` binary: arguments and wiring.

mod adapt;
mod admin;
mod apply;
mod cli;
mod connect;
mod dataplane;
mod deploy;
mod doctor;
mod internal;
mod keys;
mod loadtest;
mod output;
mod secrets;
mod serving;
mod status;
mod tls;
mod traces;
mod up;
mod usage;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use toolquay_controlplane::SHIM_COMMAND;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use self::cli::{Cli, Command, Common, LogFormat};

fn main() -> ExitCode {
    // There is one of these for each instance, so it is spared the time and memory of the parser.
    let is_shim = std::env::args_os().nth(1).is_some_and(|command| command == SHIM_COMMAND);
    let cli = (!is_shim).then(Cli::parse);
    let logs_json = cli.as_ref().is_some_and(|own| own.common.log_format == LogFormat::Json);
    let Err(error) = cli.map_or_else(internal::shim, run) else { return ExitCode::SUCCESS };
    if logs_json {
        tracing::error!("{error:#}");
    } else {
        let _ = writeln!(std::io::stderr(), "error: {error:#}");
    }
    ExitCode::FAILURE
}

fn run(Cli { command, common }: Cli) -> Result<()> {
    start_log(&common);
    match command {
        Command::Up(args) => block_on(up::both_planes(args, &common)),
        Command::Controlplane(args) => block_on(up::control_plane(args, &common)),
        Command::Dataplane(args) => block_on(dataplane::run(args, &common)),
        Command::JoinToken => status::join_token(&common),
        Command::Apply(args) => apply::run(&args, &common),
        Command::Usage(args) => usage::run(args, &common),
        Command::Adapt(args) => block_on(adapt::run(args, &common)),
        Command::Connect(args) => connect::run(args),
        Command::Key(command) => keys::run(command, &common),
        Command::Deploy(args) => deploy::run(&args, &common),
        Command::Rollback { name } => deploy::rollback(&name, &common),
        Command::Remove { name } => deploy::remove(&name, &common),
        Command::Webhook { name } => deploy::webhook(&name, &common),
        Command::Secret(command) => secrets::run(command, &common),
        Command::Doctor => block_on(doctor::run(&common)),
        Command::TrySandbox { folder } => doctor::sandbox_trial(&folder),
        Command::Status => status::show(&common),
        Command::Logs(args) => status::logs(&args, &common),
        Command::Loadtest(args) => block_on(loadtest::run(args, &common)),
        Command::Demo { http: false, extra_tools } => {
            Ok(toolquay_loadtest::demo::serve_stdio(extra_tools)?)
        }
        Command::Demo { http: true, .. } => block_on(internal::demo_over_http()),
    }
}

fn start_log(common: &Common) {
    // Log lines are best effort: a gateway outlives its terminal.
    let lines =
        fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match common.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // A library's own lines can hold a query or a header.
    let level = common.log_level;
    let filter = Targets::new().with_target("toolquay", level).with_default(level.min(Level::WARN));
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
}

/// One thread is plenty: no call passes through here.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
