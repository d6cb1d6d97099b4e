"""Tells, with no request, where an object is no longer as it was applied.

Values alone can't tell that, since the server adds defaults and normalises, and webhooks rewrite.
Ownership tells more: whoever changes or removes a field takes it from its manager. But nobody takes
anything by reordering a list, or by writing a Secret's `stringData`. So both are compared.
"""

import enum
from collections.abc import Iterator
from typing import Any, Final

import msgspec

from trimtab.kube.apply.list_members import is_member, positions
from trimtab.kube.apply.managed_fields import Path, applied_by, entries_of, fields_of
from trimtab.kube.quantities import parse_quantity
from trimtab.values.json import MISSING, Json, canonical, same

# The server leaves these out of `managedFields`.
_UNOWNED: Final = ("name", "namespace")


class Evidence(enum.Enum):
    """How a field differs from the manifest."""

    # It is ours, and differs only by defaults or by the spelling of a quantity.
    NORMALISED = enum.auto()
    # It is an empty mapping of ours that a built-in kind does not show. Mostly it never does, but
    # the server also removes one when another manager's apply stops filling it.
    OMITTED = enum.auto()
    # It is ours, and has another value. A webhook may have made that of our own apply.
    REWRITTEN = enum.auto()
    # The items that we list are in another order, or a custom resource lacks an empty value.
    REARRANGED = enum.auto()
    # It is no longer ours.
    TAKEN = enum.auto()


class Difference(msgspec.Struct, frozen=True, gc=False):
    path: Path
    evidence: Evidence
    # A hash of the value that is there, so that a further edit makes another difference.
    found: int


def differences(
    manifest: Json, live: Json, manager: str, *, is_custom: bool
) -> frozenset[Difference]:
    """Where the live object differs from the manifest.

    The differences in the reply to an apply are no drift, since another apply would leave them.
    """
    ours = applied_by(manager, live) or {}
    theirs = [fields_of(it) for it in entries_of(live) if it is not ours]
    root = _Place((), manifest, live, fields_of(ours), theirs, is_custom)
    found: list[Difference] = []
    for key in manifest.keys() - {"apiVersion", "kind"}:
        place = root.field(key)
        if key == "metadata":
            place.wanted = {k: v for k, v in place.wanted.items() if k not in _UNOWNED}
            place.is_custom = False
        found += _compare(place)
    return frozenset(found)


def suspects(found: frozenset[Difference], live: Json, manager: str) -> frozenset[Difference]:
    """The differences that may be drift, for when the reply to the last apply is not known."""
    ours = applied_by(manager, live) or {}
    # The operations by which others have written since we did.
    later = {
        it.get("operation")
        for it in entries_of(live)
        if it is not ours
        and not it.get("subresource")
        and it.get("time", "") >= ours.get("time", "")
    }
    harmless = {Evidence.NORMALISED}
    if not later:
        harmless.add(Evidence.REWRITTEN)
    if "Apply" not in later:
        harmless.add(Evidence.OMITTED)
    return frozenset(it for it in found if it.evidence not in harmless)


class _Place(msgspec.Struct):
    """One value of the manifest, beside what the live object and its managers have there."""

    path: Path
    wanted: Any
    live: Any
    # What we own here, and what each other manager does, as in `fieldsV1`. None is nothing. An
    # empty mapping is the value as one: a scalar, an atomic value, or a mapping less its content.
    ours: Json | None
    theirs: list[Json]
    # A custom resource keeps empty values. A built-in kind leaves them out, or defaults them.
    is_custom: bool

    def field(self, key: str) -> "_Place":
        live = self.live.get(key, MISSING) if isinstance(self.live, dict) else MISSING
        return self.below(f"f:{key}", self.wanted[key], live)

    def below(self, step: str, wanted: Any, live: Any) -> "_Place":
        ours = self.ours.get(step) if self.ours else None
        theirs = [it[step] for it in self.theirs if step in it]
        return _Place((*self.path, step), wanted, live, ours, theirs, self.is_custom)

    def differs(self, evidence: Evidence) -> Difference:
        return Difference(self.path, evidence, hash(canonical(self.live)))


