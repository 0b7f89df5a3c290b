//! `toolquay apply`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use toolquay_config::ServerName;
use toolquay_config::file::{self, ConfigFile};
use toolquay_controlplane::api::{Applied, Configuration, Settings};
use toolquay_controlplane::printable;

use crate::admin::Admin;
use crate::cli::Common;
use crate::deploy;
use crate::output::{count, progress, show};

#[derive(clap::Args)]
#[group(id = "apply")]
pub struct Args {
    /// An `mcpServers` file. Its variables and relative paths are filled in here
    file: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Change nothing unless this is the revision in force, as a dry run gave it
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<String>,
}

pub fn run(args: &Args, common: &Common) -> Result<()> {
    let ConfigFile { servers, entries, warnings } =
        file::read(&args.file, &|name| std::env::var(name).ok())?;
    warnings.iter().for_each(|warning| progress(format_args!("warning: {warning}")));
    let env_files = servers.iter().filter_map(|server| server.env_file.as_deref());
    let mut hidden_files: Vec<_> = env_files.chain([&*args.file]).filter_map(real_path).collect();
    hidden_files.sort();
    hidden_files.dedup();
    let names = servers.iter().map(|server| server.name.to_string());
    let configuration = Configuration {
        servers: names.zip(entries.into_iter().map(Settings)).collect(),
        hidden_files,
    };

    let admin = Admin::find(common)?.if_match(args.if_revision.clone());
    let path = format!("configuration?dry_run={}", args.dry_run);
    let applied: Applied = admin.put(&path, &configuration)?;
    let failures = deploy::await_builds(&admin, &applied.builds)?;
    show(common.json, &applied, describe)?;
    if !failures.is_empty() {
        bail!(
            "the configuration is in force, but {} failed:\n{}",
            count(failures.len(), "build"),
            failures.join("\n")
        );
    }
    Ok(())
}

/// `None` for what is no file, such as a pipe.
fn real_path(path: &Path) -> Option<String> {
    path.canonicalize().ok().filter(|own| own.is_file())?.into_os_string().into_string().ok()
}

fn describe(applied: &Applied) -> String {
    let Applied { dry_run, revision, added, changed, removed, unchanged, disabled, .. } = applied;
    let marked = |mark, names: &[ServerName]| {
        Vec::from_iter(names.iter().map(|name| format!("{mark} {name}")))
    };
    let mut lines = [marked('+', added), marked('~', changed), marked('-', removed)].concat();
    lines.extend(
        disabled.iter().map(|own| format!("! {} is disabled: {}", own.name, printable(&own.cause))),
    );
    let (added, changed, removed) = (added.len(), changed.len(), removed.len());
    let counts =
        format!("{added} added, {changed} changed, {removed} removed, {unchanged} unchanged");
    lines.push(match dry_run {
        true => format!("Dry run against revision {revision}: {counts}."),
        false => format!("Revision {revision} is in force: {counts}."),
    });
    lines.join("\n")
}
