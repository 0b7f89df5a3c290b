//! The results of the four list methods.

use serde_json::value::RawValue;

use crate::members::Members;
use crate::{Feature, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Listing {
    pub fn feature(self) -> Feature {
        match self {
            Self::Tools => Feature::Tools,
            Self::Prompts => Feature::Prompts,
            Self::Resources | Self::Templates => Feature::Resources,
        }
    }

    /// The key of the array in the result, and the key that identifies each entry.
    fn keys(self) -> (&'static str, &'static str) {
        match self {
            Self::Tools => ("tools", "name"),
            Self::Prompts => ("prompts", "name"),
            Self::Resources => ("resources", "uri"),
            Self::Templates => ("resourceTemplates", "uriTemplate"),
        }
    }
}

/// One page of a list.
pub struct Page<'a> {
    listing: Listing,
    result: Members<'a>,
    entries: Vec<&'a RawValue>,
}

impl<'a> Page<'a> {
    pub fn parse(listing: Listing, reply: &'a Message) -> serde_json::Result<Self> {
        let result: Members = reply.result()?;
        let key = listing.keys().0;
        let array = result.get(key).ok_or_else(|| serde::de::Error::missing_field(key))?;
        // Go writes an empty list as `null`.
        let entries = serde_json::from_str::<Option<_>>(array)?.unwrap_or_default();
        Ok(Self { listing, result, entries })
    }

    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    pub fn next_cursor(&self) -> Option<String> {
        serde_json::from_str(self.result.get("nextCursor")?).ok()
    }

    /// The result with only the entries whose name or URI passes. One that has none is dropped.
    pub fn filtered(&self, keep: impl Fn(&str) -> bool) -> String {
        let (array_key, name_key) = self.listing.keys();
        let name = |entry: &str| {
            serde_json::from_str::<String>(
                serde_json::from_str::<Members>(entry).ok()?.get(name_key)?,
            )
            .ok()
        };
        let entries = self.entries.iter().map(|entry| entry.get());
        let kept: Vec<_> = entries.filter(|entry| name(entry).is_some_and(|n| keep(&n))).collect();
        let array = format!("[{}]", kept.join(","));
        let mut result = self.result.clone();
        result.replace(array_key, &array);
        result.to_string()
    }
}
