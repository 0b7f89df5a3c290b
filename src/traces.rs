//! Sends spans to an OpenTelemetry collector, as the standard `OTEL_*` variables say.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use toolquay_builder::source::network;

const NAME: &str = "toolquay";
const TIMEOUT: Duration = Duration::from_secs(10);
const LAST_SPANS: Duration = Duration::from_secs(2);

/// Dropping it sends the spans that are still queued.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// `None` unless a collector is named.
    pub fn start() -> Result<Option<Self>> {
        let of_traces = |name| {
            variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
                .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let is = |name, value| variable(name).is_some_and(|own| own.eq_ignore_ascii_case(value));
        let is_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
        if of_traces("ENDPOINT").is_none() || is_off {
            return Ok(None);
        }
        // The library's own default is JSON, unlike the standard's.
        let protocol = match of_traces("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(_) => bail!(
                "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or http/json; collectors take those on port 4318"
            ),
        };
        let agent = network::direct(&variable).timeout_global(Some(TIMEOUT)).build().into();
        let exporter = SpanExporter::builder().with_http().with_protocol(protocol);
        let exporter =
            exporter.with_http_client(Sender(agent)).build().context("cannot send traces")?;
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES")
                .is_some_and(|own| own.contains("service.name="));
        let resource = if is_named {
            Resource::builder()
        } else {
            Resource::builder().with_service_name(NAME)
        };
        let provider = SdkTracerProvider::builder().with_resource(resource.build());
        Ok(Some(Self(provider.with_batch_exporter(exporter).build())))
    }

    pub fn tracer(&self) -> SdkTracer {
        self.0.tracer(NAME)
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        // The library has logged why.
        let _ = self.0.shutdown_with_timeout(LAST_SPANS);
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// It blocks, on the exporter's own thread.
#[derive(Debug)]
struct Sender(ureq::Agent);

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, mut body) = self.0.run(request.map(Vec::from))?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec()?.into()))
    }
}
