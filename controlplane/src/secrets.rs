//! Variables that are stored encrypted, and that only a server's process is ever given.

use std::slice;
use std::sync::Arc;

use toolquay_config::file::check_variable_name;
use toolquay_config::{Environment, Secret, ServerName, Sourced};

use crate::api::Webhook;
use crate::desk::Desk;
use crate::{Condition, ControlPlane, Error};

/// For a server, and for each caller. Together they must fit in one packet to a shim.
const MAX_BYTES: usize = 64 << 10;

impl ControlPlane {
    pub async fn secret_names(&self, name: &ServerName) -> Vec<String> {
        self.desk.lock().await.own_secrets(name).into_keys().collect()
    }

    /// Sets a secret or, with no value, deletes it. A server need not exist to have secrets, so
    /// that its first deploy can use them. Returns the names that it then has.
    pub async fn set_secret(
        self: &Arc<Self>,
        name: &ServerName,
        variable: &str,
        value: Option<String>,
        condition: &Condition,
    ) -> Result<Vec<String>, Error> {
        let mut desk = self.desk.lock().await;
        self.check_server(name, condition)?;
        if desk.server(name).is_some_and(|server| server.remote().is_some()) {
            return Err(Error::Invalid(format!(
                "`{name}` is a remote server, which has no environment; use `${{VAR}}` in its `headers`"
            )));
        }
        let mut secrets = desk.own_secrets(name);
        match value {
            Some(value) => drop(secrets.insert(variable.to_owned(), value)),
            None => drop(secrets.remove(variable).ok_or_else(|| {
                Error::NotFound(format!(
                    "`{name}` has no secret named `{}`",
                    variable.escape_debug()
                ))
            })?),
        }
        if variable == Sourced::GIT_TOKEN {
            let sourced = desk.server(name).and_then(|server| server.sourced());
            bind_git_token(&mut secrets, sourced.and_then(|own| own.recipe.source.git_host()));
        }
        check_variables(&secrets)?;
        let history = desk.history(name).to_vec();
        self.save_server(&mut desk, name, history, secrets.clone()).await?;
        self.publish_and_try(&desk, slice::from_ref(name)).await;
        if desk.awaits_build(name) {
            // Its build may have failed for want of this secret.
            let (plane, name) = (Arc::clone(self), name.clone());
            tokio::spawn(async move { plane.build_if_due(&name).await });
        }
        Ok(secrets.into_keys().collect())
    }

    /// Makes the secret with which a git host signs its pushes, in place of any earlier one.
    pub async fn create_webhook(self: &Arc<Self>, name: &ServerName) -> Result<Webhook, Error> {
        check_has_repository(&*self.desk.lock().await, name)?;
        let secret = Secret::generate().expose().to_owned();
        self.set_secret(name, Sourced::WEBHOOK_SECRET, Some(secret.clone()), &Condition::default())
            .await?;
        Ok(Webhook { url: format!("{}/v1/servers/{name}/push", self.gateway().admin_url), secret })
    }
}

fn check_has_repository(desk: &Desk, name: &ServerName) -> Result<(), Error> {
    let server = desk.server(name).ok_or_else(|| Error::no_server(name))?;
    let is_git =
        server.sourced().is_some_and(|own| toolquay_builder::source::is_git(&own.recipe.source));
    is_git.then_some(()).ok_or_else(|| Error::Invalid(format!("`{name}` is not deployed from git")))
}

/// Notes beside a git token, if there is one, the only host that it is for.
pub(crate) fn bind_git_token(secrets: &mut Environment, host: Option<&str>) {
    match host.filter(|_| secrets.contains_key(Sourced::GIT_TOKEN)) {
        Some(host) => secrets.insert(Sourced::GIT_TOKEN_HOST.into(), host.into()),
        None => secrets.remove(Sourced::GIT_TOKEN_HOST),
    };
}

pub(crate) fn check_variables(variables: &Environment) -> Result<(), Error> {
    for (name, value) in variables {
        check_variable_name(name).map_err(Error::Invalid)?;
        if value.contains('\0') {
            return Err(Error::Invalid(format!("the value of {name:?} contains a NUL character")));
        }
    }
    if variables.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_BYTES {
        return Err(Error::Invalid(format!("the variables come to more than {MAX_BYTES} bytes")));
    }
    Ok(())
}
