"""Reads and writes `managedFields`, in which each manager owns paths at one version."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from trimtab.kube.schemas import LIST_KEYS, LIST_TYPE, OPEN, content_of, field_schema
from trimtab.values.json import MISSING, Json, canonical, decode

# As `fieldsV1` spells it: `f:name` is a field, `k:{...}` a list map's item, `v:...` a set's.
Path = tuple[str, ...]


class Place(msgspec.Struct, frozen=True):
    """Something in an object that a manager can own."""

    path: Path
    # The path with `*` for each item and map key, and what stands in those stars' places.
    pattern: Path
    names: tuple[Any, ...]
    value: Any
    schema: Json
    is_leaf: bool


def owned(fields: Json, at: Path = ()) -> Iterator[Path]:
    for key, inner in fields.items():
        if key == ".":
            yield at
            continue
        step = key[:2] + canonical(decode(key[2:])).decode() if key[0] in "kv" else key
        yield from owned(inner, (*at, step)) if inner else [(*at, step)]


def as_fields(paths: Iterable[Path]) -> Json:
    root: Json = {}
    ordered = sorted(set(paths))
    for path, following in zip(ordered, [*ordered[1:], ()], strict=False):
        node = root
        for step in path:
            node = node.setdefault(step, {})
        if following[: len(path)] == path:
            node["."] = {}
    return root


def merged(entries: Iterable[Json]) -> list[Json]:
    """Of entries that differ only in their versions, the server would keep just the last."""
    found: dict[tuple[Any, ...], Json] = {}
    for entry in entries:
        key = (entry.get("manager"), entry.get("operation"), entry.get("subresource"))
        if (other := found.get(key)) is not None:
            paths = (*owned(other.get("fieldsV1") or {}), *owned(entry.get("fieldsV1") or {}))
            later = max(other, entry, key=lambda it: it.get("time") or "")
            entry = later | {"fieldsV1": as_fields(paths)}
        found[key] = entry
    return list(found.values())


def places(body: Json, schema: Json) -> dict[Path, Place]:
    """Those outside `metadata`."""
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


def as_in_conflicts(path: Path) -> str:
    """As the server names it when an apply conflicts."""

    def spell(step: str) -> str:
        if step[0] == "f":
            return f".{step[2:]}"
        value = decode(step[2:])
        pairs = value.items() if step[0] == "k" else [("", value)]
        return f"[{','.join(f'{k}={json.dumps(v, ensure_ascii=False)}' for k, v in pairs)}]"

    return "".join(map(spell, path))


def with_other_values(place: Place) -> Iterator[Json]:
    """Each is the least to apply that changes that place."""
    for value in _others(place.value, place.schema):
        for step in reversed(place.path):
            if step[0] == "f":
                value = {step[2:]: value}
            else:
                value = [value if step[0] == "v" else decode(step[2:]) | value]
        yield value


def _others(value: Any, schema: Json) -> list[Any]:
    """Several, since a converter may round, or map several values to one."""
    if choices := [it for it in schema.get("enum", ()) if it != value]:
        return choices[:8]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, abs(value) * 2 + 2**31, *([0] if value else [])]
    if isinstance(value, str):  # A converter may parse it, so it keeps its shape.
        other = re.sub(r"\d(?=\D*$)", lambda match: "2" if match[0] == "1" else "1", value)
        return (
            [other, re.sub(r"(?=\d)", "9999", value, count=1)] if other != value else [f"{value}x"]
        )
    # Not an empty one: to remove a field conflicts with nobody.
    if isinstance(value, list) and value:
        return [[*value, value[0]], *([it, *value[1:]] for it in _others(value[0], OPEN)[:1])]
    pairs = list(value.items())[:4] if isinstance(value, dict) else []
    return [value | {key: other} for key, it in pairs for other in _others(it, OPEN)[:1]]


def absent_fields(fields: Json, value: Any) -> Iterator[str]:
    """The names of the owned fields that are not there."""
    for step, inner in fields.items():
        if step[0] == "f" and isinstance(value, dict):
            yield from absent_fields(inner, value[step[2:]]) if step[2:] in value else [step[2:]]
        elif step[0] == "k" and isinstance(value, list):
            keys = decode(step[2:]).items()
            for item in (it for it in value if isinstance(it, dict) and keys <= it.items()):
                yield from absent_fields(inner, item)


def place_of(path: Path, schema: Json) -> Place:
    """With no value, so that the object need not be readable at that version."""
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
    """MISSING if it is the name of a field, and so the same in every object."""
    return MISSING if key in schema.get("properties", ()) or schema is OPEN else key


def _name_of(keys: Json) -> Any:
    name, *others = keys.values()
    return [name, *others] if others else name
