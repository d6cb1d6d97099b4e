"""No version of an object is ready ahead of the work of its generation, whoever writes it."""

import json
import signal
from pathlib import Path

import psutil
import pytest
from support.history import History
from support.lab import GROUP
from support.relay import refusal

OPERATORS = Path(__file__).with_name("operators")


@pytest.fixture
def history(lab):
    with History(lab.cluster, f"widgets.{GROUP}") as history:
        yield history


def create(lab, case, name=None, n=1):
    return lab.create({"n": n}, name or case, labels={"case": case})


def wait_phase(lab, body, *phases):
    def holds(it):
        status = it["status"]
        is_current = status["observedGeneration"] == it["metadata"]["generation"]
        return is_current and status["phase"] in phases

    return lab.cluster.wait_for(body, holds)


def wait_ready(lab, body):
    return wait_phase(lab, body, "Complete", "Reconciling")


def ahead_of(history, body, result):
    """`spec.n` counts along with the generation, and so should the result."""
    return [it for it in history.ready(body) if it.get(result) != it["observedGeneration"]]


def test_f28_a_timers_write_does_not_carry_ready_ahead_of_a_handlers_result(lab, history):
    lab.run(OPERATORS / "racing.py")
    for number in range(5):
        widget = wait_ready(lab, create(lab, "timers", f"w{number}"))
        wait_ready(lab, lab.edit(widget, n=2))
        assert ahead_of(history, widget, "result") == []
        lab.cluster.delete(widget)

    # A handler that lifts a hold, and a timer that gives its word, may still fail afterwards.
    lifted = wait_phase(lab, create(lab, "lifted"), "Progressing")
    wait_ready(lab, lab.edit(lifted, n=2))
    assert {it["lifted"] for it in history.ready(lifted)} == {2}
    assert ahead_of(history, lifted, "lifted") == []
    lab.cluster.delete(lifted)

    awaited = wait_ready(lab, create(lab, "awaited"))
    wait_ready(lab, lab.edit(awaited, n=2))
    assert ahead_of(history, awaited, "awaited") == []


def test_ready_waits_for_each_timers_word_and_for_its_patch(lab, history):
    lab.run(OPERATORS / "racing.py")
    outvoted = wait_phase(lab, create(lab, "outvoted"), "Progressing", "Reconciling")
    patching = wait_ready(lab, create(lab, "patching"))
    chain = wait_ready(lab, create(lab, "chain"))
    assert ahead_of(history, chain, "labelled") == []
    lab.open("thorough")
    lab.cluster.wait_for(outvoted, lambda it: it["status"]["message"] == "not well")
    assert history.ready(outvoted) == []
    for version in history.of(patching):
        if version.get("status", {}).get("ready"):
            assert version["metadata"]["annotations"]["checked"] == "yes"


def test_f29_ready_waits_for_a_result_that_the_server_is_slow_to_take(lab, history):
    lab.run(OPERATORS / "racing.py")
    widgets = {"result": create(lab, "outage"), "awaited": create(lab, "unwritten")}
    for widget in widgets.values():
        wait_ready(lab, widget)
    refused = dict.fromkeys(widgets, 0)

    def refuse_results(seen):
        paths = {it["path"] for it in json.loads(seen.body)} if seen.method == "PATCH" else ()
        for result in widgets:
            if f"/status/{result}" in paths and refused[result] < 4:
                refused[result] += 1
                return refusal(500)
        return None

    lab.relay.rule = refuse_results
    for widget in widgets.values():
        lab.edit(widget, n=2)
    for result, widget in widgets.items():
        wait_ready(lab, widget)
        assert ahead_of(history, widget, result) == []
    assert refused == {"result": 4, "awaited": 4}


def test_a_reconciler_that_is_stopped_before_it_prunes_leaves_the_object_unready(lab, history):
    operator = lab.run(OPERATORS / "racing.py")
    widget = wait_ready(lab, create(lab, "stopped"))
    lab.edit(widget, n=0)
    lab.wait_notes("converging")
    psutil.Process(operator.pid).send_signal(signal.SIGTERM)
    lab.wait_notes("stopping")
    lab.open("stopping")
    lab.cluster.wait_until(lambda: operator.exit_code is not None)
    assert len(lab.cluster.client.list("configmaps", labels="default.trimtab/owner")) == 1
    assert {it["observedGeneration"] for it in history.ready(widget)} == {1}


