"""Format 2 of the state: what was begun, tables of items, and outlines of lists."""

import contextlib
import json
import random
import uuid

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.strategies import values

from trimtab.state import annotation
from trimtab.state.digests import DigestCache
from trimtab.state.essence import Scope
from trimtab.state.item_lists import ItemList
from trimtab.state.item_tables import ItemTable, records_of, tabulate
from trimtab.state.outlines import KnownItems
from trimtab.state.records import DamagedStateError, Progress, Reason, Record, State, Subject
from trimtab.values.json import UNKNOWN, canonical, clone, encode
from trimtab.values.list_keys import NO_KEYS
from trimtab.values.patches import merge
from trimtab.values.paths import parse_path

ITEMS = ItemList(parse_path("spec.items"), (), NO_KEYS)
ROOM = 2**18


def subject(essence, digests=None):
    body = {"metadata": {"uid": "u"}}
    return Subject(
        body,
        essence,
        Scope(),
        digests or DigestCache("u"),
        {},
        lists=dict.fromkeys(("each", "second", "third"), ITEMS),
    )


def essence_of(items):
    return {"spec": {"items": items}}


def row(key, index, reason, begun=(), **sides):
    item = {"key": key, "index": index, **sides}
    return f"each[{key}]", Record(None, reason=reason, parent="each", item=item, begun=begun)


@st.composite
def lists_with_records(draw):
    def item(name):
        return draw(st.dictionaries(st.sampled_from("xyz"), values, max_size=2)) | {"name": name}

    listed = [item(it) for it in draw(st.lists(st.sampled_from([*"abcd", 7]), unique=True))]
    records = []
    for name in draw(st.lists(st.sampled_from([*"abcdef", 7]), unique=True)):
        sides = {it: item(name) for it in draw(st.sets(st.sampled_from(["old", "tried"])))}
        begun = tuple(
            item(name) if it else None for it in draw(st.lists(st.booleans(), max_size=2))
        )
        records.append(row(str(name), draw(st.integers(0, 9)), Reason.UPDATE, begun, **sides))
    return essence_of(listed), dict(records)


@settings(max_examples=60)
@given(lists_with_records())
def test_a_table_gives_back_the_records(example):
    essence, records = example
    known = KnownItems(essence)
    table = tabulate(records, ITEMS.find(essence), ITEMS.rules, known)
    stored = msgspec.json.decode(encode(table), type=ItemTable)
    assert canonical(records_of(stored, "each", known)) == canonical(records)


@settings(max_examples=80)
@given(lists_with_records(), st.sampled_from([0, 300, 600, ROOM]))
def test_a_running_operator_gets_back_all_that_it_stored_however_little_fits(example, limit):
    essence, records = example
    records |= {"whole": Record(essence_of([]), begun=(essence,))}
    records |= {"each": Record(essence, begun=(essence,))}
    state, digests = State(essence, Scope(), "v1", records), DigestCache("u")
    text = annotation.dump(state, subject(essence, digests), limit)
    assert annotation.load(text, subject({}, digests)) == state
    # After a restart, the handler is never taken for finished while an item is not.
    restarted = annotation.load(text, subject({})).records
    assert restarted.keys() == records.keys() or restarted["each"].baseline is UNKNOWN


def noisy(count, seed):
    names, dice = random.Random(0), random.Random(seed)
    return [
        {"name": str(uuid.UUID(int=names.getrandbits(128))), "token": dice.randbytes(20).hex()}
        for _ in range(count)
    ]


