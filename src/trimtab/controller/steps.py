"""Decides what a pass does next. Everything here is pure: data and a time in, a step out.

The change handlers take turns first. The pass then ends in one of three ways: it runs the
reconcilers, it lets a deleted object go, or it just ends. `passes.py` carries the steps out.
"""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from trimtab.controller.changes.ledger import Ledger
from trimtab.controller.changes.progress import blocks_deletion, further_call, is_due
from trimtab.handlers.handler_set import HandlerGroup
from trimtab.handlers.registry import Handler, Role
from trimtab.state.records import Progress, Reason, Record, distinct
from trimtab.values.json import same


class Snapshot(msgspec.Struct, frozen=True):
    """What a pass knows of its object before the first call. It holds for the whole pass."""

    groups: Sequence[HandlerGroup]
    is_deleting: bool = False
    # A creation handler has yet to finish, so update handlers wait.
    is_creating: bool = False
    # The keys of the resume handlers that have yet to succeed in this process.
    resuming: Collection[str] = ()
    # The keys of the unfinished handlers whose filters have stopped selecting the object.
    parked: Collection[str] = ()
    # The keys of the handlers whose model rejects the object.
    rejected: Collection[str] = ()
    has_reconcilers: bool = False
    # A lifecycle function of the user's picks the order of the handlers.
    has_lifecycle: bool = False
    # As `settings.diffs.deletion_from_handled`.
    deletion_from_handled: bool = False


class Agenda(msgspec.Struct, frozen=True):
    """The change handlers that have yet to have their turn in a pass."""

    # It is the first one's turn.
    queued: tuple[HandlerGroup, ...] = ()
    # These are due, and are queued once the lifecycle function picks them.
    unpicked: tuple[HandlerGroup, ...] = ()
    # False once it is certain that some handler gets no turn in this pass.
    is_whole: bool = True
    # A handler's patch has changed the essence, and the handlers after it are to see that.
    is_outdated: bool = False

    @property
    def left(self) -> tuple[HandlerGroup, ...]:
        return self.queued + self.unpicked

    def after_turn(self, *, is_outdated: bool) -> "Agenda":
        return Agenda(self.queued[1:], self.unpicked, self.is_whole, is_outdated)

    def after_picking(self, keys: Sequence[str]) -> "Agenda":
        """A lifecycle function that picks none leaves the others for a later pass."""
        by_key = {group.key: group for group in self.unpicked}
        picked = tuple(by_key.pop(key) for key in keys)
        return replace(self, queued=picked, unpicked=(*by_key.values(),)) if keys else CUT_SHORT


# What is left of an agenda when no further handler may start. Their records stay in the ledger.
CUT_SHORT = Agenda(is_whole=False)


class CallHandler(msgspec.Struct, frozen=True):
    """Ask the filters of `handlers` about the change, and call the first one that they select."""

    group: HandlerGroup
    handlers: list[Handler]
    reason: Reason
    old: Any
    # Its progress so far, or None if it starts afresh.
    record: Record | None
    # If it is not due, its filters are still asked, since they may skip the change by now.
    is_due: bool
    # What its sub-handlers have recorded no longer counts.
    restarts_subhandlers: bool = False
    # The states in which calls that were cut short may have left the outside world.
    begun: tuple[Any, ...] = ()
    # The record for one more call that undoes one of those: after a success, and after a skip.
    after_success: Record | None = None
    after_skip: Record | None = None


class CallItems(msgspec.Struct, frozen=True):
    """Call an `on.item` handler for each item that needs it."""

    group: HandlerGroup


class Skip(msgspec.Struct, frozen=True):
    """The handler has nothing to do in this pass. It may be waiting to retry."""

    group: HandlerGroup
    retry_at: float | None = None


class AskLifecycle(msgspec.Struct, frozen=True):
    """Have the lifecycle function pick among these handlers, which are given by their keys."""

    handlers: dict[str, Handler]
    reason: Reason


class Reconcile(msgspec.Struct, frozen=True):
    """Run the reconcilers that are due."""


class Release(msgspec.Struct, frozen=True):
    """Delete the children that no owner reference takes along, and then drop the finalizer."""


class End(msgspec.Struct, frozen=True):
    """Only write what the handlers have done."""

    wants_another_pass: bool = False


HandlerStep = CallHandler | CallItems | Skip | AskLifecycle
LastStep = Reconcile | Release | End


def first_agenda(snapshot: Snapshot, ledger: Ledger, now: float) -> Agenda:
    """The handlers in the order of their declaration, less those that a lifecycle is to order."""
    if not (ledger.records or snapshot.resuming or snapshot.is_deleting):
        return Agenda()
    groups = tuple(
        it
        for it in snapshot.groups
        if it.key not in snapshot.parked and it.key not in snapshot.rejected
    )
    is_whole = not snapshot.rejected
    if not snapshot.has_lifecycle:
        return Agenda(groups, is_whole=is_whole)
    idle, waiting, due = [], [], []
    for group in groups:
        found = _candidates(group, snapshot, ledger)
        if found is None or not found[1]:
            idle.append(group)
        elif is_due(ledger.records.get(group.key), ledger, now):
            due.append(group)
        else:
            waiting.append(group)
    return Agenda((*idle, *waiting), tuple(due), is_whole)


