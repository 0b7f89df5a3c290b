//! A shim's process, from the gateway's side.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use futures_util::FutureExt;
use rustix::process::{Pid, Signal};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::process::Child;
use toolquay_stdio_adapter::shim::wire::{self, Instruction, Notice};

/// A shim needs two seconds at most to stop its server.
const STOP_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Shim {
    pub process: Child,
    pub socket: OwnedFd,
}

impl Shim {
    /// Hears its notices until it ends, or until `stop` has come and it has been stopped. Only
    /// the second is `Ok`.
    pub async fn follow(
        self,
        hear: impl FnMut(Notice),
        stop: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let Self { process, socket } = self;
        let stopped = converse(socket, hear, stop).await;

        // A shim that was killed leaves its server behind. It is not yet reaped, so the number
        // of its process group cannot be anyone else's.
        if let Some(group) = process.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        let output = process.wait_with_output().await?;
        match String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("error: ") {
            _ if matches!(stopped, Ok(true)) => Ok(()),
            "" => Err(stopped.err().unwrap_or_else(|| io::Error::other("its shim was killed"))),
            complaint => Err(io::Error::other(complaint.to_owned())),
        }
    }
}

/// Returns whether the shim was told to end.
pub(super) async fn converse(
    socket: OwnedFd,
    mut hear: impl FnMut(Notice),
    stop: impl Future<Output = ()>,
) -> io::Result<bool> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    // Only to wait on: packets are read by `wire`.
    let socket = UnixStream::from_std(socket.into())?;
    let mut notices = std::pin::pin!(async {
        while let Some((notice, _)) =
            socket.async_io(Interest::READABLE, || wire::receive(socket.as_fd())).await?
        {
            hear(notice);
            // A flood of output must leave room for the admin API.
            tokio::task::consume_budget().await;
        }
        io::Result::Ok(())
    });
    let mut stop = std::pin::pin!(stop);
    tokio::select! {
        // Its own notices may have said that it was stopped.
        ended = &mut notices => return ended.map(|()| stop.now_or_never().is_some()),
        () = &mut stop => {}
    }
    // If it is gone, its notices are about to end.
    let _ = wire::send(socket.as_fd(), &Instruction::Stop, &[]);
    let _ = tokio::time::timeout(STOP_LIMIT, notices).await;
    Ok(true)
}
