//! Checks a request of the stateless era, and the headers that repeat parts of it.

use std::cell::RefCell;

use toolquay_protocol::mirror::{self, Param};
use toolquay_protocol::{Code, Hello, Message, Revision, RpcError};

use crate::http::Headers;

#[derive(Default)]
pub struct Mirrored {
    revision: Option<String>,
    method: Option<String>,
    name: Option<String>,
    pub params: Vec<Param>,
    /// The capabilities last declared under these headers, which seldom change.
    last: RefCell<Option<(Box<[u8]>, Hello)>>,
}

impl Mirrored {
    pub fn of(headers: &Headers) -> Self {
        let text = |value| String::from_utf8_lossy(value).into_owned();
        let param =
            |(name, value): &(&str, _)| Param { name: (*name).to_owned(), value: text(*value) };
        Self {
            revision: headers.revision.map(text),
            method: headers.method.map(text),
            name: headers.name.map(text),
            params: headers.params.iter().map(param).collect(),
            last: RefCell::default(),
        }
    }

    pub fn names_modern_revision(&self) -> bool {
        self.revision.as_deref() == Some(Revision::MODERN.name())
    }

    /// The header names no revision that the gateway knows.
    pub fn unknown_revision(&self) -> Option<&str> {
        self.revision.as_deref().filter(|name| Revision::from_name(name.as_bytes()).is_none())
    }

    /// The parameters' headers are checked later, against the tool's definition.
    fn check(&self, revision: &str, request: &Message) -> Result<(), RpcError> {
        let check_plain = |header, value: &Option<String>, expected: &str| {
            let value = value.as_deref();
            if value == Some(expected) { Ok(()) } else { mirror::check(header, value, |_| false) }
        };
        check_plain("MCP-Protocol-Version", &self.revision, revision)?;
        check_plain("Mcp-Method", &self.method, &request.method_name())?;
        if let Some(name) = mirror::name_of(request) {
            mirror::check("Mcp-Name", self.name.as_deref(), |text| text == name)?;
        }
        for (index, Param { name, .. }) in self.params.iter().enumerate() {
            if self.params[..index].iter().any(|other| other.name.eq_ignore_ascii_case(name)) {
                let text = format!("the request has two Mcp-Param-{name:.64} headers");
                return Err(RpcError::new(Code::HeaderMismatch, text));
            }
        }
        Ok(())
    }

    fn hello(&self, capabilities: &[u8]) -> Hello {
        match &mut *self.last.borrow_mut() {
            Some((json, hello)) if **json == *capabilities => *hello,
            last => last.insert((capabilities.into(), Hello::stateless(capabilities))).1,
        }
    }
}

/// `headers` is `None` for a transport that has none.
pub fn check(request: &Message, headers: Option<&Mirrored>) -> Result<Hello, RpcError> {
    let (revision, capabilities) = Hello::declared_in(request)?;
    headers.map_or(Ok(()), |headers| headers.check(&revision, request))?;
    if revision != Revision::MODERN.name() {
        return Err(Revision::unsupported(&revision));
    }
    Ok(headers.map_or_else(|| Hello::stateless(capabilities), |own| own.hello(capabilities)))
}
