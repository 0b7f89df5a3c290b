//! The admin API, and `apply`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::support::*;

fn apply(gateway: &Gateway, file: &Value, more: &[&str]) -> Result<Value, String> {
    let path = gateway.home.path().join("applied.json");
    fs::write(&path, file.to_string()).unwrap();
    let printed = gateway.run(&[&["apply", "--json", path.to_str().unwrap()], more].concat())?;
    Ok(serde_json::from_str(&printed).unwrap())
}

fn names(gateway: &Gateway) -> Value {
    gateway.json(&["status"])["servers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| own["name"].clone())
        .collect()
}

#[test]
fn apply_is_atomic_idempotent_and_stored() {
    let mut gateway = Gateway::start(json!({ "own": fake(json!({})) }));
    let first = json!({ "mcpServers": { "a": fake(json!({})), "b": fake(json!({})) } });
    let plan = apply(&gateway, &first, &["--dry-run"]).unwrap();
    assert_eq!((&plan["added"], names(&gateway)), (&json!(["a", "b"]), json!(["own"])));
    let revision = plan["revision"].as_str().unwrap();
    let applied = apply(&gateway, &first, &["--if-revision", revision]).unwrap();
    let session = gateway.session("a", &gateway.key);
    let instance = session.about()["instance"].take();
    let again = apply(&gateway, &first, &[]).unwrap();
    assert_eq!((&again["unchanged"], &again["revision"]), (&json!(2), &applied["revision"]));

    let second = json!({ "mcpServers": { "a": fake(json!({})), "c": fake(json!({})) } });
    assert_has(
        apply(&gateway, &second, &["--if-revision", revision]).unwrap_err(),
        "nothing was changed",
    );
    for (bad, cause) in [
        (json!({ "comand": "x" }), "did you mean"),
        (json!({ "url": "ftp://x" }), "`z`: the URL is invalid"),
    ] {
        let mut invalid = second.clone();
        invalid["mcpServers"]["z"] = bad;
        assert_has(gateway.api().send("PUT /v1/configuration", "", &invalid).error(400), cause);
    }
    assert_eq!(names(&gateway), json!(["a", "b", "own"]));

    let applied = apply(&gateway, &second, &[]).unwrap();
    assert_eq!((&applied["added"], &applied["removed"]), (&json!(["c"]), &json!(["b"])));
    assert_eq!(gateway.client("b", &gateway.key).hello(json!({})).status, 404);
    assert_eq!(session.about()["instance"], instance);
    gateway.reload(json!({}));
    gateway.restart(Signal::KILL);
    assert_eq!(names(&gateway), json!(["a", "c"]));
    gateway.session("c", &gateway.key).assert_works();
}

#[test]
fn removing_what_stood_in_for_the_files_entry_keeps_the_data() {
    needs_sandbox!();
    let (mut gateway, folder) = (Gateway::empty(), Folder::fake());
    let from =
        |place: &str| json!({ "fake": { "source": folder.path(), "env": { "FROM": place } } });
    gateway.deploy(folder.path(), &[]);
    gateway.api().call("PUT /v1/servers/fake/secrets/KEPT", json!({ "value": "a-secret" }));
    let ada = gateway.create_key(&["ada", "--server", "fake", "--env", "TOKEN=hers"]);
    gateway.session("fake", &ada).assert_works();
    let homes = fs::read_dir(gateway.data_dir().join("homes/fake")).unwrap();
    let notes: Vec<_> = homes.map(|home| home.unwrap().path().join("note")).collect();
    notes.iter().for_each(|note| fs::write(note, "precious").unwrap());
    let assert_kept = |gateway: &Gateway| {
        let env = gateway.session("fake", &ada).about()["env"].take();
        assert_eq!([&env["FROM"], &env["KEPT"], &env["TOKEN"]], ["file", "a-secret", "hers"]);
        assert!(!notes.is_empty() && notes.iter().all(|note| note.exists()));
    };

    gateway.reload(json!({ "fake": fake(json!({})) }));
    assert_has(gateway.run(&["remove", "fake"]).unwrap_err(), "has no sandbox");
    gateway.reload(from("file"));
    assert_eq!(gateway.json(&["remove", "fake"])["served_from_file"], true);
    eventually("the file's entry is built", || gateway.status("fake")["deployment"].is_object());
    assert_kept(&gateway);
    apply(&gateway, &json!({ "mcpServers": from("apply") }), &[]).unwrap();
    assert_has(gateway.run(&["remove", "fake"]).unwrap(), "were kept");
    assert_kept(&gateway);
    gateway.restart(Signal::KILL);
    assert_kept(&gateway);
}

#[test]
fn apply_stores_what_the_file_already_serves_and_restarts_nothing() {
    let mut gateway = Gateway::with_fake(json!({}));
    let (session, servers) = (gateway.operator(), json!({ "fake": fake(json!({})) }));
    let instance = session.about()["instance"].take();
    assert_eq!(apply(&gateway, &json!({ "mcpServers": servers }), &[]).unwrap()["unchanged"], 1);
    gateway.reload(servers);
    assert!(!gateway.stderr().contains("is not served"));
    gateway.reload(json!({}));
    assert_eq!(session.about()["instance"], instance);
    gateway.restart(Signal::KILL);
    gateway.operator().assert_works();
}

#[test]
fn apply_fills_the_file_in_where_it_runs_and_hides_it_from_servers() {
    let gateway = Gateway::empty();
    let home = gateway.home.path();
    fs::write(home.join("vars.env"), "FROM_FILE=file-secret-value\n").unwrap();
    let file = json!({
        "defaults": { "disabledTools": ["secret"], "env": { "HERE": "${HOME}" } },
        "servers": { "My Fake": fake(json!({ "envFile": "vars.env" })), "broken": { "command": "${NOT_SET_ANYWHERE}" } },
    });
    let applied = apply(&gateway, &file, &[]).unwrap();
    assert_has(&applied["disabled"][0]["cause"], "NOT_SET_ANYWHERE is not set");
    let session = gateway.session("my-fake", &gateway.key);
    let about = session.about();
    assert_eq!([&about["cwd"], &about["env"]["HERE"]], [home.to_str().unwrap(); 2]);
    assert_eq!(about["env"]["FROM_FILE"], "file-secret-value");
    assert_has(session.call("secret", json!({})).error(200), "switched off");
    for name in ["vars.env", "applied.json"] {
        let read = session.value("read", json!({ "path": home.join(name) }));
        assert!(read["ok"].as_str().is_none_or(str::is_empty), "{read}");
    }
    let shown = gateway.api().get("/v1/servers/my-fake");
    assert!(!shown.to_string().contains("file-secret-value") && shown["declared_by"] == "apply");
    for file in fs::read_dir(gateway.data_dir()).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("file-secret-value"));
    }
}

