//! Going back to an earlier deployment, and doing away with them all.

use std::path::PathBuf;
use std::sync::Arc;
use std::{io, slice};

use toolquay_config::{Edit, ServerName};
use toolquay_sandbox::jail;

use super::wish::with_recipe_of;
use crate::api::{Deployed, DeploymentInfo, Removed};
use crate::deployment::{Artifact, Declared, Deployment};
use crate::desk::Desk;
use crate::fleet::Amendment;
use crate::{Condition, ControlPlane, Error};

impl ControlPlane {
    /// Newest first. The first is serving.
    pub async fn deployments(&self, name: &ServerName) -> Result<Vec<DeploymentInfo>, Error> {
        self.fleet.definition(name)?;
        Ok(self.desk.lock().await.history(name).iter().rev().map(|own| own.record.info()).collect())
    }

    /// Serves the deployment before this one again, and deletes this one. Settings stay as they
    /// are, since the earlier ones may have been more open.
    pub async fn rollback(
        self: &Arc<Self>,
        name: &ServerName,
        condition: &Condition,
    ) -> Result<Deployed, Error> {
        let mut desk = self.desk.lock().await;
        self.check_server(name, condition)?;
        let server = desk.server(name).ok_or_else(|| Error::no_server(name))?;
        let mut history = desk.history(name).to_vec();
        let (Some(undone), Some(earlier), Some(_)) =
            (history.pop(), history.pop(), server.sourced())
        else {
            return Err(Error::Conflict(format!("`{name}` has no earlier deployment")));
        };
        let declared = match (&undone.record.declared, &earlier.record.declared) {
            _ if earlier.record.is_sandboxed != server.walls.is_some() => None,
            (Declared::Entry(current), Declared::Entry(earlier)) => {
                with_recipe_of(earlier, current).map(Declared::Entry)
            }
            // Or the file's entry would be built again at the next start.
            (asked @ Declared::File { .. }, Declared::File { .. }) => Some(asked.clone()),
            _ => None,
        };
        let mut earlier = Deployment::clone(&earlier);
        earlier.record.declared = declared.ok_or_else(|| {
            Error::Conflict(format!(
                "the earlier deployment of `{name}` was declared elsewhere, or for another sandbox"
            ))
        })?;
        history.push(Arc::new(earlier));
        let secrets = desk.own_secrets(name);
        self.save_server(&mut desk, name, history, secrets).await?;
        self.publish_and_try(&desk, slice::from_ref(name)).await;
        self.deployed(&desk, name, None).inspect(|own| self.fleet.note_build(name, Ok(own.clone())))
    }

    /// Stops a server and deletes all that is stored for it, its callers' files included. If the
    /// file declares it too, only what was served in place of the file's entry goes.
    pub async fn remove(
        self: &Arc<Self>,
        name: &ServerName,
        condition: &Condition,
    ) -> Result<Removed, Error> {
        let check = |desk: &Desk| {
            check_against_file(desk, name).and_then(|()| self.check_server(name, condition))
        };
        check(&*self.desk.lock().await)?;
        self.cancel_builds(|own| own == name).await;
        let mut desk = self.desk.lock().await;
        check(&desk)?;
        if desk.file.contains_key(name) {
            self.yield_to_file(&mut desk, name).await?;
            return Ok(Removed {
                removed: name.clone(),
                revoked_keys: Vec::new(),
                served_from_file: true,
            });
        }
        let folders = [self.fleet.launcher.homes_of(name), Artifact::folder_of(&self.data, name)];
        if desk.history(name).is_empty()
            && !desk.pushed.contains_key(name)
            && !desk.secrets.contains_key(name)
            && !folders[0].exists()
        {
            return Err(Error::no_server(name));
        }

        // The store goes first, since it alone can refuse. The files follow at once: after a crash
        // between the two, the next server of this name would inherit them.
        self.store.remove_server(name).await?;
        let bin = self.fleet.launcher.set_aside(&folders);
        self.publish(vec![Amendment::Withdraw(name.clone())]).await;
        self.fleet.stop_instances_of(name).await;
        let deletion = delete(folders).await;
        let revoked = desk.remove(name);
        let mut amendments = desk.amendments(slice::from_ref(name));
        amendments.extend(revoked.iter().map(|(id, _)| Amendment::Edit(Edit::RemoveKey(*id))));
        self.publish(amendments).await;
        drop(desk);
        if let Ok(Some(bin)) = bin {
            bin.empty().await;
        }
        deletion.map_err(|error| {
            Error::Io(format!("delete the files of `{name}`, which is removed"), error)
        })?;
        let revoked_keys = revoked.iter().map(|(_, name)| name.to_string()).collect();
        Ok(Removed { removed: name.clone(), revoked_keys, served_from_file: false })
    }

    async fn yield_to_file(
        self: &Arc<Self>,
        desk: &mut Desk,
        name: &ServerName,
    ) -> Result<(), Error> {
        if desk.pushed.contains_key(name) {
            self.store.push_servers([(name, None)].into_iter(), None).await?;
            desk.pushed.remove(name);
        }
        if desk.entry(name).is_some() {
            let secrets = desk.own_secrets(name);
            self.save_server(desk, name, Vec::new(), secrets).await?;
        }
        self.publish_and_try(desk, slice::from_ref(name)).await;
        if desk.awaits_build(name) {
            self.rebuild(name);
        }
        Ok(())
    }
}

fn check_against_file(desk: &Desk, name: &ServerName) -> Result<(), Error> {
    let Some(of_file) = desk.file.get(name) else { return Ok(()) };
    let is_sandboxed = desk.server(name).is_some_and(|own| own.walls.is_some());
    if desk.is_from_file(name) {
        Err(Error::Conflict(format!(
            "`{name}` is in the configuration file; take it out of that first"
        )))
    } else if is_sandboxed && of_file.server.walls.is_none() {
        // What sandboxed code has written would become the home folder of a program outside.
        Err(Error::Conflict(format!(
            "the configuration file's `{name}` has no sandbox, so it cannot take over this one's files; give it one, or take it out of the file first"
        )))
    } else {
        Ok(())
    }
}

/// For what there was no room to set aside, and what an instance has made since.
async fn delete(folders: [PathBuf; 2]) -> io::Result<()> {
    let delete = move || folders.iter().try_for_each(|own| jail::remove_tree(own));
    tokio::task::spawn_blocking(delete).await?
}
