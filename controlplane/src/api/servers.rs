//! Servers: how they are declared, and how they are doing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toolquay_config::file::Entry;
use toolquay_config::link::LogSource;
use toolquay_config::{Auth, Isolation, ServerName};
use utoipa::ToSchema;

use super::DeploymentInfo;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ServerStatus {
    #[schema(value_type = String)]
    pub name: ServerName,
    pub url: String,
    pub state: State,
    #[schema(value_type = String)]
    pub auth: Auth,
    #[schema(value_type = String)]
    pub isolation: Isolation,
    /// `process` or `bubblewrap`, if it is hosted.
    pub sandbox: Option<String>,
    pub deployment: Option<DeploymentInfo>,
    /// As counted when it was tried.
    pub tools: Option<usize>,
    /// Why it is disabled, restarting or failed, or why its last deploy failed.
    pub error: Option<String>,
    pub instances: Vec<InstanceStatus>,
}

/// A server is in the greatest state that any of its instances is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Idle,
    Stopping,
    /// Nothing runs, and the last attempt failed.
    Failed,
    Starting,
    Running,
    Restarting,
    RestartBudgetSpent,
    /// It has a source, and no deployment yet.
    Building,
    Disabled,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InstanceStatus {
    pub id: String,
    /// A key's name, or `shared`, `anonymous` or `trial` in brackets.
    pub caller: String,
    pub state: State,
    pub restarts: u64,
    /// How its last process ended.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogEntry {
    /// Rises through one run of the gateway. Pass it as `after` to get what follows.
    pub sequence: u64,
    pub time: String,
    pub instance: String,
    #[schema(value_type = String)]
    pub source: LogSource,
    /// Free of control characters.
    pub text: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ServerDetail {
    #[serde(flatten)]
    pub status: ServerStatus,
    /// For `If-Match`. It changes with the server's settings, secrets and deployment.
    pub revision: String,
    pub declared_by: Origin,
    /// Empty for a server of the gateway's own file.
    #[schema(value_type = Object)]
    pub settings: Entry,
    /// The keys that are left out of `settings`, since they may hold a secret.
    pub hidden_settings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    File,
    Apply,
    Api,
    Deploy,
    BuiltIn,
}

/// A server's keys, as in the configuration file. Values are literal: no `${VAR}` is expanded.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(value_type = Object, example = json!({ "command": "mcp-server-time", "idle_seconds": 60 }))]
pub struct Settings(pub Entry);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Configuration {
    #[serde(alias = "mcpServers", deserialize_with = "super::distinct::servers")]
    pub servers: BTreeMap<String, Settings>,
    /// Files on the gateway's host that hosted servers must not read, such as the one applied.
    #[serde(default)]
    pub hidden_files: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ConfigurationInfo {
    /// For `If-Match`. It changes with any server that is declared through the API.
    pub revision: String,
    #[schema(value_type = Vec<String>)]
    pub servers: Vec<ServerName>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Applied {
    pub dry_run: bool,
    /// That of the configuration in force.
    pub revision: String,
    #[schema(value_type = Vec<String>)]
    pub added: Vec<ServerName>,
    #[schema(value_type = Vec<String>)]
    pub changed: Vec<ServerName>,
    #[schema(value_type = Vec<String>)]
    pub removed: Vec<ServerName>,
    pub unchanged: usize,
    pub disabled: Vec<Disabled>,
    /// Those that were queued for `source` entries. Until one works, its last deployment serves.
    pub builds: Vec<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Disabled {
    #[schema(value_type = String)]
    pub name: ServerName,
    pub cause: String,
}
