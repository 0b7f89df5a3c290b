//! Builds, deployments and secrets.

use serde::{Deserialize, Serialize};
use toolquay_config::file::Entry;
use toolquay_config::{Environment, ServerName};
use utoipa::ToSchema;

use super::LogEntry;

/// With no `source` among its settings, the server's last one is built again.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDeployment {
    /// Keys as in the configuration file. `null` takes one away.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub settings: Entry,
    /// Added to the server's secrets, if the deploy works.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: Environment,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Build {
    pub id: u64,
    #[serde(flatten)]
    pub state: BuildState,
    pub log: Vec<LogEntry>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum BuildState {
    /// For its turn.
    Waiting,
    Running,
    Deployed(Deployed),
    Failed {
        error: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Deployed {
    #[schema(value_type = String)]
    pub name: ServerName,
    pub url: String,
    pub tools: Option<usize>,
    pub deployment: DeploymentInfo,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeploymentInfo {
    pub id: String,
    pub source: String,
    pub commit: Option<String>,
    /// `stdio` or `http`.
    pub transport: String,
    pub created_at: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Removed {
    #[schema(value_type = String)]
    pub removed: ServerName,
    /// Those that had credentials of their own for it.
    pub revoked_keys: Vec<String>,
    /// The configuration file declares it too, so it is served from there and keeps its data.
    pub served_from_file: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    pub value: String,
}

/// The only time that the secret is shown.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    pub url: String,
    pub secret: String,
}
