"""Turns pydantic's JSON Schema into a structural schema: one that the API server accepts.

The result never prunes or refuses what the model holds. A check that the server can't make is left
out, and only the model makes it.
"""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any, Final

from trimtab.errors import DeclarationError
from trimtab.kube.schemas import (
    INT_OR_STRING,
    LIST_KEYS,
    LIST_TYPE,
    PRESERVE,
    RULES,
    field_schema,
    schema_at,
)
from trimtab.schema import cel
from trimtab.schema.defaults import fits
from trimtab.schema.leniency import lenient
from trimtab.schema.markers import (
    ALIASES,
    DEFAULT_MODEL,
    IMMUTABLE,
    MODEL,
    OPEN_ENUM,
    PROBLEM,
    VERBATIM,
    WIRE_NAMES,
)
from trimtab.schema.scalars import allow_null, counts, one_of, scalar_checks
from trimtab.values.json import MISSING, Json, canonical

_SCALARS: Final = ("string", "integer", "number", "boolean")
_NULL: Final = {"type": "null"}


@dataclass(slots=True)
class Remarks:
    """What only matters to someone who installs the schema. A converter works all the same."""

    # Why the server would refuse it.
    refusals: list[str] = field(default_factory=list)
    # Where it takes less than the model does.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Place:
    """Where in the schema the converter is, and what it must know of the schemas around."""

    path: str = ""
    # The models that are being expanded.
    inside: tuple[str, ...] = ()
    # The list, if any, in which the server can't tell which old item a new one is.
    plain_list: str | None = None
    # The most values that one object may have here.
    copies: float = 1
    # The rules, list keys and paths around it. The server needs the fields that they name.
    mentions: str = ""

    def repeated(self, most: int | None) -> "_Place":
        return replace(self, copies=math.inf if most is None else self.copies * max(most, 1))

    def mentioning(self, *texts: str) -> "_Place":
        return replace(self, mentions=" ".join((self.mentions, *texts)))

    def field(self, name: str) -> "_Place":
        return replace(self, path=f"{self.path}.{name}".lstrip("."))

    def error(self, text: str) -> DeclarationError:
        return DeclarationError(f"{self.path or 'it'} {text}")


def structural(schema: Json, remarks: Remarks | None = None, needed: str = "") -> Json:
    """`needed` has the paths of fields that the server itself reads, as for `kubectl scale`."""
    converter = _Converter(schema.get("$defs", {}), remarks or Remarks())
    return lenient(converter.convert(schema, _Place(mentions=needed)))


def with_own_defaults(schema: Json) -> Json:
    """An object's schema that makes the server fill it in when it is absent."""
    # The server tries a default on the rules as it stands, with nothing filled in.
    filled = {k: it["default"] for k, it in schema.get("properties", {}).items() if "default" in it}
    return schema | {"default": filled if RULES in schema else {}}


