//! Translation between the eras, against the same edits on a fully parsed message.

#![allow(clippy::unwrap_used, clippy::needless_pass_by_value)]

mod support;

use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use toolquay_protocol::{Era, Id, Message, Method, bridge, mirror};

use self::support::{id, payload, spelt, text};

const NOTES: [&str; 4] = [
    "io.modelcontextprotocol/protocolVersion",
    "io.modelcontextprotocol/clientCapabilities",
    "io.modelcontextprotocol/clientInfo",
    "io.modelcontextprotocol/logLevel",
];
const ROUND: [&str; 3] = ["task", "requestState", "inputResponses"];
const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";

/// An object with some of `keys`, in any order.
fn object(keys: Vec<&'static str>) -> impl Strategy<Value = Value> {
    let size = keys.len();
    (subsequence(keys, 0..=size).prop_shuffle(), prop::collection::vec(payload(), size))
        .prop_map(|(keys, values)| keys.into_iter().zip(values).collect())
}

/// With a `_meta` that is absent, null or an object.
fn body(keys: &[&'static str], notes: &[&'static str]) -> impl Strategy<Value = Value> + use<> {
    let meta = prop::option::of(
        prop_oneof![1 => Just(Value::Null), 4 => object([notes, &["other"]].concat())],
    );
    (object([keys, &["arguments", "unknown"]].concat()), meta).prop_map(|(mut body, meta)| {
        meta.into_iter().for_each(|meta| body["_meta"] = meta);
        body
    })
}

fn remove(object: Option<&mut Value>, keys: &[&str]) {
    if let Some(Value::Object(members)) = object {
        members.retain(|key, value| {
            !(keys.contains(&key.as_str()) || key == "_meta" && value.is_null())
        });
    }
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Value {
    let mut line = Vec::new();
    write(&mut line);
    assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
    // This one refuses repeated keys.
    Message::parse((&line).into(), None).unwrap();
    serde_json::from_slice(&line).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_request_loses_and_gains_only_the_members_of_its_era(
        bytes in spelt((id(), prop::option::of(body(&ROUND, &NOTES))).prop_map(|(id, params)| {
            let mut request = json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call" });
            params.into_iter().for_each(|params| request["params"] = params);
            request
        })),
        adds: bool,
    ) {
        let mut expected: Value = serde_json::from_slice(&bytes).unwrap();
        remove(expected.get_mut("params"), &ROUND);
        remove(expected.pointer_mut("/params/_meta"), &NOTES);
        expected["id"] = 7.into();
        if expected["params"].is_null() {
            expected["params"] = json!({});
        }
        let (params, notes) = if adds { (r#""task":{}"#, r#""a":1,"b":2"#) } else { ("", "") };
        if adds {
            let params = &mut expected["params"];
            params["task"] = json!({});
            params["_meta"]["a"] = 1.into();
            params["_meta"]["b"] = 2.into();
        }
        let request = Message::parse((&bytes).into(), None).unwrap();
        prop_assert_eq!(written(|out| bridge::write_request(&request, &Id::from(7), params, notes, out)), expected);
    }

    #[test]
    fn a_result_loses_and_gains_only_the_members_of_its_era(
        bytes in spelt(body(&["resultType", "structuredContent"], &[SERVER_INFO]).prop_map(|result| json!({ "jsonrpc": "2.0", "id": 1, "result": result }))),
        is_modern: bool,
    ) {
        let mut expected: Value = serde_json::from_slice(&bytes).unwrap();
        remove(expected.get_mut("result"), &["resultType"]);
        remove(expected.pointer_mut("/result/_meta"), &[SERVER_INFO]);
        expected["id"] = 7.into();
        if is_modern {
            expected["result"]["resultType"] = "complete".into();
        } else if let Some(bare) = expected.pointer_mut("/result/structuredContent").filter(|own| !own.is_object()) {
            *bare = json!({ "result": bare });
        }
        let (reply, era) = (Message::parse((&bytes).into(), None).unwrap(), if is_modern { Era::Modern } else { Era::Legacy });
        let (reply, id, mut scratch) = (reply.tidy(), Id::from(7), Vec::new());
        let result = bridge::result((&reply, Method::CallTool), &id, era, None, &mut scratch);
        prop_assert_eq!(written(|out| result.write_to(out)), expected);
    }

    #[test]
    fn any_text_survives_a_header(value in prop_oneof![text(), "(=\\?base64\\?)?[ \t\r\na=é]{0,4}(\\?=)?"]) {
        let encoded = mirror::encode(&value);
        prop_assert!(!encoded.contains(['\r', '\n']) && encoded.is_ascii() && encoded.trim() == encoded);
        prop_assert_eq!(mirror::decode(&encoded).unwrap(), value.as_str());
    }
}
