//! Renders one response at a time: a whole body, or a stream of events.

use std::io::Write;
use std::rc::Rc;

use toolquay_protocol::{Id, Splice, render, sse};

use super::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    Accepted,
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    NotAcceptable,
    RequestTimeout,
    ContentTooLarge,
    UnsupportedMediaType,
    ExpectationFailed,
    TooManyRequests,
    HeadersTooLarge,
    Unavailable,
}

impl Status {
    /// The status line, and any header that the status calls for.
    fn opening(self) -> &'static [u8] {
        match self {
            Self::Ok => b"HTTP/1.1 200 OK\r\n",
            Self::Accepted => b"HTTP/1.1 202 Accepted\r\n",
            Self::BadRequest => b"HTTP/1.1 400 Bad Request\r\n",
            Self::Unauthorized => b"HTTP/1.1 401 Unauthorized\r\n",
            Self::Forbidden => b"HTTP/1.1 403 Forbidden\r\n",
            Self::NotFound => b"HTTP/1.1 404 Not Found\r\n",
            Self::MethodNotAllowed => {
                b"HTTP/1.1 405 Method Not Allowed\r\nallow: GET, POST, DELETE\r\n"
            }
            Self::NotAcceptable => b"HTTP/1.1 406 Not Acceptable\r\n",
            Self::RequestTimeout => b"HTTP/1.1 408 Request Timeout\r\n",
            Self::ContentTooLarge => b"HTTP/1.1 413 Content Too Large\r\n",
            Self::UnsupportedMediaType => b"HTTP/1.1 415 Unsupported Media Type\r\n",
            Self::ExpectationFailed => b"HTTP/1.1 417 Expectation Failed\r\n",
            Self::TooManyRequests => b"HTTP/1.1 429 Too Many Requests\r\n",
            Self::HeadersTooLarge => b"HTTP/1.1 431 Request Header Fields Too Large\r\n",
            Self::Unavailable => b"HTTP/1.1 503 Service Unavailable\r\n",
        }
    }
}

/// How a request wants its response framed. The default suits one that could not be read.
#[derive(Clone, Debug, Default)]
pub struct Manner {
    pub is_1_1: bool,
    pub keep_alive: bool,
    pub headers_only: bool,
    /// The web origin that may read the response.
    pub origin: Option<Rc<str>>,
    /// For a client inside the process: each message on a line, and nothing of HTTP.
    pub is_lines: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    Unstarted,
    Streaming,
    #[default]
    Done,
}

#[derive(Default)]
pub struct Response {
    /// Rendered and not yet taken.
    pub bytes: Vec<u8>,
    pub manner: Manner,
    /// Sent as `Mcp-Session-Id`.
    pub session: Option<String>,
    /// That of a refusal.
    header: Option<(&'static str, Box<str>)>,
    stage: Stage,
}

impl Response {
    pub fn begin(&mut self, manner: Manner) {
        self.manner = manner;
        (self.session, self.header) = (None, None);
        self.stage = Stage::Unstarted;
    }

    pub fn is_streaming(&self) -> bool {
        self.stage == Stage::Streaming
    }

    pub fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    pub fn ask_for_body(&mut self) {
        self.bytes.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
    }

    pub fn accept(&mut self) {
        if !self.manner.is_lines {
            self.head(Status::Accepted, b"content-length: 0\r\n\r\n");
        }
        self.stage = Stage::Done;
    }

    /// Answers a browser that asks whether it may send `headers`.
    pub fn allow_preflight(&mut self, headers: &[u8]) {
        self.head(Status::Ok, b"content-length: 0\r\naccess-control-max-age: 7200\r\n");
        self.bytes.extend_from_slice(
            b"access-control-allow-methods: GET, POST, DELETE\r\naccess-control-allow-headers: ",
        );
        self.bytes.extend_from_slice(headers);
        self.bytes.extend_from_slice(b"\r\n\r\n");
        self.stage = Stage::Done;
    }

    pub fn refuse(&mut self, refusal: &Refusal, id: Option<&Id>) {
        self.header.clone_from(&refusal.header);
        self.finish(refusal.status, &Splice::whole(&render::error(id, &refusal.error)));
    }

    /// Ends the response with `message`: as its whole body, or as the last event of its stream.
    pub fn finish(&mut self, status: Status, message: &Splice) {
        if self.is_streaming() || self.manner.is_lines {
            self.event(message);
            return self.end_stream();
        }
        let size = message.size();
        self.head(status, b"content-type: application/json\r\ncontent-length: ");
        self.bytes.extend_from_slice(itoa::Buffer::new().format(size).as_bytes());
        self.bytes.extend_from_slice(b"\r\n\r\n");
        if !self.manner.headers_only {
            self.bytes.reserve(size);
            message.write_to(&mut self.bytes);
        }
        self.stage = Stage::Done;
    }

    pub fn event(&mut self, message: &Splice) {
        if self.manner.is_lines {
            return message.write_line(&mut self.bytes);
        }
        self.chunk(sse::event_size(message), |bytes| sse::write_event(message, bytes));
    }

    /// Starts the stream if need be. Some proxies hold headers back until a body follows.
    pub fn keep_stream_alive(&mut self) {
        self.raw_event(sse::KEEP_ALIVE);
    }

    pub fn raw_event(&mut self, event: &[u8]) {
        self.chunk(event.len(), |bytes| bytes.extend_from_slice(event));
    }

    pub fn end_stream(&mut self) {
        self.chunk(0, |_| {});
        self.stage = Stage::Done;
    }

    fn chunk(&mut self, size: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let chunked = self.manner.is_1_1;
        if self.manner.is_lines {
            return;
        } else if !self.is_streaming() {
            // HTTP/1.0 can only end a stream by closing.
            self.manner.keep_alive &= chunked;
            self.head(Status::Ok, b"content-type: text/event-stream\r\ncache-control: no-cache\r\nx-accel-buffering: no\r\n");
            self.bytes.extend_from_slice(if chunked {
                b"transfer-encoding: chunked\r\n\r\n"
            } else {
                b"\r\n"
            });
            self.stage = Stage::Streaming;
        }
        if !chunked {
            return write(&mut self.bytes);
        }
        write!(self.bytes, "{size:x}\r\n").expect("a Vec takes every write");
        write(&mut self.bytes);
        self.bytes.extend_from_slice(b"\r\n");
    }

    fn head(&mut self, status: Status, rest: &[u8]) {
        self.bytes.extend_from_slice(status.opening());
        match &self.manner {
            Manner { keep_alive: false, .. } => {
                self.bytes.extend_from_slice(b"connection: close\r\n")
            }
            Manner { is_1_1: false, .. } => {
                self.bytes.extend_from_slice(b"connection: keep-alive\r\n")
            }
            _ => {}
        }
        if let Some(origin) = &self.manner.origin {
            let exposed =
                "access-control-expose-headers: mcp-session-id, retry-after, www-authenticate";
            write!(
                self.bytes,
                "access-control-allow-origin: {origin}\r\n{exposed}\r\nvary: origin\r\n"
            )
            .expect("a Vec takes every write");
        }
        if let Some(session) = &self.session {
            self.bytes
                .extend_from_slice(&[b"mcp-session-id: ", session.as_bytes(), b"\r\n"].concat());
        }
        if let Some((name, value)) = &self.header {
            write!(self.bytes, "{name}: {value}\r\n").expect("a Vec takes every write");
        }
        self.bytes.extend_from_slice(rest);
    }
}
