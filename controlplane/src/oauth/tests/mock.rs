//! A web site on loopback.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::NamedTempFile;

use crate::lock;

/// Each path's whole response.
type Pages = Mutex<HashMap<String, String>>;

pub struct Site {
    pub address: SocketAddr,
    pub url: String,
    /// Its certificate.
    pub roots: NamedTempFile,
    pages: Arc<Pages>,
    connections: Arc<AtomicUsize>,
}

impl Site {
    pub fn start(scheme: &'static str) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let roots = NamedTempFile::new().unwrap();
        std::fs::write(&roots, identity.cert.pem()).unwrap();
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("{scheme}://{address}");
        let site = Self { address, url, roots, pages: Arc::default(), connections: Arc::default() };
        let (pages, connections) = (Arc::clone(&site.pages), Arc::clone(&site.connections));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                // A client that gives up is no failure of the mock's.
                let _ = if scheme == "https" {
                    let session = ServerConnection::new(Arc::clone(&tls)).unwrap();
                    serve(StreamOwned::new(session, stream), &pages)
                } else {
                    serve(stream, &pages)
                };
            }
        });
        site
    }

    /// `head` is a status and any headers. Returns the page's URL.
    pub fn put(&self, path: &str, head: &str, body: &str) -> String {
        lock(&self.pages).insert(path.into(), response(head, body));
        format!("{}{path}", self.url)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

fn response(head: &str, body: &str) -> String {
    format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

fn serve(mut stream: impl Read + Write, pages: &Pages) -> io::Result<()> {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let page = lock(pages).get(path).cloned().unwrap_or_else(|| response("404 Not Found", ""));
    stream.write_all(page.as_bytes())?;
    stream.flush()
}
