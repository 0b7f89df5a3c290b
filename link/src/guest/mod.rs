//! A data plane's side: join, carry messages, and carry on alone when the control plane is gone.

mod backlog;
mod deputy;
mod dial;
mod shelf;

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::BufReader;
use tokio::sync::Notify;
use tokio::time::{interval, sleep};
use toolquay_config::link::{Chore, ControlEnd, Introduction, LogLine, Order, Report};

use self::deputy::Deputy;
pub use self::dial::Destination;
use self::dial::Dialler;
pub use self::shelf::Shelf;
use crate::JoinToken;
use crate::frames::{self, Down, Duplex, HEARTBEAT, Purpose, Up};

/// A restarted control plane holds changes back for longer than this.
const REDIAL_PAUSE: Duration = Duration::from_millis(200);
/// The number of the one chore that is not the control plane's.
const DRAIN: u64 = u64::MAX;

pub struct Guest {
    dialler: Arc<Dialler>,
    introduction: Introduction,
    deputy: RefCell<Deputy>,
    reports: flume::Receiver<Report>,
    logs: flume::Receiver<LogLine>,
    is_serving: Notify,
    is_drained: Notify,
}

impl Guest {
    /// `workers` is the link to this process's own data plane.
    pub fn new(
        (destination, token): (Destination, JoinToken),
        introduction: Introduction,
        shelf: Shelf,
        workers: ControlEnd,
    ) -> Self {
        Self {
            dialler: Arc::new(Dialler::new(destination, token)),
            introduction,
            deputy: RefCell::new(Deputy::new(workers.orders, shelf)),
            reports: workers.reports,
            logs: workers.logs,
            is_serving: Notify::new(),
            is_drained: Notify::new(),
        }
    }

    /// Returns only if the control plane refuses this data plane before it has ever served.
    pub async fn run(&self) -> io::Error {
        // The stored snapshot may be out of date, so it is the second choice.
        let mut connection = match self.dial().await {
            Ok(connection) => connection,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return error,
            Err(error) => {
                let is_restored = self.deputy.borrow_mut().restore();
                let plan =
                    if is_restored { "serving by the stored snapshot" } else { "waiting for it" };
                tracing::warn!("cannot reach the control plane; {plan}: {error}");
                self.redial().await
            }
        };
        loop {
            tracing::info!("joined the control plane as {}", self.introduction.id);
            let Err(error) = self.carry(connection).await;
            self.dialler.close_tunnels();
            self.deputy.borrow_mut().leave();
            let cause = frames::explain(&error);
            tracing::warn!("lost the control plane; what is running keeps serving: {cause}");
            connection = self.redial().await;
        }
    }

    /// Returns once the workers have a snapshot.
    pub async fn serving(&self) {
        self.is_serving.notified().await;
    }

    /// Gives calls in flight up to `limit`, and stops this data plane's instances.
    pub async fn drain(&self, limit: Duration) {
        self.deputy.borrow().tell_workers(Order::Chore(DRAIN, Chore::Drain(limit)));
        self.is_drained.notified().await;
        self.deputy.borrow_mut().shelve_usage();
    }

    async fn dial(&self) -> io::Result<Box<dyn Duplex>> {
        self.dialler.dial(Purpose::Join(self.introduction.clone())).await
    }

    async fn redial(&self) -> Box<dyn Duplex> {
        let mut dialling = std::pin::pin!(async {
            let mut was_refused = false;
            loop {
                sleep(REDIAL_PAUSE).await;
                match self.dial().await {
                    Ok(connection) => break connection,
                    Err(error)
                        if error.kind() == io::ErrorKind::PermissionDenied && !was_refused =>
                    {
                        was_refused = true;
                        tracing::error!("cannot join the control plane: {error}");
                    }
                    Err(_) => {}
                }
            }
        });
        let mut ticks = interval(REDIAL_PAUSE);
        loop {
            tokio::select! {
                connection = &mut dialling => return connection,
                Ok(report) = self.reports.recv_async() => drop(self.take_report(report)),
                Ok(_) = self.logs.recv_async() => {}
                _ = ticks.tick() => self.deputy.borrow_mut().tick_alone(Instant::now()),
            }
        }
    }

    async fn carry(&self, connection: Box<dyn Duplex>) -> io::Result<Infallible> {
        let (reader, mut writer) = tokio::io::split(connection);
        let first = self.deputy.borrow_mut().join();
        let upward = async {
            for report in first {
                frames::write(&mut writer, &Up::Report(report)).await?;
            }
            loop {
                let frame = tokio::select! {
                    biased;
                    Ok(report) = self.reports.recv_async() => self.take_report(report).map(Up::Report),
                    Ok(line) = self.logs.recv_async() => Some(Up::Log(line)),
                    () = sleep(HEARTBEAT) => Some(Up::Heartbeat),
                };
                if let Some(frame) = frame {
                    frames::write(&mut writer, &frame).await?;
                }
            }
        };
        let downward = async {
            let (mut reader, is_local) = (BufReader::new(reader), self.dialler.is_local());
            loop {
                let frame = frames::read_from_peer(&mut reader, is_local).await?;
                let Down::Order(mut order, parcel) = frame else { continue };
                if let Some((descriptor, parcel)) = order.descriptor().zip(parcel) {
                    descriptor.socket = self.dialler.fetch(parcel).await?;
                }
                self.deputy.borrow_mut().take_order(order);
            }
        };
        tokio::select! {
            ended = upward => ended,
            ended = downward => ended,
        }
    }

    fn take_report(&self, report: Report) -> Option<Report> {
        match report {
            Report::Applied(_) => self.is_serving.notify_one(),
            Report::Done(DRAIN, _) => self.is_drained.notify_one(),
            _ => {}
        }
        self.deputy.borrow_mut().take_report(report)
    }
}
