"""The reconcilers' step of a pass: each one that is due runs, and its children are pruned."""

import logging
import random
from typing import Any, Final

from msgspec.structs import replace

from trimtab.core import pacing
from trimtab.core.digests import digest
from trimtab.core.errors import ChildError, PermanentError
from trimtab.core.essence import Scope
from trimtab.core.retries import SHORTEST_RETRY, trouble_of
from trimtab.core.state import Progress
from trimtab.core.status import Setback, Trouble
from trimtab.engine import filters
from trimtab.engine.arguments import Call, snapshot
from trimtab.engine.calls import Attempt, Outcome, checked_result, invoke_call
from trimtab.engine.children import cleanup
from trimtab.engine.children.argument import BlockingChildren, Children
from trimtab.engine.children.ensuring import Ensurer
from trimtab.engine.children.reconciler_state import HARDLY, PERHAPS, SURELY, ReconcilerState
from trimtab.engine.cycle import Cycle
from trimtab.engine.roster import Slot
from trimtab.engine.status.reports import Reporter
from trimtab.engine.tracked import Tracked
from trimtab.registry.handlers import Handler
from trimtab.runtime.queue import Priority

_OUTSIDE_STATUS: Final = Scope()
_WORTH_A_WARNING: Final = 1.0


async def reconcile(cycle: Cycle) -> None:
    tracked = cycle.tracked
    unfinished = _unfinished_work(tracked)
    states = tracked.reconciling = tracked.reconciling or {}
    for slot in tracked.kind.roster.reconcilers:
        state = states.get(slot.key)
        handler = _selected(cycle, slot)
        if state is not None and state.handler is not handler:
            states.pop(slot.key).stop()
            state = None
        if handler is not None:
            states[slot.key] = state or ReconcilerState(tracked, slot.key, handler)
    if tracked.status_keeper is not None:
        tracked.status_keeper.review_selection(tracked.kind.roster.reconcilers, states, unfinished)
    for slot in tracked.kind.roster.reconcilers:
        if cycle.is_interrupted:
            return
        if slot.key in states and _is_due(cycle, states[slot.key]):
            await _Run(cycle, states[slot.key]).make()
    cycle.is_before_reconcilers = False
    if tracked.kind.roster.owns_children:
        is_settled = not cycle.rejected and not any(it.trouble for it in states.values())
        await cleanup.review(tracked, is_settled=is_settled and bool(states))


def _unfinished_work(tracked: Tracked) -> dict[str, Trouble]:
    """Why each reconciler that has failed, or has said that the object is not ready, has."""
    keeper = tracked.status_keeper
    if keeper is None or not tracked.kind.roster.may_abandon_work:
        return {}
    if tracked.reconciling is None:
        return {keeper.inherited.handler: keeper.inherited} if keeper.inherited else {}
    return {
        key: it.trouble or Trouble(Setback.RETRYING, key, it.message or "")
        for key, it in tracked.reconciling.items()
        if it.trouble or it.is_waiting
    }


def _selected(cycle: Cycle, slot: Slot) -> Handler | None:
    for handler in (it for it in slot.handlers if it.model not in cycle.rejected):
        call = Call(handler, cycle.tracked, snapshot(cycle.body))
        try:
            if filters.selects_object(call, cycle.body):
                return handler
        except filters.FilterError:
            return handler  # Its run meets the same error, and backs off.
    return None


def _is_due(cycle: Cycle, state: ReconcilerState) -> bool:
    tracked = cycle.tracked
    fingerprint = digest(_OUTSIDE_STATUS.essence(cycle.body), tracked.header.uid)
    is_edited, blame = fingerprint != state.fingerprint, state.take_news()
    if state.is_prompted or (is_edited and fingerprint != state.postponed):
        blame = max(blame or 0, state.blame)
    state.is_prompted, now = False, tracked.kind.services.loop.time()
    if blame is not None:
        state.brake.woken(now, blame)
    left = state.brake.ended + state.brake.delay - now
    if not state.is_due and (blame is None or left > 0):
        cycle.has_unreconciled = cycle.has_unreconciled or is_edited
        if blame is not None:
            _postpone(state, fingerprint, left)
        return False
    if is_edited and state.blame < SURELY:
        state.attempts = state.failures = 0
    state.is_routine = not is_edited or state.fingerprint is None
    state.fingerprint, state.postponed, state.is_due = fingerprint, None, False
    return True


def _postpone(state: ReconcilerState, fingerprint: str, delay: float) -> None:
    state.postponed = fingerprint
    state.run_in(delay, Priority.FRESH)
    if state.brake.delay >= _WORTH_A_WARNING and state.tracked.kind.is_first((state.key, "loop")):
        fight = state.repairs and state.repairs.fight(state.tracked.kind.services.loop.time())
        text = f"{state.handler} keeps waking itself, so it is slowed down. " + (
            fight
            or "Look for a value that it writes anew each time, or for another controller that "
            "undoes what it writes."
        )
        state.tracked.logger.warning("%s", text)
        state.tracked.post_warning("ReconcileLoop", text)


