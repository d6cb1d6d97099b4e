"""When reconcilers run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.children import config_map
from support.lab import GROUP, Health
from support.probe import WIDGETS, note

import trimtab
from trimtab import on
from trimtab.controller.reconcile import backoff as pacing


def test_a_burst_of_child_events_makes_one_pass_and_status_edits_none(parents, lab):
    parents.obey()
    children = [parents.config(f"c{it}") for it in range(20)]
    parents.wait(parents.create(name="failing", fail=True), "Progressing", "not now")
    parents.wait(parents.create(*children))
    lab.cluster.client.patch(
        "widgets.test.example", "w", {"status": {"x": 1}}, subresource="status"
    )
    lab.wait_idle()
    lab.relay.hold_watches()
    for child in children:
        lab.cluster.patch(child, {"data": {"a": "drift"}})
    lab.relay.release_watches()
    for child in children:
        lab.cluster.wait_for(child, lambda it: it["data"] == {"a": "1"})
    lab.wait_idle()
    assert [it["name"] for it in lab.notes()] == ["failing", "w", "w"]
    assert len(lab.relay.writes("w")) == 1


def test_it_shares_a_pass_with_change_handlers_and_runs_beside_timers(parents, lab):
    def handlers():
        @on.reconcile(*WIDGETS, owns=["configmaps"], labels={"on": "yes"})
        async def converge(status, children):
            await children.ensure(config_map("c", id=status["created"]["id"]))
            return {"done": True}

        @on.create(*WIDGETS)
        def created():
            return {"id": "7"}

        @on.timer(*WIDGETS, interval=600)
        def tick():
            note("tick")

        @on.delete(*WIDGETS)
        def released():
            note("released")

    parents.run(handlers)
    parent = lab.create(labels={"on": "yes"})
    assert parents.wait(parent)["status"]["done"]
    lab.wait_notes("tick")
    lab.wait_idle()
    assert len(lab.relay.writes("w")) == 3
    child = lab.cluster.client.get("configmaps", "c")
    assert child["data"] == {"id": "7"}
    lab.label(parent, on=None)
    lab.wait_idle()
    lab.cluster.delete(child)
    lab.cluster.delete(parent)
    lab.cluster.wait_gone(parent)
    assert (parents.names(), len(lab.notes("released"))) == ([], 1)


def test_a_watched_object_wakes_those_whom_it_concerns_or_did(parents, lab):
    def handlers():
        def concerned(secret):
            target = secret["metadata"]["labels"]["for"]
            if target == "nobody":
                raise ValueError(f"no use for {secret['data']}")
            return [(secret.metadata.namespace, target)]

        @on.reconcile(*WIDGETS, watches={"secrets": concerned})
        def converge(name):
            note(name)

    parents.run(handlers)
    for name in "ab":
        parents.wait(parents.create(name=name))
    lab.core("Secret", "bad", {"labels": {"for": "nobody"}}, stringData={"key": "hunter2"})
    secret = lab.core("Secret", "s", {"labels": {"for": "a"}})
    lab.wait_notes("a", 2)
    lab.label(secret, **{"for": "b"})
    lab.wait_notes("a", 3)
    lab.wait_notes("b", 2)
    lab.cluster.delete(secret)
    lab.wait_notes("b", 3)
    lab.wait_idle()
    assert len(lab.notes()) == 6
    assert (
        "its function in watches= failed: ValueError: no use for {'key': '[redacted]'}"
        in lab.operator.log
    )


def test_a_kind_that_cannot_be_watched_shows_on_the_parent_and_a_missing_one_stops_nothing(
    parents, lab
):
    rules = (GROUP, "widgets widgets/status", "list watch patch"), ("", "events", "create patch")
    health = Health()

    def handlers():
        @on.reconcile(*WIDGETS, owns=["configmaps", "monitors.absent.example"])
        async def converge(children):
            await children.ensure(config_map("c"))

    parents.run(
        handlers,
        *health.flag,
        kubeconfig=lab.account("narrow", *rules),
    )
    parent = parents.create()
    parents.wait(parent, "Progressing", "Can't watch configmaps")
    assert len(health.get("/readyz")[1]["down"]) == 2
    lab.grant("narrow", ("", "configmaps", "list watch create patch delete"))
    parents.wait(parent)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"owns": "configmaps"}, "owns= is a list"),
        ({"owns": [trimtab.EVERYTHING]}, "name each kind by itself"),
        ({"watches": ["secrets"]}, "watches= maps each resource"),
        ({"watches": {"secrets": lambda one, other: None}}, "watches= maps each resource"),
        ({"interval": 0}, "positive number"),
    ],
)
def test_a_wrong_option_fails_at_import(options, expected):
    with pytest.raises(trimtab.TrimtabError, match=expected):
        trimtab.on.reconcile("widgets", **options)(lambda: None)


def test_only_a_reconciler_gets_children():
    with pytest.raises(trimtab.TrimtabError, match="no argument 'children'"):
        trimtab.on.create("widgets")(lambda children: None)


@given(st.integers(1, 100), st.floats(0, 1), st.floats(0, 1))
def test_the_backoff_grows_is_spread_and_is_bounded(failures, one, other):
    delay, following = (
        pacing.backoff(failures, 0.25, one),
        pacing.backoff(failures + 1, 0.25, other),
    )
    assert 0.25 <= delay <= 450
    assert following > delay or following >= 300
    assert pacing.backoff(failures, 0.25, 0) < pacing.backoff(failures, 0.25, 1)
