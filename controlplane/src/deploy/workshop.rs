//! Runs one build: the builder decides on a thread of its own, and each step and candidate that
//! it asks for runs under a shim.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use toolquay_builder::source::{self, Access};
use toolquay_builder::{Launch, Project, Setback, Workshop};
use toolquay_config::link::LogSource;
use toolquay_config::private_files;
use toolquay_config::{Recollections, ServerName, Sourced};
use toolquay_sandbox::jail;
use toolquay_stdio_adapter::shim::wire::{Endpoint, Transport};

use super::{CANCELLED, Journal};
use crate::ControlPlane;
use crate::api::timestamp;
use crate::deployment::{Artifact, Declared, Deployment, Record};
use crate::fleet::{Amendment, Bench, Candidate, Offer};

/// How long a server that serves HTTP gets to answer on stdio too, which costs less.
const STDIO_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Commission {
    pub plane: Arc<ControlPlane>,
    pub journal: Arc<Journal>,
    /// The server, with the variables that it will have.
    pub offer: Offer,
    pub declared: Declared,
    pub token: Option<String>,
}

pub(super) struct Verified {
    pub deployment: Deployment,
    pub tools: usize,
    pub recollections: Recollections,
}

impl Commission {
    pub async fn carry_out(self) -> Result<Verified, String> {
        let (journal, runtime) = (Arc::clone(&self.journal), Handle::current());
        let (finished, outcome) = oneshot::channel();
        // Not one of the runtime's, which would hold up the gateway's exit.
        let builder = thread::Builder::new().name("builder".into());
        builder
            .spawn(move || finished.send(self.build(runtime)).is_ok())
            .map_err(|error| error.to_string())?;
        tokio::select! {
            biased;
            // The thread sees this too, at its next step.
            () = journal.cancelled() => Err(CANCELLED.into()),
            outcome = outcome => outcome.map_err(|_| "the builder crashed".to_owned())?,
        }
    }

    fn build(self, runtime: Handle) -> Result<Verified, String> {
        let Self { plane, journal, offer, token, .. } = &self;
        let (launcher, server) = (&plane.fleet.launcher, &offer.server);
        let sourced = server.sourced().ok_or("it has no source")?;
        let id = Artifact::new_id();
        let artifact = Artifact::at(&plane.data, &server.name, &id);
        let (tree, is_sandboxed) = (artifact.tree(), server.walls.is_some());
        let unwritable = |error: io::Error| format!("cannot write to {}: {error}", tree.display());
        private_files::create_folder(&tree).map_err(unwritable)?;
        let mut site = Site {
            commission: &self,
            sourced,
            bench: launcher
                .bench(server.walls.as_ref(), &tree, plane.fleet.secret_files())
                .map_err(unwritable)?,
            deadline: Instant::now() + sourced.build_limit,
            runtime,
            id,
            artifact,
            commit: None,
            verified: None,
        };
        if is_sandboxed {
            site.run(&Bench::idle_step()).map_err(|setback| setback.cause)?;
        }

        journal.say(&format!("Fetching {}", sourced.recipe.source));
        let hidden = launcher.hidden_paths(&plane.fleet.secret_files());
        let access = Access {
            token: token.as_deref(),
            hidden: &hidden,
            environment: &|name| std::env::var(name).ok(),
        };
        let fetched = source::fetch(&sourced.recipe.source, &tree, &access)
            .map_err(|error| error.to_string())?;
        fetched.notes.iter().for_each(|note| journal.say(note));
        site.commit = fetched.commit;
        if is_sandboxed {
            jail::hand_over(&tree).map_err(unwritable)?;
        }

        let project = Project {
            recipe: &sourced.recipe,
            tree: &tree,
            inside: if is_sandboxed { Path::new(jail::APP) } else { &tree },
            committed_at: fetched.committed_at,
            variables: &Vec::from_iter(sourced.env.keys().cloned()),
        };
        toolquay_builder::build(&project, &launcher.toolchains(journal.asked_at), &mut site)
            .map_err(|error| error.to_string())?;
        // The store is about to say that these files exist.
        File::open(&tree).and_then(|tree| Ok(rustix::fs::syncfs(tree)?)).map_err(unwritable)?;
        site.verified.take().ok_or_else(|| "no candidate was verified".into())
    }
}

struct Site<'a> {
    commission: &'a Commission,
    sourced: &'a Sourced,
    bench: Bench,
    deadline: Instant,
    runtime: Handle,
    id: String,
    artifact: Arc<Artifact>,
    commit: Option<String>,
    verified: Option<Verified>,
}

/// How a candidate did not pass.
enum Miss {
    Failed(String),
    ServesHttp(Endpoint),
    /// The whole build is over.
    Stopped(String),
}

