//! Hides files by mounting over them, in new user, mount and PID namespaces.
//!
//! The server sees no process of the gateway or of another caller. The new PID namespace's init
//! ends when the caller does, and the kernel then ends the server's whole tree.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{io, process, thread};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{StatVfsMountFlags, inotify};
use rustix::io::retry_on_intr;
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use crate::{ConfineError, Confinement, failed};

pub(crate) fn enter(confinement: &Confinement) -> Result<(), ConfineError> {
    unshare().map_err(failed("create namespaces"))?;
    go_on_in_child().map_err(failed("start the namespace's first process"))?;
    // A server whose parent is process 1 may take that to mean that its client has died.
    go_on_in_child().map_err(failed("start the namespace's second process"))?;

    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount::mount_change("/", downstream).map_err(failed("detach the mount table"))?;
    let inert = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount("proc", "/proc", "proc", inert, None).map_err(failed("mount /proc"))?;
    cover_folders(confinement).map_err(failed("hide the data folder"))?;
    keep_files_covered(confinement.hidden_files.clone()).map_err(failed("hide the configuration"))
}

#[expect(unsafe_code)]
fn unshare() -> io::Result<()> {
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let flags = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
    // SAFETY: the hazard is unsharing the descriptor table, which these flags leave alone.
    unsafe { rustix::thread::unshare_unsafe(flags) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Only a child can enter a new PID namespace. The parent stays, to stand for it.
#[expect(unsafe_code)]
fn go_on_in_child() -> io::Result<()> {
    // SAFETY: the kernel has just let this process enter a user namespace, which it does only for
    // one with a single thread. So the child inherits no lock that another thread holds.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?),
        _ => {
            crate::unmap_code();
            let waited = retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))?;
            process::exit(waited.and_then(|(_, status)| status.exit_status()).unwrap_or(1))
        }
    }
}

fn cover_folders(confinement: &Confinement) -> io::Result<()> {
    // Opened first, since they are about to go out of sight.
    let paths = confinement.own_folders.iter().chain(&confinement.shown_folders);
    let own: Vec<_> = paths.clone().map(File::open).collect::<Result<_, _>>()?;
    for folder in &confinement.hidden_folders {
        mount::mount(
            "tmpfs",
            folder,
            "tmpfs",
            MountFlags::NOSUID | MountFlags::NODEV,
            c"mode=0700",
        )?;
    }
    for (path, handle) in paths.zip(own) {
        fs::create_dir_all(path)?;
        mount::mount_bind(format!("/proc/self/fd/{}", handle.as_raw_fd()), path)?;
    }
    for folder in &confinement.shown_folders {
        // A user namespace may not drop a flag that the mount came with.
        let kept = rustix::fs::statvfs(folder)?.f_flag
            & (StatVfsMountFlags::NOEXEC | StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV);
        let kept = MountFlags::from_bits_retain(kept.bits().try_into().unwrap_or_default());
        mount::mount_remount(folder, MountFlags::BIND | MountFlags::RDONLY | kept, "")?;
    }
    for folder in &confinement.hidden_folders {
        mount::mount_remount(
            folder,
            MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV,
            "",
        )?;
    }
    Ok(())
}

/// Editors save by renaming a new file into place, which takes a cover off with the old file. So
/// a thread puts it back. Capabilities are per thread, and only that one keeps the right to mount.
fn keep_files_covered(mut files: Vec<PathBuf>) -> io::Result<()> {
    files.retain(|file| file.parent().is_some_and(Path::is_dir));
    if files.is_empty() {
        return Ok(());
    }
    let changes = watch_folders_of(&files);
    cover_files(&files)?;
    thread::spawn(move || {
        loop {
            wait_for_change(changes.as_ref().ok());
            if cover_files(&files).is_err() {
                process::exit(1);
            }
        }
    });
    Ok(())
}

/// It also looks by the clock: a whole folder may be swapped, and inotify may be used up.
fn wait_for_change(changes: Option<&OwnedFd>) {
    let mut watched: Vec<_> =
        changes.iter().map(|changes| PollFd::new(changes, PollFlags::IN)).collect();
    let interval = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
    if let (Ok(1..), Some(changes)) = (rustix::event::poll(&mut watched, Some(&interval)), changes)
    {
        // Which file it was does not matter.
        let _ = rustix::io::read(changes, &mut [0; 4096]);
    }
}

fn watch_folders_of(files: &[PathBuf]) -> io::Result<OwnedFd> {
    let changes = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    for folder in files.iter().filter_map(|file| file.parent()) {
        inotify::add_watch(
            &changes,
            folder,
            inotify::WatchFlags::CREATE | inotify::WatchFlags::MOVED_TO,
        )?;
    }
    Ok(changes)
}

/// A covered file reads as empty, and is no longer a regular file.
fn cover_files(files: &[PathBuf]) -> io::Result<()> {
    for file in files.iter().filter(|file| file.is_file()) {
        match mount::mount_bind("/dev/null", file) {
            Ok(()) | Err(rustix::io::Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
