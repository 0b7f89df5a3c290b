//! What a data plane counts, and what quotas are kept by.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use toolquay_protocol::Method;

use crate::{Caller, KeyId, ServerName};

/// The upper bounds of the classes into which durations are sorted. One more takes the rest.
pub const DURATION_BOUNDS: [Duration; 11] = {
    const fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }
    [
        millis(1),
        millis(5),
        millis(25),
        millis(100),
        millis(250),
        millis(500),
        millis(1000),
        millis(2500),
        millis(10_000),
        millis(30_000),
        millis(120_000),
    ]
};

/// Stands for the tools past a bound on their number, and for names that no tool can have.
pub const OTHER_TOOLS: &str = "(other)";

/// A month in UTC, counted from the year 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Month(pub u32);

impl Month {
    pub fn of(time: SystemTime) -> Self {
        let date = humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string();
        date[.."2000-01".len()].parse().expect("a date starts with its month")
    }

    pub fn end(self) -> SystemTime {
        humantime::parse_rfc3339(&format!("{}-01T00:00:00Z", Self(self.0 + 1)))
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }
}

impl FromStr for Month {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('-').and_then(|(year, month)| {
            Some((year.parse::<u32>().ok()?, month.parse::<u32>().ok()?))
        });
        match numbers {
            Some((year @ 1970..=9999, month @ 1..=12)) => Ok(Self(year * 12 + month - 1)),
            _ => Err(format!("{text:.32?} is not a month, such as 2027-01")),
        }
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{:02}", self.0 / 12, self.0 % 12 + 1)
    }
}

/// What can have a quota.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Account {
    Server(ServerName),
    Key(KeyId),
}

/// A later month is more than any number of calls in an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Spent {
    pub month: Month,
    pub calls: u64,
}

impl Spent {
    pub fn plus(self, more: Self) -> Self {
        match self.month == more.month {
            true => Self { calls: self.calls + more.calls, ..self },
            false => self.max(more),
        }
    }
}

/// Whether requests of this method count against quotas, and as usage.
pub fn is_call(method: Method) -> bool {
    matches!(method, Method::CallTool | Method::ReadResource | Method::GetPrompt)
}

/// Requests of one kind, by one caller to one server.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Series {
    pub month: Month,
    pub server: ServerName,
    pub caller: Caller,
    pub method: String,
    /// Empty unless the method is `tools/call`.
    pub tool: String,
}

impl Series {
    pub fn is_of_calls(&self) -> bool {
        is_call(Method::from_name(&self.method))
    }

    /// Those that it counts against.
    pub fn accounts(&self) -> impl Iterator<Item = Account> {
        let key = if let Caller::Key(id) = self.caller { Some(Account::Key(id)) } else { None };
        let both = key.into_iter().chain([Account::Server(self.server.clone())]);
        both.filter(|_| self.is_of_calls())
    }
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Result,
    /// A result with `isError`.
    ToolError,
    Error,
    Cancelled,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Result, Self::ToolError, Self::Error, Self::Cancelled];

    pub fn name(self) -> &'static str {
        ["ok", "tool_error", "error", "cancelled"][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Those that reached the server, or got a result. They may end in a later tally.
    pub begun: u64,
    /// Those that ended with neither, and have yet to be given back to their quotas.
    #[serde(skip)]
    pub unsent: u64,
    /// By [`Outcome`].
    pub ended: [u64; Outcome::ALL.len()],
    /// By [`DURATION_BOUNDS`].
    pub durations: [u64; DURATION_BOUNDS.len() + 1],
    pub total: Duration,
}

impl Tally {
    #[inline]
    pub fn note_end(&mut self, outcome: Outcome, took: Duration) {
        self.ended[outcome as usize] += 1;
        self.durations[DURATION_BOUNDS.iter().take_while(|bound| **bound < took).count()] += 1;
        self.total += took;
    }

    pub fn count(&self, outcome: Outcome) -> u64 {
        self.ended[outcome as usize]
    }

    pub fn add(&mut self, more: &Self) {
        self.begun += more.begun;
        self.total += more.total;
        let own = self.ended.iter_mut().chain(&mut self.durations);
        own.zip(more.ended.iter().chain(&more.durations)).for_each(|(own, more)| *own += more);
    }
}

/// Why a request was not let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Denial {
    Credentials,
    Lockout,
    Scope,
    RateLimit,
    Quota,
}

impl Denial {
    pub fn name(self) -> &'static str {
        ["credentials", "lockout", "scope", "rate_limit", "quota"][self as usize]
    }
}

/// What has been counted since the last report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub tallies: Vec<(Series, Tally)>,
    /// A stranger's request is not put down to any server.
    pub denials: Vec<((Option<ServerName>, Denial), u64)>,
    /// The `sub` of each outside token that has been verified.
    pub subjects: Vec<(Caller, String)>,
}

impl Usage {
    pub fn is_empty(&self) -> bool {
        self.tallies.is_empty() && self.denials.is_empty() && self.subjects.is_empty()
    }
}

/// Adds up reports, in bounded memory.
#[derive(Clone, Default)]
pub struct UsageSum {
    tallies: HashMap<Series, Tally>,
    denials: HashMap<(Option<ServerName>, Denial), u64>,
    subjects: HashMap<Caller, String>,
}

impl UsageSum {
    /// Past this, calls are still counted for their caller and server, but not for their tool.
    const MAX_SERIES: usize = 100_000;

    pub fn add(&mut self, usage: Usage) {
        for (mut series, tally) in usage.tallies {
            let is_full = self.tallies.len() >= Self::MAX_SERIES;
            if is_full && !series.tool.is_empty() && !self.tallies.contains_key(&series) {
                series.tool = OTHER_TOOLS.into();
            }
            self.tallies.entry(series).or_default().add(&tally);
        }
        for (reason, count) in usage.denials {
            *self.denials.entry(reason).or_default() += count;
        }
        let room = Self::MAX_SERIES.saturating_sub(self.subjects.len());
        self.subjects.extend(usage.subjects.into_iter().take(room));
    }

    pub fn to_usage(&self) -> Usage {
        self.clone().take()
    }

    pub fn take(&mut self) -> Usage {
        Usage {
            tallies: std::mem::take(&mut self.tallies).into_iter().collect(),
            denials: std::mem::take(&mut self.denials).into_iter().collect(),
            subjects: std::mem::take(&mut self.subjects).into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_ends_at_midnight_in_utc() {
        let at = |text| humantime::parse_rfc3339(text).unwrap();
        for (last_second, name, end) in [
            ("2027-12-31T23:59:59Z", "2027-12", "2028-01-01T00:00:00Z"),
            ("2028-02-29T23:59:59Z", "2028-02", "2028-03-01T00:00:00Z"),
        ] {
            let month = Month::of(at(last_second));
            assert_eq!((month.to_string().as_str(), month.end()), (name, at(end)));
            assert_eq!(Month::of(at(end)), Month(month.0 + 1));
        }
    }
}
