"""Daemons in threads, refused patches, and how the operator starts, stops and logs."""

import asyncio
import json
import os
import signal
import time

from support.probe import WIDGETS, note, opened
from support.relay import refusal

import trimtab
from trimtab import on


def test_a_deletion_waits_for_a_running_tick_and_for_daemons_to_stop(lab):
    def handlers():
        @on.timer(*WIDGETS, interval=0.1)
        async def tick():
            note("started")
            await opened("go")

        @on.daemon(*WIDGETS)
        def threaded(stopped):
            note("started")
            while not stopped.wait(3600):
                pass
            note("stopped")

        @on.daemon(*WIDGETS)
        async def awaiting(stopped, spec):
            note("started")
            await stopped.wait()
            note("stopped", n=spec["n"])

        @on.daemon(*WIDGETS, cancellation_backoff=0.1, cancellation_timeout=30)
        async def deaf():
            note("started")
            try:
                await asyncio.sleep(3600)
            finally:
                note("stopped")

        @on.daemon(*WIDGETS, cancellation_timeout=0.1)
        def stuck():
            note("started")
            time.sleep(3600)

    lab.run(handlers)
    widget = lab.create({"n": 1})
    lab.wait_notes("started", 5)
    lab.cluster.delete(lab.edit(widget, n=2))
    lab.wait_notes("stopped", 3)
    lab.wait_log("Daemon 'stuck' did not stop in time")
    lab.wait_idle()
    assert lab.cluster.get(widget)
    lab.open("go")
    lab.cluster.wait_gone(widget)
    assert (len(lab.notes("started")), len(lab.notes(n=2))) == (5, 1)


def test_a_daemon_that_stops_during_a_write_does_not_strand_the_finalizer(lab):
    def handlers():
        @on.daemon(*WIDGETS)
        async def lingering():
            note("started")
            await opened("go")

        on.delete(*WIDGETS, id="deleted")(lambda: note("delete"))

    lab.run(handlers)
    widget = lab.create()
    lab.wait_notes()

    async def delay(seen):
        if seen.method == "PATCH":
            lab.open("go")
            await asyncio.to_thread(lab.wait_log, "Daemon 'lingering' succeeded")

    lab.relay.rule = delay
    lab.cluster.delete(widget)
    lab.cluster.wait_gone(widget)
    assert len(lab.notes("delete")) == 1


def test_timers_and_daemons_outlive_refused_patches(lab):
    code = 422
    lab.relay.rule = lambda seen: refusal(code) if code and seen.path.endswith("/status") else None

    def handlers():
        @on.timer(*WIDGETS, interval=0.1)
        def tick():
            return "landed"

        @on.daemon(*WIDGETS)
        def daemon(patch):
            patch.status["daemon"] = "landed"
            raise trimtab.TemporaryError("again", delay=0.1)

    lab.run(handlers)
    widget = lab.create()
    for name in ("Timer 'tick'", "Daemon 'daemon'"):
        lab.wait_log(f"{name} failed: the server refused what it wrote")
    code = 500
    for name in ("Timer 'tick'", "Daemon 'daemon'"):
        lab.wait_log(f"Can't write for {name}")
    code = None
    lab.cluster.wait_for(widget, status={"tick": "landed", "daemon": "landed"})


def test_sigterm_lets_a_running_handler_finish_and_starts_no_other(lab):
    def handlers():
        @on.startup()
        def start(retry):
            if not retry:
                raise trimtab.TemporaryError("not yet", delay=0.05)
            note("startup")

        @on.create(*WIDGETS)
        async def first():
            note("first")
            await opened("go")
            return 1

        @on.create(*WIDGETS)
        def second():
            note("second")
            return 2

        @on.cleanup()
        async def clean(client):
            note("cleanup", widgets=len(await client.list(WIDGETS, all_namespaces=True)) > 0)

    lab.run(handlers)
    widget = lab.create()
    lab.wait_notes("first")
    os.kill(lab.operator.pid, signal.SIGTERM)
    lab.wait_log("Stopping.")
    lab.open("go")
    lab.cluster.wait_until(lambda: lab.operator.exit_code == 0)
    assert lab.cluster.get(widget)["status"] == {"first": 1}
    lab.start_again()
    lab.cluster.wait_for(widget, status={"first": 1, "second": 2})
    assert [it["call"] for it in lab.notes()] == [
        "startup",
        "first",
        "cleanup",
        "startup",
        "second",
    ]


