//! A server that is reached over HTTP.

use std::fmt;

use serde::{Deserialize, Serialize};
use toolquay_protocol::mirror;
use url::Url;

use crate::Environment;

const MAX_HEAD_BYTES: usize = 64 << 10;

/// Its URL is http or https, and its headers are safe to write into a request.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    url: Url,
    headers: Vec<(String, String)>,
    /// Those whose values have a `${caller:VAR}` in them.
    personal: Vec<(String, Vec<Piece>)>,
    /// It is known to use the HTTP+SSE transport. Otherwise that is found out.
    pub is_sse: bool,
    /// It is a process whose exit a shim reports.
    pub is_supervised: bool,
}

/// A part of a header's value.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Piece {
    Text(String),
    /// The name of one of a caller's own credentials.
    Credential(String),
}

impl Remote {
    /// An error never quotes the URL or a value, since either may hold a secret.
    pub fn new(
        url: &str,
        mut headers: Vec<(String, String)>,
        is_sse: bool,
    ) -> Result<Self, String> {
        let advice = "it must start with http:// or https://";
        let url = Url::parse(url.trim()).map_err(|error| match error {
            url::ParseError::RelativeUrlWithoutBase => format!("the URL is invalid: {advice}"),
            error => format!("the URL is invalid: {error}"),
        })?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("the URL is invalid: {advice}"));
        } else if !url.username().is_empty() || url.password().is_some() {
            return Err(
                "the URL has a user name in it; send an Authorization header instead".into()
            );
        }
        for (name, value) in &mut headers {
            *value = checked_header(name, value)?.to_owned();
        }
        let size = headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        if size + url.as_str().len() > MAX_HEAD_BYTES {
            return Err(format!("the URL and headers are over {MAX_HEAD_BYTES} bytes"));
        }
        Ok(Self { url, headers, personal: Vec::new(), is_sse, is_supervised: false })
    }

    pub(crate) fn with_personal(self, personal: Vec<(String, Vec<Piece>)>) -> Result<Self, String> {
        let remote = Self { personal, ..self };
        remote.headers_for(&Environment::new()).map(|_| remote)
    }

    /// The credentials that each caller must have.
    pub fn credential_names(&self) -> impl Iterator<Item = &str> {
        self.personal.iter().flat_map(|(_, pieces)| pieces).filter_map(|piece| match piece {
            Piece::Credential(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// The lines that one caller's requests have besides [`Self::headers`].
    pub fn headers_for(&self, credentials: &Environment) -> Result<String, String> {
        let line = |(name, pieces): &(String, Vec<Piece>)| {
            let texts = pieces.iter().map(|piece| match piece {
                Piece::Text(text) => text.as_str(),
                Piece::Credential(own) => credentials.get(own).map_or("", |value| value.trim()),
            });
            let value = texts.collect::<String>();
            Ok(format!("{name}: {}\r\n", checked_header(name, &value)?))
        };
        self.personal.iter().map(line).collect()
    }

    /// Whether the gateway decides this header for each request.
    pub fn sets_itself(header: &str) -> bool {
        const OWN: [&str; 14] = [
            "accept",
            "accept-encoding",
            "connection",
            "content-encoding",
            "content-length",
            "content-type",
            "expect",
            "host",
            "last-event-id",
            "mcp-method",
            "mcp-name",
            "mcp-protocol-version",
            "mcp-session-id",
            "transfer-encoding",
        ];
        OWN.iter().any(|own| own.eq_ignore_ascii_case(header))
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The host as the URL spells it, and the port.
    pub fn authority(&self) -> (&str, u16) {
        (
            self.url.host_str().unwrap_or_default(),
            self.url.port_or_known_default().unwrap_or_default(),
        )
    }

    pub fn headers(&self) -> &[(String, String)] {
        &self.headers
    }

    /// All of them, each `${caller:VAR}` left as it is.
    pub(crate) fn headers_as_written(&self) -> Environment {
        let written = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Credential(name) => format!("${{caller:{name}}}"),
        };
        let personal = self.personal.iter();
        let personal =
            personal.map(|(name, own)| (name.clone(), own.iter().map(written).collect()));
        self.headers.iter().cloned().chain(personal).collect()
    }
}

fn checked_header<'a>(name: &str, value: &'a str) -> Result<&'a str, String> {
    // A token read from a file ends in a line break.
    let value = value.trim();
    if !mirror::is_token(name) || Remote::sets_itself(name) {
        Err(format!("{name:.64?} cannot name a header"))
    } else if value.contains(|c: char| c.is_control() && c != '\t') {
        Err(format!("the header {name} has a control character in its value"))
    } else {
        Ok(value)
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Remote({})", self.url.origin().ascii_serialization())
    }
}
