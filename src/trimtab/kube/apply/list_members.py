"""Matches the items of a list with the `k:` and `v:` steps by which `managedFields` names them."""

import functools
from collections.abc import Iterable
from typing import Any

from trimtab.values.json import canonical, decode


def is_member(step: str) -> bool:
    """Whether that step names an item of a keyed list or of a set, and not a field."""
    return step.startswith(("k:", "v:"))


def positions(steps: Iterable[str], items: Any, *, is_custom: bool) -> dict[str, list[int]]:
    """For each step that names some of the items, where those are in the list.

    An item of a manifest may leave out a key that has a default. In a built-in kind, a port's
    protocol is then TCP. Any other default is unknown, so such an item gets the first step that
    agrees with the keys that it has, and that no other item has claimed.
    """
    keyed: dict[bytes, str] = {}
    values: dict[bytes, str] = {}
    names: set[str] = set()
    for step in filter(is_member, steps):
        data, key_names = _read(step)
        (keyed if step[0] == "k" else values)[data] = step
        names.update(key_names)
    found: dict[str, list[int]] = {}
    partial = []
    for at, item in enumerate(items if isinstance(items, list) else ()):
        match = values.get(canonical(item)) if values else None
        if keyed and isinstance(item, dict):
            keys = {name: item[name] for name in names if name in item}
            if "protocol" in names and not is_custom:
                keys["protocol"] = keys.get("protocol") or "TCP"
            match = keyed.get(canonical(keys))
            if match is None and len(keys) < len(names):
                partial.append((at, keys))
        if match is not None:
            found.setdefault(match, []).append(at)
    if partial:
        # Indexed by the keys that the items do have, so that a long list takes linear time.
        shapes = {tuple(sorted(keys)) for _, keys in partial}
        unclaimed: dict[bytes, list[str]] = {}
        for data, step in keyed.items():
            whole = decode(data)
            for shape in shapes:
                given = canonical({name: whole.get(name) for name in shape})
                unclaimed.setdefault(given, []).append(step)
        for at, keys in sorted(partial, key=lambda it: -len(it[1])):
            free = (it for it in unclaimed.get(canonical(keys), ()) if it not in found)
            if (match := next(free, None)) is not None:
                found[match] = [at]
    return found


@functools.lru_cache(1024)  # The children of one reconciler mostly have the same items.
def _read(step: str) -> tuple[bytes, tuple[str, ...]]:
    """The step's value in its canonical spelling, and the names of its keys."""
    value = decode(step[2:])
    return canonical(value), tuple(value) if step[0] == "k" else ()