impl Workshop for Site<'_> {
    fn say(&mut self, text: &str) {
        self.commission.journal.say(text);
    }

    fn run(&mut self, step: &Launch) -> Result<(), Setback> {
        let Commission { plane, journal, .. } = self.commission;
        let before = journal.last_sequence();
        let hear = |source, text: &str, is_cut| journal.hear(source, text, is_cut);
        let running = plane.fleet.launcher.run_step(step, &self.bench, hear, self.stopped());
        let (cause, is_final) = match self.runtime.block_on(running) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(cause)) => (cause, false),
            Err(error) => (error.to_string(), true),
        };
        Err(Setback { cause, last_words: journal.last_words(before), is_final })
    }

    fn verify(&mut self, launch: &Launch) -> Result<(), Setback> {
        let Commission { journal, offer, .. } = self.commission;
        // Outside a sandbox, a port would be open to all on the host, and the same for every caller.
        let mut transport = match offer.server.walls {
            Some(_) => Transport::Unknown(launch.http_paths.clone()),
            None => Transport::Stdio,
        };
        loop {
            let before = journal.last_sequence();
            let (cause, is_final) = match self.runtime.block_on(self.attempt(launch, transport)) {
                Ok(verified) => {
                    self.verified = Some(verified);
                    return Ok(());
                }
                Err(Miss::ServesHttp(endpoint)) => {
                    journal.say(&format!(
                        "It serves HTTP on port {} at {}",
                        endpoint.address.port(),
                        endpoint.path
                    ));
                    transport = Transport::Http(endpoint);
                    continue;
                }
                Err(Miss::Failed(cause)) => (cause, false),
                Err(Miss::Stopped(cause)) => (cause, true),
            };
            return Err(Setback { cause, last_words: journal.last_words(before), is_final });
        }
    }
}

impl Site<'_> {
    /// Ends when the build must, with the reason.
    async fn stopped(&self) -> String {
        tokio::select! {
            () = self.commission.journal.cancelled() => CANCELLED.into(),
            () = sleep_until(self.deadline) => format!(
                "the build went over its limit of {} s (`build_seconds`)",
                self.sourced.build_limit.as_secs()
            ),
        }
    }

    /// Serves the candidate under a name that no client can use, for as long as it takes to try it.
    async fn attempt(&self, launch: &Launch, transport: Transport) -> Result<Verified, Miss> {
        let Commission { plane, journal, offer, declared, .. } = self.commission;
        let record = Record {
            id: self.id.clone(),
            declared: declared.clone(),
            recipe: self.sourced.recipe.clone(),
            is_sandboxed: offer.server.walls.is_some(),
            launch: launch.clone(),
            transport,
            commit: self.commit.clone(),
            created_at: timestamp(SystemTime::now()),
        };
        let mut deployment = Deployment { record, artifact: Arc::clone(&self.artifact) };
        let (name, (probed, probes)) = (ServerName::of_candidate(journal.id), flume::unbounded());
        let mut offer = offer.clone();
        offer.server.name = name.clone();
        offer.deployment = Some(Arc::new(deployment.clone()));
        offer.candidate = Some(Candidate { journal: Arc::clone(journal), probed });
        plane.fleet.publish(vec![offer.into()]).await;

        let outcome = tokio::select! {
            biased;
            cause = self.stopped() => Err(Miss::Stopped(cause)),
            outcome = self.shake_hands(&name, &probes) => outcome,
        };
        let recollections = plane.fleet.recollections_of(&name);
        // Its last words are heard only while it is listed.
        plane.fleet.stop_instances_of(&name).await;
        plane.fleet.publish(vec![Amendment::Withdraw(name)]).await;
        if let Transport::Unknown(_) = deployment.record.transport {
            deployment.record.transport = Transport::Stdio;
        }
        Ok(Verified { deployment, tools: outcome?, recollections })
    }

    /// Returns the number of tools.
    async fn shake_hands(
        &self,
        name: &ServerName,
        probes: &flume::Receiver<Result<Endpoint, String>>,
    ) -> Result<usize, Miss> {
        let Commission { plane, journal, offer, .. } = self.commission;
        let limit = self.sourced.start_limit;
        let probed = async {
            loop {
                match probes.recv_async().await {
                    Ok(Ok(endpoint)) => break sleep(STDIO_GRACE).map(|()| endpoint).await,
                    // It may be a port for something else, of a server that is slow on stdio.
                    Ok(Err(finding)) => {
                        journal.hear(LogSource::Sandbox, &format!("it {finding}"), false)
                    }
                    Err(_) => std::future::pending().await,
                }
            }
        };
        let tools = tokio::select! {
            tried = plane.fleet.try_plainly(name) => match tried {
                Ok(tried) => tried.map_err(|failure| Miss::Failed(failure.cause))?,
                Err(error) => return Err(Miss::Stopped(error.to_string())),
            },
            endpoint = probed => return Err(Miss::ServesHttp(endpoint)),
            () = sleep(limit) => {
                let hint = if offer.server.walls.is_none() { "; one that speaks only HTTP needs bubblewrap" } else { "" };
                return Err(Miss::Failed(format!("did not answer within {} s (`start_seconds`){hint}", limit.as_secs())));
            }
        };
        let _ = timeout(limit, plane.fleet.try_fully(name)).await;
        Ok(tools)
    }
}
