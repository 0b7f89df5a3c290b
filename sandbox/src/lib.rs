//! Keeps a `command` server away from the gateway's files and environment.
//!
//! This is not a jail for hostile code: the server keeps its account's other files and the network.

mod code_pages;
mod descriptors;
mod environment;
pub mod jail;
mod landlock;
mod namespaces;

use std::fmt;
use std::path::PathBuf;

use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

pub use self::code_pages::unmap_code;
pub use self::descriptors::{close_descriptors_on_exec, close_inherited_descriptors};
pub use self::environment::{Folders, environment};

/// A way for the kernel to hide files from a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mechanism {
    Namespaces,
    Landlock,
}

impl Mechanism {
    /// Best first.
    pub const ALL: [Self; 2] = [Self::Namespaces, Self::Landlock];
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Namespaces => "a mount namespace",
            Self::Landlock => "Landlock",
        })
    }
}

/// What a server cannot see. Every path is absolute, and no folder's has a link in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confinement {
    pub mechanism: Mechanism,
    pub hidden_folders: Vec<PathBuf>,
    pub hidden_files: Vec<PathBuf>,
    /// The instance's own folders, inside a hidden one.
    pub own_folders: Vec<PathBuf>,
    /// Folders inside a hidden one that it may only read.
    pub shown_folders: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub struct ConfineError {
    step: &'static str,
    cause: Box<dyn std::error::Error + Send + Sync>,
}

/// Names the step at which an error came.
fn failed<E: std::error::Error + Send + Sync + 'static>(
    step: &'static str,
) -> impl Fn(E) -> ConfineError {
    move |cause| ConfineError { step, cause: Box::new(cause) }
}

impl Confinement {
    /// Confines this process, which must have one thread, and all that it starts.
    ///
    /// With namespaces it returns in a child; the original process waits and exits with that.
    pub fn enter(&self) -> Result<(), ConfineError> {
        // A working folder inherited from the gateway could lie behind the cover.
        std::env::set_current_dir("/").map_err(failed("leave the working folder"))?;
        match self.mechanism {
            Mechanism::Namespaces => namespaces::enter(self)?,
            Mechanism::Landlock => landlock::enter(self)?,
        }
        drop_privileges().map_err(failed("drop privileges"))
    }
}

/// Root could otherwise unmount a cover, or read a file by its handle.
fn drop_privileges() -> rustix::io::Result<()> {
    // With this set, executing a program as root grants no capability back.
    rustix::thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // The server must not be able to trace its supervisor.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
}
