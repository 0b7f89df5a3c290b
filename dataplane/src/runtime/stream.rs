//! Sockets and pipes.
//!
//! Dropping a read or a write that is under way loses its buffer and its bytes, so do that only
//! to give the stream up.

use std::future::poll_fn;
use std::ops::Range;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::pin::pin;
use std::time::Duration;
use std::{io, mem};

use monoio::buf::{IoBuf, IoBufMut, IoVecBuf, IoVecBufMut};
use monoio::io::{AsyncReadRent, AsyncWriteRent};
use monoio::net::{TcpListener, TcpStream};

/// The most that one system call copies, so that no stream holds up a worker for long.
const MAX_TRANSFER_BYTES: usize = 1 << 20;
/// How many reads in a row may finish without waiting before the others get a turn.
const MAX_EAGER_READS: u8 = 64;

pub struct Listener(TcpListener);

impl Listener {
    pub fn new(listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(monoio::utils::is_legacy())?;
        TcpListener::from_std(listener).map(Self)
    }

    /// The connection belongs to no worker yet.
    #[expect(unsafe_code)]
    pub async fn accept(&self) -> io::Result<OwnedFd> {
        let (stream, _) = self.0.accept().await?;
        // SAFETY: `into_raw_fd` gives up ownership of an open descriptor with no operation on it.
        Ok(unsafe { OwnedFd::from_raw_fd(stream.into_raw_fd()) })
    }
}

pub struct Socket(TcpStream, Fairness);

impl Socket {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self(register(socket)?, Fairness(0)))
    }

    /// Appends to `buffer`, within its capacity. Returns 0 at the end of the stream.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.1.wait_for_turn().await;
        let room = capped(buffer.len()..buffer.capacity());
        let (result, slice) = self.1.watch(self.0.read(mem::take(buffer).slice_mut(room))).await;
        *buffer = slice.into_inner();
        result
    }

    /// Writes some of `buffer[from..]`, and says how much.
    pub async fn write(&mut self, buffer: &mut Vec<u8>, from: usize) -> io::Result<usize> {
        let part = capped(from..buffer.len());
        let (result, slice) = self.0.write(mem::take(buffer).slice(part)).await;
        *buffer = slice.into_inner();
        result
    }

    /// Waits for bytes or the end of the stream. Unlike a read, this is safe to drop.
    pub async fn readable(&self) {
        // An error shows again in the read that follows.
        let _ = self.0.readable(false).await;
    }

    pub async fn finish_writing(&mut self) {
        // It fails only if the peer is already gone.
        let _ = self.0.shutdown().await;
    }
}

/// monoio has no type for a pipe, but its stream's `readv` and `writev` suit any descriptor.
pub struct Pipe(TcpStream, Fairness);

impl Pipe {
    pub fn new(end: OwnedFd) -> io::Result<Self> {
        Ok(Self(register(end)?, Fairness(0)))
    }

    /// As [`Socket::read`].
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.1.wait_for_turn().await;
        let room = capped(buffer.len()..buffer.capacity());
        let (result, vector) =
            self.1.watch(self.0.readv(Vector::new(mem::take(buffer), room))).await;
        *buffer = vector.buffer;
        result
    }

    /// Takes the worker once through the kernel, which hands it whatever has arrived meanwhile.
    /// It waits for nothing but room in the pipe.
    pub async fn collect_arrivals(&self) {
        // Under epoll this would be a system call that lets no other task run.
        if !monoio::utils::is_legacy() {
            let _ = self.0.writable(false).await;
        }
    }

    /// As [`Socket::write`].
    pub async fn write(&mut self, buffer: &mut Vec<u8>, from: usize) -> io::Result<usize> {
        let part = capped(from.min(buffer.len())..buffer.len());
        let (result, vector) = self.0.writev(Vector::new(mem::take(buffer), part)).await;
        *buffer = vector.buffer;
        result
    }
}

fn register(descriptor: OwnedFd) -> io::Result<TcpStream> {
    if monoio::utils::is_legacy() {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
    }
    TcpStream::from_std(descriptor.into())
}

fn capped(range: Range<usize>) -> Range<usize> {
    range.start..range.end.min(range.start + MAX_TRANSFER_BYTES)
}

/// Counts the reads in a row that did not wait. Under epoll, a stream that is always ready would
/// otherwise never let another task run.
struct Fairness(u8);

impl Fairness {
    async fn wait_for_turn(&mut self) {
        if self.0 == MAX_EAGER_READS {
            self.0 = 0;
            Box::pin(super::sleep(Duration::from_millis(1))).await;
        }
        self.0 += 1;
    }

    async fn watch<T>(&mut self, read: impl Future<Output = T>) -> T {
        let mut read = pin!(read);
        poll_fn(|context| {
            let poll = read.as_mut().poll(context);
            if poll.is_pending() {
                self.0 = 0;
            }
            poll
        })
        .await
    }
}

/// Part of a buffer as an I/O vector of one element: spare capacity to read into, or bytes to write.
struct Vector {
    buffer: Vec<u8>,
    /// Boxed, because the kernel reads it after this value has moved.
    element: Box<libc::iovec>,
}

impl Vector {
    fn new(mut buffer: Vec<u8>, part: Range<usize>) -> Self {
        let iov_base = buffer.as_mut_ptr().wrapping_add(part.start).cast();
        Self { buffer, element: Box::new(libc::iovec { iov_base, iov_len: part.len() }) }
    }
}

// SAFETY: the element and the bytes are on the heap and owned by this value, and `Pipe::write`
// points the element at bytes within the buffer's length.
#[expect(unsafe_code)]
unsafe impl IoVecBuf for Vector {
    fn read_iovec_ptr(&self) -> *const libc::iovec {
        &raw const *self.element
    }

    fn read_iovec_len(&self) -> usize {
        1
    }
}

// SAFETY: as above, and `Pipe::read` points the element at the start of the spare capacity.
#[expect(unsafe_code)]
unsafe impl IoVecBufMut for Vector {
    fn write_iovec_ptr(&mut self) -> *mut libc::iovec {
        &raw mut *self.element
    }

    fn write_iovec_len(&mut self) -> usize {
        1
    }

    unsafe fn set_init(&mut self, size: usize) {
        // SAFETY: the kernel has written `size` bytes, at most the element's, after the length.
        unsafe { self.buffer.set_len(self.buffer.len() + size) }
    }
}
