//! The certificates that the gateway shows its clients.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use webpki::EndEntityCert;

const POLL: Duration = Duration::from_secs(1);
const MAX_FILE_BYTES: u64 = 1 << 20;
const SWAPPED: &str = "are --tls-cert and --tls-key swapped?";

#[derive(clap::Args)]
#[group(id = "tls")]
pub struct Args {
    /// A PEM certificate and its chain, read again when it changes; repeatable, chosen by SNI
    #[arg(long = "tls-cert", help_heading = "TLS", value_name = "FILE")]
    chains: Vec<PathBuf>,
    /// The PEM private key of each --tls-cert, in the same order
    #[arg(long = "tls-key", help_heading = "TLS", value_name = "FILE")]
    keys: Vec<PathBuf>,
    #[arg(skip)]
    loaded: OnceLock<Arc<Certificates>>,
}

impl Args {
    /// `None` without any. Every call returns the same ones, which follow their files.
    pub fn certificates(&self) -> Result<Option<Arc<dyn ResolvesServerCert>>> {
        let (chains, keys) = (self.chains.len(), self.keys.len());
        ensure!(
            chains == keys,
            "each --tls-cert needs one --tls-key, but there are {chains} of the first and {keys} of the second"
        );
        if chains > 0 && self.loaded.get().is_none() {
            let pairs =
                self.chains.iter().zip(&self.keys).map(|(chain, key)| Pair::open(chain, key));
            let (pairs, identities) = pairs.collect::<Result<(Vec<_>, Vec<_>)>>()?;
            let loaded = self.loaded.get_or_init(|| Arc::new(Certificates(identities.into())));
            let loaded = Arc::clone(loaded);
            std::thread::Builder::new()
                .name("certificates".into())
                .spawn(move || loaded.follow(pairs))?;
        }
        Ok(self.loaded.get().map(|loaded| Arc::clone(loaded) as _))
    }

    /// What hosted servers must not read.
    pub fn key_files(&self) -> Vec<PathBuf> {
        self.keys.clone()
    }
}

/// In the order of the arguments.
#[derive(Debug)]
struct Certificates(RwLock<Vec<Identity>>);

impl Certificates {
    fn follow(&self, mut pairs: Vec<Pair>) {
        loop {
            std::thread::sleep(POLL);
            for (index, pair) in pairs.iter_mut().enumerate() {
                if let Some(identity) = pair.renewed() {
                    self.0.write().unwrap_or_else(PoisonError::into_inner)[index] = identity;
                    tracing::info!("the certificate in {} was renewed", pair.chain.display());
                }
            }
        }
    }
}

impl ResolvesServerCert for Certificates {
    /// The one with the very name, else one with a wildcard for it, else the first.
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let identities = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let named = |name: &str| {
            identities.iter().find(|Identity { names, key }| {
                names.iter().any(|own| own.eq_ignore_ascii_case(name))
                    && key.key.choose_scheme(hello.signature_schemes()).is_some()
            })
        };
        let chosen = hello.server_name().and_then(|name| {
            named(name).or_else(|| named(&format!("*.{}", name.split_once('.')?.1)))
        });
        chosen.or(identities.first()).map(|identity| Arc::clone(&identity.key))
    }
}

#[derive(Debug)]
struct Identity {
    names: Vec<String>,
    key: Arc<CertifiedKey>,
}

/// A certificate's two files.
struct Pair {
    chain: PathBuf,
    key: PathBuf,
    /// What they last held, or why they could not be read. Times would miss a swapped link.
    seen: Result<[Vec<u8>; 2], String>,
    /// Why that is of no use, if it has yet to be logged.
    fault: Option<String>,
}

impl Pair {
    fn open(chain: &Path, key: &Path) -> Result<(Self, Identity)> {
        let seen = read_both(chain, key);
        let pair = Self { chain: chain.into(), key: key.into(), seen, fault: None };
        let identity = pair.parse()?;
        Ok((pair, identity))
    }

    fn renewed(&mut self) -> Option<Identity> {
        let now = read_both(&self.chain, &self.key);
        if now != self.seen {
            self.seen = now;
            let parsed = self.parse();
            self.fault = parsed.as_ref().err().map(|error| format!("{error:#}"));
            return parsed.ok();
        }
        // The files change one after the other, so only a fault that lasts is worth a line.
        if let Some(fault) = self.fault.take() {
            tracing::error!("the old certificate stays in service: {fault}");
        }
        None
    }

    fn parse(&self) -> Result<Identity> {
        let [chain, key] = self.seen.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let (chain_file, key_file) = (self.chain.display(), self.key.display());
        let (chain, names) =
            parse_chain(chain).with_context(|| format!("--tls-cert {chain_file}"))?;
        let key = parse_key(key).and_then(|key| {
            any_supported_type(&key)
                .context("the key must be RSA of 2048 bits or more, ECDSA or Ed25519")
        });
        let key = CertifiedKey::new(chain, key.with_context(|| format!("--tls-key {key_file}"))?);
        ensure!(
            key.keys_match().is_ok(),
            "the key in {key_file} does not match the first certificate in {chain_file}"
        );
        Ok(Identity { names, key: Arc::new(key) })
    }
}

fn read_both(chain: &Path, key: &Path) -> Result<[Vec<u8>; 2], String> {
    let read = |path: &Path| {
        let mut bytes = Vec::new();
        match File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        {
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
            Ok(0) => Err(format!("{} is empty", path.display())),
            Ok(size) if size as u64 > MAX_FILE_BYTES => {
                Err(format!("{} is over {MAX_FILE_BYTES} bytes", path.display()))
            }
            Ok(_) => Ok(bytes),
        }
    };
    Ok([read(chain)?, read(key)?])
}

/// Also returns the names in its first certificate.
fn parse_chain(text: &[u8]) -> Result<(Vec<CertificateDer<'static>>, Vec<String>)> {
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>().map_err(damaged)?;
    let Some(own) = chain.first() else {
        ensure!(!holds(text, "PRIVATE KEY"), "it holds a key and no certificate; {SWAPPED}");
        bail!("it holds no certificate in PEM format")
    };
    let own =
        EndEntityCert::try_from(own).context("its first certificate is not valid X.509 v3")?;
    let names = own.valid_dns_names().map(str::to_owned).collect();
    Ok((chain, names))
}

fn parse_key(text: &[u8]) -> Result<PrivateKeyDer<'static>> {
    ensure!(
        !holds(text, "BEGIN ENCRYPTED") && !holds(text, "4,ENCRYPTED"),
        "the key is encrypted; remove its passphrase with `openssl pkey`"
    );
    PrivateKeyDer::from_pem_slice(text).map_err(|error| match error {
        pem::Error::NoItemsFound if holds(text, "BEGIN CERTIFICATE") => {
            anyhow!("it holds a certificate and no key; {SWAPPED}")
        }
        pem::Error::NoItemsFound => anyhow!("it holds no private key in PEM format"),
        error => damaged(error),
    })
}

/// The parser's own words can quote the file, which may be a key.
fn damaged(_: pem::Error) -> anyhow::Error {
    anyhow!("its PEM is damaged or cut short")
}

fn holds(text: &[u8], marker: &str) -> bool {
    String::from_utf8_lossy(text).contains(marker)
}
