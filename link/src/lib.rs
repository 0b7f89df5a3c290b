//! Carries the messages of `toolquay_config::link` between processes.
//!
//! A data plane dials in: on the same machine to a socket in the data folder, and from elsewhere
//! by TLS to the admin port. Each plane sees the same channels as it does under `up`.

mod frames;
mod guest;
mod host;
mod identity;
mod tunnel;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub use self::guest::{Destination, Guest, Shelf};
pub use self::host::{Host, Joined};
pub use self::identity::{ALPN, Identity, JoinToken};

/// A path to the socket in `folder` that is short enough for a socket, while the file is open.
fn socket_in(folder: &Path) -> io::Result<(File, PathBuf)> {
    let folder = File::open(folder)?;
    let path = format!("/proc/self/fd/{}/link.sock", folder.as_raw_fd());
    Ok((folder, path.into()))
}
