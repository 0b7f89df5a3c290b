//! Reaching the control plane.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::pki_types::ServerName;
use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use toolquay_stdio_adapter::shim::wire;

use crate::frames::{self, Duplex, Hello, Parcel, Purpose, Welcome};
use crate::{JoinToken, tunnel};

pub enum Destination {
    /// The control plane's data folder, and how to read the token that it has now.
    Folder(PathBuf, fn(&Path) -> Option<JoinToken>),
    /// The host and port of its admin API.
    Address(String),
}

pub(super) struct Dialler {
    destination: Destination,
    token: JoinToken,
    tunnels: Mutex<JoinSet<io::Result<()>>>,
}

impl Dialler {
    pub fn new(destination: Destination, token: JoinToken) -> Self {
        Self { destination, token, tunnels: Mutex::default() }
    }

    /// A tunnel has no heartbeat, so calls in it would wait for ever for a peer that is frozen.
    pub fn close_tunnels(&self) {
        self.tunnels().abort_all();
    }

    fn tunnels(&self) -> MutexGuard<'_, JoinSet<io::Result<()>>> {
        let mut tunnels = self.tunnels.lock().unwrap_or_else(PoisonError::into_inner);
        while tunnels.try_join_next().is_some() {}
        tunnels
    }

    pub fn is_local(&self) -> bool {
        matches!(self.destination, Destination::Folder(..))
    }

    /// A refusal, which trying again will not mend, is [`io::ErrorKind::PermissionDenied`].
    pub async fn dial(&self, purpose: Purpose) -> io::Result<Box<dyn Duplex>> {
        Ok(match &self.destination {
            Destination::Folder(folder, _) => Box::new(self.dial_folder(folder, purpose).await?),
            Destination::Address(address) => {
                let connection = frames::patiently(self.connect(address)).await?;
                Box::new(self.greet(connection, purpose).await?)
            }
        })
    }

    /// The socket in a parcel, or one that stands for it.
    pub async fn fetch(self: &Arc<Self>, parcel: Parcel) -> io::Result<Option<OwnedFd>> {
        if let Destination::Folder(folder, _) = &self.destination {
            let socket = self.dial_folder(folder, Purpose::Fetch(parcel)).await?;
            let receive = || wire::receive_sized::<u8>(socket.as_fd(), 1);
            let (_, mut held) =
                frames::patiently(socket.async_io(Interest::READABLE, receive)).await?;
            return Ok(held.pop());
        }
        let ((near, far), dialler) = (wire::socket_pair()?, Arc::clone(self));
        self.tunnels().spawn(async move {
            let connection = dialler.dial(Purpose::Fetch(parcel)).await?;
            tunnel::carry_packets(connection, far, |_| None, |own| dialler.fetch_streams(own)).await
        });
        Ok(Some(near))
    }

    /// One socket stands for both a server's input and its output.
    fn fetch_streams(self: &Arc<Self>, parcel: Parcel) -> io::Result<Vec<OwnedFd>> {
        let ((near, far), dialler) = (std::os::unix::net::UnixStream::pair()?, Arc::clone(self));
        let far = tunnel::to_wait_on(far.into())?;
        self.tunnels().spawn(async move {
            let connection = dialler.dial(Purpose::Fetch(parcel)).await?;
            tunnel::carry_bytes(connection, far.into_split()).await;
            Ok(())
        });
        Ok(vec![near.try_clone()?.into(), near.into()])
    }

    async fn dial_folder(&self, folder: &Path, purpose: Purpose) -> io::Result<UnixStream> {
        let (_folder, path) = crate::socket_in(folder)?;
        self.greet(UnixStream::connect(path).await?, purpose).await
    }

    async fn connect(&self, address: &str) -> io::Result<impl Duplex + use<>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let name = ServerName::from(socket.peer_addr()?.ip());
        let connected = TlsConnector::from(self.token.client_config()?).connect(name, socket).await;
        connected.map_err(|error| match error.get_ref().and_then(|own| own.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                refusal("the join token is another control plane's")
            }
            Some(cause) => {
                io::Error::other(format!("that is not a control plane's own admin port ({cause})"))
            }
            None => error,
        })
    }

    async fn greet<C: Duplex>(&self, mut connection: C, purpose: Purpose) -> io::Result<C> {
        let present = match &self.destination {
            Destination::Folder(folder, read_token) => read_token(folder),
            Destination::Address(_) => None,
        };
        let secret = present.as_ref().unwrap_or(&self.token).secret.clone();
        let hello = Hello { protocol: frames::PROTOCOL, secret, purpose };
        frames::write(&mut connection, &hello).await?;
        let welcome: Welcome =
            frames::patiently(frames::read(&mut connection, frames::MAX_HELLO_BYTES)).await?;
        welcome.map(|()| connection).map_err(|cause| refusal(&cause))
    }
}

fn refusal(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}