class _Run:
    def __init__(self, cycle: Cycle, state: ReconcilerState) -> None:
        self._cycle, self._state, self._tracked = cycle, state, cycle.tracked
        self._owned = cleanup.owned_by(state.handler, cycle.tracked)
        self._ensurer = Ensurer(state, cycle.body, self._owned)
        self._is_held = False
        self._error: type[Exception] | None = None
        handler = state.handler
        self._call = Call(handler, cycle.tracked, snapshot(cycle.body))
        first = pacing.FIRST_BACKOFF if handler.policy.backoff is None else handler.policy.backoff
        self._backoff = pacing.backoff(
            state.failures + 1, max(first, SHORTEST_RETRY), random.random()
        )

    async def make(self) -> None:
        cycle, state, call = self._cycle, self._state, self._call
        handler, services, keeper = (
            state.handler,
            self._tracked.kind.services,
            self._tracked.status_keeper,
        )
        children: Any = Children(self._ensurer, cycle.turn)
        call.attempts, call.started = state.attempts, state.started if state.attempts else 0.0
        call.given = {
            "children": children
            if handler.callee.is_async
            else BlockingChildren(children, services.loop),
            "report": Reporter(self._tracked, self._heard),
        }
        attempt = Attempt(call, str(handler), handler.result_at, logging.DEBUG, self._backoff)
        reports = keeper.messages if keeper else 0
        cycle.begin_step(is_routine=state.is_routine)
        state.is_running = True
        state.run_in(None)
        try:
            outcome = await attempt.make(self._invoke)
        finally:
            state.is_running, self._ensurer.is_over = False, True
            # They lead back to this run, which would then wait for the garbage collector.
            call.given = {}
        await cycle.join_early_write()
        self._book(outcome)
        if keeper is not None:
            self._tidy_message(has_reported=keeper.messages != reports)

    async def _invoke(self) -> Any:
        cycle, ensurer, handler = self._cycle, self._ensurer, self._state.handler
        related = self._tracked.kind.services.related
        try:
            if not filters.selects_object(self._call, cycle.body):
                return None
            await related.check(self._owned, handler, related.marks.namespaces(cycle.body))
            result = await invoke_call(self._call, cycle.turn)
            ensurer.is_over = True
            if ensurer.unfinished:
                raise PermanentError("it returned before a children.ensure() had ended. Await each")
            # One that can't land fails the run, before anything is pruned.
            result = checked_result(result, handler.result_at)
            if cycle.is_interrupted:
                # What it would have pruned is still there, so this generation is not done.
                cycle.has_unreconciled = cycle.has_unreconciled or cycle.has_worked
            elif not (self._is_held or ensurer.has_failed or ensurer.leaving):
                await ensurer.prune()
        except Exception as error:
            self._error = type(error)
            raise
        return result

    def _heard(self, ready: bool | None) -> None:
        """A reconciler's `ready=False` holds only until its next run."""
        self._is_held = self._is_held if ready is None else not ready
        keeper = self._tracked.status_keeper
        if self._is_held:
            self._state.is_waiting = True
            if keeper is not None and keeper.work is not None:
                keeper.work = replace(keeper.work, is_held=True)

    def _book(self, outcome: Outcome) -> None:
        state, ensurer, verdict = self._state, self._ensurer, outcome.verdict
        self._cycle.has_errors = self._cycle.has_errors or outcome.is_error
        for edit in outcome.edits:
            if verdict.progress is Progress.DONE:
                edit.on_refusal = self._refused
            self._cycle.add(edit)
        is_whole = self._error is None and not ensurer.has_failed
        state.seen = ensurer.seen if is_whole else state.seen | ensurer.seen
        state.has_written = ensurer.has_written
        is_editing = any(it.reaches_beyond_status for it in outcome.edits)
        has_client = "client" in state.handler.callee.arguments
        state.blame = (
            SURELY
            if is_editing
            else PERHAPS
            if has_client or (ensurer.has_written and state.handler.watches)
            else HARDLY
        )
        state.brake.ended = self._tracked.kind.services.loop.time()
        state.is_waiting = self._is_held or ensurer.leaving is not None
        state.trouble = trouble_of(state.key, verdict)
        is_retrying = verdict.progress is Progress.RETRYING
        state.attempts, state.started = (state.attempts + 1) * is_retrying, self._call.started
        state.failures = 0 if is_whole else state.failures + 1
        interval = state.handler.timing.interval
        if is_retrying:
            state.run_in(max(verdict.delay, SHORTEST_RETRY), Priority.FRESH)
        elif (
            (self._error is not None and issubclass(self._error, ChildError))
            or ensurer.leaving
            or (ensurer.has_failed and not self._error)
        ):
            # What is in the way is not watched, so only a look shows that it has gone.
            state.run_in(min(self._backoff, interval or self._backoff))
            state.failures += is_whole
        else:
            state.run_in(interval)

    def _refused(self, reason: str) -> None:
        self._state.trouble = Trouble(Setback.FAILED, self._state.key, reason)

    def _tidy_message(self, *, has_reported: bool) -> None:
        """What it said of a wait must not outlast the wait."""
        state, keeper = self._state, self._tracked.status_keeper
        assert keeper is not None
        if self._ensurer.leaving and not has_reported:
            keeper.report(self._ensurer.leaving, None, None)
        elif (
            not (has_reported or state.is_waiting or state.trouble)
            and state.message == keeper.message
        ):
            keeper.message = None
        state.message = keeper.message if state.is_waiting or state.trouble else None
