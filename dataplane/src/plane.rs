//! Starts the workers. The first also accepts connections and hands out the control plane's orders.

use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use futures_util::FutureExt;
use futures_util::future::abortable;
use opentelemetry_sdk::trace::SdkTracer;
use rustix::net::sockopt;
use rustls::server::ResolvesServerCert;
use toolquay_config::link::{Chore, DataEnd, InstanceId, Order, Report, Ticket};
use toolquay_config::{Change, HostPolicy, Limits, Proxies};

use crate::limits::Quotas;
use crate::mail::{Inboxes, Mail, WhenAllDone};
use crate::routes::Routes;
use crate::runtime::{self, Driver, Helpers, Listener, Runtime};
use crate::worker::{Crew, Worker};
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
    pub proxies: Proxies,
    /// With one, each request gets a span.
    pub tracer: Option<SdkTracer>,
}

impl Options {
    /// With no TLS, proxies or traces.
    pub fn new(workers: NonZeroUsize, hosts: HostPolicy, limits: Limits) -> Self {
        Self {
            workers,
            hosts,
            limits,
            certificates: None,
            proxies: Proxies::default(),
            tracer: None,
        }
    }
}

/// Starts the workers, which serve from the first snapshot until the process ends.
///
/// There is one listener, not one for each worker: `SO_REUSEPORT` would let any process of the
/// same account, a hosted server included, join the port and receive callers' keys.
/// With none, it only tries servers for the control plane.
pub fn start(
    listener: Option<TcpListener>,
    options: &Options,
    link: DataEnd,
) -> io::Result<Driver> {
    if let Some(listener) = &listener {
        // Connections inherit these.
        sockopt::set_tcp_nodelay(listener, true)?;
        sockopt::set_tcp_user_timeout(listener, UNACKNOWLEDGED_MILLIS)?;
        rustix::net::listen(listener, BACKLOG)?;
    }
    let count = options.workers.get();
    let (crew, receivers) = crew(options.clone(), &link);
    let helpers = Helpers::new(count);
    let cores = cores_to_pin(count);
    let mut duties = Some((listener, link.orders));
    let (started, drivers) = mpsc::channel();
    for (index, inbox) in receivers.into_iter().enumerate() {
        let (crew, helpers, started) = (crew.clone(), helpers.clone(), started.clone());
        let (duties, core) = (duties.take(), cores.get(index).copied());
        thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
            core.into_iter().for_each(pin_to);
            match Runtime::new(&helpers) {
                Err(error) => drop(started.send(Err(error))),
                Ok((mut runtime, driver)) => runtime.block_on(async {
                    let worker = Worker::new(index, crew);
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

fn crew(options: Options, link: &DataEnd) -> (Crew, Vec<flume::Receiver<Mail>>) {
    let (inboxes, receivers) = Inboxes::new(options.workers.get());
    let (reports, logs) = (link.reports.clone(), link.logs.clone());
    (
        Crew {
            options,
            inboxes,
            reports,
            logs,
            quotas: Quotas::default(),
            lockouts: Arc::default(),
        },
        receivers,
    )
}

/// What workers would run on.
pub fn probe_driver() -> io::Result<Driver> {
    Runtime::new(&Helpers::new(1)).map(|(_, driver)| driver)
}

/// Serves the snapshot's default server to one client, whose messages come and go as lines, on the
/// calling thread. Returns when `input` has ended.
pub fn serve_one_client(
    snapshot: &Change,
    options: Options,
    link: &DataEnd,
    (input, output): (flume::Receiver<front::Input>, flume::Sender<Vec<u8>>),
) -> io::Result<()> {
    let (crew, mut receivers) = crew(options, link);
    Runtime::new(&Helpers::new(1))?.0.block_on(async {
        let worker = Worker::new(0, crew);
        worker.apply(snapshot);
        receivers.drain(..).for_each(|inbox| runtime::spawn(Rc::clone(&worker).run(inbox)));
        let Routes { settings, .. } = &*worker.routes();
        let name = settings.default_server.as_ref();
        if let Some(server) = name.and_then(|name| worker.routes().server(name.as_str()).cloned()) {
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

async fn follow_orders(
    worker: Rc<Worker>,
    mut listener: Option<TcpListener>,
    orders: flume::Receiver<Order>,
) {
    let inboxes = &worker.inboxes;
    let mut acceptor = None;
    while let Ok(order) = orders.recv_async().await {
        match order {
            Order::Apply(change) => {
                change.edits.iter().for_each(|edit| worker.quotas.apply(edit));
                let done = reporting(&worker.reports, Report::Applied(change.version));
                inboxes.post_to_all(|| Mail::Apply(Arc::clone(&change), Arc::clone(&done)));
                // Connections queue up behind the snapshot.
                if let Some(listener) = listener.take() {
                    let (task, handle) = abortable(accept(Rc::clone(&worker), listener));
                    runtime::spawn(task.map(drop));
                    acceptor = Some(handle);
                }
            }
            Order::Instance(id, launch) => inboxes.post(id.worker, Mail::Instance(id, launch)),
            Order::Answer(Ticket { worker, number }, answer) => {
                inboxes.post(worker, Mail::Answer(number, answer))
            }
            Order::Wake(server, caller) => {
                inboxes.post_to_all(|| Mail::Wake(server.clone(), caller))
            }
            Order::Health(complaint) => inboxes.post_to_all(|| Mail::Health(complaint.clone())),
            Order::Chore(number, chore) => {
                if let (Chore::Drain(_), Some(acceptor)) = (&chore, &acceptor) {
                    acceptor.abort();
                }
                begin_chore(&worker, number, chore);
            }
            // These are for a link between processes.
            Order::Observe(..) | Order::Stored(_) => {}
        }
    }
}

fn begin_chore(worker: &Worker, number: u64, chore: Chore) {
    let (inboxes, everyone) = (&worker.inboxes, worker.inboxes.clone());
    let reports = worker.reports.clone();
    let done = move |count| reporting(&reports, Report::Done(number, Ok(count)));
    match chore {
        Chore::Try(server, capabilities) => {
            inboxes.post(worker.index, Mail::Try(number, server, capabilities))
        }
        Chore::ReportUsage => {
            let done = done(0);
            inboxes.post_to_all(|| Mail::ReportUsage(Some(Arc::clone(&done))));
        }
        Chore::MakeRoom => {
            let idlest = Arc::new(Mutex::new(None::<(Instant, InstanceId)>));
            let found = Arc::clone(&idlest);
            let asked = WhenAllDone::new(move || {
                let found = found.lock().ok().and_then(|found| *found);
                let done = done(found.iter().count());
                if let Some((_, id)) = found {
                    everyone.post(id.worker, Mail::Evict(id, done));
                }
            });
            inboxes.post_to_all(|| Mail::FindIdlest(Arc::clone(&idlest), Arc::clone(&asked)));
        }
        Chore::Drain(limit) => {
            // A worker's instances serve the others' connections, so all drain before any stops.
            let stopped = done(0);
            let drained = WhenAllDone::new(move || {
                everyone.post_to_all(|| Mail::StopInstances(Arc::clone(&stopped)))
            });
            inboxes.post_to_all(|| Mail::Drain(limit, Arc::clone(&drained)));
        }
    }
}

fn reporting(reports: &flume::Sender<Report>, report: Report) -> Arc<WhenAllDone> {
    let reports = reports.clone();
    WhenAllDone::new(move || drop(reports.send(report)))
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
