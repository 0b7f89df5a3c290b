//! `toolquay deploy`, `rollback`, `remove` and `webhook`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use toolquay_builder::source::{self, Access};
use toolquay_builder::{Project, Toolchains};
use toolquay_config::file::{self, Entry};
use toolquay_config::link::LogSource;
use toolquay_config::{Environment, ServerName, Source, Sourced};
use toolquay_controlplane::api::{Build, BuildState, Deployed, NewDeployment, Removed, Webhook};
use toolquay_controlplane::printable;
use toolquay_sandbox::jail;

use crate::admin::Admin;
use crate::cli::{Common, variables};
use crate::output::{count, progress, show};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const TIME_TO_CANCEL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// A folder, a git URL (#REF optional), github:OWNER/REPO, npm:PACKAGE[@VERSION] or
    /// pypi:PACKAGE[==VERSION] [default: the server's last source]
    source: Option<String>,
    /// The server's name, and so its URL
    #[arg(long, required_unless_present = "plan")]
    name: Option<ServerName>,
    /// The server's folder within the source
    #[arg(long, value_name = "DIR")]
    root_directory: Option<String>,
    /// A secret for the server's environment, or with NAME alone passed on from yours; repeatable
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// The shell command that starts the server [default: detected]
    #[arg(long, value_name = "CMD")]
    entry_command: Option<String>,
    /// The shell command that builds it, after its dependencies are installed [default: detected]
    #[arg(long, value_name = "CMD")]
    build_command: Option<String>,
    /// `process` builds and runs it with no sandbox [default: bubblewrap]
    #[arg(long, value_name = "KIND")]
    sandbox: Option<String>,
    /// Where it may connect: public, none, or an address range; repeatable [default: public]
    #[arg(long, value_name = "WHERE", value_delimiter = ',')]
    egress: Vec<String>,
    /// Any other key of a configuration entry, such as idle_seconds=60; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Print how it would be built, and run nothing. This needs no gateway
    #[arg(long, requires = "source")]
    plan: bool,
    /// The server's own arguments
    #[arg(last = true)]
    args: Vec<String>,
}

pub fn run(args: &Args, common: &Common) -> Result<()> {
    let (settings, env) = args.request()?;
    let Some(name) = args.name.as_ref().filter(|_| !args.plan) else {
        return plan(&settings, &env, common);
    };
    let admin = Admin::find(common)?;
    let is_interrupted = watch_for_interruption()?;
    let build = admin.post(&format!("servers/{name}/builds"), &NewDeployment { settings, env })?;
    let deployed = follow(&admin, build, &is_interrupted)?.map_err(|error| anyhow!(error))?;
    show(common.json, &deployed, |own| describe("Deployed", own))
}

/// Shows each one's log, and returns why those that failed did.
pub fn await_builds(admin: &Admin, builds: &[u64]) -> Result<Vec<String>> {
    let mut failures = Vec::new();
    for id in builds {
        match follow(admin, admin.get(&format!("builds/{id}"))?, &AtomicBool::new(false))? {
            Ok(deployed) => progress(format_args!("{}", describe("Deployed", &deployed))),
            Err(cause) => failures.push(cause),
        }
    }
    Ok(failures)
}

/// Shows a build's log until it ends.
fn follow(
    admin: &Admin,
    mut build: Build,
    is_interrupted: &AtomicBool,
) -> Result<Result<Deployed, String>> {
    let (mut after, mut has_waited) = (0, Duration::ZERO);
    loop {
        for line in &build.log {
            if line.sequence > after + 1 {
                progress(format_args!(
                    "  | ({} lines came too fast to show)",
                    line.sequence - after - 1
                ));
            }
            let margin = if line.source == LogSource::Gateway { "" } else { "  | " };
            progress(format_args!("{margin}{}", line.text));
            after = line.sequence;
        }
        match build.state {
            BuildState::Deployed(deployed) => return Ok(Ok(deployed)),
            BuildState::Failed { error } => return Ok(Err(error)),
            BuildState::Waiting => {
                has_waited += POLL_INTERVAL;
                if has_waited == 10 * POLL_INTERVAL {
                    progress(format_args!("Waiting for other builds to finish"));
                }
            }
            BuildState::Running => {}
        }
        std::thread::sleep(POLL_INTERVAL);
        build = match is_interrupted.load(Ordering::Relaxed) {
            true => admin.delete(&format!("builds/{}", build.id))?,
            false => admin.get(&format!("builds/{}?after={after}", build.id))?,
        };
    }
}

/// A second signal ends the process without waiting for the build to stop, though not before the
/// gateway can have been told to stop it.
fn watch_for_interruption() -> Result<Arc<AtomicBool>> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let is_interrupted = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_interrupted);
    std::thread::spawn(move || {
        signals.forever().next();
        flag.store(true, Ordering::Relaxed);
        std::thread::sleep(TIME_TO_CANCEL);
        signals.forever().next().map(signal_hook::low_level::emulate_default_handler)
    });
    Ok(is_interrupted)
}

