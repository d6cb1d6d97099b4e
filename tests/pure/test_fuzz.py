"""Each parser gives a result that the rest can use, or its own error, whatever it is fed.

`FUZZ_EXAMPLES=4000` makes a long run of it.
"""

import base64
import json
import re
import time
import tracemalloc
import zlib
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.damage import ODD, as_text, attempt, damaged, fuzz, mutated, scratched, written
from support.strategies import values
from support.versions import versions

from trimtab.client import wire
from trimtab.client.errors import from_reply, retry_after
from trimtab.client.wire import is_later
from trimtab.compat.kopf_format import KopfFormat
from trimtab.compat.storages import StatusDiffBaseStorage, StatusProgressStorage
from trimtab.conversion import Converter
from trimtab.errors import DeclarationError, TrimtabError
from trimtab.kube.labels import ABSENT, PRESENT, SelectorError, field_selector, label_selector
from trimtab.kube.namespaces import Namespaces
from trimtab.kube.resources import EVERYTHING, Resource, parse_selector
from trimtab.state import annotation
from trimtab.state import conversion_annotation as kept
from trimtab.state.child_marks import Marks, address_of
from trimtab.state.digests import DigestCache
from trimtab.state.essence import Scope
from trimtab.state.records import DamagedStateError, NewerStateError, Reason, Subject
from trimtab.values.json import canonical, decode, encode
from trimtab.values.paths import parse_path
from trimtab.webhooks import admission
from trimtab.webhooks.https import RefusedError
from trimtab.webhooks.reviews import request_of

WIDGETS = Resource("test.example", "v1", "widgets", "Widget")
METADATA = {"name": "a", "namespace": "n", "uid": "u", "resourceVersion": "5"}
METADATA |= {"labels": {"a": "b"}, "annotations": {"c": "d"}, "finalizers": ["e/f"]}
ESSENCE = {"spec": {"size": 1, "items": [{"name": "p"}]}}
WIDGET = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": METADATA} | ESSENCE


def texts(*valid):
    near = st.sampled_from(valid).flatmap(lambda it: scratched(it.encode())).map(as_text)
    return st.sampled_from(valid) | near | st.text(max_size=12)


def annotated(annotations):
    return WIDGET | {"metadata": METADATA | {"annotations": annotations}}


@fuzz
@given(
    texts("spec.items[].name", 'a["x.y/z"].0', "a[name=p,b='c d'][2]") | st.lists(ODD) | ODD, values
)
def test_a_path_can_be_followed_through_anything(spec, document):
    if path := attempt(DeclarationError, parse_path, spec):
        assert path.values(document)
        assert decode(encode(path.anchor)) == list(path.anchor)


@fuzz
@given(
    st.dictionaries(
        texts("app", "example.com/a-b") | st.sampled_from([1, None]),
        texts("web", "") | ODD | st.sampled_from([PRESENT, ABSENT]),
        min_size=1,
        max_size=2,
    )
)
def test_a_selector_says_what_it_was_given_and_no_more(wanted):
    if selector := attempt(SelectorError, label_selector, wanted):
        terms = [re.fullmatch(r"(!?)([-\w./]+)(?:=([-\w.]*))?", it) for it in selector.split(",")]
        said = {it[2]: ABSENT if it[1] else PRESENT if it[3] is None else it[3] for it in terms}
        assert said == wanted
    if selector := attempt(SelectorError, field_selector, wanted):
        assert re.sub(r"[^,=]", "", re.sub(r"\\.", "", selector)) == ",".join("=" * len(wanted))


@fuzz
@given(st.lists(texts("shop", "team-*, !team-test", "!*-?", "*a" * 30 + "b"), max_size=2))
def test_namespace_patterns_can_be_matched_and_watched(patterns):
    if namespaces := attempt(TrimtabError, Namespaces, tuple(patterns)):
        # Each pattern adds its namespaces, and having none at all means every namespace.
        each = ["a" * 63 in Namespaces((it,)) for it in patterns]
        assert ("a" * 63 in namespaces) == (any(each) or not patterns)
        assert all(it in namespaces and WIDGETS.path(it) for it in namespaces.names or ())


