"""Ties objects to their owner: dicts, the `kubernetes` packages' models, and pykube's objects."""

import importlib
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from trimtab.core.paths import FieldSpec
from trimtab.core.values import MISSING, Json
from trimtab.engine.calls import current_call

Nested = str | Iterable[FieldSpec | None] | None


class _Metadata:
    """One way to edit `metadata`, whichever kind of object has it."""

    def __init__(self, obj: Any) -> None:
        self._models: Any = None
        if isinstance(obj, MutableMapping):
            self._holder = obj.setdefault("metadata", {})
        elif _is_model(obj) and hasattr(obj, "metadata"):
            package = next(it for it in type(obj).__mro__ if "attribute_map" in vars(it)).__module__
            self._models = importlib.import_module(f"{package.partition('.')[0]}.client")
            if obj.metadata is None:
                obj.metadata = self._models.V1ObjectMeta()
            self._holder = obj.metadata
        else:
            raise TypeError(f"A {type(obj).__name__} has no metadata. Give a dict, or a model.")

    def get(self, key: str) -> Any:
        holder = self._holder
        return holder.get(key) if isinstance(holder, Mapping) else getattr(holder, _snake(key))

    def put(self, key: str, value: Any) -> None:
        if not isinstance(self._holder, MutableMapping):
            setattr(self._holder, _snake(key), value)
        elif value is None and key != "namespace":
            self._holder.pop(key, None)
        else:
            self._holder[key] = value

    def reference(self, fields: Json) -> Any:
        if isinstance(self._holder, Mapping):
            return fields
        return self._models.V1OwnerReference(**{_snake(key): it for key, it in fields.items()})


def build_object_reference(body: Mapping[str, Any]) -> Json:
    metadata = body.get("metadata", {})
    found = {key: body.get(key) for key in ("apiVersion", "kind")}
    found |= {key: metadata.get(key) for key in ("name", "uid", "namespace")}
    return {key: value for key, value in found.items() if value}


def build_owner_reference(
    body: Mapping[str, Any],
    *,
    controller: bool | None = True,
    block_owner_deletion: bool | None = True,
) -> Json:
    flags = {"controller": controller, "blockOwnerDeletion": block_owner_deletion}
    found = flags | build_object_reference(body) | {"namespace": None}
    return {key: value for key, value in found.items() if value is not None}


def append_owner_reference(
    objs: Any,
    owner: Mapping[str, Any] | None = None,
    *,
    controller: bool | None = True,
    block_owner_deletion: bool | None = True,
) -> None:
    """With no `owner`, it is the object that is being handled."""
    fields = build_owner_reference(
        _owner(owner), controller=controller, block_owner_deletion=block_owner_deletion
    )
    for metadata in map(_Metadata, _each(objs)):
        present = metadata.get("ownerReferences") or []
        if fields["uid"] not in map(_uid, present):
            metadata.put("ownerReferences", [*present, metadata.reference(dict(fields))])


def remove_owner_reference(objs: Any, owner: Mapping[str, Any] | None = None) -> None:
    uid = _owner(owner)["metadata"]["uid"]
    for metadata in map(_Metadata, _each(objs)):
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
    for obj in _each(objs):
        for part in (obj, *(it for path in paths for it in _each(_follow(obj, path)))):
            metadata = _Metadata(part)
            present = dict(metadata.get("labels") or {})
            metadata.put("labels", {**present, **labels, **({} if forced else present)})


def adopt(
    objs: Any,
    owner: Mapping[str, Any] | None = None,
    *,
    forced: bool = False,
    strict: bool = False,
    nested: Nested = None,
) -> None:
    """Give them the owner's reference and labels and, if they lack them, its namespace and name.

    The name is a `generateName` unless `strict`. With `forced`, the owner's values win.
    """
    owner, objs = _owner(owner), list(_each(objs))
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
    name = _owner(None)["metadata"]["name"] if name is MISSING else name
    for metadata in map(_Metadata, _each(objs)):
        if forced or (metadata.get("name"), metadata.get("generateName")) == (None, None):
            metadata.put("name", name if strict else None)
            metadata.put("generateName", None if strict else f"{name}-")


def adjust_namespace(objs: Any, namespace: Any = MISSING, *, forced: bool = False) -> None:
    namespace = _owner(None)["metadata"].get("namespace") if namespace is MISSING else namespace
    for metadata in map(_Metadata, _each(objs)):
        if forced or metadata.get("namespace") is None:
            metadata.put("namespace", namespace)


def _owner(given: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if given is not None:
        return given
    body = getattr(current_call.get(None), "body", None)
    if body is None:
        raise LookupError("Outside an object's handler, name the owner with owner=.")
    return body() if callable(body) else body  # type: ignore[no-any-return]


def _each(objs: Any) -> Iterator[Any]:
    if isinstance(getattr(objs, "obj", None), dict):  # One of pykube's.
        yield objs.obj
    elif isinstance(objs, Iterable) and not (isinstance(objs, Mapping | str) or _is_model(objs)):
        for obj in objs:
            yield from _each(obj)
    elif objs is not None:
        yield objs


def _follow(obj: Any, path: FieldSpec | None) -> Any:
    for key in path.split(".") if isinstance(path, str) else path or ():
        obj = obj.get(key) if isinstance(obj, Mapping) else getattr(obj, _snake(str(key)), None)
    return obj


def _is_model(obj: Any) -> bool:
    return hasattr(type(obj), "attribute_map")


def _uid(reference: Any) -> Any:
    return reference.get("uid") if isinstance(reference, Mapping) else reference.uid


def _snake(key: str) -> str:
    return re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", key)
