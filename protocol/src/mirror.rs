//! The HTTP headers that repeat parts of a stateless request.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::envelope::Field;
use crate::{Code, Kind, Message, Method, RpcError};

const OPENING: &str = "=?base64?";
const CLOSING: &str = "?=";

/// An `Mcp-Param-*` header: what follows that prefix, and its value as it travels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Param {
    pub name: String,
    pub value: String,
}

pub fn is_token(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t'))
}

fn unwrapped(value: &str) -> Option<&str> {
    value.strip_prefix(OPENING)?.strip_suffix(CLOSING)
}

pub fn encode(text: &str) -> Cow<'_, str> {
    if is_plain(text) && text.trim_ascii() == text && unwrapped(text).is_none() && !text.is_empty()
    {
        return text.into();
    }
    format!("{OPENING}{}{CLOSING}", STANDARD.encode(text)).into()
}

/// `None` if the value is malformed.
pub fn decode(value: &str) -> Option<Cow<'_, str>> {
    match unwrapped(value) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => is_plain(value).then_some(value.into()),
    }
}

/// What `Mcp-Name` must say of `request`, if anything.
pub fn name_of<'a>(request: &'a Message) -> Option<Cow<'a, str>> {
    request.string(match request.kind() {
        Kind::Request(Method::CallTool | Method::GetPrompt) => Field::Name,
        Kind::Request(Method::ReadResource) => Field::Uri,
        Kind::Request(Method::Task(_)) => Field::TaskId,
        _ => return None,
    })
}

/// Checks one header against the body. `agrees` gets its decoded value.
pub fn check(
    header: &str,
    value: Option<&str>,
    agrees: impl FnOnce(&str) -> bool,
) -> Result<(), RpcError> {
    let fault = match value.map(decode) {
        Some(Some(text)) if agrees(&text) => return Ok(()),
        Some(Some(_)) => "does not match the body",
        Some(None) => "is malformed",
        None => "is missing",
    };
    Err(RpcError::new(Code::HeaderMismatch, format!("the {header} header {fault}")))
}
