//! One connection to a remote server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;

use super::tls::Tls;
use crate::runtime::{self, Stream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Each address gets its part of the time, since the first may lead nowhere.
const MAX_ADDRESSES: u32 = 4;
const MIN_READ_BYTES: usize = 2048;
/// What an idle connection keeps of each buffer.
const KEPT_BYTES: usize = 32 << 10;

pub struct Connection {
    stream: Stream,
    tls: Option<Box<Tls>>,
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
        let mut stream = connected?;
        let tls = match tls {
            Some((config, host)) => {
                let shaken =
                    runtime::within(CONNECT_TIMEOUT, Tls::handshake(config, host, &mut stream))
                        .await
                        .flatten();
                Some(Box::new(
                    shaken.map_err(|error| io::Error::other(format!("TLS failed: {error}")))?,
                ))
            }
            None => None,
        };
        Ok(Self { stream, tls, input: Vec::new(), output: Vec::new() })
    }

    pub async fn write(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.output.clear();
        parts.iter().for_each(|part| self.output.extend_from_slice(part));
        let written = match &mut self.tls {
            Some(tls) => Box::pin(tls.write_all(&mut self.stream, &self.output)).await,
            None => self.stream.write_all(&mut self.output).await,
        };
        if self.output.capacity() > KEPT_BYTES {
            self.output = Vec::new();
        }
        written
    }

    /// Appends to `input`. Returns false at the end of the stream.
    pub async fn read(&mut self) -> io::Result<bool> {
        match &mut self.tls {
            Some(tls) => Box::pin(tls.read(&mut self.stream, &mut self.input)).await,
            None => {
                self.input.reserve(MIN_READ_BYTES);
                Ok(self.stream.read(&mut self.input).await? > 0)
            }
        }
    }

    /// Readies it for the pool. False if the server has sent more than its response.
    pub fn rest(&mut self) -> bool {
        self.input.shrink_to(KEPT_BYTES);
        self.input.is_empty()
    }

    pub fn is_silent(&self) -> bool {
        self.stream.is_silent()
    }
}
