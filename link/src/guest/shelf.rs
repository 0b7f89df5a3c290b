//! What a data plane keeps on disk, encrypted, so that it can start with no control plane.
//!
//! The file `snapshot` is a whole snapshot and the changes since, each sealed after its length.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use toolquay_config::{Change, Edit, Secret, Snapshot, Vault, private_files, random_bytes};

use super::backlog::Unstored;
use crate::JoinToken;

const SHELVES: &str = "dataplanes";
const SNAPSHOT: &str = "snapshot";
const USAGE: &str = "usage";
/// Sealed into each record. One of another format is not read, and is fetched again.
const FORMAT: &str = "1";
/// The changes are folded in once they are this much longer than the snapshot.
const SLACK_BYTES: usize = 1 << 20;

/// A folder that this process alone is using. Its name is the data plane's id.
pub struct Shelf {
    pub id: String,
    folder: PathBuf,
    vault: Vault,
    /// With how many more bytes it may take. `None` while there is no snapshot to add to.
    log: Option<(File, usize)>,
    _lock: File,
}

impl Shelf {
    /// Takes the folder that was written last of those that are free, or makes one.
    pub fn claim(data: &Path, token: &JoinToken) -> io::Result<Self> {
        let all = data.join(SHELVES);
        private_files::create_folder(&all)?;
        let mut ids: Vec<_> =
            fs::read_dir(&all)?.flatten().flat_map(|own| own.file_name().into_string()).collect();
        let written = |id: &str| all.join(id).join(SNAPSHOT).metadata()?.modified();
        ids.sort_by_cached_key(|id| Reverse(written(id).ok()));
        ids.push(format!("{:08x}", u32::from_ne_bytes(random_bytes())));
        let key = Secret::supplied(token.to_string()).ok_or(io::ErrorKind::InvalidInput)?;
        for id in ids.into_iter().filter(|id| !all.join(id).is_file()) {
            let folder = all.join(&id);
            private_files::create_folder(&folder)?;
            let lock = private_files::open(&folder.join("lock"))?;
            if lock.try_lock().is_ok() {
                return Ok(Self { id, folder, vault: Vault::new(&key), log: None, _lock: lock });
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    /// `None` if there is none, or if it is damaged: without one of its changes it could let a
    /// revoked key in. A record that a crash cut short was never acknowledged.
    pub(super) fn snapshot(&self) -> Option<Snapshot> {
        let file = fs::read(self.folder.join(SNAPSHOT)).ok()?;
        let (mut snapshot, mut rest) = (None::<Snapshot>, &file[..]);
        while let Some((header, after)) = rest.split_first_chunk::<8>() {
            // The length is there twice, so that damage to it cannot pass for a cut.
            let (size, again) = header.split_first_chunk::<4>()?;
            let size = (size == again).then_some(u32::from_be_bytes(*size))?;
            let Some((sealed, after)) = after.split_at_checked(size as usize) else { break };
            snapshot.get_or_insert_default().apply(&self.open(SNAPSHOT, sealed)?);
            rest = after;
        }
        snapshot
    }

    /// If that fails, the stored snapshot is deleted, since it is out of date.
    pub(super) fn keep(&mut self, change: &Change) {
        if let Err(error) = self.write(change) {
            self.log = None;
            let path = self.folder.join(SNAPSHOT);
            let _ = fs::remove_file(&path);
            tracing::warn!(
                "cannot write {}, so until it joins again this data plane needs the control plane to restart: {error}",
                path.display()
            );
        }
    }

    fn write(&mut self, change: &Change) -> io::Result<()> {
        let sealed = self.seal(SNAPSHOT, change)?;
        let size = u32::try_from(sealed.len()).map_err(io::Error::other)?.to_be_bytes();
        let (record, path) = ([&size[..], &size, &sealed].concat(), self.folder.join(SNAPSHOT));
        if change.is_whole {
            private_files::replace(&path, &record)?;
            self.log = Some((File::options().append(true).open(path)?, record.len() + SLACK_BYTES));
        } else if let Some((file, room)) = &mut self.log {
            file.write_all(&record)?;
            // Nobody waits for these, and they are sent again.
            let is_minor = |edit: &Edit| matches!(edit, Edit::Spent(..) | Edit::Remembered(_));
            if !change.edits.iter().all(is_minor) {
                file.sync_data()?;
            }
            *room = room.saturating_sub(record.len());
            if *room == 0 {
                return self.write(&self.snapshot().ok_or(io::ErrorKind::InvalidData)?.whole());
            }
        }
        Ok(())
    }

    pub(super) fn usage(&self) -> Unstored {
        let sealed = fs::read(self.folder.join(USAGE)).unwrap_or_default();
        self.open(USAGE, &sealed).unwrap_or_default()
    }

    pub(super) fn keep_usage(&self, usage: &Unstored) -> io::Result<()> {
        private_files::replace(&self.folder.join(USAGE), &self.seal(USAGE, usage)?)
    }

    fn seal(&self, name: &str, value: &impl Serialize) -> io::Result<Vec<u8>> {
        Ok(self.vault.seal(&[name, FORMAT], &serde_json::to_vec(value)?))
    }

    fn open<T: DeserializeOwned>(&self, name: &str, sealed: &[u8]) -> Option<T> {
        serde_json::from_slice(&self.vault.open(&[name, FORMAT], sealed)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use toolquay_config::Key;

    use super::*;
    use crate::Identity;

    fn change(is_whole: bool, edit: Edit) -> Change {
        Change { version: 1, is_whole, edits: vec![edit] }
    }

    #[test]
    fn a_cut_loses_only_the_last_change_and_damage_never_brings_a_key_back() {
        let (data, token) =
            (tempfile::tempdir().unwrap(), Identity::new(&Secret::generate()).unwrap().token);
        let mut shelf = Shelf::claim(data.path(), &token).unwrap();
        let [revoked, late] = [(); 2].map(|()| Key::for_operator(&Secret::generate()));
        shelf.keep(&change(true, Edit::Key(revoked.clone().into())));
        shelf.keep(&change(false, Edit::RemoveKey(revoked.id)));
        let path = shelf.folder.join(SNAPSHOT);
        let acknowledged = fs::read(&path).unwrap().len();
        shelf.keep(&change(false, Edit::Key(late.clone().into())));
        let whole = fs::read(&path).unwrap();
        assert_eq!(Vec::from_iter(shelf.snapshot().unwrap().keys.into_keys()), [late.id]);

        for at in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x40;
            fs::write(&path, damaged).unwrap();
            assert!(shelf.snapshot().is_none(), "{at}");
        }
        for end in acknowledged..whole.len() {
            fs::write(&path, &whole[..end]).unwrap();
            assert!(shelf.snapshot().unwrap().keys.is_empty());
        }
    }

    #[test]
    fn changes_are_folded_in_and_a_folder_is_found_again() {
        let (data, token) =
            (tempfile::tempdir().unwrap(), Identity::new(&Secret::generate()).unwrap().token);
        let mut shelf = Shelf::claim(data.path(), &token).unwrap();
        let keys = |text: String| Edit::SigningKeys("issuer".into(), Some(text.into()));
        shelf.keep(&change(true, keys(String::new())));
        (0..9)
            .for_each(|n| shelf.keep(&change(false, keys(n.to_string().repeat(SLACK_BYTES / 2)))));
        assert!(fs::read(shelf.folder.join(SNAPSHOT)).unwrap().len() < 3 * SLACK_BYTES);

        let other = Shelf::claim(data.path(), &token).unwrap();
        assert!(other.id != shelf.id && other.snapshot().is_none());
        drop((shelf, other));
        let snapshot = Shelf::claim(data.path(), &token).unwrap().snapshot().unwrap();
        assert!(snapshot.signing_keys["issuer"].starts_with('8'));
    }
}