#[test]
fn apply_returns_once_a_source_is_built() {
    needs_sandbox!();
    let (gateway, folder) = (Gateway::empty(), Folder::fake());
    let file = json!({ "mcpServers": { "fake": { "source": folder.path() } } });
    apply(&gateway, &file, &[]).unwrap();
    gateway.operator().assert_works();
    assert_eq!(apply(&gateway, &file, &[]).unwrap()["builds"], json!([]));
    let broken =
        json!({ "mcpServers": { "fake": { "source": folder.path(), "entry_command": "false" } } });
    assert_has(apply(&gateway, &broken, &[]).unwrap_err(), "1 build failed");
    gateway.operator().assert_works();
    assert_eq!(gateway.api().get("/v1/servers/fake/deployments").as_array().unwrap().len(), 1);
}

#[test]
fn a_write_can_be_made_conditional() {
    let gateway = Gateway::empty();
    let (api, entry) = (gateway.api(), fake(json!({ "env": { "KEPT": "yes" } })));
    let matching = |response: &Response| format!("If-Match: {}\r\n", response.headers["etag"]);
    assert_eq!(api.send("PUT /v1/servers/fake", "If-Match: *\r\n", &entry).status, 412);
    let made = api.send("PUT /v1/servers/fake", "If-None-Match: *\r\n", &entry);
    assert_eq!(api.send("PUT /v1/servers/fake", "If-None-Match: *\r\n", &entry).status, 412);
    let patched =
        api.send("PATCH /v1/servers/fake", &matching(&made), &json!({ "monthly_quota": 1 }));
    assert_eq!(gateway.operator().about()["env"]["KEPT"], "yes");
    for (line, body) in [
        ("PATCH /v1/servers/fake", json!({ "monthly_quota": null })),
        ("PUT /v1/servers/fake/secrets/A", json!({ "value": "b" })),
        ("POST /v1/servers/fake/rollback", Value::Null),
        ("DELETE /v1/servers/fake", Value::Null),
        ("DELETE /v1/keys/operator", Value::Null),
    ] {
        assert_has(api.send(line, &matching(&made), &body).error(412), "nothing was changed");
    }
    assert_eq!(gateway.operator().call("echo", json!({})).status, 429);
    // One that was put by itself is not a whole configuration's to remove.
    api.call("PUT /v1/configuration", json!({ "servers": {} }));
    assert_eq!(api.send("DELETE /v1/servers/fake", &matching(&patched), &Value::Null).status, 200);
    assert_eq!(names(&gateway), json!([]));
}

