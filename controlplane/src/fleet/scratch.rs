//! Folders that last as long as one instance or one build.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use toolquay_config::private_files;
use toolquay_sandbox::jail;

/// Short, because programs put sockets in their temporary folder and those paths are limited.
const ALL: &str = "run-tmp";
const CLAIM: &str = "lock";

pub(crate) struct Scratch {
    pub(super) number: u64,
    pub(super) folder: PathBuf,
}

impl Scratch {
    pub(super) fn at(data: &Path, number: u64) -> Self {
        Self { number, folder: data.join(ALL).join(format!("{number:014x}")) }
    }

    /// Whoever holds this keeps the folder from the next start's sweep.
    pub(super) fn claim(&self) -> io::Result<OwnedFd> {
        private_files::create_folder(&self.folder)?;
        let claim = private_files::open(&self.folder.join(CLAIM))?;
        claim.lock().map(|()| claim.into())
    }

    pub async fn empty(self) {
        // What cannot be removed now is tried again when the gateway next starts.
        let _ = tokio::task::spawn_blocking(move || jail::remove_tree(&self.folder)).await;
    }

    /// Removes whatever a crash left behind.
    pub(super) fn sweep(data: &Path) {
        for folder in fs::read_dir(data.join(ALL)).into_iter().flatten().flatten() {
            let claim = fs::File::open(folder.path().join(CLAIM));
            if !claim.is_ok_and(|own| own.try_lock().is_err()) {
                let _ = jail::remove_tree(&folder.path());
            }
        }
    }
}
