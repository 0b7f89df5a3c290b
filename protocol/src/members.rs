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
    pub fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// The last value under `key`, which is the one that JavaScript and Python read.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().rev().find(|(name, _)| name == key).map(|(_, json)| *json)
    }

    /// The value under `key`, if it is a `T`.
    pub fn read<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.get(key)?).ok()
    }

    /// Replaces every value under `key`.
    pub fn replace(&mut self, key: &str, json: &'a str) {
        self.0.iter_mut().filter(|(name, _)| name == key).for_each(|member| member.1 = json);
    }

    /// Puts `json` last, as the only value under `key`.
    pub fn set(&mut self, key: &str, json: &'a str) {
        self.remove(key);
        self.0.push((key.to_owned(), json));
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(name, _)| name != key);
    }
}

impl<'a> IntoIterator for Members<'a> {
    type Item = (String, &'a str);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// An object of these members, whose values are JSON.
pub(crate) fn object(members: &[(String, String)]) -> String {
    Members(members.iter().map(|(key, json)| (key.clone(), json.as_str())).collect()).to_string()
}

/// Drops the listed keys of `object` where they are `null`, and then does so with the next list
/// inside each listed key.
pub(crate) fn without_nulls(object: &str, levels: &[&[&str]]) -> Option<String> {
    let (keys, deeper) = levels.split_first()?;
    let mut members = Members::parse(object)?;
    members.0.retain(|(name, json)| *json != "null" || !keys.contains(&name.as_str()));
    let tidy = |key| Some((key, without_nulls(members.get(key)?, deeper)?));
    let inner: Vec<_> = keys.iter().copied().filter_map(tidy).collect();
    inner.iter().for_each(|(key, json)| members.replace(key, json));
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
