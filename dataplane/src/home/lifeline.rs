//! The socket to an instance's shim. Through it, restarts and stops need no control plane.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::net::Shutdown;
use toolquay_config::link::{Descriptor, Launch, Next};
use toolquay_stdio_adapter::shim::wire::{self, Instruction, Notice};

use crate::runtime::{self, Stream, StreamKind};

/// How long the control plane gets to say why a shim has ended.
const EXPLANATION_WAIT: Duration = Duration::from_secs(2);

/// What happened to an instance's process.
pub enum Lifecycle {
    Started { stdin: OwnedFd, stdout: OwnedFd },
    Exited { cause: String, next: Next },
}

/// Empty until the shim has been launched.
#[derive(Default)]
pub struct Lifeline(OnceCell<OwnedFd>);

impl Lifeline {
    pub fn end_run(&self, run: u64) {
        // If the shim is gone, its notices are about to end.
        let _ = self.0.get().map(|own| wire::send(own.as_fd(), &Instruction::EndRun(run), &[]));
    }

    /// Unlike closing, this takes effect at once, whoever else has the socket.
    pub fn let_go(&self) {
        let _ = self.0.get().map(|own| rustix::net::shutdown(own, Shutdown::Both));
    }

    /// Passes on what becomes of the process, ending with the end of its shim.
    pub async fn hold(
        self: Rc<Self>,
        launches: flume::Receiver<Launch>,
        changes: flume::Sender<Lifecycle>,
    ) {
        let cause = match launches.recv_async().await {
            Ok(Launch::Started(_, Descriptor { socket: Some(socket) })) => {
                match self.listen(socket, &changes).await {
                    Err(error) => format!("could not be run: {error}"),
                    Ok(()) => {
                        match runtime::within(EXPLANATION_WAIT, launches.recv_async()).await {
                            Ok(Ok(Launch::Failed(cause))) => cause,
                            _ => "was stopped, since its shim, or the control plane that relays it, is out of reach".into(),
                        }
                    }
                }
            }
            Ok(Launch::Failed(cause)) => cause,
            _ => "could not be run: its shim, or the control plane that relays it, is out of reach"
                .into(),
        };
        let _ = changes.send(Lifecycle::Exited { cause, next: Next::Nothing });
    }

    async fn listen(&self, socket: OwnedFd, changes: &flume::Sender<Lifecycle>) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        // Only to wait on: packets are read by `wire`.
        let watched = Stream::new(socket.try_clone()?, StreamKind::Socket)?;
        let socket = self.0.get_or_init(|| socket);
        loop {
            let change = match wire::receive(socket.as_fd()) {
                Ok(None) => return Ok(()),
                Ok(Some((Notice::Exited { cause, next }, _))) => Lifecycle::Exited { cause, next },
                Ok(Some((_, descriptors))) => {
                    let [stdin, stdout] = descriptors
                        .try_into()
                        .map_err(|_| io::Error::other("the gateway is out of file descriptors"))?;
                    Lifecycle::Started { stdin, stdout }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    watched.readable().await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let _ = changes.send(change);
        }
    }
}
