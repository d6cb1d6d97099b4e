"""Writes the source of one model from an object's schema.

Whatever comes from the schema reaches the source only as a `repr` or as an identifier from
`names.py`, so none of it can become code.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import msgspec

from trimtab.codegen.names import field_name
from trimtab.kube.schemas import INT_OR_STRING, LIST_KEYS, LIST_TYPE
from trimtab.schema.models import to_wire_name
from trimtab.values.json import MISSING, Json

MAP_TYPE: Final = "x-kubernetes-map-type"

_SCALARS: Final = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_FORMATS: Final = {("integer", "int32"): "Int32", ("integer", "int64"): "Int64"}

# Given a schema, it returns the name of the class or alias that stands for it, or None.
NameOf = Callable[[Json], str | None]


class Type(msgspec.Struct, frozen=True):
    """An annotation, with what goes beside it into `Annotated[...]`."""

    text: str
    markers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"Annotated[{', '.join((self.text, *self.markers))}]" if self.markers else self.text

    def marked(self, *markers: str) -> "Type":
        return Type(self.text, (*self.markers, *markers))

    def or_none(self) -> "Type":
        return self if self.text == "Any" else Type(f"{self} | None")


def class_source(
    name: str, bases: Sequence[str], keywords: Mapping[str, Any], schema: Json, name_of: NameOf
) -> str:
    """The class statement, unformatted. `keywords` are the values of its class keywords."""
    arguments = [*bases, *(f"{key}={value!r}" for key, value in keywords.items())]
    names: set[str] = set()
    lines = []
    for wire_name, field in schema.get("properties", {}).items():
        names.add(own := field_name(wire_name, names))
        is_required = wire_name in schema.get("required", ())
        lines.append(_field_source(own, wire_name, field, name_of, is_required=is_required))
    body = "".join(f"    {line}\n" for line in lines or ["pass"])
    return f"class {name}({', '.join(arguments)}):\n{body}"


def _field_source(
    name: str, wire_name: str, schema: Json, name_of: NameOf, *, is_required: bool
) -> str:
    annotation, default = type_of(schema, name_of), schema.get("default", MISSING)
    if default is MISSING and not is_required:
        annotation, default = annotation.or_none(), None
    if to_wire_name(name) != wire_name:
        # As the default, `Field(alias=...)` would have type checkers demand the alias in calls.
        annotation = annotation.marked(f"Field(alias={wire_name!r})")
    return f"{name}: {annotation}" + ("" if default is MISSING else f" = {default!r}")


def type_of(schema: Json, name_of: NameOf) -> Type:
    own = _bare_type(schema, name_of)
    if schema.get(LIST_TYPE) == "map":
        own = own.marked(f"ListMap({', '.join(map(repr, schema[LIST_KEYS]))})")
    elif schema.get(LIST_TYPE) == "set":
        own = own.marked("ListSet")
    if MAP_TYPE in schema:
        own = own.marked(f"Keywords({ {MAP_TYPE: schema[MAP_TYPE]}!r})")
    return own


def _bare_type(schema: Json, name_of: NameOf) -> Type:
    kind = schema.get("type")
    if (name := name_of(schema)) is not None:
        return Type(name)
    if schema.get("enum"):
        return Type(f"Literal[{', '.join(map(repr, schema['enum']))}]")
    if schema.get(INT_OR_STRING):
        return Type("int | str")
    if kind in _SCALARS:
        return Type(_FORMATS.get((kind, schema.get("format", "")), _SCALARS[kind]))
    if kind == "array":
        return Type(f"list[{type_of(schema.get('items', {}), name_of)}]")
    if kind == "object":
        values = schema.get("additionalProperties")
        return Type(f"dict[str, {type_of(values if isinstance(values, dict) else {}, name_of)}]")
    return Type("Any")