def _compare(place: _Place) -> Iterator[Difference]:
    wanted, live = place.wanted, place.live
    # If anybody owns a part of it, then it is not atomic, and an apply merges it part by part.
    is_merged = bool(place.ours) or any(place.theirs)
    if isinstance(wanted, dict) and (is_merged or _may_be_unlisted(place)):
        ours, present = place.ours or {}, live if isinstance(live, dict) else {}
        for key, it in wanted.items():
            # Most values are ours as a whole and unchanged, and need no closer look.
            if ours.get(f"f:{key}") != {} or not same(present.get(key, MISSING), it):
                yield from _compare(place.field(key))
    elif isinstance(wanted, list) and is_merged:
        yield from _compare_items(place)
    elif place.ours is None and wanted == []:
        # Nobody owns an empty list that merges, so only others' ownership shows an atomic one.
        if live is MISSING and place.is_custom:
            yield place.differs(Evidence.REARRANGED)
        elif live is not MISSING and live and place.theirs:
            yield place.differs(Evidence.TAKEN)
    elif place.ours is None or _is_emptied(place):
        yield place.differs(Evidence.TAKEN)
    elif live is MISSING and wanted == {}:
        yield place.differs(Evidence.REARRANGED if place.is_custom else Evidence.OMITTED)
    elif not same(live, wanted) and (live is not MISSING or wanted):
        is_alike = _includes(live, wanted, is_custom=place.is_custom)
        yield place.differs(Evidence.NORMALISED if is_alike else Evidence.REWRITTEN)


def _may_be_unlisted(place: _Place) -> bool:
    """A mapping that holds only empty lists appears in nobody's fields."""
    return (
        place.ours is None and not place.theirs and bool(place.wanted) and place.live is not MISSING
    )


def _is_emptied(place: _Place) -> bool:
    """Whether we own only the shell of a mapping or list, since its content was removed."""
    wanted, live = place.wanted, place.live
    if isinstance(wanted, dict) and isinstance(live, dict):
        return any(key not in live and (place.is_custom or it) for key, it in wanted.items())
    return place.is_custom and live == [] and wanted != []


def _compare_items(place: _Place) -> Iterator[Difference]:
    ours = [it for it in place.ours or () if is_member(it)]
    named = positions(ours, place.wanted, is_custom=place.is_custom)
    present = positions(named, place.live, is_custom=place.is_custom)
    if len(named) < len(place.wanted) or any(len(it) > 1 for it in present.values()):
        yield place.differs(Evidence.TAKEN)
        return
    for step in named.keys() - present.keys():
        yield place.below(step, None, MISSING).differs(Evidence.REWRITTEN)
    steps = sorted(present, key=named.__getitem__)
    # An apply puts our items in our order, wherever others' items are between them.
    if (order := sorted(steps, key=present.__getitem__)) != steps:
        yield Difference(place.path, Evidence.REARRANGED, hash(tuple(order)))
    for step in steps:
        wanted, live = place.wanted[named[step][0]], place.live[present[step][0]]
        yield from _compare(place.below(step, wanted, live))


def _includes(live: Any, wanted: Any, *, is_custom: bool) -> bool:
    """Whether `live` is `wanted`, but for added defaults and the spelling of quantities."""
    if live is MISSING or (wanted == "" and not is_custom):
        return not wanted
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(
            _includes(live.get(key, MISSING), it, is_custom=is_custom) for key, it in wanted.items()
        )
    if isinstance(wanted, list):
        is_alike = isinstance(live, list) and len(live) == len(wanted)
        return is_alike and all(
            _includes(*pair, is_custom=is_custom) for pair in zip(live, wanted, strict=True)
        )
    try:
        return same(live, wanted) or parse_quantity(live) == parse_quantity(wanted)
    except ValueError:
        return False
