"""Kopf's peering, with Kopf itself as the peer."""

import pytest
from support.commands import trimtab
from support.kopfs import BASELINE, real_kopf
from support.lab import crd, manifest

OPERATOR = """
    import kopf
    TOOL = "trimtab" if kopf.Body is trimtab.Body else "kopf"
    @kopf.on.create(*WIDGETS)
    def created(name, **_): note(TOOL, name=name)
"""


@pytest.fixture
def peering(lab):
    definition = crd("KopfPeering", subresource=False)
    definition["spec"]["group"], definition["metadata"]["name"] = (
        "kopf.dev",
        "kopfpeerings.kopf.dev",
    )
    lab.cluster.apply(definition)
    return lab.cluster.apply(manifest("KopfPeering", "default", None, "kopf.dev/v1"))


def wait_peers(lab, peering, count):
    return lab.cluster.wait_for(peering, lambda it: len(it.get("status", {})) == count)["status"]


def handled_by(lab, name):
    """Who has handled a new object of that name, once that is on record."""
    lab.cluster.wait_for(lab.create(name=name), lambda it: it["metadata"]["annotations"][BASELINE])
    if lab.operator and lab.operator.exit_code is None:
        lab.wait_idle()
    return [it["call"] for it in lab.notes(name=name)]


def test_a_higher_priority_pauses_kopf_until_it_leaves(lab, peering):
    with real_kopf(lab, OPERATOR, flags=()):
        assert handled_by(lab, "a") == ["kopf"]
        lab.run(OPERATOR, "--priority", "10")
        assert sorted(it["priority"] for it in wait_peers(lab, peering, 2).values()) == [0, 10]
        assert handled_by(lab, "b") == ["trimtab"]
        assert lab.operator.stop() == 0
        assert handled_by(lab, "c") == ["kopf"]
    assert len(lab.notes()) == 3


@pytest.mark.parametrize("priority", ["0", "10"])
def test_in_a_rolling_update_it_waits_for_kopf_to_leave(lab, peering, priority):
    with real_kopf(lab, OPERATOR, flags=("--priority", priority)):
        assert handled_by(lab, "a") == ["kopf"]
        lab.run(OPERATOR)
        lab.wait_log("Pausing, because the peer")
        wait_peers(lab, peering, 2)
        lab.create(name="b")
        lab.wait_idle()
        assert lab.notes("trimtab") == []
    lab.wait_notes(name="b")
    assert handled_by(lab, "c") == ["trimtab"]
    assert [it["name"] for it in lab.notes()] == ["a", "b", "c"]


def test_freeze_stops_handlers_and_daemons_until_resume_or_its_end(lab, peering):
    lab.run(f"""{OPERATOR}
    @kopf.daemon(*WIDGETS, when=lambda name, **_: name == "a")
    async def follow(stopped, **_):
        note("begins"); await stopped.wait(); note("ends", why=stopped.reason.name)
    """)
    lab.create(name="a")
    lab.wait_notes("begins")
    where, env = ("-P", "default", "-n", lab.cluster.namespace), lab.environment()
    assert trimtab("freeze", *where, "-t", "600", env=env)[0] == 0
    assert "OPERATOR_PAUSING" in lab.wait_notes("ends")[0]["why"]
    lab.create(name="b")
    lab.wait_idle()
    assert lab.notes(name="b") == []
    assert trimtab("resume", *where, env=env)[0] == 0
    lab.wait_notes(name="b")
    lab.wait_notes("begins", 2)
    assert trimtab("freeze", *where, "-t", "2", env=env)[0] == 0
    lab.wait_notes("begins", 3)
    wait_peers(lab, peering, 1)


def test_an_election_takes_the_place_of_the_peering(lab, peering):
    for _ in range(2):
        lab.run(OPERATOR, "--leader-elect", "--name", lab.cluster.namespace)
    assert handled_by(lab, "a") == ["trimtab"]
    assert "status" not in lab.cluster.get(peering)


def test_a_named_peering_is_waited_for_and_standalone_ignores_it(lab, peering):
    lab.run(OPERATOR, "--peering", "later")
    lab.wait_log("the peering object 'later' does not exist")
    lab.create()
    lab.wait_idle()
    assert lab.notes() == []
    lab.cluster.apply(manifest("KopfPeering", "later", None, "kopf.dev/v1"))
    lab.wait_notes()
    lab.operator.stop()
    where = ("-P", "default", "-n", lab.cluster.namespace)
    trimtab("freeze", *where, "-t", "600", env=lab.environment())
    lab.run(OPERATOR, "--standalone")
    assert handled_by(lab, "x") == ["trimtab"]
    code, output = trimtab("resume", "-P", "none", *where[2:], env=lab.environment())
    assert code == 1
    assert "There is no KopfPeering 'none'" in output
