"""Runs a change handler if it is due, and the sub-handlers that it declares."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from trimtab.controller.changes.calls import ChangeCalls, Step
from trimtab.controller.changes.ledger import Ledger
from trimtab.controller.changes.ordering import in_order
from trimtab.controller.changes.planning import Situation, candidates, further_call
from trimtab.errors import PermanentError
from trimtab.handlers.calling.caller import Attempt, SubhandlersPendingError
from trimtab.handlers.calling.context import CallContext
from trimtab.handlers.calling.filters import (
    FilterError,
    has_changed,
    passes_when,
    selects_change,
    selects_metadata,
)
from trimtab.handlers.declaring.decorators import current_parent
from trimtab.handlers.handler_set import HandlerGroup
from trimtab.handlers.registry import Handler, Role
from trimtab.state.records import Progress, Reason, Record, distinct
from trimtab.values.json import same

_LEFT_OUT = 60.0


async def run_group(calls: ChangeCalls, group: HandlerGroup, situation: Situation) -> None:
    """After a crash, it is called once more for each other state that the world may be in."""
    while (done := await _run_from_baseline(calls, group, situation)) is not None:
        if calls.ledger.records.get(group.key) is not done:
            return
        calls.ledger.forget_children(group.key)
        if not await calls.context.may_go_on():
            return


async def _run_from_baseline(
    calls: ChangeCalls, group: HandlerGroup, situation: Situation
) -> Record | None:
    """Returns the record for a further call, if its success leaves one to be made."""
    ledger = calls.ledger
    found = candidates(group, ledger, situation)
    if found is None:
        return None
    reason, handlers = found
    record, old = ledger.records.get(group.key), ledger.baseline(group)
    if reason is Reason.DELETE and not (record and record.reason is Reason.DELETE):
        # A deletion cuts short the wait for a retry.
        record = None
        ledger.forget_children(group.key)
        diffs = calls.shared.settings.diffs
        if diffs.deletion_from_handled and Role.FIELD not in group.roles:
            old = ledger.last_handled
    can_undo = group.follows_edits and reason is not Reason.DELETE
    begun: tuple[Any, ...] = ()
    further = done = None
    if record and record.begun and can_undo:
        record = _without_doubtful_steps(ledger, group.key, record)
        begun = record.begun
        # After a refused result, the next edit makes one call: the usual one, or else the undoing.
        further, done = (_further(it, old, ledger.essence) for it in (begun, record.cut_short))
    pending = Record(old, reason=reason, begun=begun)
    for handler in handlers:
        call = calls.prepare(handler, reason, old, record)
        is_deletion = handler.role is Role.DELETE
        step = Step(
            group.key,
            Attempt(call, str(handler), handler.result_at),
            pending,
            Record(ledger.essence, Progress.DONE, reason) if is_deletion else done,
            built=(ledger.essence,) if can_undo else (),
        )
        if await _run_if_selected(calls, step, record, keeps_baselines=group.follows_edits):
            return done
    calls.settle(group.key, further)
    return further


def _further(begun: tuple[Any, ...], old: Any, new: Any) -> Record | None:
    call = further_call(begun, old, new)
    return Record(call[0], begun=call[1]) if call else None


def _without_doubtful_steps(ledger: Ledger, key: str, record: Record) -> Record:
    """After a crash on the way back to the handler's baseline, its steps may be anywhere.

    So they begin again from there, and what they had reached counts as begun.
    """
    old = record.baseline
    others = [it for it in record.begun if not same(it, old)]
    if len(others) == len(record.begun) or same(old, ledger.essence):
        return record
    steps = (ledger.records[it] for it in ledger.families([key]) - {key})
    reached = {id(it.baseline): it.baseline for it in steps if not same(it.baseline, old)}
    ledger.forget_children(key)
    record = replace(record, begun=distinct([*reached.values(), *others]))
    ledger.put(key, record)
    return record


async def _run_if_selected(
    calls: ChangeCalls, step: Step, record: Record | None, *, keeps_baselines: bool
) -> bool:
    """False if its filters skip the change."""
    call = step.attempt.call
    if call.needs_list_keys:
        await calls.obj.kind.load_list_keys()
    try:
        if not (
            selects_change(call, calls.context.body) or _has_outdated_steps(calls, step, record)
        ):
            return False
    except FilterError as error:
        if not calls.must_wait(record):
            await calls.book_filter_error(step, error)
        return True
    if not calls.must_wait(record):
        await calls.run(step, _Parent(calls, step, keeps_baselines).run)
    return True


def _has_outdated_steps(calls: ChangeCalls, step: Step, record: Record | None) -> bool:
    """An edit that was undone is no change to a parent, but is to a step that acted on it."""
    call = step.attempt.call
    if record is None or record.progress is Progress.WAITING or call.reason is not Reason.UPDATE:
        return False
    records = calls.ledger.records
    steps = (records[key] for key in calls.ledger.families([step.key]) - {step.key})
    # Thousands of steps may share one baseline.
    baselines = {id(it.baseline): it.baseline for it in steps if it.progress is Progress.DONE}
    return (
        any(
            has_changed(calls.prepare(call.handler, call.reason, it, None))
            for it in baselines.values()
        )
        and not has_changed(call)
        and selects_metadata(call, calls.context.body)
        and passes_when(call)
    )


class _Parent:
    """A running change handler, which may declare sub-handlers."""

    def __init__(self, calls: ChangeCalls, step: Step, keeps_baselines: bool) -> None:
        self.handler = step.attempt.call.handler
        self.declared: list[Handler] = []
        self._calls = calls
        self._step = step
        self._keeps_baselines = keeps_baselines

    async def run(self) -> Any:
        token = current_parent.set(self)
        try:
            result = await self._calls.invoke(self._step.attempt.call)
        finally:
            current_parent.reset(token)
        if self.declared:
            await self.run_subhandlers(self.declared)
        return result

    async def run_subhandlers(
        self, handlers: list[Handler], lifecycle: Callable[..., Any] | None = None
    ) -> None:
        calls, records = self._calls, self._calls.ledger.records
        keys: dict[str, Handler] = {}
        for handler in handlers:
            key = self._step.key + handler.id.removeprefix(self.handler.id)
            if keys.setdefault(key, handler).callee.function != handler.callee.function:
                raise PermanentError(
                    f"two sub-handlers have the id {handler.id!r}; give each its own id="
                )
        lifecycle = lifecycle or calls.shared.settings.execution.lifecycle
        reason, left = self._step.attempt.call.reason, set(keys)
        for key in in_order(keys, lifecycle, calls, reason) if lifecycle else keys:
            left.discard(key)
            if not await calls.context.may_go_on():
                raise SubhandlersPendingError("its sub-handlers were interrupted", delay=0)
            await self._run_subhandler(key, keys[key])
        if left:
            raise SubhandlersPendingError("the lifecycle has left some out", delay=_LEFT_OUT)
        unfinished = {key: records[key] for key in keys if key in records}
        if retries := {key: it.retry_at for key, it in unfinished.items() if it.retry_at}:
            delay = max(0.0, min(retries.values()) - calls.shared.clock.now())
            raise SubhandlersPendingError(f"waiting for {', '.join(retries)}", delay=delay)
        for key, record in unfinished.items():
            if record.progress is Progress.FAILED:
                raise PermanentError(f"its sub-handler {key!r} failed: {record.message}")

    async def _run_subhandler(self, key: str, handler: Handler) -> None:
        calls, ledger, parent = self._calls, self._calls.ledger, self._step
        reason, record = parent.attempt.call.reason, ledger.records.get(key)
        old = record.baseline if record and self._keeps_baselines else parent.attempt.call.old
        call = calls.prepare(handler, reason, old, record)
        if record is not None and record.progress is Progress.DONE:
            if not self._is_outdated(call, record):
                return
            ledger.forget_children(key)
            record = None
        pending = Record(old, reason=reason, parent=parent.key)
        done = replace(
            pending, baseline=ledger.essence, progress=Progress.DONE, seen=(ledger.fingerprint,)
        )
        step = Step(key, Attempt(call, str(handler), handler.result_at), pending, done, parent)
        if not await _run_if_selected(calls, step, record, keeps_baselines=self._keeps_baselines):
            calls.settle(key, done)

    def _is_outdated(self, call: CallContext, record: Record) -> bool:
        """A finished step runs again if the object was edited before its parent finished."""
        if call.reason not in (Reason.CREATE, Reason.UPDATE):
            return False
        return (
            has_changed(call)
            if self._keeps_baselines
            else self._calls.ledger.is_edited_since(record)
        )
