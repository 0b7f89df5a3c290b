//! Reads one response from a remote server, within the limits on its size.

use std::rc::Rc;

use toolquay_protocol::Code;
use toolquay_protocol::sse::{Decoder, Received, TooLong};
use toolquay_stdio_adapter::{Failure, Lease, Reach};

use super::origin::{Origin, Pooled};
use super::{bad_reply, unavailable};
use crate::buffers::SMALL_BYTES;
use crate::http::{Chunked, Extent, Refusal, ReplyHead};
use crate::worker::Worker;

const MAX_HEAD_BYTES: usize = 64 << 10;

pub struct Response {
    pub head: ReplyHead,
    /// `None` once the body has ended.
    pooled: Option<Box<Pooled>>,
    origin: Rc<Origin>,
    chunked: Chunked,
    /// Body that has been read, and how much of it the decoder of events has had.
    body: Vec<u8>,
    decoded: usize,
}

impl Response {
    pub async fn read(
        mut pooled: Box<Pooled>,
        origin: Rc<Origin>,
        wants_session: bool,
    ) -> Result<Self, Failure> {
        let connection = &mut pooled.connection;
        loop {
            let mut known = connection.input.len();
            if !connection.read().await.map_err(lost)? {
                return Err(unavailable(
                    "closed the connection before it answered",
                    Reach::Unknown,
                ));
            }
            // Parsing again for every byte that drips in would be quadratic.
            while (known == 0 || connection.input[known..].contains(&b'\n'))
                && let Some(head) =
                    ReplyHead::parse(&connection.input, wants_session).map_err(bad_reply)?
            {
                connection.input.drain(..head.size);
                if head.status >= 200 {
                    let chunked = Chunked::new(usize::MAX);
                    return Ok(Self {
                        head,
                        pooled: Some(pooled),
                        origin,
                        chunked,
                        body: Vec::new(),
                        decoded: 0,
                    });
                }
                // It was an interim response. The call's timeout bounds how many can come.
                known = 0;
            }
            if connection.input.len() > MAX_HEAD_BYTES {
                return Err(bad_reply(format!("sent more than {MAX_HEAD_BYTES} bytes of headers")));
            }
        }
    }

    /// Adds to the body. Returns false if it had already ended.
    async fn fill(&mut self) -> Result<bool, Failure> {
        let Some(Pooled { connection, .. }) = self.pooled.as_deref_mut() else { return Ok(false) };
        let before = self.body.len();
        loop {
            let input = &mut connection.input;
            let (used, has_ended) = match &mut self.head.extent {
                Extent::Chunked => {
                    let used = self.chunked.feed(input, &mut self.body);
                    (
                        used.map_err(|refusal| bad_reply(format!("sent a {}", refusal.error)))?,
                        self.chunked.is_done(),
                    )
                }
                Extent::Length(left) => {
                    let used = input.len().min(*left);
                    self.body.extend_from_slice(&input[..used]);
                    *left -= used;
                    (used, *left == 0)
                }
                Extent::UntilClose => {
                    self.body.extend_from_slice(input);
                    (input.len(), false)
                }
            };
            input.drain(..used);
            if has_ended {
                let pooled = self.pooled.take().filter(|_| self.head.keep_alive);
                pooled.into_iter().for_each(|pooled| self.origin.put_back(pooled));
                return Ok(true);
            } else if self.body.len() > before {
                // The room for a read grows with what has arrived.
                input.reserve((2 * used).min(4 * SMALL_BYTES));
                return Ok(true);
            } else if !connection.read().await.map_err(lost)? {
                self.pooled = None;
                let is_whole = self.head.extent == Extent::UntilClose;
                return is_whole.then_some(false).ok_or_else(|| lost("it was closed"));
            }
        }
    }

    pub async fn whole_body(&mut self, worker: &Worker, limit: usize) -> Result<Vec<u8>, Failure> {
        let mut lease = worker.budget.lease();
        loop {
            let promised = if let Extent::Length(left) = self.head.extent { left } else { 0 };
            if self.body.len().saturating_add(promised) > limit {
                return Err(Failure::too_large(limit));
            }
            hold(&mut lease, self.body.len())?;
            if !self.fill().await? {
                return Ok(std::mem::take(&mut self.body));
            }
        }
    }

    /// `None` at the end of the stream.
    pub async fn next_event(
        &mut self,
        worker: &Worker,
        decoder: &mut Decoder,
    ) -> Result<Option<Received>, Failure> {
        let (limit, mut lease) = (worker.options.limits.message_bytes, worker.budget.lease());
        loop {
            let mut rest = &self.body[self.decoded..];
            let event =
                decoder.next(&mut rest, limit).map_err(|TooLong| Failure::too_large(limit))?;
            self.decoded = self.body.len() - rest.len();
            if event.is_some() {
                return Ok(event);
            }
            hold(&mut lease, decoder.held_bytes())?;
            self.body.clear();
            self.decoded = 0;
            worker.wait_for_others().await;
            if !self.fill().await? {
                return Ok(None);
            }
        }
    }
}

fn hold(lease: &mut Lease, bytes: usize) -> Result<(), Failure> {
    let what = || format!("sent a reply, but {}", Refusal::out_of_buffers().error);
    lease.resize(bytes).then_some(()).ok_or_else(|| Failure {
        code: Code::Busy,
        what: what(),
        reach: Reach::Unknown,
    })
}

fn lost(cause: impl std::fmt::Display) -> Failure {
    unavailable(format!("lost its connection before its reply was whole: {cause}"), Reach::Unknown)
}
