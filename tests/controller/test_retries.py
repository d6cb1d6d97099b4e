import asyncio
from pathlib import Path

import pytest

import trimtab


def test_a_handler_is_retried_after_its_delay_until_it_succeeds(bench):
    calls = []

    @bench.on.create()
    async def make(retry):
        calls.append((bench.now, retry))
        if retry < 2:
            raise trimtab.TemporaryError("not yet", delay=10)
        return "made"

    bench.create()
    bench.run_out()
    assert calls == [(0, 0), (10, 1), (20, 2)]
    assert bench.status == {"make": "made"}


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ({"retries": 3}, [0, 60, 120]),
        ({"retries": 3, "backoff": 5}, [0, 5, 10]),
        ({"timeout": 20, "backoff": 7}, [0, 7, 14]),
        ({"errors": trimtab.ErrorsMode.PERMANENT}, [0]),
    ],
)
def test_errors_are_retried_within_the_handlers_limits(bench, options, times):
    calls = []

    @bench.on.create(**options)
    async def make():
        calls.append(bench.now)
        raise ValueError("broken")

    bench.create()
    bench.run_out()
    assert calls == times
    assert bench.unfinished["make"]["progress"] == "failed"
    assert bench.poster.reasons == ["HandlerRetrying"] * (len(times) - 1) + ["HandlerFailed"]


def test_a_delay_of_zero_does_not_spin(bench):
    calls = []

    @bench.on.create(retries=3)
    async def make():
        calls.append(bench.now)
        raise trimtab.TemporaryError("again", delay=0)

    bench.create()
    bench.run_out()
    assert calls == [0, 0.05, 0.1]


def test_a_restart_keeps_the_count_the_start_and_the_delay(bench):
    calls, starts = [], set()

    @bench.on.create(retries=2, backoff=30)
    async def make(retry, runtime, started):
        calls.append((bench.now, retry, round(runtime.total_seconds())))
        starts.add(started)
        raise ValueError("broken")

    bench.create()
    bench.advance(10)
    bench.crash_and_restart()
    bench.run_out()
    assert calls == [(0, 0, 0), (30, 1, 30)]
    assert len(starts) == 1


def test_after_a_permanent_failure_only_an_edit_runs_it_again_with_the_same_old(bench):
    calls = []

    @bench.on.update(field="spec.size")
    async def resize(old, new):
        calls.append((old, new))
        if new == 2:
            raise trimtab.PermanentError("no such size")

    bench.create(size=1)
    bench.edit(size=2)
    bench.crash_and_restart()
    bench.run_out()
    assert calls == [(1, 2)]
    bench.edit(size=3)
    bench.run_out()
    assert calls == [(1, 2), (1, 3)]


def test_after_its_permanent_failure_an_edit_runs_a_creation_again_as_a_creation(bench):
    calls = []

    @bench.on.create()
    @bench.on.update()
    def handle(reason, old, spec, retry):
        calls.append((reason, old, spec["n"], retry))
        if spec["n"] < 0:
            raise trimtab.PermanentError("negative")

    bench.create(n=-1)
    bench.crash_and_restart()
    bench.run_out()
    bench.edit(n=1)
    bench.run_out()
    assert calls == [("create", None, -1, 0), ("create", None, 1, 0)]
    assert bench.unfinished == {}


@pytest.mark.parametrize(
    "edit",
    [
        lambda patch, key, value: patch.spec.update({key: value}),
        lambda patch, key, value: patch.metadata.annotations.update({key: value}),
        lambda patch, key, value: patch.fns.append(lambda body: body["spec"].update({key: value})),
    ],
)
def test_what_failed_handlers_patch_does_not_start_them_again(bench, edit):
    calls = []
    for name in "ab":

        @bench.on.create(id=name, param=name)
        def make(patch, param):
            calls.append(param)
            edit(patch, param, str(min(len(calls), 9)))
            raise trimtab.PermanentError("no")

    bench.create()
    bench.run_out()
    assert calls == ["a", "b"]
    written = bench.body["spec"] | bench.body["metadata"]["annotations"]
    assert (written["a"], written["b"]) == ("1", "2")
    bench.edit(n=1)
    bench.run_out()
    assert calls == ["a", "b", "a", "b"]


def test_an_ignored_error_counts_as_done(bench):
    calls = []

    @bench.on.create(errors=trimtab.ErrorsMode.IGNORED)
    def make():
        calls.append(bench.now)
        raise ValueError("broken")

    bench.create()
    bench.run_out()
    assert (calls, bench.unfinished) == ([0], {})


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError])
def test_an_exit_or_a_cancellation_that_a_handler_lets_out_is_only_its_failure(bench, error):
    calls = []

    @bench.on.create(retries=1)
    async def make():
        calls.append(bench.now)
        raise error

    bench.create()
    bench.run_out()
    assert (calls, bench.unfinished["make"]["progress"]) == ([0], "failed")


def test_the_log_says_which_limit_is_used_up_and_shows_only_the_handlers_frames(bench, caplog):
    @bench.on.create(retries=3)
    async def make():
        raise ValueError("boom")

    bench.create()
    bench.run_out()
    assert "ValueError: boom (retries=3 are used up)" in caplog.text
    assert 'raise ValueError("boom")' in caplog.text
    assert str(Path(trimtab.__file__).parent) not in caplog.text
