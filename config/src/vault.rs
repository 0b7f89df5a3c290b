//! Seals what must not be readable where it is stored, or in a copy of that.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::{Secret, random_bytes};

/// A sealed value is this byte, a nonce, and the AES-256-GCM ciphertext with its tag.
const VERSION: u8 = 1;

pub struct Vault(LessSafeKey);

impl Vault {
    pub fn new(master: &Secret) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, &master.digest().0);
        Self(LessSafeKey::new(key.expect("a digest has the length of a key")))
    }

    /// `place` names the row, so that a value cannot be moved to another server or caller.
    pub fn seal(&self, place: &[&str], plain: &[u8]) -> Vec<u8> {
        let (nonce, mut sealed) = (random_bytes::<NONCE_LEN>(), plain.to_vec());
        self.0
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                binding(place),
                &mut sealed,
            )
            .expect("only gigabytes are too long to seal");
        [&[VERSION][..], &nonce, &sealed].concat()
    }

    /// `None` if it was sealed with another key or for another place, or has been altered.
    pub fn open(&self, place: &[&str], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.strip_prefix(&[VERSION])?.split_first_chunk()?;
        let (nonce, mut rest) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        Some(self.0.open_in_place(nonce, binding(place), &mut rest).ok()?.to_vec())
    }
}

fn binding(place: &[&str]) -> Aad<String> {
    Aad::from(place.join("\0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_in_its_place() {
        let vault = Vault::new(&Secret::generate());
        let sealed = vault.seal(&["notes", "ada"], b"value");
        assert_eq!(vault.open(&["notes", "ada"], &sealed).unwrap(), b"value");
        assert_eq!(vault.open(&["notes", "bob"], &sealed), None);
        assert_eq!(Vault::new(&Secret::generate()).open(&["notes", "ada"], &sealed), None);
        for at in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[at] ^= 1;
            assert_eq!(vault.open(&["notes", "ada"], &altered), None);
            assert_eq!(vault.open(&["notes", "ada"], &sealed[..at]), None);
        }
    }
}
