//! What the authorization server stores, and the signing keys of outside issuers.

use std::time::SystemTime;

use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqlitePool};
use toolquay_config::{Grant, KeyId, ServerName};

use super::{Store, fixed_size, from_millis, to_millis};
use crate::Error;

/// One consent, and all the tokens that come of it.
pub(crate) struct Family {
    pub id: u64,
    pub key: KeyId,
    pub server: ServerName,
    pub scopes: Grant,
    pub client_digest: String,
    pub redirect_uri: String,
    pub code_challenge: String,
    /// Of the one code or refresh token that has not been used.
    pub ticket_digest: String,
}

pub(crate) struct Families(SqlitePool);

impl Families {
    pub fn of(store: &Store) -> Self {
        Self(store.pool.clone())
    }

    /// False if its key has `limit` rows already. Only this adds rows, so it also sweeps.
    pub async fn insert(
        &self,
        family: &Family,
        limit: u32,
        now: SystemTime,
        expires: SystemTime,
    ) -> Result<bool, Error> {
        let sweep = "DELETE FROM token_families WHERE expires_at <= $1
                     OR key_id IN (SELECT id FROM keys WHERE revoked_at IS NOT NULL)";
        let insert = "INSERT INTO token_families (id, key_id, server, scopes, client_digest,
                          redirect_uri, code_challenge, ticket_digest, revoked, expires_at)
                      SELECT $1, $2, $3, $4, $5, $6, $7, $8, FALSE, $9
                      WHERE (SELECT COUNT(*) FROM token_families WHERE key_id = $2) < $10";
        let mut change = self.0.begin().await?;
        sqlx::query(sweep).bind(to_millis(now)).execute(&mut *change).await?;
        let inserted = sqlx::query(insert)
            .bind(family.id.cast_signed())
            .bind(family.key.to_string())
            .bind(family.server.as_str())
            .bind(serde_json::json!(family.scopes).to_string())
            .bind(&family.client_digest)
            .bind(&family.redirect_uri)
            .bind(&family.code_challenge)
            .bind(&family.ticket_digest)
            .bind(to_millis(expires))
            .bind(i64::from(limit))
            .execute(&mut *change)
            .await?;
        change.commit().await?;
        Ok(inserted.rows_affected() == 1)
    }

    /// It may have been revoked.
    pub async fn find(&self, id: u64, now: SystemTime) -> Result<Option<Family>, Error> {
        let select = sqlx::query("SELECT * FROM token_families WHERE id = $1 AND expires_at > $2");
        let row =
            select.bind(id.cast_signed()).bind(to_millis(now)).fetch_optional(&self.0).await?;
        Ok(row.as_ref().map(read_family).transpose()?)
    }

    /// Replaces the ticket that `family` was read with. False if that has been used since, or the
    /// family is revoked, so only one of two racing requests succeeds.
    pub async fn advance(
        &self,
        family: &Family,
        next_digest: &str,
        access_until: SystemTime,
        expires: SystemTime,
    ) -> Result<bool, Error> {
        let update = "UPDATE token_families SET ticket_digest = $3,
                          access_until = CASE WHEN access_until > $4 THEN access_until ELSE $4 END,
                          expires_at = CASE WHEN access_until > $5 THEN access_until ELSE $5 END
                      WHERE id = $1 AND ticket_digest = $2 AND NOT revoked";
        let updated = sqlx::query(update)
            .bind(family.id.cast_signed())
            .bind(&family.ticket_digest)
            .bind(next_digest)
            .bind(to_millis(access_until))
            .bind(to_millis(expires))
            .execute(&self.0)
            .await?;
        Ok(updated.rows_affected() == 1)
    }

    /// Returns when its last access token expires, if it has had any and was not revoked before.
    pub async fn revoke(&self, id: u64) -> Result<Option<SystemTime>, Error> {
        let update = "UPDATE token_families SET revoked = TRUE, expires_at = access_until
                      WHERE id = $1 AND access_until IS NOT NULL AND NOT revoked
                      RETURNING access_until";
        let until = sqlx::query_scalar(update).bind(id.cast_signed()).fetch_all(&self.0).await?;
        Ok(until.first().copied().map(from_millis))
    }

    /// Those whose access tokens must still be refused, and until when.
    pub async fn revoked(&self, now: SystemTime) -> Result<Vec<(u64, SystemTime)>, Error> {
        let select = "SELECT id, expires_at FROM token_families WHERE revoked AND expires_at > $1";
        let rows: Vec<(i64, i64)> =
            sqlx::query_as(select).bind(to_millis(now)).fetch_all(&self.0).await?;
        Ok(rows.into_iter().map(|(id, until)| (id.cast_unsigned(), from_millis(until))).collect())
    }

    /// A key's families that have tokens in force, the last to be refreshed first.
    pub async fn in_use(&self, key: KeyId) -> Result<Vec<u64>, Error> {
        let select = "SELECT id FROM token_families
                      WHERE key_id = $1 AND access_until IS NOT NULL AND NOT revoked
                      ORDER BY access_until DESC";
        let ids = sqlx::query_scalar(select).bind(key.to_string()).fetch_all(&self.0).await?;
        Ok(ids.into_iter().map(i64::cast_unsigned).collect())
    }
}

/// The last signing keys that were fetched from each source.
pub(crate) struct LastKeys(SqlitePool);

impl LastKeys {
    pub fn of(store: &Store) -> Self {
        Self(store.pool.clone())
    }

    pub async fn get(&self, source: &str) -> Result<Option<String>, Error> {
        let select = sqlx::query_scalar("SELECT json FROM signing_keys WHERE source = $1");
        Ok(select.bind(source).fetch_optional(&self.0).await?)
    }

    pub async fn set(&self, source: &str, json: &str) -> Result<(), Error> {
        let upsert = "INSERT INTO signing_keys (source, json) VALUES ($1, $2)
                      ON CONFLICT (source) DO UPDATE SET json = $2";
        sqlx::query(upsert).bind(source).bind(json).execute(&self.0).await?;
        Ok(())
    }

    pub async fn keep_only(&self, sources: Vec<&String>) -> Result<(), Error> {
        let delete =
            "DELETE FROM signing_keys WHERE source NOT IN (SELECT value FROM json_each($1))";
        sqlx::query(delete).bind(serde_json::json!(sources).to_string()).execute(&self.0).await?;
        Ok(())
    }
}

fn read_family(row: &SqliteRow) -> sqlx::Result<Family> {
    Ok(Family {
        id: row.try_get::<i64, _>("id")?.cast_unsigned(),
        key: KeyId(fixed_size(row.try_get::<&str, _>("key_id")?.as_bytes())?),
        server: row.try_get::<&str, _>("server")?.parse().map_err(sqlx::Error::decode)?,
        scopes: serde_json::from_str(row.try_get("scopes")?).map_err(sqlx::Error::decode)?,
        client_digest: row.try_get("client_digest")?,
        redirect_uri: row.try_get("redirect_uri")?,
        code_challenge: row.try_get("code_challenge")?,
        ticket_digest: row.try_get("ticket_digest")?,
    })
}
