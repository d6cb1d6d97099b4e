"""The names of Kopf's annotations, and how a record is read and written under them."""

import base64
import functools
import hashlib
import re
from collections.abc import Mapping
from typing import Any, Final

from trimtab.handlers.arguments.views import Patch
from trimtab.state.essence import MARKER

MAX_NAME: Final = 63

_LEGAL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?")
_UNSAFE: Final = str.maketrans("/<>", ".__")


class Keyed:
    """What Kopf's two annotation storages share. Users' subclasses may override its methods."""

    prefix: str
    v1: bool

    def _set_prefix(self, prefix: str, v1: bool) -> None:
        if not prefix or not isinstance(prefix, str):
            raise ValueError("An annotation storage needs a prefix, like 'example.com'.")
        self.prefix, self.v1 = prefix, v1

    def make_keys(self, key: str, *, body: Mapping[str, Any] | None = None) -> list[str]:
        """The annotations for a record: today's, and then the one Kopf's older releases read."""
        key = key if body is None else self.mark_key(key, body=body)
        current = self.make_v2_key(key)
        older = self.make_v1_key(key) if self.v1 else current
        return [current, older] if older != current and _is_legal(older) else [current]

    def mark_key(self, key: str, *, body: Mapping[str, Any]) -> str:
        """Set a ReplicaSet's key apart from its Deployment's, whose annotations it is given."""
        return f"{key}-ofDRS" if is_deployed(body) else key

    @staticmethod
    def make_safe_key(key: str) -> str:
        """Replace the characters that handlers' ids have and an annotation's name can't."""
        return key.translate(_UNSAFE)

    def make_suffix(self, key: str) -> str:
        """The hash that ends a name which had to be cut."""
        return _suffix(key)

    def make_v2_key(self, key: str, max_length: int = MAX_NAME) -> str:
        """The annotation for `key`. What follows the prefix is cut to `max_length`."""
        return f"{self.prefix}/{_name(key, max_length)}"

    def make_v1_key(self, key: str, max_length: int = MAX_NAME) -> str:
        """The annotation in Kopf's older releases, whose `max_length` counts the prefix too."""
        safe, room = self.make_safe_key(key), max_length - len(self.prefix) - 1
        if len(safe) <= room:
            return f"{self.prefix}/{safe}"
        suffix = self.make_suffix(safe)
        return f"{self.prefix}/{safe[: room - len(suffix)]}{suffix}"


def write_annotation(
    storage: Keyed, key: str, text: str | None, body: Mapping[str, Any], patch: Patch
) -> None:
    """Add to `patch` what stores `text` under each of the key's names. None removes it."""
    present, edits = annotations_of(body), patch.metadata.annotations
    for name in storage.make_keys(key, body=body):
        if text is not None or name in present:
            edits[name] = text
        else:
            edits.pop(name, None)
    if text is not None:
        edits.update(marker_of(storage))


def read_annotation(storage: Keyed, key: str, body: Mapping[str, Any]) -> str | None:
    present = annotations_of(body)
    return next((present[it] for it in storage.make_keys(key, body=body) if it in present), None)


def marker_of(storage: Keyed) -> dict[str, str]:
    """The annotation that marks the storage's prefix as bookkeeping. Kopf's own need none."""
    return {} if storage.prefix.startswith("kopf.") else {f"{storage.prefix}/{MARKER}": "yes"}


def annotations_of(body: Mapping[str, Any]) -> Mapping[str, str]:
    return (body.get("metadata") or {}).get("annotations") or {}


def is_deployed(body: Mapping[str, Any]) -> bool:
    """A Deployment's annotations are copied to its ReplicaSets, whose own need other keys."""
    return body.get("kind") == "ReplicaSet" and any(
        owner["kind"] == "Deployment" for owner in body["metadata"].get("ownerReferences") or ()
    )


def _is_legal(key: str) -> bool:
    name = key.partition("/")[2]
    return len(name) <= MAX_NAME and _LEGAL.fullmatch(name) is not None


@functools.lru_cache(1024)
def _name(key: str, length: int) -> str:
    safe = key.translate(_UNSAFE)
    if not _LEGAL.fullmatch(safe):
        # The server would refuse Kopf's key, so there is none to match.
        safe = re.sub(r"[^A-Za-z0-9_.-]", "_", safe).strip("_.-") or "id"
    elif len(safe) <= length:
        return safe
    return safe[: max(0, length - len(_suffix(key)))] + _suffix(key)


def _suffix(text: str) -> str:
    code = base64.b64encode(hashlib.blake2b(text.encode(), digest_size=4).digest(), b"-.")
    return "-" + code.decode().rstrip("=-.")
