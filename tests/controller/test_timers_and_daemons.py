import asyncio
import contextlib

import pytest
from support.bench import FINALIZER

import trimtab


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ({"interval": 10}, [0, 13, 26]),
        ({"interval": 10, "sharp": True}, [0, 10, 20, 30]),
        ({"interval": 2, "sharp": True, "initial_delay": 25}, [25, 29, 33]),
        ({"interval": 10, "initial_delay": 5}, [5, 18, 31]),
    ],
)
def test_a_timer_that_takes_three_seconds_ticks_as_declared(bench, options, times):
    calls = []

    @bench.on.timer(**options)
    async def tick():
        calls.append(bench.now)
        await asyncio.sleep(3)

    bench.create()
    bench.advance(35)
    assert calls == times


def test_an_idle_timer_ticks_once_after_each_quiet_spell(bench):
    calls = []

    @bench.on.timer(idle=10)
    async def tick():
        calls.append(bench.now)

    bench.create(size=1)
    bench.advance(6)
    bench.edit(size=2)
    bench.advance(94)
    bench.edit(size=3)
    bench.run_out()
    assert calls == [16, 110]


def test_an_edit_holds_back_a_timer_with_both_an_interval_and_idle(bench):
    calls = []

    @bench.on.timer(interval=4, idle=10)
    async def tick():
        calls.append(bench.now)

    bench.create(size=1)
    bench.advance(15)
    bench.edit(size=2)
    bench.advance(15)
    assert calls == [10, 14, 25, 29]


def test_a_timer_retries_sooner_writes_an_unchanged_result_once_and_ends_with_its_object(bench):
    calls = []

    @bench.on.timer(interval=10)
    async def tick():
        calls.append(bench.now)
        if len(calls) == 1:
            raise trimtab.TemporaryError("not yet", delay=2)
        return "same"

    bench.create()
    bench.advance(25)
    bench.mark_deleted()
    bench.run_out()
    assert calls == [0, 2, 12, 22]
    assert [it.at for it in bench.writer.accepted if it.is_status] == [2]
    assert bench.finalizers == []


def test_a_timer_sees_edits_and_stores_no_state(bench):
    @bench.on.timer(interval=10)
    def tick(spec):
        return spec["n"]

    bench.create(n=1)
    bench.advance(45)
    bench.edit(n=2)
    bench.advance(45)
    assert bench.statuses == [{"tick": 1}, {"tick": 2}]
    assert (bench.finalizers, len(bench.writes)) == ([FINALIZER], 3)
    assert "annotations" not in bench.body["metadata"]


def test_a_timer_goes_on_after_a_failure_and_follows_its_filters(bench):
    calls = []

    @bench.on.timer(interval=10, retries=2, backoff=1, labels={"on": "yes"})
    def tick(retry):
        calls.append((bench.now, retry))
        raise ValueError("always")

    bench.create({"labels": {"on": "yes"}})
    bench.advance(15)
    bench.label(on=None)
    bench.run_out()
    assert (calls, bench.finalizers) == ([(0, 0), (1, 1), (11, 0), (12, 1)], [])
    bench.label(on="yes")
    assert len(calls) == 5


def test_a_timer_with_no_interval_ticks_once_after_the_delay_that_its_function_gives(bench):
    calls = []

    @bench.on.timer(initial_delay=lambda spec: spec["delay"])
    def once():
        calls.append(bench.now)

    bench.create(delay=7)
    bench.run_out()
    bench.edit(n=1)
    bench.run_out()
    assert calls == [7]


def test_a_deletion_waits_for_a_daemon_that_is_winding_down(bench):
    @bench.on.daemon()
    async def serve(stopped):
        await stopped.wait()
        await asyncio.sleep(100)

    bench.create()
    bench.mark_deleted()
    bench.advance(99)
    assert bench.finalizers == [FINALIZER]
    bench.run_out()
    assert bench.finalizers == []


def test_a_stubborn_daemon_is_told_then_cancelled_then_abandoned(bench):
    stages = []

    @bench.on.daemon(cancellation_backoff=5, cancellation_timeout=20)
    async def serve(stopped):
        await stopped.wait()
        stages.append((bench.now, "told"))
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(1000)
        stages.append((bench.now, "cancelled"))
        await asyncio.sleep(1000)

    bench.create()
    bench.mark_deleted()
    bench.run_out()
    assert stages == [(0, "told"), (5, "cancelled")]
    assert (bench.writer.accepted[-1].at, bench.finalizers) == (25, [])


def test_a_daemon_that_raises_is_restarted_and_one_that_returns_is_not(bench):
    calls = []

    @bench.on.daemon(backoff=7)
    async def serve(retry):
        calls.append(bench.now)
        if not retry:
            raise ValueError("broken")
        return "bye"

    bench.create(size=1)
    bench.run_out()
    bench.edit(size=2)
    bench.run_out()
    assert calls == [0, 7]
    assert (bench.status, bench.finalizers) == ({"serve": "bye"}, [])


def test_a_daemon_stops_while_its_shard_is_away_and_starts_when_it_is_back(bench):
    calls = []

    @bench.on.daemon()
    async def serve(stopped):
        calls.append("started")
        await stopped.wait()
        calls.append("stopped")

    bench.create()
    bench.assign(False)
    bench.run_out()
    assert calls == ["started", "stopped"]
    bench.assign(True)
    bench.run_out()
    assert calls == ["started", "stopped", "started"]
