//! Codes, refresh tokens and revocation.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use toolquay_oauth::AccessToken;

use super::*;
use crate::oauth::authorize::MAX_FAMILIES;
use crate::oauth::token::MAX_IN_USE;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_consent_yields_tokens_for_that_key_and_server() {
    let rig = Rig::new().await;
    let allowed = rig.allow(&[("scope", "offline_access tools:call:add")]).await;
    assert_eq!(allowed.0.status, 303);
    assert_eq!(["state", "iss"].map(|name| allowed.returned(name).unwrap()), ["a&b c", ORIGIN]);
    let code = allowed.returned("code").unwrap();
    let tokens = rig.redeem(&code, &[("redirect_uri", CALLBACK), ("resource", NOTES)]).await;
    assert_eq!(tokens.json()["expires_in"], 900);
    assert_eq!(tokens.text("scope"), "tools:call:add");
    let token = rig.opened(&tokens);
    assert_eq!(Some(Ok(token.key)), rig.key);
    assert_eq!((token.server.as_str(), token.expires), ("notes", rig.now + 15 * MINUTE));
    assert_eq!(scopes::spell(&token.scopes), "tools:call:add");
    assert_eq!(rig.opened(&rig.connect(&[("scope", "openid")]).await).scopes, scopes::usual());

    let file = |end| std::fs::read(format!("{}{end}", rig.file.display())).unwrap();
    let stored = String::from_utf8_lossy(&[file(""), file("-wal")].concat()).into_owned();
    let refresh = tokens.text("refresh_token");
    assert!(stored.contains(&ticket::digest(&refresh)));
    assert!(!stored.contains(&refresh) && !stored.contains(&code));
}

#[tokio::test]
async fn a_code_is_no_use_to_anyone_else() {
    let rig = Rig::new().await;
    let other = rig.new_client(json!({ "redirect_uris": [CALLBACK] })).await;
    let code = rig.code(&[]).await;
    let wrong = [
        (("code_verifier", CHALLENGE), "does not match"),
        (("code_verifier", "short"), "43 to 128"),
        (("code_verifier", ""), "is missing"),
        (("client_id", &other), "another client"),
        (("redirect_uri", "http://127.0.0.1:4001/back"), "not the one"),
        (("grant_type", "password"), "unsupported_grant_type"),
    ];
    for (change, cause) in wrong {
        rig.redeem(&code, &[change]).await.says(400, cause);
    }
    rig.redeem(&code, &[("resource", "https://gw.example/mail/mcp")])
        .await
        .says(400, "invalid_target");
    let as_refresh = [("grant_type", "refresh_token"), ("refresh_token", &code)];
    rig.redeem(&code, &as_refresh).await.says(400, "unknown");

    // Nor can they spoil it, before or after its use.
    let tokens = rig.redeem(&code, &[]).await;
    for (change, cause) in wrong {
        rig.redeem(&code, &[change]).await.says(400, cause);
    }
    rig.refresh(&tokens, &[]).await.says(200, "access_token");
}

#[tokio::test]
async fn a_code_lasts_a_minute_and_its_replay_revokes_what_it_gave() {
    let mut rig = Rig::new().await;
    let (code, late) = (rig.code(&[]).await, rig.code(&[]).await);
    rig.now += Duration::from_secs(59);
    let tokens = rig.redeem(&code, &[]).await;
    rig.now += Duration::from_secs(1);
    rig.redeem(&late, &[]).await.says(400, "expired");

    rig.redeem(&code, &[]).await.says(400, "already used");
    let AccessToken { family, expires, .. } = rig.opened(&tokens);
    assert_eq!(rig.revoked(), [(family, expires)]);
    rig.refresh(&tokens, &[]).await.says(400, "invalid_grant");
}

