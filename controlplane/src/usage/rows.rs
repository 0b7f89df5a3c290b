//! Stored usage, with what is still in memory added to it.

use std::collections::{BTreeMap, HashMap};

use toolquay_config::usage::{Outcome, Series, Usage};

use crate::api::UsageRow;
use crate::store::{UsageCursor, UsageFilter};
use crate::{ControlPlane, Error, lock};

pub(super) fn cursor_of(row: &UsageRow) -> UsageCursor {
    let UsageRow { server, caller, method, tool, .. } = row.clone();
    [server.to_string(), caller, method, tool.unwrap_or_default()]
}

impl ControlPlane {
    pub(super) async fn usage_rows(
        &self,
        filter: UsageFilter<'_>,
        limit: u32,
    ) -> Result<Vec<UsageRow>, Error> {
        let UsageFilter { month, server, key, .. } = filter;
        let after = filter.after.clone();
        // Or a count on its way to the store would be seen twice, or not at all.
        let alone = self.storing_usage.lock().await;
        let stored = self.store.usage(filter, limit).await?;
        let Usage { tallies, subjects, .. } = lock(&self.accounts).unstored.to_usage();
        drop(alone);

        let mut rows: BTreeMap<_, _> =
            stored.into_iter().map(|row| (cursor_of(&row), row)).collect();
        let mut names: HashMap<_, _> =
            subjects.into_iter().map(|(caller, own)| (caller, (None, Some(own)))).collect();
        let is_wanted =
            |own: &Series| own.month == month && server.is_none_or(|name| *name == own.server);
        for (series, tally) in tallies.into_iter().filter(|(own, _)| is_wanted(own)) {
            let caller = series.caller.to_string();
            let (name, subject) = match names.get(&series.caller) {
                Some(known) => known.clone(),
                None => self.store.names_of(&caller).await?,
            };
            names.insert(series.caller, (name.clone(), subject.clone()));
            let empty = UsageRow {
                month: month.to_string(),
                server: series.server,
                caller,
                key: name,
                subject,
                method: series.method,
                tool: Some(series.tool).filter(|tool| !tool.is_empty()),
                calls: 0,
                errors: 0,
                seconds: 0.0,
            };
            let cursor = cursor_of(&empty);
            if Some(&cursor) > after.as_ref() && (key.is_none() || key == empty.key.as_deref()) {
                let row = rows.entry(cursor).or_insert(empty);
                row.calls += tally.begun;
                row.errors += tally.count(Outcome::Error) + tally.count(Outcome::ToolError);
                row.seconds += tally.total.as_secs_f64();
            }
        }
        Ok(rows.into_values().take(limit as usize).collect())
    }
}
