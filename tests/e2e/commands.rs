//! The command line, as an operator meets it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};

use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use crate::support::{Gateway, Session, assert_has, eventually, toolquay};

const ANY_PORTS: [&str; 5] = ["up", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn on_a_terminal_the_first_start_shows_a_working_configuration_for_the_demo_and_only_once() {
    let home = tempfile::tempdir().unwrap();
    let start = || {
        let terminal =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&terminal).unwrap();
        let screen = pty::ioctl_tiocgptpeer(
            &terminal,
            OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
        )
        .unwrap();
        let gateway =
            KillOnDrop(toolquay(home.path()).args(ANY_PORTS).stdout(screen).spawn().unwrap());
        let lines = BufReader::new(File::from(terminal)).lines().map(Result::unwrap);
        (gateway, lines.take_while(|line| line != "demo: 2 tools").collect::<String>())
    };

    let (gateway, shown) = start();
    let pasted: Value = serde_json::from_str(&shown[shown.find('{').unwrap()..]).unwrap();
    let demo = &pasted["mcpServers"]["demo"];
    let address = demo["url"].as_str().unwrap().split('/').nth(2).unwrap().to_owned();
    let key = demo["headers"]["Authorization"].as_str().unwrap().replace("Bearer ", "");
    let session = Session::new(&address, "/demo/mcp", &key).initialize(json!({}));
    assert_eq!(
        session.call("echo", json!({ "text": "hi" })).reply()["result"]["content"][0]["text"],
        "hi"
    );
    assert!(!home.path().join(".local/share/toolquay/operator.key").exists());
    drop(gateway);
    assert!(!start().1.contains("tq_"));
}

#[test]
fn state_is_for_its_owner_only_and_holds_no_key() {
    let gateway = Gateway::with_fake(json!({}));
    let key = gateway.create_key(&["k"]);
    assert!(!(gateway.welcome.to_string() + &gateway.stderr()).contains(&gateway.key));
    let files = fs::read_dir(gateway.data_dir()).unwrap().map(|entry| entry.unwrap().path());
    for path in files.chain([gateway.data_dir()]) {
        // A journal may come and go.
        let Ok(metadata) = path.metadata() else { continue };
        assert_eq!(metadata.permissions().mode() & 0o077, 0, "{}", path.display());
        assert!(
            !String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).contains(&key[12..])
        );
    }
}

#[test]
fn keys_revocations_and_sessions_survive_a_crash_and_an_unchanged_server_is_not_tried_again() {
    let mut gateway = Gateway::with_fake(json!({}));
    let mut kept = gateway.caller(&[
        "kept",
        "--scope",
        "tools:call:echo",
        "--server",
        "fake",
        "--expires",
        "30d",
    ]);
    let revoked = gateway.create_key(&["revoked"]);
    gateway.json(&["key", "revoke", "revoked"]);
    let keys = gateway.json(&["key", "list"]);
    eventually("it is tried", || gateway.stderr().contains("fake: 27 tools"));

    gateway.restart(Signal::KILL);
    eventually("its count is shown", || gateway.stderr().contains("fake: 27 tools"));
    assert_eq!(gateway.json(&["logs", "fake"]), json!([]));
    assert!(gateway.welcome["key_file"].is_null());
    assert_eq!(gateway.json(&["key", "list"]), keys);
    kept.address.clone_from(&gateway.address);
    kept.assert_works();
    assert_eq!(kept.list("tools/list", "name"), ["echo"]);
    assert_eq!(gateway.client("fake", &revoked).hello(json!({})).status, 401);
}

