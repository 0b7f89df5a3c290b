//! Client metadata documents, and issuers' keys.

use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use toolquay_config::TokenIssuer;

use super::mock::Site;
use super::*;

const OK: &str = "200 OK";
const KEYS: &str = r#"{ "keys": [{ "kty": "OKP", "crv": "Ed25519",
    "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo" }] }"#;

/// It trusts the site's certificate, and is told to use the site as a proxy.
async fn rig_for(site: &Site, allowed: &[SocketAddr]) -> Rig {
    let (roots, proxy) =
        (site.roots.path().display().to_string(), format!("http://{}", site.address));
    let variables = move |name: &str| match name {
        "SSL_CERT_FILE" => Some(roots.clone()),
        "https_proxy" => Some(proxy.clone()),
        _ => None,
    };
    let ranges = Egress::parse(&allowed.iter().map(SocketAddr::to_string).collect::<Vec<_>>());
    let mut rig = Rig::new().await;
    rig.server.documents = Documents::new(ranges.unwrap(), Arc::new(variables));
    rig
}

fn publish(site: &Site, path: &str, changes: &Value) -> String {
    let id = format!("{}{path}", site.url);
    let mut document =
        json!({ "client_id": id, "client_name": "Editor", "redirect_uris": [CALLBACK] });
    document.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    site.put(path, OK, &document.to_string())
}

#[tokio::test]
async fn a_client_with_a_document_needs_no_registration() {
    let site = Site::start("https");
    let mut rig = rig_for(&site, &[site.address]).await;
    rig.client = publish(&site, "/client.json", &json!({}));
    rig.show(&[]).await.says(200, &format!("As named by <strong>{}</strong>", site.address));
    rig.show(&[("redirect_uri", "https://app.example/")]).await.says(400, "not one that");
    rig.refresh(&rig.connect(&[]).await, &[]).await.says(200, "access_token");
    assert_eq!(site.connections(), 1);

    publish(&site, "/client.json", &json!({ "client_name": "Renamed" }));
    rig.now += Duration::from_mins(5);
    rig.show(&[]).await.says(200, "Renamed");
}

#[tokio::test]
async fn a_private_address_is_never_connected_to() {
    let (site, allowed) = (Site::start("https"), Site::start("https"));
    let rig = rig_for(&site, &[allowed.address]).await;
    publish(&site, "/client.json", &json!({}));
    for (host, cause) in [
        ("127.0.0.1", "no public address"),
        ("localhost", "no public address"),
        ("[::ffff:7f00:1]", "no public address"),
        ("2130706433", "normal form"),
        ("127.1", "normal form"),
    ] {
        let id = format!("https://{host}:{}/client.json", site.address.port());
        rig.show(&[("client_id", &id)]).await.says(400, cause);
    }
    assert_eq!(site.connections(), 0);
}

#[tokio::test]
async fn a_document_must_be_what_and_where_it_claims() {
    let site = Site::start("https");
    let rig = rig_for(&site, &[site.address]).await;
    let good = publish(&site, "/good", &json!({}));
    for id in [
        good.replace("https", "http"),
        good.replace("/good", "/"),
        good.replace("/good", "/a/../good"),
        good.replace("://", "://me@"),
        format!("{good}#a"),
    ] {
        rig.show(&[("client_id", &id)]).await.says(400, "must be https");
    }
    assert_eq!(site.connections(), 0);

    let secret = json!({ "token_endpoint_auth_method": "client_secret_basic" });
    for (id, cause) in [
        (site.put("/moved", &format!("302 Found\r\nlocation: {good}"), ""), "answered 302"),
        (site.put("/page", OK, "<html>"), "malformed"),
        (publish(&site, "/copy", &json!({ "client_id": good })), "is not its URL"),
        (publish(&site, "/large", &json!({ "a": "a".repeat(16 << 10) })), "larger than"),
        (
            publish(&site, "/script", &json!({ "redirect_uris": ["javascript:a"] })),
            "none that is usable",
        ),
        (publish(&site, "/secret", &secret), "authentication method"),
    ] {
        rig.show(&[("client_id", &id)]).await.says(400, cause);
    }
    assert_eq!(site.connections(), 6);

    let impostor = Site::start("https");
    let rig = rig_for(&site, &[impostor.address]).await;
    rig.show(&[("client_id", &publish(&impostor, "/a", &json!({})))])
        .await
        .says(400, "certificate");
}

