//! One session with a remote server: posts what its instance has to say, and reads the responses.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::Value;
use toolquay_config::link::LogSource;
use toolquay_protocol::{Code, Era, Kind, Message, Method, Revision, mirror};
use toolquay_stdio_adapter::{Failure, Outputs, Reach};

use super::errands::{Errand, Errands};
use super::origin::{Origin, Request};
use super::response::Response;
use super::{bad_reply, unavailable};
use crate::buffers::{self, LARGE_BYTES, SMALL_BYTES};
use crate::home::Instance;
use crate::runtime;
use crate::worker::Worker;

/// How long a notification that others must follow may hold them up, and a session's end take.
const BRIEF: Duration = Duration::from_secs(10);

pub struct Link {
    pub(super) worker: Rc<Worker>,
    pub(super) instance: Rc<Instance>,
    pub(super) origin: Rc<Origin>,
    pub(super) errands: Rc<Errands>,
    /// `None` until a legacy handshake has been answered.
    pub(super) session: RefCell<Option<Rc<Session>>>,
    /// The server has no stream for messages that belong to no request.
    pub(super) lacks_stream: Cell<bool>,
}

/// What ties a legacy request to its handshake.
#[derive(Default)]
pub(super) struct Session {
    pub id: Option<String>,
    pub revision: Cell<Option<Revision>>,
    /// Where the HTTP+SSE transport posts.
    pub endpoint: Option<Rc<str>>,
}

/// A message, ready to be posted.
pub(super) struct Post {
    /// Set if it is a request.
    pub number: Option<u64>,
    pub is_initialize: bool,
    pub session: Option<Rc<Session>>,
    /// Its own headers, the empty line and the body.
    pub rest: Vec<u8>,
}

impl Session {
    pub fn write_headers(&self, out: &mut Vec<u8>) {
        self.id.iter().for_each(|id| write_header(out, &["mcp-session-id"], id));
        self.revision
            .get()
            .into_iter()
            .for_each(|own| write_header(out, &["mcp-protocol-version"], own.name()));
    }
}

/// No part may hold a line break.
pub(super) fn write_header(out: &mut Vec<u8>, name: &[&str], value: &str) {
    name.iter()
        .chain([&": ", &value, &"\r\n"])
        .for_each(|part| out.extend_from_slice(part.as_bytes()));
}

impl Link {
    pub fn open(worker: &Rc<Worker>, instance: &Rc<Instance>, origin: &Rc<Origin>) -> Rc<Self> {
        let link = Rc::new(Self {
            worker: Rc::clone(worker),
            instance: Rc::clone(instance),
            origin: Rc::clone(origin),
            errands: Rc::default(),
            session: RefCell::default(),
            lacks_stream: Cell::new(false),
        });
        link.errands.start(Errand::Dispatch, worker.now(), Rc::clone(&link).dispatch());
        link
    }

    /// Closes its connections, and tells the server that the session is over.
    pub fn close(self: &Rc<Self>) {
        self.errands.close();
        let Some(session) = self.session.take().filter(|own| own.id.is_some()) else { return };
        let (link, farewell) = (Rc::clone(self), self.worker.home.farewell());
        runtime::spawn(async move {
            let mut rest = Vec::new();
            session.write_headers(&mut rest);
            rest.extend_from_slice(b"\r\n");
            let request =
                Request { verb: "DELETE", target: None, rest: &rest, opens_session: false };
            let ending = async {
                link.origin.send(&request).await?.whole_body(&link.worker, SMALL_BYTES).await
            };
            // The server lets it expire otherwise.
            let _ = runtime::within(BRIEF, ending).await;
            drop(farewell);
        });
    }

    pub fn tick(self: &Rc<Self>, now: Instant) {
        let wants_news = self.wants_news(now);
        let mux = self.instance.mux.borrow();
        self.errands.end_useless(now, |errand| match errand {
            Errand::Dispatch => true,
            Errand::Listen => wants_news,
            Errand::Request(number) => mux.awaits(number),
            Errand::Other(_) => false,
        });
        if wants_news {
            self.keep_listening();
        }
    }

