"""JSON merge patches: applying them, and finding what they set."""

from collections.abc import Iterator
from typing import Any

from trimtab.values.json import MISSING, Json, same
from trimtab.values.paths import Keys


def merge(target: Any, patch: Any) -> Any:
    """Apply a merge patch (RFC 7386). The result shares untouched parts with `target`."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value) if isinstance(value, dict) else value
    return merged


class Merger:
    """Applies many merge patches in turn. `merge` would copy a large mapping anew for each."""

    __slots__ = ("_copies",)

    def __init__(self) -> None:
        # By their ids, the mappings that it has made, and so may edit.
        self._copies: dict[int, Json] = {}

    def merge(self, target: Any, patch: Json) -> Json:
        """Whatever an earlier call returned may be edited in place."""
        merged = self._copies.get(id(target))
        if merged is None:
            merged = dict(target) if isinstance(target, dict) else {}
            self._copies[id(merged)] = merged
        for key, value in patch.items():
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = (
                    self.merge(merged.get(key), value) if isinstance(value, dict) else value
                )
        return merged


def carry_over(target: Any, before: Json, after: Json) -> Json:
    """`target` with the edits that make `after` of `before`, which is a tidied copy of it."""
    edited = dict(target) if isinstance(target, dict) else {}
    for key in {**before, **after}:
        old, new = before.get(key, MISSING), after.get(key, MISSING)
        if new is MISSING:
            edited.pop(key, None)
        elif not same(old, new):
            is_nested = isinstance(old, dict) and isinstance(new, dict)
            edited[key] = carry_over(edited.get(key), old, new) if is_nested else new
    return edited


def nest(keys: Keys, value: Any) -> Any:
    for key in reversed(keys):
        value = {key: value}
    return value


def dropped(sent: Any, stored: Any, at: Keys = ()) -> Iterator[Keys]:
    """The fields that were sent and that the server did not keep."""
    if sent == stored:
        return
    if isinstance(sent, dict) and isinstance(stored, dict):
        for key, value in sent.items():
            if key in stored:
                yield from dropped(value, stored[key], (*at, key))
            elif value is not None:
                yield from leaves(value, (*at, key))
    elif isinstance(sent, list) and isinstance(stored, list):
        for index, (item, kept) in enumerate(zip(sent, stored, strict=False)):
            yield from dropped(item, kept, (*at, str(index)))


def leaves(patch: Any, at: Keys = ()) -> Iterator[Keys]:
    """The paths at which a merge patch sets a value."""
    if isinstance(patch, dict) and patch:
        for key, value in patch.items():
            yield from leaves(value, (*at, key))
    elif patch is not None:
        yield at
