//! Turns the lines that an instance has for its server into HTTP requests.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use toolquay_protocol::{Era, Kind, Message, Method, Revision, mirror, trace};
use toolquay_stdio_adapter::Reach;

use super::errands::Errand;
use super::link::{BRIEF, Link, Session, write_header};
use super::post::Post;
use super::unavailable;
use crate::buffers::{self, LARGE_BYTES, SMALL_BYTES};
use crate::runtime;

/// How long after a handshake calls may wait: for the session's stream, whose head a proxy may hold
/// back for good, and for subscriptions to be made again.
const STREAM_PATIENCE: Duration = Duration::from_millis(500);
const RESTORING_PATIENCE: Duration = Duration::from_secs(2);

/// A session that has had its handshake and no call yet.
pub(super) struct Opening {
    since: Instant,
    /// The requests that restore its subscriptions and log level.
    restoring: Vec<u64>,
}

impl Link {
    /// Sees to it that some task will take the instance's lines.
    pub fn call_courier(self: &Rc<Self>) {
        if !self.errands.is_running(Errand::Courier) {
            self.errands.start(Errand::Courier, self.worker.now(), Rc::clone(self).courier());
        }
    }

    /// Most sessions have one call at a time, so this posts the last of its lines itself, and
    /// another is called only if more come meanwhile. Returns the name that it has by then.
    async fn courier(self: Rc<Self>) -> Errand {
        let mut batch = Vec::new();
        while !self.errands.is_closed() {
            self.instance.wait_for_outgoing().await;
            self.instance.drive(&self.worker, |mux, out| mux.take_outgoing(&mut batch, out));
            let (mut start, mut last) = (0, None);
            for end in memchr::memchr_iter(b'\n', &batch) {
                last.take().into_iter().for_each(|post| self.post_apart(post));
                let line = &batch[std::mem::replace(&mut start, end + 1)..end];
                last = match line.len() < LARGE_BYTES {
                    true => Message::parse(Cow::Borrowed(line), None)
                        .ok()
                        .and_then(|own| self.prepare(&own)),
                    false => Box::pin(buffers::parse_owned(line.to_vec()))
                        .await
                        .ok()
                        .and_then(|own| self.prepare(&own)),
                };
                match last.as_ref().map(|post| (post.kind, post.number)) {
                    // A server may refuse whatever overtakes it.
                    Some((Kind::Notification(Method::Initialized), _)) => {
                        if let Some(post) = last.take() {
                            let _ = Box::pin(runtime::within(BRIEF, self.deliver(post))).await;
                        }
                        self.keep_listening();
                        let opening = Opening { since: Instant::now(), restoring: Vec::new() };
                        self.opening.replace(Some(Box::new(opening)));
                    }
                    Some((Kind::Request(Method::Subscribe | Method::SetLevel), number)) => {
                        let mut opening = self.opening.borrow_mut();
                        opening.iter_mut().for_each(|own| own.restoring.extend(number));
                    }
                    // These cause nothing that would come on the stream.
                    Some((
                        Kind::Request(Method::Initialize | Method::List(_) | Method::Ping),
                        _,
                    )) => {}
                    _ => {
                        if let Some(opening) = self.opening.take() {
                            Box::pin(self.wait_until_open(&opening)).await;
                        }
                    }
                }
            }
            batch.clear();
            batch.shrink_to(SMALL_BYTES);
            let Some(post) = last else { continue };
            let errand = self.errand_for(&post);
            self.errands.rename(Errand::Courier, errand, self.worker.now());
            if self.instance.mux.borrow().outgoing_bytes() > 0 {
                self.call_courier();
            }
            self.keep_listening();
            self.deliver(post).await;
            if !self.errands.rename(errand, Errand::Courier, self.worker.now()) {
                return errand;
            }
        }
        Errand::Courier
    }

    /// Holds a new session's first calls back until what they cause can be heard.
    async fn wait_until_open(&self, Opening { since, restoring }: &Opening) {
        let can_hear =
            |session: &Rc<Session>| session.has_streamed.get() || session.endpoint.is_some();
        let is_open = || {
            restoring.iter().all(|number| !self.errands.is_running(Errand::Request(*number)))
                && (self.lacks_stream.get() || self.session.borrow().as_ref().is_none_or(can_hear))
        };
        let patience = if restoring.is_empty() { STREAM_PATIENCE } else { RESTORING_PATIENCE };
        runtime::wait_until(patience.saturating_sub(since.elapsed()), is_open).await;
    }

    fn errand_for(&self, post: &Post) -> Errand {
        post.number.map_or_else(|| self.errands.other(), Errand::Request)
    }

    fn post_apart(self: &Rc<Self>, post: Post) {
        let (errand, link) = (self.errand_for(&post), Rc::clone(self));
        self.errands.start(errand, self.worker.now(), async move {
            link.deliver(post).await;
            errand
        });
    }

    /// `None` if the message is not to be posted.
    fn prepare(&self, message: &Message) -> Option<Post> {
        let kind = message.kind();
        let number = message.request_id().and_then(|id| id.as_number());
        let mux = self.instance.mux.borrow();
        let spoken = mux.greeting().map(|greeting| greeting.revision);
        let is_initialize = kind == Kind::Request(Method::Initialize);
        match (kind, spoken.map(Revision::era)) {
            (Kind::Request(Method::Discover), _) if self.origin.is_sse.get() => {
                drop(mux);
                self.fail(
                    number,
                    &unavailable("uses the HTTP+SSE transport", Reach::Misunderstood),
                );
                return None;
            }
            (Kind::Request(Method::Initialize | Method::Discover), _) => {}
            // It was written for a session that has since been lost.
            (_, None) => {
                drop(mux);
                number.into_iter().for_each(|number| {
                    self.resend(number, message, &unavailable("lost the session", Reach::Declined))
                });
                return None;
            }
            (Kind::Notification(Method::Cancelled), Some(era)) => {
                self.errands.end(Errand::Request(message.subject()?.as_number()?));
                // For a stateless server, that was the cancellation.
                if era == Era::Modern {
                    return None;
                }
            }
            _ => {}
        }
        let mut rest = Vec::with_capacity(message.bytes().len() + 256);
        let session = self.session.borrow().clone().filter(|_| !is_initialize);
        if let Some(session) = &session {
            session.revision.set(spoken);
            session.write_headers(&mut rest);
        } else if !is_initialize {
            write_header(&mut rest, &["mcp-protocol-version"], Revision::MODERN.name());
            write_header(&mut rest, &["mcp-method"], &mirror::encode(&message.method_name()));
            mirror::name_of(message)
                .into_iter()
                .for_each(|name| write_header(&mut rest, &["mcp-name"], &mirror::encode(&name)));
            for param in mux.params_of(number?) {
                write_header(&mut rest, &["mcp-param-", &param.name], &param.value);
            }
        }
        for name in [trace::PARENT, trace::STATE] {
            trace::field(message, name)
                .into_iter()
                .for_each(|own| write_header(&mut rest, &[name], &own));
        }
        rest.extend_from_slice(
            b"accept: application/json, text/event-stream\r\ncontent-type: application/json\r\n",
        );
        write_header(
            &mut rest,
            &["content-length"],
            itoa::Buffer::new().format(message.bytes().len()),
        );
        rest.extend_from_slice(b"\r\n");
        let body_start = rest.len();
        rest.extend_from_slice(message.bytes());
        Some(Post { kind, number, session, rest, body_start })
    }
}
