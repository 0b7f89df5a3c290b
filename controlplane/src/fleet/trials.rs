//! Trying servers, and keeping what they and their instances say of themselves.

use toolquay_config::Caller;
use toolquay_config::link::Chore;
use toolquay_config::{Audience, Digest, Isolation, Recollections, Remembered, ServerName};
use toolquay_protocol::ClientCapabilities;

use super::{Fleet, printable};
use crate::Error;
use crate::store::Kept;

/// How many tools a server has, or why it does not work.
pub type Trial = Result<usize, TrialFailure>;

pub struct TrialFailure {
    pub cause: String,
    /// The end of what the server printed.
    pub last_words: Vec<String>,
}

impl Fleet {
    pub(crate) async fn try_server(&self, name: &ServerName) -> Result<Trial, Error> {
        let outcome = self.try_plainly(name).await?;
        if outcome.is_ok() {
            self.try_fully(name).await;
        }
        Ok(outcome)
    }

    /// As a client with no capabilities.
    pub(crate) async fn try_plainly(&self, name: &ServerName) -> Result<Trial, Error> {
        let before = self.roster().server(name)?.log.last_sequence();
        let cause = match self.try_as(name, ClientCapabilities::default()).await? {
            Ok(tools) => return Ok(Ok(tools)),
            Err(cause) => cause,
        };
        let mut roster = self.roster();
        let listed = roster.server(name)?;
        let cause = cause.strip_prefix(&format!("server `{name}` ")).unwrap_or(&cause);
        let cause = printable(&listed.mask().apply(cause, false));
        Ok(Err(TrialFailure { cause, last_words: listed.log.last_words(before) }))
    }

    /// Finds out whether a client's capabilities change what the server lists. If they do not,
    /// no caller need wake it for a list. This is worth a second start only where every caller
    /// may see what a trial saw.
    pub(crate) async fn try_fully(&self, name: &ServerName) {
        let is_worthwhile = self.offer(name).is_ok_and(|offer| {
            let policy = &offer.server.policy;
            offer.is_apart() && policy.isolation != Isolation::Shared && !policy.cache.is_zero()
        });
        if is_worthwhile {
            let _ = self.try_as(name, ClientCapabilities::ALL.without_roots()).await;
        }
    }

    async fn try_as(
        &self,
        name: &ServerName,
        capabilities: ClientCapabilities,
    ) -> Result<Result<usize, String>, Error> {
        self.own.chore(Chore::Try(name.clone(), capabilities)).await
    }

    pub(crate) fn note_trial(&self, name: &ServerName, definition: Digest, outcome: &Trial) {
        self.roster().note_trial(name, definition, outcome);
    }

    /// Whether the server could be answered for while it sleeps, if only it were tried.
    pub(crate) fn lacks_recollections(&self, name: &ServerName) -> bool {
        self.roster().published.routes.get(name).is_some_and(|route| {
            !route.policy.cache.is_zero() && route.recollections.iter().next().is_none()
        })
    }

    /// What a candidate said in its trials, even if its instance was a shared one.
    pub(crate) fn recollections_of(&self, candidate: &ServerName) -> Recollections {
        let mut of_trials = Recollections::default();
        for (audience, own) in
            self.roster().recollections(candidate).into_iter().flat_map(Recollections::iter)
        {
            of_trials.insert(Audience { caller: Caller::Gateway, ..*audience }, own.clone());
        }
        of_trials
    }

    /// Gives them to the definition of the server that is published next.
    pub(crate) fn expect(&self, name: &ServerName, recollections: Recollections) {
        self.roster().expected.insert(name.clone(), (None, recollections));
    }

    /// Takes one from the store, ahead of the first snapshot.
    pub(crate) fn restore(
        &self,
        Remembered { server, definition, audience, recollection }: Remembered,
    ) {
        let mut roster = self.roster();
        let (_, kept) =
            roster.expected.entry(server).or_insert((Some(definition), Recollections::default()));
        kept.insert(audience, recollection);
    }

    /// What no server of the first snapshot has claimed.
    pub(crate) fn forget_expected(&self) {
        self.roster().expected.clear();
    }

    pub(crate) fn take_remembered(&self) -> Vec<Kept> {
        self.roster().take_unstored()
    }
}
