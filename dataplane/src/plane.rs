//! Starts the workers. The first also accepts connections and hands out the control plane's orders.

use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};
use rustix::net::sockopt;
use rustls::server::ResolvesServerCert;
use toolquay_config::link::{DataEnd, InstanceId, Order, Report};
use toolquay_config::{HostPolicy, Limits, Snapshot};

use crate::mail::{Inboxes, Mail, WhenAllDone};
use crate::runtime::{self, Driver, Helpers, Listener, Runtime};
use crate::worker::Worker;
use crate::{cores, front};

const BACKLOG: i32 = 4096;
/// A peer that acknowledges nothing for this long has vanished.
const UNACKNOWLEDGED_MILLIS: u32 = 60_000;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct Options {
    pub workers: NonZeroUsize,
    pub hosts: HostPolicy,
    pub limits: Limits,
    /// With these, clients must use TLS.
    pub certificates: Option<Arc<dyn ResolvesServerCert>>,
}

/// Starts the workers, which serve from the first snapshot until the process ends.
///
/// There is one listener, not one for each worker: `SO_REUSEPORT` would let any process of the
/// same account, a hosted server included, join the port and receive callers' keys.
pub fn start(listener: TcpListener, options: &Options, link: DataEnd) -> io::Result<Driver> {
    // Connections inherit these.
    sockopt::set_tcp_nodelay(&listener, true)?;
    sockopt::set_tcp_user_timeout(&listener, UNACKNOWLEDGED_MILLIS)?;
    rustix::net::listen(&listener, BACKLOG)?;

    let count = options.workers.get();
    let (inboxes, receivers) = Inboxes::new(count);
    let helpers = Helpers::new(count);
    let cores = cores_to_pin(count);
    let mut duties = Some((listener, link.orders));
    let (started, drivers) = mpsc::channel();
    for (index, inbox) in receivers.into_iter().enumerate() {
        let (options, inboxes, helpers, started) =
            (options.clone(), inboxes.clone(), helpers.clone(), started.clone());
        let (reports, logs, duties, core) =
            (link.reports.clone(), link.logs.clone(), duties.take(), cores.get(index).copied());
        thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
            core.into_iter().for_each(pin_to);
            match Runtime::new(&helpers) {
                Err(error) => drop(started.send(Err(error))),
                Ok((mut runtime, driver)) => runtime.block_on(async {
                    let worker = Worker::new(index, options, inboxes, reports, logs);
                    if let Some((listener, orders)) = duties {
                        runtime::spawn(follow_orders(Rc::clone(&worker), listener, orders));
                    }
                    let _ = started.send(Ok(driver));
                    drop(started);
                    worker.run(inbox).await;
                }),
            }
        })?;
    }
    drop(started);
    let drivers = drivers.iter().collect::<io::Result<Vec<_>>>()?;
    Ok(drivers.into_iter().find(|driver| *driver != Driver::IoUring).unwrap_or(Driver::IoUring))
}

/// What workers would run on.
pub fn probe_driver() -> io::Result<Driver> {
    Runtime::new(&Helpers::new(1)).map(|(_, driver)| driver)
}

/// Serves the snapshot's first server to one client, whose messages come and go as lines, on the
/// calling thread. Returns when `input` has ended.
pub fn serve_one_client(
    snapshot: &Snapshot,
    options: Options,
    link: DataEnd,
    (input, output): (flume::Receiver<front::Input>, flume::Sender<Vec<u8>>),
) -> io::Result<()> {
    let (inboxes, mut receivers) = Inboxes::new(1);
    Runtime::new(&Helpers::new(1))?.0.block_on(async {
        let worker = Worker::new(0, options, inboxes, link.reports, link.logs);
        worker.apply(snapshot);
        receivers.drain(..).for_each(|inbox| runtime::spawn(Rc::clone(&worker).run(inbox)));
        let first = snapshot.routes.first();
        if let Some(server) =
            first.and_then(|route| worker.routes().server(route.name.as_str()).cloned())
        {
            front::serve_lines(worker, server, input, output).await;
        }
    });
    Ok(())
}

/// One core for each worker if the numbers match. Otherwise the scheduler knows better.
fn cores_to_pin(workers: usize) -> Vec<usize> {
    cores::allowed().ok().filter(|cores| cores.len() == workers).unwrap_or_default()
}

fn pin_to(core: usize) {
    if let Err(error) = cores::pin(None, core) {
        tracing::warn!("cannot pin a worker to core {core}: {error}");
    }
}

async fn follow_orders(worker: Rc<Worker>, listener: TcpListener, orders: flume::Receiver<Order>) {
    let inboxes = &worker.inboxes;
    let report = |report: Report| {
        let reports = worker.reports.clone();
        WhenAllDone::new(move || drop(reports.send(report)))
    };
    let (stop_accepting, registration) = AbortHandle::new_pair();
    let mut acceptor = Some(Abortable::new(accept(Rc::clone(&worker), listener), registration));
    while let Ok(order) = orders.recv_async().await {
        match order {
            Order::Apply(snapshot) => {
                let done = report(Report::Applied);
                inboxes.post_to_all(|| Mail::Apply(Arc::clone(&snapshot), Arc::clone(&done)));
                // Connections queue up behind the snapshot.
                acceptor.take().into_iter().for_each(|acceptor| runtime::spawn(acceptor.map(drop)));
            }
            Order::Instance(id, change) => inboxes.post(id.worker, Mail::Instance(id, change)),
            Order::Try(number, server, capabilities) => {
                inboxes.post(worker.index, Mail::Try(number, server, capabilities))
            }
            Order::MakeRoom => {
                let idlest = Arc::new(Mutex::new(None::<(Instant, InstanceId)>));
                let (found, everyone) = (Arc::clone(&idlest), inboxes.clone());
                let reports = worker.reports.clone();
                let asked = WhenAllDone::new(move || {
                    let found = found.lock().ok().and_then(|found| *found);
                    let done = WhenAllDone::new(move || {
                        drop(reports.send(Report::MadeRoom(found.is_some())))
                    });
                    if let Some((_, id)) = found {
                        everyone.post(id.worker, Mail::Evict(id, done));
                    }
                });
                inboxes.post_to_all(|| Mail::FindIdlest(Arc::clone(&idlest), Arc::clone(&asked)));
            }
            Order::Wake(server, caller) => {
                inboxes.post_to_all(|| Mail::Wake(server.clone(), caller))
            }
            Order::Health(complaint) => inboxes.post_to_all(|| Mail::Health(complaint.clone())),
            Order::Drain(limit) => {
                stop_accepting.abort();
                // A worker's instances serve the others' connections, so all drain before any stops.
                let (everyone, stopped) = (inboxes.clone(), report(Report::Drained));
                let drained = WhenAllDone::new(move || {
                    everyone.post_to_all(|| Mail::StopInstances(Arc::clone(&stopped)))
                });
                inboxes.post_to_all(|| Mail::Drain(limit, Arc::clone(&drained)));
            }
        }
    }
}

async fn accept(worker: Rc<Worker>, listener: TcpListener) {
    let listener = match Listener::new(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot accept connections: {error}"),
    };
    let mut failing = false;
    for turn in (0..worker.inboxes.count()).cycle() {
        match listener.accept().await {
            Ok(socket) => {
                failing = false;
                worker.inboxes.post(turn, Mail::Connection(socket));
            }
            // Most likely there is no descriptor left.
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                worker.slots.evict_one();
                runtime::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
