//! Deploying, switching over, rolling back and removing.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::support::{
    Connection, Folder, Gateway, Refuse, Session, Setup, assert_has, eventually, fake,
    needs_sandbox, toolquay,
};

fn version(session: &Session) -> Value {
    session.value("read", json!({ "path": "version" }))["ok"].clone()
}

#[test]
fn a_failed_deploy_shows_why_and_leaves_the_old_version_serving() {
    needs_sandbox!();
    let (gateway, folder) = (Gateway::empty(), Folder::fake());
    assert_eq!(gateway.deploy(folder.path(), &["--env", "KEPT=before"])["tools"], 27);
    folder.write("server.js", "console.error('the database is on fire'); process.exit(7);");
    let error = gateway.try_deploy(folder.path(), &["--env", "KEPT=after"]).unwrap_err();
    let error = error.split_once("error: ").unwrap().1;
    assert_has(error, "the database is on fire");
    assert_has(error, "status 7");

    assert_eq!(gateway.operator().about()["env"]["KEPT"], "before");
    assert_has(&gateway.status("fake")["error"], "last deploy failed");
    eventually("the failed build is removed", || gateway.artifacts() == 1);
}

#[test]
fn a_candidate_that_exits_gives_way_and_one_that_is_starting_is_waited_for() {
    needs_sandbox!();
    let folder =
        Folder::of_peer("fake-server.js", json!({ "bin": "broken.js", "main": "server.js" }));
    folder.write("broken.js", "process.exit(1)");
    let gateway = Gateway::empty();
    assert_eq!(
        gateway.deploy(folder.path(), &["--env", "SILENT_MS=1500", "--env", "REFUSALS=3"])["tools"],
        27
    );
    let never = ["--entry-command", "sleep 100", "--set", "start_seconds=1"];
    assert_has(gateway.try_deploy(folder.path(), &never).unwrap_err(), "did not answer within 1 s");
    assert_eq!(gateway.deploy(folder.path(), &["--env", "ERA=modern"])["tools"], 27);
}

#[test]
fn an_http_server_that_insists_on_its_name_and_its_own_token_is_reached() {
    needs_sandbox!();
    let (gateway, folder) = (Gateway::empty(), Folder::of_peer("hostile.js", json!({})));
    let variables = ["LATE_PORT=3000", "API_KEY=for-something-else", "OWN_TOKEN=the-operators"];
    let deployed = gateway.deploy(folder.path(), &variables.map(|own| ["--env", own]).concat());
    assert_eq!(deployed["deployment"]["transport"], "http");
    // Both listen on port 3000, each with its own token.
    let callers = [
        gateway.operator(),
        gateway.caller(&["ada", "--server", "fake", "--env", "OWN_TOKEN=hers"]),
    ];
    callers
        .iter()
        .for_each(|session| assert_eq!(session.value("multiply", json!({ "times": 1 })), 1));
}

#[test]
fn an_http_servers_crash_is_reported_with_its_status_and_fails_no_later_call() {
    needs_sandbox!();
    let (gateway, folder) = (Gateway::empty(), Folder::of_peer("hostile.js", json!({})));
    gateway.deploy(folder.path(), &["--env", "LATE_PORT=3000"]);
    let session = gateway.operator();
    assert_has(session.call("die", json!({ "status": 7 })).error(200), "exited with status 7");
    assert_eq!(session.value("multiply", json!({ "times": 1 })), 1);
}

#[test]
fn no_server_looks_to_itself_like_an_orphan() {
    needs_sandbox!();
    let gateway = Gateway::start(json!({ "plain": fake(json!({})) }));
    gateway.deploy(Folder::fake().path(), &[]);
    for server in ["plain", "fake"] {
        assert!(gateway.session(server, &gateway.key).about()["parent"].as_u64() > Some(1));
    }
}

