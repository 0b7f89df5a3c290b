"""A fake OpenTelemetry collector. It decodes with the official messages; GET gives the spans."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)

spans = []


def attributes(owner):
    return {own.key: own.value.string_value for own in owner.attributes}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        body = self.rfile.read(int(self.headers["content-length"]))
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            spans.extend(
                {
                    "name": span.name,
                    "trace": span.trace_id.hex(),
                    "id": span.span_id.hex(),
                    "parent": span.parent_span_id.hex(),
                    **attributes(batch.resource),
                    **attributes(span),
                }
                for scope in batch.scope_spans
                for span in scope.spans
            )
        self.reply(b"")

    def do_GET(self):
        self.reply(json.dumps(spans).encode())

    def reply(self, body):
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"http://127.0.0.1:{server.server_port}", flush=True)
sys.stdin.read()
