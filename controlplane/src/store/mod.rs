//! What outlives a run of the gateway, in SQLite.

mod configuration;
mod keys;
pub(crate) mod oauth;
mod planes;
mod servers;
mod usage;

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Row, SqlSafeStr, SqlitePool};
use toolquay_config::{Digest, Secret, ServerName, Vault, random_bytes};

pub(crate) use self::configuration::Pushed;
pub(crate) use self::keys::StoredKey;
pub(crate) use self::planes::StoredPlane;
pub(crate) use self::servers::{Kept, Secrets};
pub(crate) use self::usage::{UsageCursor, UsageFilter};
use crate::Error;

/// Never edit one that has been released: sqlx checks their digests.
const MIGRATIONS: &[(&str, &str)] = &[
    ("keys and trials", include_str!("../../migrations/0001_keys_and_trials.sql")),
    ("deployments", include_str!("../../migrations/0002_deployments.sql")),
    ("oauth", include_str!("../../migrations/0003_oauth.sql")),
    ("configuration and usage", include_str!("../../migrations/0004_configuration_and_usage.sql")),
    ("signing keys", include_str!("../../migrations/0005_signing_keys.sql")),
];

pub(crate) struct Store {
    pool: SqlitePool,
    vault: Vault,
}

impl Store {
    pub async fn open(path: &Path, master_key: &Secret) -> Result<Self, Error> {
        // A revocation that was acknowledged must survive a power cut.
        let options = SqliteConnectOptions::new()
            .filename(path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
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
        let folder = tempfile::tempdir().unwrap();
        let file = tempfile::NamedTempFile::new_in(&folder).unwrap();
        let store = Store::open(file.path(), &Secret::generate()).await.unwrap();
        let future =
            "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                      VALUES (9999, 'future', TRUE, x'00', 0)";
        sqlx::query(future).execute(&store.pool).await.unwrap();
        store.pool.close().await;
        let before = std::fs::read(file.path()).unwrap();

        let error = Store::open(file.path(), &Secret::generate()).await.err().unwrap();
        assert!(error.to_string().contains("newer version"), "{error}");
        assert_eq!(std::fs::read(file.path()).unwrap(), before);
    }
}
