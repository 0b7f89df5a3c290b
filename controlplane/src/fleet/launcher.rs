//! Starts an instance's shim: with its own folders, a clean environment, and the gateway's files
//! out of sight.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::{Child, Command};
use toolquay_config::{KeyId, Program, Server, random_bytes};
use toolquay_sandbox::{Confinement, Folders, Mechanism};
use toolquay_stdio_adapter::shim::wire::{self, Job};

use crate::data_dir::create_private;
use crate::{DataDir, Error, cannot};

/// The hidden command of this same binary that runs a shim. Its argument is an optional
/// [`Confinement`], as JSON.
pub const SHIM_COMMAND: &str = "shim";
const HOMES: &str = "homes";
/// Short, because programs put sockets in their temporary folder and those paths are limited.
const TEMPORARY: &str = "run-tmp";

/// Whose home folder an instance gets.
#[derive(Clone, Copy)]
pub(super) enum Home {
    Account,
    /// Kept from one start to the next.
    Private(KeyId),
    /// Gone when the instance is.
    Throwaway,
}

pub struct Launcher {
    mechanism: Option<Mechanism>,
    /// Where instances' folders go. Without one they use the account's.
    root: Option<PathBuf>,
    hidden_folder: Option<Tracked>,
    hidden_file: Option<Tracked>,
}

pub(super) struct Shim {
    pub process: Child,
    pub socket: OwnedFd,
}

impl Launcher {
    /// For a gateway whose callers need folders of their own.
    pub async fn new(data: &DataDir, configuration: Option<&Path>) -> Result<Self, Error> {
        // Whatever a crash left behind.
        let _ = fs::remove_dir_all(data.path().join(TEMPORARY));
        Ok(Self {
            root: Some(data.path().to_owned()),
            ..Self::hiding(Some(data.path()), configuration).await?
        })
    }

    /// Finds out, by trying, how this host can hide a folder and a file.
    pub async fn hiding(folder: Option<&Path>, file: Option<&Path>) -> Result<Self, Error> {
        let mut launcher = Self {
            mechanism: None,
            root: None,
            hidden_folder: folder.filter(|path| path.is_dir()).map(Tracked::new).transpose()?,
            hidden_file: file.filter(|path| path.is_file()).map(Tracked::new).transpose()?,
        };
        for mechanism in Mechanism::ALL {
            launcher.mechanism = Some(mechanism);
            // With its socket closed, a shim confines itself and exits.
            let trial = launcher
                .spawn(&Folders::default(), &[])
                .map(|shim| shim.process.wait_with_output());
            let failed = |error| Error::Io("start a shim".into(), error);
            let output = trial.map_err(failed)?.await.map_err(failed)?;
            if output.status.success() {
                return Ok(launcher);
            }
            tracing::warn!(
                "{mechanism} is refused here: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        Ok(Self { mechanism: None, ..launcher })
    }

    pub fn mechanism(&self) -> Option<Mechanism> {
        self.mechanism
    }

    pub(super) fn folders(&self, server: &Server, home: Home) -> Folders {
        let Some(root) = &self.root else { return Folders::default() };
        // Never used before: a folder that could not be removed may hold another caller's files.
        let temporary =
            root.join(TEMPORARY).join(format!("{:016x}", u64::from_ne_bytes(random_bytes())));
        let home = match home {
            Home::Account => None,
            Home::Private(key) => {
                Some(root.join(HOMES).join(server.name.as_str()).join(key.to_string()))
            }
            Home::Throwaway => Some(temporary.join("home")),
        };
        Folders { home, temporary: Some(temporary) }
    }

    /// `secret_files` are hidden besides the configuration.
    pub(super) fn launch(
        &self,
        job: Job,
        folders: &Folders,
        secret_files: &[PathBuf],
    ) -> io::Result<Shim> {
        own_folders(folders).try_for_each(|folder| create_private(folder))?;
        let shim = self.spawn(folders, secret_files)?;
        let inherited = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let env = toolquay_sandbox::environment(inherited, folders, &job.program.env);
        // Not in its arguments, which every account can read.
        wire::send(
            shim.socket.as_fd(),
            &Job { program: Program { env, ..job.program }, ..job },
            &[],
        )?;
        Ok(shim)
    }

    fn spawn(&self, folders: &Folders, secret_files: &[PathBuf]) -> io::Result<Shim> {
        // Each file by its name too, since a link on the way may be pointed elsewhere.
        let secret_files =
            secret_files.iter().filter_map(|file| Some([file.canonicalize().ok()?, file.clone()]));
        let configuration = self
            .hidden_file
            .iter()
            .flat_map(|file| file.locations().into_iter().chain([file.named.clone()]));
        let hidden_files: BTreeSet<_> = configuration.chain(secret_files.flatten()).collect();
        let confinement = self.mechanism.map(|mechanism| Confinement {
            mechanism,
            hidden_folders: self.hidden_folder.iter().flat_map(Tracked::locations).collect(),
            hidden_files: Vec::from_iter(hidden_files),
            own_folders: own_folders(folders).cloned().collect(),
        });
        let (socket, theirs) = wire::socket_pair()?;
        // This path works even after the binary has been replaced on disk.
        let process = Command::new("/proc/self/exe")
            .arg0("toolquay")
            .args([SHIM_COMMAND, &serde_json::to_string(&confinement)?])
            .env_clear()
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        Ok(Shim { process, socket })
    }
}

fn own_folders(folders: &Folders) -> impl Iterator<Item = &PathBuf> {
    folders.temporary.iter().chain(&folders.home)
}

/// A path that is followed if a folder above it is renamed, as a file server can be asked to do.
struct Tracked {
    named: PathBuf,
    parent: File,
    resolved: PathBuf,
}

impl Tracked {
    fn new(path: &Path) -> Result<Self, Error> {
        let failed = cannot("resolve", path);
        let resolved = path.canonicalize().map_err(&failed)?;
        let flags = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
        let parent = rustix::fs::open(
            resolved.parent().unwrap_or(&resolved),
            flags,
            rustix::fs::Mode::empty(),
        );
        let parent = parent.map_err(io::Error::from).map_err(&failed)?.into();
        Ok(Self { named: std::path::absolute(path).map_err(&failed)?, parent, resolved })
    }

    /// Where it is now, and what its name leads to now.
    fn locations(&self) -> Vec<PathBuf> {
        let parent = fs::read_link(format!("/proc/self/fd/{}", self.parent.as_raw_fd()))
            .ok()
            .filter(|path| path.is_dir());
        let moved = parent.zip(self.resolved.file_name()).map(|(parent, name)| parent.join(name));
        let mut locations: Vec<_> = moved.into_iter().chain(self.named.canonicalize()).collect();
        locations.dedup();
        locations
    }
}
