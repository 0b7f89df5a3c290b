//! One instance of a server: its multiplexer, joined to the worker and to its process.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Instant;

use toolquay_config::link::{Caller, LogLine, LogSource, MAX_LOG_LINE_BYTES, Report};
use toolquay_config::{Route, ServerName};
use toolquay_protocol::Splice;
use toolquay_stdio_adapter::{Event, Multiplexer, Outputs};

use super::process::Process;
use crate::mail::Address;
use crate::worker::Worker;

pub type Mux = Multiplexer<Address>;

pub struct Instance {
    pub mux: RefCell<Mux>,
    server: ServerName,
    caller: Option<Caller>,
    /// `None` while it sleeps.
    process: RefCell<Option<Process>>,
    /// How many times its process has started since it woke.
    pub run: Cell<u64>,
    /// For a session's instance: whether the client has sent more than `initialize`.
    pub is_claimed: Cell<bool>,
    /// The task that waits to write to the server.
    writer: Cell<Option<Waker>>,
    dropped_log_lines: Cell<u64>,
}

impl Instance {
    pub fn new(route: &Route, caller: Option<Caller>, now: Instant) -> Rc<Self> {
        Rc::new(Self {
            mux: RefCell::new(Mux::new(
                route.name.clone(),
                route.policy.isolation,
                route.policy.timeout,
                now,
            )),
            server: route.name.clone(),
            caller,
            process: RefCell::new(None),
            run: Cell::new(0),
            is_claimed: Cell::new(false),
            writer: Cell::new(None),
            dropped_log_lines: Cell::new(0),
        })
    }

    /// Works the multiplexer and carries out its effects.
    ///
    /// The writer joins the back of the run queue, so every request that arrived with this one
    /// is in the same write.
    pub fn drive<T>(&self, worker: &Worker, work: impl FnOnce(&mut Mux, &mut Effects) -> T) -> T {
        let mux = &mut *self.mux.borrow_mut();
        let outcome = work(mux, &mut Effects { worker, instance: self });
        if mux.outgoing_bytes() > 0
            && let Some(writer) = self.writer.take()
        {
            writer.wake();
        }
        outcome
    }

    pub async fn wait_for_outgoing(&self) {
        poll_fn(|context| {
            if self.mux.borrow().outgoing_bytes() > 0 {
                return Poll::Ready(());
            }
            self.writer.set(self.writer.take().or_else(|| Some(context.waker().clone())));
            Poll::Pending
        })
        .await;
    }

    pub fn wake(self: &Rc<Self>, worker: &Rc<Worker>) {
        self.mux.borrow_mut().wake(worker.now());
        self.run.set(0);
        // It was the last process's task.
        self.writer.take();
        let process = worker.home.processes.follow(worker, self);
        worker.report(Report::Start {
            instance: process.id,
            server: self.server.clone(),
            caller: self.caller,
        });
        self.process.replace(Some(process));
    }

    /// Stops the process, if there is one. `cause` completes "server NAME ..." for calls in flight.
    pub fn sleep(&self, worker: &Worker, cause: &str) {
        if let Some(process) = self.process.take() {
            self.drive(worker, |mux, out| mux.sleep(cause, worker.now(), out));
            worker.report(Report::Stop(process.id));
            worker.home.processes.forget(&process);
        }
    }
}

pub struct Effects<'a> {
    worker: &'a Worker,
    instance: &'a Instance,
}

impl Outputs<Address> for Effects<'_> {
    fn deliver(&mut self, to: Address, event: Event<Splice<'_>>) {
        self.worker.deliver(to, event);
    }

    fn log(&mut self, source: LogSource, text: &[u8]) {
        let Instance { server, process, dropped_log_lines, .. } = self.instance;
        let Some(process) = &*process.borrow() else { return };
        let text =
            String::from_utf8_lossy(&text[..text.len().min(MAX_LOG_LINE_BYTES)]).into_owned();
        let dropped = dropped_log_lines.take();
        let line = LogLine { server: server.clone(), instance: process.id, source, text, dropped };
        if self.worker.logs.try_send(line).is_err() {
            dropped_log_lines.set(dropped + 1);
        }
    }

    fn broken(&mut self) {
        if let Some(process) = &*self.instance.process.borrow() {
            self.worker
                .report(Report::Broken { instance: process.id, run: self.instance.run.get() });
        }
    }
}
