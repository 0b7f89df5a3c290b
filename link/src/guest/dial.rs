//! Reaching the control plane.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::net::sockopt;
use rustls::pki_types::ServerName;
use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use toolquay_stdio_adapter::shim::wire;

use crate::frames::{self, Duplex, HEARTBEAT, Hello, Parcel, Purpose, Welcome};
use crate::{JoinToken, tunnel};

pub enum Destination {
    /// The control plane's data folder.
    Folder(PathBuf),
    /// The host and port of its admin API.
    Address(String),
}

pub(super) struct Dialler {
    pub destination: Destination,
    pub token: JoinToken,
}

impl Dialler {
    pub fn is_local(&self) -> bool {
        matches!(self.destination, Destination::Folder(_))
    }

    /// A refusal, which trying again will not mend, is [`io::ErrorKind::PermissionDenied`].
    pub async fn dial(&self, purpose: Purpose) -> io::Result<Box<dyn Duplex>> {
        Ok(match &self.destination {
            Destination::Folder(folder) => Box::new(self.dial_folder(folder, purpose).await?),
            Destination::Address(address) => {
                let connection = frames::patiently(self.connect(address)).await?;
                Box::new(self.greet(connection, purpose).await?)
            }
        })
    }

    /// The socket in a parcel, or one that stands for it.
    pub async fn fetch(self: &Arc<Self>, parcel: Parcel) -> io::Result<Option<OwnedFd>> {
        if let Destination::Folder(folder) = &self.destination {
            let socket = self.dial_folder(folder, Purpose::Fetch(parcel)).await?;
            let receive = || wire::receive_sized::<u8>(socket.as_fd(), 1);
            let (_, mut held) =
                frames::patiently(socket.async_io(Interest::READABLE, receive)).await?;
            return Ok(held.pop());
        }
        let ((near, far), dialler) = (wire::socket_pair()?, Arc::clone(self));
        tokio::spawn(async move {
            let connection = dialler.dial(Purpose::Fetch(parcel)).await?;
            tunnel::carry_packets(connection, far, |_| None, |own| dialler.fetch_streams(own)).await
        });
        Ok(Some(near))
    }

    /// One socket stands for both a server's input and its output.
    fn fetch_streams(self: &Arc<Self>, parcel: Parcel) -> io::Result<Vec<OwnedFd>> {
        let ((near, far), dialler) = (std::os::unix::net::UnixStream::pair()?, Arc::clone(self));
        let far = tunnel::to_wait_on(far.into())?;
        tokio::spawn(async move {
            if let Ok(connection) = dialler.dial(Purpose::Fetch(parcel)).await {
                tunnel::carry_bytes(connection, far.into_split()).await;
            }
        });
        Ok(vec![near.try_clone()?.into(), near.into()])
    }

    async fn dial_folder(
        &self,
        folder: &std::path::Path,
        purpose: Purpose,
    ) -> io::Result<UnixStream> {
        let (_folder, path) = crate::socket_in(folder)?;
        self.greet(UnixStream::connect(path).await?, purpose).await
    }

    async fn connect(&self, address: &str) -> io::Result<impl Duplex + use<>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        // A tunnel has no heartbeat, and must not outlive its peer for long.
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, HEARTBEAT)?;
        sockopt::set_tcp_keepintvl(&socket, HEARTBEAT)?;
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
        let hello =
            Hello { protocol: frames::PROTOCOL, secret: self.token.secret.clone(), purpose };
        frames::write(&mut connection, &hello).await?;
        let welcome: Welcome =
            frames::patiently(frames::read(&mut connection, frames::MAX_HELLO_BYTES)).await?;
        welcome.map(|()| connection).map_err(|cause| refusal(&cause))
    }
}

fn refusal(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}
