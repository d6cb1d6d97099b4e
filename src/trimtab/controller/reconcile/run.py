"""One run of one reconciler: its call, and then the pruning of the children that it left out."""

import logging
from collections.abc import Collection
from typing import Any

from trimtab.controller.pass_context import PassContext
from trimtab.controller.reconcile.children.argument import BlockingChildren, Children
from trimtab.controller.reconcile.children.ensuring import Ensurer
from trimtab.controller.reconcile.children.family import Family
from trimtab.controller.reconcile.reconciler_state import ReconcilerState, RunResult
from trimtab.errors import ChildError, PermanentError
from trimtab.handlers.arguments.reporter import Reporter
from trimtab.handlers.calling import filters
from trimtab.handlers.calling.caller import Attempt, Caller, Outcome, checked_result
from trimtab.handlers.calling.context import CallContext, snapshot


class ReconcilerRun:
    def __init__(
        self,
        context: PassContext,
        state: ReconcilerState,
        family: Family,
        siblings: Collection[str],
        caller: Caller,
    ) -> None:
        """`siblings` are the keys of all reconcilers that select the object."""
        self._context, self._obj, self._state, self._caller = context, context.obj, state, caller
        self._ensurer = Ensurer(family, state, siblings, context.body, caller.shared.clock)
        self._is_held = False
        # The sort of error that it raised. The error itself would refer back to this run.
        self._error: type[Exception] | None = None
        self._is_unpruned = False

    async def make(self) -> bool:
        """Returns whether its work is done, which it is not if it was stopped before pruning."""
        context, state, handler = self._context, self._state, self._state.handler
        shared, keeper = self._caller.shared, self._obj.status
        children = Children(self._ensurer, context.permit)
        given = {
            "children": children
            if handler.callee.is_async
            else BlockingChildren(children, shared.loop),
            "report": Reporter(self._on_report),
        }
        body = snapshot(context.body)
        call = CallContext(
            shared,
            handler,
            self._obj,
            body,
            retries=state.retries,
            given=given,
            checked=context.checked,
        )
        attempt = Attempt(
            call, str(handler), handler.result_at, logging.DEBUG, state.next_backoff()
        )
        reports = keeper.messages if keeper else 0
        context.begin_call(is_routine=state.is_routine)
        state.call_began()
        try:
            outcome = await self._caller.attempt(attempt, lambda: self._invoke(call))
        finally:
            state.call_ended()
            self._ensurer.end()
        await context.join_early_write()
        self._book(attempt, outcome)
        self._tidy_message(has_reported=keeper is not None and keeper.messages != reports)
        return not (self._is_unpruned and context.has_worked)

    async def _invoke(self, call: CallContext) -> Any:
        context, ensurer = self._context, self._ensurer
        try:
            if not filters.selects_object(call, context.body):
                return None
            await ensurer.check_watches()
            result = await self._caller.call(call, context.permit)
            ensurer.end()
            if ensurer.unfinished:
                raise PermanentError("it returned before a children.ensure() had ended. Await each")
            # A result that can't be stored must fail the run before anything is pruned.
            result = checked_result(result, call.handler.result_at)
            self._is_unpruned = context.is_interrupted
            if not (self._is_unpruned or self._is_held or ensurer.has_failed or ensurer.leaving):
                await ensurer.prune()
        except Exception as error:
            self._error = type(error)
            raise
        return result

    def _on_report(self, message: str | None, version: str | None, ready: bool | None) -> None:
        """A reconciler's `ready=False` holds only until its next run."""
        self._is_held = self._is_held if ready is None else not ready
        if self._is_held:
            self._state.hold()
            if self._obj.status is not None:
                self._obj.status.hold_until_next_pass()
        self._obj.report(message, version, None)

    def _book(self, attempt: Attempt, outcome: Outcome) -> None:
        ensurer, error = self._ensurer, self._error
        self._context.add_outcome(outcome, self._state.refused)
        is_in_the_way = issubclass(error, ChildError) if error else ensurer.has_failed
        result = RunResult(
            outcome.verdict,
            attempt.retries_after(outcome.verdict),
            ensurer.seen,
            is_whole=error is None and not ensurer.has_failed,
            has_written=ensurer.has_written,
            has_patched=any(it.reaches_beyond_status for it in outcome.edits),
            is_waiting=self._is_held or ensurer.leaving is not None,
            looks_again_in=attempt.backoff if is_in_the_way or ensurer.leaving else None,
        )
        self._state.book(result)

    def _tidy_message(self, *, has_reported: bool) -> None:
        """Clear the message that the reconciler reported while it waited, once the wait is over."""
        state, keeper = self._state, self._obj.status
        if keeper is None:
            return
        is_over = not (has_reported or state.is_waiting or state.failure)
        if self._ensurer.leaving and not has_reported:
            keeper.report(self._ensurer.leaving, None, None)
        elif is_over and state.message == keeper.message:
            keeper.clear_message()
        state.remember_message(keeper.message)
