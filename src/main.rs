//! The `toolquay` binary: arguments and wiring.

mod adapt;
mod admin;
mod cli;
mod connect;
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
mod up;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use toolquay_controlplane::SHIM_COMMAND;

use self::cli::{Cli, Command};

fn main() -> ExitCode {
    // There is one of these for each instance, so it is spared the time and memory of the parser.
    let is_shim = std::env::args_os().nth(1).is_some_and(|command| command == SHIM_COMMAND);
    match if is_shim { internal::shim() } else { run(Cli::parse()) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { command, common }: Cli) -> Result<()> {
    match command {
        Command::Up(args) => block_on(up::run(args, &common)),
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

/// One thread is plenty: no call passes through here.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    // Log lines are best effort: a gateway outlives its terminal.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
