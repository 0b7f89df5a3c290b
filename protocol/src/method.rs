//! The vocabulary of MCP that the gateway acts on.

use crate::Era;
use crate::list::Listing;

/// The three kinds of thing that a server offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    Tools,
    Resources,
    Prompts,
}

/// What a server can ask a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Sampling,
    Elicitation,
    Roots,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskMethod {
    Get,
    Result,
    List,
    Update,
    Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Initialize,
    Discover,
    Ping,
    List(Listing),
    CallTool,
    GetPrompt,
    ReadResource,
    Subscribe,
    Unsubscribe,
    Listen,
    Complete,
    SetLevel,
    Task(TaskMethod),
    Ask(Question),
    Initialized,
    Cancelled,
    Progress,
    Log,
    ListChanged(Feature),
    ResourceUpdated,
    RootsChanged,
    Acknowledged,
    /// The eras have different names for it.
    TaskChanged(Era),
    OtherNotification,
    Unknown,
}

macro_rules! names {
    ($($name:literal => $variant:ident $(($detail:path))?,)*) => {
        pub fn from_name(name: &str) -> Self {
            match name {
                $($name => Self::$variant $(($detail))?,)*
                _ if name.starts_with("notifications/") => Self::OtherNotification,
                _ => Self::Unknown,
            }
        }

        /// `None` for a method that the gateway does not know.
        pub fn name(self) -> Option<&'static str> {
            match self {
                $(Self::$variant $(($detail))? => Some($name),)*
                Self::OtherNotification | Self::Unknown => None,
            }
        }
    };
}

impl Method {
    names! {
        "tools/call" => CallTool,
        "initialize" => Initialize,
        "server/discover" => Discover,
        "ping" => Ping,
        "tools/list" => List(Listing::Tools),
        "prompts/list" => List(Listing::Prompts),
        "resources/list" => List(Listing::Resources),
        "resources/templates/list" => List(Listing::Templates),
        "prompts/get" => GetPrompt,
        "resources/read" => ReadResource,
        "resources/subscribe" => Subscribe,
        "resources/unsubscribe" => Unsubscribe,
        "subscriptions/listen" => Listen,
        "completion/complete" => Complete,
        "logging/setLevel" => SetLevel,
        "tasks/get" => Task(TaskMethod::Get),
        "tasks/result" => Task(TaskMethod::Result),
        "tasks/list" => Task(TaskMethod::List),
        "tasks/update" => Task(TaskMethod::Update),
        "tasks/cancel" => Task(TaskMethod::Cancel),
        "sampling/createMessage" => Ask(Question::Sampling),
        "elicitation/create" => Ask(Question::Elicitation),
        "roots/list" => Ask(Question::Roots),
        "notifications/initialized" => Initialized,
        "notifications/cancelled" => Cancelled,
        "notifications/progress" => Progress,
        "notifications/message" => Log,
        "notifications/tools/list_changed" => ListChanged(Feature::Tools),
        "notifications/prompts/list_changed" => ListChanged(Feature::Prompts),
        "notifications/resources/list_changed" => ListChanged(Feature::Resources),
        "notifications/resources/updated" => ResourceUpdated,
        "notifications/roots/list_changed" => RootsChanged,
        "notifications/subscriptions/acknowledged" => Acknowledged,
        "notifications/tasks/status" => TaskChanged(Era::Legacy),
        "notifications/tasks" => TaskChanged(Era::Modern),
    }

    pub fn is_notification(self) -> bool {
        self == Self::OtherNotification
            || self.name().is_some_and(|name| name.starts_with("notifications/"))
    }

    /// Whether a client of `era` may request it.
    pub fn is_offered_in(self, era: Era) -> bool {
        use Method::*;
        use TaskMethod as T;
        match self {
            CallTool | List(_) | GetPrompt | ReadResource | Complete | Task(T::Get | T::Cancel) => {
                true
            }
            Initialize | Ping | SetLevel | Subscribe | Unsubscribe | Task(T::Result | T::List) => {
                era == Era::Legacy
            }
            Discover | Listen | Task(T::Update) => era == Era::Modern,
            _ => false,
        }
    }

    /// Whether its result can be `input_required`.
    pub fn takes_input(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }

    /// Whether its result has cache hints.
    pub fn is_cacheable(self) -> bool {
        matches!(self, Self::List(_) | Self::ReadResource)
    }
}

/// The severity of a log message; a greater level is more severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(u8);

impl Level {
    pub const DEBUG: Self = Self(0);
    pub const NAMES: [&str; 8] =
        ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        (0..).zip(Self::NAMES).find(|(_, known)| *known == name).map(|(at, _)| Self(at))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.0)]
    }
}
