"""Finds the list that an `on.item` handler works on, and what identifies its items."""

from typing import Any

import msgspec

from trimtab.values.comparing import DiffRules
from trimtab.values.list_keys import ListKeys
from trimtab.values.matching import identities
from trimtab.values.paths import Each, Key, Keys, Path

# The keys and positions that lead to a value.
Location = tuple[str | int, ...]


class KeyedList(msgspec.Struct, frozen=True):
    location: Location
    items: list[Any]
    # The fields that identify an item, or none if an item is a scalar and its own key.
    fields: Keys
    keys: list[str]


class ItemList(msgspec.Struct, frozen=True):
    """What a handler has declared, and what the kind's schema says of its lists."""

    path: Path
    key: Keys
    schema: ListKeys

    @property
    def rules(self) -> list[Keys]:
        """The ways to identify an item, of which the first that suits all items counts."""
        schema = self.schema
        for step in self.path.steps:
            schema = schema.child(step.name if isinstance(step, Key) else None)
        return [*DiffRules(key=self.key).identity_rules(schema), ()]

    def find(self, essence: Any) -> KeyedList | None:
        """None if there is no such list, or it is empty, or its items can't be told apart."""
        value = essence
        location: list[str | int] = []
        for step in self.path.steps:
            assert not isinstance(step, Each)
            child = step.follow(value)
            if not isinstance(child, dict | list):
                return None
            if isinstance(step, Key) and isinstance(value, dict):
                location.append(step.name)
            else:
                location.append(next(index for index, it in enumerate(value) if it is child))
            value = child
        for fields in self.rules if isinstance(value, list) else ():
            if keys := identities(value, fields):
                return KeyedList(tuple(location), value, fields, keys)
        return None


def list_at(document: Any, location: Location, fields: Keys) -> KeyedList | None:
    """None if what stands there is no list whose items those fields identify."""
    try:
        for place in location:
            document = document[place]
    except (LookupError, TypeError):
        return None
    keys = identities(document, fields) if isinstance(document, list) else None
    return None if keys is None else KeyedList(location, document, fields, keys)


def replaced(document: Any, location: Location, value: Any) -> Any:
    """A copy that has `value` there, and shares all else."""
    if not location:
        return value
    copy = document.copy()
    copy[location[0]] = replaced(document[location[0]], location[1:], value)
    return copy
