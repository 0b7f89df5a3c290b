//! Keeps data planes supplied with the signing keys of outside issuers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use toolquay_config::{Edit, ServerName, TokenIssuer};

use crate::oauth::fetch_signing_keys;
use crate::store::Store;
use crate::store::oauth::LastKeys;
use crate::{Amendment, Error, Fleet, lock};

/// So a key that the issuer withdraws is refused within this time.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// Anyone can cause a fetch, with a token that names an unknown key.
const LEAST_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Issuers {
    /// By key source: when its last fetch began, and how that failed. It is locked for a fetch.
    fetches: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Fetch>>>>>,
    /// For a start while an issuer is down.
    stored: LastKeys,
    pub have_changed: Notify,
}

struct Fetch {
    began: Instant,
    failure: Option<String>,
}

impl Issuers {
    pub fn new(store: &Store) -> Self {
        Self { fetches: Mutex::default(), stored: LastKeys::of(store), have_changed: Notify::new() }
    }

    pub async fn keep_fresh(&self, fleet: &Fleet) {
        loop {
            let (in_use, unused) = fleet.published(|snapshot| {
                let issuers = snapshot.routes.values().filter_map(|own| own.policy.issuer.clone());
                let in_use: HashMap<_, _> =
                    issuers.map(|own| (own.key_source().to_owned(), own)).collect();
                let unused = snapshot.signing_keys.keys().filter(|own| !in_use.contains_key(*own));
                let unused = unused
                    .map(|own| Amendment::Edit(Edit::SigningKeys(own.clone(), None)))
                    .collect();
                (in_use, unused)
            });
            fleet.announce(unused);
            lock(&self.fetches).retain(|source, _| in_use.contains_key(source));
            or_warn(self.stored.keep_only(in_use.keys().collect()).await);
            let refresh =
                |own: &Arc<TokenIssuer>| self.fetch(fleet, Arc::clone(own), REFRESH_INTERVAL / 2);
            futures_util::future::join_all(in_use.values().map(refresh)).await;
            let _ = timeout(REFRESH_INTERVAL, self.have_changed.notified()).await;
        }
    }

    /// Returns once data planes have the keys that the server's issuer has now, if it can be reached.
    pub async fn refresh(&self, fleet: &Fleet, server: &ServerName) {
        if let Some(issuer) = fleet.published(|own| own.routes.get(server)?.policy.issuer.clone()) {
            self.fetch(fleet, issuer, Duration::ZERO).await;
        }
    }

    /// All who ask while one waits for its turn share its fetch.
    async fn fetch(&self, fleet: &Fleet, issuer: Arc<TokenIssuer>, max_age: Duration) {
        let (asked, source) = (Instant::now(), issuer.key_source());
        let turn = Arc::clone(lock(&self.fetches).entry(source.to_owned()).or_default());
        let mut last = turn.lock().await;
        match &*last {
            Some(last) if asked <= last.began + max_age => return,
            Some(last) => sleep_until(last.began + LEAST_INTERVAL).await,
            None => {}
        }
        let (began, fetched) = (Instant::now(), fetch_signing_keys(&issuer).await);
        let known = fleet.published(|snapshot| snapshot.signing_keys.get(source).cloned());
        let news = match &fetched {
            Ok(keys) if known.as_deref() != Some(keys) => {
                or_warn(self.stored.set(source, keys).await);
                Some(keys.clone())
            }
            Err(_) if known.is_none() => or_warn(self.stored.get(source).await),
            _ => None,
        };
        if let Some(keys) = news {
            let edit = Edit::SigningKeys(source.to_owned(), Some(keys.into()));
            fleet.publish(vec![Amendment::Edit(edit)]).await;
        }
        if let Err(cause) = &fetched
            && last.as_ref().and_then(|own| own.failure.as_ref()) != Some(cause)
        {
            tracing::warn!("{}", crate::printable(cause));
        }
        *last = Some(Fetch { began, failure: fetched.err() });
    }
}

/// Keys that can be fetched are of use even if the store fails.
fn or_warn<T: Default>(outcome: Result<T, Error>) -> T {
    outcome
        .inspect_err(|error| tracing::warn!("cannot keep issuers' signing keys: {error}"))
        .unwrap_or_default()
}
