//! Messages that the gateway writes itself, each as one line of JSON.

use serde_json::{Value, json};

use crate::{Id, RpcError};

pub fn request(id: &Id, method: &str, params: &Value) -> Vec<u8> {
    message(Some(id), &format!(r#""method":{},"params":{params}"#, Value::from(method)))
}

pub fn notification(method: &str, params: &Value) -> Vec<u8> {
    message(None, &format!(r#""method":{},"params":{params}"#, Value::from(method)))
}

/// `result` must be JSON.
pub fn result(id: &Id, result: &str) -> Vec<u8> {
    message(Some(id), &format!(r#""result":{result}"#))
}

/// MCP has no null id: one that could not be read is left out.
pub fn error(id: Option<&Id>, error: &RpcError) -> Vec<u8> {
    let mut object = json!({ "code": error.code as i32, "message": error.message });
    if let Some(data) = &error.data {
        object["data"] = Value::clone(data);
    }
    message(id, &format!(r#""error":{object}"#))
}

fn message(id: Option<&Id>, members: &str) -> Vec<u8> {
    let id: [&[u8]; 3] = id.map_or([&[]; 3], |id| [br#""id":"#, id.as_json(), b","]);
    [br#"{"jsonrpc":"2.0","#, id[0], id[1], id[2], members.as_bytes(), b"}"].concat()
}
