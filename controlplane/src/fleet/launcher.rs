//! Starts an instance's shim: with its own folders, a clean environment, and the gateway's files
//! out of sight.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::OnceCell;
use toolquay_builder::source::{Registries, github_app_key_file};
use toolquay_builder::{Toolchains, Tools};
use toolquay_config::private_files;
use toolquay_config::{Allowance, ServerName, random_bytes};
use toolquay_sandbox::jail::{self, Jail, MountKind};
use toolquay_sandbox::{Confinement, Mechanism};
use toolquay_stdio_adapter::shim::wire::{self, Job};

use super::scratch::Scratch;
use super::shim::Shim;
use super::site::{Needs, Site};
use crate::{DataDir, Error, cannot, lock};

/// The hidden command of this same binary that runs a shim. Its first packet is an [`Enclosure`].
pub const SHIM_COMMAND: &str = "shim";
const HOMES: &str = "homes";

/// What a shim puts around its programs.
#[derive(Serialize, Deserialize)]
pub enum Enclosure {
    Nothing,
    Confinement(Confinement),
    Jail(Jail),
}

#[derive(Default)]
pub struct Launcher {
    mechanism: Option<Mechanism>,
    /// Where instances' folders go. Without one they use the account's.
    root: Option<PathBuf>,
    hidden_folder: Option<Tracked>,
    hidden_file: Option<Tracked>,
    /// The gateway's own keys.
    key_files: Vec<PathBuf>,
    applied_files: Mutex<Vec<PathBuf>>,
    admin_address: Option<SocketAddr>,
    registries: OnceLock<Registries>,
    /// With when they were looked for.
    toolchains: Mutex<Option<(Instant, Arc<Toolchains>)>>,
    tools: OnceCell<Tools>,
}

impl Launcher {
    /// For a gateway whose callers need folders of their own.
    pub async fn new(
        data: &DataDir,
        configuration: Option<&Path>,
        admin_address: SocketAddr,
    ) -> Result<Self, Error> {
        jail::make_room_for_cgroups();
        Scratch::sweep(data.path());
        Ok(Self {
            root: Some(data.path().to_owned()),
            admin_address: Some(admin_address),
            ..Self::hiding(Some(data.path()), configuration).await?
        })
    }

