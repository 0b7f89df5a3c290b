//! The results of the four list methods.

use serde_json::value::RawValue;

use crate::Feature;
use crate::members::Members;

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
    pub fn parse(listing: Listing, result: &'a [u8]) -> serde_json::Result<Self> {
        let result: Members = serde_json::from_slice(result)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filtering_keeps_every_other_byte() {
        let result = br#"{"x":1e400,"tools":[{"name":"\u0061","n":123456789012345678901234567890},{"name":"b"},{},7],"nextCursor":""}"#;
        let page = Page::parse(Listing::Tools, result).unwrap();
        assert_eq!(page.next_cursor().as_deref(), Some(""));
        assert_eq!(
            page.filtered(|name| name == "a"),
            r#"{"x":1e400,"tools":[{"name":"\u0061","n":123456789012345678901234567890}],"nextCursor":""}"#
        );
    }

    #[test]
    fn a_repeated_array_cannot_carry_hidden_entries() {
        let page = Page::parse(Listing::Tools, br#"{"tools":[{"name":"secret"}],"tools":[]}"#);
        assert!(!page.unwrap().filtered(|_| false).contains("secret"));
    }

    #[test]
    fn a_result_without_its_array_is_no_empty_list() {
        assert!(Page::parse(Listing::Prompts, br#"{"tools":[]}"#).is_err());
    }
}
