//! `initialize`, from both sides: the gateway answers each client and greets each server once.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::members::Members;
use crate::{Code, Message, Question, RpcError};

/// A revision of MCP that opens with a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision(u8);

impl Revision {
    pub const NAMES: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
    pub const LATEST: Self = Self(3);

    pub fn from_name(name: &[u8]) -> Option<Self> {
        (0..).zip(Self::NAMES).find(|(_, known)| known.as_bytes() == name).map(|(at, _)| Self(at))
    }

    pub fn from_byte(byte: u8) -> Option<Self> {
        (usize::from(byte) < Self::NAMES.len()).then_some(Self(byte))
    }

    pub fn to_byte(self) -> u8 {
        self.0
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.0)]
    }
}

/// The questions that a client can answer, small enough to travel in its session id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientCapabilities(pub u8);

/// One bit each, in this order: a capability, or one of its options.
const CAPABILITY_BITS: [(&str, Option<&str>); 8] = [
    ("sampling", None),
    ("sampling", Some("tools")),
    ("sampling", Some("context")),
    ("elicitation", None),
    ("elicitation", Some("form")),
    ("elicitation", Some("url")),
    ("roots", None),
    ("roots", Some("listChanged")),
];

impl ClientCapabilities {
    fn from_json(declared: &Value) -> Self {
        Self::matching(|name, option| {
            let value = option.map_or(&declared[name], |option| &declared[name][option]);
            value.is_object() || value == true
        })
    }

    fn matching(wanted: impl Fn(&str, Option<&str>) -> bool) -> Self {
        let bits = CAPABILITY_BITS.iter().enumerate();
        Self(bits.map(|(bit, (name, option))| u8::from(wanted(name, *option)) << bit).sum())
    }

    fn to_json(self) -> Value {
        let mut declared = Map::new();
        let set = CAPABILITY_BITS.iter().enumerate().filter(|(bit, _)| self.0 & (1 << bit) != 0);
        for (_, &(name, option)) in set {
            let capability = declared.entry(name).or_insert_with(|| json!({}));
            match option {
                Some(flag @ "listChanged") => capability[flag] = true.into(),
                Some(option) => capability[option] = json!({}),
                None => {}
            }
        }
        declared.into()
    }

    fn for_question(question: Question) -> Self {
        let capability = match question {
            Question::Sampling => "sampling",
            Question::Elicitation => "elicitation",
            Question::Roots => "roots",
        };
        Self::matching(|name, _| name == capability)
    }

    pub fn answers(self, question: Question) -> bool {
        self.0 & Self::for_question(question).0 != 0
    }

    pub fn without(self, question: Question) -> Self {
        Self(self.0 & !Self::for_question(question).0)
    }
}

/// What a client said of itself in `initialize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub revision: Revision,
    pub capabilities: ClientCapabilities,
}

impl Hello {
    /// Real ones are a few hundred bytes, and reading one builds a tree.
    const MAX_BYTES: usize = 64 * 1024;

    /// A client that asks for an unknown revision is offered the latest.
    pub fn parse(request: &Message) -> Result<Self, RpcError> {
        #[derive(Deserialize)]
        struct Request {
            params: Params,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params {
            protocol_version: String,
            #[serde(default)]
            capabilities: Value,
        }

        let invalid =
            |cause| RpcError::new(Code::InvalidParams, format!("invalid `initialize`: {cause}"));
        if request.bytes().len() > Self::MAX_BYTES {
            return Err(invalid(format!("it is over {} bytes", Self::MAX_BYTES)));
        }
        let Request { params } =
            serde_json::from_slice(request.bytes()).map_err(|error| invalid(error.to_string()))?;
        let revision = Revision::from_name(params.protocol_version.as_bytes());
        Ok(Self {
            revision: revision.unwrap_or(Revision::LATEST),
            capabilities: ClientCapabilities::from_json(&params.capabilities),
        })
    }
}

/// The `params` of the gateway's own `initialize`.
pub fn initialize_params(capabilities: ClientCapabilities) -> Value {
    json!({
        "protocolVersion": Revision::LATEST.name(),
        "capabilities": capabilities.to_json(),
        "clientInfo": { "name": "toolquay", "version": env!("CARGO_PKG_VERSION") },
    })
}

/// A server's answer to `initialize`, ready to be repeated to each client.
#[derive(Debug)]
pub struct Greeting {
    /// The result's members, less the revision.
    rest: String,
    pub offers_tools: bool,
    pub offers_logging: bool,
}

impl Greeting {
    pub fn parse(reply: &Message) -> serde_json::Result<Self> {
        let mut result: Members = reply.result()?;
        let declared = result.get("capabilities").unwrap_or("{}");
        let mut capabilities: Members = serde_json::from_str(declared)?;
        // No scope covers tasks, so a client could start one but never collect it.
        capabilities.remove("tasks");
        let offers = |name| capabilities.get(name).is_some_and(|json| json != "null");
        let passed_on = capabilities.to_string();
        result.remove("protocolVersion");
        result.remove("capabilities");
        result.insert("capabilities", &passed_on);
        Ok(Self {
            rest: result.to_string().split_off(1),
            offers_tools: offers("tools"),
            offers_logging: offers("logging"),
        })
    }

    /// The result for a client of `revision`.
    pub fn result(&self, revision: Revision) -> String {
        format!(r#"{{"protocolVersion":"{}",{}"#, revision.name(), self.rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_survive_their_byte() {
        let declared = json!({
            "sampling": { "tools": {} },
            "elicitation": { "url": {} },
            "roots": { "listChanged": true },
        });
        let capabilities = ClientCapabilities::from_json(&declared);
        assert_eq!(capabilities.to_json(), declared);
        let rootless = capabilities.without(Question::Roots);
        assert!(rootless.answers(Question::Sampling) && !rootless.answers(Question::Roots));
        assert_eq!(rootless.to_json().get("roots"), None);
    }

    #[test]
    fn a_greeting_takes_the_clients_revision_and_drops_only_tasks() {
        let reply = br#"{"jsonrpc":"2.0","id":1,"result":
            {"protocolVersion":"2024-11-05","capabilities":{"tools":{},"tasks":{}},"x":1}}"#;
        let reply = Message::parse(reply.into(), None).unwrap();
        assert_eq!(
            Greeting::parse(&reply).unwrap().result(Revision::LATEST),
            r#"{"protocolVersion":"2025-11-25","x":1,"capabilities":{"tools":{}}}"#
        );
    }
}
