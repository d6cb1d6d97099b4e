"""Ties objects to their owner: dicts, typed resources, and other clients' models."""

import importlib
import re
import warnings
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

from trimtab.handlers.calling.caller import current_call
from trimtab.kube.bodies import (
    KubernetesObject,
    body_of,
    each_object,
    is_client_model,
    is_typed,
)
from trimtab.values.json import MISSING, Json
from trimtab.values.paths import FieldSpec

Nested = str | Iterable[FieldSpec | None] | None


class _Metadata:
    """One way to edit `metadata`, whichever kind of object has it."""

    def __init__(self, obj: Any) -> None:
        # Makes an owner reference of the sort that the holder's list has, from Python's names.
        self._reference_class: Any = None
        if isinstance(obj, MutableMapping):
            self._holder = obj.setdefault("metadata", {})
            return
        if not ((is_client_model(obj) or is_typed(obj)) and hasattr(obj, "metadata")):
            raise TypeError(f"A {type(obj).__name__} has no metadata. Give a dict, or a model.")
        metadata_class, self._reference_class = _classes_for(obj)
        # Assigned even if it is there, so that pydantic counts it among the fields that were set.
        obj.metadata = metadata_class() if obj.metadata is None else obj.metadata
        self._holder = obj.metadata

    def get(self, key: str) -> Any:
        holder = self._holder
        if isinstance(holder, Mapping):
            return holder.get(key)
        value = getattr(holder, _snake(key))
        return (value or None) if is_typed(holder) else value

    def put(self, key: str, value: Any) -> None:
        if not isinstance(self._holder, MutableMapping):
            # Our `ObjectMeta` has an empty text for a name that is missing.
            is_nameless = key == "name" and value is None and is_typed(self._holder)
            setattr(self._holder, _snake(key), "" if is_nameless else value)
        elif value is None and key != "namespace":
            self._holder.pop(key, None)
        else:
            self._holder[key] = value

    def reference(self, fields: Json) -> Any:
        if isinstance(self._holder, Mapping):
            return fields
        return self._reference_class(**{_snake(key): it for key, it in fields.items()})


def _classes_for(model: Any) -> tuple[Any, Any]:
    """The classes of its metadata, and of an owner reference in that."""
    if is_typed(model):
        from trimtab.schema.models import ObjectMeta, OwnerReference

        return ObjectMeta, OwnerReference
    package = next(it for it in type(model).__mro__ if "attribute_map" in vars(it)).__module__
    models = importlib.import_module(f"{package.partition('.')[0]}.client")
    return models.V1ObjectMeta, models.V1OwnerReference


def build_object_reference(body: KubernetesObject) -> Json:
    """The `apiVersion`, `kind`, `name`, `uid` and `namespace` of `body`, as far as it has them."""
    body = body_of(body)
    metadata = body.get("metadata", {})
    found = {key: body.get(key) for key in ("apiVersion", "kind")}
    found |= {key: metadata.get(key) for key in ("name", "uid", "namespace")}
    return {key: value for key, value in found.items() if value}


def build_owner_reference(
    body: KubernetesObject,
    *,
    controller: bool | None = True,
    block_owner_deletion: bool | None = True,
) -> Json:
    """An entry for `ownerReferences` that names `body`. A flag that is None is left out."""
    flags = {"controller": controller, "blockOwnerDeletion": block_owner_deletion}
    found = flags | build_object_reference(body) | {"namespace": None}
    return {key: value for key, value in found.items() if value is not None}


def append_owner_reference(
    objs: Any,
    owner: KubernetesObject | None = None,
    *,
    controller: bool | None = True,
    block_owner_deletion: bool | None = True,
) -> None:
    """Add a reference to `owner`, by default the handled object, to each of `objs` in place.

    The flags go into the reference. With no `owner` outside a handler, it raises LookupError.
    """
    fields = build_owner_reference(
        _owner(owner), controller=controller, block_owner_deletion=block_owner_deletion
    )
    for metadata in map(_Metadata, each_object(objs)):
        present = metadata.get("ownerReferences") or []
        if fields["uid"] not in map(_uid, present):
            metadata.put("ownerReferences", [*present, metadata.reference(dict(fields))])


