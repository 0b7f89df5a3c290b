//! A closed loop: each connection sends its next call when it has checked the last reply.

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join_all, try_join_all};
use hdrhistogram::Histogram;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolquay_protocol::{ClientCapabilities, Era, Id, Message, mirror, stateless_meta};

use crate::connection::{Connection, Dialer, excerpt};

/// How long a handshake may take, and the last calls after a run's end.
const GRACE: Duration = Duration::from_secs(60);
/// Ids start here so that all have the same length.
const FIRST_ID: u64 = 1_000_000_000;
const LIST_REQUEST: &[u8] = br#"{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{}}"#;
/// More would overflow a listener's queue.
const OPENING_AT_ONCE: usize = 512;

#[derive(Clone, Debug)]
pub struct Target {
    pub url: String,
    pub key: Option<String>,
    pub era: Era,
    /// In place of the URL's path, once the handshake is over.
    pub later_path: Option<String>,
    /// Speaks HTTP/2, with so many callers on each socket.
    pub http2_streams: Option<usize>,
    /// A contender's, which is trusted in place of the system's.
    pub certificate: Option<CertificateDer<'static>>,
}

impl Target {
    pub fn new(url: String, key: Option<String>, era: Era) -> Self {
        Self { url, key, era, later_path: None, http2_streams: None, certificate: None }
    }
}

#[derive(Clone, Debug)]
pub enum Workload {
    /// Requests of this many bytes, less any `_meta`, to the demo server's `echo`. Each has its own text, which must
    /// come back.
    Echo(usize),
    /// Results of at least this many bytes from the demo server's `repeat`, checked likewise.
    Repeat(usize),
    /// Any tool. Each reply must be a result without `isError`.
    Tool { name: String, arguments: Value },
    /// A legacy `tools/list`, always with the same id. Each reply must be these bytes.
    List(Vec<u8>),
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub calls: u64,
    pub calls_per_second: f64,
    pub p50_micros: u64,
    pub p99_micros: u64,
    pub max_micros: u64,
}

/// Connections that have shaken hands.
pub struct Load {
    connections: Vec<Connection>,
    era: Era,
    last_id: u64,
}

struct Tally {
    last_id: u64,
    latencies: Histogram<u64>,
}

impl Load {
    pub async fn connect(target: &Target, connections: usize) -> Result<Self> {
        let mut load = Self { connections: Vec::new(), era: target.era, last_id: FIRST_ID };
        let dialer = Rc::new(Dialer::new(target)?);
        let each = target.http2_streams.unwrap_or(1).max(1);
        let sockets: Vec<_> =
            (0..connections).step_by(each).map(|at| each.min(connections - at)).collect();
        for some in sockets.chunks(OPENING_AT_ONCE) {
            let opening = some.iter().map(|callers| Connection::open(target, &dialer, *callers));
            let opened = tokio::time::timeout(GRACE, try_join_all(opening)).await;
            load.connections
                .extend(opened.context("the handshake timed out")??.into_iter().flatten());
        }
        Ok(load)
    }

    /// The reply to the request of [`Workload::List`].
    pub async fn list(&mut self) -> Result<Vec<u8>> {
        let connection = self.connections.first_mut().context("there is no connection")?;
        Ok(connection.call(&Id::from(1), "", LIST_REQUEST).await?.bytes().to_vec())
    }

    /// Turns every connection into an idle stream of events.
    pub async fn listen(&mut self) -> Result<()> {
        for some in self.connections.chunks_mut(OPENING_AT_ONCE) {
            let opening =
                try_join_all(some.iter_mut().map(|connection| connection.listen(self.era)));
            tokio::time::timeout(GRACE, opening).await.context("a stream did not open")??;
        }
        Ok(())
    }

    /// Each connection makes at least one call. Fails at the first reply that is wrong.
    pub async fn run(&mut self, workload: &Workload, duration: Duration) -> Result<Outcome> {
        let tally = RefCell::new(Tally { last_id: self.last_id, latencies: Histogram::new(3)? });
        let began = Instant::now();
        let loops = self
            .connections
            .iter_mut()
            .map(|connection| drive(connection, (workload, self.era), began + duration, &tally));
        tokio::time::timeout(duration + GRACE, try_join_all(loops))
            .await
            .context("a call got no reply")??;
        let Tally { last_id, latencies } = tally.into_inner();
        self.last_id = last_id;
        Ok(Outcome {
            calls: latencies.len(),
            calls_per_second: latencies.len() as f64 / began.elapsed().as_secs_f64(),
            p50_micros: latencies.value_at_quantile(0.5),
            p99_micros: latencies.value_at_quantile(0.99),
            max_micros: latencies.max(),
        })
    }

    pub async fn close(self) {
        let _ = tokio::time::timeout(
            GRACE,
            join_all(self.connections.into_iter().map(Connection::close)),
        )
        .await;
    }
}

