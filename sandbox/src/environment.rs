//! The environment that a server starts with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Variables that pass from the gateway to a server, besides `LC_*`. They are named one by one
/// because a prefix such as `NPM_CONFIG_` would take tokens along.
#[rustfmt::skip]
const INHERITED: &[&str] = &[
    "PATH", "LANG", "LANGUAGE", "TZ",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
    "http_proxy", "https_proxy", "all_proxy", "no_proxy",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO", "PIP_CERT", "UV_NATIVE_TLS", "NIX_SSL_CERT_FILE",
    "NPM_CONFIG_REGISTRY", "npm_config_registry", "NODE_PATH", "NVM_DIR", "PNPM_HOME", "BUN_INSTALL",
    "PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX",
    "PYENV_VERSION", "RUSTUP_TOOLCHAIN", "CARGO_HOME", "GOROOT", "GOPROXY", "JAVA_HOME", "DOTNET_ROOT",
];

/// Inherited too. These tools look under the home folder unless told otherwise, and so would not
/// find their installations from a private one.
const TOOLCHAIN_HOMES: &[(&str, &str)] = &[
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("VOLTA_HOME", ".volta"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("MISE_DATA_DIR", ".local/share/mise"),
];

/// An instance's own folders. Where one is `None`, it uses the account's.
#[derive(Clone, Debug, Default)]
pub struct Folders {
    pub home: Option<PathBuf>,
    pub temporary: Option<PathBuf>,
}

/// A server's whole environment: the harmless part of `gateway`'s, its folders, then `declared`.
pub fn environment(
    gateway: impl Iterator<Item = (String, String)>,
    folders: &Folders,
    declared: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let inherits = |name: &str| {
        name == "HOME"
            || name.starts_with("LC_")
            || INHERITED.contains(&name)
            || TOOLCHAIN_HOMES.iter().any(|(own, _)| *own == name)
    };
    let text = |path: &Path| path.display().to_string();
    let mut environment: BTreeMap<_, _> = gateway.filter(|(name, _)| inherits(name)).collect();
    if let Some(private) = &folders.home
        && let Some(real) = environment.insert("HOME".into(), text(private))
    {
        for (name, folder) in TOOLCHAIN_HOMES {
            let installation = Path::new(&real).join(folder);
            if installation.is_dir() {
                environment.entry((*name).into()).or_insert(text(&installation));
            }
        }
    }
    environment.extend(folders.temporary.iter().map(|folder| ("TMPDIR".into(), text(folder))));
    environment.extend(declared.clone());
    environment
}
