//! Turns the events of one exchange into the bytes that its client gets.

use std::borrow::Cow;
use std::time::Instant;

use serde_json::json;
use toolquay_protocol::{Code, Id, Message, Splice, render, sse};
use toolquay_stdio_adapter::{Event, Lease};

use super::batch::Batch;
use super::outbox::Cut;
use crate::http::{Manner, Refusal, Response, Status};

/// How far a client may fall behind on a stream of events.
const MAX_QUEUED_EVENT_BYTES: usize = 8 << 20;

pub struct State {
    pub response: Response,
    pub exchange: Current,
    lease: Lease,
    /// Taken, and still being written.
    writing: usize,
}

/// What belongs to the request being answered, and must not outlive it.
#[derive(Default)]
pub struct Current {
    /// Only events that bear it are rendered.
    pub ticket: Option<u64>,
    pub id: Option<Id>,
    pub shape: Shape,
    /// Some errors then have an HTTP status of their own.
    pub is_stateless: bool,
    /// Whether it ended with a result.
    pub succeeded: bool,
    /// The gateway ended it, while the instance may have more to send.
    pub was_cut_short: bool,
    /// When the token that opened a stream expires.
    pub end: Option<Instant>,
    /// The consent that this token came of.
    pub family: Option<u64>,
}

#[derive(Default)]
pub enum Shape {
    #[default]
    Single,
    Batch(Box<Batch>),
    /// The stream of the HTTP+SSE transport, with the URL that its client is to post to.
    Stream(Box<str>),
}

impl State {
    pub fn new(lease: Lease) -> Self {
        Self { response: Response::default(), exchange: Current::default(), lease, writing: 0 }
    }

    /// Starts on a new request. Behind a proxy it may be another caller's, so whatever still
    /// comes for the last one is dropped from here on.
    pub fn begin(&mut self, manner: Manner) {
        self.exchange = Current::default();
        self.response.begin(manner);
    }

    /// Swaps what is rendered into `buffer`, whose earlier bytes have all been written.
    pub fn take(&mut self, buffer: &mut Vec<u8>) {
        buffer.clear();
        std::mem::swap(buffer, &mut self.response.bytes);
        self.writing = buffer.len();
        self.lease.resize(self.writing + self.gathered());
    }

    fn gathered(&self) -> usize {
        match &self.exchange.shape {
            Shape::Batch(batch) if !self.response.is_done() => batch.bytes,
            _ => 0,
        }
    }

    /// `member` says which of several requests the event is for, if the response carries several.
    pub fn render(&mut self, event: Event<Splice>, member: Option<usize>) -> Result<(), Cut> {
        if let Event::Message(message) | Event::Result(message) | Event::Error(message) = &event {
            let queued = self.response.bytes.len();
            let is_last = member.is_none() && !matches!(event, Event::Message(_));
            if !is_last && self.writing > 0 && queued > MAX_QUEUED_EVENT_BYTES {
                return Err(Cut);
            }
            if !self.lease.resize(self.writing + queued + self.gathered() + message.size()) {
                let Refusal { status, error, .. } = Refusal::out_of_buffers();
                self.exchange.was_cut_short = true;
                self.refuse(
                    &Refusal::of(status, error.with_data(json!({ "mayHaveRun": true }))),
                    None,
                );
                return Ok(());
            }
        }
        let (response, exchange) = (&mut self.response, &mut self.exchange);
        exchange.succeeded = matches!(event, Event::Result(_));
        match (event, member, &mut exchange.shape) {
            (Event::Result(reply), None, _) => response.finish(Status::Ok, &reply),
            (Event::Error(reply), None, _) => {
                response.session = None;
                let status =
                    if exchange.is_stateless { stateless_status(&reply) } else { Status::Ok };
                response.finish(status, &reply);
            }
            (Event::Message(message), ..) => response.event(&message),
            (Event::Listening, _, Shape::Stream(url)) => {
                response.raw_event(sse::endpoint_event(url).as_bytes())
            }
            (Event::Listening, ..) => response.keep_stream_alive(),
            (Event::Accepted, None, _) => response.accept(),
            (Event::Closed, None, _) => response.end_stream(),
            (Event::Result(reply) | Event::Error(reply), Some(index), Shape::Batch(batch)) => {
                batch.settle(index, Some(reply), response)
            }
            (Event::Accepted | Event::Closed, Some(index), Shape::Batch(batch)) => {
                batch.settle(index, None, response)
            }
            (Event::Result(reply) | Event::Error(reply), Some(_), _) => response.event(&reply),
            (Event::Accepted | Event::Closed, Some(_), _) => {}
        }
        Ok(())
    }

    pub fn refuse(&mut self, refusal: &Refusal, member: Option<usize>) {
        // A server that is busy may still take the other members. Any other refusal is for all.
        if let (Some(index), Shape::Batch(batch), Status::Unavailable | Status::TooManyRequests) =
            (member, &mut self.exchange.shape, refusal.status)
        {
            let id = batch.unanswered().find(|(own, _)| *own == index);
            let reply = id.map(|(_, id)| render::error(Some(id), &refusal.error));
            return batch.settle(index, reply.as_deref().map(Splice::whole), &mut self.response);
        }
        self.response.session = None;
        self.response.refuse(refusal, self.exchange.id.as_ref());
    }
}

#[cold]
fn stateless_status(error: &Splice) -> Status {
    const MAX_READ_BYTES: usize = 64 << 10;
    let reply = (error.size() <= MAX_READ_BYTES)
        .then(|| Message::parse(Cow::Owned(error.to_vec()), None).ok());
    let is =
        |code| reply.as_ref().and_then(Option::as_ref).is_some_and(|reply| reply.is_error(code));
    if is(Code::MethodNotFound) {
        Status::NotFound
    } else if [Code::HeaderMismatch, Code::MissingCapability, Code::UnsupportedRevision]
        .into_iter()
        .any(is)
    {
        Status::BadRequest
    } else {
        Status::Ok
    }
}
