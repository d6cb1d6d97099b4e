"""Finds the fields that the models in a manifest leave unset, for the server to fill in."""

from collections.abc import Iterator, Mapping
from typing import Any

from trimtab.kube.schemas import ENVELOPE, LIST_KEYS
from trimtab.values.json import MISSING, Json, same

# Keys and indexes, from the top of the manifest.
Steps = tuple[str | int, ...]


def unset_fields(given: Any, manifest: Json) -> list[Steps]:
    """The fields of `manifest` that the models in `given` left unset, the inner ones first."""
    return [it for it in _unset(given, manifest, ()) if it[0] not in ENVELOPE]


def leave_to_server(manifest: Json, unset: list[Steps], schema: Json) -> list[Steps]:
    """Remove the unset fields whose values are the schema's defaults, and return their paths."""
    removed = []
    for steps in unset:
        holder: Any = manifest
        node, keys = schema, ()
        for step in steps[:-1]:
            holder, keys = holder[step], node.get(LIST_KEYS, ())
            node = _schema_below(node, step)
        default = _schema_below(node, steps[-1]).get("default", MISSING)
        # A list's keys stay, since they say which item the other fields belong to.
        if steps[-1] not in keys and same(holder[steps[-1]], default):
            del holder[steps[-1]]
            removed.append(steps)
    return removed


def _schema_below(schema: Json, step: str | int) -> Json:
    if isinstance(step, int):
        found = schema.get("items")
    else:
        found = schema.get("properties", {}).get(step) or schema.get("additionalProperties")
    return found if isinstance(found, dict) else {}


def _unset(value: Any, data: Any, at: Steps) -> Iterator[Steps]:
    """`data` is the dump of `value`. A custom serializer may have given it any shape."""
    if isinstance(data, list):
        if isinstance(value, list | tuple) and len(value) == len(data):
            for index, item in enumerate(value):
                yield from _unset(item, data[index], (*at, index))
    elif not isinstance(data, dict):
        return
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            if isinstance(data.get(key), dict | list):
                yield from _unset(inner, data[key], (*at, key))
    elif hasattr(value, "model_fields_set"):  # Not `isinstance`, which would import pydantic.
        for name, field in type(value).model_fields.items():
            if (key := field.serialization_alias or name) in data:
                yield from _unset(getattr(value, name), data[key], (*at, key))
                if name not in value.model_fields_set:
                    yield (*at, key)
