//! A throwaway certificate for loopback, which both contenders show.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rustls::pki_types::CertificateDer;
use tempfile::TempDir;

pub(super) struct Certificate {
    pub der: CertificateDer<'static>,
    folder: TempDir,
}

impl Certificate {
    pub fn new() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let own = Self { der: made.cert.der().clone(), folder: tempfile::tempdir()? };
        fs::write(own.chain_file(), made.cert.pem())?;
        fs::write(own.key_file(), made.signing_key.serialize_pem())?;
        Ok(own)
    }

    pub fn chain_file(&self) -> PathBuf {
        self.folder.path().join("cert.pem")
    }

    pub fn key_file(&self) -> PathBuf {
        self.folder.path().join("key.pem")
    }
}
