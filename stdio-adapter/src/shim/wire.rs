//! What a shim and the gateway say to each other: one JSON value to a packet.
//!
//! A shim has a socket to the control plane, which hears all its notices. A server's shim also has
//! a lifeline to the data plane, which gets the server's streams and hears of its exits.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolquay_config::link::Next;
use toolquay_config::{Environment, Program, ServerName};

const MAX_DESCRIPTORS: usize = 2;

/// What a shim is to run. A server's comes with the lifeline, whose closing stops it. The
/// shim only holds any other descriptor.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    /// Its `env` is the server's whole environment.
    pub program: Program,
    pub role: Role,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Role {
    Server {
        name: ServerName,
        max_restarts: u32,
        transport: Transport,
        /// It goes on if the control plane ends.
        is_lasting: bool,
    },
    /// A step of a build, which runs once.
    Step,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Transport {
    Stdio,
    Http(Endpoint),
    /// As `Stdio`, and each port that it opens is tried, at these paths among others.
    Unknown(Vec<String>),
}

/// Where a server listens, in its sandbox's own network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub path: String,
    /// It is to be called `localhost`, as many insist.
    pub by_name: bool,
    /// The one of its own variables whose value it demands as a bearer token.
    pub token_variable: Option<String>,
}

impl Endpoint {
    /// The `Host` header.
    pub fn host(&self) -> String {
        let by_name = self.by_name && self.address.ip() == Ipv4Addr::LOCALHOST;
        if by_name {
            format!("localhost:{}", self.address.port())
        } else {
            self.address.to_string()
        }
    }

    pub fn token<'a>(&self, env: &'a Environment) -> Option<&'a str> {
        env.get(self.token_variable.as_ref()?)
            .map(|value| value.trim())
            .filter(|own| !own.contains(char::is_control))
    }
}

/// A later packet to a shim.
#[derive(Debug, Serialize, Deserialize)]
pub enum Instruction {
    /// End the server's process of this number, if that is still the current one.
    EndRun(u64),
    Stop,
    /// Comes with a socket to a new run of the control plane.
    Observe,
}

/// A packet from a shim.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// On the lifeline it comes with the server's stdin and stdout, so that nothing relays.
    Started,
    /// The lifeline has closed.
    Stopping,
    Printed {
        text: String,
        is_cut: bool,
    },
    /// Something that the sandbox has to say.
    Remark(String),
    /// What came of trying one of the server's ports.
    Probed(Result<Endpoint, String>),
    /// A step and all its descendants are gone.
    Finished(Result<(), String>),
    /// The server and all its descendants are gone.
    Exited {
        cause: String,
        next: Next,
    },
}

pub fn socket_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?)
}

pub fn send(
    socket: BorrowedFd,
    value: &impl Serialize,
    descriptors: &[BorrowedFd],
) -> io::Result<()> {
    let packet = serde_json::to_vec(value)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(&packet)], &mut control, SendFlags::NOSIGNAL)
    })?;
    Ok(())
}

/// `None` once the other side has closed.
pub fn receive<T: DeserializeOwned>(socket: BorrowedFd) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let peek = RecvFlags::PEEK | RecvFlags::TRUNC;
    let size = match retry_on_intr(|| rustix::net::recv(socket, &mut [0_u8; 0], peek)) {
        // A reset means that it closed with a packet unread.
        Ok((_, 0)) | Err(Errno::CONNRESET) => return Ok(None),
        peeked => peeked?.1,
    };
    receive_sized(socket, size).map(Some)
}

/// Unlike [`receive`], this suits a stream socket too.
pub fn receive_sized<T: DeserializeOwned>(
    socket: BorrowedFd,
    size: usize,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut packet = vec![0; size];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut into = [IoSliceMut::new(&mut packet)];
    retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut into, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    Ok((serde_json::from_slice(&packet)?, descriptors))
}
