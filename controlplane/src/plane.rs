//! What an operator can do. A change returns once it is stored and in force.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{Mutex, Notify, Semaphore};
use toolquay_config::usage::{Account, Month};
use toolquay_config::{Digest, Edit, Environment, Server, ServerName, Settings, file};
use toolquay_oauth::Seal;

use crate::api::{Gateway, Page, PageQuery, ServerStatus, Status};
use crate::authority::Published;
use crate::deploy::{BUILDS_AT_ONCE, Journals};
use crate::deployment::{Artifact, Deployment};
use crate::desk::Desk;
use crate::fleet::{Amendment, Overseer};
use crate::issuers::Issuers;
use crate::oauth::{self, AuthorizationServer};
use crate::store::Store;
use crate::usage::Accounts;
use crate::{Condition, DataDir, Error, Fleet, Offer, Trial, lock, revision_of};

/// What instances say of themselves within this time is stored together.
const RECOLLECTION_PAUSE: Duration = Duration::from_millis(250);

type IsOwnUrl = Box<dyn Fn((&str, u16)) -> bool + Send + Sync>;

pub struct Options {
    pub gateway: Gateway,
    /// The origin by which clients reach the gateway.
    pub public_url: Option<String>,
    /// Whether a URL with this host and port leads back to the gateway.
    pub is_own_url: IsOwnUrl,
    pub oauth: oauth::Options,
    /// The configuration file's.
    pub servers: Vec<Server>,
    /// Served while nothing else is declared.
    pub stand_in: Option<Server>,
}

pub struct ControlPlane {
    pub fleet: Arc<Fleet>,
    gateway: Gateway,
    pub(crate) settings: Settings,
    pub(crate) authority: AuthorizationServer<Published>,
    pub(crate) issuers: Issuers,
    pub(crate) is_own_url: IsOwnUrl,
    pub(crate) data: PathBuf,
    pub(crate) store: Store,
    /// Held through each change, so that changes go out in the order in which they are stored.
    pub(crate) desk: Mutex<Desk>,
    pub(crate) journals: std::sync::Mutex<Journals>,
    pub(crate) build_turns: Semaphore,
    pub(crate) accounts: std::sync::Mutex<Accounts>,
    pub(crate) has_usage: Notify,
    pub(crate) has_spent_quota: Notify,
    /// Each is held while its kind of record is written, so that none overtakes a later one.
    pub(crate) storing_usage: Mutex<()>,
    pub(crate) noting_planes: Mutex<()>,
    storing_recollections: Mutex<()>,
}

impl ControlPlane {
    /// Nothing is served until [`Self::start`].
    pub async fn open(
        data: &DataDir,
        fleet: Arc<Fleet>,
        options: Options,
    ) -> Result<Arc<Self>, Error> {
        let Options { gateway, public_url, is_own_url, oauth, servers, stand_in } = options;
        let master_key = data.master_key()?;
        let store = Store::open(&data.database()?, &master_key).await?;
        let secret = store.session_secret().await?;
        // A copy of the database alone must not be enough to make tokens, nor a past join token.
        let join_token = data.identity()?.token.to_string();
        let parts = [&secret[..], master_key.expose().as_bytes(), join_token.as_bytes()];
        let Digest(mixed) = Digest::of(&parts.concat());
        let token_secret = std::array::from_fn(|at| mixed[at]);
        let published = Published(Arc::clone(&fleet));
        let month = Month::of(SystemTime::now());
        let accounts = Accounts::new(month, store.spent(month).await?, &store.planes().await?);
        let plane = Arc::new(Self {
            fleet,
            gateway,
            settings: Settings {
                secret,
                default_server: None,
                public_url,
                token_secret: Some(token_secret),
            },
            authority: AuthorizationServer::new(&store, Seal::new(&token_secret), published, oauth),
            issuers: Issuers::new(&store),
            is_own_url,
            data: data.path().to_owned(),
            store,
            desk: Mutex::default(),
            journals: Default::default(),
            build_turns: Semaphore::new(BUILDS_AT_ONCE),
            accounts: accounts.into(),
            has_usage: Notify::new(),
            has_spent_quota: Notify::new(),
            storing_usage: Mutex::new(()),
            noting_planes: Mutex::new(()),
            storing_recollections: Mutex::new(()),
        });
        let mut desk = plane.load().await?;
        desk.stand_in = stand_in.map(Offer::from);
        plane.set_file(&mut desk, servers);
        *plane.desk.lock().await = desk;
        Ok(plane)
    }

