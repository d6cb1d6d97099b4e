"""Stores state under Kopf's keys and in Kopf's formats, so that Kopf can take an object back.

Kopf has one baseline for all handlers, which stays put until all have finished. That can lose
an edit made meanwhile. So mid-cycle, and only then, one more key holds the state in our own
format. It is trusted only while Kopf's keys are as we left them.
"""

import base64
import functools
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, ClassVar, Final

from trimtab.core import annotation
from trimtab.core.digests import MARK, digest
from trimtab.core.essence import KOPF_PREFIX, MARKER
from trimtab.core.state import DamagedStateError, Progress, Reason, Record, State, Subject
from trimtab.core.values import UNKNOWN, Json, decode, encode

KOPF_FINALIZER: Final = f"{KOPF_PREFIX}/KopfFinalizerMarker"

_BASELINE: Final = "last-handled-configuration"
_EXTRA: Final = "trimtab-state"
_MAX_NAME: Final = 63
# Left free for the progress of handlers, which comes later.
_RESERVE: Final = 8 * 1024


@dataclass(frozen=True, slots=True)
class KopfFormat:
    has_revisions: ClassVar[bool] = False

    prefix: str = KOPF_PREFIX

    def read(self, subject: Subject) -> State | None:
        annotations = subject.annotations
        if extra := annotations.get(self._key(_EXTRA, subject)):
            seal, _, text = extra.partition(" ")
            if seal == self._seal(annotations, subject) and (
                state := annotation.load(text, subject)
            ):
                return replace(state, revision=0)
        try:
            return self._read_kopfs(subject)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedStateError(f"it can't be parsed ({type(error).__name__})") from error

    def write(self, state: State, subject: Subject, limit: int) -> dict[str, str | None]:
        patch = self.erase(subject)
        if not self.prefix.startswith("kopf."):
            patch[f"{self.prefix}/{MARKER}"] = "yes"
        keys = self._keys(_BASELINE, subject)
        if not state.records:
            room = min(limit, subject.room(patch) - _RESERVE) // len(keys)
            return patch | dict.fromkeys(keys, _baseline_text(state.baseline, subject, room))
        patch |= self._progress(state, subject)
        # Kopf's baseline stays as it is, unless it leaves no room for ours.
        text = subject.annotations.get(keys[0])
        if text is not None:
            room = min(limit, subject.room(patch) // 2) // len(keys)
            if len(text) > room or subject.hide_values:
                text = _baseline_text(_baseline(text, subject), subject, room)
            patch |= dict.fromkeys(keys, text)
        seal = self._seal({key: it for key, it in patch.items() if it is not None}, subject)
        text = annotation.dump(state, subject, min(limit, subject.room(patch) // 2))
        return patch | {self._key(_EXTRA, subject): f"{seal} {text}"}

    def erase(self, subject: Subject) -> dict[str, str | None]:
        """Only keys that hold state: users put annotations of their own under a prefix too."""
        names = (_BASELINE, _EXTRA, MARKER, "touch-dummy")
        fixed = {key for name in names for key in self._keys(name, subject)}
        return dict.fromkeys(
            [
                *(fixed & subject.annotations.keys()),
                *self._progress_keys(subject.annotations, subject),
            ]
        )

    def handlers_in(self, subject: Subject) -> list[str]:
        """The handlers that have progress on the object, as their keys spell them."""
        return [key.partition("/")[2] for key in self._progress_keys(subject.annotations, subject)]

    def _read_kopfs(self, subject: Subject) -> State | None:
        text = self._get(_BASELINE, subject)
        old = None if text is None else _baseline(text, subject)
        records: dict[str, Record] = {}
        finished: set[str] = set()
        todo: list[tuple[str, str | None]] = [(key, None) for key in subject.handlers]
        for key, parent in todo:
            if (found := self._get(key, subject)) is None or key in records or key in finished:
                continue
            progress = decode(found)
            # Kopf lists a handler's sub-handlers, and theirs, by their full ids.
            subrefs = progress.get("subrefs") or ()
            todo += [
                (ref, key) for ref in subrefs if not any(ref.startswith(f"{it}/") for it in subrefs)
            ]
            record = _record(progress, old, subject.essence, parent)
            if (
                record.progress is Progress.DONE
                and not parent
                and record.reason is not Reason.DELETE
            ):
                finished.add(key)
            else:
                records[key] = record
        if old is None and not records and not finished:
            return None
        if records or finished:
            waiting = Reason.CREATE if old is None else Reason.UPDATE
            for key, reasons in subject.handlers.items():
                if waiting in reasons and key not in finished:
                    records.setdefault(key, Record(old))
            old = subject.essence
        return State(old, subject.scope, subject.body["apiVersion"], records)

    def _progress(self, state: State, subject: Subject) -> dict[str, str | None]:
        records = {key: it for key, it in state.records.items() if it.item is None}
        reasons = {it.reason for it in records.values()}
        is_creating = self._get(_BASELINE, subject) is None
        purpose = (
            Reason.DELETE
            if Reason.DELETE in reasons
            else Reason.CREATE
            if is_creating
            else Reason.UPDATE
        )
        for key, handled in subject.handlers.items():
            if purpose in handled and key not in records and key in state.succeeded:
                records[key] = Record(None, Progress.DONE, purpose, 1, state.succeeded[key])
        patch: dict[str, str | None] = {}
        for key, record in records.items():
            if record.progress is not Progress.WAITING:
                subrefs = sorted(
                    name for name, it in records.items() if it.parent and name.startswith(f"{key}/")
                )
                patch |= dict.fromkeys(self._keys(key, subject), _progress_text(record, subrefs))
        return patch

    def _seal(self, annotations: Mapping[str, str], subject: Subject) -> str:
        keys = [self._key(_BASELINE, subject), *self._progress_keys(annotations, subject)]
        return digest({key: annotations.get(key) for key in keys}, subject.body["metadata"]["uid"])

    def _progress_keys(self, annotations: Mapping[str, str], subject: Subject) -> list[str]:
        # A Deployment's keys are copied to its ReplicaSets, whose own have a suffix, or a hash.
        is_deployed = _is_deployed(subject)
        return [
            key
            for key, text in annotations.items()
            if key.startswith(f"{self.prefix}/")
            and text.startswith('{"started":')
            and (not is_deployed or key.endswith("-ofDRS") or len(key) >= _MAX_NAME)
        ]

    def _get(self, name: str, subject: Subject) -> str | None:
        annotations = subject.annotations
        for key in self._keys(name, subject):
            if key in annotations:
                return annotations[key]
        return None

    def _key(self, name: str, subject: Subject) -> str:
        return self._keys(name, subject)[0]

    def _keys(self, name: str, subject: Subject) -> tuple[str, ...]:
        return _keys(self.prefix, f"{name}-ofDRS" if _is_deployed(subject) else name)


@functools.lru_cache(1024)
def _keys(prefix: str, name: str) -> tuple[str, ...]:
    """Kopf's key, and then the one that its older releases read, which counts the prefix."""
    safe = name.replace("/", ".").replace("<", "_").replace(">", "_")
    if not _LEGAL.fullmatch(safe):
        # The server would refuse Kopf's key, so there is none to match.
        stem = re.sub(r"[^A-Za-z0-9_.-]", "_", safe).strip("_.-") or "id"
        return (f"{prefix}/{_cut(stem, name, _MAX_NAME)}",)
    short = _MAX_NAME - len(prefix) - 1
    names = [safe if len(safe) <= _MAX_NAME else _cut(safe, name, _MAX_NAME)]
    if len(safe) > short > 8:
        names.append(_cut(safe, safe, short))
    return tuple(f"{prefix}/{each}" for each in names)


_LEGAL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?")


def _cut(text: str, hashed: str, length: int) -> str:
    code = base64.b64encode(hashlib.blake2b(hashed.encode(), digest_size=4).digest(), b"-.")
    suffix = "-" + code.decode().rstrip("=-.")
    return text[: length - len(suffix)] + suffix


def _is_deployed(subject: Subject) -> bool:
    body = subject.body
    return body["kind"] == "ReplicaSet" and any(
        owner["kind"] == "Deployment" for owner in body["metadata"].get("ownerReferences") or ()
    )


def _baseline(text: str, subject: Subject) -> Any:
    old = decode(text)
    if MARK in text:
        old = subject.vault.restore(old, subject.essence)
    if not isinstance(old, dict) and old is not UNKNOWN:
        raise ValueError("the baseline is not a mapping")
    return old


def _baseline_text(essence: Any, subject: Subject, limit: int) -> str:
    vault = subject.vault
    value = vault.escape(essence)
    value = vault.seal_secret(value) if subject.hide_values else value
    text, target = _compact(value), limit
    while len(text) >= limit and target > 0:
        text, target = _compact(vault.shrink(value, target - 1)), target // 2
    return text + "\n"


def _compact(value: Any) -> str:
    """As Kopf writes it, which is in ASCII."""
    data = encode(value)
    return data.decode() if data.isascii() else json.dumps(value, separators=(",", ":"))


def _record(progress: Json, old: Any, essence: Json, parent: str | None) -> Record:
    is_done = progress.get("success") or progress.get("failure")
    return Record(
        essence if is_done else old,
        Progress.DONE if is_done else Progress.RETRYING,
        Reason(progress["purpose"]) if progress.get("purpose") else None,
        int(progress.get("retries") or 0),
        _seconds(progress.get("started")),
        None if is_done else _seconds(progress.get("delayed")),
        str(progress.get("message") or ""),
        parent=parent,
    )


def _progress_text(record: Record, subrefs: list[str]) -> str:
    progress = {
        "started": _timestamp(record.started or 0),
        "delayed": record.retry_at and _timestamp(record.retry_at),
        "purpose": record.reason,
        "retries": record.attempts,
        "success": record.progress is Progress.DONE,
        "failure": record.progress is Progress.FAILED,
        "message": record.message or None,
        "subrefs": subrefs or None,
    }
    return _compact({key: value for key, value in progress.items() if value is not None})


def _seconds(timestamp: str | None) -> float | None:
    if not timestamp:
        return None
    moment = datetime.fromisoformat(timestamp)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")
