//! An entry with its defaults, variables, paths and `envFile` all filled in, as the API takes it.

use serde_json::json;

use super::Entry;
use crate::{Server, Upstream};

/// `options` are the keys that mean the same wherever they are read.
pub(super) fn entry_of(server: &Server, mut options: Entry, has_cwd: bool) -> Entry {
    let specific = match &server.upstream {
        Err(cause) => return Entry::from_iter([("disabled_because".into(), json!(cause))]),
        Ok(Upstream::Program(program)) => json!({
            "command": program.command,
            "args": program.args,
            "env": program.env,
            // In a sandbox, naming it would show it to the server.
            "cwd": (has_cwd || server.walls.is_none()).then(|| program.cwd.to_string_lossy()),
        }),
        Ok(Upstream::Remote(remote)) => json!({
            "url": remote.url(),
            "headers": remote.headers_as_written(),
            "type": remote.is_sse.then_some("sse"),
        }),
        Ok(Upstream::Source(sourced)) => json!({
            "source": sourced.recipe.source.to_string(),
            "root_directory": sourced.recipe.root_directory,
            "args": sourced.recipe.args,
            "env": sourced.env,
        }),
    };
    let tools = &server.policy.tools;
    let switches = json!({ "disabledTools": tools.off, "includeTools": tools.only });
    options.extend([specific, switches].iter().flat_map(|own| own.as_object().cloned()).flatten());
    options.retain(|_, value| ![json!(null), json!([]), json!({})].contains(value));
    options
}