#[test]
fn a_switch_over_fails_no_call_and_ends_no_session() {
    needs_sandbox!();
    let (gateway, folder) = (Gateway::empty(), Folder::fake());
    gateway.deploy(folder.path(), &[]);
    let session = gateway.client("fake", &gateway.key).initialize(json!({ "elicitation": {} }));
    let mut listener = session.listen();
    session.result("resources/subscribe", json!({ "uri": "file:///docs/a" }));
    let mut asking = session.call("ask", json!({ "method": "elicitation/create" }));
    let question = asking.event().unwrap();

    let is_over = AtomicBool::new(false);
    let busy = gateway.create_key(&["busy"]);
    let callers =
        [gateway.session("fake", &busy), gateway.client("fake", &busy).stateless(json!({}))];
    thread::scope(|scope| {
        for caller in &callers {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    assert_eq!(caller.value("tick", json!({ "times": 2, "ms": 10 })), "done");
                }
            });
        }
        folder.write("version", "2");
        let deployed = gateway.try_deploy(folder.path(), &[]);
        let seen = callers.each_ref().map(version);
        is_over.store(true, Ordering::Relaxed);
        deployed.unwrap();
        assert_eq!(seen, ["2", "2"]);
    });

    assert_eq!(listener.event().unwrap()["method"], "notifications/tools/list_changed");
    assert_eq!(version(&session), "2");
    session.tell(json!({ "id": question["id"], "result": { "action": "accept" } }));
    assert_eq!(asking.value()["result"]["action"], "accept");
    session.value("update", json!({ "uri": "file:///docs/a" }));
    while listener.event().unwrap()["method"] != "notifications/resources/updated" {}
    eventually("the old version has stopped", || gateway.instances() == 2);
}

#[test]
fn a_new_version_waits_for_the_old_ones_lock_and_takes_its_room() {
    needs_sandbox!();
    let (gateway, folder) =
        (Setup::args(&["--max-instances", "1"]).start(json!({})), Folder::fake());
    let locking = ["--entry-command", "flock --nonblock /home/mcp/lock node server.js"];
    gateway.deploy(folder.path(), &locking);
    let session = gateway.client("fake", &gateway.key).initialize(json!({ "elicitation": {} }));
    let mut asking = session.call("ask", json!({ "method": "elicitation/create" }));
    let question = asking.event().unwrap();
    folder.write("version", "2");
    gateway.deploy(folder.path(), &locking);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| version(&session));
        eventually("a call would have given up", || {
            gateway.run(&["logs", "fake"]).unwrap().contains("restarts in 4 s")
        });
        session.tell(json!({ "id": question["id"], "result": { "action": "accept" } }));
        assert_eq!(asking.value()["result"]["action"], "accept");
        assert_eq!(waiting.join().unwrap(), "2");
    });
}

#[test]
fn a_subscription_that_waits_for_a_wake_outlasts_a_switch_over() {
    let entry =
        |mark| json!({ "fake": fake(json!({ "env": { "SILENT_MS": 1500, "MARK": mark } })) });
    let gateway = Gateway::start(entry(1));
    gateway.wait_until_idle("fake");
    let session = gateway.operator();
    let mut listener = session.listen();
    let subscribing = session
        .raw(session.framed_request("resources/subscribe", json!({ "uri": "file:///docs/a" })));
    eventually("it wakes", || gateway.instances() == 1);
    gateway.reload(entry(2));
    assert_eq!(subscribing.response().reply()["result"], json!({}));
    session.value("update", json!({ "uri": "file:///docs/a" }));
    while listener.event().unwrap()["method"] != "notifications/resources/updated" {}
}

#[test]
fn rollback_goes_back_through_the_deployments_that_are_kept() {
    needs_sandbox!();
    let (mut gateway, folder) = (Gateway::empty(), Folder::fake());
    for (number, auth) in [("1", "none"), ("2", "none"), ("3", "none"), ("4", "required")] {
        folder.write("version", number);
        gateway.deploy(folder.path(), &["--set", &format!("auth={auth}")]);
    }
    eventually("the oldest is removed", || gateway.artifacts() == 3);
    gateway.json(&["rollback", "fake"]);
    assert_eq!(version(&gateway.operator()), "3");
    assert_eq!(gateway.client("fake", "no key").hello(json!({})).status, 401);
    gateway.restart(Signal::KILL);
    assert_eq!(version(&gateway.operator()), "3");
    gateway.json(&["rollback", "fake"]);
    assert_eq!(version(&gateway.operator()), "2");
    assert_has(gateway.run(&["rollback", "fake"]).unwrap_err(), "no earlier deployment");
    eventually("those that were undone are removed", || gateway.artifacts() == 1);
}

