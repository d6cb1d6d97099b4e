"""`on.item`: a call for each item, each with its own progress."""

import base64
import random
from pathlib import Path

import pytest
from support.lab import fields, state_of

from trimtab.testing import Cluster, ControlPlane

A, B, C = ({"name": it, "n": n} for it, n in (("a", 2), ("b", 4), ("c", 5)))
A3 = A | {"n": 3}
EXAMPLE = Path(__file__).parents[2] / "examples" / "statefulset-per-item"

ITEMS = """
    @on.item(*WIDGETS, field="spec.types"{})
    async def each(op, key, index, old, new, diff, retry):
        if is_open(f"fail-{{op}}-{{key}}") and not is_open("go"):
            note("refused", op=op, key=key)
            raise trimtab.TemporaryError("wait", delay=0.2)
        note("done", op=op, key=key, index=index, old=old, new=new, diff=diff, retry=retry)
        return new
"""


def done(lab):
    return [(it["op"], it["key"]) for it in lab.notes("done")]


def test_items_are_added_changed_and_removed_and_their_results_follow(lab):
    lab.run(ITEMS.format(""))
    widget = lab.cluster.wait_for(lab.create({"types": [A, B]}), status={"each": {"a": A, "b": B}})
    lab.edit(widget, types=[C, A3])
    lab.cluster.wait_for(widget, status={"each": {"a": A3, "c": C}})
    assert [tuple(it.values())[1:-1] for it in lab.notes()] == [
        ("add", "a", 0, None, A, [["add", [], None, A]]),
        ("add", "b", 1, None, B, [["add", [], None, B]]),
        ("add", "c", 0, None, C, [["add", [], None, C]]),
        ("remove", "b", 1, B, None, [["remove", [], B, None]]),
        ("change", "a", 1, A, A3, [["change", ["n"], 2, 3]]),
    ]
    lab.edit(widget, types=[A3, C])
    lab.wait_state(widget, lambda state: state["values"] == [{"spec": {"types": [A3, C]}}])
    assert (len(lab.notes()), len(lab.relay.writes())) == (5, 5)


@pytest.mark.parametrize(
    ("options", "items", "status"),
    [
        (
            ", key=('zone', 'n')",
            [{"zone": "x.y", "n": 1}],
            {"each": {"x.y/1": {"zone": "x.y", "n": 1}}},
        ),
        (", status_prefix='db.groups'", [A], {"db": {"groups": {"a": A}}}),
        (", status_prefix=False", ["p", 7, True, "p"], {"p": "p", "7": 7, "true": True}),
        (", when=lambda new: new['n'] > 2", [A, B], {"each": {"b": B}}),
    ],
)
def test_keys_prefixes_and_filters(lab, options, items, status):
    lab.run(ITEMS.format(options))
    lab.cluster.wait_for(lab.create({"types": items}), status=status)
    assert len(lab.notes()) == len(status.get("each", status.get("db", status)))


def test_a_replaced_scalar_is_a_removal_and_an_addition(lab):
    lab.run(ITEMS.format(""))
    widget = lab.edit(lab.wait_state(lab.create({"types": ["p", "q"]})), types=["r", "q"])
    lab.cluster.wait_for(widget, status={"each": {"q": "q", "r": "r"}})
    lab.edit(widget, types=None)
    lab.cluster.wait_for(widget, status={"each": {}})
    assert done(lab)[2:] == [("remove", "p"), ("add", "r"), ("remove", "r"), ("remove", "q")]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([A, A3], "can't be told apart: not each has its own name"),
        ([{"n": 1}], "with key="),
        ({"a": 1}, "is a dict, not a list"),
    ],
)
def test_items_without_identity_fail_the_handler_and_lose_nothing(lab, bad, message):
    lab.run(ITEMS.format(""))
    widget = lab.edit(lab.wait_state(lab.create({"types": [A, B]})), types=bad)
    lab.wait_state(widget, lambda state: message in state["handlers"]["each"]["message"])
    lab.edit(widget, types=[A3])
    lab.cluster.wait_for(widget, status={"each": {"a": A3}})
    assert done(lab)[2:] == [("change", "a"), ("remove", "b")]


def test_a_failing_item_neither_blocks_nor_repeats_the_others_across_a_restart(lab):
    lab.open("fail-add-a")
    lab.run(ITEMS.format(""))
    widget = lab.wait_state(
        lab.create({"types": [A, B]}), lambda it: it["handlers"]["each[a]"]["attempts"] > 1
    )
    lab.edit(widget, types=[C, A3, B])
    lab.wait_notes("done", key="c")
    lab.restart()
    lab.open("go")
    lab.cluster.wait_for(widget, status={"each": {"a": A3, "b": B, "c": C}})
    assert done(lab) == [("add", "b"), ("add", "c"), ("add", "a")]
    assert lab.notes("done", key="a")[0]["retry"] == len(lab.notes("refused"))
    assert "handlers" not in state_of(lab.wait_state(widget))


@pytest.mark.parametrize("operator_is_down", [False, True])
def test_an_item_removed_while_its_addition_retries_gets_its_remove(lab, operator_is_down):
    lab.open("fail-add-a")
    lab.run(ITEMS.format(""))
    widget = lab.wait_state(lab.create({"types": [B, A]}), lambda it: it["handlers"]["each[a]"])
    if operator_is_down:
        lab.operator.kill()
    lab.edit(widget, types=[B])
    if operator_is_down:
        lab.start_again()
    lab.wait_state(widget)
    assert [
        (it["old"], it["index"], it["retry"]) for it in lab.notes("done", key="a", op="remove")
    ] == [(A, 1, 0)]