impl Args {
    fn request(&self) -> Result<(Entry, Environment)> {
        let (mut settings, mut env) = (Entry::new(), variables(&self.env)?);
        for setting in &self.settings {
            let (key, value) = setting.split_once('=').context("--set takes KEY=VALUE")?;
            settings.insert(
                key.to_owned(),
                serde_json::from_str(value).unwrap_or_else(|_| value.into()),
            );
        }
        if let Some(text) = &self.source {
            let (source, in_url) =
                Source::parse(text, &std::env::current_dir()?).map_err(|cause| anyhow!(cause))?;
            let token = in_url.or_else(|| std::env::var(Sourced::GIT_TOKEN).ok());
            if let Some(token) = token.filter(|own| !own.is_empty() && source.git_host().is_some())
            {
                env.entry(Sourced::GIT_TOKEN.to_owned()).or_insert(token);
            }
            settings.insert("source".into(), source.to_string().into());
        }
        let list = |items: &[String]| (!items.is_empty()).then(|| Value::from(items));
        let text = |given: &Option<String>| given.clone().map(Value::from);
        let flags = [
            ("root_directory", text(&self.root_directory)),
            ("entry_command", text(&self.entry_command)),
            ("build_command", text(&self.build_command)),
            ("sandbox", text(&self.sandbox)),
            ("egress", list(&self.egress)),
            ("args", list(&self.args)),
        ];
        settings
            .extend(flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        Ok((settings, env))
    }
}

fn plan(settings: &Entry, env: &Environment, common: &Common) -> Result<()> {
    let server = file::read_entry(&"plan".parse()?, settings).map_err(|cause| anyhow!(cause))?;
    let cause = || server.upstream.clone().err().unwrap_or_default();
    let recipe = &server.sourced().with_context(cause)?.recipe;
    let tree = tempfile::tempdir().context("cannot make a temporary folder")?;
    let access = Access {
        token: env.get(Sourced::GIT_TOKEN).map(String::as_str),
        hidden: &Vec::from_iter(common.data_dir().ok().and_then(|own| own.canonicalize().ok())),
        environment: &|name| std::env::var(name).ok(),
    };
    let fetched = source::fetch(&recipe.source, tree.path(), &access)?;
    fetched.notes.iter().for_each(|note| progress(format_args!("{}", printable(note))));
    let project = Project {
        recipe,
        tree: tree.path(),
        inside: jail::APP.as_ref(),
        committed_at: fetched.committed_at,
        variables: &Vec::from_iter(env.keys().cloned()),
    };
    // The source's own words are in both.
    let plain = |text: String| text.lines().map(printable).collect::<Vec<_>>().join("\n");
    let detection = toolquay_builder::detect(&project, &Toolchains::of_host());
    let detection = detection.map_err(|error| anyhow!(plain(error.to_string())))?;
    show(common.json, &detection, |own| plain(own.to_string()))
}

pub fn rollback(name: &ServerName, common: &Common) -> Result<()> {
    let deployed = Admin::find(common)?.post(&format!("servers/{name}/rollback"), &())?;
    show(common.json, &deployed, |own| describe("Rolled back to", own))
}

pub fn remove(name: &ServerName, common: &Common) -> Result<()> {
    let removed = Admin::find(common)?.delete(&format!("servers/{name}"))?;
    show(common.json, &removed, |Removed { revoked_keys, served_from_file, .. }| {
        if *served_from_file {
            return format!(
                "`{name}` is now served as the configuration file declares it. Its secrets and its callers' files were kept."
            );
        }
        let keys = revoked_keys
            .iter()
            .map(|key| format!("\nRevoked `{key}`, which had its own credentials for it."));
        format!(
            "Removed `{name}`, with its secrets and its callers' files.{}",
            keys.collect::<String>()
        )
    })
}

pub fn webhook(name: &ServerName, common: &Common) -> Result<()> {
    let webhook = Admin::find(common)?.post(&format!("servers/{name}/webhook"), &())?;
    show(common.json, &webhook, |Webhook { url, secret }| {
        format!(
            "Have your git host send push events to this URL, through a proxy that it can reach:\n\n  {url}\n\nThe secret, shown only now:\n\n  {secret}\n"
        )
    })
}

fn describe(verb: &str, Deployed { name, url, tools, deployment }: &Deployed) -> String {
    let commit =
        deployment.commit.as_ref().map(|commit| format!(" at {commit:.10}")).unwrap_or_default();
    let tools = tools.map(|tools| format!(", with {}", count(tools, "tool"))).unwrap_or_default();
    format!("{verb} {}{commit} as `{name}`{tools}: {url}", printable(&deployment.source))
}
