//! A server as the operator declares it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolquay_protocol::Era;

use crate::{Remote, ServerName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Server {
    pub name: ServerName,
    pub policy: Policy,
    /// What serves its calls, or why this entry is disabled.
    pub upstream: Result<Upstream, String>,
    /// The `envFile`, whose variables are already in use.
    pub env_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Upstream {
    Program(Program),
    Remote(Remote),
}

impl Server {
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
    pub env: BTreeMap<String, String>,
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Policy {
    pub auth: Auth,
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
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            auth: Auth::Required,
            isolation: Isolation::Caller,
            era: None,
            timeout: Duration::from_secs(300),
            idle: Some(Duration::from_secs(3600)),
            cache: Duration::from_secs(30),
            max_instances: 128,
            max_restarts: 10,
            filter_lists: true,
            tools: ToolSwitches::default(),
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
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