@fuzz
@given(
    st.lists(
        texts("widgets.v1.test.example", "apps/v1", "v1") | ODD | st.just(EVERYTHING), max_size=4
    ),
    st.dictionaries(
        st.sampled_from(["group", "version", "kind"]), texts("Widget") | ODD, max_size=1
    ),
)
def test_a_resource_selector_can_be_shown_and_applied(parts, keywords):
    if selector := attempt(DeclarationError, parse_selector, tuple(parts), **keywords):
        assert str(selector) and {selector}
        chosen = selector.select([WIDGETS])
        assert selector.select(chosen) == chosen


RETRY = {"progress": "retrying", "baseline": 1, "reason": "update", "attempts": 2}
RETRY |= {"started": 1e9, "retryAt": 2e9, "message": "m", "seen": ["s"]}
ITEM = RETRY | {"parent": "h", "key": "p", "index": 0, "old": 2, "tried": 2}
STATE = {"v": 1, "uid": "u", "revision": 3, "apiVersion": "test.example/v1", "whole": False}
STATE |= {"fields": [["spec", "items"]], "values": [ESSENCE, {"spec": "#digest:0"}, {"name": "p"}]}
STATE |= {"handlers": {"h": RETRY, "h[p]": ITEM}, "succeeded": {"g": 1}}
PROGRESS = {"started": "2030-01-01T00:00:00", "delayed": "2030-01-01T00:01:00+00:00"}
PROGRESS |= {"purpose": "update", "retries": 1, "success": False, "subrefs": ["h/s"]}
OWN = annotation.AnnotationFormat("op.trimtab")


def packed(data):
    return base64.b64encode(zlib.compress(data)).decode()


def subject_of(annotations, **rest):
    handlers = dict.fromkeys("gh", frozenset({Reason.UPDATE}))
    return Subject(annotated(annotations) | rest, ESSENCE, Scope(), DigestCache("u"), handlers)


def use_state(form, annotations, **rest):
    """What a pass does with a state, up to storing it again."""
    subject = subject_of(annotations, **rest)
    if (state := attempt((DamagedStateError, NewerStateError), form.read, subject)) is None:
        assert isinstance(form.erase(subject), dict)
        return
    assert Scope().recall(state.baseline, state.scope, ESSENCE) is not None
    for key, record in state.records.items():
        assert record.attempts >= 0
        for moment in filter(None, (record.started, record.retry_at)):
            assert datetime.fromtimestamp(moment, UTC) + timedelta(days=1)
        above = {key}
        while record and record.parent is not None:
            assert record.parent not in above
            above.add(record.parent)
            record = state.records.get(record.parent)
    # A baseline may be as deep as an object, and then shares that object's fate.
    state = replace(state.map_baselines(lambda _: ESSENCE), revision=state.revision + 1)
    for each in (form, KopfFormat()):
        assert encode(each.write(state, subject, 2**16))


@fuzz
@given(damaged(STATE), st.booleans())
@example(encode(STATE), True)
@example(encode(STATE | {"handlers": {"h": RETRY | {"parent": "h"}}}), False)
@example(encode(STATE | {"handlers": {"h": RETRY | {"started": 1e18}}}), False)
@example(encode(STATE | {"handlers": {"h": RETRY | {"attempts": -1}}}), False)
@example(encode(STATE | {"fields": [["a"] * 2000]}), False)
def test_stored_state_can_be_used_or_is_damaged(data, is_packed):
    text = written({"v": 1, "zlib": packed(data)}) if is_packed else as_text(data)
    use_state(OWN, {"op.trimtab/state": text})


@fuzz
@given(
    st.sampled_from(["h", "h.s", "trimtab-state"]),
    damaged(PROGRESS),
    st.just(encode(ESSENCE)) | damaged(ESSENCE),
)
@example("h", encode(PROGRESS | {"delayed": "9999-12-31T23:59:59-23:00"}), b"{}")
@example("h", written(PROGRESS | {"retries": "@huge"}).encode(), b"{}")
@example("trimtab-state", b"a b", b"{}")
def test_kopfs_state_can_be_used_or_is_damaged(key, progress, baseline):
    stored = {"h": encode(PROGRESS), key: progress, "last-handled-configuration": baseline}
    use_state(KopfFormat(), {f"kopf.zalando.org/{k}": as_text(v) for k, v in stored.items()})