class _Converter:
    def __init__(self, definitions: Json, remarks: Remarks) -> None:
        self._definitions = definitions
        self._remarks = remarks

    def convert(self, node: Json, place: _Place) -> Json:
        """The structural form of a node. The note IMMUTABLE stays on it, for its parent to use."""
        node, place, is_nullable = self._flatten(node, place)
        if PROBLEM in node:
            raise place.error(node[PROBLEM])
        rules = list(node.get(RULES, ()))
        schema = self._shape(node, place.mentioning(*(it["rule"] for it in rules)))
        if LIST_TYPE in node and schema.get("type") != "array":
            raise place.error("is not a list, so it takes neither ListMap nor ListSet")
        if node.get("description"):
            schema = {"description": node["description"]} | schema
        if node.get(IMMUTABLE):
            rules.append({"rule": "self == oldSelf", "message": "is immutable"})
            schema[IMMUTABLE] = True
        if rules:
            _check_rules(rules, schema, place)
            if why := _refusal_of_rules(schema, place):
                self._remarks.refusals.append(f"{place.path} {why}")
            schema[RULES] = [*schema.get(RULES, ()), *rules]
        default = node.get("default", MISSING)
        if is_nullable or schema.get("nullable") or (PRESERVE in schema and "type" not in schema):
            schema = allow_null(schema, absence_is_null=default is None)
        schema = _with_verbatim(schema, verbatim := node.get(VERBATIM, {}))
        if "default" in verbatim:
            return schema
        if default is not MISSING and default is not None:
            is_set = schema.get(LIST_TYPE) == "set" and node.get("uniqueItems")
            if fits(default, schema):
                schema["default"] = sorted(default, key=canonical) if is_set else default
            else:
                self._remarks.warnings.append(
                    f"{place.path} has a default that is not valid for it, so only the model fills "
                    "it in, and the server refuses it if it is written. Use None or a valid value"
                )
        elif _defaults_to_empty(node) and not schema.get("required"):
            schema = with_own_defaults(schema)
        return schema

    def _flatten(self, node: Json, place: _Place) -> tuple[Json, _Place, bool]:
        """Inline references, and take null out of unions. The outer keywords win."""
        is_nullable = False
        while True:
            outer = dict(node)
            if "$ref" in outer:
                name = outer.pop("$ref").rpartition("/")[2]
                if name in place.inside:
                    raise place.error(
                        f"contains {name} inside itself, which a CRD can't express. Mark the "
                        "field Annotated[..., trimtab.Schemaless]: the server then stores it "
                        "unchecked, and the model still checks it"
                    )
                inner, place = self._definitions[name], replace(place, inside=(*place.inside, name))
            elif key := next((it for it in ("anyOf", "oneOf", "allOf") if it in outer), None):
                listed = outer.pop(key)
                members = [it for it in listed if it != _NULL]
                is_nullable = is_nullable or len(members) < len(listed)
                if len(members) > 1:
                    return outer | {"anyOf": members}, place, is_nullable
                inner = members[0] if members else {}
            else:
                break
            node = inner | outer | {RULES: [*inner.get(RULES, ()), *outer.get(RULES, ())]}
            node[VERBATIM] = inner.get(VERBATIM, {}) | outer.get(VERBATIM, {})
        if "const" in node:
            node = node | {"enum": [node["const"]]}
        if None in node.get("enum", ()):
            node, is_nullable = node | {"enum": [it for it in node["enum"] if it is not None]}, True
        return node, place, is_nullable

    def _shape(self, node: Json, place: _Place) -> Json:
        if node.get(PRESERVE) and "type" not in node:
            return {PRESERVE: True}
        if "anyOf" in node:
            return _union([self.convert(member, place) for member in node["anyOf"]], node)
        if node.get("enum"):
            return one_of(node["enum"]) | ({OPEN_ENUM: True} if node.get(OPEN_ENUM) else {})
        if node.get(INT_OR_STRING):
            return {INT_OR_STRING: True} | scalar_checks(node)
        if node.get("type") in _SCALARS:
            return {"type": node["type"]} | scalar_checks(node)
        if node.get("type") == "array":
            return self._array(node, place)
        if node.get("type") == "object":
            return self._object(node, place)
        return {PRESERVE: True}

    def _array(self, node: Json, place: _Place) -> Json:
        is_map = node.get(LIST_TYPE) == "map"
        has_keys = is_map or node.get(VERBATIM, {}).get(LIST_TYPE) == "map"
        within = replace(
            place.repeated(node.get("maxItems")),
            path=f"{place.path}[]",
            plain_list=place.plain_list or (None if has_keys else place.path),
        )
        members = [*node.get("prefixItems", ()), *([node["items"]] if "items" in node else ())]
        item = members[0] if len(members) == 1 else {"anyOf": members or [{}]}
        names = self._flatten(item, within)[0].get(WIRE_NAMES, {}) if is_map else {}
        keys = [names.get(key, key) for key in node.get(LIST_KEYS, ())]
        within = within.mentioning(*(cel.identifier(it) or it for it in keys))
        items = self.convert(item if isinstance(item, dict) else {}, within)
        items.pop(IMMUTABLE, None)
        schema = {"type": "array", "items": items} | counts(node, "Items")
        may_be_set = _is_scalar(items) and not items.get("nullable")
        if is_map:
            schema |= {LIST_TYPE: "map", LIST_KEYS: [_list_key(it, items, place) for it in keys]}
        elif node.get(LIST_TYPE) == "set" and not may_be_set:
            raise place.error("is a ListSet, so its items must be scalars. For models, use ListMap")
        elif LIST_TYPE in node or (node.get("uniqueItems") and may_be_set):
            schema[LIST_TYPE] = node.get(LIST_TYPE, "set")
        return schema

    def _object(self, node: Json, place: _Place) -> Json:
        schema: Json = {"type": "object"}
        others = node.get("additionalProperties")
        if "properties" in node:
            properties = {
                k: self.convert(it, place.field(k)) for k, it in node["properties"].items()
            }
            required = node.get("required", [])
            rules = [
                _presence_rule(name, place)
                for name, it in properties.items()
                if it.pop(IMMUTABLE, False)
                and (it.get("nullable") or not (name in required or "default" in it))
            ]
            schema |= {"properties": properties, "required": required, RULES: rules}
            schema[PRESERVE] = others not in (None, False) or node.get(PRESERVE)
            for name, paths in node.get(ALIASES, {}).items():
                self._add_aliases(schema, name, paths, place)
        else:
            unpatterned = others if isinstance(others, dict) else {}
            value = next(iter(node.get("patternProperties", {}).values()), unpatterned)
            values = self.convert(value, place.field("*").repeated(node.get("maxProperties")))
            values.pop(IMMUTABLE, None)
            is_free = values.keys() <= {PRESERVE, "nullable"}
            schema |= {PRESERVE: True} if is_free else {"additionalProperties": values}
        schema |= counts(node, "Properties")
        for key in ("x-kubernetes-map-type", "x-kubernetes-embedded-resource"):
            schema[key] = node.get(key)
        # What is empty or false is left out, but a bound of 0 means something.
        return {key: it for key, it in schema.items() if it or type(it) is int}

    def _add_aliases(self, schema: Json, name: str, paths: list[list[Any]], place: _Place) -> None:
        """Keep a field under its other names too, or say that the server won't."""
        properties, path = schema["properties"], place.field(name).path
        if cel.mentions(place.mentions, name) or "oldSelf" in str(properties[name]):
            spelled = " or ".join(".".join(map(str, it)) for it in paths)
            self._remarks.warnings.append(
                f"{path} can't be given as {spelled}, since the server needs it under one name: "
                "for a rule, Immutable, a ListMap's key or scale=. Drop the other aliases"
            )
            return
        # A default under one name would hide a value under another, so the model fills it in.
        properties[name].pop("default", None)
        schema["required"] = [it for it in schema["required"] if it != name]
        for first, *inner in paths:
            known = field_schema(schema, first)
            if known is None:
                properties[first] = {PRESERVE: True} if inner else properties[name]
            elif inner and "items" not in known and schema_at(known, tuple(inner)) is None:
                self._remarks.warnings.append(
                    f"{path} can't be given as {'.'.join(map(str, [first, *inner]))}, which the "
                    f"server would drop. Add that field to the model of {first}"
                )


