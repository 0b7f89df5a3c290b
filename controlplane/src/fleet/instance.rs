//! One instance from start to end: launch its shim, pass on what that says, clean up after it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::timeout;
use toolquay_config::link::{Berth, Descriptor, Launch, LogLine, LogSource, Next, Order};
use toolquay_config::{Caller, Program, ServerName, Upstream};
use toolquay_sandbox::Folders;
use toolquay_sandbox::jail::{self, MountKind};
use toolquay_stdio_adapter::shim::wire::{self, Job, Notice, Role, Transport};

use super::logs::printable;
use super::roster::{Enrolment, Home, InstanceKey};
use super::scratch::Scratch;
use super::site::{Needs, Site};
use super::{Candidate, Fleet, Setting, shim};
use crate::api::State;

/// Most calls are short. After a switch-over, this lets the old process end before the new one
/// opens the same files.
const ELDER_GRACE: Duration = Duration::from_secs(2);

struct Instance {
    fleet: Arc<Fleet>,
    id: InstanceKey,
    server: ServerName,
    /// Whoever asked for a trial says how it went.
    is_trial: bool,
}

pub(super) fn start(
    fleet: &Arc<Fleet>,
    id: InstanceKey,
    server: ServerName,
    caller: Option<Caller>,
) {
    let enrolled = fleet.roster().enrol(id, &server, caller);
    let instance = Instance {
        fleet: Arc::clone(fleet),
        id,
        server,
        is_trial: caller == Some(Caller::Gateway),
    };
    match enrolled {
        Ok((enrolment, control)) => drop(tokio::spawn(instance.live(enrolment, control))),
        Err(cause) => instance.tell(Launch::Failed(cause.into())),
    }
}

/// Follows an instance that has outlasted the control plane, unless it is followed already.
pub(super) fn adopt(fleet: &Arc<Fleet>, id: InstanceKey, berth: &Berth) {
    let Ok((socket, theirs)) = wire::socket_pair() else { return };
    let Some((control, is_masked)) = fleet.roster().adopt(id, berth) else { return };
    fleet.order(id.run, Order::Observe(id.id, Descriptor { socket: Some(theirs) }));
    let instance =
        Instance { fleet: Arc::clone(fleet), id, server: berth.server.clone(), is_trial: false };
    let scratch = fleet.launcher.scratch_numbered(berth.scratch);
    tokio::spawn(async move {
        let hear = |notice| match notice {
            Notice::Printed { .. } if !is_masked => {}
            notice => instance.hear(notice, None),
        };
        let _ = shim::converse(socket, hear, async { drop(control.await) }).await;
        instance.end(scratch).await;
    });
}

impl Instance {
    async fn live(self, enrolment: Enrolment, mut control: oneshot::Receiver<()>) {
        let fleet = &self.fleet;
        let _ = timeout(ELDER_GRACE, fleet.wait_until(|roster| !roster.has_elder(self.id))).await;
        fleet.wait_until(|roster| !roster.has_predecessor(self.id)).await;
        let scratch = fleet.launcher.scratch();
        if control.try_recv() == Err(TryRecvError::Closed) {
            self.tell(Launch::Failed("was stopped".into()));
        } else if !fleet.make_room(self.id).await {
            let cause = "was not started, since the gateway is at `--max-instances` and all are busy; try again later";
            self.tell(Launch::Failed(cause.into()));
        } else if let Err(error) = self.run(&enrolment, control, scratch.as_ref()).await {
            let cause = format!("could not be run: {error}");
            self.exited(&cause, Next::Nothing);
            self.tell(Launch::Failed(cause));
        }
        self.end(scratch).await;
    }

    async fn end(self, scratch: Option<Scratch>) {
        if let Some(scratch) = scratch {
            scratch.empty().await;
        }
        self.fleet.roster().remove(self.id);
        self.fleet.changed.notify_waiters();
    }

    /// Returns `Ok` only if the instance was stopped on purpose.
    async fn run(
        &self,
        enrolment: &Enrolment,
        control: oneshot::Receiver<()>,
        scratch: Option<&Scratch>,
    ) -> io::Result<()> {
        let Enrolment { offer, definition, caller, home, .. } = enrolment;
        let is_layered = offer.deployment.is_some() && matches!(home, Home::Private(_));
        let slot = is_layered.then(|| self.fleet.roster().take_slot(self.id));
        let (job, site) = self.arrange(enrolment, scratch, slot.unwrap_or_default()).await?;
        let (lifeline, theirs) = wire::socket_pair()?;
        let claim = scratch.filter(|_| self.is_lasting()).map(Scratch::claim).transpose()?;
        let handed: Vec<_> = [&theirs].into_iter().chain(&claim).map(OwnedFd::as_fd).collect();
        let shim = self.fleet.launcher.launch(job, &site, &handed)?;
        drop((theirs, claim));

        let (server, scratch) = (self.server.clone(), scratch.map_or(0, |own| own.number));
        let berth = Berth { server, caller: *caller, definition: *definition, scratch, slot };
        self.tell(Launch::Started(berth, Descriptor { socket: Some(lifeline) }));
        let hear = |notice| self.hear(notice, offer.candidate.as_ref());
        shim.follow(hear, async { drop(control.await) }).await
    }

