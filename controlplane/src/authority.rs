//! What the authorization server is given of the gateway.

use std::sync::Arc;
use std::time::SystemTime;

use toolquay_config::{Edit, Key, KeyId, ServerName};

use crate::{Amendment, Error, Fleet, oauth};

pub(crate) struct Published(pub Arc<Fleet>);

impl oauth::Gateway for Published {
    async fn key(&self, id: KeyId) -> Result<Option<Key>, Error> {
        Ok(self.0.published(|snapshot| snapshot.keys.get(&id).map(|key| Key::clone(key))))
    }

    async fn admits(&self, key: &Key, server: &ServerName) -> Result<(), String> {
        let route = self.0.published(|snapshot| snapshot.routes.get(server).cloned());
        route.ok_or_else(|| Error::no_server(server).to_string())?.check_key(key)
    }

    async fn revoke_family(&self, family: u64, until: SystemTime) {
        self.0.publish(vec![Amendment::Edit(Edit::RevokeTokens(family, until))]).await;
    }
}
