"""Essences, and the formats in which state is stored."""

import base64
import contextlib
import json
import random
import re
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kopf import AnnotationsProgressStorage
from support.strategies import mappings, text, values

from trimtab.compat.kopf_format import KopfFormat
from trimtab.state import annotation
from trimtab.state.digests import DigestCache
from trimtab.state.essence import Scope
from trimtab.state.records import (
    DamagedStateError,
    NewerStateError,
    Progress,
    Reason,
    Record,
    State,
    Subject,
)
from trimtab.values.json import UNKNOWN, same
from trimtab.values.patches import merge
from trimtab.values.paths import parse_path

FORMATS = [annotation.AnnotationFormat("op.trimtab"), KopfFormat(), KopfFormat("own.example")]
LEGAL_KEY = re.compile(r"[a-z.]+/[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)

paths = st.tuples(st.sampled_from(["spec", "status"]), *[st.sampled_from(["a", "b", "0"])] * 2)
scopes = st.builds(
    Scope,
    st.booleans(),
    st.lists(paths.flatmap(lambda it: st.sampled_from([it[:1], it[:2], it])), max_size=3).map(
        tuple
    ),
)
bodies = st.fixed_dictionaries(
    {"metadata": st.just({"uid": "u"})}, optional={"spec": mappings, "status": mappings}
)


def subject(essence, annotations=None, uid="u", digests=None, handlers=(), **options):
    body = {
        "apiVersion": "v1",
        "kind": "K",
        "metadata": {"uid": uid, "annotations": annotations or {}},
    }
    reasons = dict.fromkeys(handlers, frozenset({Reason.UPDATE}))
    return Subject(body, essence, Scope(), digests or DigestCache(uid), reasons, **options)


def stored(form, state, limit=2**18, **options):
    return merge({}, form.write(state, subject(state.baseline, **options), limit))["metadata"][
        "annotations"
    ]


@given(bodies, scopes, scopes)
def test_an_unedited_object_shows_no_change_whatever_was_watched_before(body, before, now):
    essence = now.essence(body)
    assert text(now.recall(before.project(before.essence(body)), before, essence)) == text(essence)


@given(bodies, bodies, scopes)
def test_a_watched_field_is_recalled_as_it_was(old, new, scope):
    recalled = scope.recall(scope.project(scope.essence(old)), scope, scope.essence(new))
    for path in map(parse_path, scope.fields):
        assert same(path.values(recalled), path.values(old))


def test_the_essence_leaves_out_bookkeeping():
    annotations = dict.fromkeys(
        [
            "mine",
            "x.example/mine",
            "op.trimtab/state",
            "kopf.zalando.org/fn",
            "a.kopf.zalando.org/fn",
            "y.example/kopf-managed",
            "y.example/fn",
            "kubectl.kubernetes.io/last-applied-configuration",
        ],
        "1",
    )
    body = {
        "kind": "K",
        "data": 1,
        "status": {"a": 1, "b": 2},
        "metadata": {"name": "n", "annotations": annotations},
    }
    assert Scope(True, (("status", "a"),)).essence(body) == {
        "data": 1,
        "status": {"a": 1},
        "metadata": {"annotations": {"mine": "1", "x.example/mine": "1"}},
    }


records = st.builds(
    Record,
    baseline=st.none() | mappings,
    progress=st.sampled_from(Progress),
    reason=st.sampled_from([Reason.CREATE, Reason.UPDATE]),
    attempts=st.integers(0, 9),
    started=st.just(1700000000.25),
    retry_at=st.none() | st.just(1700000060.5),
    message=st.text(max_size=5),
    seen=st.just(()),
    parent=st.none() | st.just("p"),
    item=st.none()
    | st.fixed_dictionaries({"key": st.just("k"), "index": st.just(2)}, optional={"old": values}),
)


@given(
    st.sampled_from(FORMATS),
    mappings,
    st.dictionaries(st.text(min_size=1, max_size=100), records, max_size=3),
)
def test_state_comes_back_as_it_was_stored_under_legal_keys_for_any_id(form, baseline, records):
    state, digests = State(baseline, Scope(), "v1", records), DigestCache("u")
    annotations = stored(form, state, digests=digests, handlers=records)
    assert all(LEGAL_KEY.fullmatch(key) for key in annotations)
    back = form.read(subject(baseline, annotations, digests=digests, handlers=records))
    assert back == state
    assert text(back.baseline) == text(baseline)
    assert (
        merge(annotations, form.erase(subject(baseline, annotations))["metadata"]["annotations"])
        == {}
    )


@given(st.text("ab_/.<>", max_size=100).map(lambda it: f"f{it}n"))
def test_progress_is_stored_under_the_very_keys_that_kopf_reads(key):
    state = State({}, Scope(), "v1", {key: Record(None, Progress.RETRYING, Reason.CREATE, 1, 1.0)})
    keys = set(stored(KopfFormat(), state)) - {"kopf.zalando.org/trimtab-state"}
    assert keys == set(AnnotationsProgressStorage().make_keys(key))


def large(shape, seed=0):
    dice = random.Random(seed)

    def noise(size):
        return base64.b64encode(dice.randbytes(size)).decode()

    return {
        "one value": lambda: {"data": {"big": noise(600_000), "small": "kept"}},
        "many keys": lambda: {"data": {noise(12): noise(30) for _ in range(10_000)}},
        "many items": lambda: {"spec": [{"name": f"n{i}", "v": noise(600)} for i in range(600)]},
        "wide top": lambda: {noise(30): 1 for _ in range(9_000)},
    }[shape]()


@pytest.mark.parametrize("form", FORMATS[:2])
@pytest.mark.parametrize("limit", [1024, 2**18])
@pytest.mark.parametrize("shape", ["one value", "many keys", "many items", "wide top"])
def test_large_state_fits_and_an_unchanged_object_is_recognised_after_a_restart(form, shape, limit):
    essence = large(shape)
    annotations = stored(form, State(essence, Scope(), "v1"), limit)
    assert sum(map(len, annotations.values())) <= limit + 3
    assert form.read(subject(essence, annotations)).baseline == essence
    assert form.read(subject(large(shape, 1), annotations)).baseline != large(shape, 1)


def test_the_largest_values_go_first_so_that_items_keep_their_names():
    annotations = stored(FORMATS[0], State(large("many items"), Scope(), "v1"))
    items = FORMATS[0].read(subject({}, annotations)).baseline["spec"]
    assert [it["name"] for it in items] == [f"n{i}" for i in range(600)]
    assert any(it["v"] is UNKNOWN for it in items)


@pytest.mark.parametrize("form", FORMATS[:2])
def test_a_secret_is_stored_as_digests_that_differ_between_objects(form):
    essence = {"data": {"k": "c2VjcmV0"}, "metadata": {"annotations": {"copy": "c2VjcmV0"}}}
    state = State(essence, Scope(), "v1", {"h": Record(essence, Progress.RETRYING)})
    for each in (state, State(essence, Scope(), "v1")):
        one, two = (json.dumps(stored(form, each, uid=uid, hide_values=True)) for uid in "uv")
        assert "c2VjcmV0" not in one
        assert set(re.findall("#digest:[0-9a-f]+", one)).isdisjoint(
            re.findall("#digest:[0-9a-f]+", two)
        )
        assert "#digest:" in one


# What format 1 looks like on users' objects. Every later release must read these unchanged.
FORMAT_1 = (
    '{"v":1,"uid":"u","revision":3,"apiVersion":"example.com/v1",'
    '"values":[{"spec":{"n":2}},{"spec":{"n":1}},{"name":"a"}],"whole":false,"fields":[["spec","n"]],'
    '"handlers":{"fn/spec.n":{"progress":"retrying","baseline":1,"reason":"update","attempts":2,'
    '"started":10.5,"retryAt":70.5,"message":"later"},"each[a]":{"progress":"failed","reason":"delete",'
    '"seen":["ab"],"parent":"each","key":"a","index":4,"old":2}},"succeeded":{"made":9}}'
)


def test_format_1_is_read_whole_plain_or_compressed():
    expected = State(
        {"spec": {"n": 2}},
        Scope(False, (("spec", "n"),)),
        "example.com/v1",
        {
            "fn/spec.n": Record(
                {"spec": {"n": 1}}, Progress.RETRYING, Reason.UPDATE, 2, 10.5, 70.5, "later"
            ),
            "each[a]": Record(
                None,
                Progress.FAILED,
                Reason.DELETE,
                seen=("ab",),
                parent="each",
                item={"key": "a", "index": 4, "old": {"name": "a"}},
            ),
        },
        {"made": 9},
        3,
    )
    packed = json.dumps(
        {"v": 1, "zlib": base64.b64encode(zlib.compress(FORMAT_1.encode())).decode()}
    )
    assert (
        annotation.load(FORMAT_1, subject({})) == annotation.load(packed, subject({})) == expected
    )
    assert annotation.dump(expected, subject({}), 2**18) == FORMAT_1


def test_format_1_digests_are_still_recognised():
    stored = '{"v":1,"uid":"u","revision":1,"apiVersion":"v1","values":[{"data":"#digest:c6015a0233f264d1ca71a0c5"}]}'
    essence = {"data": {"b": [1, "é"], "a": None}}
    assert annotation.load(stored, subject(essence)).baseline == essence


@given(st.integers(0, len(FORMAT_1)), st.integers(0, 6), st.text('{}[]":,19a-', max_size=4))
def test_damaged_state_is_read_or_refused_and_never_crashes(at, cut, junk):
    with contextlib.suppress(DamagedStateError, NewerStateError):
        state = annotation.load(FORMAT_1[:at] + junk + FORMAT_1[at + cut :], subject({}))
        assert state is None or isinstance(state.baseline, dict)


@given(
    mappings,
    st.sampled_from(["kopf.zalando.org", "own.example", "x" * 50 + ".example"]),
    st.sampled_from([80, 2**18]),
    st.booleans(),
    st.sampled_from([None, "touch-dummy", "handle", "someone-elses"]),
)
def test_the_shortcut_to_kopfs_baseline_does_what_its_storages_do(spec, prefix, limit, hide, left):
    quick, slow = KopfFormat(prefix), KopfFormat(prefix)
    slow._shortcut = None
    state, options = (
        State({"data": spec}, Scope(), "v1"),
        {"handlers": ["handle"], "hide_values": hide},
    )
    before = {f"{prefix}/{left}": '{"started":"2020-01-01T00:00:00"}'} if left else {}
    assert quick._shortcut.covers(subject({}, before)) == (left is None)
    patch, wanted = (it.write(state, subject({}, before, **options), limit) for it in (quick, slow))
    assert patch == wanted
    for annotations in (before, before | stored(slow, state, limit, **options)):
        own, theirs = (
            it.read(subject(state.baseline, annotations, **options)) for it in (quick, slow)
        )
        assert own == theirs
