//! The data planes in other processes that have joined lately.

use std::time::{Duration, SystemTime};

use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use toolquay_config::link::Introduction;

use super::{Store, from_millis, to_millis};
use crate::Error;

/// One that has been away for this long is forgotten.
const ABSENCE: Duration = Duration::from_secs(7 * 86_400);

pub(crate) struct StoredPlane {
    pub introduction: Introduction,
    pub is_local: bool,
    pub is_joined: bool,
    pub changed: SystemTime,
    pub last_batch: u64,
}

impl Store {
    /// In the order of their ids.
    pub async fn planes(&self) -> Result<Vec<StoredPlane>, Error> {
        let read = |row: &SqliteRow| {
            let introduction = serde_json::from_str(row.try_get("introduction")?);
            sqlx::Result::Ok(StoredPlane {
                introduction: introduction.map_err(sqlx::Error::decode)?,
                is_local: row.try_get("is_local")?,
                is_joined: row.try_get("is_joined")?,
                changed: from_millis(row.try_get("changed_at")?),
                last_batch: row.try_get("last_batch")?,
            })
        };
        let rows =
            sqlx::query("SELECT * FROM data_planes ORDER BY id").fetch_all(&self.pool).await?;
        Ok(rows.iter().map(read).collect::<sqlx::Result<Vec<_>>>()?)
    }

    pub async fn note_plane(
        &self,
        introduction: &Introduction,
        is_local: bool,
        is_joined: bool,
    ) -> Result<(), Error> {
        let now = SystemTime::now();
        let upsert = "INSERT INTO data_planes (id, introduction, is_local, is_joined, changed_at)
                      VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id)
                      DO UPDATE SET introduction = $2, is_local = $3, is_joined = $4, changed_at = $5";
        sqlx::query(upsert)
            .bind(&introduction.id)
            .bind(serde_json::json!(introduction).to_string())
            .bind(is_local)
            .bind(is_joined)
            .bind(to_millis(now))
            .execute(&self.pool)
            .await?;
        let delete = sqlx::query("DELETE FROM data_planes WHERE NOT is_joined AND changed_at < $1");
        delete.bind(to_millis(now - ABSENCE)).execute(&self.pool).await?;
        Ok(())
    }
}