#[tokio::test]
async fn a_reused_refresh_token_revokes_its_family_even_across_a_restart() {
    let mut rig = Rig::new().await;
    let (first, bystander) = (rig.connect(&[]).await, rig.connect(&[]).await);
    rig.now += MINUTE;
    let second = rig.refresh(&first, &[]).await;
    rig.server =
        Rig::start(&rig.file, Options { token_lifetime: MINUTE, ..Options::default() }).await;
    let third = rig.refresh(&second, &[]).await;
    assert_eq!(third.json()["expires_in"], 60);

    rig.refresh(&first, &[]).await.says(400, "already used");
    // The second access token outlives the third.
    let AccessToken { family, expires, .. } = rig.opened(&second);
    assert_eq!(rig.revoked(), [(family, expires)]);
    rig.server = Rig::start(&rig.file, Options::default()).await;
    assert_eq!(rig.server.revoked_families().await.unwrap(), [(family, expires)]);
    assert_eq!(rig.server.families.revoked(expires).await.unwrap(), []);
    rig.refresh(&third, &[]).await.says(400, "invalid_grant");
    rig.refresh(&bystander, &[]).await.says(200, "access_token");
}

#[tokio::test]
async fn of_two_racing_refreshes_one_wins_and_is_revoked() {
    let rig = Rig::new().await;
    let tokens = rig.connect(&[]).await;
    let (one, other) = tokio::join!(rig.refresh(&tokens, &[]), rig.refresh(&tokens, &[]));
    let (won, lost) = if one.0.status == 200 { (one, other) } else { (other, one) };
    lost.says(400, "already used");
    assert_eq!(rig.revoked()[0].0, rig.opened(&won).family);
}

#[tokio::test]
async fn a_refresh_past_its_deadline_counts_neither_before_nor_after_its_retry() {
    let rig = Rig::new().await;
    let tokens = rig.connect(&[]).await;
    let token = tokens.text("refresh_token");
    let form =
        [("grant_type", "refresh_token"), ("refresh_token", &token), ("client_id", &rig.client)];
    let send = |deadline| {
        rig.send(WebRequest {
            deadline: Some(deadline),
            ..rig.request("POST", paths::TOKEN, &form)
        })
    };
    let (past, future) = (rig.now - MINUTE, rig.now + 60 * MINUTE);
    send(past).await.says(503, "temporarily_unavailable");
    send(future).await.says(200, "access_token");
    send(past).await.says(503, "temporarily_unavailable");
    assert_eq!(rig.revoked(), []);
    send(future).await.says(400, "already used");
    assert_eq!(rig.revoked().len(), 1);
}

#[tokio::test]
async fn a_refresh_can_narrow_but_not_widen() {
    let rig = Rig::new().await;
    let tokens = rig.connect(&[("scope", "tools:call")]).await;
    rig.refresh(&tokens, &[("scope", "prompts:get")]).await.says(400, "invalid_scope");
    let narrow = rig.refresh(&tokens, &[("scope", "tools:call:a")]).await;
    assert_eq!(scopes::spell(&rig.opened(&narrow).scopes), "tools:call:a");
    assert_eq!(rig.refresh(&narrow, &[]).await.text("scope"), "tools:call");
}

#[tokio::test]
async fn tokens_end_with_their_key_or_after_a_month_unused() {
    let mut rig = Rig::new().await;
    let idle = rig.connect(&[]).await;
    let end = rig.now + MINUTE;
    rig.use_key("brief", |key| key.expires = Some(end)).await;
    let brief = rig.connect(&[]).await;
    assert_eq!(rig.opened(&brief).expires, end);
    rig.use_key("lost", |_| {}).await;
    let lost = rig.connect(&[]).await;
    rig.server.gateway.store.revoke_key(rig.key.clone().unwrap().unwrap()).await.unwrap();

    rig.now = end;
    rig.refresh(&brief, &[]).await.says(400, "expired or been revoked");
    rig.refresh(&lost, &[]).await.says(400, "expired or been revoked");
    rig.use_key("next", |_| {}).await;
    rig.code(&[]).await;
    assert!(rig.server.families.find(rig.opened(&lost).family, end).await.unwrap().is_none());

    rig.now += Duration::from_hours(30 * 24);
    rig.refresh(&idle, &[]).await.says(400, "unknown or has expired");
}

