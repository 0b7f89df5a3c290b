//! What a request to deploy comes to, with all that is declared already.

use serde_json::Value;
use toolquay_config::file::{self, Entry};
use toolquay_config::{Environment, Server, ServerName, Sourced};

use crate::Error;
use crate::api::NewDeployment;
use crate::deployment::Declared;
use crate::desk::Desk;
use crate::secrets::{bind_git_token, check_variables};

/// Each deploy of a source states these afresh. Other settings stay until they are changed.
const RECIPE_KEYS: [&str; 6] =
    ["source", "root_directory", "entry_command", "build_command", "args", "sandbox"];

/// What a deploy is to build, and what it is to change if that works.
#[derive(Clone, PartialEq)]
pub(super) struct Wish {
    pub server: Server,
    pub declared: Declared,
    pub secrets: Environment,
}

pub(super) fn wish(desk: &Desk, name: &ServerName, new: &NewDeployment) -> Result<Wish, Error> {
    let mut given = Environment::new();
    let (server, declared) = match desk.declared(name).map(|offer| &offer.server) {
        Some(server) => {
            let sourced =
                server.sourced().filter(|_| new.settings.is_empty()).ok_or_else(|| {
                    Error::Conflict(format!(
                        "`{name}` is in the configuration; change it there, or choose another name"
                    ))
                })?;
            let (recipe, is_sandboxed) = (sourced.recipe.clone(), server.walls.is_some());
            (server.clone(), Declared::File { recipe, is_sandboxed })
        }
        None => {
            let mut entry = merged(desk.entry(name), &new.settings).ok_or_else(|| {
                Error::NotFound(format!("`{name}` has not been deployed; give a source"))
            })?;
            let mut server = file::read_entry(name, &entry).map_err(Error::Invalid)?;
            let sourced = match &server.upstream {
                Err(cause) => return Err(Error::Invalid(cause.clone())),
                Ok(_) => server
                    .sourced()
                    .ok_or_else(|| Error::Invalid("a deploy needs a `source`".into()))?,
            };
            // Its variables, and a token in its URL, are kept as secrets instead.
            entry.insert("source".into(), sourced.recipe.source.to_string().into());
            entry.retain(|key, _| key != "env" && key != "envFile");
            given = server.env_mut().map(std::mem::take).unwrap_or_default();
            (server, Declared::Entry(entry))
        }
    };
    let mut secrets = desk.own_secrets(name);
    let host = server.sourced().and_then(|own| own.recipe.source.git_host());
    // A token for one git host must never be shown to another.
    if secrets.get(Sourced::GIT_TOKEN_HOST).is_some_and(|own| Some(own.as_str()) != host) {
        secrets.remove(Sourced::GIT_TOKEN);
    }
    secrets.extend(given.into_iter().chain(new.env.clone()));
    bind_git_token(&mut secrets, host);
    check_variables(&secrets)?;
    Ok(Wish { server, declared, secrets })
}

/// `None` if neither has a source. In `changes`, `null` takes a setting away.
fn merged(earlier: Option<&Entry>, changes: &Entry) -> Option<Entry> {
    let mut entry = earlier.cloned().unwrap_or_default();
    if changes.contains_key("source") {
        entry.retain(|key, _| !RECIPE_KEYS.contains(&key.as_str()));
    }
    entry.extend(changes.clone());
    entry.retain(|_, value| *value != Value::Null);
    entry.contains_key("source").then_some(entry)
}

/// The recipe of `earlier`, with every other setting of `current`.
pub(super) fn with_recipe_of(earlier: &Entry, current: &Entry) -> Option<Entry> {
    let mut recipe = earlier.clone();
    recipe.retain(|key, _| RECIPE_KEYS.contains(&key.as_str()));
    merged(Some(current), &recipe)
}