#[tokio::test]
async fn a_silent_host_holds_few_fetches_and_not_for_long() {
    let (site, silent) = (Site::start("https"), TcpListener::bind("127.0.0.1:0").unwrap());
    let silent = silent.local_addr().unwrap();
    let rig = rig_for(&site, &[site.address, silent]).await;
    let id = format!("https://{silent}/client.json");
    let ask = |(asker, host): (u8, u16)| {
        let address = match asker {
            1 | 2 => Ipv4Addr::new(127, 0, 0, asker).into(),
            _ => Ipv6Addr::new(0x2001, 0xdb8, 0, asker.into(), 0, 0, 0, host).into(),
        };
        rig.send(WebRequest { address, ..rig.authorization("GET", &[("client_id", &id)]) })
    };
    let askers =
        [1, 2, 3, 4, 5].into_iter().flat_map(|asker| (0..5).map(move |host| (asker, host)));
    let answers = futures_util::future::join_all(askers.map(ask)).await;
    for (at, answer) in answers.iter().enumerate() {
        match (at / 5, at % 5) {
            (4, _) | (_, 4) => answer.says(503, "Too many"),
            _ => answer.says(400, "timeout"),
        }
    }
    rig.show(&[("client_id", &publish(&site, "/a", &json!({})))]).await.says(200, "Editor");
}

#[tokio::test]
async fn an_issuers_keys_are_found_by_either_discovery_or_by_their_url() {
    let site = Site::start("http");
    let keys = site.put("/keys", OK, KEYS);
    for (path, discovery) in [
        ("/", "/.well-known/openid-configuration"),
        ("/realms/a", "/realms/a/.well-known/openid-configuration"),
        ("/b", "/.well-known/oauth-authorization-server/b"),
    ] {
        let issuer = TokenIssuer::new(format!("{}{path}", site.url));
        site.put(discovery, OK, &json!({ "issuer": issuer.url, "jwks_uri": keys }).to_string());
        assert_eq!(fetch_signing_keys(&issuer).await.as_deref(), Ok(KEYS), "{path}");
    }
    let issuer = TokenIssuer::new(format!("{}/undiscovered", site.url));
    assert!(fetch_signing_keys(&issuer).await.unwrap_err().contains("give `jwks_url`"));
    let issuer = TokenIssuer { jwks_url: keys.parse().ok(), ..issuer };
    assert_eq!(fetch_signing_keys(&issuer).await.as_deref(), Ok(KEYS));
}

#[tokio::test]
async fn an_issuer_that_is_not_what_it_should_be_is_explained() {
    let site = Site::start("http");
    let own = site.url.as_str();
    for (issuer, keys, cause) in [
        (&*format!("{own}/"), site.put("/keys", OK, KEYS), "its issuer is"),
        (own, "file:///keys".into(), "`jwks_uri` must be https"),
        (own, site.put("/none", OK, r#"{ "keys": [] }"#), "has no RSA"),
        (own, site.put("/large", OK, &" ".repeat(1 << 20)), "larger than"),
        (own, site.put("/moved", "302 Found\r\nlocation: /keys", ""), "answered 302"),
    ] {
        let document = json!({ "issuer": issuer, "jwks_uri": keys });
        site.put("/.well-known/openid-configuration", OK, &document.to_string());
        let error = fetch_signing_keys(&TokenIssuer::new(own.into())).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
