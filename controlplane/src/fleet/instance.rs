//! One instance from start to end: launch its shim, pass on what that says, clean up after it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::watch;
use toolquay_config::link::{Caller, InstanceId, Lifecycle, LogLine, LogSource, Next, Order};
use toolquay_config::{ServerName, Upstream};
use toolquay_sandbox::Folders;
use toolquay_stdio_adapter::shim::wire::{self, EndRun, Job, Notice};

use super::launcher::Shim;
use super::logs::printable;
use super::roster::Enrolment;
use super::{Fleet, Setting};
use crate::api::State;

/// A shim needs two seconds at most to stop its server.
const STOP_LIMIT: Duration = Duration::from_secs(5);

struct Instance {
    fleet: Arc<Fleet>,
    id: InstanceId,
    server: ServerName,
}

pub(super) fn start(
    fleet: &Arc<Fleet>,
    id: InstanceId,
    server: ServerName,
    caller: Option<Caller>,
) {
    let enrolled = fleet.roster().enrol(id, &server, caller);
    let instance = Instance { fleet: Arc::clone(fleet), id, server };
    match enrolled {
        Ok(enrolment) => drop(tokio::spawn(instance.live(enrolment))),
        Err(cause) => instance.tell(Lifecycle::Exited { cause: cause.into(), next: Next::Nothing }),
    }
}

impl Instance {
    async fn live(self, mut enrolment: Enrolment) {
        self.fleet.wait_until(|roster| !roster.has_predecessor(self.id)).await;
        let folders = self.fleet.launcher.folders(&enrolment.server, enrolment.home);
        let is_wanted = enrolment.control.has_changed().is_ok();
        if is_wanted && let Err(error) = self.run(&mut enrolment, &folders).await {
            self.exited(format!("could not be run: {error}"), Next::Nothing);
        }
        if let Some(temporary) = folders.temporary {
            // What cannot be removed now is tried again when the gateway next starts.
            let _ = tokio::task::spawn_blocking(|| std::fs::remove_dir_all(temporary)).await;
        }
        self.fleet.roster().remove(self.id);
        self.fleet.instance_ended.notify_waiters();
    }

    /// Returns `Ok` only if the instance was stopped on purpose.
    async fn run(&self, enrolment: &mut Enrolment, folders: &Folders) -> io::Result<()> {
        let Ok(Upstream::Program(program)) = enrolment.server.upstream.clone() else {
            return Err(io::Error::other("it has no command"));
        };
        let job = Job { program, max_restarts: enrolment.server.policy.max_restarts };
        let Shim { process, socket } =
            self.fleet.launcher.launch(job, folders, &enrolment.secret_files)?;
        let stopped = self.follow(socket, &mut enrolment.control).await;

        // A shim that was killed leaves its server behind. It is not yet reaped, so the number
        // of its process group cannot be anyone else's.
        if let Some(group) = process.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        let output = process.wait_with_output().await?;
        match String::from_utf8_lossy(&output.stderr).trim() {
            _ if matches!(stopped, Ok(true)) => Ok(()),
            "" => Err(stopped.err().unwrap_or_else(|| io::Error::other("its shim was killed"))),
            complaint => Err(io::Error::other(complaint.to_owned())),
        }
    }

    /// Follows the shim until it ends. Returns whether it was told to.
    async fn follow(
        &self,
        socket: OwnedFd,
        control: &mut watch::Receiver<u64>,
    ) -> io::Result<bool> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        // Only to wait on: packets are read by `wire`.
        let socket = UnixStream::from_std(socket.into())?;
        let mut notices = std::pin::pin!(self.hear_all(&socket));
        loop {
            tokio::select! {
                ended = &mut notices => return ended.map(|()| false),
                changed = control.changed() => match changed {
                    // If the shim is gone, its notices are about to end.
                    Ok(()) => drop(wire::send(socket.as_fd(), &EndRun { run: *control.borrow() }, &[])),
                    Err(_) => break,
                },
            }
        }
        rustix::net::shutdown(&socket, rustix::net::Shutdown::Write)?;
        let _ = tokio::time::timeout(STOP_LIMIT, notices).await;
        Ok(true)
    }

    async fn hear_all(&self, socket: &UnixStream) -> io::Result<()> {
        while let Some((notice, descriptors)) =
            socket.async_io(Interest::READABLE, || wire::receive(socket.as_fd())).await?
        {
            match notice {
                Notice::Stderr(text) => self.log(LogSource::Stderr, text),
                Notice::Exited { cause, next: Next::Nothing } => {
                    self.log(LogSource::Gateway, cause)
                }
                Notice::Exited { cause, next } => self.exited(cause, next),
                Notice::Started => {
                    let [stdin, stdout] = descriptors
                        .try_into()
                        .map_err(|_| io::Error::other("the gateway is out of file descriptors"))?;
                    self.log(LogSource::Gateway, "started".into());
                    self.fleet.roster().update(self.id, State::Running, None);
                    self.report_health(None);
                    self.tell(Lifecycle::Started { stdin, stdout });
                }
            }
            // A flood of stderr must leave room for the admin API.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn exited(&self, cause: String, next: Next) {
        let account = printable(&next.explain(&cause, Duration::ZERO));
        let state = match next {
            Next::Restart(_) => State::Restarting,
            Next::Renewal(_) => State::RestartBudgetSpent,
            Next::Nothing => State::Failed,
        };
        self.fleet.roster().update(self.id, state, Some(&printable(&cause)));
        self.report_health(
            (state == State::RestartBudgetSpent)
                .then(|| "the server's restart budget is spent".into()),
        );
        self.log(LogSource::Gateway, account);
        self.tell(Lifecycle::Exited { cause, next });
    }

    fn report_health(&self, complaint: Option<String>) {
        if self.fleet.setting == Setting::Adapter {
            self.fleet.order(Order::Health(complaint));
        }
    }

    fn tell(&self, change: Lifecycle) {
        self.fleet.order(Order::Instance(self.id, change));
    }

    fn log(&self, source: LogSource, text: String) {
        self.fleet.log(&LogLine {
            server: self.server.clone(),
            instance: self.id,
            source,
            text,
            dropped: 0,
        });
    }
}
