//! Servers that were declared through the API.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use toolquay_config::ServerName;
use toolquay_config::file::Entry;

use super::Store;
use super::servers::server_in;
use crate::Error;

const PLACE: &str = "pushed";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pushed {
    pub entry: Entry,
    /// It came with a whole configuration, and goes when one leaves it out.
    pub is_applied: bool,
}

impl Store {
    pub async fn pushed_servers(&self) -> Result<Vec<(ServerName, Pushed)>, Error> {
        let read = |row: &SqliteRow| {
            let server = server_in(row)?;
            let json = self.open_sealed(&[server.as_str(), PLACE], row.try_get("pushed")?)?;
            Ok((server, serde_json::from_slice(&json).map_err(sqlx::Error::decode)?))
        };
        let select = sqlx::query("SELECT name AS server, pushed FROM servers");
        select.fetch_all(&self.pool).await?.iter().map(read).collect()
    }

    pub async fn hidden_files(&self) -> Result<Vec<PathBuf>, Error> {
        let select = sqlx::query_scalar::<_, String>("SELECT path FROM hidden_files");
        Ok(select.fetch_all(&self.pool).await?.into_iter().map(PathBuf::from).collect())
    }

    /// In one step. `None` takes a server's entry away, and leaves its data. The files take the
    /// place of those that were hidden.
    pub async fn push_servers(
        &self,
        servers: impl Iterator<Item = (&ServerName, Option<&Pushed>)>,
        hidden_files: Option<&[String]>,
    ) -> Result<(), Error> {
        let mut change = self.pool.begin().await?;
        for (name, pushed) in servers {
            let query = match pushed {
                None => sqlx::query("DELETE FROM servers WHERE name = $1").bind(name.as_str()),
                Some(pushed) => {
                    let json = serde_json::to_vec(pushed).map_err(sqlx::Error::decode)?;
                    let upsert = "INSERT INTO servers (name, pushed) VALUES ($1, $2)
                                  ON CONFLICT (name) DO UPDATE SET pushed = $2";
                    let sealed = self.vault.seal(&[name.as_str(), PLACE], &json);
                    sqlx::query(upsert).bind(name.as_str()).bind(sealed)
                }
            };
            query.execute(&mut *change).await?;
        }
        if let Some(files) = hidden_files {
            sqlx::query("DELETE FROM hidden_files").execute(&mut *change).await?;
            for path in files {
                let insert = "INSERT INTO hidden_files (path) VALUES ($1) ON CONFLICT DO NOTHING";
                sqlx::query(insert).bind(path).execute(&mut *change).await?;
            }
        }
        Ok(change.commit().await?)
    }
}
