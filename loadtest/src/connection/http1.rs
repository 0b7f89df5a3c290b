//! One HTTP/1.1 connection.

use std::io::Write;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::dial::{Dialer, Socket};
use super::{MAX_RESPONSE_BYTES, Request, Response, excerpt};

pub struct Http1 {
    stream: Box<dyn Socket>,
    dialer: Rc<Dialer>,
    /// The server asked to close after the last response.
    must_reconnect: bool,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Http1 {
    pub async fn open(dialer: &Rc<Dialer>) -> Result<Self> {
        let (stream, dialer) = (dialer.connect().await?, Rc::clone(dialer));
        Ok(Self { stream, dialer, must_reconnect: false, input: Vec::new(), output: Vec::new() })
    }

    pub async fn exchange(
        &mut self,
        request: &Request<'_>,
        body: &mut Vec<u8>,
    ) -> Result<Response> {
        self.send(request).await?;
        loop {
            self.fill(self.input.len() + 1).await?;
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut head = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = head.parse(&self.input)? else { continue };
            let text = |name: &str| {
                header(head.headers, name).and_then(|value| str::from_utf8(value).ok())
            };
            let response = Response::new(head.code.unwrap_or_default(), text);
            self.must_reconnect =
                text("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));
            match content_length(head.headers) {
                None if text("transfer-encoding").is_some() => {
                    self.read_chunks(start, body).await?
                }
                size => self.take(start, size.unwrap_or_default(), body).await?,
            }
            return Ok(response);
        }
    }

    pub async fn listen(&mut self, request: &Request<'_>) -> Result<()> {
        self.send(request).await?;
        self.fill(1).await?;
        let is_stream = memchr::memmem::find(&self.input, b"text/event-stream").is_some();
        ensure!(is_stream, "no stream was opened: {}", excerpt(&self.input));
        Ok(())
    }

    async fn send(&mut self, request: &Request<'_>) -> Result<()> {
        if self.must_reconnect {
            self.stream = self.dialer.connect().await?;
        }
        let Request { verb, path, headers: [usual, extra], body } = *request;
        let (host, size) = (&self.dialer.host, body.len());
        self.output.clear();
        write!(
            self.output,
            "{verb} {path} HTTP/1.1\r\nHost: {host}\r\n{usual}{extra}Content-Length: {size}\r\n\r\n"
        )?;
        self.output.extend_from_slice(body);
        self.stream.write_all(&self.output).await?;
        self.stream.flush().await?;
        self.input.clear();
        Ok(())
    }

    async fn read_chunks(&mut self, mut at: usize, body: &mut Vec<u8>) -> Result<()> {
        loop {
            match httparse::parse_chunk_size(&self.input[at..])
                .ok()
                .context("the response has a malformed chunk")?
            {
                httparse::Status::Partial => self.fill(self.input.len() + 1).await?,
                httparse::Status::Complete((line, size)) => {
                    let size = usize::try_from(size)?;
                    self.take(at + line, size, body).await?;
                    at += line + size + "\r\n".len();
                    self.fill(at).await?;
                    if size == 0 {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Appends `size` bytes of the input, from `start`, to `body`.
    async fn take(&mut self, start: usize, size: usize, body: &mut Vec<u8>) -> Result<()> {
        self.fill(start.saturating_add(size)).await?;
        body.extend_from_slice(&self.input[start..start + size]);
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

fn header<'a>(headers: &[httparse::Header<'a>], name: &str) -> Option<&'a [u8]> {
    headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
}

pub fn content_length(headers: &[httparse::Header]) -> Option<usize> {
    str::from_utf8(header(headers, "content-length")?).ok()?.parse().ok()
}
