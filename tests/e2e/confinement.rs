//! A server cannot read the gateway's own files, with whatever the kernel offers.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{
    Gateway, Refuse, Session, Setup, assert_has, eventually, fake, peer, skip_without_namespaces,
};

const SECRET: &str = "hunter2";

fn reveals(session: &Session, path: impl AsRef<Path>) -> bool {
    session.value("read", json!({ "path": path.as_ref() }))["ok"]
        .as_str()
        .is_some_and(|text| !text.is_empty())
}

fn start(refuse: &[Refuse], mechanism: &str) -> Gateway {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("other.env"), format!("TOKEN={SECRET}")).unwrap();
    fs::write(home.path().join("ordinary.txt"), "ordinary").unwrap();
    let servers = json!({
        "fake": fake(json!({})),
        "other": fake(json!({ "envFile": "other.env", "env": { "INLINE": SECRET } })),
        "files": { "command": peer("node_modules/.bin/mcp-server-filesystem"), "args": [home.path()] },
    });
    let gateway = Setup { env: vec![("API_SECRET", SECRET)], ..Setup::refusing(refuse) }
        .start_in(home, servers);
    assert_eq!(gateway.welcome["confinement"], mechanism, "{}", gateway.stderr());
    gateway
}

fn assert_confined(gateway: &Gateway) {
    let (home, data, pid) = (gateway.home.path(), gateway.data_dir(), gateway.pid());
    let token = data.join("admin-token");
    std::os::unix::fs::symlink(&token, home.join("link")).unwrap();
    let through_proc = format!("/proc/{pid}/root{}", token.display());
    for session in [gateway.operator(), gateway.caller(&["k"])] {
        assert!(reveals(&session, home.join("ordinary.txt")));
        for path in [
            &token,
            &data.join("toolquay.db"),
            &gateway.config(),
            &home.join("other.env"),
            &home.join("link"),
        ] {
            assert!(!reveals(&session, path), "{}", path.display());
        }
        assert!(
            !reveals(&session, &through_proc) && !reveals(&session, format!("/proc/{pid}/environ"))
        );
        assert!(
            !session.value("list", json!({ "path": data })).to_string().contains("admin-token")
        );
        assert!(
            session.value("write", json!({ "path": token, "text": "mine" }))["error"].is_string()
        );
        session.value("write", json!({ "path": gateway.config(), "text": "mine" }));
    }
    assert_has(fs::read_to_string(gateway.config()).unwrap(), SECRET);

    let files = gateway.session("files", &gateway.key);
    let read = |path: &Path| files.call("read_text_file", json!({ "path": path })).body;
    assert_has(read(&home.join("ordinary.txt")), r#""text":"ordinary""#);
    assert!(!read(&gateway.config()).contains(SECRET) && !read(&token).contains("tq_"));

    let session = gateway.operator();
    gateway.save_config(SECRET);
    eventually("the saved file is hidden too", || !reveals(&session, gateway.config()));
}

#[test]
fn a_mount_namespace_hides_the_data_folder_and_the_configuration() {
    if !skip_without_namespaces() {
        assert_confined(&start(&[], "namespaces"));
    }
}

#[test]
fn landlock_hides_them_where_namespaces_are_refused() {
    assert_confined(&start(&[Refuse::Namespaces], "landlock"));
}

#[test]
fn a_server_cannot_unmount_the_cover() {
    let script = r#"umount -V && test -d "$0" -a -e "$1" || exit
        umount -l "$0"; umount "$1"; cat "$0/admin-token" "$1" >&2; echo tried >&2"#;
    let args = json!(["-c", script, "${HOME}/.local/share/toolquay", "mcp.json"]);
    let gateway = Gateway::start(json!({ "prying": { "command": "sh", "args": args } }));
    let log = || gateway.run(&["logs", "prying"]).unwrap();
    eventually("it has tried", || log().contains("tried"));
    assert!(!log().contains("tq_") && !log().contains("mcpServers"), "{}", log());
}

#[test]
fn the_data_folder_stays_hidden_when_a_folder_above_it_is_renamed() {
    let gateway = Gateway::with_fake(json!({}));
    gateway.wait_until_idle("fake");
    let moved = gateway.home.path().join("moved");
    fs::rename(gateway.home.path().join(".local"), &moved).unwrap();
    assert!(!reveals(&gateway.operator(), moved.join("share/toolquay/admin-token")));
}

#[test]
fn with_neither_only_the_operators_keys_are_served() {
    let setup = Setup::refusing(&[Refuse::Namespaces, Refuse::Landlock]);
    let gateway =
        setup.start(json!({ "fake": fake(json!({})), "keyless": fake(json!({ "auth": "none" })) }));
    assert!(gateway.welcome["confinement"].is_null());
    gateway.operator().assert_works();
    assert_has(
        gateway.client("fake", &gateway.create_key(&["k"])).hello(json!({})).error(403),
        "only the operator's keys",
    );
    assert_eq!(gateway.client("keyless", "none").hello(json!({})).status, 401);
}

#[test]
fn a_server_holds_no_connection_or_other_descriptor_of_the_gateways() {
    for refuse in [&[][..], &[Refuse::Namespaces, Refuse::Landlock]] {
        let args =
            json!(["-c", r#"ls -l /proc/$$/fd >&2; exec node "$0""#, peer("fake-server.js")]);
        let gateway =
            Setup::refusing(refuse).start(json!({ "fake": { "command": "sh", "args": args } }));
        gateway.wait_until_idle("fake");
        let _open = [gateway.connect(), gateway.connect()];
        gateway.operator().assert_works();
        let log = || gateway.run(&["logs", "fake"]).unwrap();
        eventually("both starts have listed theirs", || log().matches(" 2 -> pipe").count() == 2);
        assert!(
            log().lines().filter(|line| line.contains(" -> ")).all(|line| line.contains("-> pipe")),
            "{}",
            log()
        );
    }
}

#[test]
fn a_configuration_behind_a_link_stays_hidden_when_the_link_is_changed() {
    if skip_without_namespaces() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    let (link, first, second) =
        (home.path().join("mcp.json"), home.path().join("first"), home.path().join("second"));
    std::os::unix::fs::symlink(&first, &link).unwrap();
    let gateway = Setup::default().start_in(home, json!({ "fake": fake(json!({})) }));
    let session = gateway.operator();
    assert!(!reveals(&session, &first));

    fs::write(&second, SECRET).unwrap();
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(&second, &link).unwrap();
    eventually("its new target is hidden", || !reveals(&session, &second));
    gateway.save_config(SECRET);
    eventually("a file in its place is hidden", || !reveals(&session, &link));
}

#[test]
fn an_env_file_behind_a_linked_folder_stays_hidden_when_the_link_is_changed() {
    if skip_without_namespaces() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    let current = home.path().join("current");
    for version in ["v1", "v2"] {
        fs::create_dir(home.path().join(version)).unwrap();
        fs::write(home.path().join(version).join(".env"), format!("TOKEN={SECRET}")).unwrap();
    }
    std::os::unix::fs::symlink("v1", &current).unwrap();
    let servers =
        json!({ "fake": fake(json!({})), "other": fake(json!({ "envFile": "current/.env" })) });
    let gateway = Setup::default().start_in(home, servers);
    let session = gateway.operator();
    fs::remove_file(&current).unwrap();
    std::os::unix::fs::symlink("v2", &current).unwrap();
    eventually("the new file is hidden", || !reveals(&session, current.join(".env")));
}
