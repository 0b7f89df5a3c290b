//! Deploys. A server's builds run one after another, and nothing that is
//! served changes until one has been verified.

mod history;
mod journal;
mod wish;
mod workshop;

use std::slice;
use std::sync::Arc;

use toolquay_builder::source::{self, Verdict};
use toolquay_config::{Mask, Server, ServerName, Source, Sourced};

pub(crate) use self::journal::{Journal, Journals};
use self::wish::{Wish, wish};
use self::workshop::{Commission, Verified};
use crate::api::{Build, Deployed, NewDeployment, url_of};
use crate::deployment::Declared;
use crate::desk::Desk;
use crate::fleet::Offer;
use crate::{Condition, ControlPlane, Error, lock};

/// With the one that is serving.
const KEPT_DEPLOYMENTS: usize = 3;
pub(crate) const BUILDS_AT_ONCE: usize = 2;
const MAX_WAITING: usize = 64;
const CANCELLED: &str = "the deploy was cancelled";

impl ControlPlane {
    /// Queues a build. A request that cannot work is refused here.
    pub async fn deploy(
        self: &Arc<Self>,
        name: &ServerName,
        new: NewDeployment,
        condition: &Condition,
    ) -> Result<Build, Error> {
        let desk = self.desk.lock().await;
        self.check_server(name, condition)?;
        wish(&desk, name, &new)?;
        if lock(&self.journals).unfinished().filter(|own| own.server == *name).count()
            >= MAX_WAITING
        {
            return Err(Error::Conflict(format!(
                "`{name}` has {MAX_WAITING} builds waiting already"
            )));
        }
        Ok(self.enqueue(name, new).report(0))
    }

    /// Builds a `source` entry that is new or has changed. `None` if it needs no build.
    pub async fn build_if_due(
        self: &Arc<Self>,
        name: &ServerName,
    ) -> Option<Result<Deployed, String>> {
        // It may be the very build that is due.
        let pending = lock(&self.journals).pending(name).cloned();
        if let Some(pending) = pending {
            let _ = pending.outcome().await;
        }
        let is_due = self.desk.lock().await.awaits_build(name);
        match is_due {
            true => Some(self.enqueue(name, NewDeployment::default()).outcome().await),
            false => None,
        }
    }

    /// Queues a build of what is declared, and returns its number.
    pub(crate) fn rebuild(self: &Arc<Self>, name: &ServerName) -> u64 {
        self.enqueue(name, NewDeployment::default()).id
    }

    /// What a push to a server is signed with, and the source that it must be to.
    pub(crate) async fn webhook_of(&self, name: &ServerName) -> Option<(String, Source)> {
        let desk = self.desk.lock().await;
        let source = desk.server(name).and_then(Server::sourced)?.recipe.source.clone();
        Some((desk.reserved(name, Sourced::WEBHOOK_SECRET)?, source))
    }

    /// Takes a webhook's request, and rebuilds the server if that is a signed push to its source.
    pub(crate) fn hear_push(
        self: &Arc<Self>,
        name: &ServerName,
        (secret, source): &(String, Source),
        header: &dyn Fn(&str) -> Option<String>,
        body: &[u8],
    ) -> Verdict {
        let verdict = source::judge_webhook(secret, header, body, source);
        if verdict == Verdict::Redeploy {
            self.rebuild(name);
        }
        verdict
    }

    pub fn build(&self, id: u64, after: u64) -> Result<Build, Error> {
        Ok(lock(&self.journals).get(id)?.report(after))
    }

    /// Returns once the build has ended, one way or the other.
    pub async fn cancel_build(&self, id: u64) -> Result<Build, Error> {
        let journal = lock(&self.journals).get(id)?;
        journal.cancel();
        let _ = journal.outcome().await;
        Ok(journal.report(u64::MAX))
    }

    pub(crate) async fn cancel_builds(&self, chosen: impl Fn(&ServerName) -> bool) {
        let unfinished: Vec<_> =
            lock(&self.journals).unfinished().filter(|own| chosen(&own.server)).cloned().collect();
        unfinished.iter().for_each(|journal| journal.cancel());
        for journal in unfinished {
            let _ = journal.outcome().await;
        }
    }

