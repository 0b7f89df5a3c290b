//! What an operator can do. A change returns once it is stored and in force.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;
use toolquay_config::{Grant, Key, Secret, Server, ServerName};

use crate::api::{CreatedKey, Gateway, KeyInfo, KeyState, NewKey, Status, timestamp};
use crate::store::{Store, StoredKey};
use crate::{DataDir, Declaration, Error, Fleet, Trial};

const OPERATOR_KEY_NAME: &str = "operator";
const MAX_KEY_NAME_CHARS: usize = 64;
/// A key's scopes and servers are searched on every call.
const MAX_KEY_ENTRIES: usize = 1024;
const MAX_LIFETIME_YEARS: u64 = 100;

pub struct ControlPlane {
    pub fleet: Arc<Fleet>,
    gateway: Gateway,
    store: Store,
    /// Held through each change, so that snapshots go out in the order of the changes.
    declared: Mutex<Declaration>,
}

impl ControlPlane {
    pub async fn open(
        data: &DataDir,
        fleet: Arc<Fleet>,
        gateway: Gateway,
    ) -> Result<Arc<Self>, Error> {
        let store = Store::open(&data.database()?).await?;
        let unrevoked = store.keys().await?.into_iter().filter(|stored| !stored.revoked);
        let declared = Declaration {
            servers: Vec::new(),
            keys: unrevoked.map(|stored| (stored.name, stored.key)).collect(),
            session_secret: store.session_secret().await?,
            default_server: None,
        };
        Ok(Arc::new(Self { fleet, gateway, store, declared: Mutex::new(declared) }))
    }

    /// Serves exactly these servers from now on. Those that are gone keep their data.
    pub async fn set_servers(&self, servers: Vec<Server>) -> Result<(), Error> {
        let mut declared = self.declared.lock().await;
        declared.servers = servers;
        self.fleet.publish(&declared).await
    }

    /// Starts a server to try it only if it is new, has changed, or did not work last time.
    /// A remote one is always tried, since that costs little and it changes by itself.
    pub async fn try_server(&self, name: &ServerName) -> Result<Trial, Error> {
        let definition = self.fleet.definition(name)?;
        let outcome = match self.store.trial(name, definition).await? {
            Some(tools) if !self.fleet.is_remote(name) => Ok(tools),
            _ => {
                let outcome = self.fleet.try_server(name).await?;
                if let Ok(tools) = outcome {
                    self.store.record_trial(name, definition, tools).await?;
                }
                outcome
            }
        };
        self.fleet.note_trial(name, definition, &outcome);
        Ok(outcome)
    }

    /// Makes the operator's key, unless the store has ever had a key. It is in force from the
    /// first [`Self::set_servers`], so nothing is served before it has been handed over.
    pub async fn create_first_key(&self) -> Result<Option<CreatedKey>, Error> {
        let mut declared = self.declared.lock().await;
        if !self.store.keys().await?.is_empty() {
            return Ok(None);
        }
        let new = NewKey { name: OPERATOR_KEY_NAME.into(), operator: true, ..NewKey::default() };
        self.add_key(&mut declared, new).await.map(Some)
    }

    pub async fn create_key(&self, new: NewKey) -> Result<CreatedKey, Error> {
        let mut declared = self.declared.lock().await;
        let created = self.add_key(&mut declared, new).await?;
        self.fleet.publish(&declared).await?;
        Ok(created)
    }

    async fn add_key(&self, declared: &mut Declaration, new: NewKey) -> Result<CreatedKey, Error> {
        check_key(&new)?;
        new.servers.iter().try_for_each(|server| self.fleet.definition(server).map(drop))?;
        let (secret, created) = (Secret::generate(), SystemTime::now());
        let key = Key {
            id: secret.id(),
            digest: secret.digest(),
            servers: new.servers,
            grant: if new.scopes.is_empty() { Grant::everything() } else { Grant(new.scopes) },
            expires: new.expires_in_seconds.map(|seconds| created + Duration::from_secs(seconds)),
            operator: new.operator,
        };
        let stored = StoredKey { name: new.name, key, created, revoked: false };
        self.store.insert_key(&stored).await?;
        declared.keys.push((stored.name.clone(), stored.key.clone()));
        Ok(CreatedKey { key: secret.expose().to_owned(), info: describe(stored) })
    }

    pub async fn revoke_key(&self, name: &str) -> Result<KeyInfo, Error> {
        let mut declared = self.declared.lock().await;
        let missing = || {
            Error::NotFound(format!("there is no unrevoked key named `{}`", name.escape_debug()))
        };
        let stored = self.store.revoke_key(name).await?.ok_or_else(missing)?;
        declared.keys.retain(|(_, key)| key.id != stored.key.id);
        self.fleet.publish(&declared).await?;
        Ok(describe(stored))
    }

    pub async fn keys(&self) -> Result<Vec<KeyInfo>, Error> {
        Ok(self.store.keys().await?.into_iter().map(describe).collect())
    }

    pub fn status(&self) -> Status {
        Status { servers: self.fleet.status(&self.gateway.url), gateway: self.gateway.clone() }
    }
}

fn check_key(new: &NewKey) -> Result<(), Error> {
    let name = &new.name;
    let is_plain = name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "-_.@+ ".contains(c));
    let cause = if !is_plain || name.chars().count() > MAX_KEY_NAME_CHARS {
        format!(
            "a key's name starts with a letter or digit and has at most {MAX_KEY_NAME_CHARS} of those, spaces and `-_.@+`"
        )
    } else if new.scopes.len().max(new.servers.len()) > MAX_KEY_ENTRIES {
        format!("a key can have at most {MAX_KEY_ENTRIES} scopes and as many servers")
    } else if new
        .expires_in_seconds
        .is_some_and(|seconds| !(1..=MAX_LIFETIME_YEARS * 366 * 86_400).contains(&seconds))
    {
        format!("a key's lifetime must be from one second to {MAX_LIFETIME_YEARS} years")
    } else {
        return Ok(());
    };
    Err(Error::Invalid(cause))
}

fn describe(stored: StoredKey) -> KeyInfo {
    let StoredKey { name, key, created, revoked } = stored;
    let state = match (revoked, key.has_expired(SystemTime::now)) {
        (true, _) => KeyState::Revoked,
        (_, true) => KeyState::Expired,
        _ => KeyState::Active,
    };
    KeyInfo {
        name,
        id: key.id.to_string(),
        state,
        servers: key.servers,
        scopes: key.grant.0,
        operator: key.operator,
        created_at: timestamp(created),
        expires_at: key.expires.map(timestamp),
    }
}
