"""A pass's last write: its ledger as the stored state or, to end a deletion, no finalizer."""

from typing import TYPE_CHECKING

from trimtab.core.values import Json
from trimtab.engine import background, finalizers
from trimtab.engine.ledger import Ledger
from trimtab.engine.planning import blocks_deletion
from trimtab.engine.storage import Storage

if TYPE_CHECKING:
    from trimtab.engine.cycle import Cycle


class Checkpoint:
    """It is worked out anew for each attempt, since a refused result changes the ledger."""

    __slots__ = (
        "_cycle",
        "_is_releasing",
        "_ledger",
        "_storage",
        "held",
        "is_for_deletion",
        "is_over",
    )

    def __init__(
        self, cycle: "Cycle", storage: Storage | None, held: set[str], ledger: Ledger | None = None
    ) -> None:
        """There is no storage for an object on which no state is kept."""
        self._cycle = cycle
        self._ledger = ledger or cycle.ledger
        self._storage = storage
        # Our finalizers on an object that is being deleted.
        self.held = held
        self.is_for_deletion = cycle.deleting
        # Every handler has had its turn.
        self.is_over = False
        self._is_releasing = False

    def may_release(self) -> bool:
        if not (self.held and self.is_over):
            return False
        tracked, ledger = self._cycle.tracked, self._cycle.ledger
        is_blocked = any(blocks_deletion(slot, ledger) for slot in tracked.kind.roster.slots)
        return not (is_blocked or background.has_busy_runners(tracked))

    def of_beginning(self) -> "Checkpoint | None":
        """One that counts no handler as finished, if what the pass has begun is not stored yet."""
        beginning = self._cycle.beginning
        return Checkpoint(self._cycle, self._storage, set(), beginning) if beginning else None

    def take_less_room(self) -> bool:
        """For an object that is too large with it. False if it is as small as it gets."""
        return self._storage is not None and self._storage.take_less_room()

    async def put_on(self, body: Json) -> Json:
        self._is_releasing = self.may_release()
        if self._is_releasing:
            # No state is written with it: nothing about that must keep the object from going.
            return finalizers.without(body, self.held)
        self._cycle.excuse_futile_edits(body)
        if self._storage is None:
            return body
        return await self._storage.save(self._ledger, body)

    def confirm(self, raw: bytes) -> None:
        """The server has stored it, as these bytes."""
        tracked = self._cycle.tracked
        tracked.unsaved, tracked.released = None, self._is_releasing
        self._cycle.beginning = None
        if self._storage is not None:
            self._storage.confirm(raw)

    def close(self) -> None:
        self._cycle.close()

    def do_without(self, refusal: Exception) -> bool:
        """Whether we can go on although the server refuses it."""
        if not self._is_releasing and self._storage is not None:
            self._storage.keep_in_memory(self._ledger, refusal)
            self._cycle.beginning = None
        return not self._is_releasing and self._storage is not None