    fn enqueue(self: &Arc<Self>, name: &ServerName, new: NewDeployment) -> Arc<Journal> {
        let is_rebuild = new.settings.is_empty() && new.env.is_empty();
        let mut journals = lock(&self.journals);
        if let Some(waiting) = journals.joinable(name).filter(|_| is_rebuild) {
            return Arc::clone(waiting);
        }
        let earlier = journals.pending(name).cloned();
        let journal = journals.open(name, is_rebuild);
        let (plane, own) = (Arc::clone(self), Arc::clone(&journal));
        tokio::spawn(async move {
            // A cancelled build waits too, or the one behind it would overtake the one ahead.
            if let Some(earlier) = earlier {
                let _ = earlier.outcome().await;
            }
            own.finish(plane.carry_out(&own, &new).await.map_err(|error| error.to_string()));
            plane.fleet.note_build(&own.server, own.outcome().await);
        });
        journal
    }

    async fn carry_out(
        self: &Arc<Self>,
        journal: &Arc<Journal>,
        new: &NewDeployment,
    ) -> Result<Deployed, Error> {
        let _turn = tokio::select! {
            biased;
            () = journal.cancelled() => return Err(Error::Conflict(CANCELLED.into())),
            turn = self.build_turns.acquire() => turn,
        };
        let name = &journal.server;
        let wished = wish(&*self.desk.lock().await, name, new)?;
        let Wish { mut server, declared, secrets } = wished.clone();
        let mut variables = server.env_mut().cloned().unwrap_or_default();
        variables.extend(secrets.clone());
        variables.remove(Sourced::GIT_TOKEN_HOST);
        journal.begin(Mask::new(variables.values().map(String::as_str)));
        let mut offer = Offer::from(server);
        offer.add_secrets(secrets);

        let token = variables.remove(Sourced::GIT_TOKEN);
        let commission = Commission {
            plane: Arc::clone(self),
            journal: Arc::clone(journal),
            offer,
            declared,
            token,
        };
        let verified = commission.carry_out().await.map_err(Error::Invalid)?;
        self.install(name, (new, &wished), verified).await
    }

    async fn install(
        self: &Arc<Self>,
        name: &ServerName,
        (new, wished): (&NewDeployment, &Wish),
        verified: Verified,
    ) -> Result<Deployed, Error> {
        let Verified { deployment, tools, recollections } = verified;
        let mut desk = self.desk.lock().await;
        // A secret may have been set, or the file changed, while it was built.
        let now = wish(&desk, name, new)?;
        if matches!(now.declared, Declared::Entry(_))
            != matches!(wished.declared, Declared::Entry(_))
        {
            return Err(Error::Conflict(format!(
                "`{name}` was declared otherwise during its build"
            )));
        }
        let mut history = desk.history(name).to_vec();
        history.push(Arc::new(deployment));
        history.drain(..history.len().saturating_sub(KEPT_DEPLOYMENTS));
        self.save_server(&mut desk, name, history, now.secrets.clone()).await?;
        if now != *wished {
            self.publish_and_try(&desk, slice::from_ref(name)).await;
            return self.deployed(&desk, name, Some(tools));
        }
        self.fleet.expect(name, recollections);
        self.publish(desk.amendments(slice::from_ref(name))).await;
        let definition = self.fleet.definition(name)?;
        self.fleet.note_trial(name, definition, &Ok(tools));
        self.store.record_trial(name, definition, tools).await?;
        self.flush_recollections().await;
        self.deployed(&desk, name, Some(tools))
    }

    fn deployed(
        &self,
        desk: &Desk,
        name: &ServerName,
        tools: Option<usize>,
    ) -> Result<Deployed, Error> {
        let deployment =
            desk.history(name).last().ok_or_else(|| Error::no_server(name))?.record.info();
        Ok(Deployed { name: name.clone(), url: url_of(&self.url(), name), tools, deployment })
    }
}
