"""Stands digests in for values that are secret or too large to store, and brings them back."""

import hashlib
from collections import deque
from collections.abc import Iterator
from typing import Any, Final

from trimtab.values.json import UNKNOWN, Json, canonical, encode

MARK: Final = "#digest:"
_MARK_BYTES: Final = MARK.encode()
_UNKNOWN_BYTES: Final = encode(UNKNOWN)
_DIGEST_SIZE: Final = len(MARK) + 24 + 2
# Names and keys are shorter than this. They are kept longest, since they identify items.
_SHORT: Final = 256


def digest(value: Any, uid: str) -> str:
    """Salted with the UID, so that equal values in two objects can't be told to be equal."""
    return hashlib.blake2b(uid.encode() + b"\0" + canonical(value), digest_size=12).hexdigest()


class Vault:
    """The values behind one object's digests, for as long as this process has them."""

    __slots__ = ("_uid", "values")

    def __init__(self, uid: str, values: dict[str, Any] | None = None) -> None:
        self._uid = uid
        self.values = values or {}

    def seal(self, value: Any) -> str:
        """The digest of an escaped value, parts of which may be sealed already."""
        return self.keep(self.restore(value, []) if _MARK_BYTES in encode(value) else value)

    def keep(self, plain: Any) -> str:
        """The digest of a value that has none inside it."""
        mark = self.mark(plain)
        self.values[mark] = plain
        return mark

    def mark(self, plain: Any) -> str:
        return MARK + digest(plain, self._uid)

    def escape(self, value: Any) -> Any:
        """Make a value storable: seal what is UNKNOWN, and text that looks like a digest."""
        data = encode(value)
        if _MARK_BYTES not in data and _UNKNOWN_BYTES not in data:
            return value
        if isinstance(value, dict):
            return {key: self.escape(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.escape(child) for child in value]
        if value is UNKNOWN:
            return MARK
        return self.keep(value) if value.startswith(MARK) else value

    def seal_secret(self, essence: Any) -> Any:
        """Annotations are sealed too, because deployment tools copy the data into them."""
        if not isinstance(essence, dict):
            return essence
        sealed = self._seal_values(self._seal_values(essence, "data"), "stringData")
        if isinstance(sealed.get("metadata"), dict):
            sealed["metadata"] = self._seal_values(sealed["metadata"], "annotations")
        return sealed

    def _seal_values(self, parent: Json, key: str) -> Json:
        if not isinstance(parent.get(key), dict):
            return dict(parent)
        return parent | {key: {name: self.seal(value) for name, value in parent[key].items()}}

    def shrink(self, value: Any, limit: int) -> Any:
        """Seal the largest parts until the JSON takes `limit` bytes, or is one digest."""
        return self._shrink(self.shrink_texts(value, limit), limit, coarse=True)

    def shrink_texts(self, value: Any, limit: int) -> Any:
        """Seal only long texts. If there is none, it is the very same value."""
        return self._shrink(value, limit, coarse=False)

    def _shrink(self, value: Any, limit: int, *, coarse: bool) -> Any:
        size, least = len(encode(value)), _DIGEST_SIZE if coarse else _SHORT
        if size <= max(limit, least):
            return value
        if not isinstance(value, dict | list):
            return self.seal(value)
        children = value.items() if isinstance(value, dict) else enumerate(value)
        sizes = {key: n for key, child in children if (n := len(encode(child))) > least}
        if coarse and size - sum(sizes.values()) + least * len(sizes) > limit:
            return self.seal(value)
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
    """Finds the values behind digests: in the vault, or else in the object as it now is."""

    def __init__(self, vault: Vault, current: list[Any]) -> None:
        self._vault = vault
        self._parts = _parts(current)
        self._present: dict[str, Any] = {}

    def look_up(self, mark: str) -> Any:
        """It goes through the object only as far as it must, and only once for all digests."""
        known, present = self._vault.values, self._present
        if mark not in known:
            for part in () if mark in present or mark == MARK else self._parts:
                present[self._vault.mark(part)] = part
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
