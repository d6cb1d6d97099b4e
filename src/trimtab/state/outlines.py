"""An outline keeps the keys of a list that is too large to store whole.

The list itself is stored as one digest. If it has changed by the time that the state is read, the
outline still says which items it had, so that each gets the right one of add, change and remove.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

import msgspec

from trimtab.state.item_lists import KeyedList, Location, list_at
from trimtab.values.json import UNKNOWN
from trimtab.values.matching import identity_of
from trimtab.values.paths import Keys

_MOST_FIELDS: Final = 100

# A list of the values of an item's identifying fields, or of the scalar that it is. Or a number,
# for an item that is among `KnownItems`: its position there, less that of the last such, less 1.
# Items that stand in the same order thus give a run of zeros, which compresses to nothing.
Reference = int | list[Any]


class Shape(msgspec.Struct, frozen=True, array_like=True):
    """The fields that identify an item, and the others that items have."""

    fields: Keys
    others: Keys

    def identity(self, item: Any) -> list[Any]:
        return [item[name] for name in self.fields] if self.fields else [item]

    def item(self, identity: list[Any]) -> Any:
        """An item of which only its identity is known."""
        if not self.fields:
            return identity[0]
        return dict.fromkeys(self.others, UNKNOWN) | dict(zip(self.fields, identity, strict=True))


class Outline(msgspec.Struct, frozen=True, omit_defaults=True):
    shape: Shape
    items: list[Reference]
    # Where in the common baseline the list is to whose items this one refers. It is None for a
    # list of the common baseline itself, which refers to nothing.
    beside: Location | None = None
    # One for each item, by which those that have not changed are recognised.
    digests: list[str] | None = None


class KnownItems:
    """The items whose keys are stored already, so that others need only refer to them.

    They are those of a list in the common baseline, and then those that tables have spelt out.
    """

    def __init__(self, baseline: Any) -> None:
        self._baseline = baseline
        self._spelt: dict[Keys, list[list[Any]]] = {}

    def add(self, fields: Keys, references: Iterable[Any]) -> None:
        self._spelt.setdefault(fields, []).extend(it for it in references if isinstance(it, list))

    def beside(self, location: Location, shape: Shape) -> KeyedList | None:
        """The baseline's list at `location`, if any is given, followed by the tables' items.

        None if too little of that list is stored to identify its items.
        """
        listed: KeyedList | None = KeyedList((), [], shape.fields, [])
        if location:
            listed = list_at(self._baseline, location, shape.fields)
        if listed is None:
            return None
        spelt = [shape.item(it) for it in self._spelt.get(shape.fields, ())]
        keys = [identity_of(it, shape.fields) or "" for it in spelt]
        return KeyedList(location, listed.items + spelt, shape.fields, listed.keys + keys)


def shape_of(fields: Keys, items: Iterable[Any]) -> Shape:
    names = {name: None for item in items if isinstance(item, dict) for name in item}
    return Shape(fields, tuple(it for it in names if it not in fields)[:_MOST_FIELDS])


def outline_of(found: KeyedList, beside: KeyedList | None) -> Outline:
    shape = shape_of(found.fields, found.items)
    items = [
        shape.identity(item) if gap is None else gap
        for item, gap in zip(found.items, gaps(found.keys, beside), strict=True)
    ]
    return Outline(shape, items, beside.location if beside else None)


def rebuild(outline: Outline, beside: KeyedList | None, look_up: Callable[[str], Any]) -> Any:
    """The list as far as it is known. `look_up` gives a digest's value, or UNKNOWN."""
    if outline.beside is not None and beside is None:
        return UNKNOWN
    shape, others = outline.shape, beside.items if beside else []
    items = [
        shape.item(shape.identity(others[it]) if isinstance(it, int) else it)
        for it in resolve_gaps(outline.items)
    ]
    for index, known in enumerate(map(look_up, outline.digests or ())):
        if known is not UNKNOWN:
            items[index] = known
    return items


def gaps(keys: Iterable[str], beside: KeyedList | None) -> Iterator[int | None]:
    """For each key, the number that refers to it in that list, or None if it is not there."""
    positions, last = {key: at for at, key in enumerate(beside.keys if beside else ())}, -1
    for key in keys:
        if key in positions:
            yield positions[key] - last - 1
            last = positions[key]
        else:
            yield None


def resolve_gaps(references: Iterable[Any]) -> Iterator[Any]:
    """The references, with each number turned into the position that it stands for."""
    last = -1
    for reference in references:
        if isinstance(reference, int):
            last += reference + 1
            yield last
        else:
            yield reference
