//! Of two members with one name, a map would silently keep the last.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};

use super::Settings;

type Servers = BTreeMap<String, Settings>;

pub(super) fn servers<'de, D: Deserializer<'de>>(input: D) -> Result<Servers, D::Error> {
    input.deserialize_map(Distinct)
}

struct Distinct;

impl<'de> Visitor<'de> for Distinct {
    type Value = Servers;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("servers by name")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Servers, A::Error> {
        let mut servers = Servers::new();
        while let Some((name, settings)) = members.next_entry::<String, _>()? {
            if servers.contains_key(&name) {
                return Err(A::Error::custom(format!("{name:?} is declared twice")));
            }
            servers.insert(name, settings);
        }
        Ok(servers)
    }
}
