//! A descriptor cannot leave its machine, so a data plane elsewhere gets one end of a socket of
//! its own, and a connection joins the other end to the real thing.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use toolquay_stdio_adapter::shim::wire;

use crate::frames::{self, Duplex, Parcel};

const MAX_PACKET_BYTES: u32 = 1 << 20;

/// Carries a lifeline's packets until either side closes. The descriptors that come with one are
/// replaced by a parcel, and back.
pub async fn carry_packets(
    connection: impl Duplex,
    socket: OwnedFd,
    wrap: impl Fn(Vec<OwnedFd>) -> Option<Parcel>,
    unwrap: impl Fn(Parcel) -> io::Result<Vec<OwnedFd>>,
) -> io::Result<()> {
    let socket = to_wait_on(socket)?;
    let (mut reader, mut writer) = tokio::io::split(connection);
    let outward = async {
        let receive = || wire::receive::<Value>(socket.as_fd());
        while let Some((packet, with)) = socket.async_io(Interest::READABLE, receive).await? {
            let parcel = if with.is_empty() { None } else { wrap(with) };
            frames::write(&mut writer, &(packet, parcel)).await?;
        }
        writer.shutdown().await
    };
    let inward = async {
        loop {
            let (packet, parcel): (Value, Option<Parcel>) =
                frames::read(&mut reader, MAX_PACKET_BYTES).await?;
            let with = parcel.map(&unwrap).transpose()?.unwrap_or_default();
            let with: Vec<_> = with.iter().map(AsFd::as_fd).collect();
            let send = || wire::send(socket.as_fd(), &packet, &with);
            socket.async_io(Interest::WRITABLE, send).await?;
        }
    };
    tokio::select! {
        ended = outward => ended,
        ended = inward => ended,
    }
}

/// Carries a server's input and output. Each way ends by itself, since a server that has closed
/// its input may still have replies to give.
pub async fn carry_bytes(
    connection: impl Duplex,
    (from, to): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
) {
    let (reader, writer) = tokio::io::split(connection);
    tokio::join!(pour(from, writer), pour(reader, to));
}

async fn pour(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    // However it ends, the reader is to see an end.
    let _ = tokio::io::copy(&mut from, &mut to).await;
    let _ = to.shutdown().await;
}

pub fn to_wait_on(socket: OwnedFd) -> io::Result<UnixStream> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    UnixStream::from_std(socket.into())
}
