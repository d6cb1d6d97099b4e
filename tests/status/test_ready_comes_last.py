"""No version of an object is ready ahead of the work of its generation, whoever writes it."""

import json
import signal
from pathlib import Path

import psutil
import pytest
from support.history import History
from support.lab import GROUP
from support.probe import WIDGETS
from support.relay import refusal

import trimtab
from trimtab import on

RACING = Path(__file__).with_name("operators") / "racing.py"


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
    lab.run(RACING)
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
    lab.run(RACING)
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
    lab.run(RACING)
    widgets = {"result": create(lab, "outage"), "awaited": create(lab, "unwritten")}
    for widget in widgets.values():
        wait_ready(lab, widget)
    refused = dict.fromkeys(widgets, 0)

    def refuse_results(seen):
        paths = {it["path"] for it in json.loads(seen.body)} if seen.method == "PATCH" else ()
        for result in widgets:
            if f"/status/{result}" in paths and refused[result] < 3:
                refused[result] += 1
                return refusal(500)
        return None

    lab.relay.rule = refuse_results
    for widget in widgets.values():
        lab.edit(widget, n=2)
    for result, widget in widgets.items():
        wait_ready(lab, widget)
        assert ahead_of(history, widget, result) == []
    assert refused == {"result": 3, "awaited": 3}


def test_a_reconciler_that_is_stopped_before_it_prunes_leaves_the_object_unready(lab, history):
    operator = lab.run(RACING)
    widget = wait_ready(lab, create(lab, "stopped"))
    lab.edit(widget, n=0)
    lab.wait_notes("converging")
    psutil.Process(operator.pid).send_signal(signal.SIGTERM)
    lab.wait_notes("stopping")
    lab.open("stopping")
    lab.cluster.wait_until(lambda: operator.exit_code is not None)
    assert len(lab.cluster.client.list("configmaps", labels="default.trimtab/owner")) == 1
    assert {it["observedGeneration"] for it in history.ready(widget)} == {1}


def test_f30_unfinished_work_is_not_done_because_a_filter_stopped_matching(lab, history):
    """`tests/controller/test_deselected.py` has the other sorts of handler and of filter."""

    def handlers():
        trimtab.standard_status(*WIDGETS)
        on.update(*WIDGETS, id="bystander", labels={"shared": "yes"})(lambda: None)

        @on.reconcile(*WIDGETS, when=lambda spec: spec["on"])
        def work(spec, report):
            if spec["outcome"] == "failed":
                raise trimtab.PermanentError("no")
            report(ready=spec["outcome"] != "unready")

    def unfinished(shared):
        for outcome, phase in (("failed", "Failed"), ("unready", "Progressing")):
            spec, labels = {"on": True, "outcome": outcome}, {"shared": shared}
            yield wait_phase(lab, lab.create(spec, f"{outcome}-{shared}", labels=labels), phase)

    lab.run(handlers)
    alone, shared = list(unfinished("no")), list(unfinished("yes"))
    for widget in (*alone, *shared):
        lab.edit(widget, on=False)
    for widget in shared:
        wait_phase(lab, widget, widget["status"]["phase"])
    lab.wait_idle()
    writes = len(lab.relay.writes())
    lab.restart()
    lab.wait_idle()
    assert len(lab.relay.writes()) == writes
    assert [it["metadata"]["name"] for it in (*alone, *shared) if history.ready(it)] == []
    assert [lab.cluster.get(it)["status"] for it in alone] == [it["status"] for it in alone]
    for widget in (*alone, *shared):
        wait_ready(lab, lab.edit(widget, on=True, outcome="fine"))
