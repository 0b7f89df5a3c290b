//! The two planes in processes of their own, and what each does without the other.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn control_plane(servers: Value) -> Gateway {
    Setup { is_split: true, ..Setup::default() }.start(servers)
}

fn kill(gateway: &mut Gateway) {
    gateway.signal(Signal::KILL);
    gateway.wait();
}

#[test]
fn killing_the_control_plane_under_load_fails_no_call() {
    let mut gateway = control_plane(json!({ "fake": fake(json!({})) }));
    let plane = gateway.local_plane();
    let keys = ["a", "b", "c"].map(|name| gateway.create_key(&[name]));
    let sessions = keys.each_ref().map(|key| plane.session("fake", key));
    let before = sessions.each_ref().map(|session| session.about()["instance"].take());
    let (calls, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let load = |session: &Session| {
            while !is_over.load(Relaxed) {
                let text = format!("{} {}", session.key, calls.fetch_add(1, Relaxed));
                assert_eq!(session.value("echo", json!({ "text": text })), text);
                thread::sleep(std::time::Duration::from_millis(2));
            }
        };
        let _stop = SetOnDrop(&is_over);
        sessions.iter().for_each(|session| drop(scope.spawn(move || load(session))));
        let more_calls = || {
            let enough = calls.load(Relaxed) + 200;
            eventually("calls go on", || calls.load(Relaxed) > enough);
        };
        for signal in [Signal::KILL, Signal::TERM, Signal::KILL] {
            more_calls();
            gateway.signal(signal);
            gateway.wait();
            more_calls();
            gateway.start_again();
            gateway.wait_for_planes(1);
        }
    });
    assert_eq!(sessions.each_ref().map(|session| session.about()["instance"].take()), before);

    // The new control plane follows the old one's instances.
    eventually("they are listed", || {
        gateway.status("fake")["instances"].as_array().unwrap().len() == 3
    });
    sessions[0].call("noise", json!({}));
    sessions[0].call("die", json!({ "status": 7 }));
    eventually("it hears them", || gateway.run(&["logs", "fake"]).unwrap().contains("status 7"));
    gateway.run(&["key", "revoke", "b"]).unwrap();
    assert_eq!(sessions[1].call("echo", json!({})).status, 401);
    eventually("it sees one end", || {
        gateway.status("fake")["instances"].as_array().unwrap().len() == 2
    });
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn without_a_control_plane_servers_restart_and_stop_but_none_wakes() {
    let marker = format!("planes-{}", std::process::id());
    let marked = fake(json!({ "args": [peer("fake-server.js"), marker] }));
    let mut gateway = control_plane(json!({ "fake": marked, "asleep": fake(json!({})) }));
    let plane = gateway.local_plane();
    ["fake", "asleep"].into_iter().for_each(|name| gateway.wait_until_idle(name));
    let (running, asleep) =
        (plane.session("fake", &gateway.key), plane.session("asleep", &gateway.key));
    running.assert_works();
    kill(&mut gateway);

    assert_has(running.call("die", json!({ "status": 3 })).error(200), "exited with status 3");
    running.assert_works();
    assert!(asleep.list("tools/list", "name").contains(&"echo".into()));
    assert_has(asleep.call("echo", json!({})).error(200), "the control plane is out of reach");
    assert_eq!(processes_marked(&marker), 1);
    drop(plane);
    eventually("the server goes with its data plane", || processes_marked(&marker) == 0);
}

#[test]
fn a_data_plane_restarts_from_its_encrypted_snapshot_and_catches_up() {
    let remote = Remote::fake();
    let entry = json!({ "url": format!("{}/mcp", remote.url), "headers": { "x-secret": "hush-hush-hush" }, "monthly_quota": 4 });
    let mut gateway = control_plane(json!({ "far": entry, "fake": fake(json!({})) }));
    let mut plane = gateway.distant_plane();
    let [kept, revoked, late] = ["kept", "revoked", "late"].map(|name| gateway.create_key(&[name]));
    let (mut far, mut hosted) = (plane.session("far", &kept), plane.session("fake", &kept));
    far.assert_works();
    gateway.run(&["key", "revoke", "revoked"]).unwrap();
    gateway.json(&["usage"]);
    kill(&mut gateway);
    far.assert_works();

    plane.restart(Signal::TERM, &mut [&mut far, &mut hosted]);
    assert_has(plane.stderr(), "serving by the stored snapshot");
    assert_eq!(plane.client("far", &revoked).hello(json!({})).status, 401);
    (0..2).for_each(|_| far.assert_works());
    assert_has(far.call("echo", json!({})).error(429), "quota of 4");
    for shelf in fs::read_dir(plane.data_dir.join("dataplanes")).unwrap() {
        let stored = fs::read(shelf.unwrap().path().join("snapshot")).unwrap();
        let stored = String::from_utf8_lossy(&stored);
        assert!(stored.len() > 500 && !stored.contains("hush") && !stored.contains("Route"));
    }

    gateway.start_again();
    gateway.run(&["key", "revoke", "late"]).unwrap();
    assert_eq!(plane.client("far", &late).hello(json!({})).status, 401);
    hosted.assert_works();
    let usage = gateway.json(&["usage", "--server", "far"]);
    assert_eq!((&usage[0]["key"], &usage[0]["calls"]), (&json!("kept"), &json!(4)));

    plane.restart(Signal::KILL, &mut [&mut far, &mut hosted]);
    hosted.assert_works();
    assert_eq!(gateway.json(&["status"])["data_planes"].as_array().unwrap().len(), 1);
}