@pytest.mark.parametrize("count", [100, 1500, 2200, 4000])
def test_the_keys_of_a_list_are_the_last_to_go_even_when_all_of_it_is_replaced(count):
    old, new = noisy(2 * count, 1)[:count], noisy(2 * count, 2)[count:]
    records = [row(it["name"], at, Reason.DELETE, old=it) for at, it in enumerate(old)]
    records += [row(it["name"], at, Reason.CREATE) for at, it in enumerate(new)]
    for unfinished, most in (({}, ROOM // 2), (dict(records), ROOM)):
        state = State(essence_of(new), Scope(), "v1", unfinished)
        text = annotation.dump(state, subject(state.baseline), ROOM, ROOM)
        assert len(text) <= most
        assert annotation.load(text, subject(state.baseline)).baseline == state.baseline
        edited = annotation.load(text, subject(essence_of(new[1:])))
        remembered = edited.baseline["spec"]["items"]
        assert [it["name"] for it in remembered] == [it["name"] for it in new]
        assert (remembered[1:] == new[1:]) == (count <= 2200)
        assert edited.records.keys() == unfinished.keys()


def test_several_handlers_of_one_list_share_the_keys_of_the_items_that_have_gone():
    old, new = noisy(6000, 1)[:3000], noisy(6000, 1)[3000:]
    records = dict(row(it["name"], at, Reason.DELETE, old=it) for at, it in enumerate(old))
    records |= {
        name.replace("each", "second"): msgspec.structs.replace(it, parent="second")
        for name, it in records.items()
    }
    state = State(essence_of(new), Scope(), "v1", records | {"third": Record(essence_of(old))})
    text = annotation.dump(state, subject(state.baseline), ROOM, ROOM)
    restarted = annotation.load(text, subject(essence_of(new[1:]))).records
    assert restarted.keys() == state.records.keys()
    remembered = restarted["third"].baseline["spec"]["items"]
    assert [it["name"] for it in remembered] == [it["name"] for it in old]


# What format 2 looks like on users' objects. Every later release must read this unchanged.
FORMAT_2 = (
    '{"v":1,"uid":"u","revision":3,"apiVersion":"v1","values":[{"spec":{"items":"#digest:aa"}},'
    '{"spec":{"items":"#digest:bb"}},"#digest:"],"handlers":{"whole":{"progress":"waiting",'
    '"baseline":1,"begun":[0]},"each":{"progress":"waiting","baseline":2}},"format":2,'
    '"begun":["each"],"items":{"each":{"table":{"shape":[["name"],["n"]],"rows":[[1,1,"update"],'
    '[["z"],1,"delete","retrying",2,10.5,70.5,[],false,"later"]],"values":[[[{"n":1},[]],null,null],'
    '[0,null]],"beside":["spec","items"]}}},"outlines":{"#digest:aa":{"shape":[["name"],["n"]],'
    '"items":[["a"],["b"]]},"#digest:bb":{"shape":[["name"],[]],"items":[1,["z"]],'
    '"beside":["spec","items"]}}}'
)


def test_format_2_is_read_whole():
    baseline = essence_of([{"name": "a", "n": UNKNOWN}, {"name": "b", "n": UNKNOWN}])
    removed = {"key": "z", "index": 2, "old": {"name": "z", "n": UNKNOWN}}
    records = dict([row("b", 1, Reason.UPDATE, (None,), old={"name": "b", "n": 1})]) | {
        "each": Record(baseline, begun=(baseline,)),
        "whole": Record(essence_of([{"name": "b"}, {"name": "z"}]), begun=(baseline,)),
        "each[z]": Record(
            None, Progress.RETRYING, Reason.DELETE, 2, 10.5, 70.5, "later", (), "each", removed
        ),
    }
    assert annotation.load(FORMAT_2, subject({})) == State(baseline, Scope(), "v1", records, {}, 3)


def test_a_reader_of_format_1_alone_calls_the_handler_for_every_item():
    older = {
        k: v for k, v in json.loads(FORMAT_2).items() if k not in ("items", "outlines", "begun")
    }
    assert annotation.load(json.dumps(older), subject({})).records["each"] == Record(UNKNOWN)


@given(st.integers(0, len(FORMAT_2)), st.integers(0, 6), st.text('{}[]":,019a-', max_size=4))
def test_damage_to_format_2_is_read_or_refused_and_never_crashes(at, cut, junk):
    with contextlib.suppress(DamagedStateError, annotation.NewerStateError):
        state = annotation.load(FORMAT_2[:at] + junk + FORMAT_2[at + cut :], subject({}))
        assert state is None or state.baseline is UNKNOWN or isinstance(state.baseline, dict)


@given(values, st.lists(st.dictionaries(st.sampled_from("ab"), values), max_size=4))
def test_many_patches_merge_as_they_do_one_by_one_and_edit_none_of_their_inputs(target, patches):
    before, drafts, quick, plain = clone([target, patches]), {}, target, target
    for patch in patches:
        quick, plain = merge(quick, patch, drafts), merge(plain, patch)
    assert (quick, [target, patches]) == (plain, before)
