//! One server's entry, laid over the file's `defaults`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use toolquay_protocol::Era;

use super::expand::Variables;
use super::hosting::Hosting;
use super::node::{Fault, Member};
use super::vocabulary::{self, Place};
use super::{Entry, env_file, literal};
use crate::remote::Piece;
use crate::{
    Auth, Environment, Isolation, Policy, Program, RateLimit, Remote, Server, ServerName, Upstream,
};

const YEAR_SECONDS: u32 = 365 * 24 * 3600;
const SWITCHED_OFF: &str = "switched off in the configuration";

/// An entry as written, with its variables not yet expanded.
#[derive(Clone, Default)]
pub(super) struct Settings {
    policy: Policy,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    env_file: Option<String>,
    cwd: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    transport: Option<Transport>,
    /// Their defaults depend on the kind of server.
    isolation: Option<Isolation>,
    max_instances: Option<usize>,
    /// With the cause.
    switched_off: Option<String>,
    /// The keys that need no expanding, as they were written.
    options: Entry,
    hosting: Hosting,
}

#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Stdio,
    Http,
    Sse,
}

const TRANSPORTS: &[(&str, Transport)] = &[
    ("stdio", Transport::Stdio),
    ("local", Transport::Stdio),
    ("http", Transport::Http),
    ("streamable-http", Transport::Http),
    ("streamable_http", Transport::Http),
    ("streamableHttp", Transport::Http),
    ("remote", Transport::Http),
    ("sse", Transport::Sse),
];

impl Settings {
    pub fn read(&mut self, members: &[Member], warnings: &mut Vec<Fault>) -> Result<(), Fault> {
        let mut switched_off = None;
        for member in members {
            match member.key {
                "disabled" => switched_off = switched_off.max(Some(member.boolean()?)),
                "enabled" | "isActive" => switched_off = switched_off.max(Some(!member.boolean()?)),
                "disabled_because" => self.switched_off = Some(member.string()?),
                _ if self.read_program(member)?
                    || self.read_remote(member, warnings)?
                    || self.read_switches(member)? => {}
                _ if self.read_policy(member)? || self.hosting.read(member)? => {
                    self.options.insert(member.key.to_owned(), member.to_json());
                }
                _ => match vocabulary::check_unsupported(member) {
                    Some(verdict) => verdict?,
                    None => warnings.push(vocabulary::judge_unknown(member, Place::Server)?),
                },
            }
        }
        if let Some(is_off) = switched_off {
            self.switched_off = is_off.then(|| SWITCHED_OFF.into());
        }
        Ok(())
    }

