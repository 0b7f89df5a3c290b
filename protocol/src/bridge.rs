//! Carries a message from one era into the other. Only the members that differ are touched.

use serde_json::{Value, json};

use crate::envelope::Field;
use crate::members::Members;
use crate::{Code, Era, Greeting, Id, Kind, Message, Method, Splice, meta, render};

/// What a request carries only towards a stateless server.
const MODERN_NOTES: [Field; 4] =
    [Field::Revision, Field::Capabilities, Field::ClientInfo, Field::LogLevel];
/// What the gateway decides afresh each time that it sends a request.
const ROUND: [Field; 3] = [Field::Task, Field::State, Field::Responses];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultType {
    Complete,
    InputRequired,
    Task,
}

impl ResultType {
    pub fn of(reply: &Message) -> Self {
        match reply.string(Field::ResultType).as_deref() {
            Some("input_required") => Self::InputRequired,
            Some("task") => Self::Task,
            _ => Self::Complete,
        }
    }
}

/// Appends `request` for a server of the other era, under `id`, which is also its progress token.
/// `params` and `notes` are members to add to `params` and to its `_meta`.
pub fn write_request(request: &Message, id: &Id, params: &str, notes: &str, out: &mut Vec<u8>) {
    let request = request.tidy();
    let mut edit = request.edit();
    edit.put(Field::Id, id.as_json()).put(Field::OfferedToken, id.as_json());
    edit.remove(&MODERN_NOTES).remove(&ROUND).add(Field::Params, params, notes).write_to(out);
}

/// Appends a request of the gateway's own, with `notes` added to its `_meta`.
pub fn write_own_request(request: &Message, notes: &str, out: &mut Vec<u8>) {
    request.edit().add(Field::Params, "", notes).write_to(out);
}

/// Appends a stateless request or result under `id`, with `state` as its `requestState`.
pub fn write_with_state(message: &Message, id: &Id, state: &str, out: &mut Vec<u8>) {
    let (message, state) = (message.tidy(), Value::from(state).to_string());
    let mut edit = message.edit();
    edit.put(Field::Id, id.as_json()).put(Field::OfferedToken, id.as_json());
    edit.put(Field::State, state.as_bytes()).write_to(out);
}

/// A complete result of `method` as a client of `era` expects it. `reply` must be
/// [tidy](Message::tidy), and `scratch` empty.
pub fn result<'a>(
    (reply, method): (&'a Message, Method),
    id: &'a Id,
    era: Era,
    server: Option<&'a Greeting>,
    scratch: &'a mut Vec<u8>,
) -> Splice<'a> {
    let mut edit = reply.edit();
    edit.put(Field::Id, id.as_json()).remove(&[Field::ResultType, Field::ServerInfo]);
    let has_hints = reply.raw(Field::Ttl).is_some() && reply.raw(Field::CacheScope).is_some();
    let mut members = r#""resultType":"complete""#;
    if method.is_cacheable() && (era == Era::Legacy || !has_hints) {
        edit.remove(&[Field::Ttl, Field::CacheScope]);
        members = r#""resultType":"complete","ttlMs":0,"cacheScope":"private""#;
    }
    match (era, reply.raw(Field::BareContent)) {
        (Era::Modern, _) => {
            edit.add(Field::Result, members, server.map_or("", |server| &server.signature));
        }
        // Before 2026-07-28 it can only be an object.
        (Era::Legacy, Some(value)) if !value.starts_with(b"{") => {
            edit.put_parts(Field::BareContent, [br#"{"result":"#, value, b"}"]);
        }
        (Era::Legacy, _) => {}
    }
    edit.splice(scratch)
}

/// The failed reply for a client of `era`, if the eras have different codes for it.
pub fn error((reply, method): (&Message, Method), id: &Id, era: Era) -> Option<Vec<u8>> {
    let mut error: Members = reply.error().ok()?;
    let names_uri = || error.read::<Members>("data").is_some_and(|data| data.get("uri").is_some());
    let code = match era {
        Era::Modern if reply.is_error(Code::ResourceNotFound) => Code::InvalidParams,
        Era::Legacy
            if method == Method::ReadResource
                && reply.is_error(Code::InvalidParams)
                && names_uri() =>
        {
            Code::ResourceNotFound
        }
        _ => return None,
    };
    let code = (code as i32).to_string();
    error.replace("code", &code);
    Some(render::failure(Some(id), &error.to_string()))
}

/// A notification for the `subscriptions/listen` with this id, or for a legacy client.
pub fn notification(notice: &Message, subscription: Option<&Id>) -> Vec<u8> {
    let (notice, note) = (notice.tidy(), subscription.map(subscription_note));
    let (mut edit, mut out) = (notice.edit(), Vec::new());
    edit.remove(&[Field::SubscriptionId]);
    if let Some(note) = &note {
        edit.add(Field::Params, "", note);
    }
    edit.write_to(&mut out);
    out
}

pub(crate) fn subscription_note(id: &Id) -> String {
    format!(r#""{}":{}"#, meta::SUBSCRIPTION_ID, String::from_utf8_lossy(id.as_json()))
}

/// A legacy question or result, marked as belonging to `task` and no other.
pub fn for_task(message: &Message, task: &str) -> Vec<u8> {
    let (message, mut out) = (message.tidy(), Vec::new());
    let note = format!(r#""{}":{}"#, meta::RELATED_TASK, json!({ "taskId": task }));
    let body = if message.raw(Field::Result).is_some() { Field::Result } else { Field::Params };
    let mut edit = message.edit();
    if message.kind() != Kind::Error {
        edit.remove(&[Field::RelatedTask]).add(body, "", &note);
    }
    edit.write_to(&mut out);
    out
}

/// The task that a legacy message says it belongs to.
pub fn related_task(message: &Message) -> Option<String> {
    serde_json::from_slice::<Members>(message.raw(Field::RelatedTask)?).ok()?.read("taskId")
}
