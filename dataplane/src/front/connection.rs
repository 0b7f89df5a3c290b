//! One HTTP/1.1 connection: a request, its response, then the next.
//!
//! The next request is not begun while a response is due, so a client can have little more than
//! one request's worth of memory here, and pipelined responses are in order.

use std::borrow::Cow;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use super::admission::Admitted;
use super::body::Body;
use super::exchange::Exchange;
use super::judge::{Judge, Request};
use super::outbox::Awaiting;
use super::slots::Slot;
use super::wire::{Stop, Wire};
use crate::buffers::{self, LARGE_BYTES};
use crate::http::{Framing, Manner, Refusal, Status};
use crate::runtime::{self, Stream, StreamKind};
use crate::worker::Worker;

/// How many client timeouts a connection may sit between requests. By default that is longer
/// than any common client or proxy keeps one, so that they close first.
const IDLE_TIMEOUTS: u32 = 6;

pub fn serve(worker: &Rc<Worker>, socket: OwnedFd) {
    let worker = Rc::clone(worker);
    runtime::spawn(async move {
        let Ok(stream) = Stream::new(socket, StreamKind::Socket) else { return };
        let mut wire = Wire::new(Slot::open(worker).await, stream);
        let stop = if wire.slot.take_seat() {
            serve_requests(&mut wire).await
        } else {
            Refusal::new(
                Status::Unavailable,
                "the gateway has too many connections; see --max-connections",
            )
            .into()
        };
        if let Stop::Refused(refusal) = stop {
            wire.slot.outbox.state.borrow_mut().begin(Manner::default());
            wire.slot.outbox.state.borrow_mut().refuse(&refusal, None);
            Box::pin(hang_up(&mut wire)).await;
        }
    });
}

async fn serve_requests(wire: &mut Wire) -> Stop {
    let mut idle_until = wire.deadline();
    let idle_timeout = wire.slot.worker.options.limits.client_timeout * IDLE_TIMEOUTS;
    let mut judge = Judge::default();
    loop {
        if let Err(stop) = serve_request(wire, &mut judge, idle_until).await {
            return stop;
        }
        let now = wire.slot.worker.now();
        wire.slot.outbox.free_since.set(now);
        idle_until = now + idle_timeout;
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
    let Request { head_size, framing, expects_continue, admitted } =
        match judge.decide(&wire.slot, &wire.input)? {
            Some(request) => request,
            None => Box::pin(read_rest_of_head(wire, judge)).await?,
        };
    let whole = match framing {
        Framing::Length(size) if size < LARGE_BYTES => wire.input.get(head_size..head_size + size),
        _ => None,
    };
    let used = whole.map(|body| head_size + body.len());

    let exchange = match (admitted, whole) {
        (Some(admitted), Some(body)) => {
            let depth = wire.slot.worker.options.limits.json_depth;
            Exchange::begin(&wire.slot, &admitted, || Body::parse(Cow::Borrowed(body), depth))
        }
        (Some(admitted), None) => {
            wire.consume(head_size);
            Box::pin(send_streamed_body(wire, admitted, framing, expects_continue)).await?
        }
        (None, _) => None,
    };
    wire.consume(used.unwrap_or_default());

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
    let deadline = wire.deadline();
    loop {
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

/// For a body that is chunked, large, or still on its way.
async fn send_streamed_body(
    wire: &mut Wire,
    admitted: Admitted,
    framing: Framing,
    expects_continue: bool,
) -> Result<Option<Exchange>, Stop> {
    if expects_continue {
        wire.slot.outbox.state.borrow_mut().response.ask_for_body();
        wire.flush().await?;
    }
    let mut lease = wire.slot.worker.budget.lease();
    let body = wire.read_body(framing, &mut lease).await?;
    let worker = &wire.slot.worker;
    wire.slot.outbox.awaiting.set(Awaiting::Server(worker.now()));
    let depth = worker.options.limits.json_depth;
    let body = buffers::process(body, move |body| Body::parse(Cow::Owned(body), depth)).await;
    Ok(Exchange::begin(&wire.slot, &admitted, || body))
}

async fn hang_up(wire: &mut Wire) {
    if wire.flush().await.is_ok() {
        wire.linger().await;
    }
}
