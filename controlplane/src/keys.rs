//! Making, listing and revoking keys.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use toolquay_config::{Auth, Edit, Grant, Isolation, Key, Secret};

use crate::api::{CreatedKey, KeyInfo, KeyState, NewKey, Page, PageQuery, timestamp};
use crate::desk::Desk;
use crate::fleet::Amendment;
use crate::secrets::check_variables;
use crate::store::StoredKey;
use crate::{Condition, ControlPlane, Error};

const MAX_KEYS_AT_ONCE: usize = 1000;
const OPERATOR_KEY_NAME: &str = "operator";
const MAX_KEY_NAME_CHARS: usize = 64;
/// A key's scopes and servers are searched on every call.
const MAX_KEY_ENTRIES: usize = 1024;
const MAX_LIFETIME_YEARS: u64 = 100;

impl ControlPlane {
    /// Makes the operator's key, unless the store has ever had a key. It is in force from
    /// [`Self::start`], so nothing is served before it has been handed over.
    pub async fn create_first_key(&self) -> Result<Option<CreatedKey>, Error> {
        let mut desk = self.desk.lock().await;
        if !self.store.keys(None, 1).await?.is_empty() {
            return Ok(None);
        }
        let new = NewKey { name: OPERATOR_KEY_NAME.into(), operator: true, ..NewKey::default() };
        Ok(self.add_keys(&mut desk, vec![new]).await?.0.pop())
    }

    /// All or none.
    pub async fn create_keys(&self, new: Vec<NewKey>) -> Result<Vec<CreatedKey>, Error> {
        if !(1..=MAX_KEYS_AT_ONCE).contains(&new.len()) {
            return Err(Error::Invalid(format!("a batch has from 1 to {MAX_KEYS_AT_ONCE} keys")));
        }
        let mut desk = self.desk.lock().await;
        let (created, amendments) = self.add_keys(&mut desk, new).await?;
        self.publish(amendments).await;
        Ok(created)
    }

    async fn add_keys(
        &self,
        desk: &mut Desk,
        all: Vec<NewKey>,
    ) -> Result<(Vec<CreatedKey>, Vec<Amendment>), Error> {
        let (mut keys, mut created, now) = (Vec::new(), Vec::new(), SystemTime::now());
        for new in all {
            check_key(&new)?;
            new.servers.iter().try_for_each(|server| self.fleet.definition(server).map(drop))?;
            check_credentials(desk, &new)?;
            let secret = self.new_secret().await?;
            let key = Key {
                id: secret.id(),
                digest: secret.digest(),
                servers: new.servers,
                grant: if new.scopes.is_empty() { Grant::everything() } else { Grant(new.scopes) },
                expires: new.expires_in_seconds.map(|seconds| now + Duration::from_secs(seconds)),
                monthly_quota: new.monthly_quota,
                operator: new.operator,
                credentials: None,
            };
            let stored = StoredKey { name: new.name, key, created: now, revoked: false };
            created.push(CreatedKey {
                key: secret.expose().to_owned(),
                info: describe(stored.clone()),
            });
            keys.push((stored, new.env));
        }
        self.store.insert_keys(&keys).await?;

        let (mut amendments, mut servers) = (Vec::new(), BTreeSet::new());
        for (stored, credentials) in keys {
            if let Some(server) = stored.key.servers.first().filter(|_| !credentials.is_empty()) {
                desk.secrets
                    .entry(server.clone())
                    .or_default()
                    .insert(Some(stored.key.id), credentials);
                servers.insert(server.clone());
            }
            desk.add_key(&stored);
            amendments.extend(desk.key_amendment(stored.key.id));
        }
        amendments.extend(servers.iter().map(|name| desk.server_amendment(name)));
        Ok((created, amendments))
    }

    /// Among 100,000 keys, two would share an id once in 200 times.
    async fn new_secret(&self) -> Result<Secret, Error> {
        loop {
            let secret = Secret::generate();
            if !self.store.has_key_id(secret.id()).await? {
                return Ok(secret);
            }
        }
    }

    /// A key's revision is its id.
    pub async fn revoke_key(&self, name: &str, condition: &Condition) -> Result<KeyInfo, Error> {
        let mut desk = self.desk.lock().await;
        let stored = self.unrevoked_key(name).await?;
        let id = stored.key.id;
        condition.check(Some(&id.to_string()))?;
        self.store.revoke_key(id).await?;
        desk.remove_key(id);
        // Its server is not offered anew, which would take time by all its callers' credentials.
        self.publish(vec![Amendment::Edit(Edit::RemoveKey(id))]).await;
        Ok(describe(StoredKey { revoked: true, ..stored }))
    }

    pub async fn key(&self, name: &str) -> Result<KeyInfo, Error> {
        self.unrevoked_key(name).await.map(describe)
    }

    pub async fn keys(&self, page: &PageQuery) -> Result<Page<KeyInfo>, Error> {
        let keys = self.store.keys(page.after.as_deref(), page.limit()? + 1).await?;
        page.of(keys.into_iter().map(describe).collect(), |key| key.id.clone())
    }

    async fn unrevoked_key(&self, name: &str) -> Result<StoredKey, Error> {
        let missing = || format!("there is no unrevoked key named `{}`", name.escape_debug());
        self.store.key(name).await?.ok_or_else(|| Error::NotFound(missing()))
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

fn check_credentials(desk: &Desk, new: &NewKey) -> Result<(), Error> {
    check_variables(&new.env)?;
    let server = match &new.servers[..] {
        _ if new.env.is_empty() => return Ok(()),
        [name] => desk.server(name).ok_or_else(|| Error::no_server(name))?,
        _ => {
            return Err(Error::Invalid(
                "a key with credentials of its own is for exactly one server".into(),
            ));
        }
    };
    let name = &server.name;
    if server.policy.isolation == Isolation::Shared || server.policy.auth == Auth::None {
        return Err(Error::Invalid(format!(
            "`{name}` does not keep its callers apart, so none can have credentials of its own"
        )));
    }
    let Some(remote) = server.remote() else { return Ok(()) };
    let unused = new.env.keys().find(|own| !remote.credential_names().any(|wanted| wanted == *own));
    let missing = remote.credential_names().find(|wanted| !new.env.contains_key(*wanted));
    let cause = match (unused, missing) {
        (Some(own), _) => {
            format!("no header of `{name}` has `${{caller:{}}}` in it", own.escape_debug())
        }
        (_, Some(wanted)) => format!("`{name}` needs {wanted} too"),
        _ => return remote.headers_for(&new.env).map(drop).map_err(Error::Invalid),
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
        monthly_quota: key.monthly_quota,
        operator: key.operator,
        created_at: timestamp(created),
        expires_at: key.expires.map(timestamp),
    }
}
