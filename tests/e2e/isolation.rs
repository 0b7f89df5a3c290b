//! Who shares an instance, and what it knows.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Gateway, Session, Setup, assert_has, eventually, fake};

fn variable(session: &Session, name: &str) -> String {
    session.about()["env"][name].as_str().unwrap().to_owned()
}

#[test]
fn each_caller_has_an_instance_with_private_folders_that_starts_on_first_use() {
    let gateway = Gateway::with_fake(json!({}));
    gateway.wait_until_idle("fake");
    let (first, second) = (gateway.caller(&["first"]), gateway.caller(&["second"]));
    assert_ne!(first.about()["instance"], second.about()["instance"]);
    for folder in ["HOME", "TMPDIR"] {
        let file = json!({ "path": variable(&first, folder) + "/note", "text": "mine" });
        assert_eq!(first.value("write", file.clone()), json!({ "ok": true }));
        assert!(second.value("read", file)["error"].is_string());
        assert_eq!(
            second.value("list", json!({ "path": variable(&second, folder) })),
            json!({ "ok": [] })
        );
    }
    let real_home = gateway.home.path().to_str().unwrap();
    assert_eq!(variable(&gateway.operator(), "HOME"), real_home);
    assert_eq!(variable(&gateway.caller(&["mine", "--operator"]), "HOME"), real_home);
}

#[test]
fn a_home_outlasts_its_instance_but_does_not_pass_to_a_new_key_of_the_same_name() {
    let gateway = Gateway::with_fake(json!({ "idle_seconds": 1 }));
    let session = gateway.caller(&["name"]);
    let (before, file) =
        (session.about(), json!({ "path": variable(&session, "HOME") + "/note", "text": "kept" }));
    session.value("write", file.clone());
    let _only_listening = session.listen();
    gateway.wait_until_idle("fake");
    assert!(!fs::exists(before["env"]["TMPDIR"].as_str().unwrap()).unwrap());
    assert_ne!(session.about()["instance"], before["instance"]);
    assert_eq!(session.value("read", file), json!({ "ok": "kept" }));

    gateway.json(&["key", "revoke", "name"]);
    assert_ne!(variable(&gateway.caller(&["name"]), "HOME"), before["env"]["HOME"]);
}

#[test]
fn isolation_decides_who_shares_and_what_is_declared() {
    let gateway = Gateway::start(json!({
        "shared": fake(json!({ "isolation": "shared" })),
        "caller": fake(json!({})),
        "session": fake(json!({ "isolation": "session" })),
        "keyless": fake(json!({ "auth": "none" })),
        "keyless-session": fake(json!({ "auth": "none", "isolation": "session" })),
    }));
    let key = gateway.create_key(&["k"]);
    let all =
        json!({ "sampling": {}, "elicitation": { "url": {} }, "roots": { "listChanged": true } });
    let rootless = json!({ "sampling": {}, "elicitation": { "url": {} } });
    for (server, key, shares_instance, shares_home, has_real_home, declared) in [
        ("shared", &*key, true, true, true, &json!({})),
        ("caller", &key, true, true, false, &rootless),
        ("session", &key, false, true, false, &all),
        ("keyless", "none", true, true, true, &json!({})),
        ("keyless-session", "none", false, false, false, &all),
    ] {
        let [one, two]: [Value; 2] =
            [(); 2].map(|()| gateway.client(server, key).initialize(all.clone()).about());
        assert_eq!(one["instance"] == two["instance"], shares_instance, "{server}");
        assert_eq!(one["env"]["HOME"] == two["env"]["HOME"], shares_home, "{server}");
        assert_eq!(
            one["env"]["HOME"] == gateway.home.path().to_str().unwrap(),
            has_real_home,
            "{server}"
        );
        assert_eq!(&one["hello"]["capabilities"], declared, "{server}");
    }
}

