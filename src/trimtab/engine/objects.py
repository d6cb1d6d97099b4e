"""Turns what the watch reports about an object into jobs: passes, and raw event handlers."""

import logging
from collections import deque
from typing import Final

from trimtab.client.tenure import Tenure
from trimtab.client.wire import Header, TooDeepError, parse_body
from trimtab.core.errors import TrimtabError
from trimtab.core.state import NewerStateError
from trimtab.engine import filters, vanishing
from trimtab.engine.arguments import Call, snapshot
from trimtab.engine.background import stop_runners
from trimtab.engine.calls import Attempt, invoke_call
from trimtab.engine.delivery import send, send_patiently
from trimtab.engine.indexing import Indexing
from trimtab.engine.outbox import Outbox
from trimtab.engine.passes import Pass
from trimtab.engine.services import Kind, PassReport
from trimtab.engine.tracked import Tracked
from trimtab.engine.writer import ObjectGoneError, backoff
from trimtab.runtime.queue import Priority
from trimtab.runtime.workers import Turn

_WRITES_PER_EVENT: Final = 5
# Past this many unhandled events for one object, the newest takes the place of the last.
_MAX_EVENTS: Final = 1000


class WatchedObject(Tracked):
    __slots__ = (
        "_events",
        "_failures",
        "_has_vanished",
        "_is_due",
        "_settled",
        "_was_away",
        "has_passed",
        "indexing",
    )

    def __init__(self, kind: Kind, header: Header, raw: bytes) -> None:
        super().__init__(kind, header, raw)
        self._events: _RawEvents | None = None
        self._failures = 0
        # It seems to have gone in spite of our finalizer, and is yet to be cleaned up after.
        self._has_vanished = False
        self._is_due = self._was_away = self.has_passed = False
        self.indexing = Indexing(self) if kind.roster.indexes else None
        # The version that is known to need no pass, or None if one was asked for regardless.
        self._settled: str | None = None
        if kind.roster.reconcilers:
            kind.services.related.adopt(self)

    def observed(self, event: str | None, raw: bytes, is_news: bool) -> None:
        priority = Priority.FRESH if event else Priority.BACKGROUND
        self.was_listed = self.was_listed or event is None
        if self.indexing is not None:
            self.kind.services.workers.add(self.indexing, priority)
        self._announce(event, raw, priority)
        if self.gone:
            self.retire()
            self._report(PassReport())
            if self.is_on_duty and vanishing.is_suspected(self, raw):
                # As its own job, so after a pass that may still be making a child.
                self._has_vanished = True
                self.kind.services.workers.add(self, priority)
        elif is_news:
            if self.deleting:
                stop_runners(self)
            if self._needs_passes():
                self.review(priority)

    def _needs_passes(self) -> bool:
        """With only event handlers and indexes, all that a pass could do is remove a finalizer."""
        kind = self.kind
        if not kind.roster.is_passive or kind.services.observer is not None:
            return True
        return bool(self.header.finalizers)

    def _announce(self, event: str | None, raw: bytes, priority: Priority) -> None:
        if self.kind.roster.events and self.is_on_duty:
            self._events = self._events or _RawEvents(self)
            self._events.add(event, raw, priority)

    def set_duty(self, is_on: bool, tenure: Tenure | None) -> None:
        """Off duty, it is still watched. Back on, it is as if it had just been listed."""
        self.tenure = tenure or self.tenure
        if is_on == self.is_on_duty:
            return
        self.is_on_duty = is_on
        if is_on:
            self.was_listed = self.was_listed or not self.has_passed
            self._announce(None, self.raw, Priority.BACKGROUND)
            self.wake(Priority.BACKGROUND)
        else:
            self._was_away = True
            self._rest()

    def wake(self, priority: Priority = Priority.FRESH) -> None:
        self._settled = None
        self.review(priority)

    def review(self, priority: Priority = Priority.FRESH) -> None:
        if self.is_on_duty and not self.gone:
            self._is_due = True
            self.kind.services.workers.add(self, priority)

    def retire(self) -> None:
        """It is gone, or no longer watched."""
        self.kind.services.related.disown(self)
        if self.indexing is not None and self.gone:
            self.indexing.forget()
        self._rest()
        if self.gone and self.decoded is None:
            self._forget()

    def _forget(self) -> None:
        """Drop the parts that refer back to it, or it would wait for the garbage collector."""
        self.drop_outbox()
        self.status_keeper = self.reconciling = self.runners = self.indexing = None

    def _rest(self) -> None:
        """Stop whatever is scheduled for it."""
        self._set_alarm(None)
        stop_runners(self)
        for state in (self.reconciling or {}).values():
            state.stop()
        if self.status_keeper is not None:
            self.status_keeper.is_retired = True
            self.status_keeper.stop()

    async def run(self, turn: Turn) -> None:
        self._is_due = False
        if self._has_vanished:
            self._has_vanished = False
            self.claim_task()
            await vanishing.clean_up_after(self)
        if self.gone or self.released or self._settled == self.header.resource_version:
            return
        if not self.is_on_duty:
            return
        if self._was_away:  # Another process may have handled it meanwhile.
            self._was_away, self.status_keeper, self.reconciling = False, None, None
            self.drop_outbox()
            self.unsaved = self.has_unowned_children = self.last_raw = None
            self.revision = 0
        self.claim_task()
        self._settled, self.decoded, self.has_passed = "none yet", (), True
        this, meter, result = Pass(self, turn), self.kind.services.meter, "error"
        end = meter and meter.begin("pass", (self.kind.resource.name,), str(self))
        try:
            if self.indexing is not None:
                await self.indexing.run(turn)
            await this.run()
        except ObjectGoneError:
            result = "success"
        except Exception as error:
            self._fail(error)
        else:
            result = this.result
            if self._settled is not None and this.covers_newest():
                self._settled, self._is_due = self.header.resource_version, False
                self.kind.services.workers.withdraw(self)
            self._failures = 0
            self._set_alarm(this.delay)
            if self.kind.services.observer is not None:
                self._report(this.report)
        finally:
            self.decoded = None
            if self.gone:
                self._rest()
                self._forget()
            if end:
                end(result)

    @property
    def has_leftovers(self) -> bool:
        has_any = self.outbox is not None or (
            self.status_keeper is not None and self.status_keeper.has_news
        )
        # With no Lease to guard it, a paused operator's write might land on its peer's.
        return has_any and (self.is_on_duty or self.tenure is not None)

    async def send_leftovers(self) -> None:
        self.claim_task()
        await send(self, self.outbox or Outbox())
        self.drop_outbox()

    def _fail(self, error: Exception) -> None:
        if isinstance(error, RecursionError):
            error = TooDeepError()
        self._failures += 1
        if isinstance(error, TooDeepError | NewerStateError):
            delay, text = None, f"It is not handled. {error}"
        else:
            delay = backoff(self._failures, error)
            text = f"Can't finish with it; will try again in {delay:g} s. {error}"
        self._set_alarm(delay)
        # The first failure and then ever fewer, since an outage fails every object alike.
        if self._failures & (self._failures - 1) == 0:
            self.logger.error(
                "%s", text, exc_info=None if isinstance(error, TrimtabError) else error
            )
        if delay is None or self._failures == 4:
            self.post_warning("NotHandled", text)
        self._report(PassReport(problem=self.redact(text)))

    def _set_alarm(self, delay: float | None) -> None:
        if self.alarm is not None:
            self.alarm.cancel()
        loop = self.kind.services.loop
        self.alarm = None if delay is None or self.gone else loop.call_later(delay, self.wake)

    def _report(self, report: PassReport) -> None:
        if (observer := self.kind.services.observer) is not None:
            report.has_more_work = self._is_due or self._events is not None
            observer(self, report)


