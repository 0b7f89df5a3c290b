//! A minimal MCP client. Each request has its own connection, and every id is 1.

use serde_json::{Value, json};

use super::{Connection, Response, eventually};

#[derive(Clone)]
pub struct Session {
    pub address: String,
    pub path: String,
    pub key: String,
    pub id: Option<String>,
    /// What it declares with each request, if it speaks 2026-07-28.
    pub stateless: Option<Value>,
    /// More lines for each request.
    pub headers: String,
}

pub fn call_body(tool: &str, arguments: Value) -> String {
    request_body("tools/call", call_params(tool, arguments))
}

fn call_params(tool: &str, arguments: Value) -> Value {
    json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": "t" } })
}

fn request_body(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
}

impl Session {
    /// One that has not shaken hands.
    pub fn new(address: &str, path: &str, key: &str) -> Self {
        let [address, path, key] = [address, path, key].map(String::from);
        Self { address, path, key, id: None, stateless: None, headers: String::new() }
    }

    pub fn hello(&self, capabilities: Value) -> Response {
        self.request(
            "initialize",
            json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities }),
        )
    }

    #[track_caller]
    pub fn initialize(self, capabilities: Value) -> Self {
        self.initialize_as("2025-06-18", capabilities)
    }

    #[track_caller]
    pub fn initialize_as(mut self, revision: &str, capabilities: Value) -> Self {
        let mut response = self.request(
            "initialize",
            json!({ "protocolVersion": revision, "capabilities": capabilities }),
        );
        assert_eq!(response.reply()["result"]["protocolVersion"], revision, "{}", response.body);
        self.id = Some(response.headers["mcp-session-id"].clone());
        self.tell(json!({ "method": "notifications/initialized" }));
        self
    }

    pub fn stateless(self, capabilities: Value) -> Self {
        Self { id: None, stateless: Some(capabilities), ..self }
    }

    /// A request's line and headers, less its framing and the empty line.
    pub fn head(&self, verb: &str) -> String {
        let Self { address, path, key, id, headers, .. } = self;
        let session = id.as_ref().map(|id| format!("Mcp-Session-Id: {id}\r\n")).unwrap_or_default();
        format!(
            "{verb} {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {key}\r\n{session}{headers}\
             Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        )
    }

    pub fn framed(&self, body: &str) -> String {
        format!("{}Content-Length: {}\r\n\r\n{body}", self.head("POST"), body.len())
    }

    pub fn raw(&self, bytes: impl AsRef<[u8]>) -> Connection {
        Connection::open(&self.address).send(bytes)
    }

    pub fn post(&self, body: &str) -> Response {
        self.raw(self.framed(body)).response()
    }

    /// Sends a notification or an answer.
    #[track_caller]
    pub fn tell(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        assert_eq!(self.post(&message.to_string()).status, 202);
    }

    pub fn request(&self, method: &str, params: Value) -> Response {
        self.raw(self.framed_request(method, params)).response()
    }

    pub fn framed_request(&self, method: &str, mut params: Value) -> String {
        let Some(capabilities) = &self.stateless else {
            return self.framed(&request_body(method, params));
        };
        params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
        params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities.clone();
        let name = ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str());
        let name = name.map(|name| format!("Mcp-Name: {name}\r\n")).unwrap_or_default();
        let headers =
            format!("\r\nMCP-Protocol-Version: 2026-07-28\r\nMcp-Method: {method}\r\n{name}");
        self.framed(&request_body(method, params)).replacen("\r\n", &headers, 1)
    }

    #[track_caller]
    pub fn result(&self, method: &str, params: Value) -> Value {
        let mut reply = self.request(method, params).reply();
        assert!(reply["result"].is_object(), "{reply}");
        reply["result"].take()
    }

    /// Returns once the response has begun, which for `hold` is when the server has the call.
    pub fn call(&self, tool: &str, arguments: Value) -> Response {
        self.request("tools/call", call_params(tool, arguments))
    }

    #[track_caller]
    pub fn value(&self, tool: &str, arguments: Value) -> Value {
        self.call(tool, arguments).value()
    }

    #[track_caller]
    pub fn about(&self) -> Value {
        self.value("about", json!({}))
    }

    #[track_caller]
    pub fn assert_works(&self) {
        assert_eq!(self.value("echo", json!({ "text": "alive" })), "alive");
    }

    /// Every line that the fake server has read.
    pub fn received(&self) -> String {
        let lines = self.value("received", json!({}));
        lines
            .as_array()
            .unwrap()
            .iter()
            .map(|line| format!("{}\n", line.as_str().unwrap()))
            .collect()
    }

    /// How many of those lines have `part` in them.
    pub fn count(&self, part: &str) -> usize {
        self.received().lines().filter(|line| line.contains(part)).count()
    }

    pub fn wait_for_line(&self, part: &str) {
        eventually(part, || self.received().contains(part));
    }

    pub fn listen(&self) -> Response {
        self.raw(self.head("GET") + "\r\n").response()
    }

    pub fn end(&self) -> Response {
        self.raw(self.head("DELETE") + "\r\n").response()
    }

    /// The value of `field` in each entry of a list's first page.
    #[track_caller]
    pub fn list(&self, method: &str, field: &str) -> Vec<String> {
        let reply = self.request(method, json!({})).reply();
        let entries = reply["result"]
            .as_object()
            .and_then(|result| result.values().find_map(Value::as_array));
        entries
            .unwrap_or_else(|| panic!("{reply}"))
            .iter()
            .map(|entry| entry[field].as_str().unwrap().to_owned())
            .collect()
    }
}
