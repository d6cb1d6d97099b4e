"""Puts our finalizer on and takes it off, leaving everyone else's as they are."""

from trimtab.controller.served_kind import ServedKind
from trimtab.values.json import Json


class Finalizer:
    """Our finalizer on one object, and those of the operator's earlier identities."""

    __slots__ = ("_has_taken_over", "_kind")

    def __init__(self, kind: ServedKind) -> None:
        self._kind = kind
        self._has_taken_over = False

    @property
    def name(self) -> str:
        return self._kind.settings.persistence.finalizer

    def ours(self, body: Json, *, is_needed: bool) -> set[str]:
        """The finalizers on the object that are ours to remove, an earlier identity's included."""
        metadata, own = body["metadata"], self.name
        # If a finalizer that we presumed to take has come back, its owner is alive.
        may_presume = is_needed and not self._has_taken_over
        earlier = [it for it in self._kind.predecessors if may_presume or not it.presumed]
        return {
            name
            for name in metadata.get("finalizers") or ()
            if name == own or any(it.owns_finalizer(name, metadata) for it in earlier)
        }

    def set_on(self, body: Json, *, is_needed: bool) -> Json:
        """The body with our own finalizer if it is needed, and with no other of ours."""
        metadata = body["metadata"]
        if metadata.get("deletionTimestamp") or not (is_needed or metadata.get("finalizers")):
            return body
        own = self.name
        body = without(body, self.ours(body, is_needed=is_needed) - ({own} if is_needed else set()))
        present = body["metadata"].get("finalizers") or []
        return _replaced(body, [*present, own]) if is_needed and own not in present else body

    def note_takeover(self) -> None:
        """An earlier identity's finalizer has been replaced by ours."""
        self._has_taken_over = True


def without(body: Json, names: set[str]) -> Json:
    present = body["metadata"].get("finalizers") or []
    kept = [name for name in present if name not in names]
    return body if kept == present else _replaced(body, kept)


def _replaced(body: Json, finalizers: list[str]) -> Json:
    return body | {"metadata": body["metadata"] | {"finalizers": finalizers}}
