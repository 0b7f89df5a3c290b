//! The only module that knows monoio.

use std::future::{Future, poll_fn};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;
use std::{fmt, io, mem};

use futures_util::FutureExt;
use monoio::blocking::DefaultThreadPool;
use monoio::buf::{IoBuf, IoBufMut};
use monoio::io::{AsyncReadRent, AsyncWriteRent};
use monoio::time::TimeDriver;
use monoio::{IoUringDriver, LegacyDriver, RuntimeBuilder};

pub use monoio::time::sleep;

const RING_ENTRIES: u32 = 1024;
/// The most that one system call copies, so that no stream holds up a worker for long.
const MAX_TRANSFER_BYTES: usize = 1 << 20;
/// How many reads in a row may finish without waiting before the others get a turn.
const MAX_EAGER_READS: u8 = 64;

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

/// Lets every task that is ready run first. A monoio task that wakes itself jumps the queue, so
/// this waits for a new one to get through it.
pub async fn yield_now() {
    monoio::spawn(async {}).await;
}

/// Runs `work` on a helper thread.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    monoio::spawn_blocking(work).await.expect("the helper threads outlive the workers")
}

pub struct Listener(monoio::net::TcpListener);

impl Listener {
    pub fn new(listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(monoio::utils::is_legacy())?;
        monoio::net::TcpListener::from_std(listener).map(Self)
    }

    /// The connection belongs to no worker yet.
    #[expect(unsafe_code)]
    pub async fn accept(&self) -> io::Result<OwnedFd> {
        let (stream, _) = self.0.accept().await?;
        // SAFETY: `into_raw_fd` gives up ownership of an open descriptor with no operation on it.
        Ok(unsafe { OwnedFd::from_raw_fd(stream.into_raw_fd()) })
    }
}

/// A connected socket. Dropping a read or write under way loses its buffer and its bytes, so do
/// that only to give the socket up.
pub struct Stream {
    /// monoio's TCP stream only calls `recv` and `send`, which suit any stream socket.
    socket: monoio::net::TcpStream,
    eager_reads: u8,
}

impl Stream {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        if monoio::utils::is_legacy() {
            rustix::io::ioctl_fionbio(&socket, true)?;
        }
        Ok(Self { socket: monoio::net::TcpStream::from_std(socket.into())?, eager_reads: 0 })
    }

    /// Appends to `buffer`, within its capacity. Returns 0 at the end of the stream.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        // Under epoll a socket that is always ready would never let another task run.
        if self.eager_reads == MAX_EAGER_READS {
            self.eager_reads = 0;
            Box::pin(sleep(Duration::from_millis(1))).await;
        }
        self.eager_reads += 1;
        let room = buffer.len()..buffer.capacity().min(buffer.len() + MAX_TRANSFER_BYTES);
        let mut read = pin!(self.socket.read(mem::take(buffer).slice_mut(room)));
        let (result, slice) = poll_fn(|context| {
            let poll = read.as_mut().poll(context);
            if poll.is_pending() {
                self.eager_reads = 0;
            }
            poll
        })
        .await;
        *buffer = slice.into_inner();
        result
    }

    /// Writes some of `buffer[from..]`, and says how much.
    pub async fn write(&mut self, buffer: &mut Vec<u8>, from: usize) -> io::Result<usize> {
        let part = from..buffer.len().min(from + MAX_TRANSFER_BYTES);
        let (result, slice) = self.socket.write(mem::take(buffer).slice(part)).await;
        *buffer = slice.into_inner();
        result
    }

    /// Waits for bytes or the end of the stream. Unlike a read, this is safe to drop.
    pub async fn readable(&self) {
        // An error shows again in the read that follows.
        let _ = self.socket.readable(false).await;
    }

    pub async fn finish_writing(&mut self) {
        // It fails only if the peer is already gone.
        let _ = self.socket.shutdown().await;
    }
}
