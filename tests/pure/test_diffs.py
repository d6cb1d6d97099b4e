import copy
import json
import pickle
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kopf._cogs.structs import diffs as kopfs
from support.strategies import mappings, pairs, pairs_of_lists, related, text, values

import trimtab
from trimtab.kube.schemas import list_keys_of
from trimtab.values import matching
from trimtab.values.comparing import DiffRules, compare
from trimtab.values.json import UNKNOWN
from trimtab.values.paths import parse_path

A, B, C = ({"name": name, "n": n} for name, n in (("a", 2), ("b", 4), ("c", 5)))
A3 = A | {"n": 3}


def through(path, old, new, rules=DiffRules()):  # noqa: B008
    return compare(old, new, parse_path(path), rules)


def common_length(a, b):
    """The textbook table, as an independent judge of how few moves are enough."""
    row = [0] * (len(b) + 1)
    for x in a:
        above, row = row, [0]
        for j, y in enumerate(b):
            row.append(above[j] + 1 if x == y else max(above[j + 1], row[j]))
    return row[-1]


@settings(max_examples=600)
@given(pairs, st.sampled_from([{}, {"key": "a"}, {"lists": "whole"}]))
def test_applying_a_diff_to_the_old_value_gives_the_new_one(pair, options):
    old, new = pair
    before = text(pair)
    assert text(trimtab.diff(old, new, **options).apply(old)) == text(new)
    assert text(pair) == before


@given(values)
def test_a_value_does_not_differ_from_itself(value):
    assert trimtab.diff(value, json.loads(text(value))) == []


@given(pairs)
def test_a_removals_path_leads_into_the_old_value_and_any_other_into_the_new(pair):
    for op, path, old, new in trimtab.diff(*pair):
        node, expected = (pair[0], old) if op == "remove" else (pair[1], new)
        for key in path:
            node = node[int(key) if isinstance(node, list) else key]
        assert text(node) == text(expected)


@given(pairs_of_lists)
def test_entries_are_sorted_by_index_with_a_removal_first(pair):
    ranks = [(int(it.path[0]), it.op != "remove") for it in trimtab.diff(*pair)]
    assert ranks == sorted(ranks)


SHAPES = st.sampled_from([lambda n: n, lambda n: {"name": f"n{n}"}, lambda n: {"x": [n]}])


@given(st.lists(st.integers(0, 30), unique=True).flatmap(st.permutations), SHAPES)
def test_a_permutation_gives_only_moves_and_the_fewest(order, shape):
    old, new = list(map(shape, sorted(order))), list(map(shape, order))
    diff = trimtab.diff(old, new)
    assert all(
        it.op == "move" and old[it.old_index] == new[int(it.path[0])] == it.old == it.new
        for it in diff
    )
    assert len(diff) == len(order) - common_length(old, new)


@given(st.lists(st.integers(0, 3), max_size=14), st.randoms())
def test_shuffling_repeated_scalars_gives_the_fewest_moves_too(old, dice):
    new = dice.sample(old, len(old))
    assert [it.op for it in trimtab.diff(old, new)] == ["move"] * (
        len(old) - common_length(old, new)
    )


@given(st.lists(values, max_size=6), values, st.integers(0, 6))
def test_one_insertion_or_removal_gives_one_entry(old, item, index):
    new = [*old[:index], item, *old[index:]]
    assert [(it.op, text(it.new)) for it in trimtab.diff(old, new)] == [("add", text(item))]
    assert [(it.op, text(it.old)) for it in trimtab.diff(new, old)] == [("remove", text(item))]


def test_past_the_bound_on_work_a_diff_is_still_correct(monkeypatch):
    monkeypatch.setattr(matching, "MAX_EXACT_PAIRS", 10)
    dice = random.Random(1)
    old, new = ([dice.randrange(5) for _ in range(size)] for size in (200, 180))
    assert trimtab.diff(old, new).apply(old) == new


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (1, True, [("change", (), 1, True)]),
        (
            [{"name": "a", "on": 0}],
            [{"name": "a", "on": False}],
            [("change", ("0", "on"), 0, False)],
        ),
        ({"a": 1}, {"a": 1.0}, []),
        ({}, {"a": None}, [("add", ("a",), None, None)]),
        ({"a": None}, {"a": 1}, [("change", ("a",), None, 1)]),
        ([A, B], [C, A, B], [("add", ("0",), None, C)]),
        ([A, B], [A, C], [("remove", ("1",), B, None), ("add", ("1",), None, C)]),
        ([A, B], [C, A3, B], [("add", ("0",), None, C), ("change", ("1", "n"), 2, 3)]),
        (["a", "b", "c"], ["a", "x", "c"], [("change", ("1",), "b", "x")]),
        (["a", "b"], ["b", "x"], [("remove", ("0",), "a", None), ("add", ("1",), None, "x")]),
        ([1, 1, 2], [1, 2], [("remove", ("1",), 1, None)]),
        ([A, A], [A, A3], [("change", ("1", "n"), 2, 3)]),
        ([A, {"n": 1}], [A, {"n": 2}], [("change", ("1", "n"), 1, 2)]),
        ({"a": [A]}, {"a": None}, [("change", ("a",), [A], None)]),
        ({"a": [A]}, {"a": A}, [("change", ("a",), [A], A)]),
    ],
)
def test_examples(old, new, expected):
    assert text(trimtab.diff(old, new)) == text(expected)
    assert trimtab.diff(old, new) == expected