#[test]
fn files_outlast_sleep_and_restart_and_home_outlasts_a_redeploy_for_each_caller() {
    needs_sandbox!();
    let (mut gateway, folder) = (Gateway::empty(), Folder::fake());
    gateway.deploy(folder.path(), &["--set", "idle_seconds=1"]);
    let (ada, bob) = (gateway.create_key(&["ada"]), gateway.create_key(&["bob"]));
    let paths = ["/home/mcp/notes", "/app/notes", "/tmp/notes"];
    let found = |gateway: &Gateway, key| {
        let session = gateway.session("fake", key);
        paths.map(|path| session.value("read", json!({ "path": path }))["ok"] == "Ada's")
    };
    for path in paths {
        assert_eq!(
            gateway.session("fake", &ada).value("write", json!({ "path": path, "text": "Ada's" }))
                ["ok"],
            true
        );
    }
    gateway.wait_until_idle("fake");
    gateway.restart(Signal::TERM);
    assert_eq!((found(&gateway, &ada), found(&gateway, &bob)), ([true; 3], [false; 3]));
    gateway.deploy(folder.path(), &[]);
    assert_eq!((found(&gateway, &ada), found(&gateway, &bob)), ([true, false, false], [false; 3]));
    // The setting has outlasted the redeploy too.
    gateway.wait_until_idle("fake");

    gateway.json(&["remove", "fake"]);
    assert_eq!(gateway.client("fake", &ada).hello(json!({})).status, 404);
    assert_eq!(gateway.artifacts(), 0);
    assert_has(gateway.run(&["remove", "fake"]).unwrap_err(), "no server named");
    gateway.deploy(folder.path(), &[]);
    assert_eq!(found(&gateway, &ada), [false; 3]);
}

#[test]
fn a_source_entry_is_built_once_and_again_when_it_changes() {
    needs_sandbox!();
    let folder = Folder::fake();
    let entry = |args| json!({ "fake": { "source": folder.path(), "args": [args], "env": { "GIVEN": "yes" } } });
    let mut gateway = Gateway::start(entry("one"));
    gateway.wait_until_idle("fake");
    assert_eq!(gateway.operator().about()["env"]["GIVEN"], "yes");
    let first = gateway.status("fake")["deployment"].clone();

    folder.write("version", "2");
    gateway.restart(Signal::TERM);
    assert_eq!(version(&gateway.operator()), "1");
    gateway.reload(entry("two"));
    eventually("it is built again", || version(&gateway.operator()) == "2");
    gateway.json(&["rollback", "fake"]);
    gateway.restart(Signal::TERM);
    gateway.wait_until_idle("fake");
    assert_eq!(gateway.status("fake")["deployment"], first);

    gateway.json(&["deploy", "--name", "fake"]);
    assert_eq!(version(&gateway.operator()), "2");
    assert_has(gateway.try_deploy(folder.path(), &[]).unwrap_err(), "in the configuration");
    assert_has(gateway.run(&["remove", "fake"]).unwrap_err(), "configuration file");
}

#[test]
fn a_signed_push_redeploys_a_git_source() {
    needs_sandbox!();
    let (gateway, folder) = (Gateway::empty(), Folder::fake());
    let commit = folder.commit();
    let deployed = gateway.deploy(&format!("file://{}#main", folder.path()), &[]);
    assert_eq!(deployed["deployment"]["commit"], commit);
    let webhook = gateway.json(&["webhook", "fake"]);
    let (address, path) =
        webhook["url"].as_str().unwrap()["http://".len()..].split_once('/').unwrap();
    let push = |secret: &str, branch: &str| {
        let body =
            json!({ "ref": format!("refs/heads/{branch}"), "after": "1".repeat(40) }).to_string();
        let script = "console.log(crypto.createHmac('sha256', process.argv[1]).update(process.argv[2]).digest('hex'))";
        let signature =
            Command::new("node").args(["-e", script, secret, &body]).output().unwrap().stdout;
        let request = format!(
            "POST /{path} HTTP/1.1\r\nHost: hooks.example.com\r\nX-GitHub-Event: push\r\nContent-Type: application/json\r\n\
             X-Hub-Signature-256: sha256={}\r\nContent-Length: {}\r\n\r\n{body}",
            String::from_utf8(signature).unwrap().trim(),
            body.len()
        );
        Connection::open(address).send(request).response().status
    };
    folder.write("version", "2");
    folder.commit();
    let secret = webhook["secret"].as_str().unwrap();
    assert_eq!([push("a guess", "main"), push(secret, "other")], [401, 200]);
    assert_eq!(version(&gateway.operator()), "1");
    assert_eq!(push(secret, "main"), 202);
    eventually("the push is deployed", || version(&gateway.operator()) == "2");
    assert!(!gateway.operator().about().to_string().contains(secret));
}

