//! Everything that a data plane needs to serve, and the edits by which that changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::usage::{Account, Spent};
use crate::{Audience, Digest, Key, KeyId, Recollection, Route, ServerName};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Seals session ids.
    pub secret: [u8; 16],
    /// The server at `/mcp` on the bare host.
    pub default_server: Option<ServerName>,
    /// The origin by which clients reach the gateway, if the operator has said.
    pub public_url: Option<String>,
    /// Seals access tokens. `None` if there is no authorization server.
    pub token_secret: Option<[u8; 16]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Settings(Settings),
    Route(Arc<Route>),
    RemoveRoute(ServerName),
    Key(Arc<Key>),
    RemoveKey(KeyId),
    Remembered(Box<Remembered>),
    /// What all data planes have counted against a quota.
    Spent(Account, Spent),
    /// An outside issuer's key set, by [`crate::TokenIssuer::key_source`]. `None` drops it.
    SigningKeys(String, Option<Arc<str>>),
    /// Refuses the access tokens of one grant, until the last of them would have expired.
    RevokeTokens(u64, SystemTime),
}

/// What an instance of one definition of a server has said.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remembered {
    pub server: ServerName,
    pub definition: Digest,
    pub audience: Audience,
    pub recollection: Recollection,
}

/// Edits that come into force together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// Rises through one run of the control plane.
    pub version: u64,
    /// It is a whole snapshot, so whatever it leaves out is gone.
    pub is_whole: bool,
    pub edits: Vec<Edit>,
}

#[derive(Default)]
pub struct Snapshot {
    pub version: u64,
    pub settings: Settings,
    pub routes: HashMap<ServerName, Arc<Route>>,
    /// Revoked keys are left out.
    pub keys: HashMap<KeyId, Arc<Key>>,
    pub signing_keys: HashMap<String, Arc<str>>,
    spent: HashMap<Account, Spent>,
    revoked_tokens: HashMap<u64, SystemTime>,
}

impl Snapshot {
    pub fn apply(&mut self, change: &Change) {
        if change.is_whole {
            *self = Self::default();
        }
        self.version = change.version;
        change.edits.iter().for_each(|edit| self.edit(edit.clone()));
    }

    pub fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::Settings(settings) => self.settings = settings,
            Edit::Route(route) => drop(self.routes.insert(route.name.clone(), route)),
            Edit::RemoveRoute(name) => {
                self.routes.remove(&name);
                self.spent.remove(&Account::Server(name));
            }
            Edit::Key(key) => drop(self.keys.insert(key.id, key)),
            Edit::RemoveKey(id) => {
                self.keys.remove(&id);
                self.spent.remove(&Account::Key(id));
            }
            Edit::Remembered(remembered) => drop(self.remember(*remembered)),
            Edit::Spent(account, spent) => drop(self.spent.insert(account, spent)),
            Edit::SigningKeys(source, Some(keys)) => drop(self.signing_keys.insert(source, keys)),
            Edit::SigningKeys(source, None) => drop(self.signing_keys.remove(&source)),
            Edit::RevokeTokens(family, until) => drop(self.revoked_tokens.insert(family, until)),
        }
    }

    /// Returns the audiences that were dropped to make room. `None` if the definition is gone.
    pub fn remember(&mut self, remembered: Remembered) -> Option<Vec<Audience>> {
        let Remembered { server, definition, audience, recollection } = remembered;
        let route = self.routes.get_mut(&server).filter(|own| own.definition == definition)?;
        Some(Arc::make_mut(route).recollections.insert(audience, recollection))
    }

    pub fn spent(&self, account: &Account) -> Option<Spent> {
        self.spent.get(account).copied()
    }

    /// Drops revocations that no longer matter.
    pub fn expire(&mut self, now: SystemTime) {
        self.revoked_tokens.retain(|_, until| now < *until);
    }

    pub fn whole(&self) -> Change {
        let mut edits = vec![Edit::Settings(self.settings.clone())];
        edits.extend(self.routes.values().cloned().map(Edit::Route));
        edits.extend(self.keys.values().cloned().map(Edit::Key));
        edits.extend(self.spent.iter().map(|(account, own)| Edit::Spent(account.clone(), *own)));
        let signing_keys = self.signing_keys.clone().into_iter();
        edits.extend(signing_keys.map(|(source, keys)| Edit::SigningKeys(source, Some(keys))));
        edits.extend(self.revoked_tokens.iter().map(|(id, until)| Edit::RevokeTokens(*id, *until)));
        Change { version: self.version, is_whole: true, edits }
    }
}
