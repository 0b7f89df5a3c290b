//! The server as clients and people meet it, over a real store and a made-up gateway.

mod consent;
mod fetching;
mod mock;
mod tokens;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use tempfile::TempDir;
use toolquay_config::Secret;
use url::{Url, form_urlencoded};

use super::*;
use crate::lock;
use crate::store::StoredKey;

const ORIGIN: &str = "https://gw.example";
const NOTES: &str = "https://gw.example/notes/mcp";
const CALLBACK: &str = "http://127.0.0.1:4000/back";

/// From RFC 7636, appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// It has the servers `notes` and `mail`.
struct FakeGateway {
    store: Store,
    revoked: Mutex<Vec<(u64, SystemTime)>>,
    is_down: AtomicBool,
}

impl FakeGateway {
    fn check(&self) -> Result<(), Error> {
        if self.is_down.load(Ordering::Relaxed) { Err(Error::DataPlaneGone) } else { Ok(()) }
    }
}

impl Gateway for FakeGateway {
    async fn key(&self, id: KeyId) -> Result<Option<Key>, Error> {
        self.check()?;
        let keys = self.store.keys(None, 100).await?.into_iter();
        Ok(keys.filter(|stored| !stored.revoked).map(|stored| stored.key).find(|key| key.id == id))
    }

    async fn admits(&self, key: &Key, server: &ServerName) -> Result<(), String> {
        let is_open = ["notes", "mail"].contains(&server.as_str()) && key.covers(server);
        if is_open { Ok(()) } else { Err(format!("this key cannot use `{server}`")) }
    }

    async fn revoke_family(&self, family: u64, until: SystemTime) {
        lock(&self.revoked).push((family, until));
    }
}

struct Rig {
    server: AuthorizationServer<FakeGateway>,
    file: PathBuf,
    _folder: TempDir,
    now: SystemTime,
    /// The client that is acting, and the key that its person gives.
    client: String,
    key: Option<Result<KeyId, String>>,
}

impl Rig {
    async fn new() -> Self {
        // In memory, where the store's syncs cost nothing.
        let _folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let file = _folder.path().join("store");
        std::fs::write(&file, "").unwrap();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(now);
        let server = Self::start(&file, Options::default()).await;
        let mut rig = Self { server, file, _folder, now, client: String::new(), key: None };
        rig.client = rig.new_client(json!({ "redirect_uris": [CALLBACK] })).await;
        rig.use_key("ada", |_| {}).await;
        rig
    }

    async fn start(file: &Path, options: Options) -> AuthorizationServer<FakeGateway> {
        let open = async || Store::open(file, &Secret::generate()).await.unwrap();
        let gateway =
            FakeGateway { store: open().await, revoked: Mutex::default(), is_down: false.into() };
        AuthorizationServer::new(&open().await, Seal::new(&[7; 16]), gateway, options)
    }

    async fn use_key(&mut self, name: &str, shape: impl FnOnce(&mut Key)) {
        let mut key = Key::for_operator(&Secret::generate());
        shape(&mut key);
        self.key = Some(Ok(key.id));
        let stored = StoredKey { name: name.into(), key, created: self.now, revoked: false };
        self.server.gateway.store.insert_keys(&[(stored, Default::default())]).await.unwrap();
    }

    /// A pair replaces an earlier one of its name.
    fn request(&self, method: &str, path: &str, pairs: Pairs) -> WebRequest {
        let pairs: std::collections::BTreeMap<_, _> = pairs.iter().copied().collect();
        let text = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let (query, body) =
            if method == "POST" { (String::new(), text) } else { (text, String::new()) };
        WebRequest {
            method: method.into(),
            origin: ORIGIN.into(),
            site: None,
            path: path.into(),
            query,
            content_type: Some("application/x-www-form-urlencoded;charset=UTF-8".into()),
            authorization: None,
            body,
            address: Ipv4Addr::LOCALHOST.into(),
            key: self.key.clone(),
            deadline: None,
        }
    }

    async fn send(&self, request: WebRequest) -> Answer {
        Answer(self.server.answer_at(&request, self.now).await)
    }

    async fn register(&self, metadata: Value) -> Answer {
        let request = self.request("POST", paths::REGISTER, &[]);
        self.send(WebRequest { body: metadata.to_string(), ..request }).await
    }

    async fn new_client(&self, metadata: Value) -> String {
        self.register(metadata).await.text("client_id")
    }