def remove_owner_reference(objs: Any, owner: KubernetesObject | None = None) -> None:
    """Take the reference to `owner`, by default the handled object, off `objs` in place."""
    uid = _owner(owner)["metadata"]["uid"]
    for metadata in map(_Metadata, each_object(objs)):
        present = metadata.get("ownerReferences") or ()
        metadata.put("ownerReferences", [it for it in present if _uid(it) != uid])


def label(
    objs: Any,
    labels: Any = MISSING,
    *,
    forced: bool = False,
    nested: Nested = None,
    force: bool | None = None,
) -> None:
    """Add labels, by default the handled object's. `nested=` names templates that get them too."""
    if force is not None:
        warnings.warn("label() takes forced= in place of force=.", DeprecationWarning, stacklevel=2)
        forced = force
    labels = _owner(None).get("metadata", {}).get("labels", {}) if labels is MISSING else labels
    paths = [nested] if isinstance(nested, str) else list(nested or ())
    for obj in each_object(objs):
        for part in (obj, *(it for path in paths for it in each_object(_follow(obj, path)))):
            metadata = _Metadata(part)
            present = dict(metadata.get("labels") or {})
            metadata.put("labels", {**present, **labels, **({} if forced else present)})


def adopt(
    objs: Any,
    owner: KubernetesObject | None = None,
    *,
    forced: bool = False,
    strict: bool = False,
    nested: Nested = None,
) -> None:
    """Give them the owner's reference and labels and, if they lack them, its namespace and name.

    The name is a `generateName` unless `strict`. With `forced`, the owner's values win.
    """
    owner, objs = _owner(owner), list(each_object(objs))
    own = owner.get("metadata", {})
    if own.get("name") is None:
        raise LookupError("The owner has no name to give.")
    append_owner_reference(objs, owner)
    harmonize_naming(objs, own["name"], forced=forced, strict=strict)
    adjust_namespace(objs, own.get("namespace"), forced=forced)
    label(objs, own.get("labels", {}), forced=forced, nested=nested)


def harmonize_naming(
    objs: Any, name: Any = MISSING, *, forced: bool = False, strict: bool = False
) -> None:
    """Give `objs` a `generateName` from `name`, by default the handled object's.

    With `strict` it is their very name. Those that have either keep it, unless `forced`.
    """
    name = _owner(None)["metadata"]["name"] if name is MISSING else name
    for metadata in map(_Metadata, each_object(objs)):
        if forced or (metadata.get("name"), metadata.get("generateName")) == (None, None):
            metadata.put("name", name if strict else None)
            metadata.put("generateName", None if strict else f"{name}-")


def adjust_namespace(objs: Any, namespace: Any = MISSING, *, forced: bool = False) -> None:
    """Put `objs` in `namespace`, by default the handled object's, if they have none or `forced`."""
    namespace = _owner(None)["metadata"].get("namespace") if namespace is MISSING else namespace
    for metadata in map(_Metadata, each_object(objs)):
        if forced or metadata.get("namespace") is None:
            metadata.put("namespace", namespace)


def _owner(given: KubernetesObject | None) -> Mapping[str, Any]:
    if given is not None:
        return body_of(given)
    body = getattr(current_call.get(None), "body", None)
    if body is None:
        raise LookupError("Outside an object's handler, name the owner with owner=.")
    return body() if callable(body) else body  # type: ignore[no-any-return]


def _follow(obj: Any, path: FieldSpec | None) -> Any:
    for key in path.split(".") if isinstance(path, str) else path or ():
        obj = obj.get(key) if isinstance(obj, Mapping) else getattr(obj, _snake(str(key)), None)
    return obj


def _uid(reference: Any) -> Any:
    return reference.get("uid") if isinstance(reference, Mapping) else reference.uid


def _snake(key: str) -> str:
    return re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", key)
