//! What the admin API takes and returns. Times are RFC 3339, in UTC.

mod deployments;
mod distinct;
mod keys;
mod page;
mod servers;

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use toolquay_config::ServerName;
use toolquay_sandbox::Mechanism;
use utoipa::{IntoParams, ToSchema};

pub use self::deployments::*;
pub use self::keys::*;
pub use self::page::*;
pub use self::servers::*;

pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Gateway {
    pub version: String,
    pub url: String,
    pub admin_url: String,
    /// `null` for a control plane that serves no clients itself.
    pub workers: Option<usize>,
    /// `io_uring` or `epoll`.
    pub driver: Option<String>,
    /// Of the latest change. It rises through one run of the control plane.
    pub snapshot: u64,
    /// How servers are kept from the gateway's files, if they can be.
    #[schema(value_type = Option<String>)]
    pub confinement: Option<Mechanism>,
}

pub(crate) fn url_of(gateway: &str, server: &ServerName) -> String {
    format!("{gateway}/{server}/mcp")
}

/// What `toolquay status` shows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub gateway: Gateway,
    pub servers: Vec<ServerStatus>,
    pub data_planes: Vec<DataPlane>,
}

/// One in another process.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DataPlane {
    pub id: String,
    pub host: String,
    pub url: String,
    pub workers: usize,
    pub driver: String,
    /// It uses the control plane's data folder, and holds its servers' streams itself.
    pub local: bool,
    pub joined: bool,
    /// When it joined or left.
    pub since: String,
    /// The last that it has confirmed.
    pub snapshot: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct JoinToken {
    pub token: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub error: Cause,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Cause {
    /// `invalid`, `unauthorized`, `forbidden`, `not_found`, `method_not_allowed`, `conflict`,
    /// `condition_failed`, `too_large`, `disk_full` or `internal`.
    pub code: String,
    pub message: String,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// As 2027-01. The default is this month, in UTC.
    pub month: Option<String>,
    #[param(value_type = Option<String>)]
    pub server: Option<ServerName>,
    /// A key's name.
    pub key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    pub month: String,
    #[schema(value_type = String)]
    pub server: ServerName,
    /// A key's id, a subject's, or `(anonymous)`.
    pub caller: String,
    /// The key's name.
    pub key: Option<String>,
    /// The `sub` of an outside issuer's token.
    pub subject: Option<String>,
    /// `tools/call`, `resources/read` or `prompts/get`.
    pub method: String,
    pub tool: Option<String>,
    pub calls: u64,
    pub errors: u64,
    /// What all the calls took together.
    pub seconds: f64,
}
