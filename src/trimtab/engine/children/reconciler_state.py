"""What is known, in memory only, of one reconciler on one object: above all, when it is due."""

import asyncio
from typing import TYPE_CHECKING, Final

from trimtab.core.pacing import Brake, Repairs
from trimtab.core.status import Trouble
from trimtab.registry.handlers import Handler
from trimtab.runtime.queue import Priority

if TYPE_CHECKING:
    from trimtab.engine.children.watches import Child
    from trimtab.engine.tracked import Tracked

# A burst of events is over after this long without one. A missing child can't wait as long.
_QUIET: Final = 0.03
_QUIET_AFTER_DELETION: Final = 0.005
_LONGEST_BURST: Final = 0.5
# How surely a run caused what woke it again.
SURELY: Final = 1.0
PERHAPS: Final = 0.5
HARDLY: Final = 0.1


class ReconcilerState:
    __slots__ = (
        "_alarm",
        "_burst",
        "_dirty",
        "attempts",
        "blame",
        "brake",
        "failures",
        "fingerprint",
        "handler",
        "has_written",
        "inherited",
        "is_due",
        "is_prompted",
        "is_routine",
        "is_running",
        "is_waiting",
        "key",
        "message",
        "postponed",
        "repairs",
        "seen",
        "started",
        "tracked",
        "trouble",
    )

    def __init__(self, tracked: "Tracked", key: str, handler: Handler) -> None:
        self.tracked, self.key, self.handler = tracked, key, handler
        # Of the object as its last run saw it.
        self.fingerprint: str | None = None
        # And of an edit whose run waits for the brake.
        self.postponed: str | None = None
        # Routine is all that no edit set off.
        self.is_running = self.is_routine = False
        # Its time has come, or something that it watches has changed.
        self.is_due = self.is_prompted = False
        self.trouble: Trouble | None = None
        self.is_waiting = False
        # What it reported when it began to wait.
        keeper = tracked.status_keeper
        was_waiting = keeper is not None and keeper.work and keeper.work.is_unfinished
        self.message = keeper.first_message if keeper and was_waiting else None
        self.attempts, self.failures, self.started = 0, 0, 0.0
        # Of its last run: each child's version, whether it wrote one, and how likely it is to
        # have edited the object or something that it watches.
        self.seen: dict[str, str] = {}
        self.has_written, self.blame = False, HARDLY
        self.brake = Brake()
        # The fields of its children that it has lately had to put back, if any.
        self.repairs: Repairs | None = None
        # For each `generateName` whose child an earlier parent made, that parent's UID.
        self.inherited: dict[tuple[str, str | None, str], str] | None = None
        self._dirty: set[Child] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._burst: tuple[float, asyncio.TimerHandle] | None = None

    def child_changed(self, child: "Child") -> None:
        if any(
            it.name == child.resource.name for it in self.tracked.kind.owned.get(self.handler, ())
        ):
            self._dirty = self._dirty or set()
            self._dirty.add(child)
            self._wake_after_burst(_QUIET_AFTER_DELETION if child.gone else _QUIET)

    def watched_changed(self) -> None:
        self.is_prompted = True
        self._wake_after_burst(_QUIET)

    def take_news(self) -> float | None:
        """How surely its last run caused the news about its children. None if there is none."""
        dirty, self._dirty = self._dirty or (), None
        news = [child for child in dirty if self._is_news(child)]
        if not news:
            return None
        return PERHAPS if self.has_written and not all(it.gone for it in news) else HARDLY

    def run_in(self, delay: float | None, priority: Priority = Priority.BACKGROUND) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        loop = self.tracked.kind.services.loop
        self._alarm = None if delay is None else loop.call_later(delay, self._ring, priority)

    def stop(self) -> None:
        self.run_in(None)
        if self._burst is not None:
            self._burst[1].cancel()

    def _is_news(self, child: "Child") -> bool:
        """Not the echo of its own write, nor another reconciler's child."""
        version = self.seen.get(child.header.uid)
        if version is not None:
            return child.gone or version != child.header.resource_version
        mark = child.mark()
        is_pruned = child.is_doomed or (child.gone and self.trouble is None and not self.is_waiting)
        return mark is not None and mark.reconciler == self.key and not is_pruned

    def _ring(self, priority: Priority) -> None:
        self._alarm, self.is_due = None, True
        self.tracked.wake(priority)

    def _wake_after_burst(self, quiet: float) -> None:
        loop = self.tracked.kind.services.loop
        began = now = loop.time()
        if self._burst is not None:
            began = self._burst[0]
            self._burst[1].cancel()
        self._burst = (
            began,
            loop.call_at(min(now + quiet, began + _LONGEST_BURST), self._end_burst),
        )

    def _end_burst(self) -> None:
        self._burst = None
        if self.is_prompted or self.is_running or any(map(self._is_news, self._dirty or ())):
            self.tracked.wake()
        else:
            self._dirty = None
