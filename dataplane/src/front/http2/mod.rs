//! One HTTP/2 connection, on hyper.
//!
//! Each stream is a task with a slot and a seat, as an HTTP/1.1 connection is, so the same limits
//! bound what it holds.

mod pipe;
mod reply;
mod request;
mod streams;

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;

use self::pipe::Pipe;
use self::streams::{Spawner, Streams};
use super::outbox::{Awaiting, Cut};
use super::verdict::Peer;
use super::wire::Wire;
use crate::runtime;

const MAX_STREAMS: u32 = 128;
/// A body leaves these windows as it arrives, and counts against the worker's budget from then on.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 20;
/// Streams that a client may reset before they have begun, and that may be reset for its errors,
/// before it loses its connection.
const MAX_EARLY_RESETS: usize = MAX_STREAMS as usize;
const MAX_ERROR_RESETS: usize = 1024;

pub async fn serve(wire: &mut Wire, peer: Peer) -> Result<(), Cut> {
    converse(wire, peer).await?;
    // The client answers data with frames of its own, so even a shutdown waits for it to close.
    wire.linger(Awaiting::Head).await;
    Ok(())
}

async fn converse(wire: &mut Wire, peer: Peer) -> Result<(), Cut> {
    let streams = Streams::new(&wire.slot);
    let pipe = Pipe::new(mem::take(&mut wire.input));
    // It outlives every turn of the loop, so no read is dropped while the connection is in use.
    let mut reading = pin!(pipe.fill(wire.channel.try_clone().map_err(|_| Cut)?));
    let service = service_fn(|request| request::answer(Rc::clone(&streams), peer, request));
    let mut connection = pin!(builder(wire, &streams).serve_connection(&pipe, service));
    let (worker, outbox) = (Rc::clone(&wire.slot.worker), Rc::clone(&wire.slot.outbox));
    let (mut is_closing, mut was_cut, mut is_over) = (false, false, false);
    while !is_over {
        let turn = poll_fn(|context| {
            if (was_cut || worker.is_draining()) && !mem::replace(&mut is_closing, true) {
                connection.as_mut().graceful_shutdown();
            }
            is_over = advance(&pipe, reading.as_mut(), connection.as_mut(), context);
            outbox.awaiting.set(match streams.idle_until() {
                None => Awaiting::Streams,
                // Its last replies may still be on their way, ahead of the GOAWAY.
                Some(_) if is_closing => {
                    let limit = worker.options.limits.client_timeout;
                    Awaiting::Head(outbox.free_since.get() + wire.slot.patience(limit))
                }
                Some(deadline) => Awaiting::Request(deadline),
            });
            if is_over || pipe.has_output() { Poll::Ready(()) } else { Poll::Pending }
        });
        // An idle connection that is cut says GOAWAY, and a second cut ends its farewell.
        if outbox.unless_cut(turn).await.is_err() && mem::replace(&mut was_cut, true) {
            return Err(Cut);
        }
        let has_more = pipe.is_full();
        pipe.swap_output(&mut wire.output);
        wire.write().await?;
        if has_more {
            runtime::yield_now().await;
        }
    }
    Ok(())
}

fn builder(wire: &Wire, streams: &Rc<Streams>) -> Builder<Spawner> {
    let header_bytes = wire.slot.worker.options.limits.header_bytes;
    let mut builder = Builder::new(Spawner(Rc::clone(streams)));
    builder
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(header_bytes.try_into().unwrap_or(u32::MAX))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
        .max_local_error_reset_streams(MAX_ERROR_RESETS)
        .auto_date_header(false);
    builder
}

/// Feeds hyper all that has arrived, unless its output fills up first. Returns whether it is over.
fn advance(
    pipe: &Pipe,
    mut reading: Pin<&mut impl Future<Output = ()>>,
    mut connection: Pin<&mut impl Future>,
    context: &mut Context,
) -> bool {
    let _ = reading.as_mut().poll(context);
    loop {
        let had_input = pipe.has_input();
        if connection.as_mut().poll(context).is_ready() {
            return true;
        } else if !had_input || pipe.has_input() {
            return false;
        }
        let _ = reading.as_mut().poll(context);
        if !pipe.has_input() && !pipe.has_ended() {
            return false;
        }
    }
}