    async fn load(&self) -> Result<Desk, Error> {
        let (store, mut desk) = (&self.store, Desk::default());
        store.unrevoked_keys(|stored| desk.add_key(&stored)).await?;
        desk.secrets = store.secrets().await?;
        for (name, pushed) in store.pushed_servers().await? {
            let server = file::read_pushed_entry(&name, &pushed.entry);
            let offer =
                self.offer(server.unwrap_or_else(|cause| Server::disabled(name.clone(), cause)));
            desk.pushed.insert(name, (pushed, offer));
        }
        self.fleet.launcher.hide_applied(store.hidden_files().await?);
        let mut histories = BTreeMap::<_, Vec<_>>::new();
        for (server, record) in store.deployments().await? {
            let artifact = Artifact::at(&self.data, &server, &record.id);
            histories.entry(server).or_default().push(Arc::new(Deployment { record, artifact }));
        }
        histories.into_iter().for_each(|(server, history)| desk.set_history(&server, history));
        Artifact::sweep(&self.data, desk.deployments().map(|own| &*own.artifact));
        store.recollections(|remembered| self.fleet.restore(remembered)).await?;
        Ok(desk)
    }

    /// Publishes all that is declared. Call it before any other data plane can join.
    pub async fn start(self: &Arc<Self>) -> Result<(), Error> {
        let overseer: Arc<dyn Overseer> = Arc::<Self>::clone(self);
        let _ = self.fleet.overseer.set(Arc::downgrade(&overseer));
        let desk = self.desk.lock().await;
        let mut amendments = vec![Amendment::Edit(Edit::Settings(self.settings.clone()))];
        let revoked = self.authority.revoked_families().await?.into_iter();
        amendments
            .extend(revoked.map(|(id, until)| Amendment::Edit(Edit::RevokeTokens(id, until))));
        amendments.extend(desk.everything());
        self.publish(amendments).await;
        self.fleet.forget_expected();
        self.expect_planes(self.store.planes().await?);
        tokio::spawn(Arc::clone(self).keep_recollections());
        tokio::spawn(Arc::clone(self).keep_usage());
        let plane = Arc::clone(self);
        tokio::spawn(async move { plane.issuers.keep_fresh(&plane.fleet).await });
        Ok(())
    }

    /// Serves these in place of the file's last servers. Those that are gone keep their data.
    pub async fn reload(&self, servers: Vec<Server>) {
        let mut desk = self.desk.lock().await;
        let mut names: Vec<_> = desk.file.keys().cloned().collect();
        self.set_file(&mut desk, servers);
        names.retain(|name| !desk.file.contains_key(name));
        names.extend(desk.file.keys().cloned());
        self.publish(desk.amendments(&names)).await;
    }

    fn set_file(&self, desk: &mut Desk, servers: Vec<Server>) {
        desk.file = servers.into_iter().map(|own| (own.name.clone(), self.offer(own))).collect();
        let is_served = |name, offer| desk.declared(name).is_some_and(|own| own.is_like(offer));
        for (name, _) in desk.file.iter().filter(|(name, offer)| !is_served(name, offer)) {
            tracing::warn!(
                "the file's `{name}` is not served, since a server of that name was deployed or applied; rename it, or run `toolquay remove {name}`"
            );
        }
    }

    /// Starts a server to try it only if it is new, has changed, or did not work last time.
    /// A remote one is always tried, since that costs little and it changes by itself. `None` if
    /// the gateway has no way to try it.
    pub async fn try_server(&self, name: &ServerName) -> Result<Option<Trial>, Error> {
        let (definition, offer) = (self.fleet.definition(name)?, self.fleet.offer(name)?);
        let remote = offer.server.remote();
        if offer.server.upstream.is_err()
            || remote.is_some_and(|own| own.credential_names().next().is_some())
        {
            return Ok(None);
        }
        // Taken first, so that thousands of trials do not queue for the store ahead of a change.
        let _turn = self.fleet.trials.acquire().await;
        let outcome = match self.store.trial(name, definition).await? {
            Some(tools) if remote.is_none() && !self.fleet.lacks_recollections(name) => Ok(tools),
            _ => {
                let outcome = self.fleet.try_server(name).await?;
                if let Ok(tools) = outcome {
                    self.flush_recollections().await;
                    self.store.record_trial(name, definition, tools).await?;
                }
                outcome
            }
        };
        self.fleet.note_trial(name, definition, &outcome);
        Ok(Some(outcome))
    }

