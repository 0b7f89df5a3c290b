//! The messages between the control plane and a data plane.
//!
//! Orders and reports are bounded by what causes them: each instance has a few outstanding, each
//! worker reports its counts once a tick, and a data plane that falls behind is dropped. Only log lines can flood, so they travel apart.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use flume::{Receiver, Sender};
use serde::{Deserialize, Serialize};
use toolquay_protocol::ClientCapabilities;

use crate::usage::Usage;
use crate::web::{WebRequest, WebResponse};
use crate::{Caller, Change, Digest, Remembered, ServerName};

/// Longer log lines are cut.
pub const MAX_LOG_LINE_BYTES: usize = 8192;
const MAX_QUEUED_LOG_LINES: usize = 1024;

/// As much of a line as is kept, and whether there was more.
pub fn cut_log_line(line: &[u8]) -> (String, bool) {
    let kept = &line[..line.len().min(MAX_LOG_LINE_BYTES)];
    let text = String::from_utf8_lossy(kept);
    // Half a character would hide that the line ends with the start of a secret.
    let is_cut = kept.len() < line.len();
    (if is_cut { text.trim_end_matches('\u{fffd}') } else { &text }.to_owned(), is_cut)
}

/// One start of an instance. The worker that owns the instance numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InstanceId {
    pub worker: usize,
    pub serial: u64,
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.worker, self.serial)
    }
}

/// From the control plane.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Answered by [`Report::Applied`] once every worker serves by it.
    Apply(Arc<Change>),
    Instance(InstanceId, Launch),
    /// Answered by [`Report::Done`], with the same number.
    Chore(u64, Chore),
    /// Start a caller's instance ahead of its first request.
    Wake(ServerName, Caller),
    /// What the health URL should complain of, if anything.
    Health(Option<String>),
    /// Answers [`Report::Asked`].
    Answer(Ticket, Answer),
    /// Answers [`Report::Running`]. The shim is to send its notices to this socket from now on.
    Observe(InstanceId, Descriptor),
    /// The usage with this number, and all before it, is stored.
    Stored(u64),
}

impl Order {
    pub fn descriptor(&mut self) -> Option<&mut Descriptor> {
        match self {
            Self::Instance(_, Launch::Started(_, own)) | Self::Observe(_, own) => Some(own),
            _ => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Chore {
    /// List all that a server offers to a client with these capabilities, and count its tools.
    Try(ServerName, ClientCapabilities),
    /// Stop the process that has been idle longest, and count it.
    MakeRoom,
    /// Report what has been counted so far.
    ReportUsage,
    /// Stop accepting, give calls in flight this long, and stop every instance.
    Drain(Duration),
}

/// What came of [`Report::Start`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Launch {
    /// The data plane now holds the shim's lifeline, and needs no control plane to keep it.
    Started(Berth, Descriptor),
    /// Completes "server NAME ...". It may follow `Started`, if the shim could not do its job.
    Failed(String),
}

/// A socket that goes with a message. A link between processes carries it apart.
#[derive(Debug, Serialize, Deserialize)]
pub struct Descriptor {
    #[serde(skip)]
    pub socket: Option<OwnedFd>,
}

/// What a later run of the control plane needs to know of an instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Berth {
    pub server: ServerName,
    pub caller: Option<Caller>,
    pub definition: Digest,
    /// Names its temporary folder.
    pub scratch: u64,
    /// Which of its caller's layers it writes to.
    pub slot: Option<usize>,
}

/// One question of one worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub worker: usize,
    pub number: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Web(Box<WebRequest>),
    /// A token for this server is signed with an unknown key, so fetch its issuer's again.
    SigningKeys(ServerName),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Web(WebResponse),
    Done,
    /// There is no control plane to ask, or it is too busy.
    Unavailable,
}

/// What follows a server's exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Next {
    Restart(Duration),
    /// The restart budget is spent, and is renewed after this long.
    Renewal(Duration),
    /// The supervisor itself is gone. The next request starts a new one.
    Nothing,
}

impl Next {
    /// `cause` and what follows it, when `passed` has gone by since the exit.
    pub fn explain(self, cause: &str, passed: Duration) -> String {
        let seconds = |delay: Duration| delay.saturating_sub(passed).as_secs_f32().ceil().max(1.0);
        match self {
            Self::Restart(delay) => format!("{cause}; it restarts in {} s", seconds(delay)),
            Self::Renewal(delay) => {
                format!(
                    "{cause}; its restart budget is spent and is renewed in {} s",
                    seconds(delay)
                )
            }
            Self::Nothing => cause.to_owned(),
        }
    }
}

/// From a data plane.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// With the version.
    Applied(u64),
    /// `caller` is `None` for an instance that all callers share.
    Start {
        instance: InstanceId,
        server: ServerName,
        caller: Option<Caller>,
    },
    /// After joining again: an instance that was started earlier.
    Running(InstanceId, Berth),
    Stop(InstanceId),
    /// A handshake with a remote server has worked, or has failed for this reason.
    Reached(ServerName, Option<String>),
    /// With what the chore counted, or why it failed.
    Done(u64, Result<usize, String>),
    /// Each instance has at most one for each tick.
    Remembered(Box<Remembered>),
    /// A link between processes numbers these, so that one that is sent again counts once.
    Used(Option<u64>, Usage),
    Asked(Ticket, Question),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogSource {
    Stdout,
    Stderr,
    Gateway,
    Sandbox,
}

impl fmt::Display for LogSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LogLine {
    pub server: ServerName,
    pub instance: InstanceId,
    pub source: LogSource,
    pub text: String,
    /// The rest of the line was dropped.
    pub is_cut: bool,
    /// Lines lost before this one because the queue was full.
    pub dropped: u64,
}

/// What a data plane says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Introduction {
    /// The same after a restart.
    pub id: String,
    /// Differs after a restart.
    pub run: u64,
    pub host: String,
    pub url: String,
    pub workers: usize,
    /// `io_uring` or `epoll`.
    pub driver: String,
}

pub struct ControlEnd {
    pub orders: Sender<Order>,
    pub reports: Receiver<Report>,
    pub logs: Receiver<LogLine>,
}

pub struct DataEnd {
    pub orders: Receiver<Order>,
    pub reports: Sender<Report>,
    pub logs: Sender<LogLine>,
}

/// A link between two planes in one process, or between one of them and a socket.
pub fn in_process() -> (ControlEnd, DataEnd) {
    let orders = flume::unbounded();
    let reports = flume::unbounded();
    let logs = flume::bounded(MAX_QUEUED_LOG_LINES);
    (
        ControlEnd { orders: orders.0, reports: reports.1, logs: logs.1 },
        DataEnd { orders: orders.1, reports: reports.0, logs: logs.0 },
    )
}
