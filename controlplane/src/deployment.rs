//! One build of a server: what is stored of it, and its files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use serde::{Deserialize, Serialize};
use toolquay_builder::Launch;
use toolquay_config::file::Entry;
use toolquay_config::{Recipe, ServerName, random_bytes};
use toolquay_sandbox::jail;
use toolquay_stdio_adapter::shim::wire::Transport;

use crate::api::DeploymentInfo;

const DEPLOYMENTS: &str = "deployments";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    /// Names its folder.
    pub id: String,
    pub declared: Declared,
    pub recipe: Recipe,
    /// It was built for bubblewrap, whose paths are not the host's.
    pub is_sandboxed: bool,
    pub launch: Launch,
    pub transport: Transport,
    pub commit: Option<String>,
    pub created_at: String,
}

/// Where a deployed server's settings are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Declared {
    /// It was deployed by a command. The entry holds no secret but what its arguments may.
    Entry(Entry),
    /// In an entry of the file or the API, which then asked for this. After a rollback that is not the
    /// deployment's own recipe.
    File { recipe: Recipe, is_sandboxed: bool },
}

#[derive(Clone)]
pub(crate) struct Deployment {
    pub record: Record,
    pub artifact: Arc<Artifact>,
}

impl Record {
    pub fn info(&self) -> DeploymentInfo {
        DeploymentInfo {
            id: self.id.clone(),
            source: self.recipe.source.to_string(),
            commit: self.commit.clone(),
            transport: if matches!(self.transport, Transport::Http(_)) { "http" } else { "stdio" }
                .into(),
            created_at: self.created_at.clone(),
        }
    }
}

/// A deployment's folder. Unless it is kept, it goes when the last instance that uses it has.
pub(crate) struct Artifact {
    folder: PathBuf,
    is_kept: AtomicBool,
}

impl Artifact {
    pub fn new_id() -> String {
        format!("{:08x}", u32::from_ne_bytes(random_bytes()))
    }

    pub fn at(data: &Path, server: &ServerName, id: &str) -> Arc<Self> {
        let folder = Self::folder_of(data, server).join(id);
        Arc::new(Self { folder, is_kept: AtomicBool::new(false) })
    }

    /// Holds all of a server's artifacts.
    pub fn folder_of(data: &Path, server: &ServerName) -> PathBuf {
        data.join(DEPLOYMENTS).join(server.as_str())
    }

    pub fn keep(&self, is_kept: bool) {
        self.is_kept.store(is_kept, Ordering::Relaxed);
    }

    /// The source, as its build left it.
    pub fn tree(&self) -> PathBuf {
        self.folder.join("app")
    }

    /// Holds what `owner`'s instance has written outside its home folder.
    pub fn writes(&self, owner: &str) -> PathBuf {
        self.folder.join("writes").join(owner)
    }

    /// Removes what a crash left of builds and of old deployments.
    pub fn sweep<'a>(data: &Path, kept: impl Iterator<Item = &'a Self>) {
        let kept: HashSet<_> = kept.map(|artifact| &artifact.folder).collect();
        let within = |folder: PathBuf| {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|own| own.path())
        };
        let all = within(data.join(DEPLOYMENTS)).flat_map(within);
        discard(all.filter(|folder| !kept.contains(folder)).collect());
    }
}

impl Drop for Artifact {
    fn drop(&mut self) {
        if !*self.is_kept.get_mut() {
            discard(vec![self.folder.clone()]);
        }
    }
}

/// Removes folders in the background. What stays is swept up at the next start.
fn discard(folders: Vec<PathBuf>) {
    if !folders.is_empty() {
        let _ = thread::Builder::new()
            .spawn(move || folders.iter().for_each(|folder| drop(jail::remove_tree(folder))));
    }
}