    pub fn gateway(&self) -> Gateway {
        Gateway {
            url: self.url(),
            snapshot: self.fleet.published(|own| own.version),
            ..self.gateway.clone()
        }
    }

    /// Where clients connect. With no word from the operator and no listener, a data plane says.
    pub(crate) fn url(&self) -> String {
        let joined = || {
            let planes = self.fleet.planes().into_iter().filter(|_| self.gateway.workers.is_none());
            planes.filter_map(|plane| Some(plane.introduction.as_ref()?.url.clone())).min()
        };
        self.settings.public_url.clone().or_else(joined).unwrap_or_else(|| self.gateway.url.clone())
    }

    pub async fn status(&self) -> Result<Status, Error> {
        let servers = self.fleet.status(&self.url(), Bound::Unbounded, usize::MAX);
        Ok(Status { gateway: self.gateway(), servers, data_planes: self.data_planes().await? })
    }

    pub fn servers(&self, page: &PageQuery) -> Result<Page<ServerStatus>, Error> {
        let start = page.after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let servers = self.fleet.status(&self.url(), start, page.limit()? as usize + 1);
        page.of(servers, |server| server.name.to_string())
    }

    /// Gives calls in flight up to `limit`, and returns once the servers that it must stop are gone.
    pub async fn shut_down(&self, limit: Duration) -> Result<(), Error> {
        self.cancel_builds(|_| true).await;
        self.fleet.shut_down(limit).await?;
        self.flush_recollections().await;
        self.store_usage().await
    }

    /// Call it with the desk locked.
    pub(crate) fn check_server(
        &self,
        name: &ServerName,
        condition: &Condition,
    ) -> Result<(), Error> {
        condition.check(self.fleet.revision(name).map(revision_of).as_deref())
    }

    /// Whatever gets a quota is sent with what it has spent.
    pub(crate) async fn publish(&self, mut amendments: Vec<Amendment>) {
        let sums: Vec<_> = {
            let mut accounts = lock(&self.accounts);
            let with_quota = |amendment: &Amendment| match amendment {
                Amendment::Offer(own) if own.server.policy.monthly_quota.is_some() => {
                    accounts.spent_edit(Account::Server(own.server.name.clone()))
                }
                Amendment::Key(_, key) if key.monthly_quota.is_some() => {
                    accounts.spent_edit(Account::Key(key.id))
                }
                Amendment::Withdraw(name) => {
                    accounts.forget(name);
                    None
                }
                _ => None,
            };
            amendments.iter().filter_map(with_quota).collect()
        };
        amendments.extend(sums);
        let has_issuer =
            |own: &_| matches!(own, Amendment::Offer(own) if own.server.policy.issuer.is_some());
        let has_issuer = amendments.iter().any(has_issuer);
        self.fleet.publish(amendments).await;
        if has_issuer {
            self.issuers.have_changed.notify_one();
        }
    }

    /// Publishes a change to these servers, which are then tried in the background.
    pub(crate) async fn publish_and_try(self: &Arc<Self>, desk: &Desk, names: &[ServerName]) {
        self.publish(desk.amendments(names)).await;
        for name in names {
            let (plane, name) = (Arc::clone(self), name.clone());
            tokio::spawn(async move { Box::pin(plane.try_server(&name)).await.is_ok() });
        }
    }

    pub(crate) async fn save_server(
        &self,
        desk: &mut Desk,
        name: &ServerName,
        history: Vec<Arc<Deployment>>,
        secrets: Environment,
    ) -> Result<(), Error> {
        let records: Vec<_> = history.iter().map(|own| &own.record).collect();
        self.store.save_server(name, &records, &secrets).await?;
        desk.set_history(name, history);
        desk.secrets.entry(name.clone()).or_default().insert(None, secrets);
        Ok(())
    }

    async fn keep_recollections(self: Arc<Self>) {
        loop {
            self.fleet.has_remembered.notified().await;
            self.flush_recollections().await;
            tokio::time::sleep(RECOLLECTION_PAUSE).await;
        }
    }

    pub(crate) async fn flush_recollections(&self) {
        let _alone = self.storing_recollections.lock().await;
        let changes = self.fleet.take_remembered();
        if !changes.is_empty()
            && let Err(error) = self.store.save_recollections(changes).await
        {
            tracing::warn!(
                "lists may be out of date after a restart, until their servers wake: {error}"
            );
        }
    }
}
