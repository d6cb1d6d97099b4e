"""Lists the places in an object that a manager can own, and makes trial edits to them.

A migration applies those edits as dry runs, to learn which places of two versions correspond.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from trimtab.kube.apply.managed_fields import Path
from trimtab.kube.schemas import LIST_KEYS, LIST_TYPE, OPEN, content_of, field_schema
from trimtab.values.json import MISSING, Json, canonical, decode


class Place(msgspec.Struct, frozen=True):
    """Something in an object that a manager can own."""

    path: Path
    # The path with `*` for each item and map key, and what stands in those stars' places.
    pattern: Path
    names: tuple[Any, ...]
    value: Any
    schema: Json
    is_leaf: bool


def places(body: Json, schema: Json) -> dict[Path, Place]:
    """Every place in the object outside `metadata`, by its path."""
    root = Place((), (), (), content_of(body), schema or OPEN, is_leaf=False)
    return {it.path: it for it in _below(root)}


def _below(parent: Place) -> Iterator[Place]:
    for step, name, value, schema in _children(parent.value, parent.schema):
        is_named = name is not MISSING
        place = Place(
            (*parent.path, step),
            (*parent.pattern, "*" if is_named else step),
            (*parent.names, name) if is_named else parent.names,
            value,
            schema,
            step[0] == "v" or not any(_children(value, schema)),
        )
        yield place
        if not place.is_leaf:
            yield from _below(place)


def _children(value: Any, schema: Json) -> Iterator[tuple[str, Any, Any, Json]]:
    if isinstance(value, dict) and schema.get("x-kubernetes-map-type") != "atomic":
        for key, child in value.items():
            name = _map_key(key, schema)
            yield f"f:{key}", name, child, field_schema(schema, key) or OPEN
    elif isinstance(value, list) and schema.get(LIST_TYPE) in ("map", "set"):
        for item in value:
            if schema[LIST_TYPE] == "set":
                yield f"v:{canonical(item).decode()}", item, item, schema["items"]
            elif isinstance(item, dict):
                keys = {key: item.get(key) for key in schema[LIST_KEYS]}
                yield f"k:{canonical(keys).decode()}", _name_of(keys), item, schema["items"]


def with_other_values(place: Place) -> Iterator[Json]:
    """The smallest manifests that each give that place another value."""
    for value in _others(place.value, place.schema):
        for step in reversed(place.path):
            if step[0] == "f":
                value = {step[2:]: value}
            else:
                value = [value if step[0] == "v" else decode(step[2:]) | value]
        yield value


def _others(value: Any, schema: Json) -> list[Any]:
    """Several other values, since a converter may round, or map several values to one."""
    if choices := [it for it in schema.get("enum", ()) if it != value]:
        return choices[:8]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, abs(value) * 2 + 2**31, *([0] if value else [])]
    if isinstance(value, str):
        # A converter may parse the string, so where it has digits, only those are changed.
        other = re.sub(r"\d(?=\D*$)", lambda match: "2" if match[0] == "1" else "1", value)
        if other == value:
            return [f"{value}x"]
        return [other, re.sub(r"(?=\d)", "9999", value, count=1)]
    # An empty list or mapping is never tried, since removing a field conflicts with nobody.
    if isinstance(value, list) and value:
        return [[*value, value[0]], *([it, *value[1:]] for it in _others(value[0], OPEN)[:1])]
    pairs = list(value.items())[:4] if isinstance(value, dict) else []
    return [value | {key: other} for key, it in pairs for other in _others(it, OPEN)[:1]]


def place_of(path: Path, schema: Json) -> Place:
    """The place at a path, without its value: the object may be unreadable at that version."""
    pattern, names = [], []
    for step in path:
        if step[0] == "f":
            name = _map_key(step[2:], schema)
            schema = field_schema(schema, step[2:]) or OPEN
        else:
            name = decode(step[2:])
            if step[0] == "k":
                name = _name_of({key: name.get(key) for key in schema.get(LIST_KEYS, name)})
            schema = schema.get("items", OPEN)
        pattern.append(step if name is MISSING else "*")
        names += [] if name is MISSING else [name]
    return Place(path, tuple(pattern), tuple(names), None, schema, True)


def _map_key(key: str, schema: Json) -> Any:
    """The key if it is a map's. MISSING if it names a field, and so is the same in every object."""
    return MISSING if key in schema.get("properties", ()) or schema is OPEN else key


def _name_of(keys: Json) -> Any:
    """What identifies a list map's item: the value of its one key, or a list of several."""
    name, *others = keys.values()
    return [name, *others] if others else name
