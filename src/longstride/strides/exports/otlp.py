"""Sending spans with OpenTelemetry's own SDK, which reads the OTEL_* variables."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from itertools import islice
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from longstride.errors import StrideError, UsageError
from longstride.journal.store import Journal, Stream
from longstride.strides.exports import subjects
from longstride.strides.exports.spans import Span, Trace
from longstride.text import clip, one_line

LONGEST_TEXT = 16_000
_BATCH = 64
"""With content, this many stay under the 4 MB that many collectors take."""
_POLL = 0.5


def send(journal: Journal, stream: Stream, mask: subjects.Mask, *, content: bool, follow: bool) -> tuple[str, int]:
    """Gives the trace's id, and how many spans were taken."""
    spans, sender = Trace(journal, stream), _Sender(stream, mask, content=content)
    sender.send(spans.more())
    with suppress(KeyboardInterrupt):
        while follow and not spans.over:
            time.sleep(_POLL)
            sender.send(spans.more())
    sender.send(spans.rest())
    return f"{sender.generate_trace_id():032x}", sender.sent


class _Complaints(logging.Handler):
    """The exporter says why it failed only in its log."""

    first = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or record.getMessage()


class _Sender(IdGenerator):
    """The SDK's batching drops spans when it falls behind and hides a failure, so each batch is sent and checked."""

    def __init__(self, stream: Stream, mask: subjects.Mask, *, content: bool) -> None:
        _vet()
        self._stream, self._mask, self._content, self._key, self.sent = stream, mask, content, "", 0
        self._complaints = _Complaints(logging.WARNING)
        logging.getLogger("opentelemetry.exporter").addHandler(self._complaints)
        try:
            ours = {"service.name": "longstride", "service.version": version("longstride")}
            resource = Resource.create(ours).merge(OTELResourceDetector().detect())
            provider = TracerProvider(ALWAYS_ON, resource, id_generator=self, shutdown_on_exit=False)
            self._exporter = OTLPSpanExporter()
        except ValueError as error:
            raise UsageError(f"An OTEL_* variable is wrong: {error}. Mend it and try again.") from error
        self._ready = InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(self._ready))
        self._tracer = provider.get_tracer("longstride", ours["service.version"])

    def generate_trace_id(self) -> int:
        return _number(self._stream.id, 16)

    def generate_span_id(self) -> int:
        return _number(self._key, 8)

    def send(self, spans: Iterator[Span]) -> None:
        while batch := list(islice(spans, _BATCH)):
            for span in batch:
                self._record(span)
            self._complaints.first = ""
            if self._exporter.export(self._ready.get_finished_spans()) is not SpanExportResult.SUCCESS:
                raise StrideError(
                    f"The collector took {self.sent:,} spans, and then none: "
                    f"{one_line(self._mask(self._complaints.first), 300).rstrip('.')}. "
                    "Check OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_EXPORTER_OTLP_HEADERS, and export again."
                )
            self._ready.clear()
            self.sent += len(batch)

    def _record(self, span: Span) -> None:
        self._key, context = span.key, Context()
        if span.parent:
            flags = trace.TraceFlags(trace.TraceFlags.SAMPLED)
            parent = trace.SpanContext(self.generate_trace_id(), _number(span.parent, 8), False, flags)
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        attributes = subjects.masked(span.attributes | {"error.type": span.error}, self._mask)
        for name, value in span.content.items() if self._content else ():
            if value not in (None, "", []):
                value = subjects.masked(value, lambda text: clip(self._mask(text), LONGEST_TEXT))
                attributes[name] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        kind = trace.SpanKind.CLIENT if span.client else trace.SpanKind.INTERNAL
        made = self._tracer.start_span(self._mask(span.name), context, kind, _set(attributes), None, _nanos(span.start))
        for name, at, fields in span.events:
            made.add_event(name, subjects.masked(fields, self._mask), _nanos(at))
        if span.error:
            made.set_status(trace.StatusCode.ERROR)
        made.end(_nanos(span.end))


def _vet() -> None:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        raise UsageError("OTEL_SDK_DISABLED is true, so nothing would be sent. Unset it.")
    names = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if (name := next(filter(os.environ.get, names), None)) and os.environ[name].strip() != "http/protobuf":
        raise UsageError(
            f"{name} is {os.environ[name]}, but spans go by http/protobuf alone. Set it to that, "
            "with the collector's HTTP port (usually 4318) in OTEL_EXPORTER_OTLP_ENDPOINT."
        )


def _set(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _number(key: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(f"longstride {key}".encode()).digest()[:size])


def _nanos(at: float) -> int:
    return round(at * 1e6) * 1000