async fn drive(
    connection: &mut Connection,
    (workload, era): (&Workload, Era),
    end: Instant,
    tally: &RefCell<Tally>,
) -> Result<()> {
    let (mut request, mut headers, mut meta) = (Vec::new(), String::new(), String::new());
    if era == Era::Modern {
        headers =
            format!("Mcp-Method: tools/call\r\nMcp-Name: {}\r\n", mirror::encode(workload.tool()));
        meta =
            format!(r#","_meta":{{{}}}}}}}"#, stateless_meta(ClientCapabilities::default(), None));
    }
    let mut sent = Instant::now();
    loop {
        tally.borrow_mut().last_id += 1;
        let number = tally.borrow().last_id;
        if let Workload::List(expected) = workload {
            let reply = connection.fetch(LIST_REQUEST).await?;
            ensure!(reply == expected, "wrong result: {}", excerpt(reply));
        } else {
            request.clear();
            let expected = workload.write_request(number, &mut request)?;
            if era == Era::Modern {
                request.splice(request.len() - "}}".len().., meta.bytes());
            }
            check(
                &connection.call(&Id::from(number), &headers, &request).await?,
                expected.as_ref(),
            )?;
        }
        let now = Instant::now();
        tally.borrow_mut().latencies.record((now - sent).as_micros().try_into()?)?;
        sent = now;
        if end <= now {
            return Ok(());
        }
    }
}

/// A text, and how many times the result repeats it.
type Expected = (String, usize);

impl Workload {
    fn tool(&self) -> &str {
        match self {
            Self::Echo(_) | Self::List(_) => "echo",
            Self::Repeat(_) => "repeat",
            Self::Tool { name, .. } => name,
        }
    }

    fn write_request(&self, number: u64, request: &mut Vec<u8>) -> Result<Option<Expected>> {
        write!(
            request,
            r#"{{"jsonrpc":"2.0","id":{number},"method":"tools/call","params":{{"name":"#
        )?;
        match self {
            Self::Echo(size) => {
                const CLOSING: &str = r#""}}}"#;
                request.extend_from_slice(br#""echo","arguments":{"text":""#);
                let mut text = number.to_string();
                text +=
                    &"x".repeat(size.saturating_sub(request.len() + text.len() + CLOSING.len()));
                write!(request, "{text}{CLOSING}")?;
                Ok(Some((text, 1)))
            }
            Self::Repeat(size) => {
                // A line of prose with its line break, as a file would have.
                let text = format!(
                    "{number}: the quick brown fox jumps over the lazy dog, and then it runs away.\\n"
                );
                let times = size.div_ceil(text.len());
                write!(request, r#""repeat","arguments":{{"text":"{text}","times":{times}}}}}}}"#)?;
                Ok(Some((text, times)))
            }
            Self::Tool { name, arguments } => {
                write!(request, r#"{},"arguments":{arguments}}}}}"#, Value::from(name.as_str()))?;
                Ok(None)
            }
            Self::List(_) => bail!("a list is no call"),
        }
    }
}

fn check(reply: &Message, expected: Option<&Expected>) -> Result<()> {
    #[derive(Deserialize)]
    struct Verdict {
        #[serde(rename = "isError")]
        is_error: Option<bool>,
    }
    const OPENING: &[u8] = br#""content":[{"type":"text","text":""#;
    let bytes = reply.bytes();
    let is_right = match expected {
        // The demo server's results are known to the byte.
        Some((text, times)) => memchr::memmem::find(bytes, OPENING)
            .and_then(|at| bytes[at + OPENING.len()..].strip_suffix(br#""}]}}"#))
            .is_some_and(|got| {
                got.len() == text.len() * times
                    && got.chunks(text.len()).all(|part| part == text.as_bytes())
            }),
        None => reply.result().is_ok_and(|verdict: Verdict| verdict.is_error != Some(true)),
    };
    ensure!(is_right, "wrong result: {}", excerpt(bytes));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_request_has_exactly_the_size_asked_for() {
        let mut request = Vec::new();
        Workload::Echo(200).write_request(FIRST_ID, &mut request).unwrap();
        assert_eq!(request.len(), 200);
        assert_eq!(serde_json::from_slice::<Value>(&request).unwrap()["params"]["name"], "echo");
    }

    #[test]
    fn another_calls_text_or_a_tool_error_fails_the_check() {
        let reply = |result: &str| {
            let bytes = toolquay_protocol::render::result(&Id::from(1), result);
            Message::parse(bytes.into(), None).unwrap()
        };
        let echoed = reply(r#"{"content":[{"type":"text","text":"abab"}]}"#);
        assert!(check(&echoed, Some(&("ab".into(), 2))).is_ok());
        assert!(check(&echoed, Some(&("ba".into(), 2))).is_err());
        assert!(check(&echoed, Some(&("ab".into(), 3))).is_err());
        assert!(check(&reply(r#"{"content":[],"isError":true}"#), None).is_err());
    }
}
