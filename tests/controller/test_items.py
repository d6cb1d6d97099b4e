"""`on.item`: a call for each item, each with its own progress."""

import asyncio
import base64
import random
from collections import namedtuple

import pytest

import trimtab

A, B, C = ({"name": it, "n": n} for it, n in (("a", 2), ("b", 4), ("c", 5)))
A3 = A | {"n": 3}

Call = namedtuple("Call", "op key index old new diff retry")


class Items:
    """A handler that returns its item, and retries for as long as its call is in `failing`."""

    def __init__(self, bench, *failing, **options):
        self.failing, self.calls, self.failures = set(failing), [], 0

        @bench.on.item(field="spec.types", **options)
        async def each(op, key, index, old, new, diff, retry):
            if (op, key) in self.failing:
                self.failures += 1
                raise trimtab.TemporaryError("wait", delay=10)
            self.calls.append(Call(op, key, index, old, new, [tuple(it) for it in diff], retry))
            return new

    @property
    def done(self):
        return [(it.op, it.key) for it in self.calls]


def test_items_are_added_changed_and_removed_and_a_new_order_is_no_change(bench):
    items = Items(bench)
    bench.create(types=[A, B])
    assert bench.status == {"each": {"a": A, "b": B}}
    bench.edit(types=[C, A3])
    bench.edit(types=[A3, C])
    bench.run_out()
    assert [it[:-1] for it in items.calls] == [
        ("add", "a", 0, None, A, [("add", (), None, A)]),
        ("add", "b", 1, None, B, [("add", (), None, B)]),
        ("add", "c", 0, None, C, [("add", (), None, C)]),
        ("remove", "b", 1, B, None, [("remove", (), B, None)]),
        ("change", "a", 1, A, A3, [("change", ("n",), 2, 3)]),
    ]
    assert bench.status == {"each": {"a": A3, "c": C}}
    assert (bench.state["values"], len(bench.writes)) == ([{"spec": {"types": [A3, C]}}], 5)


@pytest.mark.parametrize(
    ("options", "types", "status", "count"),
    [
        (
            {"key": ("name", "n")},
            [A | {"name": "x.y"}],
            {"each": {"x.y/2": A | {"name": "x.y"}}},
            1,
        ),
        ({"status_prefix": "db.groups"}, [A], {"db": {"groups": {"a": A}}}, 1),
        ({"status_prefix": False}, ["p", 7, True, "p"], {"p": "p", "7": 7, "true": True}, 3),
        ({"when": lambda new: new["n"] > 2}, [A, B], {"each": {"b": B}}, 1),
    ],
)
def test_keys_prefixes_and_filters_decide_which_results_land_where(
    bench, options, types, status, count
):
    items = Items(bench, **options)
    bench.create(types=types)
    bench.run_out()
    assert (bench.status, len(items.calls)) == (status, count)


def test_a_replaced_scalar_is_a_removal_and_an_addition(bench):
    items = Items(bench)
    bench.create(types=["p", "q"])
    bench.edit(types=["r", "q"])
    assert bench.status == {"each": {"q": "q", "r": "r"}}
    bench.edit(types=None)
    assert bench.status == {"each": {}}
    assert items.done[2:] == [("remove", "p"), ("add", "r"), ("remove", "r"), ("remove", "q")]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([A, A3], "can't be told apart: not each has its own name"),
        ([{"n": 1}], "with key="),
        ({"a": 1}, "is a dict, not a list"),
    ],
)
def test_items_without_identity_fail_the_handler_and_lose_nothing(bench, bad, message):
    items = Items(bench)
    bench.create(types=[A, B])
    bench.edit(types=bad)
    assert message in bench.unfinished["each"]["message"]
    bench.edit(types=[A3])
    assert bench.status == {"each": {"a": A3}}
    assert items.done[2:] == [("change", "a"), ("remove", "b")]


def test_a_failing_item_neither_blocks_nor_repeats_the_others_across_a_restart(bench):
    items = Items(bench, ("add", "a"))
    bench.create(types=[A, B])
    bench.advance(15)
    bench.edit(types=[C, A3, B])
    assert items.done == [("add", "b"), ("add", "c")]
    bench.crash_and_restart()
    items.failing.clear()
    bench.advance(4)
    assert len(items.calls) == 2
    bench.run_out()
    assert items.done[2:] == [("add", "a")]
    assert items.calls[-1].retry == items.failures
    assert (bench.status, bench.unfinished) == ({"each": {"a": A3, "b": B, "c": C}}, {})


