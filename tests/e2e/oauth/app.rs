//! An OAuth client by hand, and the person who consents. It follows no redirect.

use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use crate::support::{Connection, Response, Session, assert_has};

pub const REDIRECT: &str = "https://app.test/callback";
// The example in RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";
const FORM: &str = "application/x-www-form-urlencoded";

type Fields<'a> = &'a [(&'a str, &'a str)];

/// It asks for the server `fake`. Fields given to its methods replace the usual ones.
pub struct App {
    pub address: String,
    pub id: String,
}

pub struct Tokens {
    pub access: String,
    pub refresh: String,
}

pub fn get(address: &str, path: &str) -> Response {
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n");
    Connection::open(address).send(request).response()
}

pub fn post(address: &str, path: &str, kind: &str, body: &str) -> Response {
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: {kind}\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    Connection::open(address).send(request).response()
}

impl App {
    pub fn register(address: &str) -> Self {
        let metadata = json!({ "redirect_uris": [REDIRECT] }).to_string();
        let answer = post(address, "/register", "application/json", &metadata).reply();
        Self { address: address.into(), id: answer["client_id"].as_str().unwrap().into() }
    }

    fn form(&self, usual: Fields, given: Fields) -> String {
        let own = [("client_id", self.id.as_str())];
        let is_kept = |(name, _): &&(&str, &str)| given.iter().all(|(other, _)| other != name);
        let fields = own.iter().chain(usual).filter(is_kept).chain(given);
        form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
    }

    pub fn wish(&self, given: Fields) -> String {
        let resource = format!("http://{}/fake/mcp", self.address);
        let usual = [
            ("response_type", "code"),
            ("redirect_uri", REDIRECT),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
            ("resource", &resource),
        ];
        self.form(&usual, given)
    }

    pub fn page(&self) -> Response {
        get(&self.address, &format!("/authorize?{}", self.wish(&[])))
    }

    pub fn consent(&self, key: &str, given: Fields) -> Response {
        post(&self.address, "/authorize", FORM, &self.wish(&[given, &[("key", key)]].concat()))
    }

    #[track_caller]
    pub fn code(&self, key: &str, given: Fields) -> String {
        let response = self.consent(key, given);
        assert_eq!(response.status, 303, "{}", response.body);
        let location = Url::parse(&response.headers["location"]).unwrap();
        location.query_pairs().find(|(name, _)| name == "code").unwrap().1.into()
    }

    pub fn redeem(&self, code: &str, given: Fields) -> Response {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", REDIRECT),
        ];
        post(&self.address, "/token", FORM, &self.form(&usual, given))
    }

    pub fn refresh(&self, tokens: &Tokens) -> Response {
        let fields = [("grant_type", "refresh_token"), ("refresh_token", &tokens.refresh)];
        post(&self.address, "/token", FORM, &self.form(&fields, &[]))
    }

    pub fn revoke(&self, token: &str) -> Response {
        post(&self.address, "/revoke", FORM, &self.form(&[("token", token)], &[]))
    }

    #[track_caller]
    pub fn tokens(&self, key: &str, given: Fields) -> Tokens {
        Tokens::of(self.redeem(&self.code(key, given), &[]))
    }

    #[track_caller]
    pub fn session(&self, tokens: &Tokens) -> Session {
        Session::new(&self.address, "/fake/mcp", &tokens.access).initialize(json!({}))
    }
}

impl Tokens {
    #[track_caller]
    pub fn of(mut response: Response) -> Self {
        assert_eq!(response.status, 200, "{}", response.body);
        let answer = response.reply();
        let text = |name: &str| answer[name].as_str().unwrap().to_owned();
        Self { access: text("access_token"), refresh: text("refresh_token") }
    }
}

#[track_caller]
pub fn assert_invalid_grant(mut response: Response, cause: &str) {
    let answer: Value = response.reply();
    assert_eq!((response.status, &answer["error"]), (400, &json!("invalid_grant")), "{answer}");
    assert_has(&answer["error_description"], cause);
}

#[track_caller]
pub fn assert_invalid_token(mut response: Response, cause: &str) {
    assert_has(response.error(401), cause);
    assert_has(&response.headers["www-authenticate"], r#"Bearer error="invalid_token""#);
}

/// The scopes that a 403 tells the client to ask for.
#[track_caller]
pub fn scopes_to_ask_for(response: Response) -> String {
    assert_eq!(response.status, 403, "{}", response.body);
    let challenge = &response.headers["www-authenticate"];
    assert_has(challenge, r#"Bearer error="insufficient_scope""#);
    challenge.split(" scope=\"").nth(1).unwrap().split('"').next().unwrap().into()
}
