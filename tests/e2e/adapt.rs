//! `toolquay adapt`.

use serde_json::json;

use crate::support::{Gateway, Setup, assert_has, eventually, peer};

fn adapt(setup: Setup) -> Gateway {
    setup.adapt(&["node", peer("fake-server.js").to_str().unwrap()])
}

fn health(gateway: &Gateway) -> u16 {
    gateway.connect().send("GET /healthz HTTP/1.1\r\nHost: any\r\n\r\n").response().status
}

#[test]
fn it_makes_a_key_and_passes_on_only_the_variables_named() {
    let setup = Setup::args(&["--env", "PASSED", "--env", "SET=a=b"]);
    let gateway = adapt(Setup { env: vec![("PASSED", "yes"), ("API_SECRET", "no")], ..setup });
    assert_eq!(gateway.client("", "wrong").hello(json!({})).status, 401);
    let about = gateway.client("", &gateway.key).initialize(json!({ "sampling": {} })).about();
    assert_eq!(
        [&about["env"]["PASSED"], &about["env"]["SET"], &about["env"]["API_SECRET"]],
        [&json!("yes"), &json!("a=b"), &json!(null)]
    );
    assert_eq!(about["hello"]["capabilities"], json!({ "sampling": {} }));
    eventually("its log is on stderr", || gateway.stderr().contains("before the handshake"));
}

#[test]
fn it_takes_its_key_from_the_environment_and_does_not_print_it() {
    let gateway = adapt(Setup { env: vec![("TOOLQUAY_KEY", "chosen-key")], ..Setup::default() });
    assert!(gateway.welcome["key"].is_null());
    assert_eq!(gateway.client("", "chosen-kez").hello(json!({})).status, 401);
    assert!(!gateway.session("", "chosen-key").about().to_string().contains("chosen-key"));
}

#[test]
fn it_is_keyless_only_when_told() {
    adapt(Setup::args(&["--no-auth"])).session("", "none").assert_works();
    let home = tempfile::tempdir().unwrap();
    let output = crate::support::toolquay(home.path())
        .args(["adapt", "--", "true"])
        .env("TOOLQUAY_KEY", "")
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert_has(String::from_utf8_lossy(&output.stderr), "TOOLQUAY_KEY");
}

#[test]
fn its_health_url_turns_503_when_the_budget_is_spent() {
    let gateway = adapt(Setup::args(&["--max-restarts", "1"]));
    let session = gateway.session("", &gateway.key);
    session.call("die", json!({ "status": 1 }));
    assert_eq!(health(&gateway), 200);
    session.call("die", json!({ "status": 1 }));
    assert_eq!(health(&gateway), 503);

    let never_called = Setup::args(&["--max-restarts", "1"]).adapt(&["false"]);
    eventually("it is unhealthy", || health(&never_called) == 503);
}
