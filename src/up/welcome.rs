//! What `up` prints once it is serving.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, json};
use toolquay_config::Auth;
use toolquay_controlplane::DataDir;
use toolquay_controlplane::api::{CreatedKey, State, Status};

use crate::output::{show, table};
use crate::status::headline;

const KEY_FILE: &str = "operator.key";

#[derive(Serialize)]
struct Welcome<'a> {
    #[serde(flatten)]
    status: &'a Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_file: Option<PathBuf>,
}

/// Output that is not a terminal tends to end up in a log, so then the key goes to a file.
pub fn print(
    status: &Status,
    first_key: Option<CreatedKey>,
    data: &DataDir,
    json: bool,
) -> Result<()> {
    let mut key = first_key.map(|created| created.key);
    let key_file = key
        .take_if(|_| !io::stdout().is_terminal())
        .map(|key| data.write(KEY_FILE, &key))
        .transpose()?;
    show(json, &Welcome { status, key, key_file }, describe)
}

fn describe(Welcome { status, key, key_file }: &Welcome) -> String {
    let servers = status.servers.iter().map(|server| {
        let place = match (&server.error, server.auth) {
            (Some(cause), _) => format!("disabled: {cause}"),
            (None, Auth::None) => format!("{} (no key needed)", server.url),
            (None, Auth::Required) => server.url.clone(),
        };
        [format!("  {}", server.name), place]
    });
    let keys = match (key, key_file) {
        (Some(key), _) => {
            format!("Your key, shown only now:\n\n  {key}\n\n{}", client_configuration(status, key))
        }
        (_, Some(file)) => format!(
            "Your key is in {}\n\n{}",
            file.display(),
            client_configuration(status, "YOUR_KEY")
        ),
        _ => "Make a key with `toolquay key create NAME`.".to_owned(),
    };
    format!("{}\n\n{}\n\n{keys}\n", headline(&status.gateway), table(servers))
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
