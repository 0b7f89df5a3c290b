//! A shim's two sockets: stdin, to the control plane, and the lifeline to the data plane.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::Happening;
use super::wire::{self, Instruction, Notice};

pub(super) struct Gateway {
    /// A step of a build has none.
    lifeline: Option<Arc<OwnedFd>>,
}

impl Gateway {
    pub fn follow(lifeline: Option<OwnedFd>, is_lasting: bool, sender: &Sender<Happening>) -> Self {
        follow_control_plane(is_lasting, sender.clone());
        let lifeline = lifeline.map(Arc::new);
        if let Some(lifeline) = lifeline.clone() {
            let sender = sender.clone();
            thread::spawn(move || {
                obey(lifeline.as_fd(), &sender);
                let _ = sender.send(Happening::Stop);
                notify(&Notice::Stopping);
            });
        }
        Self { lifeline }
    }

    /// Tells both planes. Only the data plane gets the descriptors.
    pub fn announce(&self, notice: &Notice, descriptors: &[BorrowedFd]) {
        if let Some(lifeline) = &self.lifeline {
            // It fails only once the data plane has let go, which the thread that reads reports.
            let _ = wire::send(lifeline.as_fd(), notice, descriptors);
        }
        notify(notice);
    }

    pub fn has_let_go(&self) -> bool {
        self.lifeline.as_ref().is_some_and(|lifeline| {
            let mut closed = [PollFd::new(lifeline, PollFlags::RDHUP)];
            rustix::event::poll(&mut closed, Some(&Timespec::default())) == Ok(1)
        })
    }
}

/// Tells the control plane, if there is one.
pub(super) fn notify(notice: &Notice) {
    let _ = wire::send(io::stdin().as_fd(), notice, &[]);
}

fn follow_control_plane(is_lasting: bool, sender: Sender<Happening>) {
    thread::spawn(move || {
        obey(io::stdin().as_fd(), &sender);
        if !is_lasting {
            let _ = sender.send(Happening::Stop);
        }
    });
}

/// Returns once the other side has closed.
fn obey(socket: BorrowedFd, sender: &Sender<Happening>) {
    while let Ok(Some((instruction, descriptors))) = wire::receive(socket) {
        match instruction {
            Instruction::EndRun(run) => drop(sender.send(Happening::EndRun(run))),
            Instruction::Stop => drop(sender.send(Happening::Stop)),
            Instruction::Observe => {
                if descriptors.first().is_some_and(|own| rustix::stdio::dup2_stdin(own).is_ok()) {
                    follow_control_plane(true, sender.clone());
                }
            }
        }
    }
}
