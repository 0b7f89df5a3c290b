//! The admin port, which takes HTTP, HTTPS, and the links of data planes on other machines.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::{Acceptor, ResolvesServerCert};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;
use toolquay_link::Host;

use super::failure;
use super::lobby::{Lobby, Seat};

/// For a handshake, and for each request's headers.
const TIMEOUT: Duration = Duration::from_secs(20);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

pub struct Listener {
    pub socket: TcpListener,
    /// With these, only this machine may do without TLS.
    pub certificates: Option<Arc<dyn ResolvesServerCert>>,
    pub link: Arc<Host>,
}

impl Listener {
    pub(super) async fn serve(self, router: Router) {
        let (listener, mut lobby) = (Arc::new(self), Lobby::default());
        loop {
            match listener.socket.accept().await {
                Ok((socket, _)) => {
                    let (seat, eviction) = lobby.enter();
                    let served = Arc::clone(&listener).take(socket, router.clone(), seat);
                    tokio::spawn(async move {
                        tokio::select! {
                            _ = served => {}
                            () = eviction.notified() => {}
                        }
                    });
                }
                // Most likely there is no descriptor left.
                Err(_) => sleep(ACCEPT_RETRY).await,
            }
        }
    }

    async fn take(
        self: Arc<Self>,
        socket: TcpStream,
        router: Router,
        seat: Seat,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut first = [0];
        timeout(TIMEOUT, socket.peek(&mut first)).await??;
        if first != [HANDSHAKE] {
            let (own, peer) = (socket.local_addr()?.ip(), socket.peer_addr()?.ip());
            let is_here = own == peer || peer.to_canonical().is_loopback();
            let refusal = async || {
                failure(
                    StatusCode::FORBIDDEN,
                    &"the admin API takes only https from other machines",
                )
            };
            let may_be_plain = is_here || self.certificates.is_none();
            return speak_http(
                socket,
                if may_be_plain { router } else { Router::new().fallback(refusal) },
                seat,
            )
            .await;
        }
        let hello =
            timeout(TIMEOUT, LazyConfigAcceptor::new(Acceptor::default(), socket)).await??;
        if hello
            .client_hello()
            .alpn()
            .is_some_and(|mut all| all.any(|own| own == toolquay_link::ALPN))
        {
            let tls = Arc::clone(&self.link.identity.tls);
            let connection = timeout(TIMEOUT, hello.into_stream(tls)).await??;
            return Arc::clone(&self.link).serve_remote(connection, seat).await;
        }
        let certificates = self.certificates.clone().ok_or(io::ErrorKind::Unsupported)?;
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let tls = builder.with_no_client_auth().with_cert_resolver(certificates);
        speak_http(timeout(TIMEOUT, hello.into_stream(Arc::new(tls))).await??, router, seat).await
    }
}

async fn speak_http(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    seat: Seat,
) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(TIMEOUT);
    let (router, seat) = (TowerToHyperService::new(router), Arc::new(seat));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(Arc::clone(&seat));
        router.call(request)
    });
    http.serve_connection(TokioIo::new(connection), service).await.map_err(io::Error::other)
}
