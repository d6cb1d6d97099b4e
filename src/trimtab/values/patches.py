"""JSON merge patches: applying them, and finding what they set."""

from collections.abc import Iterator
from typing import Any

from trimtab.values.json import MISSING, Json, same
from trimtab.values.paths import Keys


def merge(target: Any, patch: Any, drafts: dict[int, Json] | None = None) -> Any:
    """Apply a merge patch (RFC 7386). The result shares untouched parts with `target`.

    To apply many patches in turn without copying a large mapping for each, pass the same `drafts`
    to every call. It collects the copies by their ids, and later calls edit those in place.
    """
    if not isinstance(patch, dict):
        return patch
    merged = drafts.get(id(target)) if drafts else None
    if merged is None:
        merged = dict(target) if isinstance(target, dict) else {}
        if drafts is not None:
            drafts[id(merged)] = merged
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = merge(merged.get(key), value, drafts)
        else:
            merged[key] = value
    return merged


def carry_over(target: Any, before: Json, after: Json) -> Json:
    """Make to `target` the edits that turn `before`, a tidied copy of it, into `after`."""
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
    """The merge patch that sets `value` at that path."""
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
