"""An index: what handlers have said of many objects, by key."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar, cast

_K = TypeVar("_K")
_V = TypeVar("_V")


class Store(Collection[_V]):
    """The values under one key, one for each object that gave it."""

    __slots__ = ("_values",)

    def __init__(self) -> None:
        self._values: dict[str, _V] = {}

    # It iterates over a copy, since handlers read it from threads and across awaits.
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


class _WritableStore(Store[Any]):
    __slots__ = ()

    def put(self, source: str, value: Any) -> None:
        self._values[source] = value

    def remove(self, source: str) -> None:
        del self._values[source]


class WritableIndex(Index[Any, Any]):
    """An index as the controller has it. Handlers know it only as an `Index`."""

    def __init__(self) -> None:
        self._writable: dict[Any, _WritableStore] = {}
        self._stores = cast(dict[Any, Store[Any]], self._writable)
        self._keys_of: dict[str, tuple[Any, ...]] = {}

    def put(self, source: str, entries: Mapping[Any, Any]) -> None:
        """Replace the entries that came from that source, which is one function on one object."""
        stores = self._writable
        for key, value in entries.items():
            # A store is filled before it is shown, since threads may read at any moment.
            store = stores.get(key) or _WritableStore()
            store.put(source, value)
            stores[key] = store
        for key in self._keys_of.pop(source, ()):
            if key not in entries:
                stores[key].remove(source)
                if not stores[key]:
                    del stores[key]
        if entries:
            self._keys_of[source] = tuple(entries)
