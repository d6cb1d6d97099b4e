"""Works out the class keywords of an imported kind: all that its CRD says outside the schemas."""

from typing import Any, Final

from trimtab.codegen.classes import Source, call
from trimtab.codegen.crd_reading import Crd, Version
from trimtab.codegen.crd_shapes import without_descriptions
from trimtab.kube.names import is_reserved_group
from trimtab.kube.schemas import ENVELOPE, schema_at
from trimtab.values.json import Json
from trimtab.values.text import printable

_APPROVAL: Final = "api-approved.kubernetes.io"
# These say how the original was made or applied, which is not true of the new one.
_STALE_ANNOTATIONS: Final = ("kubectl.kubernetes.io/", "controller-gen.kubebuilder.io/")
_COLUMN_KEYS: Final = frozenset({"name", "jsonPath", "type", "description", "priority"})
_COLUMN_TYPES: Final = ("string", "integer", "number", "boolean", "date")
_SCALE_PATHS: Final = {
    "specReplicasPath": ("spec", "integer"),
    "statusReplicasPath": ("status", "integer"),
    "labelSelectorPath": ("selector", "string"),
}


def naming_keywords(crd: Crd, version: Version, class_name: str) -> Json:
    """What it takes to find the kind's objects."""
    spec = crd.spec
    return _without_empty(
        group=spec.group,
        version=version.name,
        kind=spec.names.kind != class_name and spec.names.kind,
        plural=spec.names.plural,
        scope=spec.scope == "Cluster" and spec.scope,
        storage=version.storage and len(spec.versions) > 1,
    )


def owning_keywords(crd: Crd, version: Version, warnings: list[str]) -> Json:
    """What it takes to make the CRD again. The storage version has what all versions share."""
    keywords: Json = {} if version.served else {"served": False}
    patch = _without_empty(
        selectableFields=version.selectable_fields,
        subresources=_subresources(version, keywords),
        schema=_envelope(version.schema.root),
    )
    if version.deprecated:
        text = version.deprecation_warning or ""
        keywords["deprecated"] = text or True
        if printable(text) != text:
            patch["deprecationWarning"] = text
    listed = version.additional_printer_columns or []
    columns = [_column(it, version.schema.root) for it in listed]
    if None in columns:
        columns, patch["additionalPrinterColumns"] = [], listed
    keywords |= _without_empty(columns=columns, version_patch=patch)
    if version.storage:
        names = crd.spec.names
        keywords |= _without_empty(
            short_names=names.short_names,
            categories=names.categories,
            crd_patch=_crd_patch(crd, warnings),
        )
    return keywords


def _without_empty(**fields: Any) -> Json:
    return {key: it for key, it in fields.items() if it}


def _subresources(version: Version, keywords: Json) -> Json:
    """The patch for them. Where `scale=` can say as much, that goes into `keywords` instead."""
    given, schema, patch = version.subresources, version.schema.root, dict[str, Any]()
    has_status = given is not None and given.status is not None
    if has_status != ("status" in schema.get("properties", {})):
        patch["status"] = {} if has_status else None
    if given and given.scale:
        paths = {
            option: path[1:]
            for key, (option, kind) in _SCALE_PATHS.items()
            if (path := given.scale.get(key, "")).startswith((".spec.", ".status."))
            and (_field_at(schema, path) or {}).get("type") == kind
        }
        if len(paths) == len(given.scale) and paths.keys() >= {"spec", "status"}:
            keywords["scale"] = call("trimtab.Scale", **paths)
        else:
            patch["scale"] = given.scale
    return patch


def _field_at(schema: Json, json_path: str) -> Json | None:
    return schema_at(schema, tuple(json_path[1:].split(".")))


def _envelope(schema: Json) -> Json:
    """The patch for checks of `metadata.name` and the like, which no field of a kind holds."""
    fields = {
        name: checks
        for name, it in schema.get("properties", {}).items()
        if name in ENVELOPE
        and (checks := {k: v for k, v in it.items() if k not in ("type", "description")})
    }
    return {"openAPIV3Schema": {"properties": fields}} if fields else {}


def _column(column: Json, schema: Json) -> Source | None:
    """None if `Column` can't say it."""
    name, path, priority = column.get("name"), column.get("jsonPath"), column.get("priority", 0)
    if not (name and isinstance(name, str) and isinstance(path, str) and path.startswith(".")):
        return None
    if column.keys() - _COLUMN_KEYS or column.get("type") not in _COLUMN_TYPES:
        return None
    # `Column` refuses a plain path that leads nowhere, where the server only shows an empty cell.
    is_taken = path.startswith(".metadata.") or "[" in path or _field_at(schema, path) is not None
    if not is_taken or priority not in (0, 1) or path[1:2] in ("", "."):
        return None
    options = _without_empty(description=column.get("description"), wide=priority == 1)
    return call("trimtab.Column", name, path[1:], type=column["type"], **options)


def _crd_patch(crd: Crd, warnings: list[str]) -> Json:
    names, given = crd.spec.names, crd.metadata.annotations or {}
    annotations = {key: it for key, it in given.items() if not key.startswith(_STALE_ANNOTATIONS)}
    if is_reserved_group(crd.spec.group) and _APPROVAL not in annotations:
        annotations[_APPROVAL] = "unapproved, imported without an approval"
        warnings.append(f"its group needs the annotation {_APPROVAL}, which now says `unapproved`")
    odd_names = _without_empty(
        singular=names.singular != names.kind.lower() and names.singular,
        listKind=names.list_kind != f"{names.kind}List" and names.list_kind,
    )
    return _without_empty(
        metadata=_without_empty(labels=crd.metadata.labels, annotations=annotations),
        spec=_without_empty(names=odd_names, conversion=_conversion(crd, warnings)),
    )


def _conversion(crd: Crd, warnings: list[str]) -> Json | None:
    """Unless a CRD names its conversion, Trimtab wants converters between versions that differ."""
    if (given := crd.spec.conversion or {}).get("strategy") == "Webhook":
        warnings.append(
            "its versions are still converted by the original's webhook, until you add functions "
            "with @trimtab.on.convert"
        )
        return given
    first, *others = (without_descriptions(it.schema.root) for it in crd.spec.versions)
    return {"strategy": "None"} if any(it != first for it in others) else None
