//! Records one request: as an OpenTelemetry span, named as the conventions for MCP have it, and as
//! a line of the log.

use std::collections::HashMap;
use std::time::Instant;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use toolquay_config::usage::Outcome;
use toolquay_config::{Caller, ServerName};
use toolquay_protocol::{Message, Method, render, trace};
use toolquay_stdio_adapter::Client;

use crate::buffers::LARGE_BYTES;
use crate::mail::Call;
use crate::worker::Worker;

const MAX_NAME_CHARS: usize = 128;

/// The request is over when this is dropped.
pub struct Witness {
    server: ServerName,
    caller: Caller,
    method: Method,
    /// The tool or prompt.
    target: Option<String>,
    began: Instant,
    span: Option<Context>,
    /// `None` if a limit has refused it.
    outcome: Option<Outcome>,
}

impl Witness {
    #[inline]
    pub fn is_wanted(worker: &Worker) -> bool {
        worker.options.tracer.is_some() || tracing::enabled!(tracing::Level::DEBUG)
    }

    pub fn new(
        worker: &Worker,
        (call, client): (&Call, &Client),
        (method, request): (Method, &Message),
    ) -> Self {
        let target =
            request.name().filter(|_| matches!(method, Method::CallTool | Method::GetPrompt));
        let mut witness = Self {
            server: call.server.clone().into_owned(),
            caller: client.caller,
            method,
            target: target.map(|name| format!("{name:.MAX_NAME_CHARS$}")),
            began: Instant::now(),
            span: None,
            outcome: None,
        };
        witness.span = worker
            .options
            .tracer
            .as_ref()
            .map(|own| witness.start_span(own, (call, client), request));
        witness
    }

    /// Its parent is the one in the request's `_meta`, or else in its headers.
    fn start_span(
        &self,
        tracer: &SdkTracer,
        (call, client): (&Call, &Client),
        request: &Message,
    ) -> Context {
        let field = |name: &str| Some((name.to_owned(), trace::field(request, name)?.into_owned()));
        let in_body: HashMap<_, _> =
            [trace::PARENT, trace::STATE].into_iter().filter_map(field).collect();
        let in_headers =
            call.provenance.trace.as_deref().filter(|_| !in_body.contains_key(trace::PARENT));
        let named = in_headers.unwrap_or(&in_body);
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), named);

        let method = self.method.name().unwrap_or_default();
        let mut attributes = vec![
            KeyValue::new("mcp.method.name", method),
            KeyValue::new("mcp.protocol.version", client.hello.revision.name()),
            KeyValue::new("client.address", call.provenance.address.to_string()),
            KeyValue::new("toolquay.server", self.server.to_string()),
            KeyValue::new("toolquay.caller", self.caller.to_string()),
        ];
        let key =
            if self.method == Method::CallTool { "gen_ai.tool.name" } else { "gen_ai.prompt.name" };
        attributes.extend(self.target.clone().map(|target| KeyValue::new(key, target)));
        let name =
            self.target.as_ref().map_or(method.into(), |target| format!("{method} {target}"));
        let span =
            tracer.span_builder(name).with_kind(SpanKind::Server).with_attributes(attributes);
        parent.with_span(span.start_with_context(tracer, &parent))
    }

    /// The request with the span as its parent. One that is large is not worth parsing again.
    pub fn pass_on(&self, request: &Message) -> Option<Message<'static>> {
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(self.span.as_ref()?, &mut fields);
        let parent = fields.get(trace::PARENT).filter(|_| request.bytes().len() < LARGE_BYTES)?;
        let state = fields.get(trace::STATE).map_or("", String::as_str);
        render::parsed(trace::with_context(request, parent, state)).ok()
    }

    pub fn end(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let outcome = self.outcome.map_or("limited", Outcome::name);
        if let Some(span) = self.span.as_ref().map(Context::span) {
            if self.outcome != Some(Outcome::Result) {
                span.set_attribute(KeyValue::new("error.type", outcome));
                span.set_status(Status::error(outcome));
            }
            span.end();
        }
        tracing::debug!(
            server = %self.server,
            caller = %self.caller,
            method = self.method.name(),
            tool = self.target,
            outcome,
            seconds = self.began.elapsed().as_secs_f64(),
            "request"
        );
    }
}
