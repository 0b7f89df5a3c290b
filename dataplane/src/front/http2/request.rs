//! Takes one stream's request through the same steps as one of HTTP/1.1.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;

use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{Request, Response};

use super::reply::Reply;
use super::streams::Streams;
use crate::front::exchange::Exchange;
use crate::front::intake::Intake;
use crate::front::outbox::Cut;
use crate::front::slots::Slot;
use crate::front::verdict::{self, Peer, Verdict};
use crate::http::{Head, Manner, Refusal};

/// It is dropped if the client resets the stream.
pub async fn answer(
    streams: Rc<Streams>,
    peer: Peer,
    request: Request<Incoming>,
) -> Result<Response<Reply>, &'static str> {
    let slot = streams.starting.take().ok_or("a stream has no slot")?;
    let exchange = begin(&slot, peer, request).await.unwrap_or_else(|refusal| {
        slot.outbox.state.borrow_mut().refuse(&refusal, None);
        None
    });
    Ok(Reply::new(slot, exchange, streams).into_response().await)
}

/// `None` means that the slot already holds the response.
async fn begin(
    slot: &Slot,
    peer: Peer,
    request: Request<Incoming>,
) -> Result<Option<Exchange>, Refusal> {
    let (parts, incoming) = request.into_parts();
    slot.outbox.state.borrow_mut().begin(Manner::of_http2(&parts));
    slot.take_seat()?;
    let judge = |has_waited| judge(slot, peer, (&parts, !incoming.is_end_stream()), has_waited);
    let mut verdict = judge(false)?;
    if let Verdict::Undecided(server) = verdict {
        let waiting = Box::pin(verdict::wait_for_signing_keys(slot, server));
        waiting.await.map_err(|Cut| Refusal::too_slow())?;
        verdict = judge(true)?;
    }
    let Some(next) = verdict.carry_out(&mut slot.outbox.state.borrow_mut()) else {
        return Ok(None);
    };
    drop(parts);
    let mut intake = Intake::new(slot, &next);
    let body = read_body(slot, incoming, &mut intake).await?;
    Ok(intake.begin(slot, next, body).await)
}

fn judge(
    slot: &Slot,
    peer: Peer,
    (parts, has_body): (&Parts, bool),
    has_waited: bool,
) -> Result<Verdict, Refusal> {
    let mut head = Head { has_waited, ..Head::of(parts, has_body)? };
    let verdict = verdict::judge(&slot.worker, peer, &mut head);
    slot.outbox.state.borrow_mut().begin(head.manner);
    Ok(verdict)
}

async fn read_body(
    slot: &Slot,
    mut incoming: Incoming,
    intake: &mut Intake,
) -> Result<Vec<u8>, Refusal> {
    let (limit, mut body) = (intake.limit, Vec::new());
    while !incoming.is_end_stream() {
        slot.outbox.awaiting.set(intake.awaiting());
        let next = poll_fn(|context| Pin::new(&mut incoming).poll_frame(context));
        let next = slot.outbox.unless_cut(next).await.map_err(|Cut| Refusal::too_slow())?;
        let Some(frame) = next else { break };
        // Trailers are thrown away.
        let data = frame.map_err(|_| Refusal::ended_early())?.into_data().unwrap_or_default();
        Refusal::unless_body_fits(body.len() + data.len(), limit)?;
        body.extend_from_slice(&data);
        intake.note(slot, data.len(), body.len())?;
    }
    Ok(body)
}
