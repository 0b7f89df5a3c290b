//! What goes over a connection: JSON values, each after its length.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use toolquay_config::link::{Introduction, LogLine, Order, Report};

/// Rises when two versions can no longer understand each other.
pub const PROTOCOL: u32 = 1;
/// From a peer that has yet to show the token.
pub const MAX_HELLO_BYTES: u32 = 4096;
pub const MAX_BYTES: u32 = 1 << 30;
/// A silent side says that it is still there this often.
pub const HEARTBEAT: Duration = Duration::from_secs(3);
/// How long a peer may be silent, or take no bytes.
pub const PATIENCE: Duration = Duration::from_secs(12);
const PIECE_BYTES: usize = 256 << 10;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Names descriptors that wait for the data plane to fetch them.
pub type Parcel = [u8; 16];

/// Its form never changes, so that any version can refuse any other in words.
#[derive(Serialize, Deserialize)]
pub struct Hello<P = serde_json::Value> {
    pub protocol: u32,
    pub secret: String,
    pub purpose: P,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Join(Introduction),
    Fetch(Parcel),
}

/// The reply to [`Hello`].
pub type Welcome = Result<(), String>;

#[derive(Serialize, Deserialize)]
pub enum Down {
    Order(Order, Option<Parcel>),
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
pub enum Up {
    Report(Report),
    Log(LogLine),
    Heartbeat,
}

pub async fn write(to: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, value)?;
    let size = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    for piece in frame.chunks(PIECE_BYTES) {
        patiently(to.write_all(piece)).await?;
    }
    patiently(to.flush()).await
}

/// It takes no byte past the frame. Dropping it loses the connection's place.
pub async fn read<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> io::Result<T> {
    let size = from.read_u32().await?;
    read_rest(from, size, limit).await
}

/// Like [`read`], from a peer that sends heartbeats. One on this machine cannot vanish unnoticed,
/// and may only have been paused.
pub async fn read_from_peer<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    is_local: bool,
) -> io::Result<T> {
    let size = if is_local { from.read_u32().await? } else { patiently(from.read_u32()).await? };
    read_rest(from, size, MAX_BYTES).await
}

async fn read_rest<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    size: u32,
    limit: u32,
) -> io::Result<T> {
    if size > limit {
        return Err(io::Error::other(format!("a message is over the limit of {limit} bytes")));
    }
    let (mut json, mut rest) = (Vec::new(), from.take(size.into()));
    while rest.limit() > 0 {
        if patiently(rest.read_buf(&mut json)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(serde_json::from_slice(&json)?)
}

pub async fn patiently<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(PATIENCE, step).await.map_err(|_| io::ErrorKind::TimedOut)?
}

/// Why a link ended, for a log.
pub fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
        _ => error.to_string(),
    }
}
