//! Renders one response at a time: a whole body, or a stream of events.

use std::io::Write;
use std::rc::Rc;

use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use toolquay_protocol::{Id, Splice, render, sse};

use super::{Refusal, Status};

/// How a request wants its response framed. The default suits one that could not be read.
#[derive(Clone, Debug, Default)]
pub struct Manner {
    pub is_1_1: bool,
    /// The head is then kept apart, and the body is not framed.
    pub is_2: bool,
    pub keep_alive: bool,
    pub headers_only: bool,
    /// The web origin that may read the response.
    pub origin: Option<Rc<str>>,
    /// For a client inside the process: each message on a line, and nothing of HTTP.
    pub is_lines: bool,
}

impl Manner {
    pub fn of_http2(request: &Parts) -> Self {
        Self { is_2: true, headers_only: request.method == Method::HEAD, ..Self::default() }
    }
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
    /// In HTTP/2, what goes before them.
    pub head: Option<Box<hyper::Response<()>>>,
    pub manner: Manner,
    /// Sent as `Mcp-Session-Id`.
    pub session: Option<String>,
    stage: Stage,
}

impl Response {
    pub fn begin(&mut self, manner: Manner) {
        self.manner = manner;
        self.session = None;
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
            self.open_head(Status::Accepted.code());
            self.end_with(0, |_| {});
        }
        self.stage = Stage::Done;
    }

    /// Renders a whole response of any kind. The headers that frame it are not taken from `headers`.
    pub fn send(&mut self, status: StatusCode, headers: &HeaderMap, body: &[u8]) {
        self.open_head(status);
        for (name, value) in headers {
            if ![CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name) {
                self.header(name.as_str(), value.as_bytes());
            }
        }
        if matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            self.end_head();
            self.stage = Stage::Done;
        } else {
            // A `Splice` would turn its line breaks into spaces.
            self.end_with(body.len(), |bytes| bytes.extend_from_slice(body));
        }
    }

    pub fn refuse(&mut self, refusal: &Refusal, id: Option<&Id>) {
        let header = refusal.header.as_ref().map(|(name, value)| (*name, &**value));
        self.finish_with(
            refusal.status,
            header,
            &Splice::whole(&render::error(id, &refusal.error)),
        );
    }

    /// Ends the response with `message`: as its whole body, or as the last event of its stream.
    pub fn finish(&mut self, status: Status, message: &Splice) {
        self.finish_with(status, None, message);
    }

    fn finish_with(&mut self, status: Status, header: Option<(&str, &str)>, message: &Splice) {
        if self.is_streaming() || self.manner.is_lines {
            self.event(message);
            return self.end_stream();
        }
        self.open_head(status.code());
        if let Some((name, value)) = header {
            self.header(name, value.as_bytes());
        }
        self.header("content-type", b"application/json");
        self.end_with(message.size(), |bytes| message.write_to(bytes));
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
            self.open_head(StatusCode::OK);
            self.header("content-type", b"text/event-stream");
            self.header("cache-control", b"no-cache");
            self.header("x-accel-buffering", b"no");
            if chunked {
                self.header("transfer-encoding", b"chunked");
            }
            self.end_head();
            self.stage = Stage::Streaming;
        }
        if !chunked {
            return write(&mut self.bytes);
        }
        write!(self.bytes, "{size:x}\r\n").expect("a Vec takes every write");
        write(&mut self.bytes);
        self.bytes.extend_from_slice(b"\r\n");
    }

    fn open_head(&mut self, status: StatusCode) {
        if self.manner.is_2 {
            *self.head.insert(Box::default()).status_mut() = status;
        } else {
            self.status_line(status);
        }
        if let Some(origin) = self.manner.origin.clone() {
            self.header("access-control-allow-origin", origin.as_bytes());
            let exposed = b"mcp-session-id, retry-after, www-authenticate";
            self.header("access-control-expose-headers", exposed);
            self.header("vary", b"origin");
        }
        if let Some(session) = self.session.take() {
            self.header("mcp-session-id", session.as_bytes());
        }
    }

    fn status_line(&mut self, status: StatusCode) {
        if status == StatusCode::OK {
            self.bytes.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
        } else {
            let (code, reason) = (status.as_str(), status.canonical_reason().unwrap_or_default());
            write!(self.bytes, "HTTP/1.1 {code} {reason}\r\n").expect("a Vec takes every write");
        }
        match self.manner {
            Manner { keep_alive: false, .. } => self.header("connection", b"close"),
            Manner { is_1_1: false, .. } => self.header("connection", b"keep-alive"),
            _ => {}
        }
    }

    /// Both parts must be safe to write as they are.
    #[inline(always)]
    fn header(&mut self, name: &str, value: &[u8]) {
        if let Some(head) = &mut self.head {
            return append(head.headers_mut(), name, value);
        }
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.extend_from_slice(b": ");
        self.bytes.extend_from_slice(value);
        self.bytes.extend_from_slice(b"\r\n");
    }

    fn end_head(&mut self) {
        if !self.manner.is_2 {
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    fn end_with(&mut self, size: usize, write: impl FnOnce(&mut Vec<u8>)) {
        self.header("content-length", itoa::Buffer::new().format(size).as_bytes());
        self.end_head();
        if !self.manner.headers_only {
            self.bytes.reserve(size);
            write(&mut self.bytes);
        }
        self.stage = Stage::Done;
    }
}

#[inline(never)]
fn append(headers: &mut HeaderMap, name: &str, value: &[u8]) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(value)) {
        headers.append(name, value);
    }
}

#[cfg(test)]
mod tests {
    use hyper::header::LOCATION;

    use super::*;

    fn sent(manner: Manner, status: StatusCode) -> Response {
        let headers = [(LOCATION, "/next"), (CONTENT_LENGTH, "99")];
        let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
        let mut response = Response::default();
        response.begin(manner);
        response.send(status, &headers.into_iter().collect(), b"moved");
        assert!(response.is_done());
        response
    }

    #[test]
    fn any_response_is_framed_for_its_version() {
        let one = Manner { is_1_1: true, keep_alive: true, ..Manner::default() };
        let found = b"HTTP/1.1 302 Found\r\nlocation: /next\r\ncontent-length: 5\r\n\r\nmoved";
        assert_eq!(sent(one.clone(), StatusCode::FOUND).bytes, found);
        let empty = b"HTTP/1.1 204 No Content\r\nlocation: /next\r\n\r\n";
        assert_eq!(sent(one, StatusCode::NO_CONTENT).bytes, empty);

        let two = sent(Manner { is_2: true, ..Manner::default() }, StatusCode::FOUND);
        let head = two.head.unwrap();
        assert_eq!((head.status(), &*two.bytes), (StatusCode::FOUND, &b"moved"[..]));
        assert_eq!([&head.headers()[LOCATION], &head.headers()[CONTENT_LENGTH]], ["/next", "5"]);
    }
}
