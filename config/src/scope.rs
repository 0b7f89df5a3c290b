//! The scope grammar, and what a set of scopes allows.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use toolquay_protocol::Feature;

use crate::uri::has_dot_segment;

/// Each feature's name in a scope, and the verb for using one of its entries.
const VOCABULARY: [(Feature, &str, &str); 3] = [
    (Feature::Tools, "tools", "call"),
    (Feature::Resources, "resources", "read"),
    (Feature::Prompts, "prompts", "get"),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Scope {
    /// `*`
    Everything,
    /// `tools:*`
    All(Feature),
    /// `tools:list`
    List(Feature),
    /// `tools:call`
    UseAny(Feature),
    /// `tools:call:NAME`
    UseOne(Feature, String),
    /// `tools:call:PREFIX*`
    UsePrefixed(Feature, String),
}

#[derive(Debug, thiserror::Error)]
#[error("{scope:?} is not a scope: {reason}")]
pub struct InvalidScope {
    scope: String,
    reason: String,
}

impl FromStr for Scope {
    type Err = InvalidScope;

    fn from_str(text: &str) -> Result<Self, InvalidScope> {
        let invalid = |reason: &str| InvalidScope { scope: text.into(), reason: reason.into() };
        if text == "*" {
            return Ok(Self::Everything);
        }
        let mut parts = text.splitn(3, ':');
        let (first, action, target) = (parts.next(), parts.next(), parts.next());
        let &(feature, noun, verb) =
            VOCABULARY.iter().find(|(_, noun, _)| Some(*noun) == first).ok_or_else(|| {
                invalid("it must be `*` or start with `tools:`, `resources:` or `prompts:`")
            })?;
        match (action, target) {
            (Some("*"), None) => Ok(Self::All(feature)),
            (Some("list"), None) => Ok(Self::List(feature)),
            (Some(action), None) if action == verb => Ok(Self::UseAny(feature)),
            (Some(action), Some(target)) if action == verb => {
                Self::with_target(feature, target).map_err(invalid)
            }
            _ => Err(invalid(&format!(
                "write `{noun}:*`, `{noun}:list`, `{noun}:{verb}` or `{noun}:{verb}:TARGET`"
            ))),
        }
    }
}

impl Scope {
    fn with_target(feature: Feature, target: &str) -> Result<Self, &'static str> {
        let prefix = target.strip_suffix('*');
        if target.is_empty() {
            Err("the target is empty")
        } else if prefix.unwrap_or(target).contains('*') {
            Err("`*` may only end a target")
        } else if target.trim() != target || target.contains(char::is_control) {
            Err("the target has stray white space or a control character")
        } else if VOCABULARY.iter().any(|(_, noun, _)| {
            [' ', ','].iter().any(|separator| target.contains(&format!("{separator}{noun}:")))
        }) {
            Err("give each scope by itself")
        } else {
            Ok(match prefix {
                Some(prefix) => Self::UsePrefixed(feature, prefix.into()),
                None => Self::UseOne(feature, target.into()),
            })
        }
    }

    /// Whether this scope lets a caller use every entry of `feature`.
    fn uses_all(&self, feature: Feature) -> bool {
        matches!(self, Self::Everything)
            || matches!(self, Self::All(own) | Self::UseAny(own) if *own == feature)
    }

    fn uses_some(&self, feature: Feature) -> bool {
        matches!(self, Self::UseOne(own, _) | Self::UsePrefixed(own, _) if *own == feature)
    }

    fn allows(&self, feature: Feature, target: &str) -> bool {
        match self {
            Self::UseOne(own, name) => *own == feature && name == target,
            Self::UsePrefixed(own, prefix) => {
                *own == feature
                    && target.starts_with(prefix)
                    && !(feature == Feature::Resources && has_dot_segment(target))
            }
            _ => self.uses_all(feature),
        }
    }

    /// Whether `other` adds nothing to this one.
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Everything) => self == other,
            (_, Self::UseOne(feature, target)) => self.allows(*feature, target),
            (Self::UsePrefixed(own, short), Self::UsePrefixed(feature, long)) => {
                own == feature && long.starts_with(short)
            }
            (_, Self::All(of) | Self::List(of) | Self::UseAny(of) | Self::UsePrefixed(of, _)) => {
                self == other || self.uses_all(*of)
            }
        }
    }

    /// The same without its target.
    pub fn broadened(&self) -> Self {
        match self {
            Self::UseOne(feature, _) | Self::UsePrefixed(feature, _) => Self::UseAny(*feature),
            _ => self.clone(),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let noun = |feature: &Feature| VOCABULARY[*feature as usize].1;
        let verb = |feature: &Feature| VOCABULARY[*feature as usize].2;
        match self {
            Self::Everything => write!(f, "*"),
            Self::All(of) => write!(f, "{}:*", noun(of)),
            Self::List(of) => write!(f, "{}:list", noun(of)),
            Self::UseAny(of) => write!(f, "{}:{}", noun(of), verb(of)),
            Self::UseOne(of, name) => write!(f, "{}:{}:{name}", noun(of), verb(of)),
            Self::UsePrefixed(of, prefix) => write!(f, "{}:{}:{prefix}*", noun(of), verb(of)),
        }
    }
}

