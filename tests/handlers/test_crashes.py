"""Whenever the operator dies, and whatever is edited meanwhile, the world ends as the spec says.

`ROUNDS=` and `SEED=` make other runs of the random test.
"""

import os
import random
from pathlib import Path

import pytest
from support.worlds import EDITS, random_spec, user, wanted

WORLD = Path(__file__).with_name("operators") / "world.py"
SEED = int(os.environ.get("SEED") or 1)
ROUNDS = int(os.environ.get("ROUNDS") or 4)


def world(lab, name):
    things = set()
    for bit in lab.notes("bit", name=name):
        if bit.get("is_whole"):
            things = {it for it in things if not it.startswith(bit["thing"])}
        (things.add if bit["exists"] else things.discard)(bit["thing"])
    return things


def assert_built(lab, *bodies):
    lab.wait_idle()
    specs = {it["metadata"]["name"]: lab.cluster.get(it)["spec"] for it in bodies}
    assert {it: world(lab, it) for it in specs} == {it: wanted(specs[it]) for it in specs}


def calls(lab, name):
    return [(it["old"], it["new"]) for it in lab.notes("begin", name=name)]


def annotations(lab, body):
    return lab.cluster.get(body)["metadata"].get("annotations")


def begin_and_hold(lab, body, **spec):
    """Edit it, and return a condition: the handler is half done, and the object says so."""
    name, before = body["metadata"]["name"], annotations(lab, body)
    lab.open(f"hold-{name}")
    lab.edit(body, **spec)
    return lambda: annotations(lab, body) != before


def release(lab, *bodies):
    for body in bodies:
        lab.close(f"hold-{body['metadata']['name']}")


def test_f33_items_that_were_added_before_a_crash_are_removed_after_it(lab):
    lab.run(WORLD)
    spec = {"users": [], "busy": [], "pause": 0.05}
    slow, busy = (lab.wait_state(lab.create(spec, it)) for it in ("slow", "busy"))
    for widget, part, items in (
        (slow, "users", [user(f"u{it}") for it in range(100)]),
        (busy, "busy", list(range(300))),
    ):
        before = annotations(lab, widget)
        lab.edit(widget, **{part: items})
        lab.cluster.wait_for(widget, lambda it, was=before: it["metadata"]["annotations"] != was)
        lab.operator.kill()
        assert 0 < len(lab.notes("bit", name=widget["metadata"]["name"])) < len(items)
        lab.edit(widget, **{part: []})
        lab.start_again()
        assert_built(lab, widget)
    assert not lab.cluster.get(slow).get("status", {}).get("users")


@pytest.mark.parametrize(("profile", "end"), [("trimtab", "kill"), ("kopf", "stop")])
def test_f33_a_slow_change_that_is_taken_back_meanwhile_is_undone(lab, profile, end):
    lab.run(WORLD, "--profile", profile)
    widgets = {
        name: lab.create({it[0]: it[1]} if it[1] else {"tags": []}, name)
        for name, it in EDITS.items()
    }
    assert_built(lab, *widgets.values())
    begun = [begin_and_hold(lab, widgets[name], **{it[0]: it[2]}) for name, it in EDITS.items()]
    lab.open("hold-new")
    new = lab.create({"tags": ["a"], "users": [user("u")]}, "new")
    lab.cluster.wait_until(lambda: all(it() for it in begun) and annotations(lab, new))
    getattr(lab.operator, end)()
    for name, (part, *_, last) in EDITS.items():
        lab.edit(widgets[name], **{part: last})
    lab.edit(new, tags=["b"], users=[])
    release(lab, new, *widgets.values())
    lab.start_again()
    assert_built(lab, new, *widgets.values())
    assert calls(lab, "undone")[2:] == [(["b"], ["a"])]
    assert calls(lab, "moved-on")[2:] == [(["a"], ["c"]), (["b"], ["c"])]
    assert calls(lab, "same")[2:] == [(["a"], ["b"])]


@pytest.mark.timeout(200 + 10 * ROUNDS)
def test_after_random_kills_edits_and_undos_the_world_is_as_the_spec_says(lab):
    print(f"\nSEED={SEED}")
    dice = random.Random(SEED)
    lab.run(WORLD, env={"WRITE_AHEAD": "yes"})
    specs = {f"w{it}": [random_spec(dice)] for it in range(6)}
    widgets = {name: lab.create(it[0] | {"pause": 0.01}, name) for name, it in specs.items()}

    def edit_some(share, undos):
        for name, history in specs.items():
            if dice.random() < share:
                is_undo = len(history) > 1 and dice.random() < undos
                history.append(history[-2] if is_undo else random_spec(dice))
                lab.edit(widgets[name], **history[-1])

    for _ in range(ROUNDS):
        bits = len(lab.notes("bit")) + dice.randrange(1, 15)
        while len(lab.notes("bit")) < bits:
            edit_some(0.5, undos=0.2)
        lab.operator.kill()
        edit_some(0.7, undos=0.6)
        lab.start_again()
    assert_built(lab, *widgets.values())
    for widget in map(lab.cluster.get, widgets.values()):
        spec, status = widget["spec"], widget["status"]
        assert status["tags"] == spec["tags"]
        assert status.get("users", {}) == {it["name"]: it["roles"] for it in spec["users"]}
