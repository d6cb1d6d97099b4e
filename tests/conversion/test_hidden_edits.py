"""F37: an edit wins over the kept values that would hide it, in a few conversions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.conversion import Converter

# How v1 holds the pools that v2 has in a list: a way there, and a way back.
LAYOUTS = {
    "in order": (list, list),
    "by name": (
        lambda pools: {it["name"]: {"size": it["size"]} for it in pools},
        lambda pools: [{"name": name} | it for name, it in pools.items()],
    ),
    "reversed and renamed": (
        lambda pools: [{"id": it["name"], "size": it["size"]} for it in reversed(pools)],
        lambda pools: [{"name": it["id"], "size": it["size"]} for it in reversed(pools)],
    ),
}


class Pools:
    """v1 has one size for a pool, which in v2 an `exact` or else a `floor` overrides."""

    def __init__(self, layout="in order", size_of=None):
        self._there, self._back = LAYOUTS[layout]
        self._size_of = size_of or (lambda it, _: it.get("exact", it.get("floor", it["size"])))
        self._converter = Converter(self._convert, lossless=True)
        self.calls = 0

    def _convert(self, body, version):
        self.calls += 1
        pools = body["spec"]["pools"]
        if version == "v2":
            return body | {"spec": {"pools": self._back(pools)}}
        plain = [{"name": it["name"], "size": self._size_of(it, pools)} for it in pools]
        return body | {"spec": {"pools": self._there(plain)}}

    def resized(self, pools, places):
        """The pools at v2, after those at these places were given the size 7 at v1."""
        old = self._converter.convert(at_v2(pools=pools), "v1")
        edited = self._back(old["spec"]["pools"])
        for place in places:
            edited[place]["size"] = 7
        old["spec"]["pools"], self.calls = self._there(edited), 0
        return self._converter.convert(old, "v2")["spec"]["pools"]


def at_v2(**spec):
    return {"apiVersion": "a.example/v2", "kind": "K", "metadata": {"name": "k"}, "spec": spec}


def pool(number, **more):
    return {"name": f"p{number}", "size": 1, "zone": f"z{number}", **more}


@pytest.mark.parametrize(
    ("layout", "count", "places", "most"),
    [
        ("in order", 5000, [1234], 6),
        ("in order", 500, range(0, 500, 3), 7),
        ("in order", 500, range(500), 7),
        ("by name", 500, range(0, 500, 3), 7),
        # Nothing says which item became which, so that takes a conversion for each bit.
        ("reversed and renamed", 500, range(0, 500, 3), 17),
    ],
)
def test_only_the_values_in_the_way_go(layout, count, places, most):
    pools = Pools(layout)
    found = pools.resized([pool(it, exact=1) for it in range(count)], places)
    assert found == [pool(it, size=7) if it in places else pool(it, exact=1) for it in range(count)]
    assert pools.calls <= most


@settings(max_examples=60)
@given(
    st.sampled_from(list(LAYOUTS)),
    st.lists(
        st.tuples(st.dictionaries(st.sampled_from(["exact", "floor"]), st.just(1)), st.booleans()),
        max_size=40,
    ),
)
def test_each_edit_wins_and_all_else_comes_back(layout, drawn):
    before = [pool(number, **kept) for number, (kept, _) in enumerate(drawn)]
    places = [number for number, (_, is_edited) in enumerate(drawn) if is_edited]
    expected = [pool(n, size=7) if n in places else it for n, it in enumerate(before)]
    assert Pools(layout).resized(before, places) == expected


@pytest.mark.parametrize("count", [20, 500])
def test_the_entries_of_a_map_are_judged_together_too(count):
    calls = []

    def convert(body, version):
        calls.append(version)
        pools = body["spec"].items()
        return body | {"spec": {key: {"size": it.get("exact", it["size"])} for key, it in pools}}

    converter, names = Converter(convert, lossless=True), [f"p{it}" for it in range(count)]
    before = {it: {"size": 1, "exact": 1, "zone": "z"} for it in names}
    old = converter.convert(at_v2(**before), "v1")
    old["spec"] |= {it: {"size": 7} for it in names[::2]}
    calls.clear()
    expected = before | {it: {"size": 7, "zone": "z"} for it in names[::2]}
    assert converter.convert(old, "v2")["spec"] == expected
    assert len(calls) <= 7


def test_one_value_that_hides_every_edit_goes_alone():
    pools = Pools(size_of=lambda it, every: every[0].get("exact", it["size"]))
    found = pools.resized([pool(it, exact=1) for it in range(100)], range(100))
    assert found == [pool(0, size=7), *(pool(it, size=7, exact=1) for it in range(1, 100))]


@pytest.mark.parametrize(
    ("guilty", "most"), [(range(500), 15), (range(0, 500, 2), 15), ((0, 499), 9)]
)
def test_one_edit_that_many_values_hide(guilty, most):
    calls = []

    def convert(body, version):
        calls.append(version)
        pools = body["spec"]["pools"]
        is_pinned = any(it.get("pinned") for it in pools)
        spec = {"pools": [{"name": it["name"]} for it in pools]}
        return body | {"spec": spec | {"paused": is_pinned or body["spec"]["paused"]}}

    converter = Converter(convert, lossless=True)
    pools = [pool(it, pinned=it in guilty) for it in range(500)]
    old = converter.convert(at_v2(pools=pools, paused=True), "v1")
    old["spec"]["paused"] = False
    calls.clear()
    expected = [pool(it) if it in guilty else pool(it, pinned=False) for it in range(500)]
    assert converter.convert(old, "v2")["spec"] == {"pools": expected, "paused": False}
    assert len(calls) <= most