def _with_verbatim(schema: Json, keywords: Json) -> Json:
    """The note VERBATIM names those keywords, so that `lenient` leaves them as they are."""
    if not keywords:
        return schema
    # The server wants no `false` for PRESERVE, and stores none for `nullable`.
    off = [key for key in (PRESERVE, "nullable") if keywords.get(key) is False]
    merged = schema | keywords | {VERBATIM: sorted(keywords)}
    return {key: it for key, it in merged.items() if key not in off}


def _defaults_to_empty(node: Json) -> bool:
    """Its default is its own model with nothing set, so the server may as well fill that in."""
    return DEFAULT_MODEL in node and node[DEFAULT_MODEL] == node.get(MODEL)


def _is_scalar(schema: Json) -> bool:
    return schema.get("type") in _SCALARS or INT_OR_STRING in schema


def _union(members: list[Json], node: Json) -> Json:
    """The narrowest schema that takes them all."""
    is_nullable = any(it.get("nullable") for it in members)
    bare = [{k: v for k, v in it.items() if k not in ("description", "nullable")} for it in members]
    types = {it.get("type") or ("either" if INT_OR_STRING in it else "any") for it in bare}
    schema: Json = {PRESERVE: True}
    if all(it == bare[0] for it in bare):
        schema = bare[0]
    elif all("enum" in it for it in bare):
        schema = one_of(list({canonical(v): v for it in bare for v in it["enum"]}.values()))
    elif types == {"integer", "number"}:
        schema = {"type": "number"}
    elif len(types) == 1 and types <= {*_SCALARS}:
        schema = {"type": types.pop()}
    elif types <= {"integer", "string", "either"}:
        schema = {INT_OR_STRING: True}
        # A check of strings says nothing about integers, and the other way round.
        if len(bare) == 2 and types == {"integer", "string"}:
            for member in bare:
                schema |= {k: v for k, v in scalar_checks(member).items() if k != "format"}
    elif types == {"object"}:
        schema = _union_of_objects(bare)
    elif types == {"array"}:
        schema = {"type": "array", "items": _union([it["items"] for it in bare], {})}
    if PRESERVE not in schema and schema.get("type") not in ("object", "array"):
        schema = schema | scalar_checks(node)
    return allow_null(schema, absence_is_null=False) if is_nullable else schema


