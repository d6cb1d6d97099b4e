"""Pure questions about a change handler's progress, as its record in the ledger shows it."""

from collections.abc import Iterable
from typing import Any

from trimtab.controller.changes.ledger import Ledger
from trimtab.handlers.handler_set import HandlerGroup
from trimtab.handlers.registry import Role
from trimtab.handlers.retries import NO_RETRIES, Retries
from trimtab.state.records import Progress, Reason, Record, distinct
from trimtab.values.json import same


def further_call(begun: tuple[Any, ...], old: Any, new: Any) -> tuple[Any, tuple[Any, ...]] | None:
    """After a call from `old` to `new`: the next call's `old`, and what still counts as begun.

    Say that a call from 1 to 2 was cut short, and the object is at 3 by now. A handler that goes
    by the diff from 1 to 3 does not remove what it had made for 2, so it is also called from 2 to
    3. The answer is None if no further call is needed.
    """
    others = [it for it in begun if not (it is None or same(it, old) or same(it, new))]
    return (others[0], distinct([*others[1:], new])) if others else None


def is_due(record: Record | None, ledger: Ledger, now: float) -> bool:
    """False while the handler waits for a retry, or has failed and waits for an edit."""
    if record is None or record.progress is Progress.WAITING or ledger.is_edited_since(record):
        return True
    return record.progress is Progress.RETRYING and (record.retry_at or 0) <= now


def retries_of(record: Record | None) -> Retries:
    """The failed attempts so far. After a permanent failure, they are counted afresh."""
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
    """The records of all unfinished work. During a deletion, only deletion handlers count."""
    records = {k: it for k, it in ledger.live_records().items() if it.progress is not Progress.DONE}
    if not deleting:
        return records
    keys = ledger.families(group.key for group in groups if Role.DELETE in group.roles)
    return {key: it for key, it in records.items() if key in keys and it.reason is Reason.DELETE}


def blocks_deletion(group: HandlerGroup, ledger: Ledger) -> bool:
    """Whether the finalizer must stay for it. A field handler runs too, but never blocks."""
    record = ledger.records.get(group.key)
    return (
        Role.DELETE in group.roles
        and record is not None
        and record.reason is Reason.DELETE
        and record.progress is not Progress.DONE
    )
