"""Divides a schema's keywords into those that Python can say, and those kept verbatim.

A keyword is said in Python only where the model then takes all that the server does, and the CRD
made from the model has that keyword again. Each function removes from `rest` what it has said.
"""

import enum
import re
from typing import Any, Final

from trimtab.codegen.classes import Source, call
from trimtab.errors import DeclarationError
from trimtab.kube.schemas import INT_OR_STRING, LIST_KEYS, LIST_TYPE, RULES
from trimtab.schema import cel
from trimtab.schema.markers import Rule, with_rules
from trimtab.values.json import Json

_LITERALS: Final = {"string": str, "integer": int, "boolean": bool}
_RULE_OPTIONS: Final = {
    "message": "message",
    "messageExpression": "message_expression",
    "fieldPath": "field_path",
    "reason": "reason",
}
_TEXT_CHECKS: Final = frozenset("enum pattern minLength maxLength allOf anyOf oneOf not".split())  # noqa: SIM905


class Form(enum.Enum):
    """What stands for a schema in Python."""

    ANY = enum.auto()
    INT_OR_STRING = enum.auto()
    LITERAL = enum.auto()
    DATETIME = enum.auto()
    SCALAR = enum.auto()
    LIST = enum.auto()
    MAPPING = enum.auto()
    CLASS = enum.auto()
    # A `dict[str, Any]`, of whose content only the server knows.
    OBJECT = enum.auto()


def form_of(schema: Json) -> Form:
    kind = schema.get("type")
    if INT_OR_STRING in schema:
        return Form.INT_OR_STRING
    if kind is None:
        return Form.ANY
    if kind == "array":
        return Form.LIST
    if kind == "object":
        if "properties" in schema:  # pydantic can't give a field the empty name.
            return Form.OBJECT if "" in schema["properties"] else Form.CLASS
        return Form.MAPPING if isinstance(schema.get("additionalProperties"), dict) else Form.OBJECT
    if "enum" in schema and all(type(it) is _LITERALS.get(kind) for it in schema["enum"]):
        return Form.LITERAL
    # A datetime may be written in another spelling than it was read in, which a check could refuse.
    if (kind, schema.get("format")) == ("string", "date-time") and not schema.keys() & _TEXT_CHECKS:
        return Form.DATETIME
    return Form.SCALAR


def take_bounds(schema: Json, rest: Json) -> list[str]:
    """The `Field(...)` for its least and greatest value or size, if it has any."""
    form, bounds = form_of(schema), {}
    unit = {Form.LIST: "Items", Form.MAPPING: "Properties"}.get(form)
    if form is Form.SCALAR and schema["type"] == "string":
        unit = "Length"
    for end in ("min", "max"):
        if f"{end}{unit}" in rest:
            bounds[f"{end}_length"] = rest.pop(f"{end}{unit}")
    if form is Form.SCALAR and schema["type"] in ("integer", "number"):
        for key, closed, open_ in (("minimum", "ge", "gt"), ("maximum", "le", "lt")):
            # The server misjudges fractions and what a float can't hold.
            if type(it := rest.get(key)) is int and abs(it) < 2**53:
                is_open = rest.pop(f"exclusive{key.capitalize()}", False)
                bounds[open_ if is_open else closed] = rest.pop(key)
    return [call("Field", **bounds)] if bounds else []


def take_list_type(schema: Json, rest: Json) -> Json:
    """The keywords of a list that `ListSet` or `ListMap` can say."""
    items, keys = schema["items"], schema.get(LIST_KEYS)
    if rest.get(LIST_TYPE) == "set" and _is_plain_scalar(items):
        return {LIST_TYPE: rest.pop(LIST_TYPE)}
    if rest.get(LIST_TYPE) == "map" and keys and all(_is_list_key(it, items) for it in keys):
        return {LIST_TYPE: rest.pop(LIST_TYPE), LIST_KEYS: rest.pop(LIST_KEYS)}
    return {}


def _is_plain_scalar(schema: Json) -> bool:
    scalars = (Form.SCALAR, Form.LITERAL, Form.DATETIME, Form.INT_OR_STRING)
    return form_of(schema) in scalars and "nullable" not in schema


def _is_list_key(key: str, items: Json) -> bool:
    if form_of(items) is not Form.CLASS or "nullable" in items or key not in items["properties"]:
        return False
    field = items["properties"][key]
    return _is_plain_scalar(field) and (key in items.get("required", ()) or "default" in field)


def take_rules(schema: Json, rest: Json) -> list[Source]:
    """All of its CEL rules as `Rule`s, or none of them, since their order is to stay."""
    if form_of(schema) is Form.ANY or not cel.has_typed_items(schema):
        return []
    rules = [_rule(it) for it in rest.get(RULES, ())]
    if None in rules:
        return []
    rest.pop(RULES, None)
    return [it for it in rules if it]


def _rule(given: Json) -> Source | None:
    options: dict[str, Any] = {own: given[k] for k, own in _RULE_OPTIONS.items() if k in given}
    # Where `oldSelf` may be only a text, it would still be taken for a comparison with the old.
    if re.search(r"""["'].*oldSelf.*["']""", given["rule"]) or True in options.values():
        return None
    try:
        is_same = with_rules({}, [Rule(given["rule"], **options)])[RULES] == [given]
    except DeclarationError:
        return None
    return call("trimtab.Rule", given["rule"], **options) if is_same else None
