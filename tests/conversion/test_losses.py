"""The three-way merge, and its annotation."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import edited, mappings, pairs, text

from trimtab.conversion.losses import Restorer, find_loss
from trimtab.conversion.routes import shortest_routes
from trimtab.kube.apply import managed_fields
from trimtab.state import conversion_annotation as kept


def merged(original, back, now, schema=None):
    loss = find_loss({"x": original}, {"x": back}, schema or {})
    stored = loss and kept.load(kept.dump({"v2": loss}, 10**6)).losses["v2"]
    return Restorer(is_partial=False).restore({"x": now}, stored, {})["x"] if loss else now


@given(pairs)
def test_without_an_edit_the_original_comes_back(pair):
    original, back = pair
    assert text(merged(original, back, back)) == text(original)
    assert find_loss(original, original, {}) is None


@given(pairs.flatmap(lambda pair: st.tuples(st.just(pair), edited(pair[1]))))
def test_any_edit_gives_json(case):
    (original, back), now = case
    json.dumps(merged(original, back, now))


@pytest.mark.parametrize("key", ["name", "host"], ids=["keyed", "unkeyed"])
@given(data=st.data())
def test_hidden_fields_follow_their_items(key, data):
    names = data.draw(st.lists(st.sampled_from("abcdef"), unique=True))
    original = [{key: it, "weight": 1, "hidden": it.upper()} for it in names]
    back = [{key: it, "weight": 1} for it in names]
    order = data.draw(st.permutations(names))[: data.draw(st.integers(0, 6))]
    now = [{key: it, "weight": data.draw(st.integers(1, 2))} for it in order]
    assert merged(original, back, now) == [it | {"hidden": it[key].upper()} for it in now]


@pytest.mark.parametrize(
    ("original", "back", "now", "expected"),
    [
        ({"size": 20, "zone": "a"}, {"size": 9}, {"size": 5}, {"size": 5, "zone": "a"}),
        ({"backup": {"at": 1, "keep": 2}}, {"backup": {"at": 1}}, {}, {}),
        ({"backup": {"keep": 2}}, {}, {"backup": {"at": 1}}, {"backup": {"at": 1, "keep": 2}}),
        (["a", "b", "c"], ["a"], ["z"], ["z", "b", "c"]),
        (["a", "b", "c"], ["a"], ["b"], ["b", "c"]),
        (["x", "y", "z"], ["a", "b"], ["a"], ["a"]),
        (["c", "a", "b"], ["a", "b", "c"], ["a", "b", "c", "d"], ["c", "d", "a", "b"]),
        (
            [{"host": "a", "port": 1, "x": 1}],
            [{"host": "a", "port": 1}],
            [{"host": "b", "port": 2}],
            [{"host": "b", "port": 2}],
        ),
        ([{"name": "a", "x": 1}], [{"name": "a"}], [{"name": "b"}], [{"name": "b"}]),
    ],
)
def test_the_edit_wins_and_the_rest_is_intact(original, back, now, expected):
    assert merged(original, back, now) == expected


def test_format_1_stays_readable():
    """Never edit this literal: objects in clusters hold its like."""
    stored = '{"v":1,"crc":3185440957,"kept":{"v2":{"in":{"spec":{"in":{"backup":{"in":{"keep":{"was":2}},"new":true},"ports":{"ids":["bcf63733"],"in":{"0":{"in":{"tls":{"was":true}}}}},"size":{"back":"8eba7fddfa15f905","was":20},"users":{"by":["name"],"from":[0,1],"ids":["a","b"],"in":{"0":{"in":{"admin":{"was":true}}}},"more":[[2,{"name":"c"}]]}}}}}}}'
    back = {"spec": {"size": 9, "users": [{"name": "b"}, {"name": "a"}], "ports": [{"port": 1}]}}
    assert Restorer(is_partial=False).restore(back, kept.load(stored).losses["v2"], {})["spec"] == {
        "size": 20,
        "backup": {"keep": 2},
        "users": [{"name": "b"}, {"name": "a", "admin": True}, {"name": "c"}],
        "ports": [{"port": 1, "tls": True}],
    }
    assert kept.load('{"v":1,"overflow":true}').has_overflowed
    assert kept.load('{"v":2,"kept":[]}').is_newer


@given(st.dictionaries(st.sampled_from(["v1", "v2"]), mappings, min_size=1), st.data())
def test_a_damaged_annotation_is_never_taken_for_other_data(losses, data):
    whole = kept.dump(losses, data.draw(st.sampled_from([0, 10**6])))
    assert kept.load(whole).losses == losses
    at = data.draw(st.integers(0, len(whole)))
    found = kept.load(whole[:at] + data.draw(st.text(max_size=2)) + whole[at + 1 :])
    assert found.losses in ({}, losses)


@given(st.sets(st.tuples(st.sampled_from("abcd"), st.sampled_from("abcd"))))
def test_routes_are_connected_and_shortest(hops):
    routes = shortest_routes(hops)
    for (start, end), route in routes.items():
        assert [start, *(it[1] for it in route)] == [*(it[0] for it in route), end]
        for hop in (it for it in hops if it[0] == end and it[1] != start):
            assert len(routes[start, hop[1]]) <= len(route) + 1


@given(
    st.sets(
        st.lists(st.sampled_from(["f:a", "f:b", 'k:{"n":1}', 'v:"x"']), min_size=1, max_size=3).map(
            tuple
        )
    )
)
def test_owned_paths_survive_their_spelling_and_a_merge(paths):
    entry = {"manager": "m", "operation": "Update"}
    halves = [entry | {"fieldsV1": managed_fields.as_fields(sorted(paths)[n::2])} for n in (0, 1)]
    [both] = managed_fields.merged(halves)
    assert set(managed_fields.owned(both["fieldsV1"])) == paths
