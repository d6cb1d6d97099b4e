"""Decides what each change handler should do now. These functions are pure."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from trimtab.controller.changes.ledger import Ledger
from trimtab.handlers.handler_set import HandlerGroup
from trimtab.handlers.registry import Handler, Role
from trimtab.handlers.retries import NO_RETRIES, Retries
from trimtab.state.records import Progress, Reason, Record, distinct
from trimtab.values.json import same


class Situation(msgspec.Struct, frozen=True):
    deleting: bool
    creating: bool
    # The keys of the resume handlers that have yet to succeed in this process.
    resuming: Collection[str]


def candidates(
    group: HandlerGroup, ledger: Ledger, situation: Situation
) -> tuple[Reason, list[Handler]] | None:
    """Why the slot might run, and which of its declarations could. None leaves it as it is."""
    record = ledger.records.get(group.key)
    roles = {Role.RESUME} if group.key in situation.resuming else set()
    if situation.deleting:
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
    elif situation.creating and Reason.CREATE not in group.reasons:
        # Updates wait for the creation, and keep their baselines meanwhile.
        return None
    else:
        is_changed = not same(ledger.baseline(group), ledger.essence)
        reason = Reason.UPDATE if is_changed or not roles else Reason.RESUME
        roles |= {Role.UPDATE, Role.FIELD}
    return reason, [it for it in group.handlers if it.role in roles]


def further_call(begun: tuple[Any, ...], old: Any, new: Any) -> tuple[Any, tuple[Any, ...]] | None:
    """After a call from `old` to `new`: the next `old`, and what then still counts as begun.

    A handler that goes by the diff has not put right what a call that was cut short left behind,
    unless that call was to `old` or `new` too. None if there is no such call.
    """
    others = [it for it in begun if not (it is None or same(it, old) or same(it, new))]
    return (others[0], distinct([*others[1:], new])) if others else None


def is_due(record: Record | None, ledger: Ledger, now: float) -> bool:
    if record is None or record.progress is Progress.WAITING or ledger.is_edited_since(record):
        return True
    return record.progress is Progress.RETRYING and (record.retry_at or 0) <= now


def retries_of(record: Record | None) -> Retries:
    """A run after a permanent failure counts afresh."""
    if record is None or record.progress is not Progress.RETRYING:
        return NO_RETRIES
    return Retries(record.attempts, record.started or 0.0)


def upcoming(groups: Iterable[HandlerGroup], ledger: Ledger) -> set[str]:
    """The handlers that may run in this pass, and would have something to undo after a crash."""
    behind = {
        record.parent or key
        for key, record in ledger.records.items()
        if record.progress is not Progress.DONE
        and (record.progress is not Progress.FAILED or ledger.is_edited_since(record))
    }
    return {it.key for it in groups if it.follows_edits} & behind


def unfinished_records(
    groups: Iterable[HandlerGroup], ledger: Ledger, *, deleting: bool
) -> dict[str, Record]:
    """During a deletion, only those of the deletion handlers count."""
    records = {k: it for k, it in ledger.live_records().items() if it.progress is not Progress.DONE}
    if not deleting:
        return records
    keys = ledger.families(group.key for group in groups if Role.DELETE in group.roles)
    return {key: it for key, it in records.items() if key in keys and it.reason is Reason.DELETE}


def blocks_deletion(group: HandlerGroup, ledger: Ledger) -> bool:
    """A field handler gets its chance during a deletion, but never holds the object."""
    record = ledger.records.get(group.key)
    return (
        Role.DELETE in group.roles
        and record is not None
        and record.reason is Reason.DELETE
        and record.progress is not Progress.DONE
    )
