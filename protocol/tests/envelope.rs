//! The envelope parser against a full JSON parse.

#![allow(clippy::unwrap_used)]

mod support;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use toolquay_protocol::{Id, Invalid, Kind, Message, Method, Outline};

use self::support::{id, payload, spell, spelt, text};

fn parse(bytes: &[u8]) -> Result<Message<'_>, Invalid> {
    Message::parse(bytes.into(), None).map_err(|rejected| rejected.cause)
}

fn message() -> impl Strategy<Value = Value> {
    let call = (id(), text(), payload(), prop::option::of(id())).prop_map(
        |(id, name, arguments, token)| {
            let meta =
                token.map_or(json!({ "other": 1 }), |token| json!({ "progressToken": token }));
            let params = json!({ "name": name, "arguments": arguments, "_meta": meta });
            json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params, "x": [] })
        },
    );
    let progress = id().prop_map(|token| {
        json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": { "progressToken": token } })
    });
    let reply = (id(), select(&["result", "error"][..]), payload()).prop_map(
        |(id, key, value)| json!({ "jsonrpc": "2.0", "id": id, key: { "value": value } }),
    );
    prop_oneof![3 => call, 1 => progress, 2 => reply]
}

fn spelt_message() -> impl Strategy<Value = Vec<u8>> {
    spelt(message())
}

fn as_value(id: Option<Id>) -> Value {
    id.map(|id| serde_json::from_slice(id.as_json()).unwrap()).unwrap_or_default()
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn assert_agrees(message: &Message, full: &Value) {
    assert_eq!(as_value(message.id()), full["id"]);
    assert_eq!(as_value(message.offered_token()), full["params"]["_meta"]["progressToken"]);
    assert_eq!(
        message.kind() == Kind::Request(Method::CallTool),
        full["method"] == "tools/call" && !full["id"].is_null()
    );
    assert_eq!(message.kind() == Kind::Result, !full["result"].is_null());
    if let Ok(Some((_, name))) = message.target() {
        assert_eq!(*name, full["params"]["name"]);
    }

    let private = Id::from(7);
    let mut expected = full.clone();
    for path in ["/id", "/params/_meta/progressToken"] {
        if let Some(value) = expected.pointer_mut(path).filter(|value| !value.is_null()) {
            *value = 7.into();
        }
    }
    let splice = message.with_id_and_token(&private);
    let line = splice.to_vec();
    assert!(line.len() == splice.size() && !line.contains(&b'\n') && !line.contains(&b'\r'));
    assert_eq!(serde_json::from_slice::<Value>(&line).unwrap(), expected);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_spelling_of_a_message_is_read_as_a_full_parse_reads_it(bytes in spelt_message()) {
        let (message, full) = (parse(&bytes).unwrap(), serde_json::from_slice::<Value>(&bytes).unwrap());
        assert_agrees(&message, &full);
        prop_assert_eq!(message.target().unwrap().is_some(), full["method"] == "tools/call");
        prop_assert_eq!(as_value(message.subject()), full["params"]["progressToken"].clone());
    }

    #[test]
    fn a_damaged_message_is_refused_or_still_read_as_a_full_parse_reads_it(
        mut bytes in spelt_message(),
        damage in prop::collection::vec((any::<Index>(), 0..3, select(&b"\"\\{}[],:0-. \nxN\0\xff"[..])), 1..3),
    ) {
        for (at, how, byte) in damage {
            let at = at.index(bytes.len());
            match how {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                _ => drop(bytes.remove(at)),
            }
        }
        match (parse(&bytes), serde_json::from_slice::<Value>(&bytes)) {
            (Ok(message), Ok(full)) => assert_agrees(&message, &full),
            // JSON's grammar allows half a surrogate pair and any exponent, and so does the gateway.
            (Ok(_), Err(error)) => {
                let error = error.to_string();
                prop_assert!(["surrogate", "end of hex escape", "out of range"].iter().any(|cause| error.contains(cause)), "{error}");
            }
            (Err(Invalid::Json(error)), Ok(_)) => prop_assert!(error.is_data(), "{error}"),
            (Err(_), _) => {}
        }
    }

    #[test]
    fn a_second_spelling_of_any_routing_key_is_refused(
        (path, key) in select(&[("", "id"), ("", "method"), ("", "params"), ("", "x"), ("/params", "name"), ("/params", "arguments"), ("/params/_meta", "progressToken")][..]),
        case in select(&[str::to_owned, str::to_uppercase, |key: &str| key.replace('s', "ſ").replace('k', "\u{212a}")][..]),
        dice in prop::collection::vec(any::<u8>(), 61),
    ) {
        let params = json!({ "name": "a", "arguments": {}, "_meta": { "progressToken": 1 } });
        let mut message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params, "x": 1 });
        let object = message.pointer_mut(path).unwrap();
        object["0"] = object[key].clone();
        let spelt = spell(&message, &mut dice.into_iter().cycle());
        let twin = format!("\"{}\"", case(key));
        let bytes = spelt.replace("\"0\"", &twin).replace(r#""\u0030""#, &twin);
        prop_assert!(parse(spelt.as_bytes()).is_ok());
        prop_assert!(parse(bytes.as_bytes()).unwrap_err().to_string().contains("duplicate or case-variant"));
    }

    #[test]
    fn the_depth_limit_is_exact(bytes in spelt_message(), limit in 1..9_usize) {
        let is_deeper = depth(&serde_json::from_slice(&bytes).unwrap()) > limit;
        prop_assert_eq!(Message::parse(bytes.into(), Some(limit)).is_err(), is_deeper);
    }

    #[test]
    fn an_outline_finds_a_replys_id_however_the_text_is_cut(bytes in spelt_message(), step in 1..20_usize) {
        let mut outline = Outline::default();
        bytes.chunks(step).for_each(|piece| outline.feed(piece));
        let message = parse(&bytes).unwrap();
        prop_assert_eq!(outline.reply_id(), message.id().filter(|_| matches!(message.kind(), Kind::Result | Kind::Error)));
    }
}