#[test]
fn collections_come_in_pages_and_commands_read_them_all() {
    let gateway = Gateway::empty();
    let api = gateway.api();
    let batch =
        |range: std::ops::Range<u32>| range.map(|n| json!({ "name": format!("k{n}") })).collect();
    [0..1000, 1000..1200]
        .into_iter()
        .for_each(|range| drop(api.call("POST /v1/key-batches", batch(range))));
    assert_has(api.send("POST /v1/key-batches", "", &batch(1199..1300)).error(409), "k1199");
    assert_eq!(gateway.json(&["key", "list"]).as_array().unwrap().len(), 1201);

    let servers: Value = (0..7).map(|n| (format!("s{n}"), json!({ "disabled": true }))).collect();
    api.call("PUT /v1/configuration", json!({ "servers": servers }));
    for (path, limit, count) in [("keys", 500, 1201), ("servers", 3, 7), ("servers", 7, 7)] {
        let (mut seen, mut after) = (Vec::new(), Some(String::new()));
        while let Some(query) = after {
            let page = api.get(&format!("/v1/{path}?limit={limit}{query}"));
            let items = page["items"].as_array().unwrap();
            assert!((1..=limit).contains(&items.len()));
            seen.extend(items.iter().map(|own| own["name"].to_string()));
            after = page["next"].as_str().map(|next| format!("&after={next}"));
        }
        assert_eq!([seen.len(), BTreeSet::from_iter(seen).len()], [count; 2]);
    }
}

#[test]
fn an_unknown_query_parameter_is_refused_and_changes_nothing() {
    let gateway = Gateway::empty();
    let api = gateway.api();
    api.call("PUT /v1/servers/fake", fake(json!({})));
    for (line, body) in [
        ("DELETE /v1/servers/fake?dry_run=true", Value::Null),
        ("DELETE /v1/keys/operator?dry_run", Value::Null),
        ("PUT /v1/servers/other?dry_run=true", fake(json!({}))),
        ("POST /v1/keys?limit=1", json!({ "name": "k" })),
        ("POST /v1/servers/fake/push?dry_run=true", Value::Null),
        ("GET /v1/usage?limit=1&sever=fake", Value::Null),
    ] {
        assert_has(api.send(line, "", &body).error(400), "unknown query parameter");
    }
    api.get("/v1/usage?month=2027-01&server=fake&key=operator&limit=1&");
    api.get("/v1/servers/fake/logs?after=1");
    api.get("/healthz?probe=1");
    assert_eq!(names(&gateway), json!(["fake"]));
    gateway.operator().assert_works();
}

