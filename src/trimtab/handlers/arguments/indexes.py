"""An index: what handlers have said of many objects, by key."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


class Store(Collection[_V]):
    """The values under one key, one for each object that gave it."""

    __slots__ = ("_values",)

    def __init__(self) -> None:
        self._values: dict[str, _V] = {}

    # Over a copy, since handlers read it from threads and across awaits.
    def __iter__(self) -> Iterator[_V]:
        return iter(list(self._values.values()))

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, value: object) -> bool:
        return value in list(self._values.values())

    def __repr__(self) -> str:
        return repr(list(self))


class Index(Mapping[_K, Store[_V]]):
    """What an `on.index` function has returned: a `Store` of values for each key.

    It is read-only and always current. A key that no object gives any longer is a KeyError.
    """

    def __init__(self) -> None:
        self._stores: dict[_K, Store[_V]] = {}
        self._keys_of: dict[str, tuple[_K, ...]] = {}

    def __getitem__(self, key: _K) -> Store[_V]:
        return self._stores[key]

    def __iter__(self) -> Iterator[_K]:
        return iter(list(self._stores))

    def __len__(self) -> int:
        return len(self._stores)

    def __repr__(self) -> str:
        return repr(self._stores)

    def items(self) -> Any:
        """The keys and their stores, safe to loop over while the index changes."""
        return dict(self._stores).items()

    def values(self) -> Any:
        """The stores, safe to loop over while the index changes."""
        return dict(self._stores).values()

    def _put(self, uid: str, entries: Mapping[_K, _V]) -> None:
        """In place of what that object gave before."""
        for key, value in entries.items():
            store = self._stores.get(key) or Store()
            store._values[uid] = value
            self._stores[key] = store
        for key in self._keys_of.pop(uid, ()):
            if key not in entries:
                del self._stores[key]._values[uid]
                if not self._stores[key]:
                    del self._stores[key]
        if entries:
            self._keys_of[uid] = tuple(entries)
