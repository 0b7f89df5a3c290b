//! Data planes as they come and go, and what they ask of the control plane.

use std::sync::Arc;
use std::time::Duration;

use toolquay_config::link::{Answer, Order, Question, Ticket};
use toolquay_config::usage::Usage;

use crate::api::{DataPlane, timestamp};
use crate::fleet::{Overseer, Plane};
use crate::store::StoredPlane;
use crate::{ControlPlane, Error, lock};

/// One that was joined when the last run ended, and is not back by then, is noted as gone.
const ROLL_CALL: Duration = Duration::from_secs(30);

impl ControlPlane {
    /// Those in other processes.
    pub async fn data_planes(&self) -> Result<Vec<DataPlane>, Error> {
        let _noted = self.noting_planes.lock().await;
        let joined = self.fleet.planes();
        let describe = |StoredPlane { introduction: own, is_local, changed, .. }| {
            let live = joined.iter().find(|plane| plane.id() == Some(&own.id));
            DataPlane {
                id: own.id,
                host: own.host,
                url: own.url,
                workers: own.workers,
                driver: own.driver,
                local: is_local,
                joined: live.is_some(),
                since: timestamp(changed),
                snapshot: live.and_then(|plane| plane.version()),
            }
        };
        Ok(self.store.planes().await?.into_iter().map(describe).collect())
    }

    pub(crate) fn expect_planes(self: &Arc<Self>, mut known: Vec<StoredPlane>) {
        known.retain(|own| own.is_joined);
        self.fleet.expect_planes(known.iter().map(|own| own.introduction.id.clone()).collect());
        let plane = Arc::clone(self);
        tokio::spawn(async move {
            tokio::time::sleep(ROLL_CALL).await;
            for own in known.iter().filter(|own| !plane.is_joined(&own.introduction.id)) {
                let _ = plane.store.note_plane(&own.introduction, own.is_local, false).await;
            }
        });
    }

    fn is_joined(&self, id: &str) -> bool {
        self.fleet.planes().iter().any(|own| own.id() == Some(id))
    }

    fn note_plane(self: Arc<Self>, plane: &Arc<Plane>) {
        let Some(introduction) = plane.introduction.clone() else { return };
        let is_local = plane.is_local;
        tokio::spawn(async move {
            let _in_turn = self.noting_planes.lock().await;
            let is_joined = self.is_joined(&introduction.id);
            if let Err(error) = self.store.note_plane(&introduction, is_local, is_joined).await {
                tracing::warn!("cannot note data plane {}: {error}", introduction.id);
            }
        });
    }
}

impl Overseer for ControlPlane {
    fn joined(self: Arc<Self>, plane: &Arc<Plane>) {
        let Some(own) = &plane.introduction else { return };
        tracing::info!("data plane {} has joined from {:?}, at {:?}", own.id, own.host, own.url);
        lock(&self.accounts).greet(plane);
        self.note_plane(plane);
    }

    fn left(self: Arc<Self>, plane: &Arc<Plane>) {
        if let Some(id) = plane.id().filter(|id| !self.is_joined(id)) {
            tracing::warn!("data plane {id} has left");
            self.note_plane(plane);
        }
    }

    fn used(&self, plane: &Arc<Plane>, number: Option<u64>, usage: Usage) {
        self.take_usage(plane, number, usage);
    }

    fn asked(self: Arc<Self>, plane: &Arc<Plane>, ticket: Ticket, question: Question) {
        let plane = Arc::clone(plane);
        tokio::spawn(async move {
            let answer = match question {
                Question::Web(request) => Answer::Web(self.authority.answer(*request).await),
                Question::SigningKeys(server) => {
                    self.issuers.refresh(&self.fleet, &server).await;
                    Answer::Done
                }
            };
            plane.order(Order::Answer(ticket, answer));
        });
    }
}
