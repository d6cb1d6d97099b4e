"""Stores state through Kopf's storages and in Kopf's formats, so that Kopf can take an object back.

Kopf has one baseline for all handlers, which stays put until all have finished. That can lose
an edit made meanwhile. So mid-cycle, and only then, one more annotation holds the state in our
own format. It is trusted only while Kopf's records are as we left them.
"""

from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, Final

from msgspec.structs import replace

from trimtab.compat import storages
from trimtab.compat.keys import (
    MAX_NAME,
    Keyed,
    annotations_of,
    is_deployed,
    read_annotation,
    write_annotation,
)
from trimtab.compat.kopf_baseline import RESERVE, BaselineOnly, restored, storable
from trimtab.compat.storages import DiffBaseStorage, ProgressRecord, ProgressStorage, value_at
from trimtab.handlers.arguments.views import Body, Patch
from trimtab.state import annotation
from trimtab.state.digests import digest
from trimtab.state.essence import KOPF_PREFIX, MARKER, Builder
from trimtab.state.records import (
    DamagedStateError,
    Progress,
    Reason,
    Record,
    State,
    Subject,
    as_moment,
)
from trimtab.values.json import Json, encode, to_json
from trimtab.values.patches import merge, nest
from trimtab.values.paths import Keys

KOPF_FINALIZER: Final = f"{KOPF_PREFIX}/KopfFinalizerMarker"

_EXTRA: Final = "trimtab-state"


