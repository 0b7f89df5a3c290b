//! Moves bytes between an instance and its process, through each restart.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable, join, select};
use toolquay_config::link::{InstanceId, Launch, Next};
use toolquay_protocol::Message;
use toolquay_stdio_adapter::{Line, Lines};

use super::instance::Instance;
use super::lifeline::{Lifecycle, Lifeline};
use crate::buffers::LARGE_BYTES;
use crate::runtime::{self, Stream, StreamKind};
use crate::worker::Worker;

/// Waking a server is the dearest step of a call after the reply's `send`. So while requests keep
/// arriving, a write takes in this many more rounds of them. A lone call goes at once.
const GATHERING_ROUNDS: usize = 3;
const OUTPUT_GRACE: Duration = Duration::from_secs(1);
const FIRST_READ_POLL: Duration = Duration::from_millis(5);

pub struct Process {
    task: AbortHandle,
    lifeline: Rc<Lifeline>,
}

impl Process {
    /// Has it restarted, unless it already has been since its `run`th start.
    pub fn end_run(&self, run: u64) {
        self.lifeline.end_run(run);
    }
}

/// The worker's waking and running instances, by the number that the control plane knows.
#[derive(Default)]
pub struct Processes {
    /// Each gets two at most.
    launches: RefCell<HashMap<InstanceId, flume::Sender<Launch>>>,
    last_serial: Cell<u64>,
}

impl Processes {
    pub fn next_id(&self, worker: &Worker) -> InstanceId {
        self.last_serial.update(|serial| serial + 1);
        InstanceId { worker: worker.index, serial: self.last_serial.get() }
    }

    pub fn follow(&self, id: InstanceId, worker: &Rc<Worker>, instance: &Rc<Instance>) -> Process {
        let (launcher, launches) = flume::unbounded();
        self.launches.borrow_mut().insert(id, launcher);
        // A restart takes a second or more, which bounds what can wait here.
        let ((sender, changes), lifeline) = (flume::unbounded(), Rc::<Lifeline>::default());
        let (task, handle) = abortable(join(
            Rc::clone(&lifeline).hold(launches, sender),
            follow(Rc::clone(worker), Rc::clone(instance), changes),
        ));
        runtime::spawn(task.map(drop));
        Process { task: handle, lifeline }
    }

    pub fn notify(&self, id: InstanceId, launch: Launch) {
        if let Some(launches) = self.launches.borrow().get(&id) {
            let _ = launches.send(launch);
        }
    }

    /// Stops the process, and closes its stream.
    pub fn forget(&self, id: InstanceId, process: &Process) {
        self.launches.borrow_mut().remove(&id);
        process.lifeline.let_go();
        process.task.abort();
    }
}

/// Takes changes in turn, so that all of a process's replies are delivered before its exit is.
async fn follow(worker: Rc<Worker>, instance: Rc<Instance>, changes: flume::Receiver<Lifecycle>) {
    while let Ok(change) = changes.recv_async().await {
        match change {
            Lifecycle::Started { stdin, stdout } => {
                instance.run.update(|run| run + 1);
                instance.drive(&worker, |mux, _| mux.started(worker.now()));
                let reading = pin!(read(&worker, &instance, stdout));
                let writing = pin!(write(&worker, &instance, stdin));
                select(select(reading, writing), pin!(long_after_exit(&changes))).await;
                instance.drive(&worker, |mux, out| mux.stream_closed(out));
            }
            Lifecycle::Exited { cause, next: Next::Nothing } => {
                return instance.sleep(&worker, &cause);
            }
            Lifecycle::Exited { cause, next } => {
                // The elder may hold a lock or a port, so calls wait however long the back-off is.
                let waits = matches!(next, Next::Restart(_)) && instance.has_elder();
                let next = if waits { Next::Restart(Duration::ZERO) } else { next };
                instance.drive(&worker, |mux, out| mux.exited(&cause, next, Instant::now(), out));
            }
        }
    }
}

/// A server's output ends when it exits, unless it passed the pipe out of its process tree, as
/// `ssh` does to a master connection.
async fn long_after_exit(changes: &flume::Receiver<Lifecycle>) {
    while changes.is_empty() {
        runtime::sleep(OUTPUT_GRACE).await;
    }
    runtime::sleep(OUTPUT_GRACE).await;
}

/// Returns at the end of the server's output.
async fn read(worker: &Worker, instance: &Instance, stdout: OwnedFd) -> io::Result<()> {
    let limit = worker.options.limits.message_bytes;
    let mut stream = Stream::new(stdout, StreamKind::Pipe)?;
    let mut lines = Lines::new(LARGE_BYTES, limit);
    loop {
        let mut buffer = lines.lend();
        let is_open = matches!(stream.read(&mut buffer).await, Ok(1..));
        lines.filled(buffer);
        if !is_open {
            lines.finish();
        }
        while let Some(line) = lines.next_line() {
            match line {
                Line::Whole(Cow::Owned(large)) => {
                    Box::pin(instance.hear(worker, large, None)).await
                }
                Line::Whole(small) => {
                    instance.hear_parsed(worker, &Message::parse(small, None), None)
                }
                Line::TooLong(outline) => {
                    instance.drive(worker, |mux, out| mux.server_overran(&outline, limit, out))
                }
            }
        }
        if !is_open {
            return Ok(());
        }
        worker.wait_for_others().await;
    }
}

/// Never returns: a server that has closed its input may still have replies to read.
async fn write(worker: &Worker, instance: &Instance, stdin: OwnedFd) {
    let _ = write_batches(worker, instance, stdin).await;
    instance.drive(worker, |mux, out| mux.stream_closed(out));
    std::future::pending().await
}

async fn write_batches(worker: &Worker, instance: &Instance, stdin: OwnedFd) -> io::Result<()> {
    let mut stream = Stream::new(stdin, StreamKind::Pipe)?;
    let mut batch = Vec::new();
    loop {
        instance.wait_for_outgoing().await;
        for _ in 0..GATHERING_ROUNDS {
            let gathered = instance.mux.borrow().outgoing_bytes();
            if instance.mux.borrow().calls_in_flight() <= 1 {
                break;
            }
            stream.collect_arrivals().await;
            if instance.mux.borrow().outgoing_bytes() == gathered {
                break;
            }
        }
        instance.drive(worker, |mux, out| mux.take_outgoing(&mut batch, out));
        stream.write_all(&mut batch).await?;
        while instance.mux.borrow().is_probing() {
            if stream.has_unread() {
                Box::pin(runtime::sleep(FIRST_READ_POLL)).await;
            } else {
                instance.mux.borrow_mut().input_was_read(worker.now());
            }
        }
        batch.clear();
        batch.shrink_to(LARGE_BYTES);
    }
}
