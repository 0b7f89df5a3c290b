//! Brings a source's files onto this host.

mod archive;
mod budget;
mod credentials;
mod folder;
mod git;
mod github;
mod links;
pub mod network;
mod registries;
mod tree;
mod webhook;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use toolquay_config::{Mask, Source};

pub use self::budget::FetchLimits;
pub use self::github::github_app_key_file;
pub use self::registries::Registries;
use self::tree::Tree;
pub use self::webhook::{Verdict, judge_webhook};

/// Gives the value of a variable or a header.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Access<'a> {
    /// For a private repository: a bare token, or `user:password`.
    pub token: Option<&'a str>,
    /// Absolute paths that are left out if a folder holds them.
    pub hidden: &'a [PathBuf],
    /// The gateway's own variables.
    pub environment: &'a dyn Fn(&str) -> Option<String>,
}

impl Access<'_> {
    /// The user and the password. Forges take a token as the password of any user.
    fn login(&self) -> Option<(&str, &str)> {
        let token = self.token.map(str::trim).filter(|token| !token.is_empty())?;
        let login = token.strip_suffix(":x-oauth-basic").unwrap_or(token);
        Some(login.split_once(':').unwrap_or(("x-access-token", login)))
    }
}

#[derive(Debug, Default)]
pub struct Fetched {
    pub commit: Option<String>,
    /// A folder has none, even in a work tree: its files may need packages that are newer than
    /// its last commit.
    pub committed_at: Option<SystemTime>,
    /// What was left out, for the build log.
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FetchError(String);

/// Fills the empty folder `into`. A package's build fetches it, so that leaves it empty. It blocks.
pub fn fetch(source: &Source, into: &Path, access: &Access) -> Result<Fetched, FetchError> {
    fetch_within(FetchLimits::default(), source, into, access)
}

/// After an error, `into` may hold part of the source.
pub fn fetch_within(
    limits: FetchLimits,
    source: &Source,
    into: &Path,
    access: &Access,
) -> Result<Fetched, FetchError> {
    let mut tree = Tree::open(into, limits)?;
    let fetched = match source {
        Source::Folder(path) => match git::url_if_bare(path) {
            Some(url) => git::fetch(&url, None, &mut tree, access),
            None => folder::copy(path, &mut tree, access.hidden).map(|()| Fetched::default()),
        },
        Source::Git { url, reference } => git::fetch(url, reference.as_deref(), &mut tree, access),
        Source::GitHub { owner, repository, reference } => {
            github::fetch(owner, repository, reference.as_deref(), &mut tree, access)
        }
        Source::Npm { .. } | Source::PyPi { .. } => Ok(Fetched::default()),
    };
    // Running out of time shows up as all kinds of other failures.
    tree.budget.check_time()?;
    // Errors quote what servers say, and a server may echo what it was sent.
    let mask = Mask::new(access.login().map(|(_, password)| password));
    let clean = |text: &str| mask.apply(text, false).replace(char::is_control, " ");
    let fetched = fetched.map_err(|error| FetchError(clean(&error.0)))?;
    Ok(Fetched { notes: tree.finish()?.iter().map(|note| clean(note)).collect(), ..fetched })
}

pub fn is_git(source: &Source) -> bool {
    source.git_host().is_some()
        || matches!(source, Source::Folder(path) if git::url_if_bare(path).is_some())
}

/// The first of these variables that is set and not empty.
fn first_set(environment: Lookup, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| environment(name).filter(|value| !value.trim().is_empty()))
}
