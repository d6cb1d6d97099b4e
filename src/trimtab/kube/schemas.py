"""Reads structural schemas as the API server does."""

from collections.abc import Mapping
from typing import Any, Final

from trimtab.values.json import Json
from trimtab.values.list_keys import NO_KEYS, ListKeys
from trimtab.values.paths import Keys

PRESERVE: Final = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING: Final = "x-kubernetes-int-or-string"
LIST_TYPE: Final = "x-kubernetes-list-type"
LIST_KEYS: Final = "x-kubernetes-list-map-keys"
RULES: Final = "x-kubernetes-validations"

OPEN: Final[Json] = {PRESERVE: True}
# The fields that every object has, whatever its schema says.
ENVELOPE: Final = frozenset({"apiVersion", "kind", "metadata"})
_CLASSES: Final = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "object": (dict,),
    "array": (list,),
}


def content_of(body: Mapping[str, Any]) -> Json:
    """The body without `apiVersion`, `kind` and `metadata`."""
    return {key: value for key, value in body.items() if key not in ENVELOPE}


def schema_of(crd: Json, version: str) -> Json:
    found: Json = next((it for it in crd["spec"]["versions"] if it["name"] == version), {})
    return (found.get("schema") or {}).get("openAPIV3Schema") or {}


def field_schema(schema: Json, name: str) -> Json | None:
    """The schema of an object's field, or None if the server would drop that field."""
    known: Json | None = schema.get("properties", {}).get(name)
    if known is not None:
        return known
    others = schema.get("additionalProperties")
    if isinstance(others, dict):
        return others
    return OPEN if others or schema.get(PRESERVE) else None


def schema_at(schema: Json, keys: Keys) -> Json | None:
    for key in keys:
        if (child := field_schema(schema, key)) is None:
            return None
        schema = child
    return schema


def enum_of(schema: Json) -> list[Any] | None:
    """The values that the schema allows, if it lists them. A nullable enum is under `allOf`."""
    holders = (schema, *schema.get("allOf", ()))
    return next((it["enum"] for it in holders if "enum" in it), None)


def with_loosened_checks(schema: Json) -> Json:
    """The schema with the checks put back that `schema.leniency` has moved into an `anyOf`."""
    match schema.get("anyOf"):
        case [dict(checks), {"pattern": _}] if checks.keys() <= {"pattern", "format", "enum"}:
            return checks | schema
    return schema


def prune(value: Any, schema: Json, *, mistyped: bool = False) -> Any:
    """What the server keeps of a value. With `mistyped`, less the fields of another type."""
    if schema is OPEN:
        return value
    if isinstance(value, dict):
        return {
            key: prune(child, known, mistyped=mistyped) if type(child) in (dict, list) else child
            for key, child in value.items()
            if (known := field_schema(schema, key)) is not None
            and not (mistyped and _is_mistyped(child, known))
        }
    if isinstance(value, list) and "items" in schema:
        return [prune(item, schema["items"], mistyped=mistyped) for item in value]
    return value


def _is_mistyped(value: Any, schema: Json) -> bool:
    if value is None or "type" not in schema:
        return False
    if type(value) not in _CLASSES[schema["type"]]:
        return True
    return type(value) is list and any(_is_mistyped(it, schema.get("items", OPEN)) for it in value)


def storage_version(crd: Json) -> str:
    return next(str(it["name"]) for it in crd["spec"]["versions"] if it.get("storage"))


def served_versions(crd: Json) -> list[str]:
    return [it["name"] for it in crd["spec"]["versions"] if it.get("served")]


def lacks_defaults(value: Any, schema: Json, but: str | None = None) -> bool:
    """Whether the server would fill something in, other than at or under the field `but`."""
    if isinstance(value, list):
        return any(lacks_defaults(item, schema.get("items", OPEN)) for item in value)
    if not isinstance(value, dict) or schema is OPEN:
        return False
    defaulted = (key for key, it in schema.get("properties", {}).items() if "default" in it)
    if any(key != but and key not in value for key in defaulted):
        return True
    return any(
        key != but and lacks_defaults(it, field_schema(schema, key) or OPEN)
        for key, it in value.items()
    )


def list_keys_of(schema: Any, components: Mapping[str, Any] | None = None) -> ListKeys:
    """Read a CRD's `openAPIV3Schema`, or a schema whose `$ref`s point into `components`."""
    named: dict[str, ListKeys] = {}

    def read(node: Any) -> ListKeys:
        if not isinstance(node, dict):
            return NO_KEYS
        for part in (node, *node.get("allOf", ())):
            if "$ref" in part:
                name = part["$ref"].rpartition("/")[2]
                if name not in named:
                    named[name] = NO_KEYS  # Ends the recursion in types that contain themselves.
                    named[name] = read((components or {}).get(name))
                return named[name]
        merge_key = node.get("x-kubernetes-patch-merge-key")
        keys = tuple(node.get(LIST_KEYS) or ([merge_key] if merge_key else ()))
        fields = {name: read(child) for name, child in node.get("properties", {}).items()}
        fields = {name: child for name, child in fields.items() if child is not NO_KEYS}
        others = read(node.get("items") or node.get("additionalProperties"))
        if not keys and not fields and others is NO_KEYS:
            return NO_KEYS
        return ListKeys(keys, fields, None if others is NO_KEYS else others)

    return read(schema)
