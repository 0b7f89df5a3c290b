//! The admin API, the store, and the life of each instance.

pub mod admin;
pub mod api;
mod data_dir;
mod fleet;
mod plane;
mod store;

use std::io;

pub use data_dir::{AdminAccess, DataDir};
pub use fleet::{
    Declaration, Fleet, Launcher, SHIM_COMMAND, Setting, Trial, TrialFailure, printable,
};
pub use plane::ControlPlane;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("the store failed: {0}")]
    Store(sqlx::Error),
    #[error("cannot {0}: {1}")]
    Io(String, io::Error),
    #[error("the data plane has stopped")]
    DataPlaneGone,
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error)
    }
}

/// Names the action and the path in an I/O error.
fn cannot(action: &str, path: &std::path::Path) -> impl Fn(io::Error) -> Error + use<> {
    let action = format!("{action} {}", path.display());
    move |error| Error::Io(action.clone(), error)
}
