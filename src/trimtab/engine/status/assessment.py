"""Reads from a pass how far its handlers have got, for the standard status."""

from trimtab.core.state import Progress, Reason, Record
from trimtab.core.status import Setback, Trouble, gravest
from trimtab.core.values import Json
from trimtab.engine.checkpoint import Checkpoint
from trimtab.engine.cycle import Cycle
from trimtab.engine.ledger import Ledger
from trimtab.engine.roster import Roster
from trimtab.engine.status import reports
from trimtab.engine.status.keeper import StatusKeeper, Work
from trimtab.engine.tracked import Tracked
from trimtab.registry.handlers import Role


def start_keeper(tracked: Tracked, body: Json) -> None:
    if tracked.status_keeper is None:
        keeper = tracked.status_keeper = StatusKeeper(tracked, body, reports.flush)
        trouble, work = keeper.inherited, keeper.work
        keeps_failures = tracked.kind.services.settings.execution.rerun_failed
        if trouble and work and trouble.setback is Setback.FAILED and not keeps_failures:
            is_ours = any(trouble.handler.startswith(it) for it in tracked.kind.roster.reasons)
            keeper.unrecorded = (work.generation, trouble) if is_ours else None


def rejection(tracked: Tracked) -> Trouble | None:
    return None if tracked.rejection is None else Trouble(Setback.INVALID, "", tracked.rejection)


def assess(cycle: Cycle, checkpoint: Checkpoint) -> Work | None:
    """None if the object is about to go, or if the pass was cut short before it did any work."""
    if checkpoint.may_release() and checkpoint.held.issuperset(
        cycle.first_body["metadata"]["finalizers"]
    ):
        return None
    if cycle.is_before_reconcilers and not (cycle.is_running or cycle.has_worked or cycle.rejected):
        return None
    tracked, ledger, keeper = cycle.tracked, cycle.ledger, cycle.tracked.status_keeper
    assert keeper is not None
    records = _unfinished(ledger, tracked.kind.roster, deleting=cycle.deleting)
    troubles = list(ledger.troubles(records))
    if keeper.unrecorded and keeper.unrecorded[0] == cycle.generation:
        troubles.append(keeper.unrecorded[1])
    troubles += filter(None, [rejection(tracked)])
    states = [] if cycle.deleting else list((tracked.reconciling or {}).values())
    troubles += (it.trouble for it in states if it.trouble)
    is_busy = cycle.is_running or cycle.is_before_reconcilers or cycle.has_unreconciled
    is_unfinished = is_busy or bool(records and not troubles)
    waiting = [it for it in states if it.is_waiting]
    return Work(
        cycle.generation,
        gravest(troubles),
        is_unfinished,
        cycle.deleting,
        is_maintained=bool(states),
        is_held=bool(waiting),
        held_by=next((it.key for it in waiting if it.handler.filters_objects), ""),
        has_follow_up=cycle.has_follow_up,
    )


def _unfinished(ledger: Ledger, roster: Roster, *, deleting: bool) -> dict[str, Record]:
    """During a deletion, only the deletion handlers count."""
    records = {
        key: record
        for key, record in ledger.live_records().items()
        if record.progress is not Progress.DONE
    }
    if not deleting:
        return records
    keys = ledger.families(slot.key for slot in roster.slots if Role.DELETE in slot.roles)
    return {key: it for key, it in records.items() if key in keys and it.reason is Reason.DELETE}
