"""What is remembered about an object between passes, and the contract for storing it."""

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Final, Protocol

import msgspec
from msgspec.structs import replace

from trimtab.errors import TrimtabError
from trimtab.state.digests import DigestCache
from trimtab.state.essence import Builder, Scope
from trimtab.state.item_lists import ItemList
from trimtab.values.json import Json, same

ANNOTATIONS_LIMIT: Final = 262_144
# The latest time that is read back. It is in the year 5138, well inside what a `datetime` holds.
_LATEST: Final = 1e11
# The limit on `Record.begun`, which grows by one with each crash that is followed by an edit.
_MOST_BEGUN: Final = 8


class Reason(enum.StrEnum):
    """Why a change handler is called."""

    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    RESUME = "resume"
    # Filters see this when they are asked about an object that has not changed.
    NOOP = "noop"
    # No handler is ever called for these, but code may name them.
    FREE = "free"
    GONE = "gone"


class Progress(enum.StrEnum):
    WAITING = "waiting"
    RETRYING = "retrying"
    FAILED = "failed"
    # Kept only while a deletion, or a sub-handler's parent, is unfinished.
    DONE = "done"


class Record(msgspec.Struct, frozen=True):
    """A handler that is not simply up to date. Times are seconds since the epoch."""

    # Its next `old`, or None if the creation is still ahead of it.
    baseline: Any
    progress: Progress = Progress.WAITING
    reason: Reason | None = None
    attempts: int = 0
    started: float | None = None
    retry_at: float | None = None
    message: str = ""
    # Digests of the essence on which it stopped. Any other essence starts it again.
    seen: tuple[str, ...] = ()
    # For a sub-handler or a list's item, the key of the handler that it belongs to.
    parent: str | None = None
    # For an item: its `key` and `index`, the `old` item if it had one, and the one last `tried`.
    item: Json | None = None
    # It waits to retry because it raised `Pending`.
    is_pending: bool = False
    # What calls that may have been cut short were given as `new`: essences or, for an item, its
    # values, with None for its removal. The outside world may be partly in any of these states.
    begun: tuple[Any, ...] = ()
    # The last value in `begun` is from a call that ended well, but whose result was refused.
    is_refused: bool = False

    @property
    def cut_short(self) -> tuple[Any, ...]:
        return self.begun[:-1] if self.is_refused else self.begun


def distinct(values: Iterable[Any]) -> tuple[Any, ...]:
    """For `Record.begun`: without repeats, and only the latest few."""
    kept: list[Any] = []
    for value in values:
        if not any(same(value, it) for it in kept):
            kept.append(value)
    return tuple(kept[-_MOST_BEGUN:])


def item_record_key(handler: str, key: str) -> str:
    return f"{handler}[{key}]"


def as_moment(seconds: float | None) -> float | None:
    """A stored time, brought into the range that can be shown as a date."""
    return seconds and min(max(seconds, 0.0), _LATEST)


class State(msgspec.Struct, frozen=True):
    # The baseline of every handler that has no record.
    baseline: Any
    scope: Scope
    api_version: str
    records: Mapping[str, Record] = {}
    # When each handler last succeeded, for `trimtab explain`.
    succeeded: Mapping[str, int] = {}
    # Rises with each write, which shows when someone has put an older copy back.
    revision: int = 0

    def map_baselines(self, change: Callable[[Any], Any]) -> "State":
        """The state with `change` applied to each baseline. Records that shared one still do."""
        changed = {id(None): None}

        def once(baseline: Any) -> Any:
            if id(baseline) not in changed:
                changed[id(baseline)] = change(baseline)
            return changed[id(baseline)]

        records = dict(self.records)
        for key, it in self.records.items():
            if it.item is None:
                records[key] = replace(
                    it, baseline=once(it.baseline), begun=tuple(map(once, it.begun))
                )
        return replace(self, baseline=once(self.baseline), records=records)

    def says_the_same(self, other: "State") -> bool:
        return (
            self.scope == other.scope
            and self.api_version == other.api_version
            and same(self.baseline, other.baseline)
            and self.records == other.records
        )


class Subject(msgspec.Struct, frozen=True):
    """An object whose state is read or written, with what a format must know about it."""

    body: Json
    essence: Json
    scope: Scope
    digests: DigestCache
    # The key of each change handler, and the reasons for which it runs.
    handlers: Mapping[str, frozenset[Reason]]
    hide_values: bool = False
    # Each item handler's list. The keys of its items are the last thing that a format gives up.
    lists: Mapping[str, ItemList] = {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.body["metadata"].get("annotations") or {}

    def room(self, replacing: Mapping[str, str | None]) -> int:
        """The bytes of annotations that are free once `replacing` is merged in."""
        merged = {**self.annotations, **replacing}
        used = sum(
            len(key) + len(text.encode()) for key, text in merged.items() if text is not None
        )
        return ANNOTATIONS_LIMIT - used


class StateFormat(Protocol):
    has_revisions: ClassVar[bool]

    @property
    def builder(self) -> Builder | None: ...

    def read(self, subject: Subject) -> State | None:
        """Raises DamagedStateError or NewerStateError."""

    def write(self, state: State, subject: Subject, limit: int) -> Json:
        """A merge patch for the object, in which the state takes `limit` bytes at most."""

    def erase(self, subject: Subject) -> Json: ...


class DamagedStateError(TrimtabError):
    """Stored state that can't be parsed."""


class NewerStateError(TrimtabError):
    """State that a later release stored. It must not be overwritten."""
