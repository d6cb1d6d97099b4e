import asyncio

import pytest

import trimtab


@pytest.fixture(autouse=True)
def _standard_status(bench):
    bench.has_standard_status = True


@pytest.mark.parametrize(
    ("seconds", "phases"),
    [(0.5, [(0.5, "Complete")]), (5, [(1, "Progressing"), (5, "Complete")])],
)
def test_work_shows_only_once_it_has_taken_a_second(bench, seconds, phases):
    @bench.on.create()
    async def make():
        await asyncio.sleep(seconds)

    bench.create()
    bench.run_out()
    assert bench.phases == phases


@pytest.mark.parametrize(
    ("error", "phases"),
    [
        (trimtab.TemporaryError("later", delay=10), [(0, "Progressing"), (10, "Complete")]),
        (trimtab.Pending("later", delay=10), [(0, "Pending"), (10, "Complete")]),
        (trimtab.PermanentError("never"), [(0, "Failed")]),
    ],
)
def test_the_phase_says_what_a_handler_raised(bench, error, phases):
    @bench.on.create()
    async def make(retry):
        if not retry:
            raise error

    bench.create()
    bench.run_out()
    assert bench.phases == phases


def test_an_object_whose_patch_is_refused_is_never_ready(bench):
    @bench.on.create()
    async def make(patch):
        patch.metadata.labels["bad"] = "yes"
        return "made"

    bench.writer.refuses = lambda write: "labels" in write.body["metadata"]
    bench.create()
    bench.run_out()
    assert bench.phases == [(0, "Progressing"), (0, "Failed")]


def test_readiness_waits_for_a_timer_that_reports(bench):
    @bench.on.timer(interval=10)
    async def probe(report):
        report(ready=bench.now >= 20)

    bench.create()
    bench.advance(60)
    assert bench.phases == [(0, "Progressing"), (20, "Reconciling")]


def test_slow_routine_runs_of_a_reconciler_do_not_make_it_flap(bench):
    @bench.on.reconcile(interval=10)
    async def keep():
        await asyncio.sleep(5)
        return {"at": bench.now}

    bench.create()
    bench.advance(60)
    assert bench.phases == [(1, "Progressing"), (5, "Reconciling")]


def test_a_slow_deletion_shows_as_terminating(bench):
    @bench.on.delete()
    async def destroy():
        await asyncio.sleep(5)

    bench.create()
    bench.mark_deleted()
    bench.run_out()
    assert bench.phases == [(0, "Complete"), (1, "Terminating")]
    assert bench.finalizers == []


def test_a_filters_failure_that_counts_as_done_is_not_hidden_by_the_next_handler(bench):
    bench.settings.execution.rerun_failed = False

    @bench.on.update(when=lambda spec, **_: 1 / spec["size"], retries=1)
    async def first():
        pass

    @bench.on.update()
    async def second():
        pass

    bench.create(size=1)
    bench.edit(size=0)
    bench.run_out()
    assert bench.phases == [(0, "Complete"), (0, "Failed")]
