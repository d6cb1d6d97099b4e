"""Reads and writes `managedFields`, in which each manager owns paths at one version."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from trimtab.values.json import Json, canonical, decode

# As `fieldsV1` spells it: `f:name` is a field, `k:{...}` a list map's item, `v:...` a set's.
Path = tuple[str, ...]


def entries_of(body: Json) -> list[Json]:
    return body["metadata"].get("managedFields") or []


def fields_of(entry: Json) -> Json:
    return entry.get("fieldsV1") or {}


def applied_by(manager: str, live: Json) -> Json | None:
    """The entry of `managedFields` for that manager's apply."""
    return next((it for it in entries_of(live) if is_apply_of(manager, it)), None)


def is_apply_of(manager: str, entry: Json) -> bool:
    is_apply = entry.get("operation") == "Apply" and not entry.get("subresource")
    return is_apply and entry.get("manager") == manager


def other_managers(path: Path, live: Json, manager: str) -> set[str]:
    """The other managers who own that field, a part of it, or the atomic value that holds it."""

    def owns(fields: Json) -> bool:
        for step in path:
            if step not in fields:
                return False
            if not (fields := fields[step]):
                break
        return True

    return {it.get("manager", "") for it in entries_of(live) if owns(fields_of(it))} - {manager}


def owned(fields: Json, at: Path = ()) -> Iterator[Path]:
    """The paths in a `fieldsV1` tree, with list items in their canonical spelling."""
    for key, inner in fields.items():
        if key == ".":
            yield at
            continue
        step = key[:2] + canonical(decode(key[2:])).decode() if key[0] in "kv" else key
        yield from owned(inner, (*at, step)) if inner else [(*at, step)]


def as_fields(paths: Iterable[Path]) -> Json:
    """The `fieldsV1` tree of those paths. A path that others go through is marked with a "."."""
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
    """Join the entries that differ only in their versions, of which the server would keep one."""
    found: dict[tuple[Any, ...], Json] = {}
    for entry in entries:
        key = (entry.get("manager"), entry.get("operation"), entry.get("subresource"))
        if (other := found.get(key)) is not None:
            paths = (*owned(fields_of(other)), *owned(fields_of(entry)))
            later = max(other, entry, key=lambda it: it.get("time") or "")
            entry = later | {"fieldsV1": as_fields(paths)}
        found[key] = entry
    return list(found.values())


def as_in_conflicts(path: Path) -> str:
    """The path as the server spells it when an apply conflicts."""

    def spell(step: str) -> str:
        if step[0] == "f":
            return f".{step[2:]}"
        value = decode(step[2:])
        pairs = value.items() if step[0] == "k" else [("", value)]
        return f"[{','.join(f'{k}={json.dumps(v, ensure_ascii=False)}' for k, v in pairs)}]"

    return "".join(map(spell, path))


def absent_fields(fields: Json, value: Any) -> Iterator[str]:
    """The names of the owned fields that are not there."""
    for step, inner in fields.items():
        if step[0] == "f" and isinstance(value, dict):
            yield from absent_fields(inner, value[step[2:]]) if step[2:] in value else [step[2:]]
        elif step[0] == "k" and isinstance(value, list):
            keys = decode(step[2:]).items()
            for item in (it for it in value if isinstance(it, dict) and keys <= it.items()):
                yield from absent_fields(inner, item)
