"""Metrics, spans, and the warning about a blocked loop."""

import http.server
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.lab import Health

OPERATOR = """
    trimtab.standard_status(*WIDGETS)
    @on.create(*WIDGETS)
    async def created(name, client):
        await client.list("configmaps")
        if name.startswith("bad"): raise trimtab.PermanentError("no")
        trimtab.register(lambda: 1, id=name)
"""
WIDGETS = "widgets.test.example"


def test_metrics_count_what_happened_and_name_no_object(lab):
    health = Health()
    lab.run(
        f"""{OPERATOR}
    import prometheus_client
    prometheus_client.Counter("users_own", "Theirs.").inc(7)
    on.startup()(lambda settings: setattr(settings.queueing, "worker_limit", 1))
    @on.create(*WIDGETS, when=lambda name: name == "good-0")
    async def slow(): await opened("go")
    """,
        *health.flag,
    )
    for name in ("good-0", "good-1", "bad-0"):
        lab.create(name=name)
    lab.cluster.wait_until(lambda: health.metric("workqueue_depth", name="default") == 2)
    assert health.metric("controller_runtime_active_workers", controller=WIDGETS) == 1
    lab.open("go")
    lab.cluster.wait_until(lambda: health.metric("trimtab_objects", phase="Failed") == 1)
    lab.wait_idle()
    calls, metric = "trimtab_handler_calls_total", health.metric
    assert metric("trimtab_objects", controller=WIDGETS, phase="Complete") == 2
    assert [metric(calls, handler="created", outcome=it) for it in ("success", "failed")] == [2, 1]
    assert metric("trimtab_handler_duration_seconds_count", handler="created/*") == 2
    assert metric("controller_runtime_reconcile_errors_total", controller=WIDGETS) == 1
    assert (
        metric("controller_runtime_reconcile_total")
        == metric("controller_runtime_reconcile_time_seconds_count")
        >= 3
    )
    assert metric("workqueue_queue_duration_seconds_sum") > 0
    assert metric("rest_client_requests_total", method="PATCH", code="200") == len(
        lab.relay.writes()
    )
    assert metric("trimtab_watch_up", resource=WIDGETS) == 1
    assert 0 < metric("trimtab_watch_age_seconds", resource=WIDGETS) < 60
    assert (metric("users_own_total"), metric("process_resident_memory_bytes") > 0) == (7, True)
    assert not [
        it for it in health.samples() if "good-" in str(it.labels) or "bad-" in str(it.labels)
    ]


@pytest.fixture
def collector():
    """It has the `spans` that it got, their `services`, and the `env` that points at it."""

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            for it in batch.resource_spans:
                about = {each.key: each.value.string_value for each in it.resource.attributes}
                server.services.add(about["service.name"])
                server.spans.extend(span for scope in it.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.spans, server.services = [], set()
        server.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def run_traced(lab, env, names=("bad",)):
    """The log of an operator that has handled objects of those names, and has exited."""
    operator = lab.cluster.run_operator(lab.source(OPERATOR), env=lab.environment() | env)
    for body in [lab.create(name=name) for name in names]:
        lab.cluster.wait_for(body, lambda it: it["status"]["phase"] in ("Complete", "Failed"))
    assert operator.stop() == 0
    assert "Traceback" not in operator.log
    return operator.log


@pytest.mark.parametrize(
    ("variables", "logged"),
    [
        ({"OTEL_TRACES_EXPORTER": "None"}, ""),
        ({"OTEL_SDK_DISABLED": "TRUE", "OTEL_TRACES_EXPORTER": "otlp"}, ""),
        ({"OTEL_TRACES_EXPORTER": "console"}, '"name": "handler created"'),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "No spans are sent. Check the OTEL_* variables"),
    ],
    ids=["none", "disabled", "console", "bad value"],
)
def test_f56_opentelemetrys_variables_keep_spans_from_the_endpoint(
    lab, collector, variables, logged
):
    assert logged in run_traced(lab, collector.env | variables)
    assert collector.spans == []


def test_f56_a_sampler_keeps_traces_whole_and_what_is_not_installed_is_named(lab, collector):
    variables = {
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0.5",
        "OTEL_TRACES_EXPORTER": "pigeon, otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_RESOURCE_ATTRIBUTES": "k8s.service.name=other",
    }
    log = run_traced(lab, collector.env | variables, [f"good-{it}" for it in range(40)])
    assert "names 'pigeon', which is not installed" in log
    assert "nothing installed speaks 'http/json'" in log
    assert collector.services == {"default"}
    handlers = [it for it in collector.spans if it.name == "handler created"]
    assert 0 < len(handlers) < 40
    assert {it.parent_span_id for it in handlers} <= {it.span_id for it in collector.spans}


def test_spans_nest_and_reach_an_otlp_collector(lab, collector):
    run_traced(lab, collector.env)
    spans = collector.spans
    by_id = {it.span_id: it for it in spans}
    request = next(it for it in spans if "/configmaps" in str(it.attributes))
    handler = by_id[request.parent_span_id]
    the_pass = by_id[handler.parent_span_id]
    assert [it.name for it in (the_pass, handler, request)] == [
        f"pass {WIDGETS}",
        "handler created",
        "GET",
    ]
    assert (handler.status.code, request.status.code, the_pass.parent_span_id) == (2, 0, b"")
    assert "PATCH" in [it.name for it in spans if it.parent_span_id == the_pass.span_id]


def test_a_provider_of_the_users_own_is_used_and_a_busy_loop_is_not_blocked(lab):
    lab.run("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
        class Noting(SpanProcessor):
            def on_end(self, span): note("span", name=span.name, is_root=span.parent is None)
        @on.startup()
        def configure(settings):
            settings.execution.blocking_warning = 0.6
            trace.set_tracer_provider(provider := TracerProvider())
            provider.add_span_processor(Noting())
        @on.timer(*WIDGETS, interval=0.001)
        async def busy(): time.sleep(0.02)
    """)
    lab.create()
    assert lab.wait_notes("span", 60, name="handler busy")[-1]["is_root"]
    assert "blocked" not in lab.operator.log