#[tokio::test]
async fn a_client_revokes_its_own_tokens_by_either_kind() {
    let rig = Rig::new().await;
    let other = rig.new_client(json!({ "redirect_uris": [CALLBACK] })).await;
    rig.post(paths::REVOKE, &[("token", "nonsense")], &[]).await.says(200, "");
    for (count, kind) in ["access_token", "refresh_token"].into_iter().enumerate() {
        let tokens = rig.connect(&[]).await;
        let (token, family) = (tokens.text(kind), rig.opened(&tokens).family);
        let form = [("token", token.as_str())];
        rig.post(paths::REVOKE, &form, &[("client_id", &other)]).await.says(400, "another client");
        assert_eq!(rig.server.revoked_families().await.unwrap().len(), count);
        rig.post(paths::REVOKE, &form, &[]).await.says(200, "");
        assert_eq!(rig.revoked().last().unwrap().0, family);
        rig.refresh(&tokens, &[]).await.says(400, "invalid_grant");
        rig.post(paths::REVOKE, &form, &[]).await.says(200, "");
        assert_eq!(rig.revoked().len(), count + 1);
    }
}

#[tokio::test]
async fn a_failure_of_the_gateway_can_be_retried() {
    let rig = Rig::new().await;
    let set_down = |is_down| rig.server.gateway.is_down.store(is_down, Ordering::Relaxed);
    let tokens = rig.connect(&[]).await;
    set_down(true);
    rig.refresh(&tokens, &[]).await.says(503, "temporarily_unavailable");
    set_down(false);
    rig.refresh(&tokens, &[]).await.says(200, "access_token");
}

#[tokio::test]
async fn a_client_that_asked_for_a_secret_must_show_it() {
    let mut rig = Rig::new().await;
    let metadata =
        json!({ "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "client_secret_post" });
    let (own, twin) = (rig.register(metadata.clone()).await, rig.register(metadata).await);
    rig.client = own.text("client_id");
    let (code, secret) = (rig.code(&[]).await, own.text("client_secret"));
    for wrong in ["", &twin.text("client_secret")] {
        rig.redeem(&code, &[("client_secret", wrong)]).await.says(401, "invalid_client");
    }
    let token = rig.redeem(&code, &[("client_secret", &secret)]).await.text("refresh_token");

    let form = [("grant_type", "refresh_token"), ("refresh_token", &token)];
    for (secret, status) in [("wrong", 401), (&secret.replace('_', "%5F"), 200)] {
        let authorization =
            Some(format!("Basic {}", STANDARD.encode(format!("{}:{secret}", rig.client))));
        let request = WebRequest { authorization, ..rig.request("POST", paths::TOKEN, &form) };
        rig.send(request).await.says(status, "");
    }
}

#[tokio::test]
async fn a_key_has_only_so_many_families_and_takes_no_room_from_another() {
    let mut rig = Rig::new().await;
    let bystander = rig.connect(&[]).await;
    rig.use_key("busy", |_| {}).await;
    let (kept, stale) = (rig.connect(&[]).await, rig.connect(&[]).await);
    rig.now += MINUTE;
    rig.refresh(&kept, &[]).await.says(200, "");
    for _ in 2..=MAX_IN_USE {
        assert_eq!(rig.revoked(), []);
        rig.connect(&[]).await.says(200, "");
    }
    let AccessToken { family, expires, .. } = rig.opened(&stale);
    assert_eq!(rig.revoked(), [(family, expires)]);

    for _ in MAX_IN_USE + 1..MAX_FAMILIES as usize {
        rig.code(&[]).await;
    }
    rig.allow(&[]).await.says(503, "too often");
    rig.now += MINUTE;
    rig.code(&[]).await;
    rig.refresh(&bystander, &[]).await.says(200, "");
}
