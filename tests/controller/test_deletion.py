"""When the finalizer comes and goes."""

import asyncio

import pytest
from support.bench import FINALIZER

import trimtab

OTHER = "other.example/hold"


def test_the_finalizer_comes_before_any_handler_and_goes_after_the_last(bench):
    seen = []

    @bench.on.create()
    async def make():
        seen.append(bench.finalizers)

    @bench.on.delete()
    async def destroy(retry):
        if not retry:
            raise trimtab.TemporaryError("in use", delay=10)

    bench.create()
    bench.mark_deleted()
    bench.advance(9)
    assert seen == [[FINALIZER]]
    assert bench.finalizers == [FINALIZER]
    bench.run_out()
    assert bench.finalizers == []


def test_each_deletion_handler_succeeds_once_however_often_the_operator_restarts(bench):
    calls = []
    bench.on.delete(id="quick")(lambda: calls.append("quick"))

    @bench.on.delete()
    def slow():
        if bench.now < 100:
            raise trimtab.TemporaryError("wait", delay=10)
        calls.append("slow")

    bench.create({"finalizers": [OTHER]})
    bench.mark_deleted()
    bench.advance(15)
    bench.crash_and_restart()
    assert bench.finalizers == [OTHER, FINALIZER]
    bench.run_out()
    assert bench.finalizers == [OTHER]
    bench.crash_and_restart()
    bench.run_out()
    assert calls == ["quick", "slow"]


def test_a_deletion_cuts_a_retry_delay_short_and_no_other_handler_holds_it(bench):
    calls = []

    @bench.on.create()
    @bench.on.delete()
    def both(reason, retry):
        calls.append((reason, retry))
        if reason == "create":
            raise trimtab.TemporaryError("wait", delay=3600)

    @bench.on.field(field="spec.n")
    def field():
        raise ValueError("always")

    bench.create(n=1)
    assert len(bench.unfinished) == 2
    bench.mark_deleted()
    assert bench.finalizers == []
    bench.run_out()
    assert calls == [("create", 0), ("delete", 0)]


def test_a_failed_deletion_handler_holds_the_object_and_says_how_to_go_on(bench, caplog):
    @bench.on.delete()
    def deleted(labels):
        if "fixed" not in labels:
            raise trimtab.PermanentError("in use")

    bench.create()
    bench.mark_deleted()
    bench.run_out()
    assert bench.finalizers == [FINALIZER]
    assert "It is not deleted, because 'deleted' has failed. Edit or annotate it" in caplog.text
    bench.label(fixed="yes")
    assert bench.finalizers == []


def test_an_optional_handler_adds_no_finalizer(bench):
    bench.on.create(id="created")(lambda: "made")
    bench.on.delete(id="deleted", optional=True)(lambda: None)
    bench.create()
    bench.run_out()
    assert (bench.status, bench.finalizers) == ({"created": "made"}, [])


@pytest.mark.parametrize("role", ["create", "daemon", "timer"])
def test_a_result_that_cannot_be_written_does_not_hold_a_deletion(bench, caplog, role):
    async def once():
        return 1

    getattr(bench.on, role)()(once)
    if role == "create":
        bench.on.delete(id="deleted")(lambda: None)
    bench.writer.fails = lambda write: write.is_status
    bench.create()
    bench.advance(10)
    assert bench.finalizers == [FINALIZER]
    assert "will try again" in caplog.text
    bench.mark_deleted()
    bench.advance(1)
    assert bench.finalizers == []


def test_a_release_that_must_be_repeated_does_not_repeat_the_handler(bench):
    calls = []
    bench.on.delete(id="deleted")(lambda: calls.append(bench.now))
    bench.create()
    bench.writer.fails = lambda write: write.at < 3
    bench.mark_deleted()
    bench.run_out()
    assert (calls, bench.finalizers) == ([0], [])


def test_a_deletion_waits_for_a_running_tick(bench):
    calls = []

    @bench.on.timer(interval=1)
    async def tick():
        calls.append(bench.now)
        await asyncio.sleep(100)

    bench.create()
    bench.mark_deleted()
    bench.run_out()
    assert (calls, bench.writes[-1].at, bench.finalizers) == ([0], 100, [])
