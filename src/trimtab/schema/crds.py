"""Makes the CustomResourceDefinition of a kind's classes."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

from trimtab.errors import DeclarationError
from trimtab.kube.names import check_group, check_name, plural_of
from trimtab.kube.schemas import INT_OR_STRING, field_schema, schema_at
from trimtab.schema.definitions import Definition, ResourceClass, definition_of, has_standard_status
from trimtab.schema.generator import json_schema
from trimtab.schema.markers import Column, Scale
from trimtab.schema.models import StandardStatus
from trimtab.schema.shapes import Shape
from trimtab.schema.structural import Remarks, structural, with_own_defaults
from trimtab.values.json import Json, clone
from trimtab.values.patches import merge
from trimtab.values.text import printable, shorten

_ENVELOPE: Final = {
    "apiVersion": {"type": "string"},
    "kind": {"type": "string"},
    "metadata": {"type": "object"},
}
_STANDARD_COLUMNS: Final = (
    Column("Ready", "status.ready"),
    Column("Phase", "status.phase"),
    Column("Version", "status.version"),
)
_AGE: Final = Column("Age", "metadata.creationTimestamp", type="date")
_MESSAGE: Final = Column("Message", "status.message", wide=True)
_PLAIN_PATH = re.compile(r"[\w-]+(\.[\w-]+)*")

logger = logging.getLogger("trimtab.app")


def make_crd(versions: Mapping[str, ResourceClass], *, to_install: bool = True) -> Json:
    """With `to_install`, what the server would refuse is an error, and what it would drop warns."""
    definitions = [definition_of(model) for model in versions.values()]
    group, kind = definitions[0].group, definitions[0].kind
    try:
        plural = check_name(_agreed(definitions, "plural") or plural_of(kind), "plural", "dbs")
        check_group(group, plural)
        scope, storage = _agreed(definitions, "scope") or "Namespaced", _storage(definitions)
    except DeclarationError as error:
        raise DeclarationError(f"The CRD of {kind} can't be made: {error}.") from None
    names = {
        "kind": kind,
        "listKind": f"{kind}List",
        "plural": plural,
        "singular": kind.lower(),
        "shortNames": list(dict.fromkeys(name for it in definitions for name in it.short_names)),
        "categories": list(dict.fromkeys(name for it in definitions for name in it.categories)),
    }
    spec = {
        "group": group,
        "names": _without_empty(names),
        "scope": scope,
        "versions": [_version(it, name == storage, to_install) for name, it in versions.items()],
    }
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": spec,
    }
    for definition in definitions:
        crd = merge(crd, definition.crd_patch)
    # The schemas share parts with constants, and the caller may edit the result.
    return dict(clone(crd))


def standard_status_fragment() -> Json:
    """What one version of a hand-written CRD needs for the standard status."""
    status = _status(structural(json_schema(StandardStatus)))
    schema = {"type": "object", "properties": {"status": status}}
    return {
        "subresources": {"status": {}},
        "additionalPrinterColumns": _columns((), schema, is_standard=True),
        "schema": {"openAPIV3Schema": schema},
    }


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}


def _agreed(definitions: list[Definition], keyword: str) -> Any:
    """The value of a class keyword on which all versions that give it must agree."""
    values = {getattr(it, keyword) for it in definitions} - {None}
    if len(values) > 1:
        raise DeclarationError(
            f"its versions disagree on {keyword}=: {' or '.join(sorted(values))}"
        )
    return values.pop() if values else None


def _storage(definitions: list[Definition]) -> str:
    chosen = [it.version for it in definitions if it.storage]
    if not chosen and len(definitions) == 1 and definitions[0].storage is None:
        return definitions[0].version
    if len(chosen) != 1:
        versions = ", ".join(it.version for it in definitions)
        raise DeclarationError(f"exactly one of its versions ({versions}) needs storage=True")
    return chosen[0]


def _version(model: ResourceClass, is_storage: bool, to_install: bool) -> Json:
    definition = definition_of(model)
    version: Json = {"name": definition.version, "served": definition.served, "storage": is_storage}
    if definition.deprecated:
        version["deprecated"] = True
        if isinstance(definition.deprecated, str):
            version["deprecationWarning"] = shorten(printable(definition.deprecated), 256)
    schema = resource_schema(model, remarks := Remarks())
    if to_install:
        _report_remarks(model, schema, remarks)
    try:
        subresources: Json = {"status": {}} if "status" in schema["properties"] else {}
        if definition.scale:
            subresources["scale"] = _scale(definition.scale, schema)
        columns = _columns(definition.columns, schema, is_standard=has_standard_status(model))
        if issubclass(model, Shape) and not has_standard_status(model):
            columns = columns[: len(definition.columns)]  # It gets no Age that it did not ask for.
    except DeclarationError as error:
        raise DeclarationError(f"Class {model.__name__}: {error}.") from None
    optional = {"subresources": subresources, "additionalPrinterColumns": columns}
    version |= _without_empty(optional) | {"schema": {"openAPIV3Schema": schema}}
    return dict(merge(version, definition.version_patch))


def _report_remarks(model: ResourceClass, schema: Json, remarks: Remarks) -> None:
    if remarks.refusals:
        raise DeclarationError(f"Class {model.__name__}: {remarks.refusals[0]}.")
    # This runs users' schema hooks in a mode that they may not expect, and only for a warning.
    with contextlib.suppress(Exception):
        written = structural(json_schema(model, "serialization"))
        written["properties"] |= _ENVELOPE
        remarks.warnings += _unwritable(written, schema, "")
    for warning in remarks.warnings:
        logger.warning("Class %s: %s.", model.__name__, warning)


def _unwritable(written: Json, read: Json | None, path: str) -> Iterator[str]:
    """The fields that a serializer writes in a shape which the server does not keep."""
    if read is None:
        yield f"{path} is written, but the server would drop it. Give it one name with alias="
        return
    taken = {read["type"]} if "type" in read else set()
    if INT_OR_STRING in read:
        taken |= {"integer", "string"}
    if "number" in taken:
        taken.add("integer")
    if taken and written.get("type") not in {None, *taken}:
        yield (
            f"{path} is written as {written['type']}, which the server would refuse, since the "
            "model reads another type. Mark it Annotated[..., trimtab.Schemaless]"
        )
        return
    for name, field in written.get("properties", {}).items() if taken else ():
        yield from _unwritable(field, field_schema(read, name), f"{path}.{name}".lstrip("."))
    for key, step in (("items", "[]"), ("additionalProperties", ".*")):
        if key in written and key in read:
            yield from _unwritable(written[key], read[key], path + step)


def resource_schema(model: ResourceClass, remarks: Remarks | None = None) -> Json:
    scale = definition_of(model).scale
    needed = f"{scale.spec} {scale.status} {scale.selector or ''}" if scale else ""
    try:
        schema = structural(json_schema(model), remarks, needed)
        properties = schema["properties"] = schema["properties"] | _ENVELOPE
        if "status" in properties and has_standard_status(model):
            properties["status"] = _status(properties["status"])
    except DeclarationError as error:
        raise DeclarationError(f"Class {model.__name__}: {error}.") from None
    if issubclass(model, Shape):  # It requires just what its fields say, as a CRD from Go does.
        return schema
    # The server drops `status` from a new object, and would then miss it.
    required = [name for name in schema.pop("required", ()) if name != "status"]
    spec = properties.get("spec", {})
    if "spec" in required and "properties" in spec and not spec.get("required"):
        properties["spec"] = with_own_defaults(spec)
    return schema | ({"required": required} if required else {})


def _status(schema: Json) -> Json:
    if required := schema.get("required"):
        raise DeclarationError(
            f"status.{required[0]} has no default, but a new object has a status before any "
            "handler has run. Give it one, such as None"
        )
    return with_own_defaults({key: value for key, value in schema.items() if key != "nullable"})


def _columns(own: tuple[Column, ...], schema: Json, *, is_standard: bool) -> list[Json]:
    before, after = (_STANDARD_COLUMNS, (_AGE, _MESSAGE)) if is_standard else ((), (_AGE,))
    if not (own or is_standard):
        return []
    taken = {column.name.lower() for column in own}
    return [
        _column(column, schema)
        for column in (*before, *own, *after)
        if column in own or column.name.lower() not in taken
    ]


def _column(column: Column, schema: Json) -> Json:
    path, field = column.path.removeprefix("."), {}
    if _PLAIN_PATH.fullmatch(path) and not path.startswith("metadata."):
        field = _field(schema, path, f"the column {column.name!r}")
    kind = "date" if field.get("format") == "date-time" else field.get("type")
    kind = kind if kind in ("date", "integer", "number", "boolean") else "string"
    optional = {"description": column.description, "priority": int(column.wide)}
    required = {"name": column.name, "type": column.type or kind, "jsonPath": f".{path}"}
    return required | _without_empty(optional)


def _scale(scale: Scale, schema: Json) -> Json:
    wanted = {
        "specReplicasPath": (scale.spec, "integer", ("spec.",)),
        "statusReplicasPath": (scale.status, "integer", ("status.",)),
        "labelSelectorPath": (scale.selector, "string", ("spec.", "status.")),
    }
    paths = {}
    for key, (given, kind, roots) in wanted.items():
        if given is not None:
            path = given.removeprefix(".")
            field = _field(schema, path, "scale=")
            if field.get("type", kind) != kind or not path.startswith(roots):
                raise DeclarationError(
                    f"scale= needs {path} to be of type {kind}, under {roots[0]}"
                )
            paths[key] = f".{path}"
    return paths


def _field(schema: Json, path: str, user: str) -> Json:
    if (field := schema_at(schema, tuple(path.split(".")))) is None:
        raise DeclarationError(
            f"{user} names {path}, which the model lacks. Add that field, or name another, in "
            "camelCase as on the wire"
        )
    return field