impl TryFrom<String> for Scope {
    type Error = InvalidScope;

    fn try_from(text: String) -> Result<Self, InvalidScope> {
        text.parse()
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        scope.to_string()
    }
}

/// How much of a list a caller sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListView {
    Denied,
    Usable,
    Whole,
}

/// The scopes of one caller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant(pub Vec<Scope>);

impl Grant {
    pub fn everything() -> Self {
        Self(vec![Scope::Everything])
    }

    pub fn allows(&self, feature: Feature, target: &str) -> bool {
        self.0.iter().any(|scope| scope.allows(feature, target))
    }

    pub fn covers(&self, scope: &Scope) -> bool {
        self.0.iter().any(|own| own.covers(scope))
    }

    /// Adds a scope, and keeps none that another covers.
    pub fn add(&mut self, scope: Scope) {
        if !self.covers(&scope) {
            self.0.retain(|own| !scope.covers(own));
            self.0.push(scope);
        }
    }

    /// Allows exactly what both allow, and shows no more of a list than either.
    pub fn intersection(&self, other: &Self) -> Self {
        // What two scopes allow is either nested or apart, so the narrower one says it all.
        let narrower =
            |scope: &Scope, of: &Self| !matches!(scope, Scope::List(_)) && of.covers(scope);
        let ours = self.0.iter().filter(|scope| narrower(scope, other));
        let theirs =
            other.0.iter().filter(|scope| narrower(scope, self) && !self.0.contains(scope));
        let mut both = Self(ours.chain(theirs).cloned().collect());
        for (feature, ..) in VOCABULARY {
            // By itself `list` shows everything even where lists are filtered.
            let is_alone = both.list_view(feature, true) == ListView::Denied;
            let sees_all = |grant: &Self| grant.list_view(feature, is_alone) == ListView::Whole;
            if sees_all(self) && sees_all(other) && !sees_all(&both) {
                both.0.push(Scope::List(feature));
            }
        }
        both
    }

    /// Whether some URI that `template` expands to could be allowed.
    pub fn allows_some_expansion(&self, template: &str) -> bool {
        let Some((fixed, _)) = template.split_once('{') else {
            return self.allows(Feature::Resources, template);
        };
        self.0.iter().any(|scope| match scope {
            Scope::UseOne(Feature::Resources, uri) => uri.starts_with(fixed),
            Scope::UsePrefixed(Feature::Resources, prefix) => {
                prefix.starts_with(fixed) || fixed.starts_with(prefix)
            }
            _ => scope.uses_all(Feature::Resources),
        })
    }

    pub fn list_view(&self, feature: Feature, filter_by_scope: bool) -> ListView {
        let may_list = self.0.contains(&Scope::List(feature));
        let uses_some = self.0.iter().any(|scope| scope.uses_some(feature));
        if self.0.iter().any(|scope| scope.uses_all(feature))
            || (may_list && !(uses_some && filter_by_scope))
        {
            ListView::Whole
        } else if uses_some {
            ListView::Usable
        } else {
            ListView::Denied
        }
    }
}
