//! TLS and HTTP/2.

pub mod authority;
mod certificates;
mod http2;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;

use rustls::version::{TLS12, TLS13};
use serde_json::json;

use self::authority::{Authority, Secure, drivers};
use crate::support::{Setup, assert_has, call_body, eventually, peer, toolquay};

const HEALTH: &str = "GET /healthz HTTP/1.1\r\n\r\n";
const LAST_HEALTH: &str = "GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n";

/// A stateless call as the operator, which asks for the connection to be closed.
fn last_call(secure: &Secure, tool: &str, arguments: serde_json::Value) -> String {
    let client = secure.gateway.client("fake", &secure.gateway.key).stateless(json!({}));
    let params = serde_json::from_str::<serde_json::Value>(&call_body(tool, arguments)).unwrap();
    let request = client.framed_request("tools/call", params["params"].clone());
    request.replacen("\r\n", "\r\nConnection: close\r\n", 1)
}

#[test]
fn the_official_client_calls_a_tool_over_tls() {
    for setup in drivers() {
        let secure = Secure::start(setup);
        let output = Command::new("node")
            .arg(peer("call.js"))
            .args([&secure.url(), "echo", r#"{"text":"héllo"}"#])
            .env("KEY", &secure.gateway.key)
            .env("NODE_EXTRA_CA_CERTS", secure.authority.file())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_has(String::from_utf8_lossy(&output.stdout), "héllo");
    }
}

#[test]
fn both_versions_of_tls_carry_pipelined_requests_and_end_with_close_notify() {
    for setup in drivers() {
        let secure = Secure::start(setup);
        for version in [&TLS12, &TLS13] {
            let client = secure.authority.connect(&secure.gateway, "localhost", version);
            let text = authority::exchange(client, &format!("{HEALTH}{LAST_HEALTH}"));
            assert_eq!(text.matches("HTTP/1.1 200 OK").count(), 2, "{text}");
        }
    }
}

#[test]
fn large_bodies_pass_whole_in_both_directions() {
    let text: String = (0..1_000_000).map(|number| format!("{number},")).collect();
    for setup in drivers() {
        let secure = Secure::start(setup);
        let response = secure.exchange(&last_call(&secure, "echo", json!({ "text": text })));
        assert!(response.contains(&format!("\"{text}\"")), "{response:.500}");
    }
}

#[test]
fn close_notify_alone_is_a_hang_up() {
    for setup in drivers() {
        let secure = Secure::start(setup);
        let mut client = secure.connect();
        client.write_all(last_call(&secure, "hold", json!({ "text": "held" })).as_bytes()).unwrap();
        assert!(BufReader::new(&mut client).lines().any(|line| line.unwrap().contains("held")));
        client.conn.send_close_notify();
        client.flush().unwrap();
        eventually("the call is cancelled", || {
            secure.exchange(&last_call(&secure, "received", json!({}))).contains("cancelled")
        });
    }
}

#[test]
fn a_hosted_server_can_read_the_certificate_but_not_its_key() {
    let authority = Authority::new();
    let own = authority.issue("own", &["localhost"]);
    let gateway = authority::start(Setup::default(), &[(&own.chain, &own.key)]);
    let secure = Secure { gateway, authority };
    let read = |path| secure.exchange(&last_call(&secure, "read", json!({ "path": path })));
    assert_has(read(&own.chain), "BEGIN CERTIFICATE");
    assert!(!read(&own.key).contains("PRIVATE KEY"));
}

#[test]
fn a_running_server_can_read_no_key_in_an_archive_like_certbots() {
    let (authority, archive) = (Authority::new(), tempfile::tempdir().unwrap());
    let own = authority.issue("own", &["localhost"]);
    let keys = [1, 2, 3].map(|number| archive.path().join(format!("privkey{number}.pem")));
    keys[..2].iter().for_each(|key| _ = fs::copy(&own.key, key).unwrap());
    let link = authority.folder.path().join("live.pem");
    std::os::unix::fs::symlink(&keys[1], &link).unwrap();
    let gateway = authority::start(Setup::default(), &[(&own.chain, &link)]);
    let secure = Secure { gateway, authority };
    let read = |path| secure.exchange(&last_call(&secure, "read", json!({ "path": path })));
    assert_has(read(&own.key), "PRIVATE KEY");
    fs::copy(&own.key, &keys[2]).unwrap();
    assert!(keys.iter().all(|key| !read(key).contains("PRIVATE KEY")));
}

#[test]
fn commands_reach_the_admin_port_by_https() {
    let secure = Secure::start(Setup::default());
    let url = secure.gateway.welcome["admin_url"].as_str().unwrap();
    let output = toolquay(secure.gateway.home.path())
        .args(["status", "--admin-url", &url.replace("http://127.0.0.1", "https://localhost")])
        .env(
            "TOOLQUAY_ADMIN_TOKEN",
            fs::read_to_string(secure.gateway.data_dir().join("admin-token")).unwrap().trim(),
        )
        .env("SSL_CERT_FILE", secure.authority.file())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_has(String::from_utf8_lossy(&output.stdout), "fake");
}

#[test]
fn plain_http_is_told_to_use_https() {
    let secure = Secure::start(Setup::default());
    assert_has(secure.gateway.connect().send(HEALTH).response().error(400), "use https://");
}

#[test]
fn a_broken_handshake_gets_an_alert() {
    const ALERT_RECORD: u8 = 21;
    let secure = Secure::start(Setup::default());
    let answer = secure.gateway.connect().send(b"\x16\x03\x01\x00\x05\x01\x00\x00\x01x").rest();
    assert_eq!(answer.first(), Some(&ALERT_RECORD));
    assert_has(secure.exchange(LAST_HEALTH), "200 OK");
}

#[test]
fn a_stalled_handshake_and_an_idle_connection_time_out() {
    let secure = Secure::start(Setup::args(&["--client-timeout-seconds", "2"]));
    let mut idle = secure.connect();
    secure.gateway.connect().send(b"\x16\x03\x01").rest();
    // Without `close_notify` this would be an error.
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
}

#[test]
fn stalled_handshakes_give_way_at_the_connection_limit() {
    let setup = Setup::args(&["--max-connections", "1", "--client-timeout-seconds", "3600"]);
    let secure = Secure::start(setup);
    // One for each worker.
    let stalled = [(); 2].map(|()| secure.gateway.connect().send(b"\x16\x03\x01"));
    for connection in stalled {
        assert_has(secure.exchange(LAST_HEALTH), "200 OK");
        connection.rest();
    }
}

#[test]
fn loadtest_speaks_tls_and_http2_and_still_checks_every_reply() {
    let secure = Secure::start(Setup::default());
    let run = |trusted: &std::path::Path, extra: &[&str]| {
        let output = toolquay(secure.gateway.home.path())
            .args(["loadtest", "run", &secure.url(), "--key", &secure.gateway.key])
            .args(["--duration", "300ms", "--connections", "5", "--streams", "2"])
            .args(extra)
            .env("SSL_CERT_FILE", trusted)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let trusted = secure.authority.file();
    assert_has(run(&trusted, &["--tool", "secret"]), "all checked");
    assert_has(run(&trusted, &["--tool", "secret", "--http2"]), "all checked");
    assert_has(run(&trusted, &["--tool", "secret", "--http2", "--stateless"]), "all checked");
    assert_has(run(&trusted, &["--http2"]), "wrong result");
    assert_has(run(&authority::Authority::new().file(), &[]), "invalid peer certificate");
}

#[test]
fn loadtest_compares_tls_and_http2_with_nginx() {
    let home = tempfile::tempdir().unwrap();
    let output = toolquay(home.path())
        .args(["loadtest", "compare", "--rounds", "1", "--duration", "100ms", "--json"])
        .args(["--idle-streams", "1", "--scenario", "tls", "--scenario", "http2"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let found: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    for (index, name) in ["tls", "http2"].into_iter().enumerate() {
        assert_eq!(found["scenarios"][index]["scenario"], name);
        assert!(found["scenarios"][index]["ratio"].as_f64().unwrap() > 0.0);
    }
}
