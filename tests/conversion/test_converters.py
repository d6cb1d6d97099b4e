"""`trimtab.conversion`, with no cluster."""

import asyncio
import base64
import copy
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import ROOT
from support.commands import trimtab as command
from support.lab import crd, fields
from support.versions import FEWER_TRIALS, versions

import trimtab
from trimtab.conversion import (
    ConversionError,
    ConversionRequest,
    ConversionResponse,
    Converter,
    StarConverter,
)
from trimtab.conversion.typed import schema_for
from trimtab.state.conversion_annotation import ANNOTATION, OVERFLOW, OVERFLOW_LABEL
from trimtab.testing import ConverterCheckError, check_converters
from trimtab.testing.strategies import values_of

V1, V2, up, down = versions()
FLEETS = Converter(up, down)
SPEC_V1 = {"image": "app:1", "replicas": 2}
SPEC_V2 = {"repository": "app", "tag": "1", "size": 2, "tier": "basic"}
# What server-side apply leaves of a stored object's metadata.
CUT = {"creationTimestamp": "2026-01-01T00:00:00Z"}


def fleet(version, spec, name="a", kind="Fleet", **metadata):
    envelope = {"apiVersion": f"test.example/{version}", "kind": kind}
    return (
        envelope
        | {"metadata": {"name": name, **metadata}}
        | ({} if spec is None else {"spec": spec})
    )


def review(version, *objects):
    request = {
        "uid": "u-1",
        "desiredAPIVersion": f"test.example/{version}",
        "objects": list(objects),
    }
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}


def generated(model):
    schema = schema_for(model)
    content = {key: schema["properties"][key] for key in ("spec", "status")}
    version = model.__definition__.version
    return values_of(schema | {"properties": content}).map(lambda it: fleet(version, None) | it)


def test_a_batch_keeps_its_order_and_may_mix_versions():
    given_ = review("v2", fleet("v1", SPEC_V1, uid="1"), fleet("v2", {"odd": 1}, "b"))
    untouched = copy.deepcopy(given_)
    expected = {
        "uid": "u-1",
        "result": {"status": "Success"},
        "convertedObjects": [fleet("v2", SPEC_V2, uid="1"), fleet("v2", {"odd": 1}, "b")],
    }
    assert FLEETS.review(given_)["response"] == expected
    assert asyncio.run(FLEETS.areview(given_))["response"] == expected
    assert given_ == untouched


async def test_review_works_inside_a_running_loop_too():
    assert FLEETS.review(review("v1", fleet("v2", SPEC_V2)))["response"]["convertedObjects"] == [
        fleet("v1", SPEC_V1)
    ]


@pytest.mark.parametrize(
    ("given_", "expected"),
    [
        (
            review("v2", fleet("v1", SPEC_V1, namespace="n", labels={"broken": ""})),
            "Fleet n/a can't be converted from v1 to v2: up raised ValueError: it is broken.",
        ),
        (
            review("v9", fleet("v1", SPEC_V1)),
            "Fleet a can't be converted from v1 to v9: no converter",
        ),
        (review("v2", fleet("v1", SPEC_V1, kind="Other")), "the converters are for Fleet"),
        (review("v2", {"metadata": {}}), "request.objects[0] is not an object with an apiVersion"),
        (review("v2", fleet("v1", SPEC_V1, annotations=[1])), "annotations that are not a mapping"),
        ({"request": {"uid": "u-1"}}, "request.desiredAPIVersion"),
    ],
)
def test_a_failure_names_the_object_and_the_cause(given_, expected):
    response = FLEETS.review(given_)["response"]
    assert (response["uid"], response["result"]["status"]) == ("u-1", "Failure")
    assert expected in response["result"]["message"]
    assert "convertedObjects" not in response


def test_a_response_comes_only_from_its_request():
    request = ConversionRequest.from_review(review("v2", fleet("v1", {}), fleet("v1", {}, "b")))
    assert request.fail("no").to_review()["response"]["result"]["message"] == "no"
    response = request.succeed(request.objects).to_review()["response"]
    assert response["convertedObjects"][1] == fleet("v2", {}, "b")
    for wrong in (request.objects[:1], request.objects[::-1]):
        with pytest.raises(ConversionError):
            request.succeed(wrong)
    with pytest.raises(TypeError, match="succeed"):
        ConversionResponse("uid")
    with pytest.raises(ConversionError, match="no `request`"):
        ConversionRequest.from_review([])


@settings(max_examples=100)
@given(generated(V1) | generated(V2))
def test_every_object_survives_a_round_trip(body):
    here = body["apiVersion"][-2:]
    there = FLEETS.convert(body, {"v1": "v2", "v2": "v1"}[here])
    assert FLEETS.convert(there, here) == body


