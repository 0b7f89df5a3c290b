//! HTTP/2, with Node's client and with curl. The cases are in `tests/peers/http2/cases.js`.

use std::process::Command;

use serde_json::json;

use super::authority::{Secure, drivers};
use crate::support::{Gateway, Setup, assert_has, fake, peer};

fn run(case: &str, gateway: &Gateway, command: &mut Command) {
    let output = command
        .arg(peer("http2/cases.js"))
        .args([case, gateway.welcome["url"].as_str().unwrap()])
        .env("KEY", &gateway.key)
        .env(
            "LIMITED_KEY",
            gateway.create_key(&[
                "limited",
                "--scope",
                "tools:call:echo",
                "--scope",
                "tools:call:about",
            ]),
        )
        .env("GATEWAY_PID", gateway.pid().to_string())
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"ok\n", "{}", String::from_utf8_lossy(&output.stderr));
}

fn in_the_clear(case: &str, setup: Setup) -> Gateway {
    let gateway = setup.start(json!({ "fake": fake(json!({})) }));
    run(case, &gateway, &mut Command::new("node"));
    gateway
}

/// Over TLS on each driver, and in the clear.
fn everywhere(case: &str, args: &[&'static str]) -> Vec<Gateway> {
    let over_tls = drivers().map(|setup| {
        let Secure { gateway, authority } = Secure::start(Setup { args: args.into(), ..setup });
        run(case, &gateway, Command::new("node").env("NODE_EXTRA_CA_CERTS", authority.file()));
        gateway
    });
    over_tls.into_iter().chain([in_the_clear(case, Setup::args(args))]).collect()
}

#[test]
fn calls_streams_and_large_bodies_pass() {
    everywhere("calls", &[]);
}

#[test]
fn heads_are_judged_as_in_http_1() {
    everywhere("refusals", &["--allow-origin", "https://app.test"]);
}

#[test]
fn two_keys_on_one_connection_are_never_mixed() {
    everywhere("twoKeys", &[]);
}

#[test]
fn a_reset_or_a_lost_connection_is_a_hang_up() {
    everywhere("hangUp", &[]);
}

#[test]
fn bodies_and_heads_have_their_limits() {
    let limits =
        ["--max-request-bytes=1000000", "--max-buffer-bytes=500000", "--max-header-bytes=4000"];
    everywhere("sizes", &limits);
    everywhere("unsized", &["--max-request-bytes=50000"]);
}

#[test]
fn each_stream_counts_as_a_connection() {
    everywhere("seats", &["--max-connections=4"]);
}

#[test]
fn a_stream_that_stalls_fails_alone() {
    everywhere("stalls", &["--client-timeout-seconds=2"]);
}

#[test]
fn an_idle_connection_is_sent_away() {
    in_the_clear("idle", Setup::args(&["--client-timeout-seconds=1"]));
}

#[test]
fn a_silent_stream_gets_comments() {
    in_the_clear("comments", Setup::default());
}

#[test]
fn a_drain_says_goaway_and_lets_calls_finish() {
    for mut gateway in everywhere("drain", &["--drain-seconds=3600"]) {
        assert!(gateway.wait().success());
    }
}

#[test]
fn broken_frames_end_only_their_connection() {
    let gateway = Gateway::with_fake(json!({}));
    for rest in [&b"XX\r\n\r\n"[..], b"SM\r\n\r\n\xff\xff\xff\x01\0\0\0\0\x01"] {
        gateway.connect().send([b"PRI * HTTP/2.0\r\n\r\n", rest].concat()).rest();
    }
    gateway.operator().assert_works();
}

#[test]
fn a_flood_of_resets_ends_its_connection() {
    const ENHANCE_YOUR_CALM: &[u8] = b"\0\0\0\x0b";
    let gateway = Gateway::with_fake(json!({}));
    // Empty settings, then `GET /` and its cancellation on each stream.
    let mut frames = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
    for id in (1..1000u32).step_by(2).map(u32::to_be_bytes) {
        frames.extend([&b"\0\0\x03\x01\x05"[..], &id, b"\x82\x86\x84"].concat());
        frames.extend([&b"\0\0\x04\x03\0"[..], &id, b"\0\0\0\x08"].concat());
    }
    let answer = gateway.connect().send(frames).rest();
    assert!(answer.ends_with(&[ENHANCE_YOUR_CALM, b"too_many_resets"].concat()), "{answer:?}");
    gateway.operator().assert_works();
}

#[test]
fn curl_gets_the_version_that_it_offers() {
    let secure = Secure::start(Setup::default());
    for (option, version) in [("--http2", "2"), ("--http1.1", "1.1")] {
        let output = Command::new("curl")
            .args(["-sS", "--noproxy", "*", option, "-w", " in %{http_version}", "--cacert"])
            .arg(secure.authority.file())
            .arg(format!("https://{}/healthz", secure.gateway.address))
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_has(text, &format!(r#"{{"status":"ok"}} in {version}"#));
    }
}
