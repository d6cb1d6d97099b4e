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
    calls = []

    @bench.on.create(retries=2, backoff=30)
    async def make(retry, runtime):
        calls.append((bench.now, retry, round(runtime.total_seconds())))
        raise ValueError("broken")

    bench.create()
    bench.advance(10)
    bench.crash_and_restart()
    bench.run_out()
    assert calls == [(0, 0, 0), (30, 1, 30)]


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


def test_what_a_failed_handler_patches_does_not_start_it_again(bench):
    calls = []

    @bench.on.create()
    async def make(patch):
        calls.append(bench.now)
        patch.spec["tries"] = min(len(calls), 5)
        raise trimtab.PermanentError("no")

    bench.create()
    bench.run_out()
    assert calls == [0]
    assert bench.reads.body["spec"] == {"tries": 1}
