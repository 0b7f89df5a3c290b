//! How a client introduces itself: once in `initialize`, or in the `_meta` of every request.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::envelope::Field;
use crate::{ClientCapabilities, Era, Level, Message, Revision, RpcError, meta};

/// Real ones are a few hundred bytes, and reading one builds a tree.
const MAX_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hello {
    pub revision: Revision,
    pub capabilities: ClientCapabilities,
}

impl Hello {
    /// Reads `initialize`. A client that asks for an unknown revision is offered the latest that
    /// has a handshake.
    pub fn parse(request: &Message) -> Result<Self, RpcError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params {
            protocol_version: String,
            #[serde(default)]
            capabilities: Value,
        }

        let invalid = |cause| RpcError::invalid_params(format!("invalid `initialize`: {cause}"));
        if request.bytes().len() > MAX_BYTES {
            return Err(invalid(format!("it is over {MAX_BYTES} bytes")));
        }
        let params: Params = request.params().map_err(|error| invalid(error.to_string()))?;
        let revision = Revision::from_name(params.protocol_version.as_bytes());
        Ok(Self {
            revision: revision.unwrap_or(Revision::LAST_LEGACY).min(Revision::LAST_LEGACY),
            capabilities: ClientCapabilities::from_json(&params.capabilities, Era::Legacy),
        })
    }

    /// The revision that a stateless request names, and its capabilities as JSON.
    pub fn declared_in<'a>(request: &'a Message) -> Result<(Cow<'a, str>, &'a [u8]), RpcError> {
        let lacks =
            |key, what| RpcError::invalid_params(format!("`_meta` needs `{key}`, as {what}"));
        let revision =
            request.string(Field::Revision).ok_or_else(|| lacks(meta::REVISION, "a string"))?;
        let capabilities = request
            .raw(Field::Capabilities)
            .filter(|json| json.starts_with(b"{") && json.len() <= MAX_BYTES)
            .ok_or_else(|| lacks(meta::CAPABILITIES, "an object of at most 64 KiB"))?;
        if request.present(Field::LogLevel).is_some() && request.wanted_level().is_none() {
            return Err(lacks(meta::LOG_LEVEL, &format!("one of {}", Level::NAMES.join(", "))));
        }
        // One that the gateway cannot read must not pass for none.
        if request.present(Field::State).is_some() && request.request_state().is_none() {
            return Err(RpcError::invalid_params("`requestState` must be a string"));
        }
        Ok((revision, capabilities))
    }

    /// For a stateless client that declared the JSON `capabilities`.
    pub fn stateless(capabilities: &[u8]) -> Self {
        let declared = serde_json::from_slice(capabilities).unwrap_or_default();
        let capabilities = ClientCapabilities::from_json(&declared, Era::Modern);
        Self { revision: Revision::MODERN, capabilities }
    }
}

fn own_info() -> Value {
    json!({ "name": "toolquay", "version": env!("CARGO_PKG_VERSION") })
}

/// The `params` of the gateway's own `initialize`.
pub fn initialize_params(hello: Hello) -> Value {
    json!({
        "protocolVersion": hello.revision.name(),
        "capabilities": hello.capabilities.to_json(Era::Legacy),
        "clientInfo": own_info(),
    })
}

/// The members of `_meta` with which the gateway speaks for a client, without their braces.
pub fn stateless_meta(capabilities: ClientCapabilities, level: Option<Level>) -> String {
    let mut members = json!({
        meta::REVISION: Revision::MODERN.name(),
        meta::CAPABILITIES: capabilities.to_json(Era::Modern),
        meta::CLIENT_INFO: own_info(),
    });
    if let Some(level) = level {
        members[meta::LOG_LEVEL] = level.name().into();
    }
    let object = members.to_string();
    object[1..object.len() - 1].to_owned()
}
