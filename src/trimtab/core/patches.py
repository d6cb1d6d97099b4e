"""JSON merge patches, and their translation into JSON patches that are safe in a race.

A merge patch on a custom resource's `/status` ignores `metadata.uid`, so it can land on a new
object of the same name. A JSON patch can test the UID, and unlike a resourceVersion that test
does not fail whenever someone edits another field.
"""

from collections.abc import Iterator
from typing import Any, Final

from trimtab.core.paths import Keys
from trimtab.core.values import MISSING, Json, same

# The server refuses more than 10,000 operations.
_MAX_OPERATIONS: Final = 5_000
_SHARED_LISTS: Final = ("/metadata/finalizers", "/status/conditions")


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


def operations(current: Json, desired: Json, *, exact: bool = False) -> list[Json]:
    """The JSON patch from `current` to `desired`, or nothing if they are the same.

    It fails on another object, and where it would overwrite a mapping, a finalizer or a
    condition that appeared meanwhile. With `exact`, it fails after any edit at all.
    """
    found = [] if desired is current else changes(current, desired)
    if not found:
        return []
    if len(found) > _MAX_OPERATIONS:
        exact, found = True, changes(current, desired, descend=False)
    guard = "resourceVersion" if exact else "uid"
    return [_test(f"/metadata/{guard}", current["metadata"][guard]), *found]


def changes(
    current: Json, desired: Json, at: str = "", *, descend: bool = True, guarded: bool = True
) -> list[Json]:
    found: list[Json] = []
    # Most values are shared, and so are passed over at little cost.
    keys = [key for key, new in desired.items() if current.get(key, MISSING) is not new]
    if not current.keys() <= desired.keys():
        keys += [key for key in current if key not in desired]
    for key in keys:
        old, new = current.get(key, MISSING), desired.get(key, MISSING)
        path = f"{at}/{key.replace('~', '~0').replace('/', '~1')}"
        if descend and isinstance(old, dict) and isinstance(new, dict):
            found += changes(old, new, path, guarded=guarded)
        elif not same(old, new):
            if guarded and (path in _SHARED_LISTS or (old is MISSING and isinstance(new, dict))):
                # The server takes a test for null as a test for absence.
                found.append(_test(path, None if old is MISSING else old))
            if new is MISSING:
                found.append({"op": "remove", "path": path})
            else:
                found.append({"op": "add", "path": path, "value": new})
    return found


def _test(path: str, value: Any) -> Json:
    return {"op": "test", "path": path, "value": value}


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
