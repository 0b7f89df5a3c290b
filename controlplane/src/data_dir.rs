//! The folder that holds a gateway's state, and through which commands find the gateway.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use toolquay_config::{Secret, private_files};
use toolquay_link::{Identity, JoinToken};

use crate::{Error, cannot};

const LOCK: &str = "lock";
const ADMIN_URL: &str = "admin-url";
const ADMIN_TOKEN: &str = "admin-token";
const METRICS_TOKEN: &str = "metrics-token";
const LINK_KEY: &str = "link.key";
const JOIN_TOKEN: &str = "join-token";
const MASTER_KEY: &str = "master.key";
const MASTER_KEY_VARIABLE: &str = "TOOLQUAY_MASTER_KEY";
const LEAST_MASTER_KEY_BYTES: usize = 32;
const LOCK_ATTEMPTS: usize = 10;
const LOCK_RETRY: Duration = Duration::from_millis(20);
const STICKY: u32 = 0o1000;

/// A data folder that this process alone is using.
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

pub struct AdminAccess {
    pub url: String,
    pub token: String,
}

impl DataDir {
    /// Creates the folder if need be, closes it to other accounts and locks it.
    pub fn claim(path: &Path) -> Result<Self, Error> {
        let failed = cannot("use the data folder", path);
        private_files::create_folder(path).map_err(&failed)?;
        let path = path.canonicalize().map_err(&failed)?;
        let metadata = path.metadata().map_err(&failed)?;
        if metadata.mode() & STICKY != 0 || path.parent().is_none() {
            return Err(Error::Invalid(format!(
                "{} is a shared folder; give the gateway one of its own",
                path.display()
            )));
        }
        fs::set_permissions(&path, Permissions::from_mode(0o700)).map_err(&failed)?;
        let lock = private_files::open(&path.join(LOCK)).map_err(&failed)?;
        // A command that is looking for a gateway holds the lock for an instant.
        let mut attempts =
            (0..LOCK_ATTEMPTS).map(|_| lock.try_lock().inspect_err(|_| thread::sleep(LOCK_RETRY)));
        match attempts.find(Result::is_ok).unwrap_or_else(|| lock.try_lock()) {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                return Err(Error::Conflict(format!(
                    "another gateway is using the data folder {}",
                    path.display()
                )));
            }
        }
        // Left by the last gateway, whose port may be anyone's by now.
        let _ = fs::remove_file(path.join(ADMIN_URL));
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// SQLite gives its journal the database's permissions, so the file is made here.
    pub(crate) fn database(&self) -> Result<PathBuf, Error> {
        let path = self.path.join("toolquay.db");
        private_files::open(&path).map_err(cannot("open", &path))?;
        Ok(path)
    }

    pub fn write(&self, name: &str, line: &str) -> Result<PathBuf, Error> {
        let path = self.path.join(name);
        private_files::replace(&path, format!("{line}\n").as_bytes())
            .map_err(cannot("write", &path))?;
        Ok(path)
    }

    /// The admin API's token, made on first use.
    pub fn admin_token(&self) -> Result<Secret, Error> {
        self.secret(ADMIN_TOKEN)
    }

    /// It opens `/metrics` and nothing else.
    pub fn metrics_token(&self) -> Result<Secret, Error> {
        self.secret(METRICS_TOKEN)
    }

    /// By which data planes know the control plane. Those on this machine find its token here.
    pub fn identity(&self) -> Result<Identity, Error> {
        let identity = Identity::new(&self.secret(LINK_KEY)?);
        let identity = identity.map_err(|error| Error::Io("make the link's key".into(), error))?;
        if Self::find_join_token(&self.path).as_ref() != Some(&identity.token) {
            self.write(JOIN_TOKEN, &identity.token.to_string())?;
        }
        Ok(identity)
    }

    /// That of the control plane whose folder is at `path`, whether or not it is running.
    pub fn find_join_token(path: &Path) -> Option<JoinToken> {
        read_line(&path.join(JOIN_TOKEN)).ok()?.parse().ok()
    }

    /// What secrets are encrypted with. It is made on first use, unless a variable gives it.
    pub(crate) fn master_key(&self) -> Result<Secret, Error> {
        let Some(given) = std::env::var_os(MASTER_KEY_VARIABLE) else {
            return self.secret(MASTER_KEY);
        };
        let given =
            given.to_str().map(str::trim).filter(|text| text.len() >= LEAST_MASTER_KEY_BYTES);
        given.and_then(|text| Secret::supplied(text.to_owned())).ok_or_else(|| {
            Error::Invalid(format!(
                "{MASTER_KEY_VARIABLE} needs at least {LEAST_MASTER_KEY_BYTES} random characters and no spaces, as from `openssl rand -base64 32`"
            ))
        })
    }

    fn secret(&self, name: &str) -> Result<Secret, Error> {
        let path = self.path.join(name);
        let stored = match read_line(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            // A file that is there must not be written over because it could not be read.
            read => Secret::supplied(read.map_err(cannot("read", &path))?),
        };
        stored.map_or_else(
            || {
                let secret = Secret::generate();
                self.write(name, secret.expose()).map(|_| secret)
            },
            Ok,
        )
    }

    pub fn announce_admin(&self, address: SocketAddr) -> Result<(), Error> {
        self.write(ADMIN_URL, &format!("http://{address}")).map(drop)
    }

    /// Finds the gateway that is using the folder at `path`.
    pub fn find_admin(path: &Path) -> Result<AdminAccess, Error> {
        let absent = || {
            Error::NotFound(format!(
                "no gateway is running on the data folder {}; start one with `toolquay up`",
                path.display()
            ))
        };
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => absent(),
            _ => cannot("read the data folder", path)(error),
        };
        // Without a gateway holding the lock, the token must not go to whoever has the old port.
        if File::open(path.join(LOCK)).map_err(explain)?.try_lock_shared().is_ok() {
            return Err(absent());
        }
        let read = |name| read_line(&path.join(name)).map_err(explain);
        Ok(AdminAccess { url: read(ADMIN_URL)?, token: read(ADMIN_TOKEN)? })
    }
}

fn read_line(path: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(path)?.trim().to_owned())
}
