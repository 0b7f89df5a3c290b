//! JSON with comments, read into typed values whose faults know where they are.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};

/// A remark about the text at `offset`.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub offset: usize,
    pub text: String,
}

pub(super) fn parse(text: &str) -> Result<Value<'_>, Fault> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(
        |error| Fault {
            offset: error.range().start,
            text: format!("invalid JSON: {}", error.kind()),
        },
    )?;
    parsed.value.ok_or_else(|| Fault { offset: 0, text: "the file is empty".into() })
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a>(pub &'a Value<'a>);

impl<'a> Node<'a> {
    pub fn fault(self, text: impl Display) -> Fault {
        Fault { offset: self.0.start(), text: text.to_string() }
    }

    /// An object's members, less those that are `null`, which programs write for "not set".
    pub fn members(self, what: &str) -> Result<Vec<Member<'a>>, Fault> {
        let object =
            self.0.as_object().ok_or_else(|| self.fault(format!("{what} must be an object")))?;
        let mut seen = HashSet::new();
        let mut members = Vec::new();
        for property in &object.properties {
            let key = property.name.as_str();
            let member = Member { key, offset: property.start(), value: Node(&property.value) };
            if !seen.insert(key) {
                return Err(member.fault(format!("{key:?} appears twice in {what}")));
            }
            if property.value.as_null_keyword().is_none() {
                members.push(member);
            }
        }
        Ok(members)
    }

    /// People leave the quotes off ports and flags.
    fn text(self) -> Option<String> {
        match self.0 {
            Value::StringLit(string) => Some(string.value.to_string()),
            Value::NumberLit(number) => Some(number.value.to_owned()),
            Value::BooleanLit(boolean) => Some(boolean.value.to_string()),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub key: &'a str,
    offset: usize,
    value: Node<'a>,
}

impl<'a> Member<'a> {
    pub fn fault(&self, text: impl Display) -> Fault {
        Fault { offset: self.offset, text: text.to_string() }
    }

    fn must_be(&self, what: impl Display) -> Fault {
        self.fault(format!("`{}` must be {what}", self.key.escape_debug()))
    }

    pub fn members(&self) -> Result<Vec<Member<'a>>, Fault> {
        self.value.members(&format!("`{}`", self.key.escape_debug()))
    }

    pub fn string(&self) -> Result<String, Fault> {
        self.value.text().ok_or_else(|| self.must_be("a string"))
    }

    pub fn strings(&self) -> Result<Vec<String>, Fault> {
        let list = self.value.0.as_array();
        list.and_then(|list| list.elements.iter().map(|element| Node(element).text()).collect())
            .ok_or_else(|| self.must_be("a list of strings"))
    }

    /// A list of strings, or a list of such lists.
    pub fn lists(&self) -> Result<Vec<Vec<String>>, Fault> {
        self.strings().map(|one| vec![one]).or_else(|fault| {
            let lists = self.value.0.as_array().ok_or(fault)?.elements.iter();
            lists.map(|list| Self { value: Node(list), ..*self }.strings()).collect()
        })
    }

    pub fn to_json(self) -> serde_json::Value {
        self.value.0.clone().into()
    }

    pub fn boolean(&self) -> Result<bool, Fault> {
        self.value
            .text()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| self.must_be("true or false"))
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Result<u32, Fault> {
        // Programs write 30 as `30.0`.
        let number = self
            .value
            .text()
            .and_then(|text| text.strip_suffix(".0").unwrap_or(&text).parse().ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            self.must_be(format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Fault> {
        let chosen = choices.iter().find(|(name, _)| self.is(name));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
            self.must_be(names.join(" or "))
        })
    }

    pub fn is(&self, text: &str) -> bool {
        self.value.text().is_some_and(|own| own == text)
    }
}
