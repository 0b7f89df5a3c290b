//! One connection to a remote server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;

use super::tls;
use crate::channel::Channel;
use crate::runtime::{self, Stream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Each address gets its part of the time, since the first may lead nowhere.
const MAX_ADDRESSES: u32 = 4;
const MIN_READ_BYTES: usize = 2048;
/// A whole record, with its overhead.
const MIN_TLS_READ_BYTES: usize = 17 << 10;
/// What an idle connection keeps of each buffer.
const KEPT_BYTES: usize = 32 << 10;

pub struct Connection {
    channel: Channel,
    /// Received and not yet used.
    pub input: Vec<u8>,
    output: Vec<u8>,
}

impl Connection {
    pub async fn open(
        addresses: &[SocketAddr],
        tls: Option<(Arc<ClientConfig>, &str)>,
    ) -> io::Result<Self> {
        let addresses: Vec<_> = (0..MAX_ADDRESSES).zip(addresses).collect();
        let each = CONNECT_TIMEOUT / addresses.last().map_or(1, |(index, _)| index + 1);
        let mut connected = Err(io::Error::other("its name has no address"));
        for (_, address) in addresses {
            connected = runtime::within(each, Stream::connect(*address)).await.flatten();
            if connected.is_ok() {
                break;
            }
        }
        let (mut channel, mut input) = (Channel::new(connected?), Vec::new());
        if let Some((config, host)) = tls {
            let shaking =
                async { channel.handshake(tls::session(config, host)?, &mut input).await };
            let shaken = runtime::within(CONNECT_TIMEOUT, shaking).await.flatten();
            shaken.map_err(|error| io::Error::other(format!("TLS failed: {error}")))?;
        }
        Ok(Self { channel, input, output: Vec::new() })
    }

    pub async fn write(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.output.clear();
        parts.iter().for_each(|part| self.output.extend_from_slice(part));
        let written = self.channel.write_all(&mut self.output).await;
        if self.output.capacity() > KEPT_BYTES {
            self.output = Vec::new();
        }
        written
    }

    /// Appends to `input`. Returns false at the end of the stream.
    pub async fn read(&mut self) -> io::Result<bool> {
        self.input.reserve(if self.channel.is_tls() { MIN_TLS_READ_BYTES } else { MIN_READ_BYTES });
        Ok(self.channel.read(&mut self.input).await? > 0)
    }

    /// Readies it for the pool. False if the server has sent more than its response.
    pub fn rest(&mut self) -> bool {
        self.input.shrink_to(KEPT_BYTES);
        self.input.is_empty()
    }

    pub fn is_silent(&self) -> bool {
        self.channel.is_silent()
    }
}
