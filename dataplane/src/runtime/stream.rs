//! Sockets and pipes.
//!
//! Dropping a read or a write that is under way loses its buffer and its bytes, so do that only
//! to give the stream up.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::pin::pin;
use std::time::Duration;
use std::{io, mem};

use monoio::buf::{IoBuf, IoBufMut, IoVecBuf, IoVecBufMut};
use monoio::io::{AsyncReadRent, AsyncWriteRent};
use monoio::net::{TcpListener, TcpStream};
use rustix::net::{RecvFlags, SendFlags};

/// The most that one system call copies, so that no stream holds up a worker for long.
const MAX_TRANSFER_BYTES: usize = 1 << 20;
/// How many reads in a row may finish without waiting before the others get a turn.
const MAX_EAGER_READS: u8 = 64;
const KEEP_ALIVE: Duration = Duration::from_secs(60);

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

pub struct Stream {
    /// monoio has no type for a pipe, but its TCP stream's `readv` and `writev` suit any descriptor.
    io: TcpStream,
    kind: StreamKind,
    /// Reads in a row that did not wait.
    eager_reads: u8,
}

#[derive(Clone, Copy)]
pub enum StreamKind {
    Socket,
    Pipe,
}

impl Stream {
    pub fn new(descriptor: OwnedFd, kind: StreamKind) -> io::Result<Self> {
        if monoio::utils::is_legacy() {
            rustix::io::ioctl_fionbio(&descriptor, true)?;
        }
        Ok(Self { io: TcpStream::from_std(descriptor.into())?, kind, eager_reads: 0 })
    }

    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = Self {
            io: TcpStream::connect_addr(address).await?,
            kind: StreamKind::Socket,
            eager_reads: 0,
        };
        stream.io.set_nodelay(true)?;
        // A stream of events can be silent for hours, and must not outlive its peer by as long.
        stream.io.set_tcp_keepalive(Some(KEEP_ALIVE), Some(KEEP_ALIVE / 4), Some(4))?;
        Ok(stream)
    }

    /// A second descriptor for the same socket or pipe.
    pub fn try_clone(&self) -> io::Result<Self> {
        Self::new(self.descriptor().try_clone_to_owned()?, self.kind)
    }

    #[expect(unsafe_code)]
    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream owns the descriptor and keeps it open for as long as it lives.
        unsafe { BorrowedFd::borrow_raw(self.io.as_raw_fd()) }
    }

    /// Whether a socket is open, with nothing to read.
    pub fn is_silent(&self) -> bool {
        let peeked =
            rustix::net::recv(self.descriptor(), &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        peeked == Err(rustix::io::Errno::WOULDBLOCK)
    }

    /// Whether a pipe holds bytes that its reader has yet to take.
    pub fn has_unread(&self) -> bool {
        rustix::io::ioctl_fionread(self.descriptor()).is_ok_and(|bytes| bytes > 0)
    }

    /// Appends to `buffer`, within its capacity. Returns 0 at the end of the stream.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let Self { io, kind, eager_reads } = self;
        // Under epoll, a stream that is always ready would never let another task run.
        if *eager_reads == MAX_EAGER_READS {
            *eager_reads = 0;
            Box::pin(super::sleep(Duration::from_millis(1))).await;
        }
        *eager_reads += 1;
        let room = capped(buffer.len()..buffer.capacity());
        let mut read = pin!(async {
            let (result, filled) = match kind {
                StreamKind::Socket => {
                    let (result, slice) = io.read(mem::take(buffer).slice_mut(room)).await;
                    (result, slice.into_inner())
                }
                StreamKind::Pipe => {
                    let (result, vector) = io.readv(Vector::new(mem::take(buffer), room)).await;
                    (result, vector.buffer)
                }
            };
            *buffer = filled;
            result
        });
        poll_fn(|context| {
            let poll = read.as_mut().poll(context);
            if poll.is_pending() {
                *eager_reads = 0;
            }
            poll
        })
        .await
    }

    /// Writes some of `buffer[from..]`, and says how much.
    pub async fn write(&mut self, buffer: &mut Vec<u8>, from: usize) -> io::Result<usize> {
        let part = capped(from.min(buffer.len())..buffer.len());
        let (result, whole) = match self.kind {
            StreamKind::Socket => {
                let (result, slice) = self.io.write(mem::take(buffer).slice(part)).await;
                (result, slice.into_inner())
            }
            StreamKind::Pipe => {
                let (result, vector) = self.io.writev(Vector::new(mem::take(buffer), part)).await;
                (result, vector.buffer)
            }
        };
        *buffer = whole;
        result
    }

    /// Sends what a socket takes at once, and says how much. For a short message that is cheaper
    /// than a turn through the ring. An error shows again in the write that follows.
    pub fn send_now(&self, bytes: &[u8]) -> usize {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        rustix::net::send(self.descriptor(), &bytes[capped(0..bytes.len())], flags).unwrap_or(0)
    }

    pub async fn write_all(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let mut written = 0;
        while written < buffer.len() {
            written += self.write(buffer, written).await?;
        }
        Ok(())
    }

    /// Waits for bytes or the end of the stream. Unlike a read, this is safe to drop.
    pub async fn readable(&self) {
        // An error shows again in the read that follows.
        let _ = self.io.readable(false).await;
    }

    /// Takes the worker once through the kernel, which hands it whatever has arrived meanwhile.
    /// It waits for nothing but room to write.
    pub async fn collect_arrivals(&self) {
        // Under epoll this would be a system call that lets no other task run.
        if !monoio::utils::is_legacy() {
            let _ = self.io.writable(false).await;
        }
    }

    pub async fn finish_writing(&mut self) {
        // It fails only if the peer is already gone.
        let _ = self.io.shutdown().await;
    }
}

fn capped(range: Range<usize>) -> Range<usize> {
    range.start..range.end.min(range.start + MAX_TRANSFER_BYTES)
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

// SAFETY: the element and the bytes are on the heap and owned by this value, and `Stream::write`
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

// SAFETY: as above, and `Stream::read` points the element at the start of the spare capacity.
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
