//! A lean Streamable HTTP client. It shares a machine with what it measures, so it does little.

use std::borrow::Cow;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use toolquay_protocol::{
    ClientCapabilities, Era, Hello, Id, Kind, Message, Revision, initialize_params, render,
    stateless_meta,
};

use crate::Target;

const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// One connection with its own session.
pub(crate) struct Connection {
    stream: TcpStream,
    address: String,
    /// The server asked to close after the last response.
    must_reconnect: bool,
    path: String,
    /// What follows the path in every request, up to its length.
    head: String,
    input: Vec<u8>,
    output: Vec<u8>,
    body: Vec<u8>,
}

#[derive(Default)]
struct Response {
    status: u16,
    is_stream: bool,
    session: Option<String>,
}

impl Connection {
    pub async fn open(target: &Target) -> Result<Self> {
        let rest = target.url.strip_prefix("http://").context("the URL must start with http://")?;
        let (host, path) = rest.split_at(rest.find('/').context("the URL has no path")?);
        ensure!(
            !target.url.contains(|c: char| c.is_whitespace() || c.is_control()),
            "the URL has white space in it"
        );
        let address = if host.rsplit(']').next().is_some_and(|end| end.contains(':')) {
            host.to_owned()
        } else {
            format!("{host}:80")
        };
        let mut head = format!(
            " HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        );
        if let Some(key) = &target.key {
            ensure!(!key.contains(char::is_control), "the key has a control character in it");
            head += &format!("Authorization: Bearer {key}\r\n");
        }
        let stream = connect(&address).await?;
        let mut connection = Self {
            stream,
            address,
            must_reconnect: false,
            path: path.to_owned(),
            head,
            input: Vec::new(),
            output: Vec::new(),
            body: Vec::new(),
        };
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

    /// Opens a stream of unsolicited messages, and leaves it open.
    pub async fn listen(&mut self, era: Era) -> Result<()> {
        if era == Era::Legacy {
            self.send("GET", "", b"").await?;
        } else {
            let notes = stateless_meta(ClientCapabilities::default(), None);
            let params =
                format!(r#"{{"_meta":{{{notes}}},"notifications":{{"toolsListChanged":true}}}}"#);
            let request = render::raw(Some(&Id::from(0)), "subscriptions/listen", &params);
            self.send("POST", "Mcp-Method: subscriptions/listen\r\n", &request).await?;
        }
        self.fill(1).await?;
        let is_stream = memchr::memmem::find(&self.input, b"text/event-stream").is_some();
        ensure!(is_stream, "no stream was opened: {}", excerpt(&self.input));
        Ok(())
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

    async fn send(&mut self, verb: &str, headers: &str, body: &[u8]) -> Result<()> {
        if self.must_reconnect {
            self.stream = connect(&self.address).await?;
        }
        self.output.clear();
        let Self { path, head, output, .. } = self;
        write!(output, "{verb} {path}{head}{headers}Content-Length: {}\r\n\r\n", body.len())?;
        self.output.extend_from_slice(body);
        self.stream.write_all(&self.output).await?;
        self.input.clear();
        self.body.clear();
        Ok(())
    }

    /// Sends a request, and reads the response's body into `self.body`.
    async fn exchange(&mut self, verb: &str, headers: &str, body: &[u8]) -> Result<Response> {
        self.send(verb, headers, body).await?;
        loop {
            self.fill(self.input.len() + 1).await?;
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut head = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = head.parse(&self.input)? else { continue };
            let text =
                |name| header(head.headers, name).and_then(|value| str::from_utf8(value).ok());
            let response = Response {
                status: head.code.unwrap_or_default(),
                is_stream: text("content-type")
                    .is_some_and(|kind| kind.starts_with("text/event-stream")),
                session: text("mcp-session-id").map(str::to_owned),
            };
            self.must_reconnect =
                text("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));
            match content_length(head.headers) {
                None if text("transfer-encoding").is_some() => self.read_chunks(start).await?,
                size => self.take(start, size.unwrap_or_default()).await?,
            }
            return Ok(response);
        }
    }

    async fn read_chunks(&mut self, mut at: usize) -> Result<()> {
        loop {
            match httparse::parse_chunk_size(&self.input[at..])
                .ok()
                .context("the response has a malformed chunk")?
            {
                httparse::Status::Partial => self.fill(self.input.len() + 1).await?,
                httparse::Status::Complete((line, size)) => {
                    let size = usize::try_from(size)?;
                    self.take(at + line, size).await?;
                    at += line + size + "\r\n".len();
                    self.fill(at).await?;
                    if size == 0 {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Appends `size` bytes of the input, from `start`, to the body.
    async fn take(&mut self, start: usize, size: usize) -> Result<()> {
        self.fill(start.saturating_add(size)).await?;
        self.body.extend_from_slice(&self.input[start..start + size]);
        Ok(())
    }

    async fn fill(&mut self, wanted: usize) -> Result<()> {
        ensure!(wanted <= MAX_RESPONSE_BYTES, "the response is over {MAX_RESPONSE_BYTES} bytes");
        self.input.reserve(wanted.saturating_sub(self.input.len()).max(1024));
        while self.input.len() < wanted {
            ensure!(
                self.stream.read_buf(&mut self.input).await? > 0,
                "the server closed the connection"
            );
        }
        Ok(())
    }
}

/// The start of a response, safe to print.
pub(crate) fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(300)]).replace(char::is_control, " ")
}

async fn connect(address: &str) -> Result<TcpStream> {
    // Every name under `localhost` is loopback, but many resolvers do not know that.
    let address = address.rfind(".localhost:").map_or(address, |dot| &address[dot + 1..]);
    let stream = TcpStream::connect(address)
        .await
        .with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn header<'a>(headers: &[httparse::Header<'a>], name: &str) -> Option<&'a [u8]> {
    headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
}

pub(crate) fn content_length(headers: &[httparse::Header]) -> Option<usize> {
    str::from_utf8(header(headers, "content-length")?).ok()?.parse().ok()
}
