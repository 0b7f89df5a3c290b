//! Requests to GitHub's REST API.

use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;
use ureq::Body;
use ureq::http::{Request, Response};
use url::Url;

use crate::source::{FetchError, Lookup, first_set, network};

const URL_VARIABLE: &str = "TOOLQUAY_GITHUB_API_URL";
const MAX_REDIRECTS: usize = 5;
const MAX_JSON_BYTES: u64 = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub type Reply = Response<Body>;

pub struct Api<'a> {
    base: Url,
    environment: Lookup<'a>,
    deadline: Instant,
}

impl<'a> Api<'a> {
    pub fn new(environment: Lookup<'a>, deadline: Instant) -> Result<Self, FetchError> {
        let base = first_set(environment, &[URL_VARIABLE]);
        let base = Url::parse(base.as_deref().unwrap_or("https://api.github.com"))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| FetchError(format!("{URL_VARIABLE} must be an http(s) URL")))?;
        Ok(Self { base, environment, deadline })
    }

    /// A request with a body is a POST. Redirects are followed here, since a renamed repository
    /// needs the token again and any other origin must not get it.
    pub fn send(
        &self,
        path: &[&str],
        token: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Reply, FetchError> {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        for _ in 0..=MAX_REDIRECTS {
            let token = token.filter(|_| url.origin() == self.base.origin());
            let reply = self.send_once(&url, token, body)?;
            let Some(next) = header(&reply, "location").filter(|_| reply.status().is_redirection())
            else {
                return Ok(reply);
            };
            url = (url.join(next).ok())
                .filter(|next| next.scheme() == "https" || next.scheme() == url.scheme())
                .ok_or_else(|| FetchError("GitHub redirected to a URL that is not https".into()))?;
        }
        Err(FetchError(format!("GitHub redirects without end; check {URL_VARIABLE}")))
    }

    fn send_once(
        &self,
        url: &Url,
        token: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Reply, FetchError> {
        let config = network::direct(self.environment)
            .proxy(network::proxy(url, self.environment)?)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(self.deadline.saturating_duration_since(Instant::now())));
        let agent = config.build().new_agent();
        let mut request =
            Request::get(url.as_str()).header("accept", "application/vnd.github+json");
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let sent = match body {
            Some(body) => (request.method("POST").header("content-type", "application/json"))
                .body(body.to_string())
                .map(|request| agent.run(request)),
            None => request.body(()).map(|request| agent.run(request)),
        };
        // Only the origin is named: the URL of a private archive has a token in it.
        let origin = url.origin().ascii_serialization();
        sent.map_err(|error| FetchError(format!("cannot make a request to {origin}: {error}")))?
            .map_err(|error| {
                FetchError(format!(
                    "cannot reach {origin}: {error}; check the network, HTTPS_PROXY and SSL_CERT_FILE"
                ))
            })
    }
}

/// Null if the body is not JSON.
pub fn json(mut reply: Reply) -> Value {
    reply.body_mut().with_config().limit(MAX_JSON_BYTES).read_json().unwrap_or_default()
}

/// GitHub's own words about a failure.
pub fn complaint(reply: Reply) -> String {
    let status = reply.status();
    match json(reply)["message"].as_str() {
        Some(message) => format!("{status}: {message}"),
        None => status.to_string(),
    }
}

/// For a failure that means the same whatever was asked.
pub fn refusal(reply: Reply) -> FetchError {
    let number = |name| header(&reply, name)?.parse::<u32>().ok();
    let is_spent = number("x-ratelimit-remaining") == Some(0);
    let when = match (number("retry-after"), number("x-ratelimit-reset")) {
        (Some(seconds), _) => Some(format!("in {seconds} seconds")),
        (None, Some(reset)) if is_spent => {
            let reset = SystemTime::UNIX_EPOCH + Duration::from_secs(reset.into());
            Some(format!("at {}", humantime::format_rfc3339_seconds(reset)))
        }
        _ => None,
    };
    FetchError(match (reply.status().as_u16(), when) {
        (403, when @ Some(_)) | (429, when) => format!(
            "GitHub's rate limit is used up; try again {}. It is far higher with a token in \
             TOOLQUAY_GIT_TOKEN, and does not apply to a git URL",
            when.as_deref().unwrap_or("in a minute")
        ),
        _ => format!("GitHub answered {}", complaint(reply)),
    })
}

fn header<'a>(reply: &'a Reply, name: &str) -> Option<&'a str> {
    reply.headers().get(name)?.to_str().ok()
}
