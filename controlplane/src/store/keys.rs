//! Keys, of which only digests are stored.

use std::time::SystemTime;

use futures_util::TryStreamExt;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use toolquay_config::{Digest, Environment, Grant, Key, KeyId};

use super::{Store, fixed_size, from_millis, to_millis};
use crate::Error;

#[derive(Clone, Debug)]
pub(crate) struct StoredKey {
    pub name: String,
    pub key: Key,
    pub created: SystemTime,
    pub revoked: bool,
}

impl Store {
    /// The name of a caller's key, revoked or not, and its `sub`.
    pub async fn names_of(&self, caller: &str) -> Result<(Option<String>, Option<String>), Error> {
        let select = "SELECT (SELECT name FROM keys WHERE id = $1), (SELECT subject FROM subjects WHERE id = $1)";
        Ok(sqlx::query_as(select).bind(caller).fetch_one(&self.pool).await?)
    }

    /// Hands over each in turn, so that they are never in memory twice.
    pub async fn unrevoked_keys(&self, mut take: impl FnMut(StoredKey)) -> Result<(), Error> {
        let mut rows = sqlx::query("SELECT * FROM keys WHERE revoked_at IS NULL").fetch(&self.pool);
        while let Some(row) = rows.try_next().await? {
            take(read(&row)?);
        }
        Ok(())
    }

    /// Oldest first, revoked ones included, from the one after the key with this id.
    pub async fn keys(&self, after: Option<&str>, limit: u32) -> Result<Vec<StoredKey>, Error> {
        let select = match after {
            None => sqlx::query("SELECT * FROM keys ORDER BY created_at, id LIMIT $1").bind(limit),
            Some(id) => sqlx::query(
                "SELECT * FROM keys WHERE (created_at, id) > (SELECT created_at, id FROM keys WHERE id = $2)
                 ORDER BY created_at, id LIMIT $1",
            )
            .bind(limit)
            .bind(id),
        };
        Ok(select.fetch_all(&self.pool).await?.iter().map(read).collect::<Result<_, _>>()?)
    }

    /// The unrevoked one of that name.
    pub async fn key(&self, name: &str) -> Result<Option<StoredKey>, Error> {
        let select = sqlx::query("SELECT * FROM keys WHERE name = $1 AND revoked_at IS NULL");
        Ok(select.bind(name).fetch_optional(&self.pool).await?.as_ref().map(read).transpose()?)
    }

    /// All or none, each with its caller's own credentials.
    pub async fn insert_keys(&self, keys: &[(StoredKey, Environment)]) -> Result<(), Error> {
        let insert = "INSERT INTO keys (id, name, digest, servers, scopes, operator, created_at, expires_at, monthly_quota)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let mut change = self.pool.begin().await?;
        for (StoredKey { name, key, created, .. }, credentials) in keys {
            let query = sqlx::query(insert)
                .bind(key.id.to_string())
                .bind(name)
                .bind(&key.digest.0[..])
                .bind(serde_json::json!(key.servers).to_string())
                .bind(serde_json::json!(key.grant.0).to_string())
                .bind(key.operator)
                .bind(to_millis(*created))
                .bind(key.expires.map(to_millis))
                .bind(key.monthly_quota);
            match query.execute(&mut *change).await {
                Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                    return Err(Error::Conflict(format!(
                        "a key named `{name}` exists; revoke it or choose another name"
                    )));
                }
                outcome => outcome?,
            };
            if let Some(server) = key.servers.first().filter(|_| !credentials.is_empty()) {
                self.replace_variables(&mut change, server, Some(key.id), credentials).await?;
            }
        }
        Ok(change.commit().await?)
    }

    /// Whether a key has ever had this id.
    pub async fn has_key_id(&self, id: KeyId) -> Result<bool, Error> {
        let select = sqlx::query("SELECT 1 FROM keys WHERE id = $1").bind(id.to_string());
        Ok(select.fetch_optional(&self.pool).await?.is_some())
    }

    pub async fn revoke_key(&self, id: KeyId) -> Result<(), Error> {
        let mut change = self.pool.begin().await?;
        let update = sqlx::query("UPDATE keys SET revoked_at = $1 WHERE id = $2");
        update
            .bind(to_millis(SystemTime::now()))
            .bind(id.to_string())
            .execute(&mut *change)
            .await?;
        let delete = sqlx::query("DELETE FROM variables WHERE owner = $1");
        delete.bind(id.to_string()).execute(&mut *change).await?;
        let delete = sqlx::query("DELETE FROM recollections WHERE caller = $1");
        delete.bind(&id.0[..]).execute(&mut *change).await?;
        Ok(change.commit().await?)
    }
}

fn read(row: &SqliteRow) -> sqlx::Result<StoredKey> {
    let key = Key {
        id: KeyId(fixed_size(row.try_get::<&str, _>("id")?.as_bytes())?),
        digest: Digest(fixed_size(row.try_get("digest")?)?),
        servers: serde_json::from_str(row.try_get("servers")?).map_err(sqlx::Error::decode)?,
        grant: Grant(serde_json::from_str(row.try_get("scopes")?).map_err(sqlx::Error::decode)?),
        expires: row.try_get::<Option<i64>, _>("expires_at")?.map(from_millis),
        monthly_quota: row.try_get("monthly_quota")?,
        operator: row.try_get("operator")?,
        credentials: None,
    };
    Ok(StoredKey {
        name: row.try_get("name")?,
        key,
        created: from_millis(row.try_get("created_at")?),
        revoked: row.try_get::<Option<i64>, _>("revoked_at")?.is_some(),
    })
}
