"""The essence that Kopf last handled: how it is made to fit, and a shortcut to where it is kept."""

from typing import Any, Final

from trimtab.compat import storages
from trimtab.compat.keys import Keyed, marker_of
from trimtab.state.digests import MARK
from trimtab.state.records import State, Subject
from trimtab.values.json import MISSING, UNKNOWN, Json, decode, encode
from trimtab.values.paths import value_at

# Left free for the progress of handlers, which comes later.
RESERVE: Final = 8 * 1024


def storable(essence: Any, subject: Subject, limit: int) -> Any:
    """The essence with digests for what is secret, and for what does not fit in `limit` bytes."""
    digests = subject.digests
    value = digests.escape(essence)
    value = smaller = digests.hide_secret(value) if subject.hide_values else value
    target = limit
    while len(storages.compact(smaller)) >= limit and target > 0:
        smaller, target = digests.shrink(value, target - 1), target // 2
    return smaller


def restored(old: Any, subject: Subject) -> Any:
    """A stored essence, with the values behind its digests put back where they are known."""
    if old is not None and MARK.encode() in encode(old):
        old = subject.digests.restore(old, [subject.essence])
    if old is not None and not isinstance(old, dict) and old is not UNKNOWN:
        raise ValueError("the baseline is not a mapping")
    return old


class BaselineOnly:
    """Reads and writes what the standard storages would, on an object that has no progress.

    Objects are like that nearly always, and asking each storage costs a third of a pass.
    """

    def __init__(self, base: storages.AnnotationsDiffBaseStorage, parts: list[Any]) -> None:
        self._keys = base.make_keys(base.key)
        self._prefixes = tuple({f"{it.prefix}/" for it in parts if isinstance(it, Keyed)})
        self._marker = marker_of(base)
        self._harmless = {*self._keys, *self._marker}
        in_status = (it for it in parts if isinstance(it, storages.StatusProgressStorage))
        self._fields = [keys for it in in_status for keys in (it.field, it.touch_field)]

    def covers(self, subject: Subject) -> bool:
        body = subject.body
        for key in subject.annotations:
            if key not in self._harmless and key.startswith(self._prefixes):
                return False
        for keys in self._fields:
            if value_at(body, keys) is not MISSING:
                return False
        return body.get("kind") != "ReplicaSet"  # Its keys depend on its owner.

    def read(self, subject: Subject) -> State | None:
        annotations = subject.annotations
        text = next((annotations[key] for key in self._keys if key in annotations), "null")
        old = decode(text)
        if MARK in text or type(old) is not dict:
            old = restored(old, subject)
        return None if old is None else State(old, subject.scope, subject.body["apiVersion"])

    def write(self, state: State, subject: Subject, limit: int) -> Json:
        room = min(limit, subject.room(dict.fromkeys(self._keys)) - RESERVE) // len(self._keys)
        text = storages.compact(storable(state.baseline, subject, room))
        return {"metadata": {"annotations": dict.fromkeys(self._keys, f"{text}\n") | self._marker}}
