//! What outlives a run of the gateway, in SQLite.

pub(crate) mod oauth;
mod servers;
mod vault;

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteRow, SqliteSynchronous};
use sqlx::{Row, SqlSafeStr, SqlitePool};
use toolquay_config::{Digest, Environment, Grant, Key, KeyId, Secret, ServerName, random_bytes};

pub(crate) use self::servers::{Remembered, Secrets};
use self::vault::Vault;
use crate::Error;

/// Never edit one that has been released: sqlx checks their digests.
const MIGRATIONS: &[(&str, &str)] = &[
    ("keys and trials", include_str!("../../migrations/0001_keys_and_trials.sql")),
    ("deployments", include_str!("../../migrations/0002_deployments.sql")),
    ("oauth", include_str!("../../migrations/0003_oauth.sql")),
];

#[derive(Clone, Debug)]
pub(crate) struct StoredKey {
    pub name: String,
    pub key: Key,
    pub created: SystemTime,
    pub revoked: bool,
}

pub(crate) struct Store {
    pool: SqlitePool,
    vault: Vault,
}

impl Store {
    pub async fn open(path: &Path, master_key: &Secret) -> Result<Self, Error> {
        // A revocation that was acknowledged must survive a power cut.
        let options =
            SqliteConnectOptions::new().filename(path).synchronous(SqliteSynchronous::Extra);
        let pool = SqlitePoolOptions::new().max_connections(1).connect_with(options).await?;
        let migrations = MIGRATIONS.iter().zip(1..).map(|((title, sql), version)| {
            Migration::new(
                version,
                (*title).into(),
                MigrationType::Simple,
                sql.into_sql_str(),
                false,
            )
        });
        match Migrator::with_migrations(migrations.collect()).run(&pool).await {
            Ok(()) => Ok(Self { pool, vault: Vault::new(master_key) }),
            Err(MigrateError::VersionMissing(_)) => Err(Error::Conflict(format!(
                "{} was written by a newer version of Toolquay",
                path.display()
            ))),
            Err(error) => Err(Error::Store(error.into())),
        }
    }

    /// Random, and the same from then on.
    pub async fn session_secret(&self) -> Result<[u8; 16], Error> {
        let insert =
            "INSERT INTO secrets (name, value) VALUES ('session', $1) ON CONFLICT DO NOTHING";
        sqlx::query(insert).bind(&random_bytes::<16>()[..]).execute(&self.pool).await?;
        let row = sqlx::query("SELECT value FROM secrets WHERE name = 'session'")
            .fetch_one(&self.pool)
            .await?;
        Ok(fixed_size(row.try_get("value")?)?)
    }

    /// Oldest first, revoked ones included.
    pub async fn keys(&self) -> Result<Vec<StoredKey>, Error> {
        let rows =
            sqlx::query("SELECT * FROM keys ORDER BY created_at, id").fetch_all(&self.pool).await?;
        Ok(rows.iter().map(read_key).collect::<Result<_, _>>()?)
    }

    pub async fn insert_key(
        &self,
        stored: &StoredKey,
        credentials: &Environment,
    ) -> Result<(), Error> {
        let StoredKey { name, key, created, .. } = stored;
        let insert =
            "INSERT INTO keys (id, name, digest, servers, scopes, operator, created_at, expires_at)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
        let query = sqlx::query(insert)
            .bind(key.id.to_string())
            .bind(name)
            .bind(&key.digest.0[..])
            .bind(serde_json::json!(key.servers).to_string())
            .bind(serde_json::json!(key.grant.0).to_string())
            .bind(key.operator)
            .bind(to_millis(*created))
            .bind(key.expires.map(to_millis));
        let mut change = self.pool.begin().await?;
        match query.execute(&mut *change).await {
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                return Err(Error::Conflict(format!(
                    "a key named `{name}` exists; revoke it or choose another name"
                )));
            }
            outcome => outcome?,
        };
        if let Some(server) = key.servers.first() {
            self.replace_variables(&mut change, server, Some(key.id), credentials).await?;
        }
        Ok(change.commit().await?)
    }

    /// Returns the key, if one of that name was unrevoked.
    pub async fn revoke_key(&self, name: &str) -> Result<Option<StoredKey>, Error> {
        let update =
            "UPDATE keys SET revoked_at = $1 WHERE name = $2 AND revoked_at IS NULL RETURNING *";
        let mut change = self.pool.begin().await?;
        let update = sqlx::query(update).bind(to_millis(SystemTime::now())).bind(name);
        let Some(row) = update.fetch_all(&mut *change).await?.pop() else { return Ok(None) };
        let stored = read_key(&row)?;
        let delete = sqlx::query("DELETE FROM variables WHERE owner = $1");
        delete.bind(stored.key.id.to_string()).execute(&mut *change).await?;
        let delete = sqlx::query("DELETE FROM recollections WHERE caller = $1");
        delete.bind(&stored.key.id.0[..]).execute(&mut *change).await?;
        change.commit().await?;
        Ok(Some(stored))
    }

    /// The tool count, if this very definition has been tried and worked.
    pub async fn trial(
        &self,
        server: &ServerName,
        definition: Digest,
    ) -> Result<Option<usize>, Error> {
        let select =
            sqlx::query_scalar("SELECT tools FROM trials WHERE server = $1 AND definition = $2");
        let tools: Option<i64> =
            select.bind(server.as_str()).bind(&definition.0[..]).fetch_optional(&self.pool).await?;
        Ok(tools.and_then(|tools| tools.try_into().ok()))
    }

    pub async fn record_trial(
        &self,
        server: &ServerName,
        definition: Digest,
        tools: usize,
    ) -> Result<(), Error> {
        let upsert = "INSERT INTO trials (server, definition, tools) VALUES ($1, $2, $3)
                      ON CONFLICT (server) DO UPDATE SET definition = $2, tools = $3";
        let tools = i64::try_from(tools).unwrap_or(i64::MAX);
        sqlx::query(upsert)
            .bind(server.as_str())
            .bind(&definition.0[..])
            .bind(tools)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}

fn read_key(row: &SqliteRow) -> sqlx::Result<StoredKey> {
    let key = Key {
        id: KeyId(fixed_size(row.try_get::<&str, _>("id")?.as_bytes())?),
        digest: Digest(fixed_size(row.try_get("digest")?)?),
        servers: serde_json::from_str(row.try_get("servers")?).map_err(sqlx::Error::decode)?,
        grant: Grant(serde_json::from_str(row.try_get("scopes")?).map_err(sqlx::Error::decode)?),
        expires: row.try_get::<Option<i64>, _>("expires_at")?.map(from_millis),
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

fn fixed_size<const N: usize>(bytes: &[u8]) -> sqlx::Result<[u8; N]> {
    bytes.try_into().map_err(sqlx::Error::decode)
}

fn to_millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
}

fn from_millis(millis: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis.try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_store_from_a_newer_version_is_refused_untouched() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let store = Store::open(file.path(), &Secret::generate()).await.unwrap();
        let future =
            "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                      VALUES (9999, 'future', TRUE, x'00', 0)";
        sqlx::query(future).execute(&store.pool).await.unwrap();
        let before = std::fs::read(file.path()).unwrap();

        let error = Store::open(file.path(), &Secret::generate()).await.err().unwrap();
        assert!(error.to_string().contains("newer version"), "{error}");
        assert_eq!(std::fs::read(file.path()).unwrap(), before);
    }
}
