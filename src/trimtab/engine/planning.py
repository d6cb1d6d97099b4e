"""Decides what each change handler should do now. Pure, apart from the users' own filters."""

from collections.abc import Collection
from typing import Any

import msgspec

from trimtab.core.state import Progress, Reason, Record, distinct
from trimtab.core.values import same
from trimtab.engine.ledger import Ledger
from trimtab.engine.roster import Slot
from trimtab.registry.handlers import Handler, Role


class Situation(msgspec.Struct, frozen=True):
    deleting: bool
    creating: bool
    # The keys of the resume handlers that have yet to succeed in this process.
    resuming: Collection[str]


def candidates(
    slot: Slot, ledger: Ledger, situation: Situation
) -> tuple[Reason, list[Handler]] | None:
    """Why the slot might run, and which of its declarations could. None leaves it as it is."""
    record = ledger.records.get(slot.key)
    roles = {Role.RESUME} if slot.key in situation.resuming else set()
    if situation.deleting:
        if record and record.reason is Reason.DELETE and record.progress is Progress.DONE:
            return None
        handlers = [
            it
            for it in slot.handlers
            if it.role in (Role.DELETE, Role.FIELD) or (it.role in roles and it.deleted)
        ]
        return (Reason.DELETE, handlers) if handlers else None
    if record is None and not roles:
        return None
    if record is not None and record.baseline is None:
        reason, roles = Reason.CREATE, {Role.CREATE, Role.FIELD}
    elif situation.creating and Reason.CREATE not in slot.reasons:
        # Updates wait for the creation, and keep their baselines meanwhile.
        return None
    else:
        is_changed = not same(ledger.baseline(slot), ledger.essence)
        reason = Reason.UPDATE if is_changed or not roles else Reason.RESUME
        roles |= {Role.UPDATE, Role.FIELD}
    return reason, [it for it in slot.handlers if it.role in roles]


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


def attempts_so_far(record: Record | None) -> tuple[int, float]:
    """The count, and when the first began. A run after a permanent failure counts afresh."""
    if record is None or record.progress is not Progress.RETRYING:
        return 0, 0.0
    return record.attempts, record.started or 0.0


def blocks_deletion(slot: Slot, ledger: Ledger) -> bool:
    """A field handler gets its chance during a deletion, but never holds the object."""
    record = ledger.records.get(slot.key)
    return (
        Role.DELETE in slot.roles
        and record is not None
        and record.reason is Reason.DELETE
        and record.progress is not Progress.DONE
    )
