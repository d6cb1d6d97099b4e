"""Diffs of lists, as handlers get them."""

import logging

import pytest

import trimtab

A, B, C = ({"name": f"type-{it}", "replicas": n} for it, n in (("a", 2), ("b", 4), ("c", 5)))
A3 = A | {"replicas": 3}


def record(declare, **options):
    """Declares a handler, and returns the diff, the old and the new value of each of its calls."""
    calls = []

    @declare(**options)
    def changed(diff, old, new):
        calls.append(([tuple(it) for it in diff], old, new))

    return calls


@pytest.mark.parametrize(
    ("to", "field", "expected"),
    [
        ([A3, B], None, [("change", ("spec", "types", "0", "replicas"), 2, 3)]),
        ([A3, B], "spec.types", [("change", ("0", "replicas"), 2, 3)]),
        ([A3, B], "spec.types.0.replicas", [("change", (), 2, 3)]),
        ([A3, B], "spec.types.1.replicas", None),
        ([A3, B], "spec.types[]", [("change", ("0",), A, A3)]),
        ([A3, B], "spec.types[].replicas", [("change", ("0",), 2, 3)]),
        ([C, A3, B], "spec.types[name=type-a].replicas", [("change", (), 2, 3)]),
        ([C, A], "spec.types[]", [("add", ("0",), None, C), ("remove", ("1",), B, None)]),
        ([B, A], "spec.types[]", [("move", ("0",), B, B)]),
    ],
)
def test_the_path_decides_what_the_diff_is_relative_to(bench, to, field, expected):
    calls = record(bench.on.update, field=field)
    bench.create(types=[A, B])
    bench.edit(types=to)
    bench.run_out()
    assert [it[0] for it in calls] == ([expected] if expected else [])
    if field and "[]" in field:
        assert calls[0][1:] == ([A, B], to)


def test_on_field_gets_every_item_at_creation_and_a_missing_list_is_empty(bench):
    calls = record(bench.on.field, field="spec.types[].replicas")
    bench.create(types=[A, B])
    bench.edit(types=None)
    assert calls == [
        ([("add", ("0",), None, 2), ("add", ("1",), None, 4)], [], [A, B]),
        ([("remove", ("0",), 2, None), ("remove", ("1",), 4, None)], [A, B], []),
    ]


def test_a_filter_holds_if_it_holds_for_some_item(bench):
    calls = []

    def declare(id, field="spec.types[].replicas", **filters):
        bench.on.update(id=id, field=field, **filters)(lambda: calls.append(id))

    declare("value", value=4)
    declare("old", old=2)
    declare("new", new=lambda n: n == 3)
    declare("no such value", value=9)
    declare("no such old", old=3)
    declare("added", field="spec.types[]", old=trimtab.ABSENT)
    declare("by name", field="spec.types[name=type-a].replicas", old=2, new=3)
    bench.create(types=[A, B])
    bench.edit(types=[A3, B])
    assert calls == ["value", "old", "new", "by name"]
    bench.edit(types=[A3, B, C])
    assert calls.count("added") == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("change", ())]),
        ({"lists": "items"}, [("change", ("0", "replicas"))]),
        ({"key": ("zone", "replicas")}, [("remove", ("0",)), ("add", ("0",))]),
    ],
)
def test_options_override_the_setting(bench, options, expected):
    bench.settings.diffs.lists = "whole"
    calls = record(bench.on.update, field="spec.types", **options)
    bench.create(types=[A | {"zone": "z"}])
    bench.edit(types=[A3 | {"zone": "z"}])
    [(diff, _, _)] = calls
    assert [it[:2] for it in diff] == expected


def test_data_of_the_wrong_shape_is_a_plain_change(bench):
    calls = record(bench.on.update, field="spec.types[].replicas")
    bench.create(types=[A])
    for types in ({"not": "a list"}, [A, A], [A, A3]):
        bench.edit(types=types)
    assert [it[0] for it in calls] == [
        [("change", (), [A], {"not": "a list"})],
        [("change", (), {"not": "a list"}, [A, A])],
        [("change", ("1",), 2, 3)],
    ]


def test_diffs_are_in_the_debug_log(bench, caplog):
    caplog.set_level(logging.DEBUG, "trimtab")
    record(bench.on.update, id="h")
    bench.create(types=[A, B])
    bench.edit(types=[A3])
    expected = "Handler 'h' gets: change spec.types.0.replicas: 2 -> 3; remove spec.types.1: {"
    assert expected in caplog.text
