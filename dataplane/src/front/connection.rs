//! One connection. In HTTP/1.1 that is a request, its response, then the next.
//!
//! The next request is not begun while a response is due, so a client can have little more than
//! one request's worth of memory here, and pipelined responses are in order.

use std::borrow::Cow;
use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use super::body::Body;
use super::exchange::Exchange;
use super::http2;
use super::intake::Intake;
use super::judge::{Judge, Request};
use super::opening::{self, Version};
use super::outbox::Awaiting;
use super::slots::Slot;
use super::verdict::{self, Next, Peer};
use super::wire::{Stop, Wire};
use crate::buffers::LARGE_BYTES;
use crate::channel::Channel;
use crate::http::{Framing, Manner};
use crate::runtime::{self, Stream, StreamKind};
use crate::worker::Worker;

pub fn serve(worker: &Rc<Worker>, socket: OwnedFd) {
    let Some(peer) = Peer::of(&socket, worker) else { return };
    let worker = Rc::clone(worker);
    runtime::spawn(async move {
        let Ok(stream) = Stream::new(socket, StreamKind::Socket) else { return };
        let mut wire = Wire::new(Slot::open(worker).await, Channel::new(stream));
        if let Err(Stop::Refused(refusal)) = serve_requests(&mut wire, peer).await {
            wire.slot.outbox.state.borrow_mut().begin(Manner::default());
            wire.slot.outbox.state.borrow_mut().refuse(&refusal, None);
            Box::pin(hang_up(&mut wire)).await;
        }
        wire.channel.close();
    });
}

async fn serve_requests(wire: &mut Wire, peer: Peer) -> Result<Infallible, Stop> {
    if opening::open(wire).await? == Version::Two {
        Box::pin(http2::serve(wire, peer)).await?;
        return Err(Stop::Closed);
    }
    let (mut judge, mut idle_until) = (Judge::new(peer), wire.slot.deadline());
    loop {
        serve_request(wire, &mut judge, idle_until).await?;
        idle_until = wire.slot.outbox.rest(&wire.slot.worker);
    }
}

async fn serve_request(
    wire: &mut Wire,
    judge: &mut Judge,
    idle_until: Instant,
) -> Result<(), Stop> {
    if wire.input.is_empty() {
        wire.read(Awaiting::Request(idle_until)).await?;
    }
    let Request { head_size, framing, expects_continue, next } =
        match judge.decide(&wire.slot, &wire.input)? {
            Some(request) => request,
            None => Box::pin(read_rest_of_head(wire, judge)).await?,
        };
    let whole = match framing {
        Framing::Length(size) if size < LARGE_BYTES => wire.input.get(head_size..head_size + size),
        _ => None,
    };

    let exchange = match (next, whole) {
        (Some(Next::Server(admitted)), Some(body)) => {
            let depth = wire.slot.worker.options.limits.json_depth;
            let parse = || Body::parse(Cow::Borrowed(body), depth);
            let exchange = Exchange::begin(&wire.slot, &admitted, parse);
            wire.consume(head_size + body.len());
            exchange
        }
        (Some(next), _) => {
            wire.consume(head_size);
            Box::pin(send_streamed_body(wire, next, framing, expects_continue)).await?
        }
        (None, body) => {
            wire.consume(body.map_or(0, |body| head_size + body.len()));
            None
        }
    };

    let written = wire.respond(exchange.as_ref().and_then(Exchange::grace_after_hang_up)).await;
    if let Some(exchange) = exchange {
        exchange.close(&wire.slot, written.is_ok());
    }
    written?;
    if !wire.slot.outbox.state.borrow().response.manner.keep_alive {
        Box::pin(hang_up(wire)).await;
        return Err(Stop::Closed);
    }
    Ok(())
}

async fn read_rest_of_head(wire: &mut Wire, judge: &mut Judge) -> Result<Request, Stop> {
    let deadline = wire.slot.deadline();
    loop {
        if let Some(server) = judge.undecided.clone() {
            verdict::wait_for_signing_keys(&wire.slot, *server).await?;
            return judge.decide(&wire.slot, &wire.input)?.ok_or(Stop::Closed);
        }
        // Empty lines may come before a request, and old clients leave one after a body.
        wire.consume(wire.input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
        let awaiting = if wire.input.is_empty() {
            Awaiting::Request(deadline)
        } else {
            Awaiting::Head(deadline)
        };
        let known = wire.input.len();
        wire.read(awaiting).await?;
        // Parsing again for every byte that drips in would be quadratic.
        let is_full = wire.input.len() >= wire.slot.worker.options.limits.header_bytes;
        if (is_full || wire.input[known..].contains(&b'\n'))
            && let Some(request) = judge.decide(&wire.slot, &wire.input)?
        {
            return Ok(request);
        }
    }
}

/// For a body that is chunked, large, still on its way, or for the control plane.
async fn send_streamed_body(
    wire: &mut Wire,
    next: Next,
    framing: Framing,
    expects_continue: bool,
) -> Result<Option<Exchange>, Stop> {
    if expects_continue {
        wire.slot.outbox.state.borrow_mut().response.ask_for_body();
        wire.flush().await?;
    }
    let mut intake = Intake::new(&wire.slot, &next);
    let body = wire.read_body(framing, &mut intake).await?;
    Ok(intake.begin(&wire.slot, next, body).await)
}

async fn hang_up(wire: &mut Wire) {
    if wire.flush().await.is_ok() {
        wire.linger(Awaiting::Request).await;
    }
}
