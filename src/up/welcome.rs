//! What `up` prints once it is serving.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, json};
use toolquay_config::Auth;
use toolquay_controlplane::DataDir;
use toolquay_controlplane::api::{State, Status};

use crate::output::{show, table};
use crate::status::{headline, no_data_plane};

const KEY_FILE: &str = "operator.key";

#[derive(Serialize)]
pub enum FirstKey {
    #[serde(rename = "key")]
    Shown(String),
    #[serde(rename = "key_file")]
    Filed(PathBuf),
}

impl FirstKey {
    /// Output that is not a terminal tends to end up in a log, so then the key goes to a file.
    pub fn hand_over(key: String, data: &DataDir) -> Result<Self> {
        Ok(if io::stdout().is_terminal() {
            Self::Shown(key)
        } else {
            Self::Filed(data.write(KEY_FILE, &key)?)
        })
    }
}

#[derive(Serialize)]
struct Welcome<'a> {
    #[serde(flatten)]
    status: &'a Status,
    #[serde(flatten)]
    first_key: Option<FirstKey>,
}

pub fn print(status: &Status, first_key: Option<FirstKey>, json: bool) -> Result<()> {
    show(json, &Welcome { status, first_key }, describe)
}

/// Each server's URL, or why it has none.
pub fn servers(status: &Status) -> String {
    let rows = status.servers.iter().map(|server| {
        let place = match (&server.error, server.auth) {
            (Some(cause), _) if server.state == State::Disabled => format!("disabled: {cause}"),
            _ if server.state == State::Building => format!("{} (once it is built)", server.url),
            (_, Auth::None) => format!("{} (no key needed)", server.url),
            (_, Auth::Required) => server.url.clone(),
        };
        [format!("  {}", server.name), place]
    });
    table(rows)
}

fn describe(Welcome { status, first_key }: &Welcome) -> String {
    let keys = match first_key {
        Some(FirstKey::Shown(key)) => {
            format!("Your key, shown only now:\n\n  {key}\n\n{}", client_configuration(status, key))
        }
        Some(FirstKey::Filed(file)) => format!(
            "Your key is in {}\n\n{}",
            file.display(),
            client_configuration(status, "YOUR_KEY")
        ),
        None => "Make a key with `toolquay key create NAME`.".to_owned(),
    };
    let gateway = &status.gateway;
    let hint =
        gateway.workers.map_or_else(|| format!("\n{}", no_data_plane(gateway)), |_| String::new());
    format!("{}{hint}\n\n{}\n\n{keys}\n", headline(gateway), servers(status))
}

fn client_configuration(status: &Status, key: &str) -> String {
    let enabled = status.servers.iter().filter(|server| server.state != State::Disabled);
    let headers = json!({ "Authorization": format!("Bearer {key}") });
    let entries: Map<_, _> = enabled
        .map(|server| {
            (
                server.name.to_string(),
                json!({ "type": "http", "url": server.url, "headers": headers }),
            )
        })
        .collect();
    format!(
        "Paste this into your MCP client's configuration:\n\n{:#}",
        json!({ "mcpServers": entries })
    )
}