#[test]
fn a_sessions_instance_stops_when_the_session_ends() {
    let gateway = Gateway::with_fake(json!({ "isolation": "session" }));
    gateway.operator().end();
    gateway.wait_until_idle("fake");
}

#[test]
fn at_the_instance_limit_the_longest_idle_makes_room_unless_all_are_busy() {
    let gateway = Gateway::with_fake(json!({ "max_instances": 2 }));
    gateway.wait_until_idle("fake");
    let busy = gateway.caller(&["busy"]);
    let _held = busy.call("hold", json!({}));
    let idle = gateway.caller(&["idle"]);
    let newcomer = gateway.caller(&["newcomer"]);
    eventually("the idle one is gone", || {
        !gateway.status("fake")["instances"].to_string().contains("idle")
    });
    let _also_held = newcomer.call("hold", json!({}));
    assert_has(idle.call("echo", json!({})).error(503), "max_instances");
    assert_eq!(busy.about()["held"], 1);
}

#[test]
fn a_server_inherits_no_secret_from_the_gateways_environment() {
    let env = vec![
        ("API_SECRET", "hunter2"),
        ("NPM_CONFIG__AUTH", "hunter2"),
        ("LC_TIME", "C"),
        ("GIVEN", "on purpose"),
    ];
    let gateway = Setup { env, ..Setup::default() }
        .start(json!({ "fake": fake(json!({ "env": { "OWN": "${GIVEN}" } })) }));
    let session = gateway.operator();
    let env = &session.about()["env"];
    assert!(!env.to_string().contains("hunter2") && env["GIVEN"].is_null());
    assert_eq!((&env["OWN"], &env["LC_TIME"]), (&json!("on purpose"), &json!("C")));
    assert!(env["PATH"].is_string());
}

#[test]
fn a_sessions_instance_stops_if_its_client_left_during_the_handshake() {
    let gateway = Gateway::with_fake(json!({ "isolation": "session" }));
    gateway.wait_until_idle("fake");
    assert_eq!(gateway.client("fake", &gateway.key).hello(json!({})).status, 200);
    gateway.wait_until_idle("fake");
}

#[test]
fn a_temporary_folder_is_never_used_twice() {
    let mut gateway = Gateway::with_fake(json!({ "isolation": "shared" }));
    let mut seen = std::collections::HashSet::new();
    for _ in 0..3 {
        assert!(seen.insert(variable(&gateway.operator(), "TMPDIR")));
        gateway.restart(rustix::process::Signal::KILL);
    }
}

#[test]
fn a_trial_takes_no_place_from_a_caller() {
    let gateway = Gateway::with_fake(json!({ "max_instances": 1, "env": { "SILENT_MS": "2000" } }));
    gateway.operator().assert_works();
    eventually("the trial has worked too", || gateway.status("fake")["tools"].is_number());
}

#[test]
fn a_client_that_gives_up_on_a_slow_start_frees_its_place() {
    let gateway =
        Gateway::with_fake(json!({ "isolation": "session", "env": { "SILENT_MS": "1000000" } }));
    let client = gateway.client("fake", &gateway.create_key(&["impatient"]));
    let hello = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}"#;
    let connection = client.raw(client.framed(hello) + "\r\n");
    let has_instance = || gateway.status("fake").to_string().contains("impatient");
    eventually("its instance starts", has_instance);
    drop(connection);
    eventually("its instance stops", || !has_instance());
}

#[test]
fn a_process_that_has_served_only_lists_starts_afresh_for_a_client_that_offers_more() {
    let gateway = Gateway::with_fake(json!({}));
    let declared = |capabilities| {
        gateway.client("fake", &gateway.key).initialize(capabilities).about()["hello"]["capabilities"].take()
    };
    gateway.operator().list("tools/list", "name");
    assert_eq!(declared(json!({ "sampling": {} })), json!({ "sampling": {} }));
    assert_eq!(declared(json!({ "sampling": {}, "elicitation": {} })), json!({ "sampling": {} }));
}
