//! One caller's share of an HTTP/2 connection.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h2::RecvStream;
use h2::client::SendRequest;
use http::header::{CONTENT_LENGTH, HeaderName, HeaderValue};
use http::{HeaderMap, Uri};

use super::dial::Dialer;
use super::{MAX_RESPONSE_BYTES, Request, Response};

const WINDOW_BYTES: u32 = 16 << 20;

pub struct Http2 {
    sender: SendRequest<Bytes>,
    /// The scheme and the host.
    origin: String,
    /// The last request's path and lines of headers, and what they came to.
    last: ([String; 3], Uri, HeaderMap),
    /// Dropping it would end the stream.
    listening: Option<RecvStream>,
}

impl Http2 {
    /// One connection for so many callers.
    pub async fn open(dialer: &Dialer, callers: usize) -> Result<Vec<Self>> {
        let (sender, connection) = h2::client::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .handshake(dialer.connect().await?)
            .await?;
        tokio::spawn(connection);
        let share = |_| Self {
            sender: sender.clone(),
            origin: format!("{}://{}", dialer.scheme, dialer.host),
            last: Default::default(),
            listening: None,
        };
        Ok((0..callers).map(share).collect())
    }

    pub async fn exchange(
        &mut self,
        request: &Request<'_>,
        body: &mut Vec<u8>,
    ) -> Result<Response> {
        let (response, mut stream) = self.send(request).await?;
        while let Some(data) = stream.data().await.transpose()? {
            stream.flow_control().release_capacity(data.len())?;
            body.extend_from_slice(&data);
            ensure!(
                body.len() <= MAX_RESPONSE_BYTES,
                "the response is over {MAX_RESPONSE_BYTES} bytes"
            );
        }
        Ok(response)
    }

    pub async fn listen(&mut self, request: &Request<'_>) -> Result<()> {
        let (response, stream) = self.send(request).await?;
        ensure!(response.is_stream, "no stream was opened: HTTP {}", response.status);
        self.listening = Some(stream);
        Ok(())
    }

    async fn send(&mut self, request: &Request<'_>) -> Result<(Response, RecvStream)> {
        let Request { verb, path, headers: [usual, extra], body } = *request;
        if self.last.0 != [path, usual, extra] {
            let header = |line: &str| {
                let (name, value) = line.split_once(": ").context("a header has no value")?;
                anyhow::Ok((HeaderName::try_from(name)?, HeaderValue::try_from(value)?))
            };
            let headers = usual.lines().chain(extra.lines()).map(header).collect::<Result<_>>()?;
            let uri = format!("{}{path}", self.origin).parse()?;
            self.last = ([path, usual, extra].map(str::to_owned), uri, headers);
        }
        let mut head = http::Request::builder().method(verb).uri(self.last.1.clone()).body(())?;
        head.headers_mut().clone_from(&self.last.2);
        head.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        std::future::poll_fn(|context| self.sender.poll_ready(context)).await?;
        let (response, mut stream) = self.sender.send_request(head, body.is_empty())?;
        if !body.is_empty() {
            stream.send_data(Bytes::copy_from_slice(body), true)?;
        }
        let (head, stream) = response.await?.into_parts();
        let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        Ok((Response::new(head.status.as_u16(), text), stream))
    }
}