    /// Finds out, by trying, how this host can hide a folder and a file.
    pub async fn hiding(folder: Option<&Path>, file: Option<&Path>) -> Result<Self, Error> {
        let mut launcher = Self {
            hidden_folder: folder.filter(|path| path.is_dir()).map(Tracked::new).transpose()?,
            hidden_file: file.filter(|path| path.is_file()).map(Tracked::new).transpose()?,
            ..Self::default()
        }
        .hiding_too(github_app_key_file(&|name| std::env::var(name).ok()));
        for mechanism in Mechanism::ALL {
            launcher.mechanism = Some(mechanism);
            // With its socket closed, a shim confines itself and exits.
            let trial = spawn(&launcher.enclosure(&Site::default()))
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

    /// Holds a folder for each of a server's callers, named after the caller's key.
    pub(crate) fn homes_of(&self, server: &ServerName) -> PathBuf {
        self.root.clone().unwrap_or_default().join(HOMES).join(server.as_str())
    }

    /// Never used before: a folder that could not be removed may hold another caller's files.
    pub(super) fn scratch(&self) -> Option<Scratch> {
        self.scratch_numbered(u64::from_ne_bytes(random_bytes()) >> 8)
    }

    pub(super) fn scratch_numbered(&self, number: u64) -> Option<Scratch> {
        Some(Scratch::at(self.root.as_ref()?, number))
    }

    /// Frees these paths at once. Removing what was there takes longer.
    pub(crate) fn set_aside(&self, folders: &[PathBuf]) -> Result<Option<Scratch>, Error> {
        let Some(bin) = self.scratch() else { return Ok(None) };
        for (index, folder) in folders.iter().enumerate().filter(|(_, own)| own.exists()) {
            let moved = private_files::create_folder(&bin.folder)
                .and_then(|()| fs::rename(folder, bin.folder.join(index.to_string())));
            moved.map_err(cannot("remove", folder))?;
        }
        Ok(Some(bin))
    }

    pub fn hiding_too(mut self, key_files: impl IntoIterator<Item = PathBuf>) -> Self {
        self.key_files.extend(key_files.into_iter().flat_map(std::path::absolute));
        self
    }

    /// For the instances that start from now on.
    pub(crate) fn hide_applied(&self, files: Vec<PathBuf>) {
        *lock(&self.applied_files) = files;
    }

    pub(super) fn registries(&self) -> &Registries {
        self.registries.get_or_init(|| Registries::of_host(&|name| std::env::var(name).ok()))
    }

    /// As they have been at some time after `since`. Looking takes up to a second, so builds that
    /// were asked for together share a look. It blocks.
    pub(crate) fn toolchains(&self, since: Instant) -> Arc<Toolchains> {
        let mut known = lock(&self.toolchains);
        known.take_if(|(at, _)| *at < since);
        Arc::clone(
            &known.get_or_insert_with(|| (Instant::now(), Arc::new(Toolchains::of_host()))).1,
        )
    }

    /// What a `command` in bubblewrap can run.
    pub(super) async fn tools(&self) -> &Tools {
        let find = || tokio::task::spawn_blocking(|| Toolchains::of_host().on_path());
        self.tools.get_or_init(async || find().await.unwrap_or_default()).await
    }

    pub(super) fn launch(
        &self,
        mut job: Job,
        site: &Site,
        handed: &[BorrowedFd],
    ) -> io::Result<Shim> {
        site.own_folders().try_for_each(|folder| private_files::create_folder(folder))?;
        let shim = spawn(&self.enclosure(site))?;
        job.program.env = site.environment(self.registries(), &job.program.env);
        // Not in its arguments, which every account can read.
        match wire::send(shim.socket.as_fd(), &job, handed) {
            // It has failed already, and will say why.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
                ) =>
            {
                Ok(shim)
            }
            sent => sent.map(|()| shim),
        }
    }

    /// The data folder, the configuration, the gateway's keys and `secret_files`.
    pub(crate) fn hidden_paths(&self, secret_files: &[PathBuf]) -> Vec<PathBuf> {
        [self.hidden_folders(), self.hidden_files(secret_files)].concat()
    }

    fn hidden_folders(&self) -> Vec<PathBuf> {
        let archives = self.key_files.iter().filter_map(|key| archive_of(key));
        self.hidden_folder.iter().flat_map(Tracked::locations).chain(archives).collect()
    }

    fn hidden_files(&self, secret_files: &[PathBuf]) -> Vec<PathBuf> {
        // Each file by its name too, since a link on the way may be pointed elsewhere.
        let applied = lock(&self.applied_files);
        let secret_files = secret_files.iter().chain(&self.key_files).chain(&*applied);
        let secret_files =
            secret_files.map(|file| file.canonicalize().into_iter().chain([file.clone()]));
        let configuration = self
            .hidden_file
            .iter()
            .flat_map(|file| file.locations().into_iter().chain([file.named.clone()]));
        Vec::from_iter(configuration.chain(secret_files.flatten()).collect::<BTreeSet<_>>())
    }

    fn enclosure(&self, site: &Site) -> Enclosure {
        let app = |is_writable| {
            let app = site
                .app
                .iter()
                .filter(move |(_, kind)| matches!(kind, MountKind::Writable) == is_writable);
            app.map(|(tree, _)| tree.clone())
        };
        match (&site.walls, self.mechanism) {
            (Some(walls), _) => {
                let (Allowance { memory_bytes, processes }, registries) = match site.needs {
                    Needs::Access => (walls.build, self.registries().hosts.clone()),
                    Needs::Nothing | Needs::Settings => (walls.server, Vec::new()),
                };
                Enclosure::Jail(Jail {
                    mounts: site.mounts(self.registries()),
                    hidden: [
                        self.hidden_paths(&site.secret_files),
                        self.registries().hidden.clone(),
                    ]
                    .concat(),
                    egress: walls.egress.clone(),
                    registries,
                    proxies: self.registries().proxies.clone(),
                    closed: Vec::from_iter(self.admin_address),
                    memory_bytes,
                    processes,
                })
            }
            (None, Some(mechanism)) => Enclosure::Confinement(Confinement {
                mechanism,
                hidden_folders: self.hidden_folders(),
                hidden_files: self.hidden_files(&site.secret_files),
                own_folders: site.own_folders().cloned().chain(app(true)).collect(),
                shown_folders: app(false).collect(),
            }),
            (None, None) => Enclosure::Nothing,
        }
    }
}

fn spawn(enclosure: &Enclosure) -> io::Result<Shim> {
    let (socket, theirs) = wire::socket_pair()?;
    // This path works even after the binary has been replaced on disk.
    let process = Command::new("/proc/self/exe")
        .arg0("toolquay")
        .arg(SHIM_COMMAND)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    wire::send(socket.as_fd(), enclosure, &[])?;
    Ok(Shim { process, socket })
}

/// The folder of PEM files that a key's link leads into, as certbot has it. It holds the earlier
/// keys too, and the later ones.
fn archive_of(key: &Path) -> Option<PathBuf> {
    let folder = key.canonicalize().ok().filter(|_| key.is_symlink())?.parent()?.to_owned();
    let is_pem = |entry: fs::DirEntry| entry.path().extension().is_some_and(|own| own == "pem");
    fs::read_dir(&folder).ok()?.all(|entry| entry.is_ok_and(is_pem)).then_some(folder)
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
