//! A token allows what both its scopes and its key allow.

use serde_json::json;

use super::app::{App, scopes_to_ask_for};
use crate::support::{Fixture, Gateway, Session, assert_has};

const ECHO: [(&str, &str); 1] = [("scope", "tools:call:echo")];

#[test]
fn a_challenge_names_the_scopes_with_which_the_call_succeeds() {
    let gateway = Gateway::with_fake(json!({}));
    let app = App::register(&gateway.address);
    let session = app.session(&app.tokens(&gateway.key, &ECHO));
    let scope = scopes_to_ask_for(session.call("secret", json!({})));
    assert_eq!(scope, "tools:call:echo tools:call:secret");
    let modern = session.clone().stateless(json!({}));
    assert_eq!(scopes_to_ask_for(modern.call("secret", json!({}))), scope);
    assert_has(scopes_to_ask_for(session.request("prompts/list", json!({}))), "prompts:list");
    assert_eq!(gateway.operator().count("secret"), 0);

    let wider = Session { key: app.tokens(&gateway.key, &[("scope", &scope)]).access, ..session };
    assert_eq!(wider.value("secret", json!({})), "secret");
}

#[test]
fn a_token_gets_no_more_than_its_key_and_is_not_sent_to_ask_again() {
    let gateway = Gateway::with_fake(json!({}));
    let app = App::register(&gateway.address);
    let key = gateway.create_key(&["limited", "--scope", "tools:call:echo"]);
    let session = app.session(&app.tokens(&key, &[]));
    session.assert_works();
    assert_eq!(session.list("tools/list", "name"), ["echo"]);
    let denial = session.call("secret", json!({})).error(200);
    assert_has(denial, "the key lacks the scope `tools:call:secret`");
    assert_has(session.request("prompts/list", json!({})).error(200), "the key lacks");
}

#[test]
fn lists_follow_the_token_of_each_request_even_in_one_session() {
    let gateway = Gateway::with_fake(json!({}));
    let app = App::register(&gateway.address);
    let tokens = ["echo", "secret"].map(|tool| {
        (tool, app.tokens(&gateway.key, &[("scope", &format!("tools:call:{tool}"))]).access)
    });
    for whole in [gateway.operator(), gateway.operator().stateless(json!({}))] {
        for (tool, token) in &tokens {
            let narrow = Session { key: token.clone(), ..whole.clone() };
            assert_eq!(narrow.list("tools/list", "name"), [*tool]);
            assert!(whole.list("tools/list", "name").contains(&"about".into()));
        }
    }
}

#[test]
fn a_token_reaches_only_the_tasks_of_tools_that_it_may_call() {
    for era in ["legacy", "modern"] {
        let fixture = Fixture::new(era, "stdio");
        let gateway = Gateway::start(json!({ "fake": fixture.entry }));
        let app = App::register(&gateway.address);
        let token = |scope| app.tokens(&gateway.key, &[("scope", scope)]).access;
        let (narrow, fit) = (token("tools:call:echo"), token("tools:call:slow_*"));
        let can =
            json!({ "elicitation": {}, "extensions": { "io.modelcontextprotocol/tasks": {} } });
        let legacy = |key: &str| {
            gateway.client("fake", key).initialize_as("2025-11-25", json!({ "elicitation": {} }))
        };
        let modern = |key: &str| gateway.client("fake", key).stateless(can.clone());

        let owner = legacy(&gateway.key);
        let mut stream = Session { key: narrow.clone(), ..owner.clone() }.listen();
        let call = json!({ "name": "slow_greeting", "arguments": {}, "task": {} });
        let task = json!({ "taskId": owner.result("tools/call", call)["task"]["taskId"] });
        let (outsider, insider) = (legacy(&narrow), legacy(&fit));
        for method in ["tasks/get", "tasks/result", "tasks/cancel"] {
            assert_has(outsider.request(method, task.clone()).error(200), "unknown");
        }
        assert_eq!(outsider.list("tasks/list", "taskId").len(), 0);
        assert_eq!(insider.list("tasks/list", "taskId").len(), 1);
        assert_eq!(insider.result("tasks/cancel", task)["status"], "cancelled");
        owner.end();
        assert_eq!(stream.event(), None);

        let call = json!({ "name": "slow_greeting", "arguments": {} });
        let (same_tool, whole) =
            (token("tools:call:slow_greeting"), app.tokens(&gateway.key, &[]).access);
        for (starter, reader) in [(&fit, &same_tool), (&gateway.key, &whole)] {
            let task =
                json!({ "taskId": modern(starter).result("tools/call", call.clone())["taskId"] });
            assert_has(modern(&narrow).request("tasks/get", task.clone()).error(200), "unknown");
            modern(reader).result("tasks/cancel", task);
        }
    }
}

#[test]
fn a_log_message_about_no_call_passes_a_narrow_token_by() {
    let gateway = Gateway::with_fake(json!({}));
    let app = App::register(&gateway.address);
    let [narrow, whole] = [&ECHO[..], &[]].map(|scope| app.tokens(&gateway.key, scope));
    // What counts is the token that opens the stream.
    let narrow = Session { key: narrow.access, ..gateway.operator() };
    let (mut unheard, mut heard) = (narrow.listen(), app.session(&whole).listen());
    gateway
        .operator()
        .value("log", json!({ "level": "error", "data": "late", "afterReply": true }));
    assert_eq!(heard.event().unwrap()["method"], "notifications/message");
    narrow.end();
    assert_eq!(unheard.event(), None);
}
