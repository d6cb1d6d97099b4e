"""The essence of an object: the parts in which an edit counts as a change.

That is all outside `metadata` and `status`, the labels, the annotations that are not some
operator's bookkeeping, and any field that a handler names.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Final

from trimtab.kube.standard_status import without_standard
from trimtab.state.conversion_annotation import ANNOTATION
from trimtab.values.json import MISSING, UNKNOWN, Json
from trimtab.values.patches import merge
from trimtab.values.paths import Keys

# Kopf ignores every annotation under a prefix that carries this one, and so do we.
MARKER: Final = "kopf-managed"
PREFIX_SUFFIX: Final = ".trimtab"
KOPF_PREFIX: Final = "kopf.zalando.org"

_LAST_APPLIED: Final = "kubectl.kubernetes.io/last-applied-configuration"
_ENVELOPE: Final = frozenset({"apiVersion", "kind", "metadata", "status"})
_USER_METADATA: Final = (("metadata", "labels"), ("metadata", "annotations"))

Builder = Callable[[Json, tuple[Keys, ...]], Json]


@dataclass(frozen=True, slots=True)
class Scope:
    """What handlers watch, and so what is remembered."""

    whole: bool = True
    fields: tuple[Keys, ...] = ()
    has_standard_status: bool = field(default=False, compare=False)
    # A storage of the user's may have its own idea of the essence.
    builder: Builder | None = field(default=None, compare=False)

    def essence(self, body: Json, finalizer: str = "") -> Json:
        """The object's essence, which shares its values with `body`."""
        if self.builder is not None:
            body = without_standard(body) if self.has_standard_status else body
            return self.builder(body, self.fields)
        essence = {key: value for key, value in body.items() if key not in _ENVELOPE}
        metadata, kept = body["metadata"], {}
        if labels := metadata.get("labels"):
            kept["labels"] = labels
        annotations = metadata.get("annotations")
        if annotations and (keys := _user_keys(tuple(annotations))):
            kept["annotations"] = {key: annotations[key] for key in keys}
        if kept:
            essence["metadata"] = kept
        if self.fields and (outside := [keys for keys in self.fields if not _in_whole(keys)]):
            watched = self._without_own_writes(body, kept, finalizer)
            for keys in outside:
                essence = _copy_path(essence, watched, keys)
        return essence

    def _without_own_writes(self, body: Json, user_metadata: Json, finalizer: str) -> Json:
        """The body without the fields that would make each of our own writes a change."""
        metadata = body["metadata"]
        own: Json = dict.fromkeys(("labels", "annotations", "resourceVersion", "managedFields"))
        own |= user_metadata
        own["finalizers"] = [it for it in metadata.get("finalizers", ()) if it != finalizer]
        if counts_annotations(body.get("apiVersion"), body.get("kind")):
            own["generation"] = None
            body = merge(body, {"status": {"observedGeneration": None}})
        if self.has_standard_status:
            body = without_standard(body)
        metadata = {key: it for key, it in (metadata | own).items() if it or key not in own}
        return body | {"metadata": metadata}

    def project(self, essence: Any) -> Any:
        """The part of an essence to remember."""
        if self.whole or not isinstance(essence, dict):
            return essence
        kept: Json = {}
        for keys in self.fields:
            kept = _copy_path(kept, essence, keys)
        return kept

    def recall(self, remembered: Any, under: "Scope", current: Json) -> Any:
        """A full essence from what was remembered `under` this or an earlier scope.

        What nobody watched then is taken from `current`, so that it shows no change.
        """
        if remembered is UNKNOWN:
            return remembered
        old = current
        if under.whole:
            for key in (current.keys() | remembered.keys()) - _ENVELOPE:
                old = _copy_path(old, remembered, (key,))
        for keys in (*(_USER_METADATA if under.whole else ()), *under.fields):
            if _in_whole(keys) or any(keys[: len(ours)] == ours for ours in self.fields):
                old = _copy_path(old, remembered, keys)
            else:  # Of a field that is no longer watched, parts may still be.
                for ours in self.fields:
                    if ours[: len(keys)] == keys:
                        old = _copy_path(old, remembered, ours)
        return old


def without_bookkeeping(body: Json, finalizer: str) -> Json:
    """The body without what the server, a migration and our own checkpoints write."""
    metadata = body.get("metadata") or {}
    annotations = metadata.get("annotations") or {}
    own = {
        "annotations": {
            key: value
            for key, value in annotations.items()
            # What a conversion has kept is the object's own data.
            if key == ANNOTATION
            or not key.rpartition("/")[0].endswith((PREFIX_SUFFIX, KOPF_PREFIX))
        },
        "finalizers": [it for it in metadata.get("finalizers") or () if it != finalizer],
    }
    ignored = dict.fromkeys(("managedFields", "resourceVersion", "generation"))
    return body | {"metadata": metadata | own | ignored}


def counts_annotations(api_version: object, kind: object) -> bool:
    """Whether the generation rises with each edit of an annotation, ours included."""
    return kind == "Deployment" and api_version == "apps/v1"


def _in_whole(keys: Keys) -> bool:
    """Whether the field is part of every essence, and not only where a handler names it."""
    return keys[0] not in _ENVELOPE or keys[:2] in _USER_METADATA


def _copy_path(target: Any, source: Any, keys: Keys) -> Any:
    """A copy of `target` that has at `keys` what `source` has there. A list is taken whole."""
    if not keys or source is UNKNOWN or isinstance(source, list):
        return source
    child = source.get(keys[0], MISSING) if isinstance(source, dict) else MISSING
    if not isinstance(target, dict):
        if child is MISSING:
            return MISSING if isinstance(target, list) else target
        target = {}
    edited = dict(target)
    before = target.get(keys[0], MISSING)
    value = _copy_path(before, child, keys[1:])
    if value is MISSING or (len(keys) > 1 and value == {} and {} not in (child, before)):
        edited.pop(keys[0], None)
    else:
        edited[keys[0]] = value
    return edited


def marked_prefixes(annotations: Collection[str]) -> set[str]:
    return {key.partition("/")[0] for key in annotations if key.endswith(f"/{MARKER}")}


@functools.lru_cache(256)  # A kind's objects mostly have the same keys.
def _user_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    """The keys of the annotations that are not some operator's bookkeeping."""
    marked, kept = marked_prefixes(keys), []
    for key in keys:
        prefix = key.rpartition("/")[0]
        if not (
            prefix in marked
            or prefix == KOPF_PREFIX
            or prefix.endswith((PREFIX_SUFFIX, f".{KOPF_PREFIX}"))
            or key == _LAST_APPLIED
        ):
            kept.append(key)
    return tuple(kept)
