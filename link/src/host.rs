//! The control plane's side: admit data planes, and carry each one's messages.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::{BufReader, Interest};
use tokio::net::unix::pipe;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use toolquay_config::link::{self, ControlEnd, DataEnd, Introduction};
use toolquay_config::{Digest, random_bytes};
use toolquay_stdio_adapter::shim::wire;

use crate::frames::{self, Down, Duplex, HEARTBEAT, Hello, PATIENCE, Parcel, Purpose, Up, Welcome};
use crate::{Identity, tunnel};

/// Local connections that have yet to show the token.
const MAX_STRANGERS: usize = 64;

/// A data plane that has shown the token. Its link ends when `end` is dropped, and the reverse.
pub struct Joined {
    pub introduction: Introduction,
    pub is_local: bool,
    pub end: ControlEnd,
}

pub struct Host {
    pub identity: Identity,
    on_join: Box<dyn Fn(Joined) + Send + Sync>,
    parcels: Mutex<HashMap<Parcel, Vec<OwnedFd>>>,
}

impl Host {
    pub fn new(identity: Identity, on_join: impl Fn(Joined) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { identity, on_join: Box::new(on_join), parcels: Mutex::default() })
    }

    /// Admits data planes on this machine from now on. Nothing else may be using `folder`.
    pub fn listen_in(self: &Arc<Self>, folder: &Path) -> io::Result<()> {
        let (_folder, path) = crate::socket_in(folder)?;
        let _ = fs::remove_file(&path);
        let (listener, host) = (UnixListener::bind(&path)?, Arc::clone(self));
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
        tokio::spawn(async move {
            while let Ok(turn) = Arc::clone(&strangers).acquire_owned().await {
                match listener.accept().await {
                    Ok((socket, _)) => {
                        drop(tokio::spawn(Arc::clone(&host).serve_local(socket, turn)))
                    }
                    // Most likely there is no descriptor left.
                    Err(_) => sleep(HEARTBEAT).await,
                }
            }
        });
        Ok(())
    }

    async fn serve_local(
        self: Arc<Self>,
        mut socket: UnixStream,
        turn: impl Send,
    ) -> io::Result<()> {
        let purpose = self.admit(&mut socket).await?;
        drop(turn);
        match purpose {
            Purpose::Join(introduction) => self.carry(socket, introduction, true).await,
            Purpose::Fetch(parcel) => {
                let held = self.parcels().remove(&parcel).unwrap_or_default();
                let held: Vec<_> = held.iter().map(AsFd::as_fd).collect();
                socket.async_io(Interest::WRITABLE, || wire::send(socket.as_fd(), &0, &held)).await
            }
        }
    }

    /// Takes a connection on which TLS has been set up with [`Identity::tls`]. `turn` is dropped
    /// once it is no stranger's.
    pub async fn serve_remote(
        self: Arc<Self>,
        mut connection: impl Duplex,
        turn: impl Send,
    ) -> io::Result<()> {
        let purpose = self.admit(&mut connection).await?;
        drop(turn);
        let mut held = match purpose {
            Purpose::Join(introduction) => {
                return self.carry(connection, introduction, false).await;
            }
            Purpose::Fetch(parcel) => self.parcels().remove(&parcel).unwrap_or_default(),
        };
        match (held.pop(), held.pop()) {
            (Some(stdout), Some(stdin)) => {
                let from = pipe::Receiver::from_owned_fd(stdout)?;
                tunnel::carry_bytes(connection, (from, pipe::Sender::from_owned_fd(stdin)?)).await;
                Ok(())
            }
            (Some(lifeline), None) => {
                let wrap = |streams| Some(self.hold(streams));
                tunnel::carry_packets(connection, lifeline, wrap, |_| Ok(Vec::new())).await
            }
            (None, _) => Ok(()),
        }
    }

    async fn admit(&self, connection: &mut impl Duplex) -> io::Result<Purpose> {
        let hello: Hello =
            frames::patiently(frames::read(connection, frames::MAX_HELLO_BYTES)).await?;
        let digest = |secret: &str| Digest::of(secret.as_bytes());
        let purpose = if digest(&hello.secret) != digest(&self.identity.token.secret) {
            Err("the join token is wrong".to_owned())
        } else if hello.protocol != frames::PROTOCOL {
            Err("the two planes are of versions that cannot work together".to_owned())
        } else {
            serde_json::from_value(hello.purpose).map_err(|error| error.to_string())
        };
        let welcome: Welcome = purpose.as_ref().map(drop).map_err(String::clone);
        frames::write(connection, &welcome).await?;
        purpose.map_err(io::Error::other)
    }

    async fn carry(
        self: &Arc<Self>,
        connection: impl Duplex,
        introduction: Introduction,
        is_local: bool,
    ) -> io::Result<()> {
        let (end, DataEnd { orders, reports, logs }) = link::in_process();
        (self.on_join)(Joined { introduction, is_local, end });
        let (reader, mut writer) = tokio::io::split(connection);
        let downward = async {
            loop {
                let frame = match timeout(HEARTBEAT, orders.recv_async()).await {
                    Ok(Ok(mut order)) => {
                        let socket = order.descriptor().and_then(|own| own.socket.take());
                        Down::Order(order, socket.map(|socket| self.hold(vec![socket])))
                    }
                    Ok(Err(_)) => return Ok(()),
                    Err(_) => Down::Heartbeat,
                };
                frames::write(&mut writer, &frame).await?;
            }
        };
        let upward = async {
            let mut reader = BufReader::new(reader);
            loop {
                match frames::read_from_peer(&mut reader, is_local).await? {
                    Up::Report(report) => drop(reports.send(report)),
                    Up::Log(line) => drop(logs.send_async(line).await),
                    Up::Heartbeat => {}
                }
                tokio::task::consume_budget().await;
            }
        };
        tokio::select! {
            ended = downward => ended,
            ended = upward => ended,
        }
    }

    /// What is not fetched in time is closed, which stops its server.
    fn hold(self: &Arc<Self>, descriptors: Vec<OwnedFd>) -> Parcel {
        let (parcel, host) = (random_bytes(), Arc::clone(self));
        self.parcels().insert(parcel, descriptors);
        tokio::spawn(async move {
            sleep(PATIENCE).await;
            host.parcels().remove(&parcel);
        });
        parcel
    }

    fn parcels(&self) -> MutexGuard<'_, HashMap<Parcel, Vec<OwnedFd>>> {
        self.parcels.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
