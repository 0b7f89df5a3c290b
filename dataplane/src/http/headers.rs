//! What a request's headers say, in any version of HTTP.

use toolquay_config::Forwarding;
use toolquay_protocol::trace;

use super::{Framing, Refusal, Status};

const PARAM: &str = "mcp-param-";

/// The headers that the gateway reads. No other reaches anything.
#[derive(Debug, Default)]
pub struct Headers<'a> {
    pub host: Option<&'a [u8]>,
    pub origin: Option<&'a [u8]>,
    pub authorization: Option<&'a [u8]>,
    pub api_key: Option<&'a [u8]>,
    pub session: Option<&'a [u8]>,
    pub revision: Option<&'a [u8]>,
    pub method: Option<&'a [u8]>,
    pub name: Option<&'a [u8]>,
    /// Each `Mcp-Param-*`, by the rest of its name.
    pub params: Vec<(&'a str, &'a [u8])>,
    /// The headers that a browser asks leave to send.
    pub preflight: Option<&'a [u8]>,
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    pub content_length: Option<&'a [u8]>,
    pub forwarding: Forwarding<'a>,
    pub trace_parent: Vec<&'a [u8]>,
    pub trace_state: Vec<&'a [u8]>,
    transfer_encoding: Option<&'a [u8]>,
    expect: Option<&'a [u8]>,
    /// `None` without an `Accept` header.
    accepts_events: Option<bool>,
    pub(super) close: bool,
    pub(super) keep_alive: bool,
}

impl<'a> Headers<'a> {
    pub fn accepts_events(&self) -> bool {
        self.accepts_events.unwrap_or(true)
    }

    pub(super) fn note(&mut self, name: &'a str, value: &'a [u8]) -> Result<(), Refusal> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let push = |lines: &mut Vec<_>| {
            lines.push(value);
            Ok(())
        };
        let slot = match name.len() {
            4 if is("host") => &mut self.host,
            6 if is("origin") => &mut self.origin,
            6 if is("expect") => &mut self.expect,
            8 if is("mcp-name") => &mut self.name,
            9 if is("x-api-key") => &mut self.api_key,
            10 if is("mcp-method") => &mut self.method,
            12 if is("content-type") => &mut self.content_type,
            13 if is("authorization") => &mut self.authorization,
            14 if is("content-length") => &mut self.content_length,
            14 if is("mcp-session-id") => &mut self.session,
            16 if is("content-encoding") => &mut self.content_encoding,
            17 if is("transfer-encoding") => &mut self.transfer_encoding,
            20 if is("mcp-protocol-version") => &mut self.revision,
            30 if is("access-control-request-headers") => &mut self.preflight,
            9 if is("forwarded") => return push(&mut self.forwarding.forwarded),
            15 if is("x-forwarded-for") => return push(&mut self.forwarding.forwarded_for),
            17 if is("x-forwarded-proto") => return push(&mut self.forwarding.forwarded_proto),
            11 if is(trace::PARENT) => return push(&mut self.trace_parent),
            10 if is(trace::STATE) => return push(&mut self.trace_state),
            6 if is("accept") => {
                let events = lists(value, &["text/event-stream", "*/*", "text/*"]);
                self.accepts_events = self.accepts_events.max(Some(events));
                return Ok(());
            }
            10 if is("connection") => {
                self.close |= lists(value, &["close"]);
                self.keep_alive |= lists(value, &["keep-alive"]);
                return Ok(());
            }
            _ => {
                let param = name.split_at_checked(PARAM.len());
                let param = param.filter(|(start, _)| start.eq_ignore_ascii_case(PARAM));
                self.params.extend(param.map(|(_, rest)| (rest, value)));
                return Ok(());
            }
        };
        match slot.replace(value) {
            None => Ok(()),
            Some(_) => Err(Refusal::bad_request(format!("the request has two {name} headers"))),
        }
    }

    pub(super) fn framing(&self, is_1_1: bool) -> Result<Framing, Refusal> {
        match (self.content_length, self.transfer_encoding) {
            (None, None) => Ok(Framing::Length(0)),
            (Some(digits), None) => decimal(digits)
                .map(Framing::Length)
                .ok_or_else(|| Refusal::bad_request("Content-Length is not a valid number")),
            (None, Some(coding)) if is_1_1 && coding.eq_ignore_ascii_case(b"chunked") => {
                Ok(Framing::Chunked)
            }
            (None, Some(_)) => {
                Err(Refusal::bad_request("Transfer-Encoding can only be `chunked`, in HTTP/1.1"))
            }
            (Some(_), Some(_)) => Err(Refusal::bad_request(
                "the request has both Content-Length and Transfer-Encoding",
            )),
        }
    }

    pub(super) fn expects_continue(&self) -> Result<bool, Refusal> {
        match self.expect {
            None => Ok(false),
            Some(value) if value.eq_ignore_ascii_case(b"100-continue") => Ok(true),
            Some(_) => {
                Err(Refusal::new(Status::ExpectationFailed, "Expect can only be `100-continue`"))
            }
        }
    }
}

/// Whether a comma-separated header has one of `wanted`, with or without parameters.
pub(super) fn lists(value: &[u8], wanted: &[&str]) -> bool {
    let mut items = value.rsplit(|byte| matches!(byte, b',' | b';')).map(<[u8]>::trim_ascii);
    items.any(|item| wanted.iter().any(|wanted| item.eq_ignore_ascii_case(wanted.as_bytes())))
}

/// Unlike `str::parse`, this takes no sign.
pub fn decimal(digits: &[u8]) -> Option<usize> {
    let push = |sum: usize, digit: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)? as usize)
    };
    digits.iter().try_fold(0, push).filter(|_| !digits.is_empty())
}
