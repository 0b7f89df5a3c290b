//! Where a build's steps run, one after another.

use std::path::{Path, PathBuf};
use std::{fs, io};

use toolquay_builder::Launch;
use toolquay_config::link::LogSource;
use toolquay_config::private_files;
use toolquay_config::{Program, Walls};
use toolquay_sandbox::Folders;
use toolquay_sandbox::jail::{self, MountKind};
use toolquay_stdio_adapter::shim::wire::{Job, Notice, Role};

use super::Launcher;
use super::site::{Needs, Site};

/// Its home and temporary folders go with it, so that no build can leave anything for another.
pub(crate) struct Bench {
    site: Site,
    scratch: PathBuf,
}

impl Bench {
    /// Shows whether the sandbox can be made.
    pub fn idle_step() -> Launch {
        let program = Program {
            command: "/bin/sh".into(),
            args: vec!["-c".into(), ":".into()],
            env: [].into(),
            cwd: "/".into(),
        };
        Launch { program, toolchains: Vec::new(), http_paths: Vec::new() }
    }
}

/// It blocks.
impl Drop for Bench {
    fn drop(&mut self) {
        // What cannot be removed now is tried again when the gateway next starts.
        let _ = jail::remove_tree(&self.scratch);
    }
}

impl Launcher {
    pub(crate) fn bench(
        &self,
        walls: Option<&Walls>,
        tree: &Path,
        secret_files: Vec<PathBuf>,
    ) -> io::Result<Bench> {
        let scratch = self.scratch().ok_or(io::ErrorKind::Unsupported)?.folder;
        let home = scratch.join("home");
        let site = Site {
            walls: walls.cloned(),
            folders: Folders { home: Some(home.clone()), temporary: Some(scratch.join("tmp")) },
            app: Some((tree.to_owned(), MountKind::Writable)),
            toolchains: Vec::new(),
            needs: Needs::Access,
            secret_files,
        };
        let bench = Bench { site, scratch };
        private_files::create_folder(&home)?;
        for (path, text) in &self.registries().home_files {
            let path = home.join(path);
            private_files::create_folder(path.parent().unwrap_or(&home))?;
            fs::write(path, text)?;
        }
        if walls.is_some() {
            jail::hand_over(&home)?;
        }
        Ok(bench)
    }

    /// Says how the step failed, if it did. It is an error if the step could not be run at all,
    /// or if `stop` came first.
    pub(crate) async fn run_step(
        &self,
        step: &Launch,
        bench: &Bench,
        print: impl Fn(LogSource, &str, bool),
        stop: impl Future<Output = String>,
    ) -> io::Result<Result<(), String>> {
        let site = Site { toolchains: step.toolchains.clone(), ..bench.site.clone() };
        let shim =
            self.launch(Job { program: step.program.clone(), role: Role::Step }, &site, &[])?;
        let (mut outcome, mut reason) = (None, None);
        let hear = |notice| match notice {
            Notice::Printed { text, is_cut } => print(LogSource::Stderr, &text, is_cut),
            Notice::Remark(text) => print(LogSource::Sandbox, &text, false),
            Notice::Finished(finished) => outcome = Some(finished),
            _ => {}
        };
        let ended = shim.follow(hear, async { reason = Some(stop.await) }).await;
        match (reason, outcome) {
            (Some(reason), _) => Err(io::Error::other(reason)),
            (None, Some(outcome)) => Ok(outcome),
            (None, None) => ended.map(Ok),
        }
    }
}
