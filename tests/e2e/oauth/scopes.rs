//! A token allows what both its scopes and its key allow.

use serde_json::json;

use super::app::{App, scopes_to_ask_for};
use crate::support::{Gateway, Session, assert_has};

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
