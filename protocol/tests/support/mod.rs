//! JSON in all the ways that it can be spelt.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

pub fn text() -> impl Strategy<Value = String> {
    r#"[a-c€😀"\\{}\[\],: /]{0,8}"#
}

pub fn id() -> impl Strategy<Value = Value> {
    prop_oneof![any::<i64>().prop_map(Value::from), text().prop_map(Value::from)]
}

/// Any JSON, with keys that would mislead a parser that lost track of its depth.
pub fn payload() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        Just(json!(-1.5)),
        id()
    ];
    leaf.prop_recursive(5, 24, 4, |inner| {
        let key = select(&["id", "ID", "name", "method", "progressToken", "_meta"][..]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// Writes JSON with white space, escapes and key order all chosen by `dice`.
pub fn spell(value: &Value, dice: &mut impl Iterator<Item = u8>) -> String {
    let mut roll = |sides: usize| usize::from(dice.next().unwrap()) % sides;
    let space = ["", "", " ", "\n", "\r\n\t"][roll(5)];
    let spelt = match value {
        Value::String(text) if roll(3) == 0 => {
            format!(
                "\"{}\"",
                text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>()
            )
        }
        Value::Array(items) => {
            format!(
                "[{}]",
                items.iter().map(|item| spell(item, dice)).collect::<Vec<_>>().join(",")
            )
        }
        Value::Object(members) => {
            let turn = roll(members.len().max(1));
            let member = |(key, value): (&String, _)| {
                format!("{}:{}", spell(&key.as_str().into(), dice), spell(value, dice))
            };
            let mut members: Vec<_> = members.iter().map(member).collect();
            members.rotate_left(turn);
            format!("{{{}}}", members.join(","))
        }
        plain => plain.to_string(),
    };
    format!("{space}{spelt}{space}")
}

pub fn spelt(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Vec<u8>> {
    (values, prop::collection::vec(any::<u8>(), 61))
        .prop_map(|(value, dice)| spell(&value, &mut dice.into_iter().cycle()).into_bytes())
}