def next_step(
    snapshot: Snapshot, agenda: Agenda, ledger: Ledger, now: float
) -> HandlerStep | LastStep:
    """What to do now. `now` is in seconds since 1970."""
    if agenda.is_outdated and any(_is_behind_and_due(it, ledger, now) for it in agenda.left):
        return End(wants_another_pass=True)
    if agenda.queued:
        group = agenda.queued[0]
        if Role.ITEM in group.roles:
            return _turn_of_items(group, snapshot, ledger, now)
        return _turn_of_handler(group, snapshot, ledger, now)
    if agenda.unpicked:
        return _question_for_lifecycle(agenda.unpicked, snapshot, ledger)
    if not agenda.is_whole:
        return End()
    if not snapshot.is_deleting:
        return Reconcile() if snapshot.has_reconcilers else End()
    # Deletion handlers may need the children, so those go only once the handlers have finished.
    return End() if any(blocks_deletion(it, ledger) for it in snapshot.groups) else Release()


def _is_behind_and_due(group: HandlerGroup, ledger: Ledger, now: float) -> bool:
    return group.key in ledger.records and is_due(ledger.records[group.key], ledger, now)


def _question_for_lifecycle(
    groups: Sequence[HandlerGroup], snapshot: Snapshot, ledger: Ledger
) -> AskLifecycle:
    found = {it.key: each for it in groups if (each := _candidates(it, snapshot, ledger))}
    first_reason, _ = next(iter(found.values()))
    return AskLifecycle({key: handlers[0] for key, (_, handlers) in found.items()}, first_reason)


def _turn_of_items(
    group: HandlerGroup, snapshot: Snapshot, ledger: Ledger, now: float
) -> CallItems | Skip:
    record = ledger.records.get(group.key)
    if snapshot.is_deleting or not (record or ledger.children(group.key)):
        return Skip(group)
    if record is not None and not is_due(record, ledger, now):
        return Skip(group, record.retry_at)
    return CallItems(group)


def _turn_of_handler(
    group: HandlerGroup, snapshot: Snapshot, ledger: Ledger, now: float
) -> CallHandler | Skip:
    if (found := _candidates(group, snapshot, ledger)) is None:
        return Skip(group)
    reason, handlers = found
    record, old = ledger.records.get(group.key), ledger.baseline(group)
    if reason is Reason.DELETE and not (record and record.reason is Reason.DELETE):
        # A deletion cuts short the wait for a retry of anything else.
        if snapshot.deletion_from_handled and Role.FIELD not in group.roles:
            old = ledger.last_handled
        return CallHandler(group, handlers, reason, old, None, True, restarts_subhandlers=True)
    step = CallHandler(group, handlers, reason, old, record, is_due(record, ledger, now))
    if record and record.begun and group.follows_edits and reason is not Reason.DELETE:
        return _with_undoing(step, record, ledger)
    return step


def _candidates(
    group: HandlerGroup, snapshot: Snapshot, ledger: Ledger
) -> tuple[Reason, list[Handler]] | None:
    """Why the handler might run, and which of its declarations could.

    With no declaration, the change is skipped. With None, the handler's baseline stays as it is.
    """
    record = ledger.records.get(group.key)
    roles = {Role.RESUME} if group.key in snapshot.resuming else set()
    if snapshot.is_deleting:
        if record and record.reason is Reason.DELETE and record.progress is Progress.DONE:
            return None
        handlers = [
            it
            for it in group.handlers
            if it.role in (Role.DELETE, Role.FIELD) or (it.role in roles and it.deleted)
        ]
        return (Reason.DELETE, handlers) if handlers else None
    if record is None and not roles:
        return None
    if record is not None and record.baseline is None:
        reason, roles = Reason.CREATE, {Role.CREATE, Role.FIELD}
    elif snapshot.is_creating and Reason.CREATE not in group.reasons:
        return None
    else:
        is_changed = not same(ledger.baseline(group), ledger.essence)
        reason = Reason.UPDATE if is_changed or not roles else Reason.RESUME
        roles |= {Role.UPDATE, Role.FIELD}
    return reason, [it for it in group.handlers if it.role in roles]


def _with_undoing(step: CallHandler, record: Record, ledger: Ledger) -> CallHandler:
    """After a crash, the handler is called once more for each state that the world may be in."""
    if (restarted := _restarted(step.group.key, record, ledger)) is not None:
        record = restarted

    def further(begun: tuple[Any, ...]) -> Record | None:
        call = further_call(begun, step.old, ledger.essence)
        return Record(call[0], begun=call[1]) if call else None

    return replace(
        step,
        record=record,
        restarts_subhandlers=restarted is not None,
        begun=record.begun,
        # If the server refused an earlier result, the next edit makes only one call: the usual
        # one or, if the filters skip that, the one that undoes the refused call.
        after_success=further(record.cut_short),
        after_skip=further(record.begun),
    )


def _restarted(key: str, record: Record, ledger: Ledger) -> Record | None:
    """The handler's record if its sub-handlers must begin again, and otherwise None.

    After a crash on the way back to the handler's baseline, each sub-handler may be anywhere. So
    they all begin again from that baseline, and the essences that they had reached count as begun.
    """
    old = record.baseline
    others = [it for it in record.begun if not same(it, old)]
    if len(others) == len(record.begun) or same(old, ledger.essence):
        return None
    subhandlers = (ledger.records[it] for it in ledger.families([key]) - {key})
    reached = {id(it.baseline): it.baseline for it in subhandlers if not same(it.baseline, old)}
    return replace(record, begun=distinct([*reached.values(), *others]))