@fuzz
@given(mutated({"kopf": {"progress": {"h": PROGRESS}, "last-handled-configuration": "{}"}}))
@example({"kopf": {"progress": "x"}})
def test_kopfs_state_in_status_can_be_used_or_is_damaged(status):
    form = KopfFormat(progress=StatusProgressStorage(), diffbase=StatusDiffBaseStorage())
    for each in (form, KopfFormat()):
        use_state(each, {"kopf.zalando.org/trimtab-state": "a b"}, status=status)


MARK = {"v": 1, "owner": "o", "parent": "P/n/p", "reconciler": "r", "child": address_of(WIDGET)}


@fuzz
@given(damaged(MARK | {"later": 1}), damaged({"v": 1, "namespaces": ["a", "b"], "later": 1}))
@example(written(MARK | {"later": "@deep"}).encode(), b'{"v":1,"namespaces":["a/b",""]}')
def test_the_marks_of_children_can_be_used_or_are_ignored(mark, elsewhere):
    marks = Marks("op.trimtab")
    body = annotated({marks.annotation: as_text(mark), marks.elsewhere: as_text(elsewhere)})
    assert (found := marks.read(body)) is None or found.child == address_of(body)
    assert all(WIDGETS.path(it) for it in marks.namespaces(body))


FLEETS = Converter(*versions()[2:])
SPEC = {"repository": "a", "tag": "1", "size": 50, "groups": [{"name": "p", "spot": True}]}
FLEET = {"apiVersion": "test.example/v2", "kind": "Fleet", "metadata": METADATA, "spec": SPEC}
OLD_FLEET = FLEETS.convert(FLEET, "v1")
KEPT = json.loads(OLD_FLEET["metadata"]["annotations"][kept.ANNOTATION])


def conversion(body, version):
    request = {"uid": "r", "desiredAPIVersion": f"test.example/{version}", "objects": [body]}
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}


def with_checksum(losses, is_packed):
    data = canonical(losses)
    content = {"zlib": packed(data)} if is_packed else {"kept": losses}
    return encode({"v": 1, "crc": zlib.crc32(data)} | content)


@fuzz
@given(damaged(KEPT) | st.builds(with_checksum, mutated(KEPT["kept"]), st.booleans()))
def test_no_conversion_annotation_makes_a_stored_object_unreadable(data):
    metadata = METADATA | {"annotations": {kept.ANNOTATION: as_text(data)}}
    found = kept.load(as_text(data))
    assert all(isinstance(it, dict) for it in found.losses.values())
    for body, version in ((FLEET, "v1"), (OLD_FLEET, "v2")):
        answer = FLEETS.review(conversion(body | {"metadata": metadata}, version))
        result = decode(encode(answer))["response"]["result"]
        assert result["status"] == "Success" or (found.is_newer and version == "v2"), result


@fuzz
@given(mutated(conversion(FLEET, "v1")) | mutated(conversion(OLD_FLEET, "v2")))
@example(conversion(FLEET | {"metadata": {"annotations": {"a": 1}}}, "v1"))
def test_every_conversion_review_is_answered(review):
    result = decode(encode(FLEETS.review(review)))["response"]["result"]
    assert result["status"] == "Success" or result["message"]


REQUEST = {"uid": "r", "operation": "UPDATE", "name": "a", "namespace": "n", "subResource": "s"}
REQUEST |= {"resource": {"group": "test.example", "version": "v1", "resource": "widgets"}}
REQUEST |= {"userInfo": {}, "object": WIDGET, "oldObject": WIDGET | {"spec": {}}}


