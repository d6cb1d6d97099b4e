"""What an object's standard status is to say, gathered from its passes, runners and reports.

Every write to the status carries it along. A write of its own is made only for what has gone
unshown for a second, so quick handlers cost none.

Several tasks write, so `_summary` is the one place that decides readiness. A write turns the object
ready only if it carries, or comes after, everything that the generation's work has to write.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Final

import msgspec
from msgspec.structs import replace

from trimtab.core.schemas import prune
from trimtab.core.status import (
    Facts,
    Phase,
    Setback,
    Summary,
    Trouble,
    gravest,
    is_ready,
    is_ready_at,
    phase_of,
    read_summary,
    status_of,
    with_summary,
)
from trimtab.core.values import Json, same
from trimtab.engine.outbox import Edit, Outbox
from trimtab.engine.roster import Slot
from trimtab.engine.status.abandoned import AbandonedWork
from trimtab.runtime.clock import timestamp

if TYPE_CHECKING:
    from trimtab.engine.tracked import Tracked

SHOWS_AFTER: Final = 1.0
# Two operators that both keep the status must come to rest.
_MOST_REPAIRS: Final = 3
_REPAIRS_FORGOTTEN: Final = 60.0


class Work(msgspec.Struct, frozen=True):
    """How far the handlers of the pass have got with one generation."""

    generation: int
    trouble: Trouble | None = None
    is_unfinished: bool = False
    is_deleting: bool = False
    # Whether one of them maintains the object, and whether one says that it is not ready.
    is_maintained: bool = False
    is_held: bool = False
    held_by: str = ""
    # Their own edits are a change to other handlers, which the next pass calls.
    has_follow_up: bool = False


Assess = Callable[[], Work | None]


class StatusKeeper:
    __slots__ = (
        "_alarm",
        "_assess",
        "_began",
        "_due",
        "_flush",
        "_flushing",
        "_is_message_newer",
        "_repaired_at",
        "_repairs",
        "_shown",
        "_tracked",
        "_vouched_for",
        "abandoned",
        "first_message",
        "has_news",
        "inherited",
        "is_claimed",
        "is_held",
        "is_retired",
        "lock",
        "message",
        "messages",
        "pass_outbox",
        "unrecorded",
        "version",
        "work",
    )

    def __init__(
        self, tracked: "Tracked", body: Json, flush: Callable[["Tracked"], Awaitable[None]]
    ) -> None:
        self._tracked = tracked
        self._flush = flush
        # Status writes take turns, or an older one might land last.
        self.lock = asyncio.Lock()
        stored = read_summary(status_of(body))
        facts = stored.facts if stored else Facts()
        # None until the object is picked up.
        is_maintained = facts.is_maintained and bool(tracked.kind.roster.reconcilers)
        self.work = (
            Work(stored.generation, facts.trouble, facts.is_working, False, is_maintained)
            if stored
            else None
        )
        self.message = self.first_message = stored.message if stored else None
        # How many have been reported.
        self.messages = 0
        self.version: str | None = None
        self.is_held = facts.is_held
        # The generation that was ready before this process began, and so awaits nobody's word.
        self._vouched_for = stored.generation if stored and not facts.is_working else None
        is_current = stored is not None and stored.generation == body["metadata"].get("generation")
        self.abandoned = AbandonedWork(facts.deselected, is_spec_edited=not is_current)
        # What the present pass has yet to write.
        self.pass_outbox: Outbox | None = None
        self.is_retired = False
        # The trouble that an earlier process showed, and a failure that no stored state holds.
        self.inherited = facts.trouble
        if facts.waiting_for:
            self.inherited = Trouble(Setback.RETRYING, facts.waiting_for, self.message or "")
        self.unrecorded: tuple[int, Trouble] | None = None
        # Some handler selects the object.
        self.is_claimed = False
        # A report has yet to be written.
        self.has_news = False
        self._is_message_newer = False
        self._assess: Assess | None = None
        self._began: tuple[float, Assess] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._due = 0.0
        self._flushing: asyncio.Task[None] | None = None
        self._shown: Summary | None = None
        self._repairs, self._repaired_at = 0, 0.0

    @property
    def phase(self) -> Phase | None:
        return None if self._shown is None else phase_of(self._shown.facts)

    def report(self, message: str | None, version: str | None, ready: bool | None) -> None:
        """Safe in any thread."""
        if message is not None:
            self.message, self._is_message_newer = message, True
            self.messages += 1
        if version is not None:
            self.version = version
        if ready is not None:
            self.is_held = not ready
        if not self.has_news:
            self.has_news = True
            loop = self._tracked.kind.services.loop
            with contextlib.suppress(RuntimeError):  # A thread may outlive the loop.
                loop.call_soon_threadsafe(self._show_news_soon)

    def work_began(self, assess: Assess) -> None:
        """It shows once it has taken a second."""
        if self._began is None:
            self._began, self._is_message_newer = (time.monotonic(), assess), False
            self.show_in(SHOWS_AFTER)

    def work_ended(self, assess: Assess) -> None:
        """It is asked at each write, since the server may yet refuse a handler's result."""
        self._began, self._assess = None, assess

    def settle(self) -> None:
        """Let go of the pass."""
        if self._assess is not None:
            self.work = self._assess() or self.work
        self._began = self._assess = self.pass_outbox = None
        if not self.has_news and self._shown == self._summary():
            self.stop()

    def review_selection(
        self, slots: Sequence[Slot], selected: Collection[str], unfinished: Mapping[str, Trouble]
    ) -> None:
        """Say which handlers of one sort select the object, and which have not finished."""
        if not self._tracked.kind.roster.may_abandon_work:
            return
        for slot in self.abandoned.review(slots, selected, unfinished):
            self._tracked.logger.warning(
                "%s no longer selects it, but had not finished. It stays unready until that "
                "handler selects it again, or another takes over.",
                slot.handlers[0],
            )

    def let_go(self, generation: int) -> bool:
        """No handler selects it now. Whether to say, one last time, that nothing maintains it."""
        was_claimed, self.is_claimed = self.is_claimed, False
        was_kept = self.phase is Phase.RECONCILING
        if was_claimed and was_kept and self.work and self.work.generation == generation:
            return True
        self.work = None
        return False

    def stop(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None

    def show_in(self, delay: float) -> None:
        loop = self._tracked.kind.services.loop
        # For no delay, uvloop gives a handle that has no `when`.
        if self._alarm is None or self._due > loop.time() + delay:
            self.stop()
            self._alarm, self._due = loop.call_later(delay, self._ring), loop.time() + delay

    def show_if_changed(self) -> None:
        """After a timer's or a daemon's call. A mere message can wait its second."""
        summary, shown = self._summary(), self._shown
        if summary is not None and (shown is None or summary.facts != shown.facts):
            self.show_in(0)

    def applied(
        self, desired: Json, current: Json, carried: Collection[Edit]
    ) -> tuple[Json, Summary | None]:
        """`desired`, which has those edits in it, with the standard fields.

        Pass the summary to `confirm` once it is written.
        """
        self.has_news = False
        if (summary := self._summary(carried)) is None:
            return desired, None
        before, now = status_of(desired), timestamp()
        status = with_summary(before, summary, status_of(current), now)
        schema = self._tracked.kind.lacking_status_schema
        if same(status if schema is None else prune(status, schema), before):
            self._shown = summary
            return desired, None
        if summary == self._shown and not self._may_repair():
            return desired, None
        return desired | {"status": status}, summary

    def confirm(self, summary: Summary) -> None:
        self._repairs = self._repairs + 1 if summary == self._shown else 0
        self._shown, self._repaired_at = summary, time.monotonic()

    def _may_repair(self) -> bool:
        if time.monotonic() > self._repaired_at + _REPAIRS_FORGOTTEN:
            self._repairs = 0
        if self._repairs >= _MOST_REPAIRS and self._tracked.kind.is_first("status contended"):
            self._tracked.logger.warning(
                "Its standard status does not stay as it is written, so it is left alone until "
                "there is news. If another operator keeps it too, turn one of them off with "
                "trimtab.standard_status(..., enabled=False)."
            )
        return self._repairs < _MOST_REPAIRS

    def _summary(self, carried: Collection[Edit] = ()) -> Summary | None:
        work = self.work if self._assess is None else self._assess()
        if work is None:
            return None
        runners = [] if work.is_deleting else (self._tracked.runners or {}).values()
        # That the operator is stopping says nothing about the object.
        live = [runner for runner in runners if self.is_retired or not runner.is_stopping]
        is_awaited = any(
            (runner.is_awaited and work.generation != self._vouched_for)
            or runner.is_behind(work.generation)
            for runner in live
        )
        abandoned = {} if work.is_deleting else self.abandoned.troubles
        facts = Facts(
            gravest([work.trouble, *(runner.trouble for runner in runners), *abandoned.values()]),
            work.is_deleting,
            work.is_unfinished or is_awaited,
            self.is_held,
            work.is_maintained or any(runner.maintains for runner in live),
            work.is_held,
            work.held_by,
            tuple(sorted(abandoned)),
        )
        # Routine writes come and go while an object is ready, and must not make it flap.
        if (
            is_ready(facts)
            and (work.has_follow_up or self._has_work_ahead(carried))
            and not is_ready_at(self._tracked.body(), work.generation)
        ):
            facts = replace(facts, is_working=True)
        is_newer = self._is_message_newer and self._began is not None
        return Summary(work.generation, facts, self.message, is_newer, self.version)

    def _has_work_ahead(self, carried: Collection[Edit]) -> bool:
        """Whether a handler is running, or has left an edit that the server may yet refuse."""
        tracked = self._tracked
        outboxes = (self.pass_outbox, *(it.outbox for it in (tracked.runners or {}).values()))
        return self._began is not None or any(
            it.has_more_than(carried, tracked) for it in outboxes if it is not None
        )

    def _show_news_soon(self) -> None:
        if self.has_news:
            self.show_in(SHOWS_AFTER)

    def _ring(self) -> None:
        self._alarm = None
        if self._began is not None and self._assess is not self._began[1]:
            left = self._began[0] + SHOWS_AFTER - time.monotonic()
            if left > 0.01:
                self.show_in(left)
            else:
                self._assess = self._began[1]
        if self._flushing is not None:
            self.show_in(SHOWS_AFTER / 4)
        elif not (self._tracked.gone or self._tracked.released):
            self._flushing = self._tracked.kind.services.loop.create_task(self._write())

    async def _write(self) -> None:
        try:
            await self._flush(self._tracked)
        finally:
            self._flushing = None