def test_an_item_that_moves_and_changes_gives_both_entries_and_survives_copying():
    diff = trimtab.diff([A, B, C], [B, C, A3])
    assert diff == [("move", ("2",), A, A3), ("change", ("2", "n"), 2, 3)]
    for same in (diff, copy.deepcopy(diff), pickle.loads(pickle.dumps(diff))):
        assert [it.old_index for it in same] == [0, None]


def test_identity_is_the_key_then_the_schemas_keys_then_the_name():
    old = [{"name": "a", "port": 1, "id": "x"}, {"name": "b", "port": 2, "id": "y"}]
    new = [{"name": "b", "port": 1, "id": "y"}]
    keys = list_keys_of({"x-kubernetes-list-map-keys": ["port"]})

    def removed(rules, *schema):
        return [
            it.old["name"]
            for it in compare(old, new, None, rules, *schema).diff
            if it.op == "remove"
        ]

    assert removed(DiffRules()) == ["a"]
    assert removed(DiffRules(), keys) == ["b"]
    assert removed(DiffRules(key=("id",)), keys) == ["a"]
    assert removed(DiffRules(key=("absent",)), keys) == ["b"]


def test_lists_within_lists():
    old = {"a": [{"name": "p", "b": [{"name": "x", "c": 1}, {"name": "y", "c": 2}]}]}
    new = {
        "a": [
            {"name": "q", "b": [{"name": "z", "c": 9}]},
            {"name": "p", "b": [{"name": "y", "c": 3}]},
        ]
    }
    assert through("a[].b[].c", old, new) == (
        old["a"],
        new["a"],
        [
            ("remove", ("0", "0"), 1, None),
            ("add", ("0", "0"), None, 9),
            ("change", ("1", "0"), 2, 3),
        ],
    )
    assert through("a[name=p].b[].c", old, new).diff == [
        ("remove", ("0",), 1, None),
        ("change", ("0",), 2, 3),
    ]


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        ("t[]", {}, {"t": [A]}, [("add", ("0",), None, A)]),
        ("t[]", {"t": []}, {}, []),
        ("t[]", {"t": [A]}, {"t": None}, [("change", (), [A], None)]),
        ("t[].n", {"t": A}, {"t": [A]}, [("change", (), A, [A])]),
        ("t[].n", {"t": [A, B]}, {"t": [B, A]}, []),
        ("t[].n", {"t": [A, 7]}, {"t": [A, 8]}, []),
        ("t[]", {"t": UNKNOWN}, {"t": [A]}, [("change", (), UNKNOWN, [A])]),
        ("t.0", {"t": {"0": 1}}, {"t": {"0": 2}}, [("change", (), 1, 2)]),
        ("t[0].n", {"t": [A]}, {"t": [B, A]}, [("change", (), 2, 4)]),
        ("t[n=2].name", {"t": [A]}, {"t": "text"}, [("remove", (), "a", None)]),
    ],
)
def test_paths(path, old, new, expected):
    assert through(path, old, new).diff == expected


@given(pairs, st.sampled_from(["a[]", "a[].a[]", "a[].a.0", "a[name=p].a[]", "a.0.1", "a[][]"]))
def test_data_of_any_shape_is_seen_through_a_path_without_an_error(pair, path):
    old, new = ({"a": side} for side in pair)
    assert through(path, old, copy.deepcopy(old)).diff == []
    there, back = (through(path, *sides).diff for sides in ((old, new), (new, old)))
    assert trimtab.diff(old, new) or not (there or back)


KOPF_RULES = DiffRules(by_item=None, loose=True)


@settings(max_examples=400)
@given(
    related(mappings),
    st.sampled_from([None, "a", "a.b"]),
)
def test_the_kopf_profile_gives_kopfs_diff(pair, field):
    old, new = pair
    ours = compare(old, new, field and parse_path(field), KOPF_RULES).diff
    try:
        theirs = kopfs.reduce(kopfs.diff(old, new), tuple(field.split(".")) if field else ())
    except TypeError:  # Kopf raises where a path runs into a scalar.
        return
    # Kopf's order among a mapping's keys is that of a set, which changes from run to run.
    assert sorted(map(text, ours)) == sorted(map(text, theirs))


def test_under_the_kopf_profile_a_number_that_meets_a_list_asks_for_items():
    old, new = {"t": [{"l": [1]}], "m": {"0": [1]}}, {"t": [{"l": [1, 2]}], "m": {"0": [1, 2]}}
    assert through("t.0.l", old, new, KOPF_RULES).diff == [("add", ("1",), None, 2)]
    assert through("m.0", old, new, KOPF_RULES).diff == [("change", (), [1], [1, 2])]


def test_a_diff_prints_readably():
    diff = trimtab.diff({"t": [A, B, C], "x.y": 1}, {"t": [B, C, A3], "s": "z" * 200})
    assert diff.describe() == [
        f'add s: "{"z" * 76}...',
        'remove ["x.y"]: 1',
        'move t.2 (was at 0): {"name":"a","n":3}',
        "change t.2.n: 2 -> 3",
    ]
    assert diff.describe(values=False, limit=1) == ["add s", "and 3 more"]


def test_applying_a_diff_to_another_value_is_an_error():
    with pytest.raises(ValueError, match="not made from that value"):
        trimtab.diff({"a": [1, 2]}, {"a": [1]}).apply({})
