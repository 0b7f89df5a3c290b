//! Where a browser may be sent with a code.

use toolquay_config::web::WebResponse;
use url::Url;

use super::reply;

const MAX_BYTES: usize = 512;

const LOOPBACK: [&str; 3] = ["http://127.0.0.1", "http://[::1]", "http://localhost"];

/// Apps whose schemes are not reversed domain names, as RFC 8252 would have them. No list of the
/// schemes that are dangerous could be complete.
const APPS: &[&str] = &[
    "claude",
    "cursor",
    "goose",
    "jetbrains",
    "kiro",
    "lmstudio",
    "raycast",
    "vscode",
    "vscode-insiders",
    "vscodium",
    "warp",
    "windsurf",
    "zed",
];

pub(super) const RULE: &str = "a redirect URI must be https, http on loopback, or an app's scheme \
    such as com.example.app, with no user name or fragment and at most 512 bytes";

pub(super) struct Redirect(Url);

/// Who gets the code, as a person can judge it.
pub(super) enum Destination<'a> {
    /// The host in ASCII, so that it cannot pass for another, and the port.
    Web(&'a str),
    Loopback(&'a str),
    /// The scheme. The rest of such a URI is no host, whatever it looks like.
    App(&'a str),
}

impl Redirect {
    /// `None` if it breaks the [`RULE`].
    pub fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let is_safe = match url.scheme() {
            "https" => true,
            "http" => without_port(text).is_some(),
            scheme => scheme.contains('.') || APPS.contains(&scheme),
        };
        let is_plain = text.len() <= MAX_BYTES
            && text.bytes().all(|byte| byte.is_ascii_graphic())
            && !url.authority().contains('@')
            && url.fragment().is_none();
        (is_safe && is_plain).then_some(Self(url))
    }

    pub fn destination(&self) -> Destination<'_> {
        match self.0.scheme() {
            "https" => Destination::Web(self.0.authority()),
            "http" => Destination::Loopback(self.0.authority()),
            scheme => Destination::App(scheme),
        }
    }

    pub fn with<'a>(&self, pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Url {
        let mut url = self.0.clone();
        url.query_pairs_mut().extend_pairs(pairs);
        url
    }
}

/// Exactly, except that a program on loopback gets whichever port is free.
pub(super) fn matches(registered: &str, asked: &str) -> bool {
    registered == asked
        || without_port(asked).is_some_and(|own| Some(own) == without_port(registered))
}

/// What comes before and after the port of a loopback URI.
fn without_port(uri: &str) -> Option<(&str, &str)> {
    let (host, rest) = LOOPBACK.iter().find_map(|host| Some((*host, uri.strip_prefix(host)?)))?;
    let rest = rest
        .strip_prefix(':')
        .map_or(rest, |port| port.trim_start_matches(|c: char| c.is_ascii_digit()));
    (rest.is_empty() || rest.starts_with(['/', '?'])).then_some((host, rest))
}

/// 303, since after 307 a browser would post the key to the client.
pub(super) fn send_to(url: &Url) -> WebResponse {
    reply::new(303, &[("location", url.as_str())], String::new())
}
