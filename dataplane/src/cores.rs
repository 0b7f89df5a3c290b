//! Which cores this process may use, and keeping a thread to one.

use std::io;

use rustix::process::Pid;
use rustix::thread::CpuSet;

pub fn allowed() -> io::Result<Vec<usize>> {
    let allowed = rustix::thread::sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect())
}

/// `None` is the calling thread.
pub fn pin(thread: Option<Pid>, core: usize) -> io::Result<()> {
    let mut only = CpuSet::new();
    only.set(core);
    Ok(rustix::thread::sched_setaffinity(thread, &only)?)
}
