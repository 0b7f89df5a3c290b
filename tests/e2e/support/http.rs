//! HTTP by hand, so that tests can send anything and see events one at a time.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::PATIENCE;

pub struct Connection(pub BufReader<TcpStream>);

/// A response whose head has been read.
pub struct Response {
    pub status: u16,
    pub headers: HashMap<String, String>,
    /// Empty for a stream.
    pub body: String,
    pub connection: Connection,
}

impl Connection {
    pub fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    #[track_caller]
    pub fn response(mut self) -> Response {
        let status =
            self.line().split(' ').nth(1).expect("the connection was closed").parse().unwrap();
        let mut headers = HashMap::new();
        while let Some((name, value)) = self.line().split_once(": ") {
            headers.insert(name.to_lowercase(), value.to_owned());
        }
        let body = self.text(headers.get("content-length").map_or(0, |size| size.parse().unwrap()));
        Response { status, headers, body, connection: self }
    }

    /// Reads all that is left, and waits for the other side to close or reset.
    pub fn rest(mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut rest) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        rest
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    fn text(&mut self, size: usize) -> String {
        let mut bytes = vec![0; size];
        self.0.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }
}

impl Response {
    pub fn is_stream(&self) -> bool {
        self.headers.get("content-type").is_some_and(|kind| kind == "text/event-stream")
    }

    /// The next event of a stream, or `None` at its end.
    pub fn event(&mut self) -> Option<Value> {
        self.data().map(|data| serde_json::from_str(&data).unwrap())
    }

    pub fn data(&mut self) -> Option<String> {
        assert!(self.is_stream(), "not a stream: {}", self.body);
        loop {
            let size = usize::from_str_radix(&self.connection.line(), 16).unwrap();
            let chunk = self.connection.text(size + 2);
            if size == 0 {
                return None;
            }
            if let Some(data) = chunk.lines().find_map(|line| line.strip_prefix("data: ")) {
                return Some(data.to_owned());
            }
        }
    }

    /// The JSON body, or the last event of a stream.
    #[track_caller]
    pub fn reply(&mut self) -> Value {
        if self.is_stream() {
            std::iter::from_fn(|| self.event()).last().unwrap()
        } else {
            serde_json::from_str(&self.body).unwrap()
        }
    }

    /// What one of the fake server's tools returned.
    #[track_caller]
    pub fn value(&mut self) -> Value {
        let mut reply = self.reply();
        assert!(reply["result"].is_object(), "{reply}");
        reply["result"]["structuredContent"]["value"].take()
    }

    /// The message of an error that came with `status`.
    #[track_caller]
    pub fn error(&mut self, status: u16) -> String {
        let reply = self.reply();
        assert_eq!(self.status, status, "{reply}");
        reply["error"]["message"]
            .as_str()
            .unwrap_or_else(|| panic!("not an error: {reply}"))
            .to_owned()
    }
}
