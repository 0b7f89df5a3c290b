//! The vocabulary of MCP that the gateway acts on.

use crate::list::Listing;

/// The three kinds of thing that a server offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Tools,
    Resources,
    Prompts,
}

/// What a server can ask a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Sampling,
    Elicitation,
    Roots,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Initialize,
    Ping,
    List(Listing),
    CallTool,
    GetPrompt,
    ReadResource,
    Subscribe,
    Unsubscribe,
    Complete,
    SetLevel,
    Ask(Question),
    Cancelled,
    Progress,
    Log,
    ListChanged,
    ResourceUpdated,
    RootsChanged,
    OtherNotification,
    Unknown,
}

impl Method {
    /// Whether its name starts with `notifications/`.
    pub fn is_notification(self) -> bool {
        use Method::*;
        matches!(
            self,
            Cancelled
                | Progress
                | Log
                | ListChanged
                | ResourceUpdated
                | RootsChanged
                | OtherNotification
        )
    }

    pub(crate) fn from_name(name: &str) -> Self {
        match name {
            "tools/call" => Self::CallTool,
            "initialize" => Self::Initialize,
            "ping" => Self::Ping,
            "tools/list" => Self::List(Listing::Tools),
            "prompts/list" => Self::List(Listing::Prompts),
            "resources/list" => Self::List(Listing::Resources),
            "resources/templates/list" => Self::List(Listing::Templates),
            "prompts/get" => Self::GetPrompt,
            "resources/read" => Self::ReadResource,
            "resources/subscribe" => Self::Subscribe,
            "resources/unsubscribe" => Self::Unsubscribe,
            "completion/complete" => Self::Complete,
            "logging/setLevel" => Self::SetLevel,
            "sampling/createMessage" => Self::Ask(Question::Sampling),
            "elicitation/create" => Self::Ask(Question::Elicitation),
            "roots/list" => Self::Ask(Question::Roots),
            _ => match name.strip_prefix("notifications/") {
                Some("cancelled") => Self::Cancelled,
                Some("progress") => Self::Progress,
                Some("message") => Self::Log,
                Some("tools/list_changed" | "prompts/list_changed" | "resources/list_changed") => {
                    Self::ListChanged
                }
                Some("resources/updated") => Self::ResourceUpdated,
                Some("roots/list_changed") => Self::RootsChanged,
                Some(_) => Self::OtherNotification,
                None => Self::Unknown,
            },
        }
    }
}

/// The severity of a log message; a greater level is more severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(usize);

impl Level {
    pub const NAMES: [&str; 8] =
        ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|known| *known == name).map(Self)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.0]
    }
}
