//! Declaring servers through the API: a whole configuration at once, or one server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use toolquay_config::file::{self, Entry};
use toolquay_config::{Digest, Server, ServerName};

use crate::api::{
    Applied, Configuration, ConfigurationInfo, Disabled, Origin, ServerDetail, Settings,
};
use crate::desk::Desk;
use crate::store::Pushed;
use crate::{Condition, ControlPlane, Error, Offer, revision_of};

const MAX_SERVERS: usize = 100_000;
const MAX_HIDDEN_FILES: usize = 1024;
/// These may hold a secret, so they are never shown.
const HIDDEN_SETTINGS: [&str; 8] =
    ["env", "headers", "args", "url", "httpUrl", "serverUrl", "baseUrl", "source"];

/// `None` takes a server's entry away.
type Changes = BTreeMap<ServerName, Option<(Pushed, Offer)>>;

impl ControlPlane {
    pub async fn configuration(&self) -> ConfigurationInfo {
        let desk = self.desk.lock().await;
        let applied = desk.pushed.iter().filter(|(_, (pushed, _))| pushed.is_applied);
        let servers = applied.map(|(name, _)| name.clone()).collect();
        ConfigurationInfo { revision: self.revision_of_all(&desk), servers }
    }

    /// Makes these the servers that are applied, in one change. Those that the last configuration
    /// had and this one lacks keep their data.
    pub async fn apply(
        self: &Arc<Self>,
        Configuration { servers, hidden_files }: Configuration,
        is_dry_run: bool,
        condition: &Condition,
    ) -> Result<Applied, Error> {
        check_size(servers.len(), &hidden_files)?;
        let mut desk = self.desk.lock().await;
        condition.check(Some(&self.revision_of_all(&desk)))?;
        let mut applied = Applied { dry_run: is_dry_run, ..Applied::default() };
        let (mut changes, mut named) = (Changes::new(), BTreeMap::new());
        for (spelling, Settings(entry)) in servers {
            let name: ServerName =
                spelling.parse().map_err(|error| Error::Invalid(format!("{error}")))?;
            if let Some(earlier) = named.insert(name.clone(), spelling.clone()) {
                let cause =
                    format!("{earlier:?} and {spelling:?} would both be served as `{name}`");
                return Err(Error::Invalid(cause));
            }
            let (pushed, offer) =
                self.read_pushed(&desk, &name, Pushed { entry, is_applied: true })?;
            let disabled = offer.server.upstream.clone().err();
            applied.disabled.extend(disabled.map(|cause| Disabled { name: name.clone(), cause }));
            let is_same = desk.declared(&name).map(|earlier| earlier.is_like(&offer));
            match is_same {
                None => applied.added.push(name.clone()),
                Some(false) => applied.changed.push(name.clone()),
                Some(true) => applied.unchanged += 1,
            }
            if is_same != Some(true) || desk.pushed.get(&name).is_none_or(|(own, _)| *own != pushed)
            {
                changes.insert(name, Some((pushed, offer)));
            }
        }
        let is_left_out =
            |(name, (own, _)): &(_, &(Pushed, _))| own.is_applied && !named.contains_key(*name);
        applied.removed =
            desk.pushed.iter().filter(is_left_out).map(|(name, _)| name.clone()).collect();
        changes.extend(applied.removed.iter().map(|name| (name.clone(), None)));

        if !is_dry_run {
            self.push(&mut desk, changes, Some(&hidden_files)).await?;
            let due = named.keys().filter(|name| desk.awaits_build(name));
            applied.builds = due.map(|name| self.rebuild(name)).collect();
        }
        applied.revision = self.revision_of_all(&desk);
        Ok(applied)
    }

    /// Gives a server this entry or, with `is_patch`, these keys of it, where `null` takes one away.
    pub async fn put_server(
        self: &Arc<Self>,
        name: &ServerName,
        (settings, is_patch): (Entry, bool),
        condition: &Condition,
    ) -> Result<ServerDetail, Error> {
        let mut desk = self.desk.lock().await;
        self.check_server(name, condition)?;
        let earlier = desk.pushed.get(name).map(|(pushed, _)| pushed);
        let mut entry = match (earlier, desk.server(name)) {
            _ if !is_patch => Entry::new(),
            (Some(earlier), _) => earlier.entry.clone(),
            (None, None) => return Err(Error::no_server(name)),
            (None, Some(_)) => {
                let cause = format!(
                    "`{name}` was not declared through the API, so it has no entry to patch"
                );
                return Err(Error::Conflict(cause));
            }
        };
        entry.extend(settings);
        entry.retain(|_, value| *value != Value::Null);
        let is_applied = earlier.is_some_and(|own| own.is_applied);
        let pushed = self.read_pushed(&desk, name, Pushed { entry, is_applied })?;
        self.push(&mut desk, [(name.clone(), Some(pushed))].into(), None).await?;
        if desk.awaits_build(name) {
            self.rebuild(name);
        }
        self.detail(&desk, name)
    }

