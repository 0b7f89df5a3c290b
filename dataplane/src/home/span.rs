//! An OpenTelemetry span for a request, named as the conventions for MCP have it.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use toolquay_config::usage::Outcome;
use toolquay_protocol::{Message, Method, render, trace};

use crate::buffers::LARGE_BYTES;
use crate::mail::Call;

const MAX_NAME_CHARS: usize = 128;

#[derive(Clone)]
pub struct Span(Context);

impl Span {
    /// Its parent is the one in the request's `_meta`, or else in its headers.
    pub fn start(tracer: &SdkTracer, call: &Call, (method, request): (Method, &Message)) -> Self {
        let field = |name: &str| Some((name.to_owned(), trace::field(request, name)?.into_owned()));
        let in_body: HashMap<_, _> = [trace::PARENT, trace::STATE].into_iter().filter_map(field).collect();
        let named = match &call.provenance.trace {
            Some(headers) if !in_body.contains_key(trace::PARENT) => headers,
            _ => &in_body,
        };
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), named);

        let mut name = method.name().unwrap_or_default().to_owned();
        let mut attributes = vec![
            KeyValue::new("mcp.method.name", name.clone()),
            KeyValue::new("mcp.protocol.version", call.client.hello.revision.name()),
            KeyValue::new("client.address", call.provenance.address.to_string()),
            KeyValue::new("toolquay.server", call.server.to_string()),
            KeyValue::new("toolquay.caller", call.client.caller.to_string()),
        ];
        let key = match method {
            Method::CallTool => Some("gen_ai.tool.name"),
            Method::GetPrompt => Some("gen_ai.prompt.name"),
            _ => None,
        };
        if let Some((key, target)) = key.zip(request.name()) {
            let target = format!("{target:.MAX_NAME_CHARS$}");
            name = format!("{name} {target}");
            attributes.push(KeyValue::new(key, target));
        }
        let span = tracer.span_builder(name).with_kind(SpanKind::Server).with_attributes(attributes);
        Self(parent.with_span(span.start_with_context(tracer, &parent)))
    }

    /// The request with this span as its parent. One that is large is not worth parsing again.
    pub fn pass_on(&self, request: &Message) -> Option<Message<'static>> {
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.0, &mut fields);
        let parent = fields.get(trace::PARENT).filter(|_| request.bytes().len() < LARGE_BYTES)?;
        let state = fields.get(trace::STATE).map_or("", String::as_str);
        render::parsed(trace::with_context(request, parent, state)).ok()
    }

    pub fn end(&self, outcome: Outcome) {
        match outcome {
            Outcome::Result => self.0.span().end(),
            _ => self.fail(outcome.name()),
        }
    }

    pub fn fail(&self, kind: &'static str) {
        let span = self.0.span();
        span.set_attribute(KeyValue::new("error.type", kind));
        span.set_status(Status::error(kind));
        span.end();
    }
}
