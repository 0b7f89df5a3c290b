//! The only module that knows monoio.

mod stream;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::{Duration, Instant};
use std::{fmt, io};

use futures_util::FutureExt;
use monoio::blocking::DefaultThreadPool;
use monoio::time::TimeDriver;
pub use monoio::time::sleep;
use monoio::{IoUringDriver, LegacyDriver, RuntimeBuilder};

pub use self::stream::{Listener, Stream, StreamKind};

const RING_ENTRIES: u32 = 1024;
const POLL: Duration = Duration::from_millis(1);

/// How workers wait for the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Driver {
    IoUring,
    /// Holds the reason why io_uring is not in use.
    Epoll(String),
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::IoUring => "io_uring",
            Self::Epoll(_) => "epoll",
        })
    }
}

/// Threads for work that would stall a worker.
#[derive(Clone)]
pub struct Helpers(DefaultThreadPool);

impl Helpers {
    pub fn new(threads: usize) -> Self {
        Self(DefaultThreadPool::new(threads))
    }
}

pub enum Runtime {
    IoUring(monoio::Runtime<TimeDriver<IoUringDriver>>),
    Epoll(monoio::Runtime<TimeDriver<LegacyDriver>>),
}

impl Runtime {
    /// Builds the best runtime that the kernel grants, for the calling thread.
    pub fn new(helpers: &Helpers) -> io::Result<(Self, Driver)> {
        let pool = || Box::new(helpers.0.clone());
        let ring = |options| {
            let builder = RuntimeBuilder::<IoUringDriver>::new()
                .uring_builder(options)
                .with_entries(RING_ENTRIES);
            builder.attach_thread_pool(pool()).enable_timer().build()
        };
        // Completions then run when the worker asks for them, without interrupting it. Linux 6.1+.
        let mut deferred = io_uring::IoUring::builder();
        deferred.setup_single_issuer().setup_defer_taskrun();
        let refusal = match ring(deferred).or_else(|_| ring(io_uring::IoUring::builder())) {
            Ok(runtime) if monoio::utils::detect_uring() => {
                return Ok((Self::IoUring(runtime), Driver::IoUring));
            }
            Ok(_) => "it lacks operations that the gateway needs".to_owned(),
            Err(error) => error.to_string(),
        };
        let runtime = RuntimeBuilder::<LegacyDriver>::new()
            .attach_thread_pool(pool())
            .enable_timer()
            .build()?;
        Ok((Self::Epoll(runtime), Driver::Epoll(refusal)))
    }

    pub fn block_on(&mut self, future: impl Future<Output = ()>) {
        match self {
            Self::IoUring(runtime) => runtime.block_on(future),
            Self::Epoll(runtime) => runtime.block_on(future),
        }
    }
}

/// Runs a task on this worker. A panic ends that task alone.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    monoio::spawn(AssertUnwindSafe(task).catch_unwind().map(drop));
}

/// Awaits `work`, which goes on even if its caller is dropped.
pub async fn to_the_end<T: 'static>(work: impl Future<Output = T> + 'static) -> T {
    let outcome = monoio::spawn(AssertUnwindSafe(work).catch_unwind()).await;
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Lets every task that is ready run first. A monoio task that wakes itself jumps the queue, so
/// this waits for a new one to get through it.
pub async fn yield_now() {
    monoio::spawn(async {}).await;
}

/// Gives `work` up after `limit`, with whatever stream it was using.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> io::Result<T> {
    monoio::time::timeout(limit, work).await.map_err(|_| io::ErrorKind::TimedOut.into())
}

/// Polls, so it is only for waits that are rare and short.
pub async fn wait_until(limit: Duration, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() && began.elapsed() < limit {
        sleep(POLL).await;
    }
}

/// Runs `work` on a helper thread.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    monoio::spawn_blocking(work).await.expect("the helper threads outlive the workers")
}