    pub async fn server(&self, name: &ServerName) -> Result<ServerDetail, Error> {
        self.detail(&*self.desk.lock().await, name)
    }

    fn detail(&self, desk: &Desk, name: &ServerName) -> Result<ServerDetail, Error> {
        let status = self.fleet.status_of(&self.url(), name);
        let (status, revision) =
            status.zip(self.fleet.revision(name)).ok_or_else(|| Error::no_server(name))?;
        let (declared_by, entry) = match (desk.entry(name), desk.pushed.get(name)) {
            (Some(entry), _) => (Origin::Deploy, Some(entry)),
            (_, Some((own, _))) if own.is_applied => (Origin::Apply, Some(&own.entry)),
            (_, Some((own, _))) => (Origin::Api, Some(&own.entry)),
            _ if desk.file.contains_key(name) => (Origin::File, None),
            _ => (Origin::BuiltIn, None),
        };
        let is_hidden = |(key, _): &(String, Value)| HIDDEN_SETTINGS.contains(&key.as_str());
        let (hidden, settings): (Entry, _) =
            entry.cloned().into_iter().flatten().partition(is_hidden);
        let hidden_settings = hidden.into_iter().map(|(key, _)| key).collect();
        Ok(ServerDetail {
            status,
            revision: revision_of(revision),
            declared_by,
            settings,
            hidden_settings,
        })
    }

    fn read_pushed(
        &self,
        desk: &Desk,
        name: &ServerName,
        pushed: Pushed,
    ) -> Result<(Pushed, Offer), Error> {
        if desk.entry(name).is_some() {
            return Err(Error::Conflict(format!(
                "`{name}` was deployed by a command; choose another name, or run `toolquay remove {name}`"
            )));
        }
        let server = file::read_pushed_entry(name, &pushed.entry);
        let server = server.map_err(|cause| Error::Invalid(format!("`{name}`: {cause}")))?;
        Ok((pushed, self.offer(server)))
    }

    /// Disables a server that cannot work in this gateway.
    pub(crate) fn offer(&self, mut server: Server) -> Offer {
        // A client's own file often lists the gateway, which would then call itself.
        if server.remote().is_some_and(|remote| (self.is_own_url)(remote.authority())) {
            server.upstream = Err("its URL is this gateway's own".into());
        }
        // The Host header is the client's to choose, so it cannot say whom a token is for.
        let lacks_audience =
            server.policy.issuer.as_ref().is_some_and(|own| own.audiences.is_empty());
        if lacks_audience && self.settings.public_url.is_none() {
            server.upstream =
                Err("its `token_issuer` needs an `audience`, or the gateway a --public-url".into());
        }
        server.into()
    }

    async fn push(
        self: &Arc<Self>,
        desk: &mut Desk,
        changes: Changes,
        hidden_files: Option<&[String]>,
    ) -> Result<(), Error> {
        let entries =
            changes.iter().map(|(name, own)| (name, own.as_ref().map(|(pushed, _)| pushed)));
        self.store.push_servers(entries, hidden_files).await?;
        if let Some(files) = hidden_files {
            self.fleet.launcher.hide_applied(files.iter().map(PathBuf::from).collect());
        }
        let names: Vec<_> = changes.keys().cloned().collect();
        for (name, change) in changes {
            match change {
                Some(own) => desk.pushed.insert(name, own),
                None => desk.pushed.remove(&name),
            };
        }
        self.publish_and_try(desk, &names).await;
        Ok(())
    }

    /// Changes with any entry that came through the API.
    fn revision_of_all(&self, desk: &Desk) -> String {
        let entries: Vec<_> =
            desk.pushed.iter().map(|(name, (pushed, _))| (name, pushed)).collect();
        let text = serde_json::to_vec(&(self.settings.secret, entries)).unwrap_or_default();
        revision_of(Digest::of(&text))
    }
}

fn check_size(servers: usize, hidden_files: &[String]) -> Result<(), Error> {
    let is_path =
        |own: &String| Path::new(own).is_absolute() && own.len() < 4096 && !own.contains('\0');
    if servers > MAX_SERVERS {
        Err(Error::Invalid(format!("a configuration can have at most {MAX_SERVERS} servers")))
    } else if hidden_files.len() > MAX_HIDDEN_FILES || !hidden_files.iter().all(is_path) {
        Err(Error::Invalid(format!(
            "`hidden_files` takes at most {MAX_HIDDEN_FILES} absolute paths"
        )))
    } else {
        Ok(())
    }
}
