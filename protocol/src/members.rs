//! Edits one level of a JSON object and leaves every other byte of its values alone.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// An object's members in order, with values unparsed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Members<'a>(Vec<(String, &'a str)>);

impl<'a> Members<'a> {
    /// The last value under `key`, which is the one that JavaScript and Python read.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().rev().find(|(name, _)| name == key).map(|(_, json)| *json)
    }

    /// Replaces every value under `key`.
    pub fn replace(&mut self, key: &str, json: &'a str) {
        self.0.iter_mut().filter(|(name, _)| name == key).for_each(|member| member.1 = json);
    }

    pub fn insert(&mut self, key: &str, json: &'a str) {
        self.0.push((key.to_owned(), json));
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(name, _)| name != key);
    }
}

/// Drops the listed keys of `object` where they are `null`, and then does so with the next list
/// inside the first listed key.
pub(crate) fn without_nulls(object: &str, levels: &[&[&str]]) -> Option<String> {
    let (keys, deeper) = levels.split_first()?;
    let mut members: Members = serde_json::from_str(object).ok()?;
    members.0.retain(|(name, json)| *json != "null" || !keys.contains(&name.as_str()));
    let inner = members.get(keys.first()?).and_then(|inner| without_nulls(inner, deeper));
    if let Some(inner) = &inner {
        members.replace(keys[0], inner);
    }
    Some(members.to_string())
}

impl fmt::Display for Members<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("{")?;
        for (index, (name, json)) in self.0.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(f, "{comma}{}:{json}", Value::from(name.as_str()))?;
        }
        f.write_str("}")
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Members::default())
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}
