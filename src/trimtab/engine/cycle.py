"""What the handlers of one pass share: the body as edited so far, the ledger and the outbox."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from trimtab.client.errors import retry_after
from trimtab.core.digests import digest
from trimtab.core.errors import TrimtabError
from trimtab.core.retries import SHORTEST_RETRY
from trimtab.core.state import Progress, Reason, Record, distinct
from trimtab.core.status import Setback, Trouble
from trimtab.core.values import Json
from trimtab.core.views import Source
from trimtab.engine.arguments import Call, snapshot
from trimtab.engine.calls import Attempt, Outcome
from trimtab.engine.delivery import send
from trimtab.engine.filters import FilterError
from trimtab.engine.ledger import Ledger
from trimtab.engine.logs import ObjectLogger, diffs_logger
from trimtab.engine.outbox import Edit, Outbox, apply_edits
from trimtab.engine.planning import attempts_so_far, is_due
from trimtab.engine.status.keeper import Assess
from trimtab.engine.tracked import Tracked
from trimtab.engine.writer import ObjectGoneError
from trimtab.registry.handlers import Handler
from trimtab.runtime.workers import Turn
from trimtab.schema.definitions import ResourceClass

# What the pass has begun, and what finished handlers did, is written after this long.
_EARLY_WRITE: Final = 1.0
# A write's cost grows with the unfinished items, so with more than this it is made less often.
_RECORDS_A_SECOND: Final = 2000
# Handlers that never wait would otherwise keep the event loop from all its other work.
_LONGEST_STRETCH: Final = 0.02


class Step(msgspec.Struct, frozen=True):
    """A handler, sub-handler or item whose turn it is."""

    key: str
    attempt: Attempt
    # Its record while it is unfinished, and once it has succeeded.
    pending: Record
    done: Record | None = None
    parent: "Step | None" = None
    # What the outside world is like once it has succeeded, as for `Record.begun`.
    built: tuple[Any, ...] = ()


class Cycle:
    def __init__(
        self, tracked: Tracked, body: Json, ledger: Ledger, outbox: Outbox, turn: Turn
    ) -> None:
        self.tracked = tracked
        self._body = self.first_body = body
        self._unmerged: list[Edit] = []
        self.ledger = ledger
        self.outbox = outbox
        self.turn = turn
        self.deleting = tracked.deleting
        self.next_retry: float | None = None
        self.failures: list[str] = []
        # Whether a handler has raised, other than to wait.
        self.has_errors = False
        self.generation: int = body["metadata"].get("generation", 0)
        self.is_running = True
        # The reconcilers have not had their turn; or one has yet to see this body.
        self.is_before_reconcilers = bool(tracked.kind.roster.reconcilers) and not self.deleting
        self.has_unreconciled = False
        # A handler has begun work that readiness waits for, as opposed to a routine run.
        self.has_worked = False
        # The change handlers have edited something that change handlers watch.
        self.has_follow_up = self.has_patched = False
        # The classes that reject the object. Their handlers wait.
        self.rejected: Collection[ResourceClass | None] = ()
        # How far the handlers have got, if the standard status is to show that.
        self.assess: Assess | None = None
        # Those of handlers that an edit would start again.
        self._futile_edits: list[Edit] = []
        # The ledger from before the first call, for as long as no checkpoint is stored.
        self.beginning: Ledger | None = None
        self._has_early_write_failed = False
        # Reading thousands of records has taken its time already.
        self._stretch_began = time.monotonic() if len(ledger.records) < _RECORDS_A_SECOND else 0.0
        self._is_unwritten = False
        self._early_timer: asyncio.TimerHandle | None = None
        self._early_write: asyncio.Task[None] | None = None

    @property
    def body(self) -> Json:
        """With the edits of the handlers so far, as if they were written."""
        if self._unmerged:
            self._body = apply_edits(self._body, self._unmerged, with_fns=False)
            self._unmerged.clear()
        return self._body

    @property
    def is_interrupted(self) -> bool:
        """No further handler may start. Their records stay, so nothing is lost."""
        tracked = self.tracked
        is_closing = tracked.kind.services.workers.closed or not tracked.is_on_duty
        return is_closing or tracked.gone or tracked.deleting != self.deleting

    async def may_go_on(self) -> bool:
        """Whether the next change handler may start, once other work has had its turn."""
        await self.breathe()
        await self.join_early_write()
        if self._has_early_write_failed and self.beginning is not None:
            # A crash would lose track of even more. The next pass comes after the checkpoint.
            self.next_retry = time.time()
            return False
        return not self.is_interrupted

    async def breathe(self) -> None:
        if time.monotonic() > self._stretch_began + _LONGEST_STRETCH:
            await asyncio.sleep(0)
            self._stretch_began = time.monotonic()

    def call(
        self,
        handler: Handler,
        reason: Reason,
        old: Any,
        record: Record | None,
        body: Source | None = None,
    ) -> Call:
        essence = self.ledger.essence
        return Call(
            handler,
            self.tracked,
            body or snapshot(self.body),
            reason,
            old,
            essence,
            *attempts_so_far(record),
        )

    def must_wait(self, record: Record | None) -> bool:
        if is_due(record, self.ledger, time.time()):
            return False
        self._wake_for(record)
        return True

    async def run(self, step: Step, run: Callable[[], Awaitable[Any]]) -> None:
        reason, kind = step.attempt.call.reason, self.tracked.kind
        is_change = reason in (Reason.CREATE, Reason.UPDATE)
        if is_change and kind.roster.follows_edits and not self.ledger.has_begun:
            await self.join_early_write()
            self.beginning = self.ledger.begin()
            self._is_unwritten = not kind.services.settings.persistence.write_ahead
            if not self._is_unwritten:
                self.stop_early_writes()
                await send(self.tracked, self.outbox)
                if self.is_interrupted:
                    return
        self.begin_step(is_routine=reason is Reason.RESUME)
        self._log_diff(step)
        await self.book(step, await step.attempt.make(run))

    def begin_step(self, *, is_routine: bool) -> None:
        if self._is_unwritten and self._early_timer is None and self._early_write is None:
            is_first = self.beginning is not None
            records = 0 if is_first else len(self.ledger.records)
            self._write_early_in(max(_EARLY_WRITE, records / _RECORDS_A_SECOND))
        self._show_work(is_routine=is_routine)

    async def book_filter_error(self, step: Step, error: FilterError) -> None:
        """It counts as a failed attempt, which an edit may cure."""
        outcome = step.attempt.failed(error)
        outcome.is_waiting = True
        await self.book(step, outcome)

    async def book(self, step: Step, outcome: Outcome) -> None:
        await self.join_early_write()
        for edit in outcome.edits:
            if outcome.verdict.progress is Progress.DONE:
                edit.on_refusal = lambda reason: self._fail_late(step, reason)
            elif outcome.is_waiting or outcome.verdict.progress is Progress.FAILED:
                self._futile_edits.append(edit)
            self.add(edit)
        self._is_unwritten = True
        verdict, now = outcome.verdict, time.time()
        self.has_errors = self.has_errors or outcome.is_error
        if verdict.progress is Progress.FAILED:
            self._fail(step, verdict.message)
        elif verdict.progress is Progress.RETRYING:
            record = self.ledger.records[step.key] = replace(
                self._tried(step, Progress.RETRYING, verdict.message),
                retry_at=round(now + max(verdict.delay, SHORTEST_RETRY), 3),
                seen=(self.ledger.fingerprint,) if outcome.is_waiting else (),
                is_pending=verdict.is_pending,
            )
            self._wake_for(record)
        else:
            self.settle(step.key, step.done)
            if step.attempt.call.reason is not Reason.RESUME:
                self.ledger.succeeded[step.pending.parent or step.key] = int(now)

    def add(self, edit: Edit) -> None:
        """Queue an edit. Later handlers see it in the body, as if it were written."""
        self.outbox.edits.append(edit)
        self._unmerged.append(edit)
        self.has_patched = self.has_patched or edit.reaches_beyond_status

    def settle(self, key: str, record: Record | None = None) -> None:
        if record is None:
            self.ledger.records.pop(key, None)
        else:
            self.ledger.records[key] = record
        if self.tracked.resuming:
            self.tracked.resuming.discard(key)

    async def join_early_write(self) -> None:
        """A checkpoint in flight must not count a handler whose result it does not carry."""
        while self._early_write is not None:
            await self._early_write

    def close(self) -> None:
        """Drop what refers back to this cycle."""
        self.assess = None
        self._unmerged.clear()

    def stop_early_writes(self) -> None:
        if self._early_timer is not None:
            self._early_timer.cancel()
            self._early_timer = None

    def _show_work(self, *, is_routine: bool) -> None:
        """What runs again for a generation that is known already does not make it unready."""
        keeper = self.tracked.status_keeper
        if keeper is None or self.assess is None:
            return
        if not (is_routine and keeper.work and keeper.work.generation == self.generation):
            # A failure that counted as done shows until an edit, and not just a sibling's retry.
            if not self.failures and self.ledger.previous is not self.ledger.essence:
                keeper.unrecorded = None
            self.has_worked = True
            keeper.work_began(self.assess)

    def _tried(self, step: Step, progress: Progress, message: str) -> Record:
        call = step.attempt.call
        started = round(call.started, 3)
        return replace(
            step.pending,
            progress=progress,
            attempts=call.attempts + 1,
            started=started,
            message=message,
        )

    def _fail(self, step: Step, message: str) -> None:
        self.failures.append(f"{step.key}: {message}")
        if self.tracked.kind.services.settings.execution.rerun_failed:
            failed = self._tried(step, Progress.FAILED, message)
            self.ledger.records[step.key] = replace(failed, seen=(self.ledger.fingerprint,))
        else:
            self.settle(step.key, step.done)
            if (keeper := self.tracked.status_keeper) is not None:
                keeper.unrecorded = (self.generation, Trouble(Setback.FAILED, step.key, message))

    def _fail_late(self, step: Step, reason: str) -> None:
        """The server refused what a handler wrote, so it has failed, and so have its parents.

        But it has done its work, which has to be undone if the edit is taken back.
        """
        begun = distinct([*step.pending.begun, *step.built])
        is_refused = len(begun) > len(step.pending.begun)
        pending = replace(step.pending, begun=begun, is_refused=is_refused)
        self._fail(replace(step, pending=pending), reason)
        self.ledger.succeeded.pop(step.key, None)
        if step.parent is not None and self.ledger.records.get(step.parent.key) == step.parent.done:
            self._fail_late(step.parent, reason)

    def excuse_futile_edits(self, desired: Json) -> None:
        """What failed handlers patch is no reason to run them again, or they would never stop."""
        if not self._futile_edits:
            return
        ledger = self.ledger
        body = apply_edits(self.first_body, self._futile_edits, with_fns=False)
        seen = [ledger.fingerprint, self._fingerprint(body)]
        # What functions do is known only now, and can be told apart only if nobody else wrote.
        has_functions = any(edit.fns for edit in self._futile_edits)
        if has_functions and self._fingerprint(self.tracked.body()) in seen:
            seen.append(self._fingerprint(desired))
        for key, record in ledger.records.items():
            if record.progress is not Progress.DONE and ledger.fingerprint in record.seen:
                ledger.records[key] = replace(record, seen=tuple(dict.fromkeys(seen)))

    def _fingerprint(self, body: Json) -> str:
        return digest(self.tracked.kind.essence_of(body), self.tracked.header.uid)

    def _wake_for(self, record: Record | None) -> None:
        if record is not None and record.retry_at is not None:
            self.next_retry = min(self.next_retry or record.retry_at, record.retry_at)

    def _write_early_in(self, delay: float) -> None:
        self._early_timer = self.tracked.kind.services.loop.call_later(delay, self._write_early)

    def _write_early(self) -> None:
        async def write() -> None:
            self._early_timer = None
            try:
                await send(self.tracked, self.outbox)
            except ObjectGoneError:
                pass
            except TrimtabError as error:
                # The write at the end of the pass meets the same error, and reports it.
                self._has_early_write_failed = True
                if self.beginning is not None and self.is_running:
                    self._write_early_in(max(_EARLY_WRITE, retry_after(error)))
            finally:
                self._early_write = None

        self._is_unwritten = False
        self._early_write = self.tracked.kind.services.loop.create_task(write())

    def _log_diff(self, step: Step) -> None:
        call = step.attempt.call
        if diffs_logger.isEnabledFor(logging.DEBUG) and call.old is not None:
            diff = call.given.get("diff") or call.change.diff
            if lines := diff.describe(values=not self.tracked.kind.resource.is_secret):
                logger = ObjectLogger(self.tracked, diffs_logger)
                logger.debug("%s gets: %s", step.attempt.title, "; ".join(lines))
