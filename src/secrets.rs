//! `toolquay secret`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use toolquay_config::ServerName;
use toolquay_controlplane::api::SecretValue;

use crate::admin::{Admin, member};
use crate::cli::Common;
use crate::output::show;

/// More than the gateway takes, so that it is the one to refuse.
const MAX_READ_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read a value from standard input, and make it one of a server's variables
    Set { name: ServerName, key: String },
    /// List the names of a server's secrets
    List { name: ServerName },
    /// Delete a secret
    Unset { name: ServerName, key: String },
}

pub fn run(command: Command, common: &Common) -> Result<()> {
    let admin = Admin::find(common)?;
    let secrets = |name: &ServerName| format!("servers/{name}/secrets");
    let (names, text): (Vec<String>, _) = match command {
        Command::Set { name, key } => {
            ensure!(
                !key.contains('='),
                "give the variable's name alone; its value is read from standard input"
            );
            let names = admin
                .put(&member(&secrets(&name), &key), &SecretValue { value: read_value(&key)? })?;
            (names, Some(format!("Set {key} for `{name}`.")))
        }
        Command::Unset { name, key } => (
            admin.delete(&member(&secrets(&name), &key))?,
            Some(format!("Deleted {key} from `{name}`.")),
        ),
        Command::List { name } => (admin.get(&secrets(&name))?, None),
    };
    show(common.json, &names, |names| text.unwrap_or_else(|| names.join("\n")))
}

fn read_value(key: &str) -> Result<String> {
    let mut value = String::new();
    if io::stdin().is_terminal() {
        value = rpassword::prompt_password(format!("Value of {key}: "))?;
    } else {
        io::stdin()
            .take(MAX_READ_BYTES)
            .read_to_string(&mut value)
            .context("cannot read the value as text")?;
    }
    // An editor or `echo` adds these, and they are no part of a token. A PEM file keeps its end.
    let line = value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(
        !line.is_empty(),
        "the value is empty; pipe it to this command, or type it at the prompt"
    );
    Ok(if line.contains('\n') { value.trim_start_matches('\u{feff}') } else { line }.to_owned())
}