#[test]
fn a_command_that_cannot_work_says_why_and_changes_nothing() {
    let gateway = Gateway::with_fake(json!({}));
    for (args, cause) in [
        (&["key", "create", "k", "--scope", "tools:read"][..], "`tools:call:TARGET`"),
        (&["key", "create", "k", "--server", "typo"], "no server named `typo`"),
        (&["key", "create", "k", "--expires", "soon"], "--expires"),
        (&["key", "create", "k", "--expires", "0s"], "lifetime"),
        (&["key", "create", "k", "--env", "A=b"], "exactly one server"),
        (&["key", "create", "a\nb"], "a key's name"),
        (&["key", "create", "operator"], "exists"),
        (&["key", "revoke", "no/body"], "no unrevoked key named `no/body`"),
        (&["logs", "typo"], "no server named `typo`"),
        (&ANY_PORTS, "another gateway is using"),
        (&["status", "--data-dir", "/nonexistent"], "no gateway is running"),
    ] {
        assert_has(gateway.run(args).unwrap_err(), cause);
    }
    assert_eq!(gateway.json(&["key", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_configuration_error_names_the_file_line_and_cause() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("mcp.json");
    fs::write(
        &path,
        "{ \"mcpServers\": { \"a\": {\n\"command\": \"x\",\n\"isolaton\": \"shared\" } } }",
    )
    .unwrap();
    let output = toolquay(home.path()).args(ANY_PORTS).arg("--config").arg(&path).output().unwrap();
    assert!(!output.status.success());
    let expected =
        format!("error: {}:3: unknown key `isolaton`; did you mean `isolation`?\n", path.display());
    assert_eq!(String::from_utf8_lossy(&output.stderr), expected);
}

#[test]
fn commands_reach_a_gateway_by_url_and_token_and_logs_can_be_followed() {
    let gateway = Gateway::with_fake(json!({}));
    let elsewhere = tempfile::tempdir().unwrap();
    let mut command = toolquay(elsewhere.path());
    command.args([
        "logs",
        "fake",
        "-f",
        "--admin-url",
        gateway.welcome["admin_url"].as_str().unwrap(),
    ]);
    command.env(
        "TOOLQUAY_ADMIN_TOKEN",
        fs::read_to_string(gateway.data_dir().join("admin-token")).unwrap().trim(),
    );
    let mut follower = KillOnDrop(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_has(lines.next().unwrap(), "gateway: started");
    gateway.operator().value("noise", json!({}));
    assert!(lines.any(|line| line.ends_with("stderr: on stderr")));
}

#[test]
fn loadtest_checks_every_reply() {
    let gateway = Gateway::with_fake(json!({}));
    let url = format!("http://{}/fake/mcp", gateway.address);
    let run = |extra: &[&str]| {
        gateway.run(
            &[&["loadtest", "run", &url, "--key", &gateway.key, "--duration", "300ms"], extra]
                .concat(),
        )
    };
    assert_has(
        run(&["--tool", "log", "--arguments", r#"{"level":"info"}"#, "--connections", "1"])
            .unwrap(),
        "all checked",
    );
    assert_has(run(&[]).unwrap_err(), "wrong result");
    assert_has(run(&["--tool", "absent"]).unwrap_err(), "is an error");
}

#[test]
fn loadtest_compares_the_gateway_with_nginx() {
    let home = tempfile::tempdir().unwrap();
    let output = toolquay(home.path())
        .args(["loadtest", "compare", "--rounds", "1", "--duration", "200ms", "--json"])
        .args(["--idle-streams", "600"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let found: Value = serde_json::from_slice(&output.stdout).unwrap();
    for (scenario, contender) in (0..5).flat_map(|at| [(at, "toolquay"), (at, "nginx")]) {
        let turn = &found["scenarios"][scenario]["rounds"][0][contender];
        assert!(
            turn["calls"].as_u64().unwrap() >= 64
                && turn["cpu_micros_per_call"].as_f64().unwrap() > 0.0,
            "{turn}"
        );
    }
    assert!(found["modern_stream_kibibytes"].as_f64().unwrap() > 0.0);
}

#[test]
fn loadtest_revokes_keys_among_many() {
    let home = tempfile::tempdir().unwrap();
    let output = toolquay(home.path())
        .args(["loadtest", "scale", "--rounds", "1", "--duration", "100ms", "--json"])
        .args(["--servers", "20", "--keys", "1200"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let found: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(found["revocation_max_millis"].as_f64().unwrap() > 0.0, "{found}");
}

#[test]
fn a_key_with_very_many_scopes_is_shown_and_listed() {
    let gateway = Gateway::with_fake(json!({}));
    let scopes: Vec<_> =
        (0..1000).map(|number| format!("--scope=resources:read:file:///{number:070}")).collect();
    let args: Vec<_> =
        ["key", "create", "k"].into_iter().chain(scopes.iter().map(String::as_str)).collect();
    assert_has(gateway.run(&args).unwrap(), "tq_");
    assert_has(gateway.run(&["key", "list"]).unwrap(), "0999");
}