@settings(max_examples=100)
@given(generated(V2), generated(V1), st.data())
def test_an_edit_at_v1_wins_and_what_only_v2_has_is_intact(stored, other, data):
    read = FLEETS.convert(stored, "v1")
    pools = data.draw(st.permutations(read["spec"].get("pools", [])))[1:]
    read["spec"] = other["spec"] | {"pools": pools}
    written = FLEETS.convert(read, "v2")
    assert FLEETS.convert(written, "v1")["spec"] == read["spec"]
    assert [written["spec"].get(it) for it in ("tier", "notes")] == [
        stored["spec"].get(it) for it in ("tier", "notes")
    ]
    assert written["status"] == stored["status"]
    groups = {it["name"]: it for it in stored["spec"].get("groups", [])}
    assert written["spec"].get("groups", []) == [groups[it["name"]] for it in pools]


def test_what_was_kept_never_overrides_an_edit():
    class Old(trimtab.CustomResource, group="test.example", version="v1", kind="Pinned"):
        image: str

    class New(trimtab.CustomResource, group="test.example", version="v2", kind="Pinned"):
        tag: str = "latest"
        digest: str | None = None
        zone: str | None = None

    def up(old: Old) -> New:
        return New(tag=old.image)

    def down(new: "New") -> "Old":
        return Old(image=new.digest or new.tag)

    converter = Converter(up, down)
    stored = fleet("v2", None, kind="Pinned") | {"tag": "1", "digest": "sha", "zone": "a"}
    written = converter.convert(converter.convert(stored, "v1") | {"image": "2"}, "v2")
    assert written == fleet("v2", None, kind="Pinned") | {"tag": "2", "zone": "a"}


@pytest.mark.parametrize(
    ("version", "spec", "expected"),
    [
        ("v1", None, None),
        ("v1", {}, {}),
        ("v1", {"replicas": 3}, {"size": 3}),
        ("v1", {"image": "app:1"}, {"repository": "app", "tag": "1"}),
        ("v1", {"pools": [{"name": "p"}]}, {"groups": [{"name": "p"}]}),
        ("v2", {"size": 3, "repository": "app"}, {"replicas": 3}),
    ],
)
def test_a_partial_object_gains_no_fields_and_comes_back(version, spec, expected):
    body = fleet(version, spec, **CUT)
    there = FLEETS.convert(body, {"v1": "v2", "v2": "v1"}[version])
    assert (there.get("spec"), "status" in there) == (expected, False)
    assert FLEETS.convert(there, version) == body


@pytest.mark.parametrize("spec", [{"image": "app:1"}, {"image": "app:1", "pools": None}])
def test_a_cut_object_is_told_from_a_stored_one_though_both_have_managers(spec):
    entry = {"operation": "Apply", "apiVersion": "test.example/v2", "fieldsV1": {}}
    there = FLEETS.convert(fleet("v1", spec, managedFields=[entry], **CUT), "v2")
    assert there["spec"] == {"repository": "app", "tag": "1"}
    whole = fleet("v1", SPEC_V1, managedFields=[entry], **CUT)
    assert FLEETS.convert(whole, "v2") == fleet("v2", SPEC_V2, managedFields=[entry], **CUT)


def test_a_partial_object_still_gets_back_what_was_kept():
    read = FLEETS.convert(fleet("v2", SPEC_V2 | {"tier": "gold"}, **CUT), "v1")
    del read["spec"]["replicas"]
    assert FLEETS.convert(read, "v2")["spec"] == {"repository": "app", "tag": "1", "tier": "gold"}


def test_an_object_that_both_models_reject_still_converts():
    body = fleet("v1", {"image": "App:x", "replicas": 500}, managedFields=[])
    there = FLEETS.convert(body, "v2")
    assert there["spec"] == {"repository": "App", "tag": "x", "size": 500, "tier": "basic"}
    assert FLEETS.convert(there, "v1") == body


@pytest.mark.parametrize("damage", ["", "{", "[]", '{"v":1,"crc":1,"kept":{"v2":{"was":1}}}'])
def test_a_damaged_annotation_leaves_the_object_readable(damage):
    body = fleet("v1", SPEC_V1, annotations={ANNOTATION: damage})
    assert FLEETS.convert(body, "v2") == fleet("v2", SPEC_V2)


def test_what_does_not_fit_is_never_dropped_and_never_fails_a_read():
    noise = base64.b64encode(os.urandom(300_000)).decode()
    compressible = fleet("v2", SPEC_V2 | {"notes": "a" * 900_000})
    assert FLEETS.convert(FLEETS.convert(compressible, "v1"), "v2") == compressible
    with pytest.raises(ConversionError, match="annotations have room for"):
        FLEETS.convert(fleet("v1", SPEC_V1 | {"legacy": noise}), "v2")

    read = FLEETS.convert(fleet("v2", SPEC_V2 | {"notes": noise}), "v1")
    assert read == fleet("v1", SPEC_V1, annotations={ANNOTATION: OVERFLOW})
    full = FLEETS.convert(
        fleet("v2", SPEC_V2 | {"notes": "a"}, annotations={"a": "a" * 262_140}), "v1"
    )
    assert full["metadata"]["labels"] == {OVERFLOW_LABEL: "true"}
    for marked in (read, full):
        with pytest.raises(ConversionError, match="Read and edit it at v2"):
            FLEETS.convert(marked, "v2")


