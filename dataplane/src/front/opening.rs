//! What comes before a connection's first request: a seat, TLS, and the version of HTTP.

use std::sync::{Arc, OnceLock};

use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::ResolvesServerCert;
use rustls::{ServerConfig, ServerConnection};

use super::outbox::Awaiting;
use super::wire::{Stop, Wire};
use crate::http::Refusal;

/// How HTTP/2's preface begins. hyper checks the rest.
const PREFACE: &[u8] = b"PRI * HTTP/2";
/// The first byte of a TLS connection, which no request begins with.
const HANDSHAKE_RECORD: u8 = 22;
const H2: &[u8] = b"h2";

#[derive(PartialEq)]
pub enum Version {
    One,
    Two,
}

/// Leaves whatever has come of the first request in the wire's input.
pub async fn open(wire: &mut Wire) -> Result<Version, Stop> {
    let seat = wire.slot.take_seat();
    let is_two = match wire.slot.worker.options.certificates.clone() {
        // Saying why would take a handshake, which is the costliest part of a connection.
        Some(_) if seat.is_err() => return Err(Stop::Closed),
        Some(certificates) => {
            Box::pin(shake_hands(wire, certificates)).await?;
            wire.channel.speaks(H2)
        }
        None => {
            seat?;
            has_preface(wire).await?
        }
    };
    Ok(if is_two { Version::Two } else { Version::One })
}

async fn has_preface(wire: &mut Wire) -> Result<bool, Stop> {
    let deadline = wire.slot.deadline();
    wire.read(Awaiting::Request(deadline)).await?;
    while wire.input.len() < PREFACE.len() && PREFACE.starts_with(&wire.input) {
        wire.read(Awaiting::Head(deadline)).await?;
    }
    Ok(wire.input.starts_with(PREFACE))
}

async fn shake_hands(
    wire: &mut Wire,
    certificates: Arc<dyn ResolvesServerCert>,
) -> Result<(), Stop> {
    // This one deadline covers the whole handshake.
    wire.read(Awaiting::Request(wire.slot.deadline())).await?;
    if wire.input.first() != Some(&HANDSHAKE_RECORD) {
        return Err(Refusal::bad_request("this port speaks TLS; use https://, not http://").into());
    }
    let session = configuration(certificates).and_then(ServerConnection::new).map_err(|error| {
        tracing::error!("cannot begin a TLS handshake: {error}");
        Stop::Closed
    })?;
    let shaking = wire.channel.handshake(session, &mut wire.input);
    wire.slot.outbox.unless_cut(shaking).await?.map_err(|_| Stop::Closed)
}

/// One for the process, so that any worker can resume a session.
fn configuration(
    certificates: Arc<dyn ResolvesServerCert>,
) -> Result<Arc<ServerConfig>, rustls::Error> {
    static MADE: OnceLock<Result<Arc<ServerConfig>, rustls::Error>> = OnceLock::new();
    let make = || {
        let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificates);
        config.alpn_protocols = [H2, b"http/1.1", b"http/1.0"].map(Vec::from).into();
        config.ticketer = Ticketer::new()?;
        Ok(Arc::new(config))
    };
    MADE.get_or_init(make).clone()
}