def test_a_failure_that_counts_as_done_still_shows_after_a_siblings_retry(lab):
    lab.run("""
        trimtab.standard_status(*WIDGETS)

        @on.startup()
        def configure(settings):
            settings.execution.rerun_failed = False

        @on.create(*WIDGETS)
        def fails():
            raise trimtab.PermanentError("no")

        @on.create(*WIDGETS)
        def retries(retry):
            if not retry:
                raise trimtab.TemporaryError("later", delay=0.1)
            return "done"
    """)
    widget = lab.cluster.wait_for(lab.create(), lambda it: it["status"]["retries"])
    assert widget["status"]["phase"] == "Failed"


PHASES = {"failed": "Failed", "retrying": "Progressing", "unready": "Progressing"}
UNFINISHED = [
    *(("reconciler", it) for it in PHASES),
    ("field", "failed"),
    ("creation", "failed"),
    ("creation", "retrying"),
    ("items", "failed"),
    ("item", "failed"),
    ("timer", "failed"),
]


def switch(lab, widget, is_on, **spec):
    """By each of the means that `deselected.py` filters on, in one edit."""
    sort, word = widget["spec"]["sort"], "on" if is_on else "off"
    spec |= {"on": is_on} | ({"field": word} if sort == "field" else {})
    labels = {"items": word} if sort == "items" else {}
    return lab.cluster.patch(widget, {"metadata": {"labels": labels}, "spec": spec})


def unfinished(lab, prefix, **labels):
    widgets = []
    for sort, outcome in UNFINISHED:
        spec = {"sort": sort, "outcome": outcome, "on": True, "items": ["a"]}
        spec |= {"field": "on"} if sort == "field" else {}
        own = labels | ({"items": "on"} if sort == "items" else {})
        widgets.append(lab.create(spec, f"{prefix}-{sort}-{outcome}", labels=own))
    return [wait_phase(lab, it, PHASES[it["spec"]["outcome"]]) for it in widgets]


@pytest.mark.parametrize("is_down", [False, True])
def test_f30_unfinished_work_is_not_done_because_a_filter_stopped_matching(lab, history, is_down):
    lab.run(OPERATORS / "deselected.py")
    alone, shared = unfinished(lab, "alone"), unfinished(lab, "shared", shared="yes")
    if is_down:
        lab.operator.stop()
    for widget in (*alone, *shared):
        switch(lab, widget, False)
    if is_down:
        lab.start_again()
    for widget in shared:
        wait_phase(lab, widget, PHASES[widget["spec"]["outcome"]])
    lab.rest(*alone, *shared)
    writes = len(lab.relay.writes())
    lab.restart()
    lab.rest(*alone, *shared)
    assert len(lab.relay.writes()) == writes
    assert [it["metadata"]["name"] for it in (*alone, *shared) if history.ready(it)] == []
    assert [lab.cluster.get(it)["status"] for it in alone] == [it["status"] for it in alone]

    # The work was not dropped: it is done once the handler selects the object again.
    for widget in (*alone, *shared):
        calls = len(lab.notes(name=widget["metadata"]["name"]))
        wait_ready(lab, switch(lab, widget, True, outcome="fine"))
        assert len(lab.notes(name=widget["metadata"]["name"])) > calls


def test_another_reconciler_takes_over_and_finished_work_stays_finished(lab):
    lab.run(OPERATORS / "deselected.py")
    spec = {"sort": "reconciler", "outcome": "failed", "on": True}
    running, down = (wait_phase(lab, lab.create(spec, it), "Failed") for it in ("a", "b"))
    wait_ready(lab, lab.edit(running, sort="successor"))
    relabelled = lab.create(spec | {"on": False}, "c", labels={"tier": "old"})
    wait_phase(lab, relabelled, "Failed")
    # Here a graver trouble has the status's message when the operator restarts.
    hidden = lab.create(spec | {"outcome": "retrying"}, "d", labels={"second": "yes"})
    wait_phase(lab, hidden, "Progressing")
    wait_phase(lab, lab.edit(hidden, on=False, broken=True), "Failed")
    lab.operator.stop()
    lab.edit(down, sort="successor")
    lab.label(relabelled, tier="new")
    lab.edit(hidden, broken=False)
    lab.start_again()
    wait_ready(lab, down)
    wait_ready(lab, relabelled)
    assert wait_phase(lab, hidden, "Progressing", "Reconciling")["status"]["ready"] is False

    spec["outcome"] = "fine"
    shared = wait_ready(lab, lab.create(spec, "shared", labels={"shared": "yes"}))
    alone = wait_ready(lab, lab.create(spec, "alone"))
    lab.edit(alone, on=False)
    wait_phase(lab, lab.edit(shared, on=False), "Complete")
    lab.rest(alone)
    assert lab.cluster.get(alone)["status"]["observedGeneration"] == 1
