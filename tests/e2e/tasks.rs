//! Tasks, between clients and servers of either era.

use serde_json::{Value, json};

use crate::support::{Fixture, Gateway, Session, assert_has, eventually};

fn greeting() -> Value {
    json!({ "name": "slow_greeting", "arguments": {} })
}

fn on_each_server(check: impl Fn(&Gateway)) {
    for (era, front) in
        [("legacy", "stdio"), ("legacy", "http"), ("modern", "stdio"), ("modern", "http")]
    {
        let fixture = Fixture::new(era, front);
        let mut entry = fixture.entry.clone();
        // Callers meet on one instance wherever that still lets the server ask questions.
        if era == "modern" {
            entry["isolation"] = "shared".into();
        }
        check(&Gateway::start(json!({ "fixture": entry })));
    }
}

fn legacy(gateway: &Gateway, name: &str) -> Session {
    gateway
        .client("fixture", &gateway.create_key(&[name]))
        .initialize_as("2025-11-25", json!({ "elicitation": {} }))
}

fn stateless(gateway: &Gateway, name: &str) -> Session {
    let capabilities =
        json!({ "elicitation": {}, "extensions": { "io.modelcontextprotocol/tasks": {} } });
    gateway.client("fixture", &gateway.create_key(&[name])).stateless(capabilities)
}

fn wait_for(client: &Session, task: &Value, status: &str) -> Value {
    eventually(status, || client.result("tasks/get", task.clone())["status"] == status);
    client.result("tasks/get", task.clone())
}

fn name() -> Value {
    json!({ "action": "accept", "content": { "name": "Task" } })
}

#[test]
fn a_legacy_client_follows_its_own_task_and_sees_no_other() {
    on_each_server(|gateway| {
        let (owner, other) = (legacy(gateway, "a"), legacy(gateway, "b"));
        let mut call = greeting();
        call["task"] = json!({});
        let start =
            || json!({ "taskId": owner.result("tools/call", call.clone())["task"]["taskId"] });
        let task = start();
        wait_for(&owner, &task, "input_required");
        for method in ["tasks/get", "tasks/result", "tasks/cancel"] {
            assert_has(other.request(method, task.clone()).error(200), "unknown");
        }
        assert_eq!(
            (owner.list("tasks/list", "taskId").len(), other.list("tasks/list", "taskId").len()),
            (1, 0)
        );

        let mut outcome = owner.request("tasks/result", task.clone());
        let question = outcome.event().unwrap();
        assert_eq!(question["params"]["_meta"]["io.modelcontextprotocol/related-task"], task);
        owner.tell(json!({ "id": question["id"], "result": name() }));
        let result = outcome.reply()["result"].take();
        assert_has(&result, "Hello, Task");
        assert_eq!(result["_meta"]["io.modelcontextprotocol/related-task"], task);
        wait_for(&owner, &task, "completed");
        assert_has(owner.request("tasks/cancel", task).error(200), "already ended");
        assert_eq!(owner.result("tasks/cancel", start())["status"], "cancelled");
    });
}

#[test]
fn a_stateless_client_follows_its_own_task_and_sees_no_other() {
    on_each_server(|gateway| {
        let (owner, other) = (stateless(gateway, "a"), stateless(gateway, "b"));
        let created = owner.result("tools/call", greeting());
        assert_eq!(created["resultType"], "task");
        let mut task = json!({ "taskId": created["taskId"] });
        let key = wait_for(&owner, &task, "input_required")["inputRequests"]
            .as_object()
            .unwrap()
            .keys()
            .next()
            .cloned();
        task["inputResponses"] = json!({ key.unwrap(): name() });
        for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
            assert_has(other.request(method, task.clone()).error(200), "unknown");
        }
        let filter = json!({ "notifications": { "taskIds": [created["taskId"]] } });
        assert_eq!(
            other.request("subscriptions/listen", filter.clone()).event().unwrap()["params"]["notifications"],
            json!({})
        );
        let mut news = owner.request("subscriptions/listen", filter);

        owner.result("tasks/update", task.clone());
        let done = std::iter::from_fn(|| news.event())
            .find(|event| event["params"]["status"] == "completed");
        assert_has(&done.unwrap()["params"]["result"], "Hello, Task");
        let poller = owner
            .clone()
            .stateless(json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } }));
        assert_has(&wait_for(&poller, &task, "completed")["result"], "Hello, Task");
        let unaware = owner.stateless(json!({ "elicitation": {} }));
        assert_eq!(unaware.request("tools/call", greeting()).reply()["error"]["code"], -32021);
    });
}

#[test]
fn a_client_that_knows_no_tasks_gets_a_modern_servers_as_a_plain_call_and_the_reverse() {
    let gateway = Gateway::start(json!({ "fixture": Fixture::new("modern", "stdio").entry }));
    let session = legacy(&gateway, "a");
    let mut call = session.request("tools/call", greeting());
    session.tell(json!({ "id": call.event().unwrap()["id"], "result": name() }));
    assert_has(call.reply(), "Hello, Task");

    let created = session.result(
        "tools/call",
        json!({ "name": "echo", "arguments": { "text": "at once" }, "task": {} }),
    );
    assert_has(
        session.result("tasks/result", json!({ "taskId": created["task"]["taskId"] })),
        "at once",
    );
}