#[test]
fn a_build_ends_at_its_limit_or_when_it_is_interrupted() {
    needs_sandbox!();
    let (gateway, folder) = (Gateway::empty(), Folder::fake());
    let slow = ["--build-command", "echo building; sleep 100"];
    let error = gateway
        .try_deploy(folder.path(), &[&slow[..], &["--set", "build_seconds=2"]].concat())
        .unwrap_err();
    assert_has(error, "limit of 2 s");

    let log = gateway.home.path().join("deploy.log");
    let mut command = toolquay(gateway.home.path());
    command.args(["deploy", folder.path(), "--name", "fake"]).args(slow);
    let mut deploy =
        command.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
    eventually("the log streams", || fs::read_to_string(&log).unwrap().contains("| building"));
    for signal in [Signal::HUP, Signal::INT] {
        rustix::process::kill_process(Pid::from_child(&deploy), signal).unwrap();
    }
    assert!(!deploy.wait().unwrap().success());
    assert_has(fs::read_to_string(&log).unwrap(), "cancelled");
    eventually("both builds are removed", || gateway.artifacts() == 0);
}

#[test]
fn without_a_sandbox_nothing_runs_unless_that_is_asked_for() {
    let (gateway, folder) =
        (Setup::refusing(&[Refuse::Namespaces]).start(json!({})), Folder::fake());
    let proof = gateway.home.path().join("bin/ran");
    fs::create_dir(proof.parent().unwrap()).unwrap();
    let build = format!("touch {}", proof.display());
    let error = gateway.try_deploy(folder.path(), &["--build-command", &build]).unwrap_err();
    assert_has(error, "user namespaces");
    assert!(!proof.exists());

    gateway.deploy(folder.path(), &["--build-command", &build, "--sandbox", "process"]);
    assert!(proof.exists());
    // All callers run the same files.
    assert!(
        gateway.operator().value("write", json!({ "path": "version", "text": "" }))["error"]
            .is_string()
    );
}

#[test]
fn outside_bubblewrap_a_deployment_is_read_only() {
    needs_sandbox!();
    let gateway = Gateway::empty();
    gateway.deploy(Folder::fake().path(), &["--sandbox", "process"]);
    assert_eq!(
        gateway.operator().value("write", json!({ "path": "version", "text": "" }))["error"],
        "EROFS"
    );
}

#[test]
fn a_plan_needs_no_gateway_and_bad_requests_say_why() {
    let (gateway, folder) = (Gateway::empty(), Folder::fake());
    let plan =
        gateway.run(&["deploy", folder.path(), "--plan", "--data-dir", "/nonexistent"]).unwrap();
    assert_has(plan, "node server.js");
    for (source, more, cause) in [
        ("npm:--evil", &[][..], "npm"),
        ("oci:image", &[], "oci:"),
        (folder.path(), &["--egress", "everywhere"], "everywhere"),
        (folder.path(), &["--set", "idle_second=1"], "did you mean `idle_seconds`"),
        (folder.path(), &["--sandbox", "process", "--egress", "none"], "bubblewrap"),
        (folder.path(), &["--plan", "--root-directory", "../"], "root"),
        ("/nonexistent", &["--plan"], "/nonexistent"),
    ] {
        assert_has(gateway.try_deploy(source, more).unwrap_err(), cause);
    }
    assert_has(gateway.run(&["deploy", "--name", "fake"]).unwrap_err(), "give a source");
}

#[test]
fn doctor_tries_the_sandbox() {
    needs_sandbox!();
    let report = Gateway::empty().json(&["doctor"]);
    let is_ok = |name| {
        report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .any(|own| own["name"] == name && own["ok"] == true)
    };
    assert!(is_ok("bubblewrap") && is_ok("Node"), "{report}");
}
