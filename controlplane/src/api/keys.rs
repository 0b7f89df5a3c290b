//! Keys.

use serde::{Deserialize, Serialize};
use toolquay_config::{Environment, Scope, ServerName};
use utoipa::ToSchema;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    pub name: String,
    /// Empty covers every server.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub servers: Vec<ServerName>,
    /// Empty means `*`.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub scopes: Vec<Scope>,
    pub expires_in_seconds: Option<u64>,
    /// Calls to all its servers together.
    pub monthly_quota: Option<u32>,
    #[serde(default)]
    pub operator: bool,
    /// The caller's own credentials, for its one server.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: Environment,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyInfo {
    pub name: String,
    pub id: String,
    pub state: KeyState,
    #[schema(value_type = Vec<String>)]
    pub servers: Vec<ServerName>,
    #[schema(value_type = Vec<String>)]
    pub scopes: Vec<Scope>,
    pub monthly_quota: Option<u32>,
    pub operator: bool,
    pub created_at: String,
    pub expires_at: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyState {
    Active,
    Expired,
    Revoked,
}

/// The only time that the secret is shown.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct CreatedKey {
    pub key: String,
    #[serde(flatten)]
    pub info: KeyInfo,
}