def test_a_star_keeps_what_two_versions_have_while_a_third_is_stored():
    class Hub(trimtab.Model):
        size: int
        zone: str | None = None

    class A(trimtab.CustomResource, group="test.example", version="v1", kind="Star"):
        a: int
        status: dict[str, int] | None = None

    class B(trimtab.CustomResource, group="test.example", version="v2", kind="Star"):
        b: Hub
        status: dict[str, int] | None = None

    class C(trimtab.CustomResource, group="test.example", version="v3", kind="Star"):
        c: Hub
        status: dict[str, str] | None = None

    star = StarConverter(Hub)
    for source, target, function in (
        (A, Hub, lambda it: Hub(size=it.a)),
        (Hub, A, lambda it: A(a=it.size)),
        (B, Hub, lambda it: it.b),
        (Hub, B, lambda it: B(b=it)),
        (C, Hub, lambda it: it.c),
        (Hub, C, lambda it: C(c=it)),
    ):
        function.__annotations__ = {"it": source, "return": target}
        star.register(function)
    written = fleet("v2", None, kind="Star") | {"b": {"size": 1, "zone": "z"}, "status": {"n": 1}}
    read = star.convert(star.convert(written, "v1") | {"a": 2}, "v3")
    assert (read["c"], read["status"]) == ({"size": 2, "zone": "z"}, {})
    assert star.convert(read, "v2") == written | {"b": {"size": 2, "zone": "z"}}
    check_converters(star, examples=10)
    with pytest.raises(trimtab.TrimtabError, match="must take or return Hub"):
        star.register(up)


def rename(body, desired_version):
    old, new = ("replicas", "size") if desired_version == "v2" else ("size", "replicas")
    return {"spec": {new: body["spec"].pop(old)}, "metadata": {"labels": {"a": "b"}, "name": "x"}}


def test_an_untyped_converter_is_lossless_only_if_asked():
    body = fleet("v2", {"size": 1, "zone": "a"}, labels={"a": "b"}) | {"status": {"up": True}}
    plain = fleet("v1", {"replicas": 1}, labels={"a": "b"}) | {"status": {"up": True}}
    assert Converter(rename).convert(body, "v1") == plain
    lossless = Converter(rename, lossless=True)
    assert lossless.convert(lossless.convert(body, "v1"), "v2") == body
    assert ANNOTATION not in str(
        Converter(up, down, lossless=False).convert(fleet("v2", SPEC_V2 | {"notes": "a"}), "v1")
    )


def no_annotations(old): ...
def same_version(old: V1) -> V1: ...
def other_kind(old: V1) -> versions("Other")[1]: ...


@pytest.mark.parametrize(
    ("functions", "expected"),
    [
        ((no_annotations,), "must name its two classes"),
        ((same_version,), "takes and returns v1"),
        ((other_kind,), "same group= and kind="),
        ((up, up), "both convert v1 to v2"),
        ((up, rename), "only one"),
    ],
)
def test_a_mistake_in_a_declaration_fails_at_once(functions, expected):
    with pytest.raises(trimtab.TrimtabError, match=expected):
        Converter(*functions)


def test_the_helper_shows_a_smallest_failing_object():
    check_converters(up, down, examples=20)

    def drifting(old: V1) -> V2:
        new = up(old)
        new.spec.size = max(0, new.spec.size - 1)
        return new

    with pytest.raises(ConverterCheckError, match=r"changes spec\.replicas each time") as failure:
        check_converters(drifting, down)
    assert failure.value.body["spec"] == {"image": "a:0", "replicas": 2}
    with pytest.raises(ConverterCheckError, match="KeyError: 'spec'"):
        check_converters(
            rename, crd=crd("Fleet", spec=fields(replicas="integer"), versions=("v1", "v2"))
        )


def test_check_tries_the_converters_and_leaves_nothing_behind(tmp_path):
    source = (ROOT / "examples/changing-versions/main.py").read_text() + FEWER_TRIALS
    (tmp_path / "main.py").write_text(source)
    (tmp_path / "crd.yaml").write_text(command("crd", "main.py", cwd=tmp_path)[1])
    check = ("check", "main.py", "--against", "crd.yaml")
    assert command(*check, cwd=tmp_path)[0] == 0
    (tmp_path / "main.py").write_text(
        source.replace("size=servers.count", "size=9 // servers.count")
    )
    code, output = command(*check, cwd=tmp_path)
    assert code == 1
    assert "A smallest such example.com/v1 object" in output
    assert {it.name for it in tmp_path.iterdir()} == {"main.py", "crd.yaml"}

    (tmp_path / "main.py").write_text(source.replace("@trimtab.on.convert\ndef v3", "def v3"))
    assert "Nothing converts Cache from v3 to v1" in command("run", "main.py", cwd=tmp_path)[1]
