"""What handlers, timers and daemons report, as it shows in the standard status."""

import asyncio

import pytest

import trimtab
from trimtab.kube.standard_status import conditions_of


@pytest.fixture(autouse=True)
def _standard_status(bench):
    bench.has_standard_status = True


def shown(bench, *names):
    return [tuple(it.get(name) for name in names) for it in bench.statuses]


def test_an_edit_is_never_ready_before_its_handlers_have_succeeded(bench):
    @bench.on.create()
    @bench.on.update()
    async def provision(spec, report):
        if spec["mode"] == "fail":
            raise trimtab.PermanentError("no such engine")
        await asyncio.sleep(30 if spec["mode"] == "slow" else 0)
        report(version=spec["version"])

    bench.create(mode="ok", version="1")
    bench.edit(mode="slow", version="2")
    bench.advance(10)
    bench.crash_and_restart()
    bench.run_out()
    bench.edit(mode="fail", version="3")
    assert bench.status["message"] == "no such engine"
    assert conditions_of(bench.status)["Stalled"]["message"].endswith(": no such engine")
    bench.edit(mode="ok")
    bench.run_out()
    assert shown(bench, "observedGeneration", "ready", "phase", "version") == [
        (1, True, "Complete", "1"),
        (2, False, "Progressing", "1"),
        (2, True, "Complete", "2"),
        (3, False, "Failed", "2"),
        (4, True, "Complete", "3"),
    ]


def test_a_change_costs_two_writes_and_an_idle_edit_still_advances(bench):
    @bench.on.create(status_prefix=False)
    @bench.on.update(field="spec.mode", status_prefix=False)
    def provision(spec, report):
        report(f"mode {spec['mode']}")
        return {"size": spec["size"]}

    writes = []
    bench.create(mode="ok", size=1)
    for edit in ({}, {"mode": "fine", "size": 2}, {"size": 3}):
        bench.edit(**edit)
        bench.run_out()
        writes.append(len(bench.writes))
    assert writes == [2, 4, 5]
    assert shown(bench, "observedGeneration", "size") == [(1, 1), (2, 2), (3, 2)]
    times = {it["lastTransitionTime"] for status in bench.statuses for it in status["conditions"]}
    assert len(times) == 1


def test_a_thousand_reports_make_a_write_a_second_and_the_last_wins(bench):
    @bench.on.create()
    async def provision(report):
        for step in range(1000):
            report(f"step {step}")
            await asyncio.sleep(0.0015)
        await asyncio.sleep(30)

    bench.create()
    bench.advance(20)
    assert (len(bench.statuses), bench.status["message"]) == (2, "step 999")


def test_a_timer_holds_and_releases_readiness_and_a_restart_writes_nothing(bench):
    @bench.on.timer(interval=10)
    async def probe(report):
        report("up" if bench.now > 25 else "down", ready=bench.now > 25)

    bench.create()
    bench.advance(45)
    writes = len(bench.writes)
    bench.crash_and_restart()
    bench.advance(300)
    assert len(bench.writes) == writes
    *before, last = shown(bench, "ready", "message")
    assert (before[-1], last) == ((False, "down"), (True, "up"))
    assert not any(is_ready for is_ready, _ in before)


def test_a_timers_word_does_not_hold_for_a_generation_that_it_has_not_seen(bench):
    @bench.on.timer(interval=600)
    def probe(spec, report):
        report(f"size {spec['size']}", ready=spec["size"] != 2)

    bench.create(size=1)
    for size, phase in ((2, "Progressing"), (3, "Reconciling")):
        bench.advance(5)
        bench.edit(size=size)
        bench.advance(5)
        assert shown(bench, "phase", "message")[-1] == (phase, f"size {size}")
    assert [it["observedGeneration"] for it in bench.statuses if it["ready"]] == [1, 3]


def test_a_daemon_that_fails_slowly_is_never_ready(bench):
    @bench.on.daemon()
    async def follow(report):
        await asyncio.sleep(1.4)
        raise trimtab.TemporaryError("no answer", delay=0)

    bench.create()
    bench.advance(60)
    assert [phase for _, phase in bench.phases] == ["Progressing"]
    assert bench.status["message"] == "no answer"


def test_two_daemons_that_end_in_the_same_moment_both_show(bench):
    for name in "ab":

        @bench.on.daemon(id=name)
        async def fails():
            await asyncio.sleep(30)
            raise trimtab.PermanentError("no")

    bench.create()
    bench.run_out()
    assert bench.phases == [(0, "Reconciling"), (30, "Failed")]


def test_losing_and_regaining_a_label_does_not_make_a_failed_object_ready(bench):
    @bench.on.create(labels={"on": "yes"})
    def provision():
        raise trimtab.PermanentError("no")

    bench.create({"labels": {"on": "yes"}})
    for value in (None, "yes"):
        bench.label(on=value)
        bench.run_out()
    assert bench.phases == [(0, "Failed")]


def test_an_object_that_no_handler_selects_is_left_to_others(bench):
    bench.on.create(id="provision", when=lambda name: name == "ours")(lambda: None)
    bench.create()
    bench.run_out()
    assert bench.writes == []


def test_a_failure_that_counts_as_done_still_shows_after_a_siblings_retry(bench):
    bench.settings.execution.rerun_failed = False

    @bench.on.create()
    def fails():
        raise trimtab.PermanentError("no")

    @bench.on.create()
    def retries(retry):
        if not retry:
            raise trimtab.TemporaryError("later", delay=10)
        return "done"

    bench.create()
    bench.run_out()
    assert (bench.status["retries"], bench.phases) == ("done", [(0, "Failed")])


@pytest.mark.parametrize("role", ["update", "timer"])
def test_ready_waits_for_a_result_through_a_long_outage(bench, role):
    async def result(spec, report):
        report(ready=True)
        return spec["n"]

    if role == "timer":
        bench.on.timer(interval=600)(result)
    else:
        bench.on.create()(bench.on.update()(result))
    bench.create(n=1)
    bench.advance(5)
    bench.writer.fails = lambda write: write.body["status"]["result"] == 2 and write.at < 14
    bench.edit(n=2)
    bench.advance(60)
    ready = {(it["observedGeneration"], it["result"]) for it in bench.statuses if it["ready"]}
    assert ready == {(1, 1), (2, 2)}
