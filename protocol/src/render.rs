//! Messages that the gateway writes itself, each as one line of JSON.

use serde_json::{Value, json};

use crate::{Id, Message, RpcError};

pub fn request(id: &Id, method: &str, params: &Value) -> Vec<u8> {
    raw(Some(id), method, &params.to_string())
}

pub fn notification(method: &str, params: &Value) -> Vec<u8> {
    raw(None, method, &params.to_string())
}

/// `params` must be JSON.
pub fn raw(id: Option<&Id>, method: &str, params: &str) -> Vec<u8> {
    message(id, &format!(r#""method":{},"params":{params}"#, Value::from(method)))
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
    failure(id, &object.to_string())
}

/// `error` must be JSON.
pub fn failure(id: Option<&Id>, error: &str) -> Vec<u8> {
    message(id, &format!(r#""error":{error}"#))
}

/// Reads back what this module wrote.
pub fn parsed(rendered: Vec<u8>) -> Result<Message<'static>, RpcError> {
    Message::parse(rendered.into(), None).map_err(|rejected| rejected.cause.to_error())
}

fn message(id: Option<&Id>, members: &str) -> Vec<u8> {
    let id: [&[u8]; 3] = id.map_or([&[]; 3], |id| [br#""id":"#, id.as_json(), b","]);
    [br#"{"jsonrpc":"2.0","#, id[0], id[1], id[2], members.as_bytes(), b"}"].concat()
}
