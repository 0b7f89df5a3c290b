//! A server as the operator declares it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolquay_protocol::Era;

use crate::{Egress, Recipe, Remote, ServerName, TokenIssuer};

/// Variables by name.
pub type Environment = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Server {
    pub name: ServerName,
    pub policy: Policy,
    /// What serves its calls, or why this entry is disabled.
    pub upstream: Result<Upstream, String>,
    /// The `envFile`, whose variables are already in use.
    pub env_file: Option<PathBuf>,
    /// `None` unless it runs in bubblewrap.
    pub walls: Option<Walls>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Upstream {
    Program(Program),
    Remote(Remote),
    Source(Box<Sourced>),
}

/// A server that is built from source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Sourced {
    pub recipe: Recipe,
    pub env: Environment,
    /// How long a build may take, and each candidate to answer.
    pub build_limit: Duration,
    pub start_limit: Duration,
}

impl Sourced {
    /// These variables are for the gateway, and never reach the server.
    pub const RESERVED: [&str; 3] = [Self::GIT_TOKEN, Self::GIT_TOKEN_HOST, Self::WEBHOOK_SECRET];
    pub const GIT_TOKEN_HOST: &str = "TOOLQUAY_GIT_TOKEN_HOST";
    pub const GIT_TOKEN: &str = "TOOLQUAY_GIT_TOKEN";
    pub const WEBHOOK_SECRET: &str = "TOOLQUAY_WEBHOOK_SECRET";
}

/// What a server in bubblewrap may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Walls {
    pub egress: Egress,
    pub server: Allowance,
    pub build: Allowance,
    /// A `command`'s `cwd`, which it may read.
    pub folder: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Allowance {
    pub memory_bytes: u64,
    /// Threads count too.
    pub processes: u32,
}

impl Default for Walls {
    fn default() -> Self {
        Self {
            egress: Egress::default(),
            server: Allowance { memory_bytes: 2 << 30, processes: 1024 },
            build: Allowance { memory_bytes: 4 << 30, processes: 4096 },
            folder: None,
        }
    }
}

impl Server {
    /// One with no `envFile` and no sandbox.
    pub fn of_program(name: ServerName, policy: Policy, program: Program) -> Self {
        Self { name, policy, upstream: Ok(Upstream::Program(program)), env_file: None, walls: None }
    }

    pub fn disabled(name: ServerName, cause: String) -> Self {
        Self { name, policy: Policy::default(), upstream: Err(cause), env_file: None, walls: None }
    }

    pub fn sourced(&self) -> Option<&Sourced> {
        match &self.upstream {
            Ok(Upstream::Source(sourced)) => Some(sourced),
            _ => None,
        }
    }

    /// The variables that are declared for it, if it is hosted.
    pub fn env_mut(&mut self) -> Option<&mut Environment> {
        match &mut self.upstream {
            Ok(Upstream::Program(program)) => Some(&mut program.env),
            Ok(Upstream::Source(sourced)) => Some(&mut sourced.env),
            _ => None,
        }
    }

    pub fn remote(&self) -> Option<&Remote> {
        match &self.upstream {
            Ok(Upstream::Remote(remote)) => Some(remote),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: Environment,
    pub cwd: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    Required,
    None,
}

/// Who shares one running instance of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    Caller,
    Shared,
    Session,
}

/// How the gateway treats a server's callers and instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub auth: Auth,
    /// Whose tokens it takes beside the gateway's keys.
    pub issuer: Option<Arc<TokenIssuer>>,
    pub isolation: Isolation,
    /// The era in which to address a server that speaks both. `None` leaves that to the gateway.
    pub era: Option<Era>,
    /// How long a call may go without a reply or a progress notification.
    pub timeout: Duration,
    /// How long an unused instance keeps running; `None` is for ever.
    pub idle: Option<Duration>,
    /// How long a list is cached. Zero switches the cache off.
    pub cache: Duration,
    pub max_instances: usize,
    pub max_restarts: u32,
    pub filter_lists: bool,
    pub tools: ToolSwitches,
    /// For each caller.
    pub rate_limit: Option<RateLimit>,
    /// For all callers together.
    pub monthly_quota: Option<u32>,
}

/// At most so many requests in any stretch of time of this length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateLimit {
    pub requests: u32,
    pub window: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            auth: Auth::Required,
            issuer: None,
            isolation: Isolation::Caller,
            era: None,
            timeout: Duration::from_secs(300),
            idle: Some(Duration::from_secs(3600)),
            cache: Duration::from_secs(30),
            max_instances: 128,
            max_restarts: 10,
            filter_lists: true,
            tools: ToolSwitches::default(),
            rate_limit: None,
            monthly_quota: None,
        }
    }
}

impl Policy {
    /// A remote session costs the gateway next to nothing, so each client can have its own.
    pub fn for_remote() -> Self {
        Self { isolation: Isolation::Session, max_instances: 10_000, ..Self::default() }
    }
}

/// Tools that the file switches off for everyone. In a pattern, `*` stands for any text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolSwitches {
    /// A tool must match a pattern in each of these lists.
    pub only: Vec<Vec<String>>,
    pub off: Vec<String>,
}

impl ToolSwitches {
    pub fn all_on(&self) -> bool {
        self.only.is_empty() && self.off.is_empty()
    }

    pub fn is_on(&self, tool: &str) -> bool {
        let listed = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, tool));
        self.only.iter().all(|patterns| listed(patterns)) && !listed(&self.off)
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, later)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = later.rsplit_once('*').unwrap_or(("", later));
    let inner = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text() {
        for pattern in ["*", "delete_file", "delete_*", "*_file", "d*_*e", "*file*"] {
            assert!(matches(pattern, "delete_file"), "{pattern}");
        }
        for pattern in ["", "delete", "*_dir", "delete_file*e", "d*x*e"] {
            assert!(!matches(pattern, "delete_file"), "{pattern}");
        }
    }
}
