//! Decides what to make of a key that the reader does not act on.

use super::node::{Fault, Member};

const TOP_KEYS: &[&str] = &["mcpServers", "servers", "defaults"];

const SERVER_KEYS: &[&str] = &[
    "command",
    "args",
    "env",
    "envFile",
    "cwd",
    "type",
    "url",
    "headers",
    "source",
    "root_directory",
    "entry_command",
    "build_command",
    "build_seconds",
    "start_seconds",
    "sandbox",
    "egress",
    "memory_mb",
    "max_processes",
    "build_memory_mb",
    "build_processes",
    "auth",
    "token_issuer",
    "isolation",
    "prefer_era",
    "timeout_seconds",
    "idle_seconds",
    "cache_seconds",
    "rate_limit",
    "monthly_quota",
    "max_instances",
    "max_restarts",
    "tool_list_filter_by_scope",
    "disabled",
    "enabled",
    "disabledTools",
    "excludeTools",
    "includeTools",
];

/// Options that this version lacks, each with the one value that describes what it does anyway.
const UNSUPPORTED: &[(&str, Option<&str>)] = &[
    ("port", None),
    ("tool_schema_slim", Some("false")),
    ("tool_search_mode", Some("false")),
    ("tool_code_mode", Some("false")),
    ("validate_arguments", Some("false")),
    ("concurrency", None),
    ("serialize_destructive", Some("false")),
    ("max_output_bytes", None),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Top,
    Server,
}

/// A warning for another client's key; an error for one of ours, misspelt or misplaced, since
/// ignoring it could leave a server more open than its operator believes.
pub(super) fn judge_unknown(member: &Member, place: Place) -> Result<Fault, Fault> {
    let key = member.key;
    let server_keys = SERVER_KEYS.iter().copied().chain(UNSUPPORTED.iter().map(|(key, _)| *key));
    let suggestion = match place {
        Place::Top => {
            // Other clients use these names at the top of their own settings.
            let ambiguous = ["env", "type", "url", "sandbox", "port"].contains(&key);
            if !ambiguous && server_keys.clone().any(|own| own == key) {
                return Err(
                    member.fault(format!("`{key}` belongs in a server's entry or in `defaults`"))
                );
            }
            near_miss(key, TOP_KEYS.iter().copied())
        }
        Place::Server => near_miss(key, server_keys),
    };
    // A key such as `source` is ours, and also another client's.
    match suggestion.filter(|own| *own != key) {
        Some(own) => {
            Err(member
                .fault(format!("unknown key `{}`; did you mean `{own}`?", key.escape_debug())))
        }
        None => Ok(ignored(member)),
    }
}

pub(super) fn ignored(member: &Member) -> Fault {
    member.fault(format!(
        "`{}` means nothing to Toolquay here and is ignored",
        member.key.escape_debug()
    ))
}

/// `None` if the key is not one of the unsupported options.
pub(super) fn check_unsupported(member: &Member) -> Option<Result<(), Fault>> {
    let (key, harmless) = UNSUPPORTED.iter().find(|(key, _)| *key == member.key)?;
    Some(match harmless {
        Some(value) if member.is(value) => Ok(()),
        Some(value) => Err(member.fault(format!("`{key}` can only be {value} in this version"))),
        None => Err(member.fault(format!("`{key}` is not supported in this version; remove it"))),
    })
}

pub(super) fn near_miss(
    key: &str,
    known: impl Iterator<Item = &'static str>,
) -> Option<&'static str> {
    let squash = |key: &str| key.to_lowercase().replace(['_', '-', ' '], "");
    let key = squash(key);
    let distances = known.map(|own| (strsim::osa_distance(&key, &squash(own)), own));
    let close = distances.filter(|(distance, own)| *distance <= if own.len() < 9 { 1 } else { 2 });
    close.min().map(|(_, own)| own)
}