class KopfFormat:
    has_revisions: ClassVar[bool] = False

    def __init__(
        self,
        prefix: str = KOPF_PREFIX,
        progress: ProgressStorage | None = None,
        diffbase: DiffBaseStorage | None = None,
    ) -> None:
        self.progress = progress or storages.SmartProgressStorage(prefix=prefix)
        self.diffbase = diffbase or storages.AnnotationsDiffBaseStorage(prefix=prefix)
        self._leaves = [*_leaves(self.progress), *_leaves(self.diffbase)]
        self._keyed = [it for it in _leaves(self.progress) if isinstance(it, Keyed)]
        self._keyed_bases = [
            it for it in self._leaves if isinstance(it, storages.AnnotationsDiffBaseStorage)
        ]
        self.prefix = next((it.prefix for it in self._leaves if isinstance(it, Keyed)), prefix)
        self._own = storages.AnnotationsProgressStorage(prefix=self.prefix, v1=False)
        self._is_plain = all(map(_is_plain, self._leaves))
        has_shortcut = self._is_plain and len(self._keyed_bases) == 1
        self._shortcut = BaselineOnly(self._keyed_bases[0], self._leaves) if has_shortcut else None

    @property
    def builder(self) -> Builder | None:
        """None where the storages make the usual essence, which is quicker."""
        return None if self._is_plain else self._build

    @property
    def places(self) -> set[object]:
        """Where it keeps the baseline."""
        return {getattr(it, "prefix", getattr(it, "field", it)) for it in _leaves(self.diffbase)}

    def read(self, subject: Subject) -> State | None:
        try:
            if self._shortcut and self._shortcut.covers(subject):
                return self._shortcut.read(subject)
            if extra := read_annotation(self._own, _EXTRA, subject.body):
                checksum, _, text = extra.partition(" ")
                is_current = checksum == self._checksum(subject.body, subject)
                if is_current and (state := annotation.load(text, subject)):
                    return replace(state, revision=0)
            return self._read_kopfs(subject)
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise DamagedStateError(f"it can't be parsed ({type(error).__name__})") from error

    def write(self, state: State, subject: Subject, limit: int) -> Json:
        if not state.records and self._shortcut and self._shortcut.covers(subject):
            return self._shortcut.write(state, subject, limit)
        body, patch = Body(subject.body), self._purged(subject)
        keys = [key for it in self._keyed_bases for key in it.make_keys(it.key, body=body)]
        shares = max(1, len(keys))

        def room() -> int:
            return subject.room({**dict.fromkeys(keys), **patch.metadata.annotations})

        if not state.records:
            essence = storable(state.baseline, subject, min(limit, room() - RESERVE) // shares)
            self.diffbase.store(body=body, patch=patch, essence=essence)
            self.progress.flush()
            return _as_json(patch)
        old = self._baseline(body, subject)
        for key, record in _progress(state, subject, is_creating=old is None):
            self.progress.store(key=key, record=record, body=body, patch=patch)
        self.progress.flush()
        # Kopf's baseline stays as it is, unless it leaves no room for ours.
        most = min(limit, room() // 2) // shares
        if old is not None and (subject.hide_values or len(encode(old)) > most):
            self.diffbase.store(body=body, patch=patch, essence=storable(old, subject, most))
        checksum = self._checksum(merge(subject.body, _as_json(patch)), subject)
        text = annotation.dump(state, subject, limit, subject.room(patch.metadata.annotations))
        write_annotation(self._own, _EXTRA, f"{checksum} {text}", body, patch)
        return _as_json(patch)

    def erase(self, subject: Subject) -> Json:
        """Remove only what holds state, since users put their own annotations under the prefix."""
        body, patch = Body(subject.body), self._purged(subject)
        for storage in self._keyed_bases:
            write_annotation(storage, storage.key, None, body, patch)
        write_annotation(self._own, MARKER, None, body, patch)
        erased = _as_json(patch)
        for it in self._leaves:
            if isinstance(it, storages.StatusDiffBaseStorage) and value_at(body, it.field):
                erased |= nest(it.field[:2], None)
        return erased

    def handlers_in(self, subject: Subject) -> list[str]:
        """The handlers that have progress in annotations, as their keys spell them."""
        return [key.partition("/")[2] for key in self._progress_keys(subject.body)]

    def _build(self, body: Json, fields: tuple[Keys, ...]) -> Json:
        essence = self.diffbase.build(body=Body(body), extra_fields=fields)
        essence = self.progress.clear(essence=essence)
        self._own.remove_annotations(essence, self._own.make_keys(_EXTRA, body=body))
        self._own.remove_empty_stanzas(essence)
        return essence

    def _read_kopfs(self, subject: Subject) -> State | None:
        body = Body(subject.body)
        old = self._baseline(body, subject)
        records: dict[str, Record] = {}
        finished: set[str] = set()
        todo: list[tuple[str, str | None]] = [(key, None) for key in subject.handlers]
        for key, parent in todo:
            is_new = key not in records and key not in finished
            if not is_new or (progress := self.progress.fetch(key=key, body=body)) is None:
                continue
            todo += [(ref, key) for ref in _outermost(progress.get("subrefs") or [])]
            record = _record(progress, old, subject.essence, parent)
            is_done = record.progress is Progress.DONE
            if is_done and not parent and record.reason is not Reason.DELETE:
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

    def _baseline(self, body: Body, subject: Subject) -> Any:
        return restored(self.diffbase.fetch(body=body), subject)

    def _purged(self, subject: Subject) -> Patch:
        """A patch that removes all progress, and leaves only Kopf's baseline."""
        body, patch = Body(subject.body), Patch()
        for key in self._progress_keys(subject.body):
            patch.metadata.annotations[key] = None
        write_annotation(self._own, _EXTRA, None, body, patch)
        for key in self._records_elsewhere(body, subject):
            self.progress.purge(key=key, body=body, patch=patch)
        self.progress.touch(body=body, patch=patch, value=None)
        return patch

    def _records_elsewhere(self, body: Body, subject: Subject) -> Json:
        """The records that are not in annotations."""
        found: Json = {}
        for storage in _leaves(self.progress):
            if isinstance(storage, storages.StatusProgressStorage):
                records = value_at(body, storage.field)
                found |= records if isinstance(records, Mapping) else {}
            elif not _is_plain(storage):
                for key in (keys := list(subject.handlers)):
                    if key not in found and (record := storage.fetch(key=key, body=body)):
                        found[key] = record
                        keys += record.get("subrefs") or ()
        return found

    def _checksum(self, body: Json, subject: Subject) -> str:
        """A digest of Kopf's records, which shows whether Kopf has written since we did."""
        annotations, view = annotations_of(body), Body(body)
        keys = [it.make_keys(it.key, body=body)[0] for it in self._keyed_bases]
        covered: Json = {key: annotations.get(key) for key in (*keys, *self._progress_keys(body))}
        if others := self._records_elsewhere(view, subject):
            covered["progress"] = to_json(others, "progress")
        if not keys:
            covered["baseline"] = self.diffbase.fetch(body=view)
        return digest(covered, body["metadata"]["uid"])

    def _progress_keys(self, body: Json) -> list[str]:
        # A Deployment's keys are copied to its ReplicaSets, whose own have a suffix, or a hash.
        inherits, prefixes = is_deployed(body), tuple(f"{it.prefix}/" for it in self._keyed)
        return [
            key
            for key, text in annotations_of(body).items()
            if key.startswith(prefixes)
            and text.startswith('{"started":')
            and (not inherits or key.endswith("-ofDRS") or len(key) >= MAX_NAME)
        ]


def _leaves(storage: Any) -> Iterator[Any]:
    """The storages that do the storing, with each that only combines others unpacked."""
    is_several = isinstance(storage, storages.MultiProgressStorage | storages.MultiDiffBaseStorage)
    # A subclass may do more than its parts.
    if not is_several or type(storage).__module__ != storages.__name__:
        yield storage
    for part in storage.storages if is_several else ():
        yield from _leaves(part)


def _is_plain(storage: Any) -> bool:
    """Whether it keeps to annotations that never count as a change."""
    if type(storage) in (storages.AnnotationsProgressStorage, storages.AnnotationsDiffBaseStorage):
        is_ignored = storage.prefix == KOPF_PREFIX or not storage.prefix.startswith("kopf.")
        return is_ignored and not getattr(storage, "ignored_fields", None)
    return type(storage) is storages.LeftInStatus


def _as_json(patch: Patch) -> Json:
    """The patch without the empty mappings that reading `patch.metadata.annotations` adds."""
    data = dict(patch)
    if data.get("metadata") == {"annotations": {}}:
        del data["metadata"]
    return data


def _progress(
    state: State, subject: Subject, *, is_creating: bool
) -> Iterator[tuple[str, ProgressRecord]]:
    records = {key: it for key, it in state.records.items() if it.item is None}
    purpose = Reason.CREATE if is_creating else Reason.UPDATE
    if any(it.reason is Reason.DELETE for it in records.values()):
        purpose = Reason.DELETE
    for key, handled in subject.handlers.items():
        if purpose in handled and key not in records and key in state.succeeded:
            records[key] = Record(None, Progress.DONE, purpose, 1, state.succeeded[key])
    parents = {it.parent for it in records.values()}
    for key, it in records.items():
        if it.progress is Progress.WAITING:
            continue
        inner = records.items() if key in parents else ()
        subrefs = [name for name, own in inner if own.parent and name.startswith(f"{key}/")]
        stored = ProgressRecord(
            started=_timestamp(it.started or 0),
            stopped=None,
            delayed=_timestamp(it.retry_at) if it.retry_at else None,
            purpose=it.reason and it.reason.value,
            retries=it.attempts,
            success=it.progress is Progress.DONE,
            failure=it.progress is Progress.FAILED,
            message=it.message or None,
            subrefs=sorted(subrefs) or None,
        )
        yield key, stored


def _outermost(subrefs: Collection[str]) -> list[str]:
    """A handler's direct sub-handlers. Kopf lists theirs too, all by their full ids."""
    outer: list[str] = []
    # In this order, each is followed by all that are inside it.
    for ref in sorted(subrefs, key=lambda it: it.split("/")):
        if not outer or not ref.startswith(f"{outer[-1]}/"):
            outer.append(ref)
    return list(filter(set(outer).__contains__, subrefs))


def _record(progress: Mapping[str, Any], old: Any, essence: Json, parent: str | None) -> Record:
    is_done = progress.get("success") or progress.get("failure")
    return Record(
        essence if is_done else old,
        Progress.DONE if is_done else Progress.RETRYING,
        Reason(progress["purpose"]) if progress.get("purpose") else None,
        min(max(int(progress.get("retries") or 0), 0), 2**31),
        _seconds(progress.get("started")),
        None if is_done else _seconds(progress.get("delayed")),
        str(progress.get("message") or ""),
        parent=parent,
    )


def _seconds(timestamp: str | None) -> float | None:
    if not timestamp:
        return None
    moment = datetime.fromisoformat(timestamp)
    return as_moment((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")
