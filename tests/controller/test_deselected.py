"""Unfinished work is not done just because a filter has stopped matching."""

import pytest

import trimtab

PHASES = {"failed": "Failed", "retrying": "Progressing", "unready": "Progressing"}


def is_on(sort):
    return lambda spec: spec["sort"] == sort and spec["on"]


@pytest.fixture
def calls(bench):
    """Declares a handler of each sort, which ends as `spec.outcome` says."""
    on, calls, bench.has_standard_status = bench.on, [], True

    def work(spec, report):
        calls.append(bench.now)
        if spec["outcome"] == "failed":
            raise trimtab.PermanentError("no")
        if spec["outcome"] == "retrying":
            raise trimtab.TemporaryError("not yet", delay=3)
        report(ready=spec["outcome"] != "unready")

    on.reconcile(id="reconciler", when=is_on("reconciler"))(work)
    on.reconcile(id="by_field", field="spec.field", value="on")(work)
    on.create(id="creation", when=is_on("creation"))(work)
    on.timer(id="timer", interval=600, when=is_on("timer"))(work)
    on.item(id="each", field="spec.items", labels={"items": "on"})(work)
    on.item(id="item", field="spec.items", when=is_on("item"))(work)
    on.reconcile(id="old_tier", labels={"tier": "old"})(work)
    on.reconcile(id="new_tier", labels={"tier": "new"})(lambda: None)
    on.reconcile(id="successor", when=lambda spec: spec["sort"] == "successor")(lambda: None)

    @on.reconcile(labels={"second": "yes"})
    def second(spec):
        if spec.get("broken"):
            raise trimtab.PermanentError("broken")

    @on.update(labels={"shared": "yes"})
    @on.create(labels={"shared": "yes"})
    def bystander():
        pass

    return calls


def phase(bench):
    """Once what is due has been written. It is None unless it is about the newest generation."""
    bench.advance(10)
    is_current = bench.status["observedGeneration"] == bench.body["metadata"]["generation"]
    return bench.status["phase"] if is_current else None


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(
    ("sort", "outcome"),
    [
        *(("reconciler", it) for it in PHASES),
        ("field", "failed"),
        ("creation", "failed"),
        ("creation", "retrying"),
        ("items", "failed"),
        ("item", "failed"),
        ("timer", "failed"),
    ],
)
def test_it_stays_unready_until_its_handler_selects_it_again(
    bench, calls, sort, outcome, is_shared, is_down
):
    def switch(feed, word, **spec):
        labels = {"shared": "yes" if is_shared else "no", "items": word if sort == "items" else ""}
        feed({"labels": labels}, on=word == "on", field=word if sort == "field" else "", **spec)

    switch(bench.create, "on", sort=sort, outcome=outcome, items=["a"])
    assert phase(bench) == PHASES[outcome]
    before = bench.status
    with bench.crashed(is_down):
        switch(bench.edit, "off")
    bench.run_out()
    writes = len(bench.writes)
    bench.crash_and_restart()
    bench.run_out()
    assert len(bench.writes) == writes
    assert not any(it["ready"] for it in bench.statuses)
    if is_shared:
        assert phase(bench) == PHASES[outcome]
    else:
        assert bench.status == before

    calls.clear()
    switch(bench.edit, "on", outcome="fine")
    assert phase(bench) in ("Complete", "Reconciling")
    assert calls


@pytest.mark.parametrize("is_down", [False, True])
def test_another_reconciler_takes_over_after_an_edit(bench, calls, is_down):
    bench.create(sort="reconciler", outcome="failed", on=True)
    assert phase(bench) == "Failed"
    with bench.crashed(is_down):
        bench.edit(sort="successor")
    assert phase(bench) == "Reconciling"


def test_another_reconciler_takes_over_after_a_new_label(bench, calls):
    bench.create({"labels": {"tier": "old"}}, sort="reconciler", outcome="failed", on=False)
    assert phase(bench) == "Failed"
    with bench.crashed():
        bench.label(tier="new")
    assert phase(bench) == "Reconciling"


def test_a_graver_failure_that_has_the_message_at_a_restart_does_not_hide_it(bench, calls):
    bench.create({"labels": {"second": "yes"}}, sort="reconciler", outcome="retrying", on=True)
    assert phase(bench) == "Progressing"
    bench.edit(on=False, broken=True)
    assert phase(bench) == "Failed"
    with bench.crashed():
        bench.edit(broken=False)
    assert phase(bench) == "Progressing"


@pytest.mark.parametrize(("shared", "generation"), [("yes", 2), ("no", 1)])
def test_finished_work_stays_finished(bench, calls, shared, generation):
    bench.create({"labels": {"shared": shared}}, sort="reconciler", outcome="fine", on=True)
    assert phase(bench) == "Reconciling"
    bench.edit(on=False)
    bench.run_out()
    assert (bench.status["observedGeneration"], bench.status["ready"]) == (generation, True)
    assert phase(bench) == ("Complete" if shared == "yes" else None)
