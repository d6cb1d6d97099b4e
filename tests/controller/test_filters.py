"""Which objects and which changes a handler gets."""

import pytest

import trimtab

GOLD = {"labels": {"tier": "gold"}, "annotations": {"size": "s"}}


@pytest.mark.parametrize(
    ("metadata", "spec", "expected"),
    [
        (GOLD, {"n": 1, "x": 0}, ["all", "label", "present", "value"]),
        ({"name": "b"}, {"n": 2}, ["all", "absent", "function", "when", "no field", "combined"]),
    ],
)
def test_a_handler_runs_only_where_its_filters_hold(bench, metadata, spec, expected):
    calls = []

    def declare(id, **filters):
        bench.on.create(id=id, **filters)(lambda: calls.append(id))

    is_not_one = trimtab.not_(lambda name, **_: name == "one")
    declare("all")
    declare("label", labels={"tier": "gold"})
    declare("present", labels={"tier": trimtab.PRESENT})
    declare("absent", labels={"tier": trimtab.ABSENT})
    declare("function", annotations={"size": lambda value, **_: value is None})
    declare("when", when=lambda spec: spec["n"] > 1)
    declare("value", field="spec.n", value=1)
    declare("no field", field="spec.x", value=trimtab.ABSENT)
    declare("combined", when=trimtab.all_([lambda spec: spec["n"] == 2, is_not_one]))
    bench.create(metadata, **spec)
    bench.run_out()
    assert calls == expected


def test_a_skipped_change_advances_the_baseline(bench):
    calls = []

    @bench.on.update(field="spec.n", new=lambda n: n % 2 == 0)
    def even(old, new):
        calls.append((old, new))

    bench.create(n=1)
    bench.edit(n=3)
    assert bench.state["values"] == [{"spec": {"n": 3}}]
    bench.edit(n=4)
    assert calls == [(3, 4)]


def test_an_object_is_left_unmarked_until_it_matches_and_is_created_then(bench):
    calls = []
    bench.on.create(id="created", when=lambda spec: spec.get("on"))(lambda: calls.append("create"))
    bench.on.update(id="updated", when=lambda spec: spec.get("on"))(lambda: calls.append("update"))
    bench.create()
    bench.run_out()
    assert bench.writes == []
    bench.edit(on=True)
    bench.run_out()
    assert calls == ["create"]


def test_the_edit_that_makes_an_update_handlers_filter_hold_reaches_it(bench):
    calls = []

    @bench.on.update(when=lambda spec: spec["n"] > 5)
    def updated(diff):
        calls.extend(map(tuple, diff))

    bench.create(n=1)
    bench.edit(n=7)
    assert calls == [("change", ("spec", "n"), 1, 7)]


def test_a_filter_that_raises_holds_only_its_own_handler_and_loses_nothing(bench, caplog):
    calls = []

    @bench.on.update(when=lambda spec: 1 / spec["n"])
    def fragile(old, new):
        calls.append((old["spec"]["n"], new["spec"]["n"]))

    bench.on.update(id="sturdy")(lambda: calls.append("sturdy"))
    bench.create(n=1)
    bench.edit(n=0)
    assert calls == ["sturdy"]
    assert "its filter raised ZeroDivisionError" in caplog.text
    bench.edit(n=2)
    bench.run_out()
    assert [it for it in calls if it != "sturdy"] == [(1, 2)]


@pytest.mark.parametrize(
    "filters", [{"value": 2}, {"when": trimtab.all_([lambda old, new: old and new > old])}]
)
def test_an_update_handler_gets_the_first_edit_that_it_wants_across_a_restart(bench, filters):
    olds = []
    bench.on.update(id="h", field="spec.n", **filters)(lambda old: olds.append(old))
    bench.create(n=1)
    with bench.crashed():
        bench.edit(n=2)
    bench.run_out()
    assert olds == [1]
