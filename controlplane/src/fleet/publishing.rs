//! Turns what is declared into edits to the snapshot. The work follows the size of the change.

use std::sync::Arc;

use toolquay_config::link::Order;
use toolquay_config::usage::Account;
use toolquay_config::{Caller, Change, Edit, Key, Recollections, Remembered, ServerName};

use super::Offer;
use super::listed::Listed;
use super::roster::Roster;
use crate::store::Kept;

pub enum Amendment {
    Offer(Box<Offer>),
    Withdraw(ServerName),
    /// With its name.
    Key(Arc<str>, Arc<Key>),
    /// One that the control plane need only pass on.
    Edit(Edit),
}

impl From<Offer> for Amendment {
    fn from(offer: Offer) -> Self {
        Self::Offer(Box::new(offer))
    }
}

impl Roster {
    /// Takes an amendment on, and returns what data planes must do about it, if anything.
    /// `veterans` finds the callers who have a home folder with a server.
    pub fn amend(
        &mut self,
        amendment: Amendment,
        can_confine: bool,
        veterans: impl Fn(&ServerName) -> Vec<Caller>,
    ) -> Option<Edit> {
        let edit = match amendment {
            Amendment::Offer(offer) => self.list(Arc::from(offer), can_confine, veterans)?,
            Amendment::Withdraw(name) => {
                self.servers.remove(&name).map(|_| Edit::RemoveRoute(name))?
            }
            Amendment::Key(name, key) => {
                self.key_names.insert(key.id, name);
                (self.published.keys.get(&key.id) != Some(&key)).then_some(Edit::Key(key))?
            }
            Amendment::Edit(edit) => edit,
        };
        if let Edit::RemoveKey(id) = &edit {
            self.key_names.remove(id);
        }
        self.published.edit(edit.clone());
        Some(edit)
    }

    fn list(
        &mut self,
        offer: Arc<Offer>,
        can_confine: bool,
        veterans: impl Fn(&ServerName) -> Vec<Caller>,
    ) -> Option<Edit> {
        let name = offer.server.name.clone();
        let definition = offer.definition(&self.published.settings.secret);
        let (listed, recollections) = match self.servers.remove(&name) {
            Some(listed) if listed.definition == definition => {
                let route = self.published.routes.get(&name);
                let changed = route.filter(|_| listed.offer.server != offer.server);
                (listed.with_offer(offer), changed.map(|own| own.recollections.clone()))
            }
            earlier => {
                let expected = self.expected.remove(&name);
                let expected = expected.filter(|(own, _)| own.is_none_or(|own| own == definition));
                let (stored_for, mut recollections) = expected.unwrap_or_default();
                let fresh = recollections.iter().filter(|_| stored_for.is_none());
                self.unstored.extend(fresh.map(|(audience, _)| (name.clone(), *audience)));
                recollections.veterans =
                    if offer.is_apart() { veterans(&name) } else { Vec::new() };
                (Listed::new(offer, definition, earlier), Some(recollections))
            }
        };
        let route = recollections.map(|own| listed.offer.route(definition, own, can_confine));
        self.servers.insert(name, listed);
        route.map(|route| Edit::Route(Arc::new(route)))
    }

    /// Sends edits that are in `published` to every data plane but `origin`, which has them.
    pub fn send(&mut self, edits: Vec<Edit>, origin: Option<u64>) {
        if edits.is_empty() {
            return;
        }
        // Nobody may come to wait for a version that its origin will never confirm.
        self.published.version += u64::from(origin.is_none());
        let change = Arc::new(Change { version: self.published.version, is_whole: false, edits });
        let others = self.planes.iter().filter(|(run, _)| Some(**run) != origin);
        others.for_each(|(_, plane)| plane.order(Order::Apply(Arc::clone(&change))));
    }

    pub fn recollections(&self, name: &ServerName) -> Option<&Recollections> {
        self.published.routes.get(name).map(|route| &route.recollections)
    }

    /// Returns whether it is of the server's present definition.
    pub fn remember(&mut self, remembered: Remembered) -> bool {
        let (name, audience) = (remembered.server.clone(), remembered.audience);
        let Some(dropped) = self.published.remember(remembered) else { return false };
        if self.servers.get(&name).is_some_and(|own| own.offer.candidate.is_none()) {
            let changed = dropped.into_iter().chain([audience]);
            self.unstored.extend(changed.map(|audience| (name.clone(), audience)));
        }
        true
    }

    pub fn take_unstored(&mut self) -> Vec<Kept> {
        let current = |(name, audience)| {
            let route = self.published.routes.get(&name)?;
            let kept = route.recollections.get(audience).map(|own| (route.definition, own.clone()));
            Some(((name, audience), kept))
        };
        self.unstored.drain().filter_map(current).collect()
    }

    pub fn quota_of(&self, account: &Account) -> Option<u32> {
        match account {
            Account::Server(name) => self.published.routes.get(name)?.policy.monthly_quota,
            Account::Key(id) => self.published.keys.get(id)?.monthly_quota,
        }
    }
}
