//! Registration, and the consent page.

use super::*;

#[tokio::test]
async fn a_stranger_stores_nothing_and_learns_of_no_server() {
    let mut rig = Rig::new().await;
    let before = std::fs::read(&rig.file).unwrap();
    rig.client = rig.new_client(json!({ "redirect_uris": [CALLBACK] })).await;
    rig.key = Some(Err("the key is not valid".into()));
    for method in ["GET", "POST"] {
        let real = rig.send(rig.authorization(method, &[])).await.0;
        let absent = [("resource", "https://gw.example/absent/mcp")];
        let absent = rig.send(rig.authorization(method, &absent)).await.0;
        assert_eq!(
            (real.status, real.body),
            (absent.status, absent.body.replace("absent", "notes"))
        );
    }
    rig.allow(&[("resource", ""), ("server", "absent")]).await.says(400, "The key is not valid.");
    assert_eq!(std::fs::read(&rig.file).unwrap(), before);
}

#[tokio::test]
async fn only_safe_redirects_are_registered() {
    let rig = Rig::new().await;
    let unsafe_uris = [
        "javascript:alert(1)",
        "JavaScript://a.example/%0aalert(1)",
        "data:text/html,x",
        "file:///x",
        "ms-msdt:x",
        "http://app.example/",
        "http://localhost.app.example/",
        "http://127.0.0.1:1@app.example/",
        "https://good.example@app.example/",
        "https://app.example/#x",
        "https://app.example/\r\nx: y",
        "/back",
    ];
    for uri in unsafe_uris {
        rig.register(json!({ "redirect_uris": [uri] })).await.says(400, "invalid_redirect_uri");
    }
    let safe = ["https://app.example/a?b", "http://[::1]", "com.example.app:/a", "cursor://a.b/c"];
    let mixed = json!({ "redirect_uris": ([&unsafe_uris[..], &safe].concat()) });
    assert_eq!(rig.register(mixed).await.json()["redirect_uris"], json!(safe));

    for metadata in [
        json!("x"),
        json!({ "redirect_uris": CALLBACK }),
        json!({ "redirect_uris": vec![CALLBACK; 100] }),
        json!({ "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "private_key_jwt" }),
    ] {
        rig.register(metadata).await.says(400, "invalid_client_metadata");
    }
}

#[tokio::test]
async fn a_bad_client_or_redirect_gets_a_page_and_no_redirect() {
    let mut rig = Rig::new().await;
    rig.client =
        rig.new_client(json!({ "redirect_uris": [CALLBACK, "https://app.example/a"] })).await;
    for uri in [
        "https://app.example/a/",
        "https://app.example/a?b",
        "https://app.example/b/../a",
        "https://app.example:444/a",
        "https://APP.example/a",
        "http://127.0.0.1:4000/other",
        "http://127.0.0.1:99999/back",
        "http://127.0.0.1:1@app.example/back",
        "http://localhost:4000/back",
    ] {
        rig.allow(&[("redirect_uri", uri)]).await.says(400, "not one that the client registered");
    }
    rig.allow(&[("redirect_uri", "")]).await.says(400, "is missing");
    let forged = Seal::new(&[8; 16])
        .wrap("tqi1_", &rig.server.seal.content("tqi1_", rig.client.as_bytes()).unwrap());
    rig.allow(&[("client_id", &forged)]).await.says(400, "not registered here");
    let mut twice = rig.authorization("POST", &[]);
    twice.body += "&redirect_uri=https://app.example/a";
    rig.send(twice).await.says(400, "given twice");

    for uri in ["https://app.example/a", "http://127.0.0.1:5/back", "http://127.0.0.1/back"] {
        let answer = rig.allow(&[("redirect_uri", uri)]).await;
        assert!(answer.header("location").unwrap().starts_with(&format!("{uri}?code=")));
    }
}

#[tokio::test]
async fn the_client_hears_of_other_mistakes_but_no_site_is_visited_unasked() {
    let mut rig = Rig::new().await;
    rig.client =
        rig.new_client(json!({ "redirect_uris": [CALLBACK, "https://app.example/"] })).await;
    for (change, error) in [
        (("response_type", "token"), "unsupported_response_type"),
        (("code_challenge", ""), "invalid_request"),
        (("code_challenge", "short"), "invalid_request"),
        (("code_challenge_method", ""), "invalid_request"),
        (("code_challenge_method", "plain"), "invalid_request"),
        (("resource", "https://other.example/notes/mcp"), "invalid_target"),
        (("scope", &format!("tools:call:{}", "a".repeat(1024))), "invalid_scope"),
    ] {
        let answer = rig.allow(&[change]).await;
        let returned = ["error", "state", "iss", "code"].map(|name| answer.returned(name));
        assert_eq!(
            returned.each_ref().map(Option::as_deref),
            [Some(error), Some("a&b c"), Some(ORIGIN), None]
        );
        let answer = rig.show(&[change, ("redirect_uri", "https://app.example/")]).await;
        answer.says(400, &format!("href=\"https://app.example/?error={error}&amp;"));
    }
}

#[tokio::test]
async fn only_a_post_with_a_fit_key_allows() {
    let mut rig = Rig::new().await;
    rig.show(&[]).await.says(200, "Let this client use notes?");
    let denied = rig.allow(&[("deny", "1")]).await;
    assert_eq!(
        (denied.returned("error"), denied.returned("code")),
        (Some("access_denied".into()), None)
    );

    rig.use_key("mail", |key| key.servers = vec!["mail".parse().unwrap()]).await;
    rig.allow(&[]).await.says(400, "This key cannot use <code>notes</code>.");
    rig.use_key("prompts", |key| key.grant.0 = vec!["prompts:*".parse().unwrap()]).await;
    rig.allow(&[("scope", "tools:call")]).await.says(400, "allows nothing");
    rig.use_key("old", |key| key.expires = Some(SystemTime::UNIX_EPOCH)).await;
    rig.allow(&[]).await.says(400, "expired or been revoked");
    rig.key = None;
    let again = rig.allow(&[]).await;
    again.says(400, "Enter your key.");
    again.says(400, r#"name="state" value="a&amp;b c""#);
}

#[tokio::test]
async fn without_a_resource_the_host_the_person_or_the_key_names_the_server() {
    let mut rig = Rig::new().await;
    let none = ("resource", "");
    rig.show(&[none]).await.says(200, r#"name="server""#);
    rig.allow(&[none]).await.says(400, "so name one");
    assert_eq!(rig.opened(&rig.connect(&[none, ("server", "Mail")]).await).server.as_str(), "mail");
    assert_eq!(rig.opened(&rig.connect(&[("server", "mail")]).await).server.as_str(), "notes");

    let origin = "https://mail.gw.example".into();
    let on_its_host =
        WebRequest { origin, site: "mail".parse().ok(), ..rig.authorization("GET", &[none]) };
    rig.send(on_its_host).await.says(200, "Let this client use mail?");

    rig.use_key("mail", |key| key.servers = vec!["mail".parse().unwrap()]).await;
    assert_eq!(rig.opened(&rig.connect(&[none]).await).server.as_str(), "mail");
}

#[tokio::test]
async fn what_a_client_says_stays_text() {
    let mut rig = Rig::new().await;
    let name = format!("<img src=x>\u{202e}\u{200b}\0\r\n\"{}", "W".repeat(5000));
    let uri = "https://xn--pple-43d.example/'><img>";
    rig.client = rig.new_client(json!({ "client_name": name, "redirect_uris": [uri] })).await;
    rig.key = Some(Err("<img>".into()));
    let hostile = [
        ("redirect_uri", uri),
        ("state", "\"><img>"),
        ("scope", "tools:call:<img>"),
        ("resource", ""),
        ("server", "\"><img>"),
    ];
    let page = rig.allow(&hostile).await;
    assert!(!page.0.body.contains("<img"));
    page.says(400, &format!("<bdi>&lt;img src=x&gt; &quot;{}</bdi>", "W".repeat(67)));
    page.says(400, "Unverified");
    page.says(400, "<strong>xn--pple-43d.example</strong>");
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
}
