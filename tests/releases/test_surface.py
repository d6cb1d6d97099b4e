"""A program written against a release keeps working: the public surface may only grow."""

from typing import TypedDict, Unpack

import pytest
from releases.growth import breaks
from releases.record import recorded, surface_of
from releases.stage import RELEASES
from releases.surface import describe, describe_class
from support.commands import ROOT

import trimtab


@pytest.fixture(scope="module")
def current():
    return surface_of(ROOT)


@pytest.mark.parametrize("release", RELEASES, ids=lambda it: it.name)
def test_all_that_was_released_is_still_there(release, current):
    assert breaks(recorded(release, "surface"), current) == []


def released(a, /, b, c=1, *rest, d, e="x", **others): ...


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (lambda a, /, b, c=1, *rest, d, **others: 0, ["e is gone"]),
        (lambda a, /, b, c=1, *rest, d, f="x", **others: 0, ["e is gone"]),
        (
            lambda a, /, z, c=1, *rest, d, e="x", **others: 0,
            ["b is gone", "z is new, and required"],
        ),
        (
            lambda a, /, c=1, b=0, *rest, d, e="x", **others: 0,
            ["b is no longer at position 1", "c is no longer at position 2"],
        ),
        (lambda a, /, b, c=1, *rest, d, e="x", f, **others: 0, ["f is new, and required"]),
        (lambda a, /, b, c=2, *rest, d, e="x", **others: 0, ["the default of c was 1, and is 2"]),
        (
            lambda a, /, b, c=True, *rest, d, e="x", **others: 0,
            ["the default of c was 1, and is True"],
        ),
        (lambda a, /, b, c=1, *rest, d, e, **others: 0, ["e is required now"]),
        (lambda a, b, /, c=1, *rest, d, e="x", **others: 0, ["b can no longer be passed by name"]),
        (lambda a, /, b, c=1, f=0, *rest, d, e="x", **others: 0, ["* is no longer at position 3"]),
        (lambda a, /, b, c=1, *, d, e="x": 0, ["* is gone", "** is gone"]),
        # These have only grown.
        (lambda a, /, b, c=1, *rest, f=0, e="x", d=0, **others: 0, []),
        (lambda renamed, b, c=1, *args, d, e="x", **kwargs: 0, []),
    ],
)
def test_a_signature_may_grow_but_not_break(edited, expected):
    found = breaks(dict(describe(released, "f")), dict(describe(edited, "f")))
    assert found == [f"f(): {it}" for it in expected]


def test_a_decorators_options_count_as_parameters_and_so_does_being_async():
    def before(**options: Unpack[TypedDict("Before", {"id": str, "idle": int}, total=False)]): ...

    async def after(**options: Unpack[TypedDict("After", {"id": str})]): ...

    assert breaks(dict(describe(before, "f")), dict(describe(after, "f"))) == [
        "f(): is async now",
        "f(): id is required now",
        "f(): idle is gone",
    ]


def test_a_class_may_lose_neither_a_base_nor_a_member():
    class Before(trimtab.TrimtabError):
        __module__ = "trimtab"

        def __init__(self):
            self.code = self._private = 1

        def wait(self, timeout=1): ...

    class After(Exception):
        __module__ = "trimtab"

        def __init__(self):
            self.status = 1

        def wait(self, seconds=1): ...

    assert breaks(dict(describe_class(Before, "C")), dict(describe_class(After, "C"))) == [
        "C is a TrimtabError: is gone",
        "C.code: is gone",
        "C.wait(): timeout is gone",
    ]


@pytest.mark.parametrize(
    "fact",
    [
        "trimtab.adopt",
        "kopf.on.create",
        "trimtab.Client.wait_ready()",
        "trimtab.testing.ControlPlane.token",
        "a handler of on.reconcile takes children",
        "Trimtab's settings.queueing.workers",
        "Kopf's settings.diffs.lists",
        "$ trimtab run -A",
        "$ trimtab run reads $TRIMTAB_NAME",
        "reads $KUBECONFIG",
        "the fixture run_operator",
    ],
)
def test_each_sort_of_fact_is_recorded_and_missed_when_it_goes(fact, current):
    without = {key: it for key, it in current.items() if key != fact}
    assert f"{fact}: is gone" in breaks(recorded(RELEASES[0], "surface"), without)


def test_a_setting_keeps_its_default():
    assert breaks({"workers": "16"}, {"workers": "8", "new": "1"}) == ["workers: was 16, and is 8"]
