"""OpenTelemetry spans for passes, handlers and requests."""

import contextlib
import logging
import os
import sys
from typing import Any, Final

from trimtab.core.meter import End, Work

_ENDPOINTS: Final = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_ATTRIBUTES: Final = {
    "pass": ("trimtab.resource", "trimtab.object"),
    "handler": ("trimtab.resource", "trimtab.handler", "trimtab.object"),
    "request": ("http.request.method", "server.address", "url.path"),
}
_FAILURES: Final = ("error", "retrying", "failed", "<error>")

logger = logging.getLogger("trimtab.app")


class Tracing:
    def __init__(self, provider: Any) -> None:
        from opentelemetry import context, trace

        self._context, self._trace = context, trace
        self._tracer = provider.get_tracer("trimtab")

    def begin(self, work: Work, labels: tuple[str, ...], subject: str) -> End:
        trace, is_request = self._trace, work == "request"
        span = self._tracer.start_span(
            labels[0] if is_request else f"{work} {labels[-1]}",
            # Or a timer's calls would all hang from the pass that started it.
            context=None if is_request or self._is_under_way() else self._context.Context(),
            kind=trace.SpanKind.CLIENT if is_request else trace.SpanKind.INTERNAL,
            attributes=dict(zip(_ATTRIBUTES[work], (*labels, subject), strict=True)),
        )
        token = self._context.attach(trace.set_span_in_context(span))

        def end(outcome: str) -> None:
            # Errors' messages stay out, since they may quote what a handler read.
            if outcome.isdecimal():
                span.set_attribute("http.response.status_code", int(outcome))
            else:
                span.set_attribute("trimtab.outcome", outcome)
            if outcome in _FAILURES or (outcome.isdecimal() and int(outcome) >= 400):
                span.set_status(trace.StatusCode.ERROR)
            self._context.detach(token)
            span.end()

        return end

    def _is_under_way(self) -> bool:
        return self._trace.get_current_span().is_recording()


def find_tracing(name: str, stack: contextlib.AsyncExitStack) -> Tracing | None:
    """With the provider that the user has set, or else one for OpenTelemetry's variables."""
    if (trace := sys.modules.get("opentelemetry.trace")) is not None:
        provider = trace.get_tracer_provider()
        if not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return Tracing(provider)
    if not any(map(os.environ.get, _ENDPOINTS)):
        return None
    try:
        provider = _exporting_provider(name)
    except ImportError:
        logger.warning("An OTLP endpoint is set, but spans need Trimtab's extra `otel`.")
        return None
    stack.callback(provider.force_flush, 2000)
    return Tracing(provider)


def _exporting_provider(name: str) -> Any:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    is_named = os.environ.get("OTEL_SERVICE_NAME") or "service.name" in os.environ.get(
        "OTEL_RESOURCE_ATTRIBUTES", ""
    )
    provider = TracerProvider(resource=Resource.create({} if is_named else {"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider
