//! Client ID metadata documents: a client's id is the URL of its metadata.
//!
//! Any stranger can name such a URL, so each fetch is guarded and bounded.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use toolquay_builder::source::network;
use toolquay_config::Egress;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use url::Url;

use super::client::{Client, Metadata};
use super::reply::Refusal;
use crate::lock;

const MAX_URL_BYTES: usize = 1024;
const MAX_BYTES: u64 = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_FETCHES: usize = 16;
const MAX_FETCHES_PER_ADDRESS: usize = 4;
const MAX_CACHED: usize = 128;
const CACHE_TIME: Duration = Duration::from_mins(5);

/// The gateway's own variables, which say what certificates it trusts.
type Variables = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// Whose request each running fetch is for.
type Fetching = Arc<Mutex<Vec<IpAddr>>>;

pub(super) fn is_named_by(client_id: &str) -> bool {
    client_id.contains("://")
}

pub(super) struct Documents {
    guard: Guard,
    variables: Variables,
    fetching: Fetching,
    /// Oldest first.
    cache: Mutex<VecDeque<(String, SystemTime, Client)>>,
}

impl Documents {
    pub fn new(ranges: Egress, variables: Variables) -> Self {
        Self { guard: Guard(ranges), variables, fetching: Arc::default(), cache: Mutex::default() }
    }

    /// The client, and the host that publishes it.
    pub async fn client(
        &self,
        id: &str,
        asker: IpAddr,
        now: SystemTime,
    ) -> Result<(Client, String), Refusal> {
        let url = checked_url(id)?;
        let host = url.authority().to_owned();
        if let Some(client) = self.cached(id, now) {
            return Ok((client, host));
        }
        let turn = Turn::take(&self.fetching, asker)?;
        let (guard, variables) = (self.guard.clone(), Arc::clone(&self.variables));
        let fetched = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            fetch(&url, guard, &variables)
        });
        let json =
            fetched.await.unwrap_or_else(|error| Err(error.to_string())).map_err(|cause| {
                Refusal::client(format!("cannot fetch the client's metadata from {host}: {cause}"))
            })?;
        let client = read(id, &json)?;
        let mut cache = lock(&self.cache);
        if cache.len() == MAX_CACHED {
            cache.pop_front();
        }
        cache.push_back((id.to_owned(), now + CACHE_TIME, client.clone()));
        Ok((client, host))
    }

    fn cached(&self, id: &str, now: SystemTime) -> Option<Client> {
        let mut cache = lock(&self.cache);
        cache.retain(|(_, expires, _)| *expires > now);
        cache.iter().find(|(own, ..)| own == id).map(|(.., client)| client.clone())
    }
}

fn checked_url(id: &str) -> Result<Url, Refusal> {
    // One that parsing would change, as by removing `..`, is not the URL that it seems to be.
    let is_fit = |url: &Url| {
        (url.as_str() == id && id.len() <= MAX_URL_BYTES)
            && (url.scheme() == "https" && url.path() != "/")
            && (!url.authority().contains('@') && url.fragment().is_none())
    };
    Url::parse(id).ok().filter(is_fit).ok_or_else(|| {
        Refusal::client(
            "a client's URL must be https and in normal form, with a path and with no user name \
             or fragment",
        )
    })
}

fn read(id: &str, json: &str) -> Result<Client, Refusal> {
    let metadata = Metadata::parse(json)?;
    let mut also = metadata.token_endpoint_auth_methods_supported.iter().flatten();
    let is_public = metadata.token_endpoint_auth_method.as_ref().is_none_or(|own| own == "none")
        || also.any(|method| method == "none");
    if metadata.client_id.as_deref() != Some(id) {
        Err(Refusal::client("the `client_id` in the client's metadata is not its URL"))
    } else if !is_public {
        Err(Refusal::client("a client with a URL must allow the authentication method `none`"))
    } else {
        metadata.client()
    }
}

/// It blocks. It uses no proxy, which would resolve the name where the guard cannot see.
fn fetch(url: &Url, guard: Guard, variables: &Variables) -> Result<String, String> {
    let config = network::direct(&**variables).timeout_global(Some(TIMEOUT)).build();
    let agent = ureq::Agent::with_parts(config, DefaultConnector::new(), guard);
    let explain = |error| match error {
        ureq::Error::HostNotFound => {
            "it has no public address; see --allow-client-documents".to_owned()
        }
        error => error.to_string(),
    };
    let request = agent.get(url.as_str()).header("accept", "application/json");
    let mut reply = request.call().map_err(explain)?;
    if reply.status() != 200 {
        return Err(format!("it answered {}", reply.status()));
    }
    reply.body_mut().with_config().limit(MAX_BYTES).read_to_string().map_err(explain)
}

/// The only addresses that a fetch connects to are those that this returns, so a name cannot be
/// rebound after the check.
#[derive(Clone, Debug)]
struct Guard(Egress);

impl Resolver for Guard {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        // An unknown name fails like a private one, or strangers could map the intranet.
        let found = DefaultResolver::default().resolve(uri, config, timeout);
        let mut allowed = self.empty();
        for &address in found.iter().flat_map(|all| all.iter()) {
            if Egress::default().allows(address) || self.0.names(address) {
                allowed.push(address);
            }
        }
        if allowed.is_empty() { Err(ureq::Error::HostNotFound) } else { Ok(allowed) }
    }
}

/// The right to run one fetch.
struct Turn(Fetching, IpAddr);

impl Turn {
    fn take(fetching: &Fetching, asker: IpAddr) -> Result<Self, Refusal> {
        // One IPv6 host commonly has a whole /64.
        let asker = match asker.to_canonical() {
            IpAddr::V6(own) => Ipv6Addr::from_bits(own.to_bits() >> 64 << 64).into(),
            own => own,
        };
        let mut askers = lock(fetching);
        let own = askers.iter().filter(|other| **other == asker).count();
        if askers.len() >= MAX_FETCHES || own >= MAX_FETCHES_PER_ADDRESS {
            return Err(Refusal::unavailable("too many clients are being looked up; try again"));
        }
        askers.push(asker);
        Ok(Self(Arc::clone(fetching), asker))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut askers = lock(&self.0);
        if let Some(at) = askers.iter().position(|asker| *asker == self.1) {
            askers.swap_remove(at);
        }
    }
}
