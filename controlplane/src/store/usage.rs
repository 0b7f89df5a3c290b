//! Calls by month, server, caller and tool.

use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row};
use toolquay_config::usage::{Account, Month, Outcome, Series, Usage};
use toolquay_config::{Caller, ServerName};

use super::Store;
use super::servers::server_in;
use crate::Error;
use crate::api::UsageRow;

/// Every other write, a revocation too, waits while usage is stored.
const ROWS_AT_ONCE: usize = 256;

/// Orders the rows of a month: server, caller, method and tool.
pub(crate) type UsageCursor = [String; 4];

pub(crate) struct UsageFilter<'a> {
    pub month: Month,
    pub server: Option<&'a ServerName>,
    /// Every key that has had this name.
    pub key: Option<&'a str>,
    pub after: Option<UsageCursor>,
}

impl Store {
    /// Adds the tallies, and notes with them each data plane's last batch that they include.
    pub async fn add_usage(
        &self,
        Usage { tallies, subjects, .. }: &Usage,
        batches: impl Iterator<Item = (&str, u64)>,
    ) -> Result<(), Error> {
        let mut change = self.pool.begin().await?;
        for some in tallies.chunks(ROWS_AT_ONCE) {
            let mut upsert = QueryBuilder::new(
                "INSERT INTO usage (month, server, caller, method, tool, calls, errors, microseconds) ",
            );
            upsert.push_values(some, |mut row, (series, tally)| {
                let Series { month, server, caller, method, tool } = series;
                let errors = tally.count(Outcome::Error) + tally.count(Outcome::ToolError);
                row.push_bind(month.to_string())
                    .push_bind(server.as_str())
                    .push_bind(caller.to_string())
                    .push_bind(method)
                    .push_bind(tool)
                    .push_bind(tally.begun.cast_signed())
                    .push_bind(errors.cast_signed())
                    .push_bind(i64::try_from(tally.total.as_micros()).unwrap_or_default());
            });
            upsert.push(
                " ON CONFLICT (month, server, caller, method, tool) DO UPDATE SET
                  calls = usage.calls + excluded.calls, errors = usage.errors + excluded.errors,
                  microseconds = usage.microseconds + excluded.microseconds",
            );
            // Only statements of the usual sizes are worth keeping prepared.
            let is_usual = [1, ROWS_AT_ONCE].contains(&some.len());
            upsert.build().persistent(is_usual).execute(&mut *change).await?;
        }
        for (caller, subject) in subjects {
            let insert =
                "INSERT INTO subjects (id, subject) VALUES ($1, $2) ON CONFLICT DO NOTHING";
            sqlx::query(insert)
                .bind(caller.to_string())
                .bind(subject)
                .execute(&mut *change)
                .await?;
        }
        for (id, number) in batches {
            let update = sqlx::query("UPDATE data_planes SET last_batch = $2 WHERE id = $1");
            update.bind(id).bind(number.cast_signed()).execute(&mut *change).await?;
        }
        Ok(change.commit().await?)
    }

    /// The calls of each server and key.
    pub async fn spent(&self, month: Month) -> Result<Vec<(Account, u64)>, Error> {
        let sums = |select| {
            sqlx::query_as::<_, (String, u64)>(select).bind(month.to_string()).fetch_all(&self.pool)
        };
        let servers =
            sums("SELECT server, SUM(calls) FROM usage WHERE month = $1 GROUP BY server").await?;
        let callers =
            sums("SELECT caller, SUM(calls) FROM usage WHERE month = $1 GROUP BY caller").await?;
        let of_server =
            |(name, calls): (String, _)| Some((Account::Server(name.parse().ok()?), calls));
        let of_key = |(id, calls): (String, _)| match Caller::from_id(&id)? {
            Caller::Key(id) => Some((Account::Key(id), calls)),
            _ => None,
        };
        Ok(servers
            .into_iter()
            .filter_map(of_server)
            .chain(callers.into_iter().filter_map(of_key))
            .collect())
    }

    pub async fn usage(&self, filter: UsageFilter<'_>, limit: u32) -> Result<Vec<UsageRow>, Error> {
        let mut select = QueryBuilder::new(
            "SELECT usage.*, keys.name, subject FROM usage LEFT JOIN keys ON keys.id = caller
             LEFT JOIN subjects ON subjects.id = caller WHERE month = ",
        );
        select.push_bind(filter.month.to_string());
        if let Some(server) = filter.server {
            select.push(" AND server = ").push_bind(server.as_str());
        }
        if let Some(key) = filter.key {
            select.push(" AND keys.name = ").push_bind(key);
        }
        if let Some(after) = filter.after {
            select.push(" AND (server, caller, method, tool) > (");
            let mut list = select.separated(", ");
            after.into_iter().for_each(|part| _ = list.push_bind(part));
            select.push(")");
        }
        select.push(" ORDER BY server, caller, method, tool LIMIT ").push_bind(limit);
        let rows = select.build().fetch_all(&self.pool).await?;
        Ok(rows.iter().map(read).collect::<Result<_, _>>()?)
    }
}

fn read(row: &SqliteRow) -> sqlx::Result<UsageRow> {
    Ok(UsageRow {
        month: row.try_get("month")?,
        server: server_in(row)?,
        caller: row.try_get("caller")?,
        key: row.try_get("name")?,
        subject: row.try_get("subject")?,
        method: row.try_get("method")?,
        tool: Some(row.try_get::<String, _>("tool")?).filter(|tool| !tool.is_empty()),
        calls: row.try_get("calls")?,
        errors: row.try_get("errors")?,
        seconds: row.try_get::<u64, _>("microseconds")? as f64 / 1e6,
    })
}
