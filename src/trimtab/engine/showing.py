"""The standard status's part in one pass."""

from trimtab.core.status import Setback, Trouble, gravest
from trimtab.core.values import Json
from trimtab.engine import assessment, reports
from trimtab.engine.cycle import Cycle
from trimtab.engine.standing import Standing, Work
from trimtab.engine.tracked import Tracked


def open_standing(tracked: Tracked, body: Json) -> Standing:
    if tracked.standing is None:
        standing = tracked.standing = Standing(tracked, body, reports.flush)
        trouble, work = standing.inherited, standing.work
        keeps_failures = tracked.kind.services.settings.execution.rerun_failed
        if trouble and work and trouble.setback is Setback.FAILED and not keeps_failures:
            is_ours = any(trouble.handler.startswith(it) for it in tracked.kind.roster.reasons)
            standing.unrecorded = (work.generation, trouble) if is_ours else None
    return tracked.standing


def rejection(tracked: Tracked) -> Trouble | None:
    return None if tracked.rejection is None else Trouble(Setback.INVALID, "", tracked.rejection)


def assess(cycle: Cycle) -> Work:
    tracked, ledger, standing = cycle.tracked, cycle.ledger, cycle.tracked.standing
    assert standing is not None
    records = assessment.unfinished(ledger, tracked.kind.roster, deleting=cycle.deleting)
    troubles = list(assessment.troubles(records, ledger))
    if standing.unrecorded and standing.unrecorded[0] == cycle.generation:
        troubles.append(standing.unrecorded[1])
    troubles += filter(None, [rejection(tracked)])
    states = [] if cycle.deleting else list((tracked.reconciling or {}).values())
    troubles += (it.trouble for it in states if it.trouble)
    # Until the server has taken a handler's patch, that handler may yet fail.
    is_busy = cycle.is_running or cycle.has_unreconciled or cycle.outbox.has_patches(tracked)
    is_unfinished = is_busy or bool(records and not troubles)
    is_held = any(it.is_waiting for it in states)
    return Work(
        cycle.generation, gravest(troubles), is_unfinished, cycle.deleting, bool(states), is_held
    )
