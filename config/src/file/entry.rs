//! One server's entry, laid over the file's `defaults`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::env_file;
use super::expand::Variables;
use super::node::{Fault, Member};
use super::vocabulary::{self, Place};
use crate::{Auth, Isolation, Policy, Program, Server, ServerName};

const YEAR_SECONDS: u32 = 365 * 24 * 3600;
const REMOTE: &str = "remote servers (`url`) are not supported in this version";
const SOURCE: &str = "`source` entries are not supported in this version";
const SWITCHED_OFF: &str = "switched off in the configuration file";

/// An entry as written, with its variables not yet expanded.
#[derive(Clone, Default)]
pub(super) struct Settings {
    policy: Policy,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    env_file: Option<String>,
    cwd: Option<String>,
    switched_off: bool,
    unsupported: Option<&'static str>,
}

impl Settings {
    pub fn read(&mut self, members: &[Member], warnings: &mut Vec<Fault>) -> Result<(), Fault> {
        // The rest of such an entry describes something that will not run, so it is not judged.
        self.unsupported = members.iter().find_map(unsupported_kind).or(self.unsupported);
        if self.unsupported.is_some() {
            return Ok(());
        }
        let mut switched_off = None;
        for member in members {
            match member.key {
                "disabled" => switched_off = switched_off.max(Some(member.boolean()?)),
                "enabled" | "isActive" => switched_off = switched_off.max(Some(!member.boolean()?)),
                _ if self.read_program(member)? || self.read_policy(member)? => {}
                _ => match vocabulary::check_unsupported(member) {
                    Some(verdict) => verdict?,
                    None => warnings.push(vocabulary::judge_unknown(member, Place::Server)?),
                },
            }
        }
        self.switched_off = switched_off.unwrap_or(self.switched_off);
        Ok(())
    }

    /// Returns whether the key is one of the program's.
    fn read_program(&mut self, member: &Member) -> Result<bool, Fault> {
        match member.key {
            "type" => member.choice(&[("stdio", ()), ("local", ())])?,
            "command" => self.command = Some(member.string()?),
            "args" => self.args = member.strings()?,
            "cwd" => self.cwd = Some(member.string()?),
            "envFile" => self.env_file = Some(member.string()?),
            "env" => {
                for variable in member.members()? {
                    if variable.key.is_empty() || variable.key.contains(['=', '\0']) {
                        return Err(
                            variable.fault(format!("{:?} cannot name a variable", variable.key))
                        );
                    }
                    self.env.insert(variable.key.to_owned(), variable.string()?);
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
                policy.isolation = member.choice(&[
                    ("caller", Isolation::Caller),
                    ("shared", Isolation::Shared),
                    ("session", Isolation::Session),
                ])?;
            }
            "timeout_seconds" => policy.timeout = seconds(1)?,
            "idle_seconds" => policy.idle = Some(seconds(0)?).filter(|idle| !idle.is_zero()),
            "max_instances" => policy.max_instances = member.number(1..=10_000)? as usize,
            "max_restarts" => policy.max_restarts = member.number(0..=1000)?,
            "tool_list_filter_by_scope" => policy.filter_lists = member.boolean()?,
            "disabledTools" | "disabled_tools" | "excludeTools" => {
                policy.tools.off.extend(member.strings()?)
            }
            "includeTools" | "enabledTools" | "enabled_tools" | "allowedTools" | "tools" => {
                policy.tools.only.push(member.strings()?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn switch_off(&mut self) {
        self.switched_off = true;
    }

    pub fn into_server(
        mut self,
        name: ServerName,
        entry: &Member,
        variables: &Variables,
    ) -> Result<Server, Fault> {
        // Without keys there are no callers to tell apart.
        if self.policy.auth == Auth::None && self.policy.isolation == Isolation::Caller {
            self.policy.isolation = Isolation::Shared;
        }
        let env_file = self.env_file.as_ref().map(|path| variables.path(path)).transpose();
        let program = match (&self.command, self.unsupported) {
            _ if self.switched_off => Err(SWITCHED_OFF.to_owned()),
            (_, Some(cause)) => Err(cause.to_owned()),
            (Some(command), None) if !command.trim().is_empty() => env_file
                .clone()
                .and_then(|env_file| self.program(command.trim(), env_file, variables)),
            _ => return Err(entry.fault(format!("the server {:?} needs a `command`", entry.key))),
        };
        Ok(Server { name, policy: self.policy, program, env_file: env_file.ok().flatten() })
    }

    fn program(
        &self,
        command: &str,
        env_file: Option<PathBuf>,
        variables: &Variables,
    ) -> Result<Program, String> {
        let mut env = env_file.map(|path| env_file::read(&path)).transpose()?.unwrap_or_default();
        for (name, value) in &self.env {
            env.insert(name.clone(), variables.expand(value)?);
        }
        Ok(Program {
            command: variables.expand_with_home(command)?,
            args: self.args.iter().map(|arg| variables.expand(arg)).collect::<Result<_, _>>()?,
            env,
            cwd: self
                .cwd
                .as_ref()
                .map_or_else(|| Ok(variables.workspace.clone()), |cwd| variables.path(cwd))?,
        })
    }
}

fn unsupported_kind(member: &Member) -> Option<&'static str> {
    match member.key {
        "url" | "httpUrl" | "serverUrl" | "baseUrl" if !member.is("") => Some(REMOTE),
        "source" if !member.is("custom") => Some(SOURCE),
        _ => None,
    }
}
