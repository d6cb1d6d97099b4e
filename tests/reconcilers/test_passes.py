"""When reconcilers run."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.lab import GROUP, Health

import trimtab
from trimtab.controller.reconcile import backoff as pacing


def test_a_burst_of_child_events_makes_one_pass_and_status_edits_none(parents, lab):
    parents.obey()
    children = [parents.config(f"c{it}") for it in range(20)]
    parent = parents.wait(parents.create(*children))
    lab.cluster.client.patch(
        "widgets.test.example", "w", {"status": {"x": 1}}, subresource="status"
    )
    lab.rest(parent)
    lab.relay.hold_watches()
    for child in children:
        lab.cluster.patch(child, {"data": {"a": "drift"}})
    lab.relay.release_watches()
    for child in children:
        lab.cluster.wait_for(child, lambda it: it["data"] == {"a": "1"})
    lab.rest(parent)
    assert len(lab.notes()) == 2
    assert len(lab.relay.writes("w")) == 1


def test_it_shares_a_pass_with_change_handlers_and_runs_beside_timers(parents, lab):
    parents.run("""
        @on.reconcile(*WIDGETS, owns=["configmaps"], labels={"on": "yes"})
        async def converge(status, children):
            await children.ensure(config("c", id=status["created"]["id"]))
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
    """)
    parent = lab.create(labels={"on": "yes"})
    assert parents.wait(parent)["status"]["done"]
    lab.wait_notes("tick")
    lab.rest(parent)
    assert len(lab.relay.writes("w")) == 3
    child = lab.cluster.client.get("configmaps", "c")
    assert child["data"] == {"id": "7"}
    lab.label(parent, on=None)
    lab.rest(parent)
    lab.cluster.delete(child)
    lab.cluster.delete(parent)
    lab.cluster.wait_gone(parent)
    assert (parents.names(), len(lab.notes("released"))) == ([], 1)


def test_errors_back_off_for_that_object_alone_and_a_delay_sets_the_next_pass(parents, lab):
    parents.run("""
        @on.reconcile(*WIDGETS, backoff=0.1)
        async def converge(name, spec, retry):
            note(name, at=time.monotonic(), retry=retry)
            if name == "bad" and not spec.get("cured"):
                raise ValueError("oops")
            if name == "early" and retry < 1:
                raise trimtab.Pending("no quota", delay=1)
            if name == "hopeless":
                raise trimtab.PermanentError("never")
    """)
    bad, early, good, hopeless = (
        parents.create(name=it) for it in ("bad", "early", "good", "hopeless")
    )
    parents.wait(early, "Pending", "no quota")
    parents.wait(bad, "Progressing", "ValueError: oops")
    parents.wait(hopeless, "Failed", "never")
    for body in (good, early):
        parents.wait(body)
    times = [it["at"] for it in lab.wait_notes("bad", 5)]
    assert all(b - a >= 0.1 * 2**n for n, (a, b) in enumerate(itertools.pairwise(times)))
    first, second = lab.notes("early")
    assert second["at"] - first["at"] >= 0.99
    lab.edit(bad, cured=True)
    assert "message" not in parents.wait(bad)["status"]
    assert [len(lab.notes(it)) for it in ("good", "hopeless")] == [1, 1]


def test_waiting_shows_until_the_next_pass_and_slow_routine_passes_do_not_flap(parents, lab):
    parents.run("""
        @on.reconcile(*WIDGETS, interval=0.1)
        async def converge(report):
            if not is_open("up"):
                return report("waiting for servers", ready=False)
            note("routine")
            await asyncio.sleep(1.3 * is_open("slow"))
    """)
    parent = parents.create()
    parents.wait(parent, "Progressing", "waiting for servers")
    lab.operator.stop()
    lab.open("up")
    lab.start_again()
    assert "message" not in parents.wait(parent)["status"]
    lab.open("slow")
    lab.wait_notes(count=len(lab.notes()) + 2)
    lab.restart()
    lab.wait_notes(count=len(lab.notes()) + 2)
    assert len(lab.relay.writes("w")) == 2


def test_a_reconciler_that_wakes_itself_is_slowed_and_named_but_quick_edits_are_not(parents, lab):
    parents.run("""
        @on.reconcile(*WIDGETS)
        async def restless(name, spec, patch):
            note(name, n=spec.get("n"))
            if name == "loop":
                patch.metadata.annotations["at"] = str(time.time())
    """)
    edited = parents.create(name="edited")
    for number in range(30):
        lab.edit(edited, n=number)
        lab.wait_notes("edited", n=number)
    assert "waking itself" not in lab.operator.log
    parents.create(name="loop")
    lab.wait_log("Reconciler 'restless' keeps waking itself")
    assert len(lab.notes("loop")) < 20


def test_a_watched_object_wakes_those_whom_it_concerns_or_did(parents, lab):
    parents.run("""
        def concerned(secret):
            target = secret["metadata"]["labels"]["for"]
            if target == "nobody":
                raise ValueError(f"no use for {secret['data']}")
            return [(secret.metadata.namespace, target)]

        @on.reconcile(*WIDGETS, watches={"secrets": concerned})
        def converge(name):
            note(name)
    """)
    bodies = [parents.wait(parents.create(name=it)) for it in "ab"]
    lab.core("Secret", "bad", {"labels": {"for": "nobody"}}, stringData={"key": "hunter2"})
    secret = lab.core("Secret", "s", {"labels": {"for": "a"}})
    lab.wait_notes("a", 2)
    lab.label(secret, **{"for": "b"})
    lab.wait_notes("a", 3)
    lab.wait_notes("b", 2)
    lab.cluster.delete(secret)
    lab.wait_notes("b", 3)
    lab.rest(*bodies)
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
    parents.run(
        """
        @on.reconcile(*WIDGETS, owns=["configmaps", "monitors.absent.example"])
        async def converge(children):
            await children.ensure(config("c"))
        """,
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
