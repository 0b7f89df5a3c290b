//! The HTTP parser against hyper's.

use std::cell::RefCell;

use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tokio::io::AsyncWriteExt;

use super::{Chunked, Framing, Head, Verb};

const LIMIT: usize = 1 << 16;

#[derive(Debug, PartialEq)]
struct Seen {
    is_post: bool,
    path: String,
    authorization: Option<Vec<u8>>,
    body: Vec<u8>,
}

/// The requests in `input` up to the first that is refused, when it arrives `step` bytes at a time.
fn ours(mut input: &[u8], step: usize) -> Vec<Seen> {
    let mut seen = Vec::new();
    while let Some((request, rest, keep_alive)) = next_request(input, step) {
        seen.push(request);
        input = if keep_alive { rest } else { &[] };
    }
    seen
}

fn next_request(input: &[u8], step: usize) -> Option<(Seen, &[u8], bool)> {
    let arrivals =
        |length: usize| (1..=length.div_ceil(step)).map(move |turn| length.min(turn * step));
    let head = arrivals(input.len())
        .find_map(|end| Head::parse(&input[..end], LIMIT).transpose())?
        .ok()?;
    let rest = &input[head.size..];
    let (mut body, mut used) = (Vec::new(), 0);
    match head.framing {
        Framing::Length(size) => (body, used) = (rest.get(..size)?.to_vec(), size),
        Framing::Chunked => {
            let mut chunked = Chunked::new(LIMIT);
            for end in arrivals(rest.len()) {
                used += chunked.feed(&rest[used..end], &mut body).ok()?;
            }
            chunked.is_done().then_some(())?;
        }
    }
    let authorization = head.headers.authorization.map(<[u8]>::to_vec);
    let seen =
        Seen { is_post: head.verb == Verb::Post, path: head.path.to_owned(), authorization, body };
    Some((seen, &rest[used..], head.manner.keep_alive))
}

fn hypers(input: &[u8]) -> Vec<Seen> {
    let seen = RefCell::new(Vec::new());
    let service = hyper::service::service_fn(|request: hyper::Request<Incoming>| async {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes().to_vec();
        let authorization =
            head.headers.get("authorization").map(|value| value.as_bytes().to_vec());
        seen.borrow_mut().push(Seen {
            is_post: head.method == "POST",
            path: head.uri.path().to_owned(),
            authorization,
            body,
        });
        Ok::<_, hyper::Error>(hyper::Response::new(Empty::<Bytes>::new()))
    });
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let (mut client, server) = tokio::io::duplex(LIMIT);
        client.write_all(input).await.unwrap();
        client.shutdown().await.unwrap();
        let mut options = hyper::server::conn::http1::Builder::new();
        let _ = options.half_close(true).serve_connection(TokioIo::new(server), service).await;
    });
    seen.into_inner()
}

/// A request that any server should take. Its body may look like another request.
fn request() -> impl Strategy<Value = String> {
    let line = "(POST|GET|DELETE) (http://h)?/[a-z/]{0,6}(\\?[a-z=]{0,4})? HTTP/1\\.1\r\n(Host|hOST): h\r\n";
    let headers = "([Aa]uthorization:[ \t]{0,2}Bearer [a-z]{1,4} ?\r\n)?(X-[a-z]{1,3}: [ -~]{0,8}\r\n){0,2}(Connection: (keep-alive|x, Close)\r\n)?";
    let pieces = prop::collection::vec("[a-z0\r\n]{1,20}|GET /inner HTTP/1\\.1\r\n\r\n", 0..3);
    let chunking = prop::option::of(("(;[a-z]=[a-z])?", "(Trailer: [a-z]\r\n)?"));
    (line, headers, pieces, chunking).prop_map(|(line, headers, pieces, chunking)| match chunking {
        None => format!(
            "{line}{headers}Content-Length: {}\r\n\r\n{}",
            pieces.concat().len(),
            pieces.concat()
        ),
        Some((extension, trailer)) => {
            let chunks: String = pieces
                .iter()
                .map(|piece| format!("{:02X}{extension}\r\n{piece}\r\n", piece.len()))
                .collect();
            format!("{line}{headers}Transfer-Encoding: Chunked\r\n\r\n{chunks}0\r\n{trailer}\r\n")
        }
    })
}

fn pipeline() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(request(), 1..4).prop_map(|requests| requests.concat().into_bytes())
}

const DAMAGE: &[&str] = &[
    "",
    " ",
    "\t",
    "\r",
    "\n",
    "\r\n",
    "\0",
    ":",
    ";",
    ",",
    "+",
    "-",
    "0",
    "f",
    "\r\nContent-Length: 3",
    "\r\nTransfer-Encoding: chunked",
    "\r\nTransfer-Encoding: identity",
    "\r\n Content-Length: 1",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn well_formed_requests_are_read_as_hyper_reads_them(input in pipeline(), step in 1..200_usize) {
        let seen = ours(&input, step);
        prop_assert!(!seen.is_empty());
        prop_assert_eq!(seen, hypers(&input));
    }

    /// Being stricter is safe. Seeing a request that hyper does not, or seeing it otherwise, is not.
    #[test]
    fn damaged_requests_are_refused_or_still_read_as_hyper_reads_them(
        mut input in pipeline(),
        damage in prop::collection::vec((any::<Index>(), 0..2_usize, select(DAMAGE)), 1..3),
        step in 1..200_usize,
    ) {
        for (at, removed, inserted) in damage {
            let at = at.index(input.len());
            input.splice(at..at + removed, inserted.bytes());
        }
        let (ours, hypers) = (ours(&input, step), hypers(&input));
        prop_assert!(hypers.starts_with(&ours), "{}\n{ours:?}\n{hypers:?}", input.escape_ascii());
    }
}
