"""Reads structural schemas as the API server does."""

from typing import Any, Final

from trimtab.core.paths import Keys
from trimtab.core.values import Json

PRESERVE: Final = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING: Final = "x-kubernetes-int-or-string"
LIST_TYPE: Final = "x-kubernetes-list-type"
LIST_KEYS: Final = "x-kubernetes-list-map-keys"
RULES: Final = "x-kubernetes-validations"

_OPEN: Final[Json] = {PRESERVE: True}


def schema_of(crd: Json, version: str) -> Json:
    found: Json = next((it for it in crd["spec"]["versions"] if it["name"] == version), {})
    return (found.get("schema") or {}).get("openAPIV3Schema") or {}


def field_schema(schema: Json, name: str) -> Json | None:
    """None if the server would drop that field."""
    known: Json | None = schema.get("properties", {}).get(name)
    if known is not None:
        return known
    others = schema.get("additionalProperties")
    if isinstance(others, dict):
        return others
    return _OPEN if others or schema.get(PRESERVE) else None


def schema_at(schema: Json, keys: Keys) -> Json | None:
    for key in keys:
        if (child := field_schema(schema, key)) is None:
            return None
        schema = child
    return schema


def prune(value: Any, schema: Json) -> Any:
    """What the server keeps of a value."""
    if schema is _OPEN:
        return value
    if isinstance(value, dict):
        return {
            key: prune(child, known) if isinstance(child, dict | list) else child
            for key, child in value.items()
            if (known := field_schema(schema, key)) is not None
        }
    if isinstance(value, list) and "items" in schema:
        return [prune(item, schema["items"]) for item in value]
    return value