    fn authorization(&self, method: &str, changes: Pairs) -> WebRequest {
        let usual = [
            ("client_id", self.client.as_str()),
            ("redirect_uri", CALLBACK),
            ("response_type", "code"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
            ("resource", NOTES),
            ("state", "a&b c"),
        ];
        self.request(method, paths::AUTHORIZE, &[&usual, changes].concat())
    }

    async fn show(&self, changes: Pairs<'_>) -> Answer {
        self.send(self.authorization("GET", changes)).await
    }

    async fn allow(&self, changes: Pairs<'_>) -> Answer {
        self.send(self.authorization("POST", changes)).await
    }

    async fn code(&self, changes: Pairs<'_>) -> String {
        self.allow(changes).await.returned("code").unwrap()
    }

    async fn post(&self, path: &str, usual: Pairs<'_>, changes: Pairs<'_>) -> Answer {
        let pairs = [&[("client_id", self.client.as_str())], usual, changes].concat();
        self.send(self.request("POST", path, &pairs)).await
    }

    async fn redeem(&self, code: &str, changes: Pairs<'_>) -> Answer {
        let usual =
            [("grant_type", "authorization_code"), ("code", code), ("code_verifier", VERIFIER)];
        self.post(paths::TOKEN, &usual, changes).await
    }

    async fn connect(&self, changes: Pairs<'_>) -> Answer {
        self.redeem(&self.code(changes).await, &[]).await
    }

    async fn refresh(&self, tokens: &Answer, changes: Pairs<'_>) -> Answer {
        let token = tokens.text("refresh_token");
        let usual = [("grant_type", "refresh_token"), ("refresh_token", &token)];
        self.post(paths::TOKEN, &usual, changes).await
    }

    fn opened(&self, tokens: &Answer) -> toolquay_oauth::AccessToken {
        self.server
            .seal
            .open(tokens.text("access_token").as_bytes(), SystemTime::UNIX_EPOCH)
            .unwrap()
    }

    fn revoked(&self) -> Vec<(u64, SystemTime)> {
        lock(&self.server.gateway.revoked).clone()
    }
}

#[derive(Debug)]
struct Answer(WebResponse);

impl Answer {
    fn header(&self, name: &str) -> Option<&str> {
        self.0.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.0.body).unwrap()
    }

    #[track_caller]
    fn text(&self, member: &str) -> String {
        self.json()[member].as_str().unwrap_or_else(|| panic!("no {member} in {self:?}")).into()
    }

    /// A parameter of the redirect.
    fn returned(&self, name: &str) -> Option<String> {
        let url = Url::parse(self.header("location")?).unwrap();
        url.query_pairs().find(|(own, _)| own == name).map(|(_, value)| value.into())
    }

    /// It has this status and this text, and leads nowhere.
    #[track_caller]
    fn says(&self, status: u16, text: &str) {
        assert!(self.0.body.contains(text), "no {text:?} in {}", self.0.body);
        assert_eq!((self.0.status, self.header("location")), (status, None), "{text}");
    }
}

#[tokio::test]
async fn any_page_may_call_all_but_the_consent_page() {
    let rig = Rig::new().await;
    for path in paths::FORWARDED {
        for method in ["GET", "POST", "OPTIONS", "PUT"] {
            let answer = rig.send(rig.request(method, path, &[])).await;
            let is_open = path != paths::AUTHORIZE;
            assert_eq!(answer.header("access-control-allow-origin"), is_open.then_some("*"));
            assert_eq!(answer.0.status == 204, is_open && method == "OPTIONS", "{method} {path}");
            assert_eq!(answer.header("cache-control"), Some("no-store"));
            assert!(method != "PUT" || answer.0.status == 405);
        }
    }
}

#[tokio::test]
async fn the_issuer_is_the_origin() {
    let rig = Rig::new().await;
    let request = rig.request("GET", paths::METADATA, &[]);
    let answer = tokio::spawn(async move { rig.server.answer(request).await });
    let document = Answer(answer.await.unwrap()).json();
    assert_eq!(document["issuer"], ORIGIN);
    assert_eq!(document["token_endpoint"], "https://gw.example/token");
    assert_eq!(document["code_challenge_methods_supported"], json!(["S256"]));
    assert_eq!(
        document["scopes_supported"],
        json!(["tools:call", "resources:read", "prompts:get"])
    );
}
