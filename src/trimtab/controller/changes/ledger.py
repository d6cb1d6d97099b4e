"""Each handler's progress during a pass. At any moment it makes a state that is safe to store."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from trimtab.handlers.handler_set import HandlerGroup, HandlerSet
from trimtab.handlers.registry import Role
from trimtab.kube.standard_status import Failure, FailureReason
from trimtab.state.digests import digest
from trimtab.state.records import Progress, Reason, Record, State, distinct
from trimtab.values.json import Json, same


class Beginning(msgspec.Struct, frozen=True):
    """What a ledger held before the first call of its pass."""

    records: dict[str, Record]
    succeeded: dict[str, int]
    upcoming: set[str]


class Ledger:
    """A handler with no record is up to date with `essence`. Every other one has a record."""

    def __init__(self, state: State | None, essence: Json, handlers: HandlerSet, uid: str) -> None:
        self.essence = essence
        self.records: dict[str, Record] = {}
        self.succeeded = dict(state.succeeded) if state else {}
        # What the handlers that have no baseline of their own get as `old`.
        self.previous = (
            essence if state is None or same(state.baseline, essence) else state.baseline
        )
        # The handlers that this pass may yet call, or is calling. Once it has begun, the state says
        # that they may have acted on the essence, since no write comes between their calls.
        self.upcoming: set[str] = set()
        self.has_begun = False
        self._handlers = handlers
        self._uid = uid
        self._fingerprint = ""
        if state is not None:
            self.records = dict(state.records)
        # The essence that every handler had finished with before this pass. None in a creation.
        behind = [it.baseline for it in self.records.values() if it.parent is None]
        self.last_handled = (
            None if state is None or None in behind else behind[0] if behind else self.previous
        )
        for group in handlers.changes:
            if state is None and Reason.CREATE in group.reasons:
                self.records[group.key] = Record(None)
            elif self.previous is not essence and Reason.UPDATE in group.reasons:
                self.records.setdefault(group.key, Record(self.previous))

    @property
    def fingerprint(self) -> str:
        self._fingerprint = self._fingerprint or digest(self.essence, self._uid)
        return self._fingerprint

    @property
    def has_new_edit(self) -> bool:
        """Whether the essence differs from the one that the last pass stored."""
        return self.previous is not self.essence

    def put(self, key: str, record: Record | None) -> None:
        """None says that the handler, sub-handler or item is up to date."""
        if record is None:
            self.records.pop(key, None)
        else:
            self.records[key] = record

    def replace_children(self, key: str, records: Mapping[str, Record]) -> None:
        self.forget_children(key)
        self.records.update(records)

    def note_success(self, key: str, now: float) -> None:
        self.succeeded[key] = int(now)

    def forget_success(self, key: str) -> None:
        self.succeeded.pop(key, None)

    def expect(self, upcoming: set[str]) -> None:
        self.upcoming = upcoming

    def end_turn(self, key: str) -> None:
        # A new set, since a `Beginning` may hold the present one.
        self.upcoming = self.upcoming - {key}

    def count_as_unedited(self, fingerprints: list[str]) -> None:
        """Handlers that have stopped on this essence won't take those essences for an edit."""
        for key, record in self.records.items():
            if record.progress is not Progress.DONE and self.fingerprint in record.seen:
                self.records[key] = replace(record, seen=tuple(dict.fromkeys(fingerprints)))

    def is_edited_since(self, record: Record) -> bool:
        return bool(record.seen) and self.fingerprint not in record.seen

    def baseline(self, group: HandlerGroup) -> Json | None:
        record = self.records.get(group.key)
        if record is not None:
            return record.baseline  # type: ignore[no-any-return]
        return self.essence if Reason.UPDATE in group.reasons else self.previous

    def is_creating(self, ignoring: Collection[str] = ()) -> bool:
        """Whether a creation handler has yet to finish. A permanent failure counts as finished."""
        for group in self._handlers.changes:
            record = self.records.get(group.key) if Role.CREATE in group.roles else None
            if record is None or record.baseline is not None or group.key in ignoring:
                continue
            if record.progress is not Progress.FAILED or self.is_edited_since(record):
                return True
        return False

    def children(self, key: str) -> dict[str, Record]:
        return {name: record for name, record in self.records.items() if record.parent == key}

    def families(self, keys: Iterable[str]) -> set[str]:
        """These keys, with those of their items and sub-handlers, and of theirs."""
        parents = set(keys)
        found = set(parents)
        while parents := {k for k, it in self.records.items() if it.parent in parents} - found:
            found |= parents
        return found

    def forget_children(self, key: str) -> None:
        """Drop the records of its items and sub-handlers, at any depth."""
        for name in self.families([key]) - {key}:
            del self.records[name]

    def failures(
        self, records: Mapping[str, Record], *, even_if_edited: bool = False
    ) -> Iterator[Failure]:
        """Why these have not succeeded. A parent that waits is explained by its sub-handlers."""
        waiting = {it.parent for it in records.values() if it.progress is Progress.RETRYING}
        for key, record in records.items():
            if record.progress is Progress.FAILED:
                if even_if_edited or not self.is_edited_since(record):
                    yield Failure(FailureReason.FAILED, key, record.message)
            elif record.progress is Progress.RETRYING and key not in waiting:
                reason = FailureReason.PENDING if record.is_pending else FailureReason.RETRYING
                yield Failure(reason, key, record.message)

    def live_records(self) -> dict[str, Record]:
        """The records, less those of handlers that no longer exist or whose parent has finished."""
        return {key: record for key, record in self.records.items() if self._is_live(key)}

    def begin(self) -> Beginning:
        """The first call is about to be made. Returns how things stand before that."""
        self.has_begun = True
        return Beginning(dict(self.records), dict(self.succeeded), self.upcoming)

    def as_at(self, beginning: Beginning) -> "Ledger":
        """A copy in which no call of this pass has ended."""
        earlier = copy.copy(self)
        earlier.records, earlier.succeeded = beginning.records, beginning.succeeded
        earlier.upcoming = beginning.upcoming
        return earlier

    def state(self, api_version: str) -> State:
        handlers, records = self._handlers, self.live_records() if self.records else {}
        for key in self.upcoming if self.has_begun else ():
            record = records.get(key) or Record(self.essence)
            records[key] = replace(
                record, begun=distinct([*record.begun, self.essence]), is_refused=False
            )
        succeeded = {key: at for key, at in self.succeeded.items() if key in handlers.reasons}
        return State(self.essence, handlers.scope, api_version, records, succeeded)

    def _is_live(self, key: str) -> bool:
        # The loop is bounded, in case a damaged state makes a record its own parent.
        for _ in self.records:
            record = self.records[key]
            if record.parent is None or record.item is not None:
                return (record.parent or key) in self._handlers.reasons
            parent = self.records.get(key := record.parent)
            if parent is None or parent.progress is Progress.DONE:
                break
        return False
