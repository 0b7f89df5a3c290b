//! The admin API, as a script calls it.

use std::fs;

use serde_json::Value;

use super::{Connection, Gateway, Response};

#[derive(Clone)]
pub struct Api {
    pub address: String,
    pub token: String,
}

impl Gateway {
    pub fn api(&self) -> Api {
        let address = self.welcome["admin_url"].as_str().unwrap().replace("http://", "");
        let token = fs::read_to_string(self.data_dir().join("admin-token")).unwrap();
        Api { address, token: token.trim().to_owned() }
    }
}

impl Api {
    /// `line` is a method and a path, and `headers` are whole lines.
    pub fn framed(&self, line: &str, headers: &str, body: &Value) -> String {
        let (Self { address, token }, body) =
            (self, if body.is_null() { String::new() } else { body.to_string() });
        format!(
            "{line} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n{headers}\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    pub fn send(&self, line: &str, headers: &str, body: &Value) -> Response {
        Connection::open(&self.address).send(self.framed(line, headers, body)).response()
    }

    #[track_caller]
    pub fn call(&self, line: &str, body: Value) -> Value {
        let mut response = self.send(line, "", &body);
        assert!(response.status < 300, "{line}: {}", response.body);
        response.reply()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null)
    }

    pub fn metrics(&self) -> String {
        self.send("GET /metrics", "", &Value::Null).body
    }
}
