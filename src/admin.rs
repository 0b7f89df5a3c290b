//! The commands' client for the admin API.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use toolquay_builder::source::network;
use toolquay_controlplane::api::{Failure, Page, PageQuery};
use toolquay_controlplane::{AdminAccess, DataDir};
use ureq::http::{Method, Request};
use url::form_urlencoded;

use crate::cli::Common;

pub const TOKEN_VARIABLE: &str = "TOOLQUAY_ADMIN_TOKEN";
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Admin {
    access: AdminAccess,
    agent: ureq::Agent,
    if_match: Option<String>,
}

impl Admin {
    pub fn find(common: &Common) -> Result<Self> {
        let access = match &common.admin_url {
            Some(url) if !url.starts_with("http://") && !url.starts_with("https://") => {
                bail!(
                    "--admin-url must start with http:// or https://, as in http://127.0.0.1:8788"
                )
            }
            Some(url) => AdminAccess {
                url: url.trim_end_matches('/').to_owned(),
                token: std::env::var(TOKEN_VARIABLE)
                    .with_context(|| format!("--admin-url needs {TOKEN_VARIABLE}"))?,
            },
            None => DataDir::find_admin(&common.data_dir()?)?,
        };
        // The token goes to the gateway alone: through no proxy, and after no redirect.
        let options = match access.url.starts_with("http://") {
            true => network::plain(),
            false => network::direct(&|name| std::env::var(name).ok()),
        };
        Ok(Self {
            access,
            agent: options.timeout_global(Some(TIMEOUT)).build().into(),
            if_match: None,
        })
    }

    pub fn if_match(self, revision: Option<String>) -> Self {
        Self { if_match: revision, ..self }
    }

    /// Every page of a collection.
    pub fn all<T: DeserializeOwned>(
        &self,
        path: &str,
        filters: &[(&str, String)],
    ) -> Result<Vec<T>> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.extend_pairs(filters).extend_pairs(after.map(|own| ("after", own)));
            let limit = PageQuery::MAX_LIMIT;
            let page: Page<T> = self.get(&format!("{path}?limit={limit}&{}", query.finish()))?;
            all.extend(page.items);
            after = page.next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::GET, path, ())
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send(Method::POST, path, serde_json::to_vec(body)?)
    }

    pub fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send(Method::PUT, path, serde_json::to_vec(body)?)
    }

    pub fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::DELETE, path, ())
    }

    fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: impl ureq::AsSendBody,
    ) -> Result<T> {
        let AdminAccess { url, token } = &self.access;
        let request = Request::builder().method(method).uri(format!("{url}/v1/{path}"));
        let request = request
            .header("authorization", format!("Bearer {token}"))
            .header("content-type", "application/json");
        let request =
            self.if_match.iter().fold(request, |request, own| request.header("if-match", own));
        let unreachable = || format!("cannot reach the gateway at {url}");
        let mut response = match self.agent.run(request.body(body).with_context(unreachable)?) {
            Err(ureq::Error::Io(error))
                if url.starts_with("https://") && error.kind() == ErrorKind::UnexpectedEof =>
            {
                bail!(
                    "{}: it closed the connection; a gateway without certificates takes only http://",
                    unreachable()
                )
            }
            response => response.with_context(unreachable)?,
        };
        let status = response.status();
        let body = response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_vec()
            .with_context(unreachable)?;
        let foreign = || format!("{url} is not Toolquay's admin API (HTTP {status})");
        if !status.is_success() {
            bail!(serde_json::from_slice::<Failure>(&body).with_context(foreign)?.error.message);
        }
        serde_json::from_slice(&body).with_context(foreign)
    }
}

/// The path of one of a collection, whatever its name.
pub fn member(collection: &str, name: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}