#[test]
fn silent_connections_make_way_for_the_operator() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let gateway = Gateway::empty();
    let api = gateway.api();
    let known = api.send("GET /v1/status", "", &Value::Null).connection;
    let mut silent: Vec<_> = (0..1100).map(|_| Connection::open(&api.address)).collect();
    api.call("DELETE /v1/keys/operator", Value::Null);
    let status = || api.framed("GET /v1/status", "", &Value::Null);
    assert_eq!(known.send(status()).response().status, 200);
    // Had the oldest gone by their timeout, those just after them would have too.
    assert_eq!(silent.remove(100).send(status()).response().status, 200);
    assert!(silent.remove(0).rest().is_empty());
}

#[test]
fn a_configuration_cannot_name_a_server_twice() {
    let gateway = Gateway::empty();
    let api = gateway.api();
    let servers = json!({ "servers": { "a": { "disabled": true }, "b": { "disabled": true } } });
    let request = api.framed("PUT /v1/configuration", "", &servers).replace(r#""b""#, r#""a""#);
    assert_has(Connection::open(&api.address).send(request).response().error(400), "twice");
}

#[test]
fn an_admin_url_with_the_wrong_scheme_is_explained() {
    let gateway = Gateway::empty();
    let Api { address, token } = gateway.api();
    for (scheme, advice) in [("", "must start with http://"), ("https://", "without certificates")]
    {
        let mut status = toolquay(gateway.home.path());
        status.args(["status", "--admin-url", &format!("{scheme}{address}")]);
        let output = status.env("TOOLQUAY_ADMIN_TOKEN", &token).output().unwrap();
        assert_has(String::from_utf8_lossy(&output.stderr), advice);
    }
}

#[test]
fn every_error_has_one_shape() {
    let gateway = Gateway::empty();
    let api = gateway.api();
    let stranger = Api { token: gateway.key.clone(), ..api.clone() };
    for (api, line, body, status, code) in [
        (&stranger, "GET /v1/servers", Value::Null, 401, "unauthorized"),
        (&stranger, "GET /metrics", Value::Null, 401, "unauthorized"),
        (&api, "GET /v2", Value::Null, 404, "not_found"),
        (&api, "PATCH /v1/keys", Value::Null, 405, "method_not_allowed"),
        (&api, "GET /v1/keys?limit=0", Value::Null, 400, "invalid"),
        (&api, "GET /v1/usage?after=x", Value::Null, 400, "invalid"),
        (&api, "GET /v1/builds/x", Value::Null, 400, "invalid"),
        (&api, "PUT /v1/configuration?dryrun=true", json!({ "servers": {} }), 400, "invalid"),
        (&api, "POST /v1/keys", json!({ "name": 5 }), 400, "invalid"),
        (&api, "POST /v1/keys", json!({ "name": "operator" }), 409, "conflict"),
        (&api, "POST /v1/keys", json!({ "name": "x".repeat(2 << 20) }), 413, "too_large"),
    ] {
        let mut response = api.send(line, "", &body);
        assert!(!response.error(status).is_empty(), "{line}");
        assert_eq!(response.reply()["error"]["code"], code, "{line}");
    }
}

#[test]
fn schemathesis_finds_no_server_error_and_no_reply_that_is_not_as_described() {
    let gateway = Gateway::start(json!({ "demo": fake(json!({})) }));
    let Api { address, token } = gateway.api();
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let output = Command::new(peer(".venv/bin/schemathesis"))
        .args(["run", &format!("http://{address}/openapi.json"), "--checks", checks])
        .args(["--seed", "5", "--max-examples", "25", "--request-timeout", "120", "--no-color"])
        .args([
            "--suppress-health-check",
            "all",
            "--header",
            &format!("Authorization: Bearer {token}"),
        ])
        .current_dir(gateway.home.path())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(gateway.json(&["key", "list"]).as_array().unwrap().len() > 1, "{report}");
}
