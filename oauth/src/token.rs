//! The built-in access token, which a data plane checks without asking anyone.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use toolquay_config::{Grant, KeyId, ServerName};

use crate::Seal;

/// The digit is the version of the layout.
const PREFIX: &str = "tqa1_";

/// What a bearer string looks like. It may still be forged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bearer {
    BuiltIn,
    Jwt,
    Neither,
}

impl Bearer {
    pub fn classify(text: &[u8]) -> Self {
        match text {
            _ if text.starts_with(PREFIX.as_bytes()) => Self::BuiltIn,
            // In base64, `{` and then a quote or white space.
            [b'e', b'y' | b'w', ..] if text.split(|byte| *byte == b'.').count() == 3 => Self::Jwt,
            _ => Self::Neither,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessToken {
    pub key: KeyId,
    pub server: ServerName,
    /// What the client asked for. The token allows only what its key allows too.
    pub scopes: Grant,
    /// The same for all tokens that came of one consent, which are revoked together.
    pub family: u64,
    /// Kept to the millisecond, rounded down.
    pub expires: SystemTime,
}

impl Seal {
    /// The key, the family and the expiry in 8 bytes each; then the server and each scope on a line.
    pub fn seal(&self, token: &AccessToken) -> String {
        let millis = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let millis = u64::try_from(millis).unwrap_or(u64::MAX);
        let mut content = [token.key.0, token.family.to_be_bytes(), millis.to_be_bytes()].concat();
        content.extend(token.server.as_str().bytes());
        for scope in &token.scopes.0 {
            content.extend(format!("\n{scope}").bytes());
        }
        self.wrap(PREFIX, &content)
    }

    /// The caller must still check the token's server, its key and its family.
    pub fn open(&self, text: &[u8], now: SystemTime) -> Result<AccessToken, &'static str> {
        let token = self.content(PREFIX, text).and_then(|content| read(&content));
        let token = token.ok_or("this gateway did not issue the token")?;
        if token.expires <= now { Err("the token has expired") } else { Ok(token) }
    }
}

fn read(content: &[u8]) -> Option<AccessToken> {
    let (key, rest) = content.split_first_chunk()?;
    let (family, rest) = rest.split_first_chunk()?;
    let (millis, rest) = rest.split_first_chunk()?;
    let mut lines = str::from_utf8(rest).ok()?.split('\n');
    Some(AccessToken {
        key: KeyId(*key),
        server: lines.next()?.parse().ok()?,
        scopes: Grant(lines.map(str::parse).collect::<Result<_, _>>().ok()?),
        family: u64::from_be_bytes(*family),
        expires: UNIX_EPOCH.checked_add(Duration::from_millis(u64::from_be_bytes(*millis)))?,
    })
}
