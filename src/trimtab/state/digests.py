"""Replaces values that are secret or too large to store with digests, and finds them again."""

import hashlib
from collections import deque
from collections.abc import Iterator
from typing import Any, Final

from trimtab.values.json import UNKNOWN, Json, canonical, encode

MARK: Final = "#digest:"
_MARK_BYTES: Final = MARK.encode()
_UNKNOWN_BYTES: Final = encode(UNKNOWN)
_DIGEST_SIZE: Final = len(MARK) + 24 + 2
# Texts up to this length get digests last, since they include the names that identify items.
_SHORT: Final = 256


def digest(value: Any, uid: str) -> str:
    """Salted with the UID, so that equal values in two objects can't be told to be equal."""
    return hashlib.blake2b(uid.encode() + b"\0" + canonical(value), digest_size=12).hexdigest()


class DigestCache:
    """The values behind one object's digests, for as long as this process has them."""

    __slots__ = ("_uid", "values")

    def __init__(self, uid: str, values: dict[str, Any] | None = None) -> None:
        self._uid = uid
        self.values = values or {}

    def _to_digest(self, value: Any) -> str:
        """Remember an escaped value, which may hold digests already, and return its digest."""
        return self.remember(self.restore(value, []) if _MARK_BYTES in encode(value) else value)

    def remember(self, plain: Any) -> str:
        """Remember a value that has no digest inside it, and return its own digest."""
        mark = self.digest_of(plain)
        self.values[mark] = plain
        return mark

    def digest_of(self, plain: Any) -> str:
        return MARK + digest(plain, self._uid)

    def escape(self, value: Any) -> Any:
        """Make a value storable: put digests for UNKNOWN, and for text that looks like one."""
        data = encode(value)
        if _MARK_BYTES not in data and _UNKNOWN_BYTES not in data:
            return value
        if isinstance(value, dict):
            return {key: self.escape(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.escape(child) for child in value]
        if value is UNKNOWN:
            return MARK
        return self.remember(value) if value.startswith(MARK) else value

    def hide_secret(self, essence: Any) -> Any:
        """Put digests for a Secret's data and annotations, into which tools copy the data."""
        if not isinstance(essence, dict):
            return essence
        hidden = self._hide_values(self._hide_values(essence, "data"), "stringData")
        if isinstance(hidden.get("metadata"), dict):
            hidden["metadata"] = self._hide_values(hidden["metadata"], "annotations")
        return hidden

    def _hide_values(self, parent: Json, key: str) -> Json:
        if not isinstance(parent.get(key), dict):
            return dict(parent)
        return parent | {key: {name: self._to_digest(value) for name, value in parent[key].items()}}

    def shrink(self, value: Any, limit: int) -> Any:
        """Put digests for the largest parts until it fits `limit` bytes, or is one digest."""
        return self._shrink(self.shrink_texts(value, limit), limit, coarse=True)

    def shrink_texts(self, value: Any, limit: int) -> Any:
        """Put digests for long texts only. If there is none, return the very same value."""
        return self._shrink(value, limit, coarse=False)

    def _shrink(self, value: Any, limit: int, *, coarse: bool) -> Any:
        size, least = len(encode(value)), _DIGEST_SIZE if coarse else _SHORT
        if size <= max(limit, least):
            return value
        if not isinstance(value, dict | list):
            return self._to_digest(value)
        children = value.items() if isinstance(value, dict) else enumerate(value)
        sizes = {key: n for key, child in children if (n := len(encode(child))) > least}
        if coarse and size - sum(sizes.values()) + least * len(sizes) > limit:
            return self._to_digest(value)
        smaller: Any = value
        for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
            child = self._shrink(smaller[key], sizes[key] - (size - limit), coarse=coarse)
            if child is not smaller[key]:
                smaller = value.copy() if smaller is value else smaller
                smaller[key] = child
                size -= sizes[key] - len(encode(child))
            if size <= limit:
                break
        return smaller

    def restore(self, value: Any, current: list[Any]) -> Any:
        """Put back what is remembered or still stands anywhere in `current`; else UNKNOWN."""
        return Restorer(self, current).restore(value)


class Restorer:
    """Finds the values behind digests: in the cache, or else in the object as it now is."""

    def __init__(self, digests: DigestCache, current: list[Any]) -> None:
        self._digests = digests
        self._parts = _parts(current)
        self._present: dict[str, Any] = {}

    def look_up(self, mark: str) -> Any:
        """A digest's value, or UNKNOWN. All look-ups share one lazy search of the object."""
        known, present = self._digests.values, self._present
        if mark not in known:
            # The bare mark stands for UNKNOWN, so nothing would match it.
            if mark not in present and mark != MARK:
                for part in self._parts:
                    present[self._digests.digest_of(part)] = part
                    if mark in present:
                        break
            known[mark] = present.get(mark, UNKNOWN)
        return known[mark]

    def restore(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.look_up(value) if value.startswith(MARK) else value
        if not isinstance(value, dict | list) or _MARK_BYTES not in encode(value):
            return value
        if isinstance(value, dict):
            return {key: self.restore(child) for key, child in value.items()}
        return [self.restore(child) for child in value]


def _parts(values: list[Any]) -> Iterator[Any]:
    """Each text, mapping and list in them, the outer ones first, and a shared one only once."""
    waiting, seen = deque(values), set()
    while waiting:
        value = waiting.popleft()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            yield value
            waiting += value.values() if isinstance(value, dict) else value
