//! The admin API, the store, and the life of each instance.

pub mod admin;
pub mod api;
mod authority;
mod condition;
mod configuration;
mod data_dir;
mod deploy;
mod deployment;
mod desk;
mod fleet;
mod issuers;
mod keys;
mod membership;
pub mod oauth;
mod plane;
mod secrets;
mod store;
mod usage;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use toolquay_config::ServerName;

pub use condition::Condition;
use condition::revision_of;
pub use data_dir::{AdminAccess, DataDir};
pub use fleet::{
    Amendment, Enclosure, Fleet, Launcher, Offer, SHIM_COMMAND, Setting, Trial, TrialFailure,
    printable,
};
pub use plane::{ControlPlane, Options};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    ConditionFailed(String),
    #[error("the disk that holds the data folder is full, so nothing was changed")]
    DiskFull,
    #[error("the store failed: {0}")]
    Store(sqlx::Error),
    #[error("cannot {0}: {1}")]
    Io(String, io::Error),
    #[error("the data plane has stopped")]
    DataPlaneGone,
    #[error(
        "the stored secrets were encrypted with another master key; restore `master.key` in the data folder, or set TOOLQUAY_MASTER_KEY as it was"
    )]
    WrongMasterKey,
}

impl Error {
    fn no_server(name: &ServerName) -> Self {
        Self::NotFound(format!("there is no server named `{name}`"))
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        // SQLITE_FULL, and the failure to grow the index of the write-ahead log.
        let code = error.as_database_error().and_then(|own| own.code());
        if matches!(code.as_deref(), Some("13" | "4874")) {
            Self::DiskFull
        } else {
            Self::Store(error)
        }
    }
}

/// Names the action and the path in an I/O error.
fn cannot(action: &str, path: &std::path::Path) -> impl Fn(io::Error) -> Error + use<> {
    let action = format!("{action} {}", path.display());
    move |error| Error::Io(action.clone(), error)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