class _RawEvents:
    """An object's unhandled events. They run in order, beside its passes."""

    def __init__(self, tracked: WatchedObject) -> None:
        self._tracked = tracked
        self._queue: deque[tuple[str | None, bytes]] = deque()

    def __str__(self) -> str:
        return f"An event handler of {self._tracked}"

    def add(self, event: str | None, raw: bytes, priority: Priority) -> None:
        tracked = self._tracked
        if len(self._queue) >= _MAX_EVENTS:
            self._queue.pop()
            if tracked.kind.is_first("events are merged"):
                tracked.logger.warning("Its event handlers can't keep up, so they skip events.")
        self._queue.append((event, raw))
        tracked.kind.services.workers.add(self, priority)

    async def run(self, turn: Turn) -> None:
        tracked, workers = self._tracked, self._tracked.kind.services.workers
        if not (self._queue and (tracked.is_on_duty or self._is_draining)):
            self._queue.clear()
            tracked._events = None
            return
        tracked.claim_task()
        await self._handle_next(turn)
        # In this one task, which its shard waits for.
        while self._queue and self._is_draining:
            await self._handle_next(turn)
        if self._queue:
            workers.add(self, Priority.FRESH)
        else:
            tracked._events = None
            if tracked.kind.services.observer is not None:
                tracked.wake()

    @property
    def _is_draining(self) -> bool:
        tenure = self._tracked.tenure
        return tenure is not None and tenure.is_draining and tenure.is_valid

    async def _handle_next(self, turn: Turn) -> None:
        tracked = self._tracked
        try:
            if tracked.indexing is not None:
                await tracked.indexing.run(turn)
            await self._handle(*self._queue.popleft(), turn)
        except (TooDeepError, RecursionError):
            tracked.logger.error("An event is not handled. %s", TooDeepError())

    async def _handle(self, event: str | None, raw: bytes, turn: Turn) -> None:
        tracked = self._tracked
        body, edits = parse_body(raw, tracked.kind.resource), []
        for slot in tracked.kind.roster.events:
            source = snapshot(body)
            for handler in slot.handlers:
                given = {"type": event, "event": {"type": event, "object": source()}}
                call = Call(handler, tracked, source, given=given)
                try:
                    if not filters.selects_object(call, body):
                        continue
                except filters.FilterError as error:
                    filters.report(call, error)
                    continue
                attempt = Attempt(call, str(handler), handler.result_at, logging.DEBUG)
                edits += (await attempt.make(lambda call=call: invoke_call(call, turn))).edits  # type: ignore[misc]
                break
        if edits:
            await send_patiently(tracked, Outbox(edits), turn, _WRITES_PER_EVENT)