    /// Returns whether the key is one of the program's.
    fn read_program(&mut self, member: &Member) -> Result<bool, Fault> {
        match member.key {
            "type" => self.transport = Some(member.choice(TRANSPORTS)?),
            "command" => self.command = Some(member.string()?),
            "args" => self.args = member.strings()?,
            "cwd" => self.cwd = Some(member.string()?),
            "envFile" => self.env_file = Some(member.string()?),
            "env" => {
                for variable in member.members()? {
                    super::check_variable_name(variable.key)
                        .map_err(|text| variable.fault(text))?;
                    self.env.insert(variable.key.to_owned(), variable.string()?);
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Returns whether the key is one of a remote server's.
    fn read_remote(&mut self, member: &Member, warnings: &mut Vec<Fault>) -> Result<bool, Fault> {
        match member.key {
            "url" | "httpUrl" | "serverUrl" | "baseUrl" => {
                let url = Some(member.string()?).filter(|url| !url.trim().is_empty());
                if url.is_some() && self.url.is_some() && url != self.url {
                    return Err(member.fault("the entry has two different URLs; keep one"));
                }
                self.url = url.or(self.url.take());
            }
            "headers" => {
                for header in member.members()? {
                    if Remote::sets_itself(header.key) {
                        warnings.push(vocabulary::ignored(&header));
                    } else {
                        self.headers.insert(header.key.to_ascii_lowercase(), header.string()?);
                    }
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Returns whether the key is one of the policy's.
    fn read_policy(&mut self, member: &Member) -> Result<bool, Fault> {
        let policy = &mut self.policy;
        let seconds =
            |least| member.number(least..=YEAR_SECONDS).map(|n| Duration::from_secs(n.into()));
        match member.key {
            "auth" => {
                policy.auth =
                    member.choice(&[("required", Auth::Required), ("none", Auth::None)])?
            }
            "isolation" => {
                self.isolation = Some(member.choice(&[
                    ("caller", Isolation::Caller),
                    ("shared", Isolation::Shared),
                    ("session", Isolation::Session),
                ])?);
            }
            "prefer_era" => {
                policy.era = member.choice(&[
                    ("auto", None),
                    ("legacy", Some(Era::Legacy)),
                    ("modern", Some(Era::Modern)),
                ])?
            }
            "timeout_seconds" => policy.timeout = seconds(1)?,
            "idle_seconds" => policy.idle = Some(seconds(0)?).filter(|idle| !idle.is_zero()),
            "token_issuer" => policy.issuer = Some(super::issuer::read(member)?.into()),
            "rate_limit" => policy.rate_limit = Some(rate_limit(member)?),
            "monthly_quota" => policy.monthly_quota = Some(member.number(0..=u32::MAX)?),
            "cache_seconds" => policy.cache = seconds(0)?,
            "max_instances" => self.max_instances = Some(member.number(1..=10_000)? as usize),
            "max_restarts" => policy.max_restarts = member.number(0..=1000)?,
            "tool_list_filter_by_scope" => policy.filter_lists = member.boolean()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Returns whether the key switches tools on or off.
    fn read_switches(&mut self, member: &Member) -> Result<bool, Fault> {
        let policy = &mut self.policy;
        match member.key {
            "disabledTools" | "disabled_tools" | "excludeTools" => {
                policy.tools.off.extend(member.strings()?)
            }
            "includeTools" | "enabledTools" | "enabled_tools" | "allowedTools" | "tools" => {
                policy.tools.only.extend(member.lists()?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn switch_off(&mut self) {
        self.switched_off = Some(SWITCHED_OFF.into());
    }

    pub fn is_switched_off(&self) -> bool {
        self.switched_off.is_some()
    }

    /// Also gives the entry as the API takes it.
    pub fn into_server(
        mut self,
        name: ServerName,
        entry: &Member,
        variables: &Variables,
    ) -> Result<(Server, Entry), Fault> {
        let command = self.command.as_deref().map(str::trim).filter(|own| !own.is_empty());
        // Some clients leave the other kind's key behind when an entry's `type` is changed.
        let url = self
            .url
            .as_deref()
            .filter(|_| command.is_none() || self.transport != Some(Transport::Stdio));
        let usual = if url.is_some() { Policy::for_remote() } else { Policy::default() };
        self.policy.isolation = self.isolation.unwrap_or(usual.isolation);
        self.policy.max_instances = self.max_instances.unwrap_or(usual.max_instances);
        // Without keys there are no callers to tell apart.
        if self.policy.auth == Auth::None && self.policy.isolation == Isolation::Caller {
            self.policy.isolation = Isolation::Shared;
        }
        let env_file = self.env_file.as_ref().map(|path| variables.path(path)).transpose();
        let fault = |text| Err(entry.fault(format!("the server {:?} {text}", entry.key)));
        let env = || env_file.clone().and_then(|file| self.env(file, variables));
        let args = || self.args.iter().map(|arg| variables.expand(arg)).collect::<Result<_, _>>();
        let upstream = match (command, url, self.transport) {
            _ if let Some(cause) = &self.switched_off => Err(cause.clone()),
            (Some(_), ..) | (_, Some(_), _) if self.hosting.has_source() => {
                return fault(
                    "has a `source`, so it takes an `entry_command`, and no `command` or `url`",
                );
            }
            _ if self.hosting.has_source() && self.cwd.is_some() => {
                return fault("has a `source`, so it takes a `root_directory`, and no `cwd`");
            }
            _ if self.hosting.has_source() => env()
                .and_then(|env| self.hosting.sourced(args()?, env, variables))
                .map(|sourced| Upstream::Source(Box::new(sourced))),
            _ if self.hosting.has_recipe() => {
                return fault(
                    "needs a `source` for its `root_directory`, `entry_command` or `build_command`",
                );
            }
            (Some(_), Some(_), None) => return fault("has both a `command` and a `url`; keep one"),
            (_, Some(url), _) => self.remote(url, variables).map(Upstream::Remote),
            (_, None, Some(Transport::Http | Transport::Sse)) => {
                return fault("needs a `url` for its `type`");
            }
            (Some(command), None, _) => env()
                .and_then(|env| self.program(command, args()?, env, variables))
                .map(Upstream::Program),
            (None, None, _) => return fault("needs a `command`, a `url` or a `source`"),
        };
        let walls = match &upstream {
            Ok(Upstream::Source(_)) => self.hosting.walls(None),
            Ok(Upstream::Program(own)) => self.hosting.walls(self.cwd.as_ref().map(|_| &own.cwd)),
            _ => Ok(None),
        };
        let server = Server {
            name,
            policy: self.policy,
            upstream: walls.clone().and(upstream),
            env_file: env_file.ok().flatten(),
            walls: walls.unwrap_or_default(),
        };
        let literal = literal::entry_of(&server, self.options, self.cwd.is_some());
        Ok((server, literal))
    }

    fn remote(&self, url: &str, variables: &Variables) -> Result<Remote, String> {
        let (mut fixed, mut personal) = (Vec::new(), Vec::new());
        for (name, value) in &self.headers {
            let pieces = variables.expand_for_callers(value)?;
            match &pieces[..] {
                [Piece::Text(text)] => fixed.push((name.clone(), text.clone())),
                _ => personal.push((name.clone(), pieces)),
            }
        }
        let are_apart =
            self.policy.auth == Auth::Required && self.policy.isolation != Isolation::Shared;
        if !personal.is_empty() && !are_apart {
            return Err(
                "`${caller:…}` needs callers with keys, and an `isolation` other than \"shared\""
                    .into(),
            );
        }
        Remote::new(&variables.expand(url)?, fixed, self.transport == Some(Transport::Sse))?
            .with_personal(personal)
    }

    fn env(&self, file: Option<PathBuf>, variables: &Variables) -> Result<Environment, String> {
        let mut env = file.map(|path| env_file::read(&path)).transpose()?.unwrap_or_default();
        for (name, value) in &self.env {
            env.insert(name.clone(), variables.expand(value)?);
        }
        Ok(env)
    }

    fn program(
        &self,
        command: &str,
        args: Vec<String>,
        env: Environment,
        variables: &Variables,
    ) -> Result<Program, String> {
        Ok(Program {
            command: variables.expand_with_home(command)?,
            args,
            env,
            cwd: self
                .cwd
                .as_ref()
                .map_or_else(|| Ok(variables.workspace.clone()), |cwd| variables.path(cwd))?,
        })
    }
}

fn rate_limit(member: &Member) -> Result<RateLimit, Fault> {
    let shape =
        || member.fault(r#"write `rate_limit` as { "requests": 100, "window_seconds": 60 }"#);
    let (mut requests, mut seconds) = (None, None);
    for part in member.members().map_err(|_| shape())? {
        match part.key {
            "requests" => requests = Some(part.number(1..=u32::MAX)?),
            "window_seconds" => seconds = Some(part.number(1..=31 * 86_400)?),
            _ => return Err(shape()),
        }
    }
    let (requests, seconds) = requests.zip(seconds).ok_or_else(shape)?;
    Ok(RateLimit { requests, window: Duration::from_secs(seconds.into()) })
}
