"""The newest known bytes of each watched object, by UID.

The reply to a write goes in at once. Until the watch has delivered that version, the older
events that it still brings are passed on but not stored, so a reader never goes back in time.

A store may leave objects out, as those of other replicas' shards. It then keeps only their UIDs,
which is enough to take them back in from a list while the watch goes on.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, Protocol, TypeVar

from trimtab.cache.compaction import Compactor, Packed
from trimtab.client.wire import Header, is_later


class Entry:
    """One object. Subclasses add what they remember about it, and react to the watch."""

    __slots__ = ("_raw", "ahead", "gone", "header", "watched_version")

    def __init__(self, header: Header, raw: bytes) -> None:
        self.header = header
        self._raw: bytes | Packed = raw
        self.watched_version = header.resource_version
        self.ahead = False
        self.gone = False

    @property
    def raw(self) -> bytes:
        """Safe in any thread. While the entry is packed, each call makes the bytes anew."""
        raw = self._raw
        return raw.unpack() if type(raw) is Packed else raw

    def unpack(self) -> None:
        """Have `raw` give the very same bytes for each version, as it does at first."""
        self._raw = self.raw

    def overlay(self, header: Header, raw: bytes) -> bool:
        """Take a version that was written or read directly, unless a later one is known."""
        if not is_later(header.resource_version, self.header.resource_version):
            return False
        self.hold(header, raw)
        self.ahead = True
        return True

    def hold(self, header: Header, raw: bytes) -> None:
        self.header, self._raw = header, raw

    def observed(self, event: str | None, raw: bytes, is_news: bool) -> None:
        """Called for every event. `event` is None in the first list, as for event handlers."""

    def _share_header(self, compactor: Compactor) -> None:
        header = self.header
        header.namespace = compactor.share(header.namespace)
        header.labels = header.labels and compactor.share_labels(header.labels)
        # Two equal strings become one, which saves the memory of the other.
        if self.watched_version == header.resource_version:
            self.watched_version = header.resource_version


class AnyStore(Protocol):
    """What an informer fills. `Store` says what each part is for."""

    follows_strays: bool

    @property
    def entries(self) -> Mapping[str, Any]: ...
    @property
    def left_out(self) -> Collection[str]: ...
    def begin_list(self) -> None: ...
    def end_list(self, version: str, listed: set[str]) -> None: ...
    def put(self, header: Header, raw: bytes, *, initial: bool = False) -> None: ...
    def remove(self, uid: str, raw: bytes | None = None) -> None: ...


_E = TypeVar("_E", bound=Entry)
Take = Callable[[Header, bytes], None]
Test = Callable[[Header, bytes], bool]


class Store(Generic[_E]):
    def __init__(
        self,
        admit: Callable[[Header, bytes], _E | None],
        *,
        follows_strays: bool = True,
        leaves_out: Test | None = None,
    ) -> None:
        """`admit` makes a new object's entry, or returns None to ignore the object.

        `leaves_out` is asked first. Once it wants more objects, see `begin_refill`.
        """
        # Whether an object that loses a selected label must still be watched.
        self.follows_strays = follows_strays
        self._admit, self._leaves_out = admit, leaves_out
        self.entries: dict[str, _E] = {}
        # For each object that is left out, how many refills had begun when it was last seen.
        self.left_out: dict[str, int] = {}
        self._refills = 0
        # What the store's user remembers of some of those objects, for as long as they exist.
        self.notes: dict[str, Any] = {}

    def leave_out(self, uid: str) -> None:
        """Drop that object's entry, which is told nothing."""
        self.left_out[uid] = self._refills
        del self.entries[uid]

    def begin_refill(self) -> Take:
        """Returns a function for the objects of a list that is asked for after this call.

        It takes in those that were left out and are now wanted. An object that the watch has told
        of since this call is skipped: it has an entry, or is gone, or the list's version is older.
        """
        self._refills = refill = self._refills + 1

        def take(header: Header, raw: bytes) -> None:
            is_unseen = self.left_out.get(header.uid, refill) < refill
            if is_unseen and not self._is_unwanted(header, raw):
                self._add(header, raw, ahead=True)

        return take

    def begin_list(self) -> None:
        """A list holds every write made before it, even if the server's history was rewound."""
        for entry in self.entries.values():
            entry.ahead = False

    def end_list(self, version: str, listed: set[str]) -> None:
        """Called after a whole list, with its version and the UIDs that were in it."""

    def put(self, header: Header, raw: bytes, *, initial: bool = False) -> None:
        entry, version = self.entries.get(header.uid), header.resource_version
        if entry is None:
            if self._is_unwanted(header, raw):
                self.left_out[header.uid] = self._refills
            elif (entry := self._add(header, raw, ahead=False)) is not None:
                entry.observed(None if initial else "ADDED", raw, True)
            return
        held = entry.header.resource_version
        entry.ahead = entry.ahead and is_later(held, version) and held.isdecimal()
        is_news = not entry.ahead and version != held
        if is_news:
            entry.hold(header, raw)
        if is_news or version != entry.watched_version:
            entry.watched_version = version
            entry.observed("MODIFIED", raw, is_news)

    def remove(self, uid: str, raw: bytes | None = None) -> None:
        if (entry := self.entries.pop(uid, None)) is not None:
            entry.gone = True
            entry.unpack()
            entry.observed("DELETED", raw or entry.raw, True)
        self.left_out.pop(uid, None)
        self.notes.pop(uid, None)

    def _is_unwanted(self, header: Header, raw: bytes) -> bool:
        return self._leaves_out is not None and self._leaves_out(header, raw)

    def _add(self, header: Header, raw: bytes, *, ahead: bool) -> _E | None:
        if (entry := self._admit(header, raw)) is not None:
            self.entries[header.uid], entry.ahead = entry, ahead
        self.left_out.pop(header.uid, None)
        self.notes.pop(header.uid, None)
        return entry
