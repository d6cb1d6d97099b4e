"""Writes the source of one model from an object's schema.

Whatever comes from the schema reaches the source only as a `repr`, as an identifier from
`names.py` or as an escaped docstring, so none of it can become code.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Final

import msgspec

from trimtab.codegen.docstrings import docstring
from trimtab.codegen.names import field_names
from trimtab.kube.schemas import INT_OR_STRING, LIST_KEYS, LIST_TYPE
from trimtab.schema.models import to_wire_name
from trimtab.values.json import MISSING, Json

MAP_TYPE: Final = "x-kubernetes-map-type"
# In a schema, the text for its class's or field's docstring.
DOCSTRING: Final = "x-trimtab-docstring"

_SCALARS: Final = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_FORMATS: Final = {("integer", "int32"): "Int32", ("integer", "int64"): "Int64"}

# Given a schema, it returns the class, alias or annotation that stands for it, or None.
NameOf = Callable[[Json], "str | Type | None"]


class Source(str):
    """An expression that we have written. Among values, its `repr` is that expression."""

    def __repr__(self) -> str:
        return str(self)


def call(function: str, /, *arguments: object, **keywords: object) -> Source:
    listed = [*map(repr, arguments), *(f"{key}={it!r}" for key, it in keywords.items())]
    return Source(f"{function}({', '.join(listed)})")


class Type(msgspec.Struct, frozen=True):
    """An annotation, with what goes beside it into `Annotated[...]`."""

    text: str
    markers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"Annotated[{', '.join((self.text, *self.markers))}]" if self.markers else self.text

    def marked(self, *markers: str) -> "Type":
        return Type(self.text, (*self.markers, *markers))

    def or_none(self) -> "Type":
        has_none = self.text == "Any" or self.text.endswith(" | None")
        return self if has_none else Type(f"{self} | None")


def class_source(
    name: str,
    bases: Sequence[str],
    keywords: Mapping[str, Any],
    schema: Json,
    name_of: NameOf,
    inherited: Collection[str] = (),
) -> str:
    """The class statement, unformatted. `keywords` are the values of its class keywords.

    `inherited` are the names of the bases' fields.
    """
    arguments = [*bases, *(f"{key}={value!r}" for key, value in keywords.items())]
    fields = schema.get("properties", {})
    lines = docstring(schema.get(DOCSTRING, ""))
    for wire_name, own in field_names(fields, inherited).items():
        field, is_required = fields[wire_name], wire_name in schema.get("required", ())
        lines.append(_field_source(own, wire_name, field, name_of, is_required=is_required))
        lines += docstring(field.get(DOCSTRING, ""))
    body = "".join(f"    {line}\n" if line else "\n" for line in lines or ["pass"])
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
        return name if isinstance(name, Type) else Type(name)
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