    async fn dispatch(self: Rc<Self>) {
        let mut batch = Vec::new();
        while !self.errands.is_closed() {
            self.instance.wait_for_outgoing().await;
            self.instance.drive(&self.worker, |mux, out| mux.take_outgoing(&mut batch, out));
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &batch) {
                let line = &batch[std::mem::replace(&mut start, end + 1)..end];
                let parsed = match line.len() < LARGE_BYTES {
                    true => Message::parse(Cow::Borrowed(line), None),
                    false => Box::pin(buffers::parse_owned(line.to_vec())).await,
                };
                let Some((kind, post)) =
                    parsed.ok().and_then(|own| Some((own.kind(), self.prepare(&own)?)))
                else {
                    continue;
                };
                let (errand, link) = (
                    post.number.map_or_else(|| self.errands.other(), Errand::Request),
                    Rc::clone(&self),
                );
                if kind == Kind::Notification(Method::Initialized) {
                    // A server may refuse whatever overtakes it.
                    let _ = Box::pin(runtime::within(BRIEF, link.deliver(post))).await;
                } else {
                    self.errands.start(errand, self.worker.now(), link.deliver(post));
                }
            }
            batch.clear();
            batch.shrink_to(SMALL_BYTES);
            self.keep_listening();
        }
    }

    /// `None` if the message is not to be posted.
    fn prepare(&self, message: &Message) -> Option<Post> {
        let kind = message.kind();
        let number =
            message.id().and_then(|id| id.as_number()).filter(|_| matches!(kind, Kind::Request(_)));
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
                self.resend(number, &unavailable("lost the session", Reach::Declined));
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
        rest.extend_from_slice(
            b"accept: application/json, text/event-stream\r\ncontent-type: application/json\r\n",
        );
        write_header(
            &mut rest,
            &["content-length"],
            itoa::Buffer::new().format(message.bytes().len()),
        );
        rest.extend_from_slice(b"\r\n");
        rest.extend_from_slice(message.bytes());
        Some(Post { number, is_initialize, session, rest })
    }

    async fn deliver(self: Rc<Self>, mut post: Post) {
        let outcome = match post.is_initialize {
            true => Box::pin(self.initialize(&mut post)).await,
            false => self.post(&post).await,
        };
        if let Err(failure) = outcome {
            self.fail(post.number, &failure);
        }
    }

    /// Tries the transport that is more likely first.
    async fn initialize(self: &Rc<Self>, post: &mut Post) -> Result<(), Failure> {
        let mut first_failure = None;
        for is_sse in [self.origin.is_sse.get(), !self.origin.is_sse.get()] {
            let attempt = async {
                post.session = if is_sse { Some(self.open_event_stream().await?) } else { None };
                self.session.replace(post.session.clone());
                self.origin.is_sse.set(is_sse);
                self.post(post).await
            };
            match attempt.await {
                Err(failure) if failure.reach == Reach::Misunderstood => {
                    first_failure = first_failure.or(Some(failure))
                }
                Err(failure) if first_failure.is_none() => return Err(failure),
                Err(_) => {}
                Ok(()) => return Ok(()),
            }
        }
        self.origin.is_sse.set(false);
        first_failure.map_or(Ok(()), Err)
    }

    async fn post(self: &Rc<Self>, post: &Post) -> Result<(), Failure> {
        let endpoint = post.session.as_ref().and_then(|session| session.endpoint.as_deref());
        let opens_session = post.is_initialize && endpoint.is_none();
        let request = Request { verb: "POST", target: endpoint, rest: &post.rest, opens_session };
        let mut response = self.origin.send(&request).await?;
        if !(200..300).contains(&response.head.status) {
            return Box::pin(self.refused(post, response)).await;
        }
        if opens_session {
            self.session.replace(Some(Rc::new(Session {
                id: response.head.session.take(),
                ..Session::default()
            })));
        }
        let Some(number) = post.number.filter(|_| endpoint.is_none()) else {
            // Reading it frees the connection.
            return response.whole_body(&self.worker, SMALL_BYTES).await.map(drop).or(Ok(()));
        };
        if response.head.is_event_stream {
            return Box::pin(self.follow_response(number, response)).await;
        }
        let body =
            response.whole_body(&self.worker, self.worker.options.limits.message_bytes).await?;
        self.instance.hear(&self.worker, body, Some(number)).await;
        if !self.instance.mux.borrow().awaits(number) {
            return Ok(());
        }
        let status = response.head.status;
        Err(bad_reply(match response.head.other_type {
            Some(kind) => format!("does not speak MCP: it answered with {kind:.64}"),
            None => format!(
                "does not speak MCP: it answered HTTP {status} with no reply to the request"
            ),
        }))
    }

    /// Takes an HTTP error.
    async fn refused(self: &Rc<Self>, post: &Post, mut response: Response) -> Result<(), Failure> {
        let body = response.whole_body(&self.worker, SMALL_BYTES).await.unwrap_or_default();
        let (status, text) = (response.head.status, String::from_utf8_lossy(&body));
        let error = serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"].take();
        let said =
            error["message"].as_str().map(|text| format!(": {text:.300}")).unwrap_or_default();
        let (advice, reach) = match status {
            300..400 => (" (a redirect); give its new URL instead", Reach::Declined),
            401 | 403 => (", refusing the credentials", Reach::Declined),
            400 | 404 | 405 | 406 | 415 | 422 => ("", Reach::Misunderstood),
            400..500 => ("", Reach::Declined),
            _ => ("", Reach::Unknown),
        };
        let failure = unavailable(format!("answered HTTP {status}{advice}{said}"), reach);
        let reply = Message::parse(Cow::Borrowed(&body), None).ok().filter(|reply| {
            reply.kind() == Kind::Error && reply.id().and_then(|id| id.as_number()) == post.number
        });
        // 404 is the rule, but servers that follow the SDKs' examples say 400.
        let is_lost = (status == 404
            && !reply.as_ref().is_some_and(|own| own.is_error(Code::MethodNotFound)))
            || (status == 400 && text.to_ascii_lowercase().contains("session"));
        let lost = post
            .session
            .as_ref()
            .filter(|own| is_lost && (own.id.is_some() || own.endpoint.is_some()));
        // Only a client's call renews it, or a server that forgets at once would be greeted for ever.
        let is_call = post.number.is_some_and(|number| self.instance.mux.borrow().is_call(number));
        match (lost, reply) {
            (Some(session), _) if is_call => {
                self.renew(session);
                self.resend(post.number, &failure);
                return Ok(());
            }
            (_, Some(reply)) if reach != Reach::Declined => {
                self.instance.drive(&self.worker, |mux, out| {
                    mux.server_sent(&reply, post.number, self.worker.now(), out)
                });
                return Ok(());
            }
            _ if !text.trim().is_empty() => {
                self.instance.drive(&self.worker, |_, out| out.log(LogSource::Stdout, &body))
            }
            _ => {}
        }
        Err(failure)
    }

    /// Has a new session made, unless `lost` has been replaced already.
    pub(super) fn renew(&self, lost: &Rc<Session>) {
        if self.session.borrow_mut().take_if(|current| Rc::ptr_eq(current, lost)).is_some() {
            self.errands.end(Errand::Listen);
            self.lacks_stream.set(false);
            self.instance.drive(&self.worker, |mux, out| mux.session_lost(out));
        }
    }

    /// Queues a request that certainly did not run, or fails it if this is not the first time.
    fn resend(&self, number: Option<u64>, failure: &Failure) {
        if !number.is_some_and(|number| {
            self.instance.drive(&self.worker, |mux, out| mux.resend(number, out))
        }) {
            self.fail(number.filter(|number| self.instance.mux.borrow().is_call(*number)), failure);
        }
    }

    fn fail(&self, number: Option<u64>, failure: &Failure) {
        if let Some(number) = number {
            self.instance.drive(&self.worker, |mux, out| mux.request_failed(number, failure, out));
        }
    }
}
