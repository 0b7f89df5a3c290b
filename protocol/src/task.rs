//! A task in its two forms: that of 2025-11-25, and that of the stateless era's extension.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::bridge::ResultType;
use crate::input::Keyed;
use crate::members::{self, Members};
use crate::{ClientCapabilities, Code, Era, Id, Kind, Message, render};

const MAX_ID_BYTES: usize = 1024;
const MAX_TEXT_CHARS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Working,
    InputRequired,
    Completed,
    Failed,
    Cancelled,
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Working | Self::InputRequired)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: String,
    pub status: Status,
    pub message: Option<String>,
    pub created_at: String,
    pub updated_at: String,
    /// From its creation; `None` is for ever.
    pub lifetime: Option<Duration>,
    pub poll_interval: Option<Duration>,
}

impl Task {
    /// The task that a server of `era` has made in place of a result.
    pub fn created_by(reply: &Message, era: Era) -> Option<Self> {
        match era {
            Era::Legacy => Self::read(&reply.result::<Members>().ok()?.read("task")?),
            Era::Modern if ResultType::of(reply) == ResultType::Task => Self::reported_in(reply),
            Era::Modern => None,
        }
    }

    /// Reads a notification, or the result of `tasks/get`.
    pub fn reported_in(message: &Message) -> Option<Self> {
        Self::read(&message.result().or_else(|_| message.params()).ok()?)
    }

    fn read(task: &Members) -> Option<Self> {
        let text = |key| Some(format!("{:.MAX_TEXT_CHARS$}", task.read::<String>(key)?));
        let millis = |keys: [&str; 2]| keys.iter().find_map(|key| task.read(key));
        Some(Self {
            id: task.read("taskId").filter(|id: &String| id.len() <= MAX_ID_BYTES)?,
            status: task.read("status")?,
            message: text("statusMessage"),
            created_at: text("createdAt").unwrap_or_default(),
            updated_at: text("lastUpdatedAt").unwrap_or_default(),
            lifetime: millis(["ttlMs", "ttl"]).map(Duration::from_millis),
            poll_interval: millis(["pollIntervalMs", "pollInterval"]).map(Duration::from_millis),
        })
    }

    fn members(&self, era: Era) -> Vec<Keyed> {
        let [lifetime, interval] = match era {
            Era::Legacy => ["ttl", "pollInterval"],
            Era::Modern => ["ttlMs", "pollIntervalMs"],
        };
        let millis = |time: Duration| time.as_millis().to_string();
        let members = [
            ("taskId", Some(to_json(&self.id))),
            ("status", Some(to_json(self.status))),
            ("statusMessage", self.message.as_ref().map(to_json)),
            ("createdAt", Some(to_json(&self.created_at))),
            ("lastUpdatedAt", Some(to_json(&self.updated_at))),
            (lifetime, Some(self.lifetime.map_or("null".into(), millis))),
            (interval, self.poll_interval.map(millis)),
        ];
        members.into_iter().filter_map(|(key, json)| Some((key.to_owned(), json?))).collect()
    }

    /// The result that tells a client of `era` that its call has become this task.
    pub fn announcement(&self, era: Era) -> String {
        let mut members = self.members(era);
        match era {
            Era::Legacy => format!(r#"{{"task":{}}}"#, members::object(&members)),
            Era::Modern => {
                members.insert(0, ("resultType".into(), to_json("task")));
                members::object(&members)
            }
        }
    }

    /// The task as 2025-11-25 reports it, where a tool's own error is a failure too.
    pub fn legacy_report(&self, outcome: Option<&Message>) -> String {
        let result = outcome.and_then(|reply| reply.result::<Members>().ok());
        let has_failed = result.is_some_and(|result| result.read("isError") == Some(true));
        let status = if has_failed { Status::Failed } else { self.status };
        members::object(&Self { status, ..self.clone() }.members(Era::Legacy))
    }

    /// The task as the extension reports it, with its open questions or its outcome.
    pub fn modern_report(&self, questions: &[Keyed], outcome: Option<&Message>) -> String {
        let mut members = self.members(Era::Modern);
        let detail = match self.status {
            Status::InputRequired => Some(("inputRequests", members::object(questions))),
            Status::Completed => outcome.and_then(|reply| raw("result", reply.result())),
            Status::Failed => outcome.and_then(|reply| raw("error", reply.error())),
            Status::Working | Status::Cancelled => None,
        };
        members.extend(detail.map(|(key, json)| (key.to_owned(), json)));
        members::object(&members)
    }
}

fn raw<'a>(key: &'a str, json: serde_json::Result<&RawValue>) -> Option<(&'a str, String)> {
    Some((key, json.ok()?.get().to_owned()))
}

fn to_json(value: impl Serialize) -> String {
    serde_json::to_string(&value).unwrap_or_default()
}

/// What a stateless server's report of a finished task says that the call came to, as a reply.
pub fn outcome_in(report: &Message, id: &Id) -> Option<Message<'static>> {
    let task: Members = report.result().ok().filter(|_| report.kind() == Kind::Result)?;
    let present = |key| task.get(key).filter(|json| *json != "null");
    let failure = || present("error").map(|error| render::failure(Some(id), error));
    render::parsed(present("result").map(|result| render::result(id, result)).or_else(failure)?)
        .ok()
}

/// Whether a stateless server has refused a call only because its client does not take tasks.
pub fn is_demanded_by(reply: &Message) -> bool {
    let data = || reply.error::<Members>().ok()?.read::<Members>("data");
    let needed = || data()?.read("requiredCapabilities");
    reply.is_error(Code::MissingCapability)
        && needed().is_some_and(|json| {
            ClientCapabilities::from_json(&json, Era::Modern) == ClientCapabilities::TASKS
        })
}
