//! The built-in access token.

#![allow(clippy::unwrap_used)]

use std::time::{Duration, UNIX_EPOCH};

use toolquay_config::{Grant, KeyId, Secret};
use toolquay_oauth::{AccessToken, Bearer, Seal, scopes};

fn token(scopes: Grant) -> AccessToken {
    let expires = UNIX_EPOCH + Duration::from_millis(1_800_000_000_123);
    let server = "my_notes-2".parse().unwrap();
    AccessToken { key: KeyId(*b"abcdefgh"), server, scopes, family: u64::MAX - 1, expires }
}

#[test]
fn a_token_opens_until_it_expires() {
    let seal = Seal::new(&[1; 16]);
    for scopes in [vec![], vec!["*"], vec!["tools:call:a b", "resources:read:é://*"]] {
        let token = token(Grant(scopes.iter().map(|scope| scope.parse().unwrap()).collect()));
        let text = seal.seal(&token).into_bytes();
        assert_eq!(seal.open(&text, token.expires), Err("the token has expired"));
        assert_eq!(seal.open(&text, token.expires - Duration::from_millis(1)), Ok(token));
    }
}

#[test]
fn nothing_else_opens() {
    let seal = Seal::new(&[1; 16]);
    let text = seal.seal(&token(scopes::usual())).into_bytes();
    assert!(Seal::new(&[2; 16]).open(&text, UNIX_EPOCH).is_err());
    for at in 0..text.len() {
        let mut altered = text.clone();
        altered[at] = if text[at] == b'A' { b'B' } else { b'A' };
        assert!(seal.open(&altered, UNIX_EPOCH).is_err(), "{at}");
        assert!(seal.open(&text[..at], UNIX_EPOCH).is_err(), "{at}");
    }
    let other_kind = seal.wrap("tqx1_", &seal.content("tqa1_", &text).unwrap());
    assert!(seal.open(other_kind.replacen("tqx1_", "tqa1_", 1).as_bytes(), UNIX_EPOCH).is_err());
}

#[test]
fn bearers_are_told_apart() {
    for (text, kind) in [
        (Seal::new(&[1; 16]).seal(&token(scopes::usual())).as_str(), Bearer::BuiltIn),
        ("eyJhbGciOiJub25lIn0.e30.", Bearer::Jwt),
        (Secret::generate().expose(), Bearer::Neither),
        ("my.own.key", Bearer::Neither),
        ("eyJ.a.b.c.d", Bearer::Neither),
        ("", Bearer::Neither),
    ] {
        assert_eq!(Bearer::classify(text.as_bytes()), kind, "{text}");
    }
}

#[test]
fn what_a_client_asks_for_is_tidied_and_bounded() {
    let tidy = |asked: &str| scopes::requested(asked).map(|ours| ours.as_ref().map(scopes::spell));
    assert_eq!(tidy("openid offline_access tools:call:\u{202e}a"), Ok(None));
    let repetitive = "tools:call:a  openid tools:call prompts:list tools:call:b prompts:list";
    assert_eq!(tidy(repetitive), Ok(Some("tools:call prompts:list".into())));

    let many = |count| (0..count).map(|n| format!("tools:call:{n:04} ")).collect::<String>();
    assert!(tidy(&many(65)).is_err());
    let most = token(scopes::requested(&many(64)).unwrap().unwrap());
    assert!(Seal::new(&[1; 16]).seal(&most).len() < 1500);
}
