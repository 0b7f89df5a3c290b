//! A lean Streamable HTTP client. It shares a machine with what it measures, so it does little.

mod dial;
mod http1;
mod http2;

use std::borrow::Cow;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use toolquay_protocol::{
    ClientCapabilities, Era, Hello, Id, Kind, Message, Revision, initialize_params, render,
    stateless_meta,
};

pub(crate) use self::dial::Dialer;
use self::http1::Http1;
pub(crate) use self::http1::content_length;
use self::http2::Http2;
use crate::Target;

const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// One caller with its own session. In HTTP/2 several share a socket.
pub(crate) struct Connection {
    transport: Transport,
    path: String,
    /// The lines of headers that every request has.
    head: String,
    body: Vec<u8>,
}

enum Transport {
    One(Http1),
    Two(Box<Http2>),
}

struct Request<'a> {
    verb: &'a str,
    path: &'a str,
    /// Whole lines.
    headers: [&'a str; 2],
    body: &'a [u8],
}

struct Response {
    status: u16,
    is_stream: bool,
    session: Option<String>,
}

impl Response {
    fn new<'a>(status: u16, header: impl Fn(&str) -> Option<&'a str>) -> Self {
        let is_stream =
            header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"));
        Self { status, is_stream, session: header("mcp-session-id").map(str::to_owned) }
    }
}

impl Connection {
    /// Opens one socket, for so many callers. Only in HTTP/2 can they be more than one.
    pub async fn open(target: &Target, dialer: &Rc<Dialer>, callers: usize) -> Result<Vec<Self>> {
        let transports = match target.http2_streams {
            None => vec![Transport::One(Http1::open(dialer).await?)],
            Some(_) => {
                let shares = Http2::open(dialer, callers).await?;
                shares.into_iter().map(Box::new).map(Transport::Two).collect()
            }
        };
        try_join_all(transports.into_iter().map(|own| Self::greet(target, &dialer.path, own))).await
    }

    async fn greet(target: &Target, path: &str, transport: Transport) -> Result<Self> {
        let mut head =
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
                .to_owned();
        if let Some(key) = &target.key {
            ensure!(!key.contains(char::is_control), "the key has a control character in it");
            head += &format!("Authorization: Bearer {key}\r\n");
        }
        let mut connection = Self { transport, path: path.to_owned(), head, body: Vec::new() };
        match target.era {
            Era::Legacy => connection.initialize().await.context("the handshake failed")?,
            Era::Modern => {
                connection.head += &format!("MCP-Protocol-Version: {}\r\n", Revision::MODERN.name())
            }
        }
        connection.path = target.later_path.clone().unwrap_or(connection.path);
        Ok(connection)
    }

    async fn initialize(&mut self) -> Result<()> {
        let id = Id::from(0);
        let request = render::request(
            &id,
            "initialize",
            &initialize_params(Hello {
                revision: Revision::LAST_LEGACY,
                capabilities: ClientCapabilities::default(),
            }),
        );
        let response = self.exchange("POST", "", &request).await?;
        let result: Value = self.reply(&response, &id)?.result()?;
        let revision =
            result["protocolVersion"].as_str().context("the server named no revision")?;
        self.head += &format!("MCP-Protocol-Version: {}\r\n", revision.escape_default());
        if let Some(session) = response.session {
            self.head += &format!("Mcp-Session-Id: {session}\r\n");
        }
        let status = self
            .exchange("POST", "", &render::notification("notifications/initialized", &json!({})))
            .await?
            .status;
        ensure!(status == 202, "`notifications/initialized` got HTTP {status}");
        Ok(())
    }

    /// Returns the reply, if it is a result with the request's id. `headers` are whole lines.
    pub async fn call(&mut self, id: &Id, headers: &str, request: &[u8]) -> Result<Message<'_>> {
        let response = self.exchange("POST", headers, request).await?;
        self.reply(&response, id)
    }

    /// Returns the body of the response, unread.
    pub async fn fetch(&mut self, request: &[u8]) -> Result<&[u8]> {
        self.exchange("POST", "", request).await?;
        Ok(&self.body)
    }

    /// Sends a request that is not MCP, and returns the body of a success.
    pub async fn ask(&mut self, verb: &str, path: &str, body: &[u8]) -> Result<&[u8]> {
        path.clone_into(&mut self.path);
        let status = self.exchange(verb, "", body).await?.status;
        ensure!((200..300).contains(&status), "HTTP {status}: {}", excerpt(&self.body));
        Ok(&self.body)
    }

    /// Opens a stream of unsolicited messages, and leaves it open.
    pub async fn listen(&mut self, era: Era) -> Result<()> {
        let (verb, headers, body) = if era == Era::Legacy {
            ("GET", "", Vec::new())
        } else {
            let notes = stateless_meta(ClientCapabilities::default(), None);
            let params =
                format!(r#"{{"_meta":{{{notes}}},"notifications":{{"toolsListChanged":true}}}}"#);
            let request = render::raw(Some(&Id::from(0)), "subscriptions/listen", &params);
            ("POST", "Mcp-Method: subscriptions/listen\r\n", request)
        };
        let request =
            Request { verb, path: &self.path, headers: [&self.head, headers], body: &body };
        match &mut self.transport {
            Transport::One(http) => http.listen(&request).await,
            Transport::Two(http) => http.listen(&request).await,
        }
    }

    pub async fn close(mut self) {
        // A server need not support this.
        let _ = self.exchange("DELETE", "", b"").await;
    }

    fn reply(&self, response: &Response, id: &Id) -> Result<Message<'_>> {
        let excerpt = || excerpt(&self.body);
        ensure!(response.status == 200, "HTTP {}: {}", response.status, excerpt());
        let parse = |json| Message::parse(Cow::Borrowed(json), None).ok();
        let reply = if response.is_stream {
            let data = self
                .body
                .split(|byte| *byte == b'\n')
                .filter_map(|line| line.strip_prefix(b"data:"));
            data.filter_map(parse)
                .find(|message| matches!(message.kind(), Kind::Result | Kind::Error))
        } else {
            parse(&self.body)
        };
        match reply {
            None => bail!("the response holds no JSON-RPC reply: {}", excerpt()),
            Some(reply) if reply.id().as_ref() != Some(id) => {
                bail!("the reply has another request's id: {}", excerpt())
            }
            Some(reply) if reply.kind() != Kind::Result => {
                bail!("the reply is an error: {}", excerpt())
            }
            Some(reply) => Ok(reply),
        }
    }

    /// Sends a request, and reads the response's body into `self.body`.
    async fn exchange(&mut self, verb: &str, headers: &str, body: &[u8]) -> Result<Response> {
        let request = Request { verb, path: &self.path, headers: [&self.head, headers], body };
        self.body.clear();
        match &mut self.transport {
            Transport::One(http) => http.exchange(&request, &mut self.body).await,
            Transport::Two(http) => http.exchange(&request, &mut self.body).await,
        }
    }
}

/// The start of a response, safe to print.
pub(crate) fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(300)]).replace(char::is_control, " ")
}