@pytest.mark.parametrize("is_down", [False, True])
def test_an_item_removed_while_its_addition_retries_gets_its_remove(bench, is_down):
    items = Items(bench, ("add", "a"))
    bench.create(types=[B, A])
    with bench.crashed(is_down):
        bench.edit(types=[B])
    bench.run_out()
    assert [(it.op, it.old, it.index, it.retry) for it in items.calls[1:]] == [("remove", A, 1, 0)]


def test_an_item_that_returns_while_its_removal_retries_is_added_again(bench):
    items = Items(bench, ("remove", "a"))
    bench.create(types=[A])
    bench.edit(types=[])
    bench.edit(types=[A])
    bench.run_out()
    assert (items.done, bench.unfinished) == ([("add", "a"), ("add", "a")], {})


def test_a_retrying_change_keeps_its_old_and_sees_the_newest(bench):
    items = Items(bench, ("change", "a"))
    bench.create(types=[A])
    bench.edit(types=[A3])
    bench.edit(types=[B, A | {"n": 9}])
    items.failing.clear()
    bench.run_out()
    assert items.done == [("add", "a"), ("add", "b"), ("change", "a")]
    seen = items.calls[-1]
    assert (seen.old, seen.index, seen.diff) == (A, 1, [("change", ("n",), 2, 9)])


def test_a_crash_in_the_middle_goes_on_where_it_was(bench):
    done = []

    @bench.on.item(field="spec.types")
    async def each(key):
        await asyncio.sleep(30 if key == "b" else 0)
        done.append(key)

    bench.create(types=[A, B, C])
    bench.advance(5)
    assert list(bench.unfinished) == ["each[b]", "each[c]"]
    bench.crash_and_restart()
    bench.run_out()
    assert done == ["a", "b", "c"]


def test_a_refused_result_fails_only_its_item_and_an_edit_runs_it_again(bench):
    items = Items(bench)
    bench.writer.refuses = lambda write: B in write.body.get("status", {}).get("each", {}).values()
    bench.create(types=[B, A])
    bench.run_out()
    assert bench.unfinished["each[b]"]["progress"] == "failed"
    assert bench.status == {"each": {"a": A}}
    bench.edit(types=[B | {"n": 1}, A])
    assert bench.status == {"each": {"a": A, "b": B | {"n": 1}}}
    assert items.done == [("add", "b"), ("add", "a"), ("add", "b")]


def test_a_list_too_large_to_remember_still_gives_the_right_calls_after_a_restart(bench):
    calls, dice = [], random.Random(0)
    blobs = [base64.b64encode(dice.randbytes(3000)).decode() for _ in range(100)]
    types = [{"name": f"i{n}", "blob": it} for n, it in enumerate(blobs)]
    bench.on.item(id="each", field="spec.types")(lambda op, key: calls.append((op, key)))
    bench.create(types=types)
    with bench.crashed():
        bench.edit(types=[types[1] | {"blob": "new"}, *types[2:]])
    bench.run_out()
    assert calls[100:] == [("remove", "i0"), ("change", "i1")]


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_with_random_failures_and_restarts_end_in_step(bench, seed):
    last, dice = {}, random.Random(seed)

    @bench.on.item(field="spec.types")
    async def each(key, new):
        last[key] = "begun"
        if dice.random() < 0.4:
            raise trimtab.TemporaryError("unlucky", delay=10)
        last[key] = new
        return new

    bench.create(types=[])
    for turn in range(60):
        wanted = {it: {"name": it, "n": turn} for it in dice.sample("abcdef", dice.randrange(6))}
        with bench.crashed(dice.random() < 0.1):
            bench.edit(types=list(wanted.values()))
        bench.advance(dice.choice([0, 0, 5, 10]))
    bench.run_out()
    assert (bench.status, bench.unfinished) == ({"each": wanted}, {})
    assert {key: it for key, it in last.items() if it is not None} == wanted


def test_an_item_that_the_new_rule_cannot_name_is_removed_under_the_key_that_it_had(bench, caplog):
    items = Items(bench, key="id")
    bench.create(types=[A])
    bench.edit(types=[{"id": "2"}])
    assert bench.status == {"each": {"2": {"id": "2"}}}
    assert items.done == [("add", "a"), ("remove", "a"), ("add", "2")]
    assert "gets other keys for the items of spec.types" in caplog.text
