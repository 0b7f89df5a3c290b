//! What a client can do for a server.

use serde_json::{Map, Value, json};

use crate::{Code, Era, Question, RpcError, meta};

/// Small enough to travel in a session id.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct ClientCapabilities(pub u16);

/// One bit each, in this order: a capability, or one of its options.
const BITS: [(&str, Option<&str>); 9] = [
    ("sampling", None),
    ("sampling", Some("tools")),
    ("sampling", Some("context")),
    ("elicitation", None),
    ("elicitation", Some("form")),
    ("elicitation", Some("url")),
    ("roots", None),
    ("roots", Some("listChanged")),
    ("extensions", Some(meta::TASKS)),
];

impl ClientCapabilities {
    pub const URL_ELICITATION: Self = Self(1 << 5);
    const ROOTS_CHANGE: Self = Self(1 << 7);
    /// The stateless era's extension.
    pub const TASKS: Self = Self(1 << 8);
    pub const ALL: Self = Self((1 << BITS.len()) - 1);

    pub(crate) fn from_json(declared: &Value, era: Era) -> Self {
        let all = Self::matching(|name, option| {
            let value = option.map_or(&declared[name], |option| &declared[name][option]);
            value.is_object() || value == true
        });
        all.known_in(era)
    }

    fn known_in(self, era: Era) -> Self {
        self.without(if era == Era::Legacy { Self::TASKS } else { Self::ROOTS_CHANGE })
    }

    fn matching(wanted: impl Fn(&str, Option<&str>) -> bool) -> Self {
        let bits = BITS.iter().enumerate();
        Self(bits.map(|(bit, (name, option))| u16::from(wanted(name, *option)) << bit).sum())
    }

    pub(crate) fn to_json(self, era: Era) -> Value {
        let mut declared = Map::new();
        let bits = self.known_in(era).0;
        for (_, &(name, option)) in
            BITS.iter().enumerate().filter(|(bit, _)| bits & (1 << bit) != 0)
        {
            let capability = declared.entry(name).or_insert_with(|| json!({}));
            match option {
                Some(flag @ "listChanged") => capability[flag] = true.into(),
                Some(option) => capability[option] = json!({}),
                None => {}
            }
        }
        declared.into()
    }

    /// What it takes to be asked `question`.
    pub fn to_answer(question: Question) -> Self {
        Self(match question {
            Question::Sampling => 1,
            Question::Elicitation => 1 << 3,
            Question::Roots => 1 << 6,
        })
    }

    pub fn has(self, needed: Self) -> bool {
        self.0 & needed.0 == needed.0
    }

    pub fn with(self, more: Self) -> Self {
        Self(self.0 | more.0)
    }

    pub fn without(self, less: Self) -> Self {
        Self(self.0 & !less.0)
    }

    pub fn without_roots(self) -> Self {
        self.without(Self::to_answer(Question::Roots).with(Self::ROOTS_CHANGE))
    }

    /// The error for a client that lacks these.
    pub fn missing(self) -> RpcError {
        let needed = self.to_json(Era::Modern);
        RpcError::new(Code::MissingCapability, format!("the client must declare {needed}"))
            .with_data(json!({ "requiredCapabilities": needed }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_survive_their_bits() {
        let declared = json!({
            "sampling": { "tools": {} },
            "elicitation": { "url": {} },
            "roots": { "listChanged": true },
        });
        let capabilities = ClientCapabilities::from_json(&declared, Era::Legacy);
        assert_eq!(capabilities.to_json(Era::Legacy), declared);
        assert_eq!(capabilities.to_json(Era::Modern)["roots"], json!({}));
        let rootless = capabilities.without_roots();
        assert!(rootless.has(ClientCapabilities::to_answer(Question::Sampling)));
        assert!(rootless.has(ClientCapabilities::URL_ELICITATION));
        assert_eq!(rootless.to_json(Era::Legacy).get("roots"), None);
    }
}
