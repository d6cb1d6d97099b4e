"""Whenever the operator dies, and whatever is edited meanwhile, the world ends as the spec says.

`ROUNDS=` and `SEED=` make other runs of the random test.
"""

import contextlib
import os
import random
from pathlib import Path

import pytest
from support.relay import refusal

WORLD = Path(__file__).with_name("operators") / "world.py"
SEED = int(os.environ.get("SEED") or 1)
ROUNDS = int(os.environ.get("ROUNDS") or 6)


def world(lab, name):
    things = set()
    for bit in lab.notes("bit", name=name):
        if bit.get("is_whole"):
            things = {it for it in things if not it.startswith(bit["thing"])}
        (things.add if bit["exists"] else things.discard)(bit["thing"])
    return things


def wanted(spec):
    things = {f"{part}:{it}" for part in ("tags", "busy") for it in spec.get(part, ())}
    things |= {f"{part}:{it}" for part in ("east", "west") for it in spec.get("zones", ())}
    for user in spec.get("users", ()):
        things |= {f"user {user['name']}:{it}" for it in ("", *user["roles"])}
    return things


def assert_built(lab, *bodies):
    specs = {it["metadata"]["name"]: lab.cluster.get(it)["spec"] for it in bodies}

    def differences():
        found = {name: world(lab, name) ^ wanted(spec) for name, spec in specs.items()}
        return {name: it for name, it in found.items() if it}

    with contextlib.suppress(AssertionError):
        lab.cluster.wait_until(lambda: not differences())
    lab.rest(*bodies)
    assert differences() == {}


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


def release(lab, *bodies, gate="hold"):
    for body in bodies:
        lab.close(f"{gate}-{body['metadata']['name']}")


def user(name, *roles):
    return {"name": name, "roles": list(roles)}


def test_f33_items_that_were_added_before_a_crash_are_removed_after_it(lab):
    lab.run(WORLD)
    spec = {"users": [], "busy": [], "pause": 0.05}
    slow, busy = (lab.wait_state(lab.create(spec, it)) for it in ("slow", "busy"))
    for widget, part, items in (
        (slow, "users", [user(f"u{it}") for it in range(100)]),
        (busy, "busy", list(range(300))),
    ):
        lab.edit(widget, **{part: items})
        lab.wait_notes("bit", 50, name=widget["metadata"]["name"])
        lab.operator.kill()
        lab.edit(widget, **{part: []})
        lab.start_again()
        assert_built(lab, widget)
    assert not lab.cluster.get(slow).get("status", {}).get("users")


# For each object: its spec at first, when the operator dies, and when it is back.
EDITS = {
    "undone": ("tags", ["a"], ["b"], ["a"]),
    "moved-on": ("tags", ["a"], ["b"], ["c"]),
    "same": ("tags", ["a"], ["b"], ["b"]),
    "field-added": ("tags", None, ["b"], None),
    "steps-undone": ("zones", ["a"], ["b"], ["a"]),
    "steps-moved-on": ("zones", ["a"], ["b"], ["c"]),
    "item-undone": ("users", [user("u", "a")], [user("u", "b")], [user("u", "a")]),
    "item-moved-on": ("users", [user("u", "a")], [user("u", "b")], [user("u", "c")]),
    "item-back": ("users", [user("u"), user("v")], [user("v", "b")], [user("u"), user("v")]),
}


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


def test_what_was_begun_outlasts_retries_and_a_second_crash(lab):
    lab.run(WORLD)
    specs = [{"tags": [it], "users": [user("u", it)]} for it in "abcd"]
    widgets = [lab.create({part: specs[0][part]}, part) for part in ("tags", "users")]
    assert_built(lab, *widgets)

    def edit_all(spec, how=lab.edit):
        return [
            how(it, **{name: spec[name]}) for it in widgets for name in [it["metadata"]["name"]]
        ]

    for spec in specs[1:3]:
        begun = edit_all(spec, lambda body, **part: begin_and_hold(lab, body, **part))
        if lab.operator.exit_code is not None:
            lab.start_again()
        lab.cluster.wait_until(lambda begun=begun: all(it() for it in begun))
        lab.operator.kill()
    release(lab, *widgets)
    for name in ("tags", "users"):
        lab.open(f"fail-{name}")
    edit_all(specs[0])
    lab.start_again()
    for name in ("tags", "users"):
        lab.wait_notes("begin", len(calls(lab, name)) + 2, name=name)
    release(lab, *widgets, gate="fail")
    assert_built(lab, *widgets)