#[test]
fn a_frozen_control_plane_fails_the_calls_that_it_relays() {
    let gateway = control_plane(json!({ "fake": fake(json!({})) }));
    let plane = gateway.distant_plane();
    let session = plane.session("fake", &gateway.key);
    session.assert_works();
    gateway.signal(Signal::STOP);
    let mut response = session.call("echo", json!({}));
    gateway.signal(Signal::CONT);
    assert_has(response.error(200), "server `fake`");
    eventually("it serves again", || session.call("echo", json!({})).reply()["result"].is_object());
}

#[test]
fn a_local_data_plane_follows_a_new_token_and_a_revocation_names_a_distant_one() {
    let mut gateway = control_plane(json!({ "fake": fake(json!({})) }));
    let (local, distant) = (gateway.local_plane(), gateway.distant_plane());
    let key = gateway.create_key(&["k"]);
    kill(&mut gateway);
    fs::remove_file(gateway.data_dir().join("link.key")).unwrap();
    gateway.start_again();
    let mut revoke = toolquay(gateway.home.path());
    revoke.args(["key", "revoke", "k", "--data-dir"]).arg(gateway.data_dir());
    let warning = String::from_utf8(revoke.output().unwrap().stderr).unwrap();
    assert!(warning.contains(&distant.address) && !warning.contains(&local.address), "{warning}");
    assert_eq!(local.client("fake", &key).hello(json!({})).status, 401);
}

#[test]
fn data_planes_join_up_and_each_serves_any_session() {
    let gateway = Gateway::with_fake(json!({ "monthly_quota": 12 }));
    let planes = [gateway.local_plane(), gateway.distant_plane()];
    let session = gateway.caller(&["k"]);
    for plane in &planes {
        let moved = Session { address: plane.address.clone(), ..session.clone() };
        assert_eq!(
            moved.value("large", json!({ "bytes": 3 << 20 })).as_str().unwrap().len(),
            3 << 20
        );
        assert_has(moved.call("die", json!({ "status": 5 })).error(200), "exited with status 5");
        moved.assert_works();
    }
    // The quota is one for all three.
    (0..6).for_each(|_| session.assert_works());
    gateway.json(&["usage"]);
    gateway.create_key(&["in-force-after-the-sum"]);
    for plane in &planes {
        assert_eq!(plane.session("fake", &gateway.key).call("echo", json!({})).status, 429);
    }
    gateway.run(&["key", "revoke", "k"]).unwrap();
    for plane in &planes {
        assert_eq!(plane.client("fake", &session.key).hello(json!({})).status, 401);
    }
}

#[test]
fn only_the_right_token_joins() {
    let (gateway, other) = (Gateway::empty(), Gateway::empty());
    let token = gateway.run(&["join-token"]).unwrap();
    let (_, pin) = token.split_once('.').unwrap();
    for (token, cause) in [
        (Some(format!("tqj_guess.{pin}")), "the join token is wrong"),
        (Some(other.run(&["join-token"]).unwrap()), "another control plane's"),
        (Some(gateway.api().token), "not a join token"),
        (None, "set TOOLQUAY_JOIN_TOKEN"),
    ] {
        let home = tempfile::tempdir().unwrap();
        let mut command = DataPlane::command(&gateway, &home);
        let output = command.envs(token.map(|own| ("TOOLQUAY_JOIN_TOKEN", own))).output().unwrap();
        assert!(!output.status.success());
        assert_has(String::from_utf8_lossy(&output.stderr), cause);
    }
    assert_eq!(gateway.json(&["status"])["data_planes"], json!([]));
}

#[test]
fn a_data_plane_that_hangs_is_dropped_and_then_catches_up() {
    let gateway = control_plane(json!({ "fake": fake(json!({})) }));
    let plane = gateway.local_plane();
    let (kept, revoked) = (plane.session("fake", &gateway.key), gateway.create_key(&["k"]));
    let before = kept.about()["instance"].take();
    plane.signal(Signal::STOP);
    gateway.run(&["key", "revoke", "k"]).unwrap();
    assert_eq!(gateway.json(&["status"])["data_planes"][0]["joined"], false);
    plane.signal(Signal::CONT);
    gateway.wait_for_planes(1);
    assert_eq!(plane.client("fake", &revoked).hello(json!({})).status, 401);
    assert_eq!(kept.about()["instance"], before);
}

#[test]
fn a_sandboxed_server_outlasts_the_control_plane_with_its_files() {
    needs_sandbox!();
    let (mut gateway, folder) = (control_plane(json!({})), Folder::fake());
    // It is verified before any data plane has joined.
    gateway.deploy(folder.path(), &[]);
    let plane = gateway.local_plane();
    let session = plane.session("fake", &gateway.key);
    let before = session.about()["instance"].take();
    session.value("write", json!({ "path": "/tmp/note", "text": "kept" }));
    gateway.restart(Signal::KILL);
    gateway.wait_for_planes(1);
    assert_eq!(session.value("read", json!({ "path": "/tmp/note" }))["ok"], "kept");
    assert_eq!(session.about()["instance"], before);
    gateway.run(&["remove", "fake"]).unwrap();
    assert_eq!(session.call("echo", json!({})).status, 404);
}
