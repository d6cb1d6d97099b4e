"""Checks a CRD that is to be imported, so that the rest of the generator can rely on its form.

What comes out has only keywords that the API server knows, each with a value of the right type.
"""

from typing import Annotated, Any, Final, Literal, TypeVar

import msgspec

from trimtab.codegen.classes import MAP_TYPE
from trimtab.errors import DeclarationError, TrimtabError
from trimtab.kube.names import check_group, check_kind, check_name
from trimtab.kube.schemas import INT_OR_STRING, LIST_KEYS, LIST_TYPE, PRESERVE, RULES
from trimtab.values.json import Json

_T = TypeVar("_T")

# pydantic builds nested models by recursion, and runs out of stack not far beyond this.
MAX_LEVELS: Final = 32

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_KEYWORDS: Final[dict[str, Any]] = {
    "type": Literal["object", "array", "string", "integer", "number", "boolean"],
    **dict.fromkeys(("description", "title", "format", "pattern"), str),
    **dict.fromkeys(("default", "example"), Any),
    **dict.fromkeys(("minimum", "maximum"), float),
    "multipleOf": Annotated[float, msgspec.Meta(gt=0)],
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum", "nullable"), bool),
    **dict.fromkeys((PRESERVE, INT_OR_STRING, "x-kubernetes-embedded-resource"), bool),
    **dict.fromkeys(("minLength", "minItems", "minProperties"), _Count),
    **dict.fromkeys(("maxLength", "maxItems", "maxProperties"), _Count),
    **dict.fromkeys(("required", LIST_KEYS), list[str]),
    **dict.fromkeys(("enum", "allOf", "anyOf", "oneOf"), list),
    **dict.fromkeys(("properties", "items", "not"), dict),
    "additionalProperties": bool | dict,
    "externalDocs": dict[str, str],
    LIST_TYPE: Literal["atomic", "set", "map"],
    MAP_TYPE: Literal["atomic", "granular"],
    RULES: list[dict[str, str | bool]],
}
# For any other keyword, an empty or false value says the same as none.
_MAY_BE_EMPTY: Final = ("default", "example", "additionalProperties", "items", "not")


class MalformedError(TrimtabError):
    """A CRD that the API server would not take either, or that no model can stand for."""


class Names(msgspec.Struct, rename="camel"):
    kind: str
    plural: str
    singular: str | None = None
    list_kind: str | None = None
    short_names: list[str] | None = None
    categories: list[str] | None = None


class _Holder(msgspec.Struct):
    root: Json = msgspec.field(name="openAPIV3Schema")


class _Subresources(msgspec.Struct):
    status: Json | None = None
    scale: dict[str, str] | None = None


class Version(msgspec.Struct, rename="camel"):
    name: str
    served: bool
    storage: bool
    schema: _Holder
    deprecated: bool = False
    deprecation_warning: str | None = None
    subresources: _Subresources | None = None
    additional_printer_columns: list[dict[str, str | int]] | None = None
    selectable_fields: list[dict[str, str]] | None = None


class _Spec(msgspec.Struct, rename="camel"):
    group: str
    names: Names
    scope: Literal["Namespaced", "Cluster"]
    versions: list[Version]
    conversion: Json | None = None
    preserve_unknown_fields: bool = False


class _Metadata(msgspec.Struct):
    name: str
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class Crd(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec


def read_crd(body: Json, warnings: list[str]) -> Crd:
    """Raises MalformedError. What it leaves out, it names in `warnings`."""
    if body.get("apiVersion") != "apiextensions.k8s.io/v1":
        raise MalformedError(
            f"it is of {body.get('apiVersion')}, and only apiextensions.k8s.io/v1 is read"
        )
    crd = _converted(body, Crd, "")
    spec, versions = crd.spec, [it.name for it in crd.spec.versions]
    try:
        check_group(spec.group, check_name(spec.names.plural, "plural", "databases"))
        check_kind(spec.names.kind)
        for name in (*versions, *(spec.names.short_names or ()), *(spec.names.categories or ())):
            check_name(name, "name", "v1 or db")
    except DeclarationError as error:
        raise MalformedError(str(error)) from None
    if len({*versions}) < len(versions) or sum(it.storage for it in spec.versions) != 1:
        raise MalformedError("its versions need different names, and one needs `storage: true`")
    if spec.preserve_unknown_fields:
        warnings.append("spec.preserveUnknownFields is left out, since no new CRD may have it")
    for version in spec.versions:
        version.schema.root = _Checker(warnings).schema(version.schema.root, version.name, 0)
        if version.schema.root.get("type") != "object":
            raise MalformedError(f"the schema of {version.name} needs `type: object`")
    return crd


def _converted(value: Any, wanted: type[_T], place: str) -> _T:
    try:
        return msgspec.convert(value, wanted)
    except msgspec.ValidationError as error:
        raise MalformedError(f"{place}{error}".replace("`$.", "`")) from None


class _Checker:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings

    def schema(self, given: Any, path: str, level: int, *, needs_type: bool = True) -> Json:
        """Inside `oneOf` and its kin, a schema only adds checks, and needs no type."""
        if level > MAX_LEVELS:
            raise MalformedError(f"{path} is nested over {MAX_LEVELS} levels deep")
        schema = self._keywords(_converted(given, dict, f"{path}: "), path)
        if needs_type and not schema.keys() & {"type", PRESERVE, INT_OR_STRING}:
            raise MalformedError(f"{path} has no type")
        if needs_type and schema.get("type") == "array" and "items" not in schema:
            raise MalformedError(f"{path} is an array with no `items`")
        if not all(isinstance(it.get("rule"), str) for it in schema.get(RULES, ())):
            raise MalformedError(f"{path} has an entry in {RULES} with no `rule`")

        def inner(child: Any, step: str, *, needs_type: bool = needs_type) -> Json:
            return self.schema(child, path + step, level + 1, needs_type=needs_type)

        for key, it in schema.items():
            if key == "properties":
                schema[key] = {name: inner(field, f".{name}") for name, field in it.items()}
            elif key in ("items", "additionalProperties") and isinstance(it, dict):
                schema[key] = inner(it, "[]" if key == "items" else ".*")
            elif key in ("allOf", "anyOf", "oneOf"):
                schema[key] = [inner(member, f"({key})", needs_type=False) for member in it]
            elif key == "not":
                schema[key] = inner(it, "(not)", needs_type=False)
            elif key in ("default", "example", "enum"):
                self._check_value(it, f"the {key} of {path}", 0)
        return schema

    def _keywords(self, given: Json, path: str) -> Json:
        if "$ref" in given:
            raise MalformedError(f"{path} has a $ref, which no CRD may have")
        kept = {}
        for key, it in given.items():
            if it is None or (key not in _MAY_BE_EMPTY and not it and type(it) not in (int, float)):
                continue
            if key in _KEYWORDS:
                _converted(it, _KEYWORDS[key], f"`{key}` of {path}: ")
                kept[key] = it
            else:
                self._warnings.append(f"`{key}` of {path} is left out, since no CRD may have it")
        return kept

    def _check_value(self, value: Any, what: str, level: int) -> None:
        if level > MAX_LEVELS:
            raise MalformedError(f"{what} is nested over {MAX_LEVELS} levels deep")
        if isinstance(value, dict | list):
            for part in value.values() if isinstance(value, dict) else value:
                self._check_value(part, what, level + 1)