def test_what_was_begun_is_undone_after_a_failure_and_for_a_step_that_had_finished(lab):
    lab.run(WORLD, env={"WRITE_AHEAD": "yes"})
    failing = lab.create({"tags": ["a"], "users": [user("u", "a")]}, "failing")
    stepping = lab.create({"zones": ["a"]}, "stepping")
    assert_built(lab, failing, stepping)
    lab.open("fail-stepping-west")
    lab.edit(stepping, zones=["b"])
    lab.wait_notes("begin", 3, name="stepping", part="west")
    lab.open("hold-stepping-east")
    lab.edit(stepping, zones=["a"])
    begun = begin_and_hold(lab, failing, tags=["b"], users=[user("u", "b")])
    lab.cluster.wait_until(lambda: begun() and len(lab.notes("bit", thing="tags:b")) == 1)
    lab.wait_notes("bit", 2, thing="east:a", exists=True)
    lab.operator.kill()

    lab.edit(stepping, zones=["b"])
    for gate in ("hold-failing", "hold-stepping-east", "fail-stepping-west"):
        lab.close(gate)
    lab.open("give-up-failing")
    lab.start_again()
    lab.wait_notes("bit", thing="user u:b")
    lab.rest(failing)
    lab.close("give-up-failing")
    lab.edit(failing, tags=["c"], users=[user("u", "c")])
    assert_built(lab, failing, stepping)


def test_a_change_whose_result_can_not_be_written_is_undone_too(lab):
    lab.run(WORLD)
    away, refused = (lab.create({"tags": ["a"]}, it) for it in ("away", "refused"))
    assert_built(lab, away, refused)
    codes = {"away/status": 500, "refused/status": 422}
    lab.relay.rule = lambda seen: next(
        (refusal(code) for end, code in codes.items() if seen.path.endswith(end)), None
    )
    before = [annotations(lab, it) for it in (away, refused)]
    for widget, earlier in zip((away, refused), before, strict=True):
        lab.edit(widget, tags=["b"])
        lab.cluster.wait_until(lambda it=widget, earlier=earlier: annotations(lab, it) != earlier)
    lab.operator.kill()
    lab.relay.rule = None
    for widget in (away, refused):
        lab.edit(widget, tags=["a"])
    lab.start_again()
    assert_built(lab, away, refused)


def test_write_ahead_costs_one_write_and_nothing_is_begun_without_it(lab):
    lab.run(WORLD, env={"WRITE_AHEAD": "yes"})
    widget = lab.create({"tags": ["a"], "users": [user("u"), user("v")]})
    assert_built(lab, widget)
    assert len(lab.relay.writes()) == 3

    lab.relay.rule = lambda seen: refusal(500) if seen.method == "PATCH" else None
    made = len(lab.notes())
    lab.edit(widget, tags=["b"])
    lab.cluster.wait_until(lambda: len(lab.relay.writes()) >= 6)
    assert len(lab.notes()) == made
    lab.relay.rule = None
    assert_built(lab, widget)

    writes = len(lab.relay.writes())
    lab.restart()
    lab.edit(widget, unwatched=1)
    lab.rest(widget)
    assert len(lab.relay.writes()) == writes


def random_spec(dice):
    def some(things):
        return dice.sample(things, dice.randint(0, len(things)))

    users = [user(it, *sorted(some("xyz"))) for it in some("uvw")]
    return {"tags": sorted(some("abcd")), "zones": sorted(some("123")), "users": users}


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