def test_an_item_that_returns_while_its_removal_retries_is_added_again(lab):
    lab.open("fail-remove-a")
    lab.run(ITEMS.format(""))
    widget = lab.edit(lab.wait_state(lab.create({"types": [A]})), types=[])
    lab.wait_state(widget, lambda it: it["handlers"]["each[a]"])
    lab.edit(widget, types=[A])
    lab.wait_state(widget)
    assert done(lab) == [("add", "a"), ("add", "a")]


def test_a_retrying_change_keeps_its_old_and_sees_the_newest(lab):
    lab.open("fail-change-a")
    lab.run(ITEMS.format(""))
    widget = lab.edit(lab.wait_state(lab.create({"types": [A]})), types=[A3])
    lab.wait_notes("refused")
    lab.edit(widget, types=[B, A | {"n": 9}])
    lab.wait_notes("done", key="b")
    lab.open("go")
    [seen] = lab.wait_notes("done", op="change")
    assert (seen["old"], seen["index"], seen["diff"]) == (A, 1, [["change", ["n"], 2, 9]])


def test_a_crash_in_the_middle_goes_on_where_it_was(lab):
    lab.run("""
        @on.item(*WIDGETS, field="spec.types")
        async def each(key):
            if key == "b": await opened("go")
            note("done", op="add", key=key)
    """)
    widget = lab.wait_state(
        lab.create({"types": [A, B, C]}), lambda it: list(it["handlers"]) == ["each[b]", "each[c]"]
    )
    lab.operator.kill()
    lab.open("go")
    lab.start_again()
    lab.wait_state(widget)
    assert [key for _, key in done(lab)] == ["a", "b", "c"]


def test_a_refused_result_fails_only_its_item_and_an_edit_runs_it_again(lab):
    results = {"type": "object", "additionalProperties": {"type": "integer", "maximum": 3}}
    lab.install("Capped", status=fields(each=results))
    lab.run(
        "on.item('cappeds', id='each', field='spec.types')(lambda op, key, new: note('done', op=op, key=key) or new['n'])"
    )
    body = lab.wait_state(
        lab.create({"types": [B, A]}, kind="Capped"),
        lambda it: it["handlers"]["each[b]"]["progress"] == "failed",
    )
    assert body["status"] == {"each": {"a": 2}}
    lab.edit(body, types=[B | {"n": 1}, A])
    lab.cluster.wait_for(body, status={"each": {"a": 2, "b": 1}})
    assert done(lab) == [("add", "b"), ("add", "a"), ("add", "b")]


def test_a_list_too_large_to_remember_still_gives_the_right_calls_after_a_restart(lab):
    dice = random.Random(0)
    items = [
        {"name": f"i{n}", "blob": base64.b64encode(dice.randbytes(3000)).decode()}
        for n in range(100)
    ]
    lab.run(
        "on.item(*WIDGETS, id='each', field='spec.types')(lambda op, key: note('done', op=op, key=key))"
    )
    widget = lab.wait_state(lab.create({"types": items}))
    lab.operator.stop()
    lab.edit(widget, types=[items[1] | {"blob": "new"}, *items[2:]])
    lab.start_again()
    lab.wait_notes(count=102)
    lab.rest(widget)
    assert done(lab)[100:] == [("remove", "i0"), ("change", "i1")]


def test_random_edits_with_random_failures_and_restarts_end_in_step(lab):
    lab.run("""
        import random
        @on.item(*WIDGETS, field="spec.types")
        async def each(op, key, new):
            note("touched", op=op, key=key, new=new)
            if random.random() < 0.4: raise trimtab.TemporaryError("unlucky", delay=0.1)
            note("done", op=op, key=key, new=new)
            return new
    """)
    dice, widget = random.Random(3), lab.create({"types": []})
    for turn in range(60):
        items = [{"name": name, "n": turn} for name in dice.sample("abcdef", dice.randrange(6))]
        lab.edit(widget, types=items)
        if turn % 20 == 10:
            lab.restart()
    lab.wait_state(
        widget, lambda it: it["values"] == [{"spec": {"types": items}}] and "handlers" not in it
    )
    wanted = {item["name"]: item for item in items}
    assert lab.cluster.get(widget)["status"] == {"each": wanted}
    last = {it["key"]: it for it in lab.notes()}
    assert all(it["call"] == "done" and it["new"] == wanted.get(key) for key, it in last.items())


def test_the_example_keeps_a_statefulset_for_each_item_and_they_go_with_their_owner():
    with ControlPlane() as plane, Cluster(plane) as cluster:
        cluster.apply(EXAMPLE / "crd.yaml")
        plane.start_garbage_collector()
        cluster.run_operator(EXAMPLE / "main.py")

        def has(wanted):
            return {
                it["metadata"]["name"]: it["spec"]["replicas"] for it in cluster.client.list("sts")
            } == wanted

        search = cluster.apply(EXAMPLE / "sample.yaml")
        cluster.wait_until(lambda: has({"search-type-a": 2, "search-type-b": 4}))
        cluster.apply(EXAMPLE / "edited.yaml")
        cluster.wait_until(lambda: has({"search-type-a": 3, "search-type-c": 5}))
        cluster.wait_for(
            search, lambda it: it["status"]["node_group"].keys() == {"type-a", "type-c"}
        )
        cluster.delete(search)
        cluster.wait_until(lambda: has({}))


def test_an_item_that_the_new_rule_cannot_name_is_removed_under_the_key_that_it_had(lab):
    lab.run(ITEMS.format(", key='id'"))
    widget = lab.edit(lab.wait_state(lab.create({"types": [A]})), types=[{"id": "2"}])
    lab.cluster.wait_for(widget, status={"each": {"2": {"id": "2"}}})
    assert done(lab) == [("add", "a"), ("remove", "a"), ("add", "2")]
    assert "gets other keys for the items of spec.types" in lab.operator.log