def test_by_default_it_exits_within_a_pods_grace_period_and_names_what_was_stuck(lab):
    """F27. The limits are read at the start and then shortened, so as not to wait them out."""

    def handlers():
        @on.startup()
        def configure(settings):
            note("limits", seconds=settings.process.grace_period + settings.process.cleanup_timeout)
            settings.process.grace_period = 0.1

        @on.daemon(*WIDGETS)
        def deaf():
            note("stuck")
            time.sleep(3600)

        @on.create(*WIDGETS)
        async def slow():
            note("stuck")
            await asyncio.to_thread(time.sleep, 3600)

    lab.run(handlers)
    lab.create()
    lab.wait_notes("stuck", 2)
    assert lab.notes("limits")[0]["seconds"] <= 25
    assert lab.operator.stop() == 0
    assert "Gave up waiting for Daemon 'deaf' of Widget" in lab.operator.log
    assert f"Gave up waiting for Widget {lab.cluster.namespace}/w" in lab.operator.log


def test_a_stuck_thread_does_not_keep_a_cleanup_handler_from_running(lab):
    def handlers():
        @on.startup()
        def configure(settings):
            settings.process.grace_period = 0.1

        on.create(*WIDGETS)(lambda: note("stuck") or time.sleep(3600))
        on.cleanup()(lambda: note("cleanup"))

    lab.run(handlers)
    lab.create()
    lab.wait_notes()
    assert lab.operator.stop() == 0
    assert lab.notes("cleanup")


def test_a_handler_that_blocks_the_loop_cannot_block_the_exit(lab):
    def handlers():
        @on.startup()
        def configure(settings):
            settings.process.grace_period = settings.process.cleanup_timeout = 0.1

        @on.create(*WIDGETS)
        async def blocking():
            note("stuck")
            time.sleep(3600)

    lab.run(handlers)
    lab.create()
    lab.wait_notes()
    assert lab.operator.stop() == 1


def test_a_failed_startup_handler_ends_the_operator_before_it_watches(lab):
    def handlers():
        @on.startup()
        def configure(settings):
            settings.watching.server_timeuot = 5

        on.create(*WIDGETS)(lambda: None)

    operator = lab.run(
        handlers,
        wait=False,
    )
    lab.cluster.wait_until(lambda: operator.exit_code == 1)
    assert "Did you mean server_timeout?" in operator.log
    assert "Traceback" not in operator.log
    assert lab.relay.requests == []


def test_json_logs_carry_the_object_and_text_logs_stay_text(lab):
    def handlers():
        @on.create(*WIDGETS)
        def created(logger, spec):
            logger.info("got %s", spec["text"], extra={"custom": {1, 2}})
            raise ValueError("boom")

    widget = lab.create({"text": "100%\n[forged] \x1b[31m"})
    lab.run(handlers, "--log-format", "json", "--name", "one")
    lab.wait_log("Traceback")
    records = [json.loads(line) for line in lab.operator.log.splitlines()]
    said, failed = (it for it in records if "object" in it)
    assert (said["message"], said["severity"], said["custom"]) == (
        "got 100%\n[forged] \x1b[31m",
        "info",
        [1, 2],
    )
    assert said["object"] == {
        "apiVersion": "test.example/v1",
        "kind": "Widget",
        "name": "w",
        "uid": widget["metadata"]["uid"],
        "namespace": lab.cluster.namespace,
    }
    assert failed["exc_info"].endswith("ValueError: boom")
    lab.run(handlers, "--log-format", "plain", "--name", "two")
    lab.wait_log(f"\n[{lab.cluster.namespace}/w] got 100%\n    [forged] \\x1b[31m\n")


def test_events_are_posted_counted_and_limited(lab):
    def handlers():
        @on.create(*WIDGETS)
        def created(body, name):
            if name == "noisy":
                for n in range(500):
                    trimtab.info(body, reason="Noise", message=str(n))
                return
            trimtab.warn(body, reason="Long", message="é" * 5000)
            raise trimtab.TemporaryError("no database", delay=0.1)

    lab.run(handlers)
    noisy, failing = lab.create(name="noisy"), lab.create(name="failing")

    def counted():
        events = {it["reason"]: it for it in lab.events(failing)}
        return events if events.get("HandlerRetrying", {}).get("count", 0) >= 3 else None

    events = lab.cluster.wait_until(counted)
    assert (
        events["HandlerRetrying"]["message"]
        == "Handler 'created' will run again in 0.1 s: no database"
    )
    assert len(events["Long"]["message"].encode()) <= 1024
    assert len(lab.events(failing)) == 2
    lab.operator.stop()
    assert len(lab.events(noisy)) == 25
