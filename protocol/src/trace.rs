//! W3C trace context, which MCP carries in `_meta`.

use std::borrow::Cow;

use serde_json::json;

use crate::Message;
use crate::envelope::Field;

pub const PARENT: &str = "traceparent";
pub const STATE: &str = "tracestate";

/// The value of [`PARENT`] or [`STATE`], if it could be a header's.
pub fn field<'a>(request: &'a Message, name: &str) -> Option<Cow<'a, str>> {
    let value =
        request.string(if name == PARENT { Field::TraceParent } else { Field::TraceState })?;
    (value.len() <= 512 && value.bytes().all(|byte| matches!(byte, b' '..=b'~'))).then_some(value)
}

/// `request`, in this trace in place of any that it named.
pub fn with_context(request: &Message, parent: &str, state: &str) -> Vec<u8> {
    let mut notes = format!("\"{PARENT}\":{}", json!(parent));
    if !state.is_empty() {
        notes += &format!(",\"{STATE}\":{}", json!(state));
    }
    let (request, mut traced) = (request.tidy(), Vec::new());
    let mut edit = request.edit();
    edit.remove(&[Field::TraceParent, Field::TraceState]).add(Field::Params, "", &notes);
    edit.write_to(&mut traced);
    traced
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_context_replaces_the_requests_own_and_leaves_the_rest() {
        for (params, meta) in [
            (json!({}), json!({ PARENT: "p" })),
            (json!({ "_meta": {} }), json!({ PARENT: "p" })),
            (json!({ "_meta": { PARENT: "old", STATE: "old" } }), json!({ PARENT: "p" })),
            (json!({ "_meta": { STATE: "old", "a": 1 } }), json!({ PARENT: "p", "a": 1 })),
        ] {
            let text = json!({ "jsonrpc": "2.0", "id": 1, "method": "ping", "params": params });
            let request = Message::parse(text.to_string().into_bytes().into(), None).unwrap();
            let traced: Value = serde_json::from_slice(&with_context(&request, "p", "")).unwrap();
            assert_eq!(traced["params"], json!({ "_meta": meta }));
        }
    }
}