@fuzz
@given(mutated({"request": REQUEST}))
@example({"request": REQUEST | {"namespace": 1}})
@example({"request": REQUEST | {"object": {"metadata": {"annotations": 1}}}})
def test_an_admission_review_can_be_used_or_is_refused(review):
    try:
        request = request_of(review)
    except RefusedError as error:
        assert error.code == 400
        return
    assert {Resource(request["resource"].get("group", ""), "v1", "widgets")}
    assert ((request.get("namespace") or "a") in Namespaces(("*",))) is True
    for body in filter(None, map(request.get, ("object", "oldObject"))):
        assert wire.parse_header(encode(body | {"metadata": body.get("metadata") or {}}))
    under_way = admission._Admission(request, {})
    if under_way.is_bookkeeping("e/f"):
        assert request["object"].get("spec") == request["oldObject"].get("spec")
    assert decode(encode(under_way.response())) == {"uid": request["uid"], "allowed": True}


def use_object(raw):
    if header := attempt(wire.GarbledError, wire.parse_header, raw):
        version = header.resource_version
        assert not is_later(version, version)
        assert is_later(version, "5") or is_later("5", version) or int(version) == 5
        body = attempt((wire.GarbledError, wire.TooDeepError), wire.parse_body, raw, WIDGETS)
        assert body is None or isinstance(body["metadata"], dict)


@fuzz
@given(damaged({"type": "ADDED", "object": WIDGET}))
@example(b'{"type":"ADDED","object":' + b"[" * 20_000)
def test_a_watch_line_can_be_used_or_is_garbled(line):
    if event := attempt(wire.GarbledError, wire.parse_event, line):
        assert isinstance(event[0], str)
        use_object(event[1])


@fuzz
@given(damaged({"metadata": {"resourceVersion": "5", "continue": "t"}, "items": [WIDGET]}))
def test_a_list_page_can_be_used_or_is_garbled(data):
    if page := attempt(wire.GarbledError, wire.parse_page, data):
        assert isinstance(page.metadata.version, str)
        for item in page.items or ():
            use_object(bytes(item))


@fuzz
@given(damaged(WIDGET))
@example(b"null")
def test_a_reply_is_a_mapping_or_garbled(data):
    body = attempt((wire.GarbledError, wire.TooDeepError), wire.parse_body, data, WIDGETS)
    assert body is None or isinstance(body, dict)


STATUS = {
    "kind": "Status",
    "code": 410,
    "message": "m",
    "reason": "r",
    "metadata": {"continue": "t"},
}
STATUS |= {"details": {"retryAfterSeconds": 1, "causes": [{"field": "f", "message": "m"}]}}


@fuzz
@given(damaged(STATUS), st.sampled_from([0, 403, 422, 429, 500]))
def test_any_error_in_a_watch_or_reply_becomes_an_api_error(data, code):
    error = from_reply(code, data)
    assert str(error) and isinstance(error.code, int) and isinstance(error.message, str)
    assert 0 <= retry_after(error) <= 300
    assert all(isinstance(it.get("message", ""), str) for it in error.causes)


def test_a_small_annotation_cannot_take_much_memory():
    squeezer = zlib.compressobj(1)
    data = b"".join(squeezer.compress(b" " * 2**20) for _ in range(200)) + squeezer.flush()
    text = written({"v": 1, "zlib": base64.b64encode(data).decode()})
    tracemalloc.start()
    try:
        assert kept.load(text).is_damaged
        with pytest.raises(DamagedStateError):
            annotation.load(text, subject_of({}))
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "parse",
    [
        lambda: wire.parse_event(b'{"a":' + b"[" * 20_000 + b'"' + b'\\"' * 40_000),
        lambda: parse_path("a" + '["' + '\\"' * 100_000),
        lambda: label_selector({"a." * 100_000: "b"}),
        lambda: KopfFormat().read(
            subject_of({"kopf.zalando.org/h": written({"subrefs": list(map(str, range(20_000)))})})
        ),
    ],
    ids=["watch line", "path", "label", "sub-handlers"],
)
def test_long_input_does_not_take_quadratic_time(parse):
    began = time.process_time()
    attempt(TrimtabError, parse)
    assert time.process_time() - began < 3
