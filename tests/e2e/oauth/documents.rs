//! Clients whose id is the URL of their metadata, which a mock publishes on loopback.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use super::app::{App, REDIRECT};
use crate::support::{Gateway, Remote, Setup, assert_has, fake, peer};
use crate::tls::authority::{Authority, Issued};

#[test]
fn a_document_on_a_private_address_is_not_even_connected_to() {
    let mock = TcpListener::bind("127.0.0.1:0").unwrap();
    mock.set_nonblocking(true).unwrap();
    let gateway = Gateway::with_fake(json!({}));
    let id = format!("https://{}/client.json", mock.local_addr().unwrap());
    let app = App { address: gateway.address.clone(), id };
    for refusal in [app.page(), app.consent(&gateway.key, &[])] {
        assert_has(refusal.body, "no public address");
    }
    assert_eq!(mock.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_document_in_an_allowed_range_stands_for_a_registration() {
    let authority = Authority::new();
    let Issued { chain, key, .. } = authority.issue("mock", &["127.0.0.1"]);
    let script = peer("oauth/mock-publisher.js");
    let mock = Remote::start(Command::new("node").args([script, chain, key]).arg(REDIRECT));
    let mut setup = Setup::args(&["--allow-client-documents", "127.0.0.1/32"]);
    setup.env.push(("SSL_CERT_FILE", authority.file().display().to_string().leak()));
    let gateway = setup.start(json!({ "fake": fake(json!({})) }));

    let app = App { address: gateway.address.clone(), id: mock.url.clone() };
    assert_has(app.page().body, "Published client");
    app.session(&app.tokens(&gateway.key, &[])).assert_works();
    let elsewhere = [("redirect_uri", "https://other.test/callback")];
    assert_eq!(app.consent(&gateway.key, &elsewhere).status, 400);
}
