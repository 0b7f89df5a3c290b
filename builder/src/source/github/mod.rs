//! Fetches a repository as a tarball, through GitHub's API.

mod api;
mod app;

use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;

use self::api::{Api, Reply};
use self::app::App;
pub use self::app::github_app_key_file;
use super::tree::Tree;
use super::{Access, FetchError, Fetched, archive};

pub fn fetch(
    owner: &str,
    repository: &str,
    reference: Option<&str>,
    tree: &mut Tree,
    access: &Access,
) -> Result<Fetched, FetchError> {
    let api = Api::new(access.environment, tree.budget.deadline)?;
    let mut token = access.login().map(|(_, password)| password.to_owned());
    let mut remedy = match token {
        Some(_) => "check that the token may read its contents",
        None => "give a token in TOOLQUAY_GIT_TOKEN",
    };
    if token.is_none()
        && let Some(app) = App::configured(access.environment)?
    {
        token = app.token_for(&api, owner, repository)?;
        remedy = "install the GitHub App on it or give a token in TOOLQUAY_GIT_TOKEN";
    }
    let mut path = vec!["repos", owner, repository, "tarball"];
    path.extend(reference.iter().flat_map(|name| name.split('/')));
    let reply = api.send(&path, token.as_deref(), None)?;
    match reply.status().as_u16() {
        200 => unpack(reply, tree),
        401 if token.is_some() => {
            Err(FetchError("GitHub refused the token; it is mistyped, expired or revoked".into()))
        }
        404 => {
            let at = reference.map(|name| format!(" at `{name}`")).unwrap_or_default();
            Err(FetchError(format!(
                "GitHub cannot find {owner}/{repository}{at}; check the spelling, and if it is \
                 private, {remedy}"
            )))
        }
        _ => Err(api::refusal(reply)),
    }
}

fn unpack(reply: Reply, tree: &mut Tree) -> Result<Fetched, FetchError> {
    let limits = tree.budget.limits;
    let mut download = reply.into_body().into_reader().take(limits.bytes);
    let fetched = archive::unpack(GzDecoder::new(&mut download), Path::new(""), tree);
    if download.limit() == 0 {
        return Err(limits.too_large());
    } else if tree.path.join(".gitmodules").is_file() {
        tree.note("GitHub's archives hold no submodules; to get them, deploy the git URL".into());
    }
    fetched
}
