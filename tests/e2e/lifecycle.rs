//! Servers that start, die and restart, and a gateway that stops.

use std::fs;

use rustix::process::Signal;
use serde_json::json;
use toolquay_stdio_adapter::shim::descendants;

use crate::support::{
    Gateway, Refuse, Setup, assert_has, eventually, fake, peer, processes_marked,
    skip_without_namespaces,
};

/// A gateway whose server runs under `sh -c` and has started a daemon, and their marker.
fn with_daemon(refuse: &[Refuse]) -> (Gateway, String) {
    let home = tempfile::tempdir().unwrap();
    let marker = format!("marker{}", home.path().file_name().unwrap().display());
    let args = json!(["-c", r#"node "$0" "$1"; sleep 1000"#, peer("fake-server.js"), marker]);
    let gateway = Setup::refusing(refuse)
        .start_in(home, json!({ "fake": { "command": "sh", "args": args } }));
    gateway.operator().value("daemon", json!({ "marker": marker }));
    assert!(processes_marked(&marker) >= 3);
    (gateway, marker)
}

#[test]
fn no_descendant_is_left_when_the_gateway_stops_or_is_killed() {
    for refuse in [&[][..], &[Refuse::Namespaces]] {
        for signal in [Signal::TERM, Signal::INT] {
            let (mut gateway, marker) = with_daemon(refuse);
            gateway.signal(signal);
            assert!(gateway.wait().success());
            assert_eq!(processes_marked(&marker), 0);
        }
        let (gateway, marker) = with_daemon(refuse);
        gateway.signal(Signal::KILL);
        eventually("every descendant is gone", || processes_marked(&marker) == 0);
    }
}

#[test]
fn a_killed_shim_takes_its_tree_along_and_the_next_call_works() {
    if skip_without_namespaces() {
        return;
    }
    let (gateway, marker) = with_daemon(&[]);
    eventually("the trial is over", || {
        gateway.status("fake")["instances"].as_array().unwrap().len() == 1
    });
    let session = gateway.operator();
    let mut call = session.call("hold", json!({}));
    rustix::process::kill_process(descendants(gateway.pid())[0], Signal::KILL).unwrap();
    assert_has(call.error(200), "shim was killed");
    eventually("every descendant is gone", || processes_marked(&marker) == 0);
    session.assert_works();
}

#[test]
fn a_server_that_dies_fails_its_calls_with_the_status_and_comes_back_as_it_was_set() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    session.request("resources/subscribe", json!({ "uri": "file:///docs/a" }));
    session.request("logging/setLevel", json!({ "level": "alert" }));
    let mut bystander = session.call("hold", json!({}));
    assert_has(
        session.call("die", json!({ "status": 7 })).error(200),
        "server `fake` exited with status 7",
    );
    assert_eq!(bystander.reply()["error"]["data"]["mayHaveRun"], true);

    let received = session.received();
    assert!(received.contains("file:///docs/a") && received.contains("alert"), "{received}");
    assert!(!received.contains("hold"), "no call is sent twice");
}

#[test]
fn a_server_that_closes_its_output_is_restarted() {
    let gateway = Gateway::with_fake(json!({}));
    let session = gateway.operator();
    assert_has(session.call("closeOutput", json!({})).error(200), "it restarts in 1 s");
    session.assert_works();
}

#[test]
fn a_server_that_fails_to_start_does_not_stop_the_others() {
    let gateway = Gateway::start(json!({
        "fake": fake(json!({})),
        "crashing": { "command": "sh", "args": ["-c", "echo no API key >&2; exit 3"] },
        "absent": { "command": "no-such-command" },
        "unset": fake(json!({ "env": { "A": "${NOT_SET_ANYWHERE}" } })),
    }));
    gateway.operator().assert_works();
    for line in [
        "crashing: failed: exited with status 3\n  | no API key",
        "`no-such-command` was not found",
        "fake: 27 tools",
    ] {
        eventually(line, || gateway.stderr().contains(line));
    }
    let mut failed = gateway.client("crashing", &gateway.key).hello(json!({}));
    assert_has(failed.error(200), "exited with status 3");
    assert!(!failed.headers.contains_key("mcp-session-id") && !failed.body.contains("no API key"));
    assert_has(
        gateway.client("unset", &gateway.key).hello(json!({})).error(503),
        "NOT_SET_ANYWHERE is not set",
    );
    assert_eq!(gateway.status("unset")["state"], "disabled");
}

#[test]
fn a_spent_budget_shows_in_status_and_errors_and_a_new_configuration_renews_it() {
    let gateway = Gateway::with_fake(json!({ "max_restarts": 1 }));
    let session = gateway.operator();
    assert_has(session.call("die", json!({ "status": 1 })).error(200), "restarts in 1 s");
    assert_has(session.call("die", json!({ "status": 2 })).error(200), "restart budget is spent");
    let error = &session.call("echo", json!({})).reply()["error"];
    assert_has(&error["message"], "exited with status 2; its restart budget is spent");
    assert_eq!(error["data"]["mayHaveRun"], false);
    assert_eq!(gateway.status("fake")["state"], "restart_budget_spent");
    assert_has(gateway.run(&["status"]).unwrap(), "restart budget spent");

    gateway.reload(json!({ "fake": fake(json!({ "max_restarts": 2 })) }));
    session.assert_works();
}

#[test]
fn a_server_that_is_silent_for_a_minute_still_starts() {
    let gateway =
        Gateway::with_fake(json!({ "env": { "SILENT_MS": "61000" }, "timeout_seconds": 30 }));
    gateway.operator().assert_works();
}

#[test]
fn reloading_touches_only_what_changed_and_a_bad_file_changes_nothing() {
    let entry = fake(json!({}));
    let gateway = Gateway::start(json!({ "fake": entry, "changed": entry, "removed": entry }));
    let key = gateway.create_key(&["k"]);
    let [kept, changed, removed] =
        ["fake", "changed", "removed"].map(|server| gateway.session(server, &key));
    let before = [&kept, &changed, &removed].map(|session| session.about());

    gateway.reload(
        json!({ "fake": entry, "changed": fake(json!({ "env": { "NEW": "1" } })), "added": entry }),
    );
    assert_eq!(kept.about()["instance"], before[0]["instance"]);
    assert_eq!(changed.about()["env"]["NEW"], "1");
    assert_eq!(removed.call("echo", json!({})).status, 404);
    assert!(fs::exists(before[2]["env"]["HOME"].as_str().unwrap()).unwrap(), "its data is kept");

    gateway.save_config("{\n\"mcpServers\": [");
    gateway.signal(Signal::HUP);
    eventually("the error is shown", || gateway.stderr().contains("mcp.json:2: invalid JSON"));
    gateway.session("added", &key).assert_works();
}

#[test]
fn sigterm_lets_calls_finish_and_then_fails_those_that_do_not() {
    let mut gateway =
        Setup::args(&["--drain-seconds", "5"]).start(json!({ "fake": fake(json!({})) }));
    let session = gateway.operator();
    let (mut stream, mut endless) = (session.listen(), session.call("hold", json!({})));
    let mut finishing = session.call("tick", json!({ "times": 5, "ms": 200 }));
    gateway.signal(Signal::TERM);
    assert_eq!(stream.event(), None);
    assert_eq!(finishing.value(), "done");
    assert_has(endless.error(200), "shutting down");
    assert!(gateway.wait().success());
}

#[test]
fn clients_that_vanish_leave_no_process_connection_or_memory_behind() {
    let demo = json!({ "command": env!("CARGO_BIN_EXE_toolquay"), "args": ["demo-server"], "isolation": "session", "idle_seconds": 2 });
    let gateway = Setup::args(&["--client-timeout-seconds", "1"]).start(json!({ "demo": demo }));
    let process = format!("/proc/{}", gateway.pid());
    let descriptors = || fs::read_dir(format!("{process}/fd")).unwrap().count();
    let resident_pages = || {
        fs::read_to_string(format!("{process}/statm"))
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    gateway.wait_until_idle("demo");
    let baseline = descriptors();

    let mut pages = Vec::new();
    for _ in 0..2 {
        let list = |_| gateway.session("demo", &gateway.key).request("tools/list", json!({}));
        let never_closed: Vec<_> = (0..100).map(list).collect();
        assert!(never_closed.iter().all(|response| response.body.contains("echo")));
        eventually("all is given back", || {
            descendants(gateway.pid()).is_empty() && descriptors() <= baseline
        });
        pages.push(resident_pages());
    }
    // The allocator keeps what the first wave used, so it is the second that must add nothing much.
    assert!(pages[1] < pages[0] + 512, "{pages:?}");
}

#[test]
fn new_sessions_do_not_renew_the_budget_of_a_server_that_cannot_start() {
    let gateway = Gateway::start(
        json!({ "crashing": { "command": "head", "args": ["-c", "1"], "isolation": "session", "max_restarts": 1 } }),
    );
    let starts = || gateway.run(&["logs", "crashing"]).unwrap().matches("gateway: started").count();
    eventually("the trial has failed", || gateway.stderr().contains("crashing: failed"));
    for _ in 0..3 {
        assert_has(
            gateway.client("crashing", &gateway.key).hello(json!({})).error(200),
            "budget is spent",
        );
        eventually("status says so", || {
            gateway.status("crashing")["state"] == "restart_budget_spent"
        });
    }
    assert_eq!(starts(), 3, "the trial, the first start and one restart");
}
