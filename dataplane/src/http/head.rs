//! A request's line and headers. Whatever a proxy in front could read differently is refused.

use std::fmt;
use std::mem::MaybeUninit;

use hyper::http::request::Parts;

use super::{Headers, Manner, Refusal, Status};

const MAX_HEADERS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Post,
    Get,
    Head,
    Delete,
    Options,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(usize),
    /// Its length shows only at its end.
    Chunked,
}

#[derive(Debug)]
pub struct Head<'a> {
    /// How many bytes of HTTP/1.1 it took up.
    pub size: usize,
    pub verb: Verb,
    /// Without the query.
    pub path: &'a str,
    pub query: &'a str,
    pub headers: Headers<'a>,
    pub framing: Framing,
    pub manner: Manner,
    pub expects_continue: bool,
    /// It has been judged once already, and has waited for an issuer's signing keys.
    pub has_waited: bool,
}

impl Verb {
    const KNOWN: [Self; 5] = [Self::Post, Self::Get, Self::Head, Self::Delete, Self::Options];

    fn of(method: &str) -> Self {
        Self::KNOWN.into_iter().find(|own| own.name() == method).unwrap_or(Self::Other)
    }

    pub fn name(self) -> &'static str {
        ["POST", "GET", "HEAD", "DELETE", "OPTIONS", ""][self as usize]
    }
}

impl<'a> Head<'a> {
    /// `None` if more bytes are needed.
    pub fn parse(bytes: &'a [u8], limit: usize) -> Result<Option<Self>, Refusal> {
        let mut slots = [MaybeUninit::uninit(); MAX_HEADERS];
        let mut request = httparse::Request::new(&mut []);
        let size = match request
            .parse_with_uninit_headers(&bytes[..bytes.len().min(limit)], &mut slots)
        {
            Ok(httparse::Status::Complete(size)) => size,
            Ok(httparse::Status::Partial) if bytes.len() < limit => return Ok(None),
            Ok(httparse::Status::Partial) => {
                return Err(too_large(format_args!("{limit} bytes of headers")));
            }
            Err(httparse::Error::TooManyHeaders) => {
                return Err(too_large(format_args!("{MAX_HEADERS} headers")));
            }
            Err(error) => {
                return Err(Refusal::bad_request(format!("malformed HTTP/1.1 request: {error}")));
            }
        };
        let mut headers = Headers::default();
        for header in request.headers.iter() {
            headers.note(header.name, header.value)?;
        }
        let verb = Verb::of(request.method.unwrap_or_default());
        let target = request.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let is_1_1 = request.version == Some(1);
        Ok(Some(Self {
            size,
            verb,
            path: path_of(path, headers.host)?,
            query,
            framing: headers.framing(is_1_1)?,
            manner: Manner {
                is_1_1,
                keep_alive: !headers.close && (is_1_1 || headers.keep_alive),
                headers_only: verb == Verb::Head,
                ..Manner::default()
            },
            expects_continue: headers.expects_continue()? && is_1_1,
            has_waited: false,
            headers,
        }))
    }

    /// That of an HTTP/2 request, which hyper has parsed.
    pub fn of(request: &'a Parts, has_body: bool) -> Result<Self, Refusal> {
        if request.headers.len() > MAX_HEADERS {
            return Err(too_large(format_args!("{MAX_HEADERS} headers")));
        }
        let mut headers = Headers::default();
        for (name, value) in &request.headers {
            headers.note(name.as_str(), value.as_bytes())?;
        }
        if let Some(authority) = request.uri.authority().map(|own| own.as_str().as_bytes())
            && headers.host.replace(authority).is_some_and(|host| host != authority)
        {
            return Err(Refusal::bad_request("the Host header differs from :authority"));
        }
        let is_unsized = has_body && headers.content_length.is_none();
        Ok(Self {
            size: 0,
            verb: Verb::of(request.method.as_str()),
            path: request.uri.path(),
            query: request.uri.query().unwrap_or_default(),
            framing: if is_unsized { Framing::Chunked } else { headers.framing(false)? },
            manner: Manner::of_http2(request),
            expects_continue: headers.expects_continue()?,
            has_waited: false,
            headers,
        })
    }
}

fn too_large(what: fmt::Arguments) -> Refusal {
    Refusal::new(Status::HeadersTooLarge, format!("the request has more than {what}"))
}

fn path_of<'a>(target: &'a str, host: Option<&[u8]>) -> Result<&'a str, Refusal> {
    if target.starts_with('/') {
        return Ok(target);
    }
    let absolute = target.strip_prefix("http://").or_else(|| target.strip_prefix("https://"));
    let absolute = absolute.and_then(|rest| Some(rest.split_at(rest.find('/')?)));
    match absolute {
        Some((authority, path)) if Some(authority.as_bytes()) == host => Ok(path),
        _ => Err(Refusal::bad_request(
            "the request target must be a path, or a URL on the request's Host",
        )),
    }
}
