"""Makes the calls of change handlers, sub-handlers and items, and books each in the ledger."""

import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from trimtab.controller.changes.memory import ChangeMemory
from trimtab.controller.changes.planning import is_due, retries_of
from trimtab.controller.pass_context import PassContext
from trimtab.handlers.arguments.logger import ObjectLogger, diffs_logger
from trimtab.handlers.calling.caller import Attempt, Caller, Outcome
from trimtab.handlers.calling.context import CallContext, snapshot
from trimtab.handlers.calling.filters import FilterError
from trimtab.handlers.registry import Handler
from trimtab.handlers.retries import SHORTEST_RETRY
from trimtab.kube.standard_status import Failure, FailureReason
from trimtab.state.records import Progress, Reason, Record, distinct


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


class ChangeCalls:
    """Those of one pass."""

    def __init__(self, context: PassContext, memory: ChangeMemory, caller: Caller) -> None:
        self.context, self.obj, self.ledger = context, context.obj, context.ledger
        # When the next retry is due, in seconds since 1970.
        self.next_retry: float | None = None
        # The handlers that have failed for good, each with its message.
        self.failures: list[str] = []
        self.shared = caller.shared
        self._memory = memory
        self._caller = caller

    def prepare(
        self, handler: Handler, reason: Reason, old: Any, record: Record | None
    ) -> CallContext:
        body, essence = snapshot(self.context.body), self.ledger.essence
        return CallContext(
            self.shared,
            handler,
            self.obj,
            body,
            reason,
            old,
            essence,
            retries_of(record),
            checked=self.context.checked,
        )

    def invoke(self, call: CallContext) -> Awaitable[Any]:
        return self._caller.call(call, self.context.permit)

    def must_wait(self, record: Record | None) -> bool:
        if is_due(record, self.ledger, self.shared.clock.now()):
            return False
        self._wake_for(record)
        return True

    async def run(self, step: Step, run: Callable[[], Awaitable[Any]]) -> None:
        reason, context = step.attempt.call.reason, self.context
        can_undo = reason in (Reason.CREATE, Reason.UPDATE) and self.obj.kind.handlers.follows_edits
        if can_undo and not self.ledger.has_begun and not await context.begin_changes():
            return
        context.begin_call(is_routine=reason is Reason.RESUME)
        if diffs_logger.isEnabledFor(logging.DEBUG):
            self._log_diff(step)
        await self._book(step, await self._caller.attempt(step.attempt, run))

    async def book_filter_error(self, step: Step, error: FilterError) -> None:
        """It counts as a failed attempt, which an edit may cure."""
        await self._book(step, replace(step.attempt.failed(error), is_waiting=True))

    def settle(self, key: str, record: Record | None = None) -> None:
        """The handler has nothing more to do with this change."""
        self.ledger.put(key, record)
        self._memory.note_resumed(key)

    async def _book(self, step: Step, outcome: Outcome) -> None:
        context, verdict = self.context, outcome.verdict
        await context.join_early_write()
        context.add_outcome(outcome, functools.partial(self._fail_late, step))
        context.note_progress()
        if verdict.progress is Progress.DONE:
            self.settle(step.key, step.done)
            if step.attempt.call.reason is not Reason.RESUME:
                self.ledger.note_success(step.pending.parent or step.key, self.shared.clock.now())
            return
        if outcome.is_waiting or verdict.progress is Progress.FAILED:
            for edit in outcome.edits:
                context.checkpoint.excuse(edit)
        if verdict.progress is Progress.FAILED:
            self._fail(step, verdict.message)
            return
        record = replace(
            _tried(step, Progress.RETRYING, verdict.message),
            retry_at=round(self.shared.clock.now() + max(verdict.delay, SHORTEST_RETRY), 3),
            seen=(self.ledger.fingerprint,) if outcome.is_waiting else (),
            is_pending=verdict.is_pending,
        )
        self.ledger.put(step.key, record)
        self._wake_for(record)

    def _fail(self, step: Step, message: str) -> None:
        self.failures.append(f"{step.key}: {message}")
        self.context.note_failure()
        if self.shared.settings.execution.rerun_failed:
            failed = _tried(step, Progress.FAILED, message)
            self.ledger.put(step.key, replace(failed, seen=(self.ledger.fingerprint,)))
            return
        self.settle(step.key, step.done)
        if self.obj.status is not None:
            failure = Failure(FailureReason.FAILED, step.key, message)
            self.obj.status.note_unrecorded(self.context.generation, failure)

    def _fail_late(self, step: Step, reason: str) -> None:
        """The server refused what a handler wrote, so it has failed, and so have its parents.

        But it has done its work, which has to be undone if the edit is taken back.
        """
        begun = distinct([*step.pending.begun, *step.built])
        pending = replace(
            step.pending, begun=begun, is_refused=len(begun) > len(step.pending.begun)
        )
        self._fail(replace(step, pending=pending), reason)
        self.ledger.forget_success(step.key)
        if step.parent is not None and self.ledger.records.get(step.parent.key) == step.parent.done:
            self._fail_late(step.parent, reason)

    def _wake_for(self, record: Record | None) -> None:
        if record is not None and record.retry_at is not None:
            self.next_retry = min(self.next_retry or record.retry_at, record.retry_at)

    def _log_diff(self, step: Step) -> None:
        call = step.attempt.call
        if call.old is not None:
            diff = call.given.get("diff") or call.change.diff
            if lines := diff.describe(values=not self.obj.is_secret):
                logger = ObjectLogger(self.obj, self.obj.kind.poster, diffs_logger)
                logger.debug("%s gets: %s", step.attempt.title, "; ".join(lines))


def _tried(step: Step, progress: Progress, message: str) -> Record:
    retries = step.attempt.counted
    return replace(
        step.pending,
        progress=progress,
        attempts=retries.attempts,
        started=round(retries.started, 3),
        message=message,
    )
