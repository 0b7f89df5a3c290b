//! `toolquay key`.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use toolquay_config::{Scope, ServerName};
use toolquay_controlplane::api::{CreatedKey, DataPlane, KeyInfo, NewKey};

use crate::admin::{Admin, member};
use crate::cli::{Common, variables};
use crate::output::{label, show, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key, and show its secret this once
    Create(CreateArgs),
    /// List keys, without their secrets
    List,
    /// Stop a key from working, and end its calls, streams and instances
    Revoke { name: String },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    name: String,
    /// A server that the key may use; repeatable [default: all]
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<ServerName>,
    /// What it may do, such as `tools:*` or `tools:call:search`; repeatable [default: *]
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<Scope>,
    /// How long it works, such as 30d or 12h [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    expires: Option<Duration>,
    /// The most calls in a UTC month, to all its servers together [default: no limit]
    #[arg(long, value_name = "N")]
    monthly_quota: Option<u32>,
    /// The caller's own credential for its one --server, or with NAME alone passed on; repeatable
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// A key of your own, whose instances use your real home folder
    #[arg(long)]
    operator: bool,
}

pub fn run(command: Command, common: &Common) -> Result<()> {
    match command {
        Command::Create(CreateArgs {
            name,
            servers,
            scopes,
            expires,
            monthly_quota,
            env,
            operator,
        }) => {
            let new = NewKey {
                name,
                servers,
                scopes,
                expires_in_seconds: expires.map(|time| time.as_secs()),
                monthly_quota,
                operator,
                env: variables(&env)?,
            };
            show(common.json, &Admin::find(common)?.post("keys", &new)?, |created: &CreatedKey| {
                format!(
                    "{}\n\nThe secret, shown only now:\n\n  {}\n",
                    describe([&created.info]),
                    created.key
                )
            })
        }
        Command::List => {
            show(common.json, &Admin::find(common)?.all("keys", &[])?, |keys: &Vec<KeyInfo>| {
                describe(keys)
            })
        }
        Command::Revoke { name } => {
            let admin = Admin::find(common)?;
            let revoked = admin.delete(&member("keys", &name))?;
            show(common.json, &revoked, |key: &KeyInfo| format!("Revoked `{}`.", key.name))?;
            let planes: Vec<DataPlane> = admin.all("dataplanes", &[])?;
            for DataPlane { id, url, .. } in planes.iter().filter(|own| !own.joined) {
                tracing::warn!(
                    "data plane {id} at {url} is away; if it is running, it takes the key until it is back"
                );
            }
            Ok(())
        }
    }
}

fn describe<'a>(keys: impl IntoIterator<Item = &'a KeyInfo>) -> String {
    let heading = ["NAME", "ID", "STATE", "OPERATOR", "EXPIRES", "QUOTA", "SERVERS", "SCOPES"]
        .map(String::from);
    let rows = keys.into_iter().map(|key| {
        [
            key.name.clone(),
            key.id.clone(),
            label(key.state),
            if key.operator { "yes" } else { "no" }.into(),
            key.expires_at.clone().unwrap_or_else(|| "never".into()),
            key.monthly_quota.map_or_else(|| "none".into(), |own| own.to_string()),
            if key.servers.is_empty() { "all".into() } else { spaced(&key.servers) },
            spaced(&key.scopes),
        ]
    });
    table([heading].into_iter().chain(rows))
}

fn spaced(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}
