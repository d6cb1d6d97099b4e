"""Removes from a child's manifest what must not be applied, before it is marked and digested."""

import base64
from typing import Any, Final

from trimtab.kube.resources import Resource
from trimtab.state.essence import PREFIX_SUFFIX
from trimtab.values.json import Json

# What a manifest has if it was made from a live object.
_SERVERS_OWN: Final = frozenset(
    {"uid", "resourceVersion", "generation", "managedFields", "creationTimestamp", "selfLink"}
    | {"deletionTimestamp", "deletionGracePeriodSeconds", "generateName"}
)


def tidied(manifest: Json, resource: Resource) -> Json:
    """The manifest as it can be applied. A custom resource keeps its nulls, which may matter."""
    tidy: Json = dict(manifest) if resource.is_custom else _without_nulls(manifest)
    metadata = _without_nulls(manifest["metadata"])
    metadata = tidy["metadata"] = {k: v for k, v in metadata.items() if k not in _SERVERS_OWN}
    if annotations := metadata.pop("annotations", None):
        # A handler that copies its parent's annotations also copies our state, which is left out.
        metadata["annotations"] = {
            k: v for k, v in annotations.items() if not k.partition("/")[0].endswith(PREFIX_SUFFIX)
        }
    if "status" in resource.subresources:
        tidy.pop("status", None)
    if resource.is_secret and (plain := tidy.pop("stringData", None)):
        # It is applied as `data`, since a key dropped from an applied `stringData` would stay.
        if not isinstance(plain, dict) or not all(isinstance(it, str) for it in plain.values()):
            raise ValueError("a Secret's stringData must map names to strings")
        data = {key: base64.b64encode(it.encode()).decode() for key, it in plain.items()}
        tidy["data"] = tidy.get("data", {}) | data
    return tidy


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(it) for key, it in value.items() if it is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
