"""Writes a field's default as an expression of the field's own type."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Final

from trimtab.codegen.classes import call
from trimtab.codegen.crd_checks import Form, form_of
from trimtab.codegen.crd_reading import MalformedError
from trimtab.codegen.names import field_names
from trimtab.kube.schemas import INT_OR_STRING, OPEN
from trimtab.schema.defaults import fits
from trimtab.values.json import Json

# What a model checks. A default that fails one of these would make the module fail on import.
_CHECKED: Final = (
    *("type", INT_OR_STRING, "enum", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    "required",
)


def default_of(value: Any, schema: Json, class_of: Callable[[Json], str]) -> Any:
    """A value whose `repr` is that expression. `class_of` names the class of an object's schema."""
    form = form_of(schema)
    if form is Form.ANY or (value is None and "nullable" in schema and form is not Form.LITERAL):
        return value
    if not fits(value, OPEN | {key: schema[key] for key in _CHECKED if key in schema}):
        raise MalformedError("does not fit its schema")
    if form is Form.LIST:
        return [default_of(it, schema["items"], class_of) for it in value]
    if form is Form.MAPPING:
        values = schema["additionalProperties"]
        return {key: default_of(it, values, class_of) for key, it in value.items()}
    if form is Form.CLASS:
        return _model(value, schema, class_of)
    if form is Form.DATETIME:
        return _moment(value)
    return int(value) if isinstance(value, float) and schema.get("type") != "number" else value


def _model(value: Json, schema: Json, class_of: Callable[[Json], str]) -> Any:
    fields, names = schema["properties"], field_names(schema["properties"])
    known = {names[k]: default_of(it, fields[k], class_of) for k, it in value.items() if k in names}
    # A constructor refuses unknown fields, and takes a None for an absent one.
    if len(known) < len(value) or None in value.values():
        return call(f"{class_of(schema)}.model_validate", value)
    return call(class_of(schema), **known)


def _moment(text: str) -> Any:
    try:
        if datetime.fromisoformat(text.upper()).tzinfo:
            return call("datetime.fromisoformat", text.upper())
    except ValueError:
        pass
    raise MalformedError("has a date-time that is not like 2030-01-31T12:00:00Z")
