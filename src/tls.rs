//! The certificates that the gateway shows its clients.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rustls::server::ResolvesServerCert;

#[derive(clap::Args)]
#[group(id = "tls")]
pub struct Args {}

impl Args {
    /// `None` without any.
    pub fn certificates(&self) -> Result<Option<Arc<dyn ResolvesServerCert>>> {
        Ok(None)
    }

    /// What hosted servers must not read.
    #[expect(dead_code)]
    pub fn key_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}
