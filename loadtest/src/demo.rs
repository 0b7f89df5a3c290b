//! A tiny MCP server: what `up` serves when it has nothing else, and what the benchmark calls.

use std::borrow::Cow;
use std::io::{self, BufRead, Write};

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use toolquay_protocol::list::Listing;
use toolquay_protocol::{Code, Hello, Kind, Message, Method, RpcError, render};

/// The hidden command of the `toolquay` binary that runs this server.
pub const DEMO_COMMAND: &str = "demo-server";
const MAX_REPEATED_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
struct Call<'a> {
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Deserialize)]
struct Params<'a> {
    name: Cow<'a, str>,
    #[serde(borrow)]
    arguments: Arguments<'a>,
}

#[derive(Deserialize)]
struct Arguments<'a> {
    #[serde(borrow)]
    text: &'a RawValue,
    times: Option<usize>,
}

/// Writes each reply by itself, as real servers do. `extra_tools` only make its list longer.
pub fn serve_stdio(extra_tools: usize) -> io::Result<()> {
    let (mut input, mut output, mut line) = (io::stdin().lock(), io::stdout().lock(), Vec::new());
    while input.read_until(b'\n', &mut line)? > 0 {
        if let Some(mut reply) = answer(&line, extra_tools) {
            reply.push(b'\n');
            output.write_all(&reply)?;
        }
        line.clear();
    }
    Ok(())
}

/// Just enough HTTP to stand behind nginx, at no more cost than the stdio front.
pub async fn serve_http(listener: TcpListener) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(serve_connection(stream));
    }
}

async fn serve_connection(mut stream: TcpStream) -> io::Result<()> {
    let mut input = Vec::with_capacity(4096);
    while stream.read_buf(&mut input).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(start) = request.parse(&input).map_err(io::Error::other)?
        else {
            continue;
        };
        let end = start + crate::connection::content_length(request.headers).unwrap_or_default();
        let Some(body) = input.get(start..end) else { continue };
        let (status, reply) =
            answer(body, 0).map_or(("202 Accepted", Vec::new()), |reply| ("200 OK", reply));
        let head = format!(
            "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n",
            reply.len()
        );
        // Its clients then send a session id with each call, as they do to the gateway.
        let opens_session = memchr::memmem::find(body, br#""initialize""#).is_some();
        let session =
            if opens_session { format!("mcp-session-id: {:047}\r\n", 0) } else { String::new() };
        stream.write_all(&[head.as_bytes(), session.as_bytes(), b"\r\n", &reply].concat()).await?;
        input.drain(..end);
    }
    Ok(())
}

fn answer(bytes: &[u8], extra_tools: usize) -> Option<Vec<u8>> {
    let request = Message::parse(Cow::Borrowed(bytes), None).ok()?;
    let (Kind::Request(method), Some(id)) = (request.kind(), request.id()) else { return None };
    let result = match method {
        Method::CallTool => Ok(call(bytes).unwrap_or_else(|cause| {
            json!({ "content": [{ "type": "text", "text": cause }], "isError": true }).to_string()
        })),
        Method::Initialize => Hello::parse(&request).map(greeting),
        Method::List(Listing::Tools) => Ok(tools(extra_tools)),
        Method::Ping => Ok("{}".to_owned()),
        _ => Err(RpcError::new(Code::MethodNotFound, "the demo server has only tools")),
    };
    Some(result.map_or_else(
        |error| render::error(Some(&id), &error),
        |result| render::result(&id, &result),
    ))
}

fn greeting(hello: Hello) -> String {
    let info = json!({ "name": "toolquay-demo", "version": env!("CARGO_PKG_VERSION") });
    json!({ "protocolVersion": hello.revision.name(), "capabilities": { "tools": {} }, "serverInfo": info }).to_string()
}

fn tools(extra: usize) -> String {
    let tool = |name: &str, description, properties: serde_json::Value| {
        let required: Vec<_> =
            properties.as_object().into_iter().flat_map(|all| all.keys()).collect();
        let schema = json!({ "type": "object", "properties": properties, "required": required });
        json!({ "name": name, "description": description, "inputSchema": schema })
    };
    let text = json!({ "type": "string" });
    let echo = tool("echo", "Returns the text.", json!({ "text": text }));
    let repeat = tool(
        "repeat",
        "Returns the text, repeated.",
        json!({ "text": text, "times": { "type": "integer", "minimum": 0 } }),
    );
    let filler =
        "Takes up room in the list, as a real tool with a paragraph of description would. "
            .repeat(4);
    let extra =
        (0..extra).map(|number| tool(&format!("extra{number}"), &filler, json!({ "text": text })));
    json!({ "tools": Vec::from_iter([echo, repeat].into_iter().chain(extra)) }).to_string()
}

fn call(request: &[u8]) -> Result<String, String> {
    let Call { params: Params { name, arguments } } =
        serde_json::from_slice(request).map_err(|error| error.to_string())?;
    // Left escaped, since it goes straight back into JSON.
    let text = arguments
        .text
        .get()
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .ok_or("`text` must be a string")?;
    let text = match (&*name, arguments.times) {
        ("echo", _) => Cow::Borrowed(text),
        ("repeat", Some(times)) if times.saturating_mul(text.len()) <= MAX_REPEATED_BYTES => {
            text.repeat(times).into()
        }
        ("repeat", _) => {
            return Err(format!(
                "`times` is required, and the result may have at most {MAX_REPEATED_BYTES} bytes"
            ));
        }
        _ => return Err(format!("there is no tool named {name:?}")),
    };
    Ok(format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#))
}