def _union_of_objects(members: list[Json]) -> Json:
    """Only the fields that every member requires are checked, such as a discriminator."""
    required = [
        name
        for name in members[0].get("required", ())
        if all(name in it.get("required", ()) for it in members)
    ]
    schema: Json = {"type": "object", PRESERVE: True}
    if required:
        properties = {it: _union([m["properties"][it] for m in members], {}) for it in required}
        schema |= {"properties": properties, "required": required}
    return schema


def _list_key(key: str, items: Json, place: _Place) -> str:
    properties = items.get("properties")
    if not properties or items.get("nullable"):
        raise place.error("is a ListMap, so its items must be models. For scalars, use ListSet")
    if key not in properties:
        raise place.error(
            f"has no field {key!r} for its ListMap. There are: {', '.join(properties)}"
        )
    schema = properties[key]
    is_always_there = key in items.get("required", ()) or "default" in schema
    if not _is_scalar(schema) or not is_always_there or schema.get("nullable"):
        raise place.error(
            f"has the ListMap key {key!r}, which must be a string, number or boolean that is "
            "never None"
        )
    return key


def _check_rules(rules: list[Json], schema: Json, place: _Place) -> None:
    if "type" not in schema and INT_OR_STRING not in schema:
        raise place.error("has no one type, so the server can't try a rule on it. Give it a type")
    if place.plain_list and any(re.search(r"\boldSelf\b", it["rule"]) for it in rules):
        raise place.error(
            f"is compared with its old value, but the server can't tell the items of "
            f"{place.plain_list} apart. Mark that list with trimtab.ListMap"
        )


def _refusal_of_rules(schema: Json, place: _Place) -> str | None:
    if not cel.has_typed_items(schema):
        return "has items of no one type, so the server can't try a rule on it. Give them a type"
    if IMMUTABLE in schema and cel.is_too_costly_to_compare(schema, place.copies):
        return (
            "is Immutable, but so long and so often repeated that the server won't compare it. "
            "Give a Field(max_length=...) to it, and to the lists and mappings that it is in"
        )
    return None


def _presence_rule(name: str, parent: _Place) -> Json:
    """Forbid adding or removing an immutable field, in which cases its own rule is not tried."""
    if (escaped := cel.identifier(name)) is None:
        raise parent.field(name).error("can't be named in a rule. Make it required, or rename it")
    rule = f"has(self.{escaped}) == has(oldSelf.{escaped})"
    return {"rule": rule, "message": f"{name} is immutable"}
