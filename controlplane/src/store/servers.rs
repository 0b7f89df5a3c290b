//! What is stored for each server: its deployments, its secrets, and what it has said of itself.

use std::collections::BTreeMap;
use std::time::SystemTime;

use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection};
use toolquay_config::Caller;
use toolquay_config::{Audience, Digest, Environment, KeyId, Recollection, Remembered, ServerName};
use toolquay_protocol::ClientCapabilities;

use super::{Store, fixed_size, to_millis};
use crate::Error;
use crate::deployment::Record;

/// A server's secrets: its own under `None`, and callers' under their keys.
pub(crate) type Secrets = BTreeMap<Option<KeyId>, Environment>;

/// `None` stands for one that is to be forgotten.
pub(crate) type Kept = ((ServerName, Audience), Option<(Digest, Recollection)>);

impl Store {
    /// Oldest first.
    pub async fn deployments(&self) -> Result<Vec<(ServerName, Record)>, Error> {
        let read = |row: &SqliteRow| {
            let server = server_in(row)?;
            let json = self.open_sealed(&[server.as_str()], row.try_get("record")?)?;
            Ok((server, serde_json::from_slice(&json).map_err(sqlx::Error::decode)?))
        };
        let select = sqlx::query("SELECT * FROM deployments ORDER BY sequence");
        select.fetch_all(&self.pool).await?.iter().map(read).collect()
    }

    pub async fn secrets(&self) -> Result<BTreeMap<ServerName, Secrets>, Error> {
        let mut all = BTreeMap::<_, Secrets>::new();
        for row in sqlx::query("SELECT * FROM variables").fetch_all(&self.pool).await? {
            let (server, owner, name): (_, &str, &str) =
                (server_in(&row)?, row.try_get("owner")?, row.try_get("name")?);
            let value =
                self.open_sealed(&[server.as_str(), owner, name], row.try_get("sealed")?)?;
            let owner = (!owner.is_empty()).then(|| fixed_size(owner.as_bytes()).map(KeyId));
            let own = all.entry(server).or_default().entry(owner.transpose()?).or_default();
            own.insert(name.to_owned(), String::from_utf8(value).map_err(sqlx::Error::decode)?);
        }
        Ok(all)
    }

    /// Replaces a server's deployments and its own secrets, in one step.
    pub async fn save_server(
        &self,
        server: &ServerName,
        history: &[&Record],
        secrets: &Environment,
    ) -> Result<(), Error> {
        let mut change = self.pool.begin().await?;
        let delete = sqlx::query("DELETE FROM deployments WHERE server = $1");
        delete.bind(server.as_str()).execute(&mut *change).await?;
        for (record, sequence) in history.iter().zip(0_i64..) {
            let json = serde_json::to_vec(record).map_err(sqlx::Error::decode)?;
            sqlx::query("INSERT INTO deployments (server, sequence, record) VALUES ($1, $2, $3)")
                .bind(server.as_str())
                .bind(sequence)
                .bind(self.vault.seal(&[server.as_str()], &json))
                .execute(&mut *change)
                .await?;
        }
        self.replace_variables(&mut change, server, None, secrets).await?;
        Ok(change.commit().await?)
    }

    pub(super) async fn replace_variables(
        &self,
        change: &mut SqliteConnection,
        server: &ServerName,
        owner: Option<KeyId>,
        variables: &Environment,
    ) -> Result<(), Error> {
        let (server, owner) = (server.as_str(), owner.map(|id| id.to_string()).unwrap_or_default());
        let delete = sqlx::query("DELETE FROM variables WHERE server = $1 AND owner = $2");
        delete.bind(server).bind(&owner).execute(&mut *change).await?;
        for (name, value) in variables {
            sqlx::query(
                "INSERT INTO variables (server, owner, name, sealed) VALUES ($1, $2, $3, $4)",
            )
            .bind(server)
            .bind(&owner)
            .bind(name)
            .bind(self.vault.seal(&[server, &owner, name], value.as_bytes()))
            .execute(&mut *change)
            .await?;
        }
        Ok(())
    }

    pub async fn remove_server(&self, server: &ServerName) -> Result<(), Error> {
        let mut change = self.pool.begin().await?;
        let revoke = "UPDATE keys SET revoked_at = $2 WHERE id IN (SELECT owner FROM variables WHERE server = $1)";
        sqlx::query(revoke)
            .bind(server.as_str())
            .bind(to_millis(SystemTime::now()))
            .execute(&mut *change)
            .await?;
        for delete in [
            "DELETE FROM servers WHERE name = $1",
            "DELETE FROM deployments WHERE server = $1",
            "DELETE FROM variables WHERE server = $1",
            "DELETE FROM recollections WHERE server = $1",
            "DELETE FROM trials WHERE server = $1",
        ] {
            sqlx::query(delete).bind(server.as_str()).execute(&mut *change).await?;
        }
        Ok(change.commit().await?)
    }

    /// Hands over each in turn, so that they are never in memory twice.
    pub async fn recollections(&self, mut take: impl FnMut(Remembered)) -> Result<(), Error> {
        let mut rows = sqlx::query("SELECT * FROM recollections").fetch(&self.pool);
        while let Some(row) = futures_util::TryStreamExt::try_next(&mut rows).await? {
            let Some(caller) = Caller::from_tag(row.try_get("caller")?) else { continue };
            let audience =
                Audience { caller, capabilities: ClientCapabilities(row.try_get("capabilities")?) };
            let server = server_in(&row)?;
            let json =
                self.vault.open(&[server.as_str(), &owner_of(audience)], row.try_get("replies")?);
            if let Some(recollection) = json.and_then(|json| serde_json::from_slice(&json).ok()) {
                let definition = Digest(fixed_size(row.try_get("definition")?)?);
                take(Remembered { server, definition, audience, recollection });
            }
        }
        Ok(())
    }

    pub async fn save_recollections(&self, changes: Vec<Kept>) -> Result<(), Error> {
        let mut change = self.pool.begin().await?;
        for ((server, audience), kept) in changes {
            let Audience { caller, capabilities } = audience;
            let definition = kept.as_ref().map(|(definition, _)| definition.0.to_vec());
            // Those of an earlier definition go too.
            let delete = "DELETE FROM recollections WHERE server = $1
                          AND (caller = $2 AND capabilities = $3 OR definition <> $4)";
            let insert =
                "INSERT INTO recollections (server, caller, capabilities, definition, replies)
                          VALUES ($1, $2, $3, $4, $5)";
            let query = |sql| {
                let query = sqlx::query(sql).bind(server.as_str()).bind(caller.tag().to_vec());
                query.bind(capabilities.0).bind(&definition)
            };
            query(delete).execute(&mut *change).await?;
            if let Some((_, recollection)) = &kept {
                let json = serde_json::to_vec(recollection).map_err(sqlx::Error::decode)?;
                let sealed = self.vault.seal(&[server.as_str(), &owner_of(audience)], &json);
                query(insert).bind(sealed).execute(&mut *change).await?;
            }
        }
        Ok(change.commit().await?)
    }

    pub(super) fn open_sealed(&self, place: &[&str], sealed: &[u8]) -> Result<Vec<u8>, Error> {
        self.vault.open(place, sealed).ok_or(Error::WrongMasterKey)
    }
}

fn owner_of(audience: Audience) -> String {
    audience.caller.tag().escape_ascii().to_string()
}

pub(super) fn server_in(row: &SqliteRow) -> sqlx::Result<ServerName> {
    row.try_get::<&str, _>("server")?.parse().map_err(sqlx::Error::decode)
}