    fn is_lasting(&self) -> bool {
        matches!(self.fleet.setting, Setting::Gateway { instances_outlast_it: true, .. })
    }

    async fn arrange(
        &self,
        enrolment: &Enrolment,
        scratch: Option<&Scratch>,
        slot: usize,
    ) -> io::Result<(Job, Site)> {
        let Enrolment { offer, home, credentials, secret_files, .. } = enrolment;
        let scratch = scratch.map(|own| &own.folder);
        let (launcher, server) = (&self.fleet.launcher, &offer.server);
        let within = |name| scratch.map(|scratch| scratch.join(name));
        let folders = Folders {
            home: match home {
                Home::Account => None,
                Home::Private(owner) => Some(launcher.homes_of(&server.name).join(owner)),
                Home::Throwaway => within("home"),
            },
            temporary: within("t"),
        };
        let mut site = Site {
            walls: server.walls.clone(),
            folders,
            secret_files: secret_files.clone(),
            ..Site::default()
        };
        let (mut program, transport) = match (&server.upstream, &offer.deployment) {
            (Ok(Upstream::Source(sourced)), Some(deployment)) => {
                let (launch, artifact) = (&deployment.record.launch, &deployment.artifact);
                let writes = match home {
                    Home::Private(owner) => Some(artifact.writes(&format!("{owner}.{slot}"))),
                    _ => scratch.cloned(),
                };
                // Outside bubblewrap there is no layer, and callers must not write to one folder.
                let writes = writes.filter(|_| server.walls.is_some());
                let kind = writes
                    .as_ref()
                    .map_or(MountKind::ReadOnly, |own| MountKind::Layered(own.join("app")));
                site.folders.temporary =
                    writes.map(|own| own.join("tmp")).or(site.folders.temporary);
                (site.app, site.toolchains) =
                    (Some((artifact.tree(), kind)), launch.toolchains.clone());
                let mut program = launch.program.clone();
                program.env.extend(sourced.env.clone());
                (program, deployment.record.transport.clone())
            }
            (Ok(Upstream::Program(program)), _) => match &server.walls {
                None => (program.clone(), Transport::Stdio),
                Some(walls) => {
                    let tools = launcher.tools().await;
                    (site.toolchains, site.needs) = (tools.folders.clone(), Needs::Settings);
                    let env = tools.env.clone().into_iter().chain(program.env.clone()).collect();
                    let cwd = walls.folder.clone().unwrap_or_else(|| jail::HOME.into());
                    (Program { env, cwd, ..program.clone() }, Transport::Stdio)
                }
            },
            _ => return Err(io::Error::other("it has no command")),
        };
        program.env.extend(credentials.clone());
        let name = offer.candidate.as_ref().map_or(&server.name, |own| &own.journal.server).clone();
        let (max_restarts, is_lasting) = (server.policy.max_restarts, self.is_lasting());
        let role = Role::Server { name, max_restarts, transport, is_lasting };
        Ok((Job { program, role }, site))
    }

    fn hear(&self, notice: Notice, candidate: Option<&Candidate>) {
        match notice {
            Notice::Printed { text, is_cut } => self.log(LogSource::Stderr, text, is_cut),
            Notice::Remark(text) => self.log(LogSource::Sandbox, text, false),
            Notice::Stopping => self.fleet.stop(self.id),
            Notice::Exited { cause, next: Next::Nothing } => {
                self.fleet.stop(self.id);
                self.log(LogSource::Gateway, cause, false)
            }
            Notice::Exited { cause, next } => self.exited(&cause, next),
            Notice::Started => {
                self.log(LogSource::Gateway, "started".into(), false);
                self.fleet.roster().update(self.id, State::Running, None);
                self.report_health(None);
            }
            Notice::Probed(found) => drop(candidate.map(|own| own.probed.send(found))),
            Notice::Finished(_) => {}
        }
    }

    fn exited(&self, cause: &str, next: Next) {
        let account = printable(&next.explain(cause, Duration::ZERO));
        let state = match next {
            Next::Restart(_) => State::Restarting,
            Next::Renewal(_) => State::RestartBudgetSpent,
            Next::Nothing => State::Failed,
        };
        self.fleet.roster().update(self.id, state, Some(&printable(cause)));
        self.report_health(
            (state == State::RestartBudgetSpent)
                .then(|| "the server's restart budget is spent".into()),
        );
        if !self.is_trial && self.fleet.setting != Setting::Adapter {
            tracing::warn!(server = %self.server, "an instance {account}");
        }
        self.log(LogSource::Gateway, account, false);
    }

    fn report_health(&self, complaint: Option<String>) {
        if self.fleet.setting == Setting::Adapter {
            self.fleet.order(self.id.run, Order::Health(complaint));
        }
    }

    fn tell(&self, launch: Launch) {
        self.fleet.order(self.id.run, Order::Instance(self.id.id, launch));
    }

    fn log(&self, source: LogSource, text: String, is_cut: bool) {
        let (server, instance) = (self.server.clone(), self.id.id);
        self.fleet
            .log(self.id.run, &LogLine { server, instance, source, text, is_cut, dropped: 0 });
    }
}
