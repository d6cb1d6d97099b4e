"""The change handlers' step of a pass: each gets its turn, unless the pass is cut short."""

import time
from collections.abc import Collection, Iterable, Iterator

from trimtab.core.state import Progress
from trimtab.core.status import gravest
from trimtab.core.values import same
from trimtab.engine.changes.items import run_items
from trimtab.engine.changes.ordering import in_order
from trimtab.engine.changes.slots import run_slot
from trimtab.engine.cycle import Cycle
from trimtab.engine.interest import has_wanted_metadata, is_claimed
from trimtab.engine.planning import Situation, candidates, is_due
from trimtab.registry.handlers import Role


async def run_change_handlers(cycle: Cycle) -> bool:
    """Whether every handler has had its turn."""
    tracked, ledger = cycle.tracked, cycle.ledger
    if not (ledger.records or tracked.resuming or cycle.deleting):
        return True
    parked = _parked(cycle)
    situation = Situation(cycle.deleting, ledger.is_creating(parked), tracked.resuming or ())
    if not cycle.deleting:
        ledger.upcoming = _upcoming(cycle).difference(parked)
    if not ledger.upcoming.isdisjoint(tracked.kind.item_lists):
        # The state may be written before an item handler's turn, and has to know its list's keys.
        await tracked.kind.load_list_keys()
    is_done = await _run_in_order(cycle, situation, parked)
    # Not after an error or a cancellation, which may have cut a call short.
    ledger.upcoming.clear()
    if cycle.assess is not None and _has_edited_what_is_watched(cycle):
        # It is asked for, since the server may drop the edit, and then no event would come.
        cycle.has_follow_up = True
        tracked.wake()
    return is_done


def _upcoming(cycle: Cycle) -> set[str]:
    """The handlers that may run in this pass, and would have something to undo after a crash."""
    ledger = cycle.ledger
    behind = {
        record.parent or key
        for key, record in ledger.records.items()
        if record.progress is not Progress.DONE
        and (record.progress is not Progress.FAILED or ledger.is_edited_since(record))
    }
    return {it.key for it in cycle.tracked.kind.roster.slots if it.follows_edits} & behind


async def _run_in_order(cycle: Cycle, situation: Situation, parked: Collection[str]) -> bool:
    tracked = cycle.tracked
    left = {slot.key: slot for slot in tracked.kind.roster.slots}
    for slot in map(left.__getitem__, _order(cycle, situation)):
        if not await cycle.may_go_on():
            return False
        if cycle.rejected and any(it.model in cycle.rejected for it in slot.handlers):
            continue
        if slot.key in parked:
            pass
        elif Role.ITEM in slot.roles:
            await run_items(cycle, slot)
        else:
            await run_slot(cycle, slot, situation)
        del left[slot.key]
        cycle.ledger.upcoming.discard(slot.key)
        if left and _must_reread(cycle) and _is_any_due(cycle, left):
            tracked.wake()
            return False
    return not left


def _order(cycle: Cycle, situation: Situation) -> Iterator[str]:
    kind = cycle.tracked.kind
    lifecycle, slots = kind.services.settings.execution.lifecycle, kind.roster.slots
    if lifecycle is None:
        yield from (slot.key for slot in slots)
        return
    reason, due = None, {}
    for slot in slots:
        found = candidates(slot, cycle.ledger, situation)
        if found and found[1]:
            reason, due[slot.key] = reason or found[0], found[1][0]
    yield from [slot.key for slot in slots if slot.key not in due]
    if reason is not None:
        yield from in_order(due, lifecycle, cycle, reason)


def _parked(cycle: Cycle) -> Collection[str]:
    """The handlers that were tried and are unfinished, and keep their place without running.

    With the standard status, each does so while its own filters don't select the object, since
    skipping it would make the object ready. Otherwise they do while no handler's labels match.
    """
    tracked, ledger = cycle.tracked, cycle.ledger
    roster, keeper, body = tracked.kind.roster, tracked.status_keeper, cycle.first_body
    if tracked.deleting:
        return ()
    if keeper is None or not roster.may_abandon_work:
        if has_wanted_metadata(tracked, body, ledger.essence):
            return ()
        return {it.parent or key for key, it in ledger.records.items() if it.attempts}
    selected, unfinished = [], {}
    for slot in roster.slots:
        if is_claimed(tracked, slot.handlers, body, ledger.essence, is_known=True):
            selected.append(slot.key)
            continue
        family = ledger.families([slot.key])
        records = {key: it for key, it in ledger.records.items() if key in family}
        if trouble := gravest(ledger.troubles(records, even_if_edited=True)):
            unfinished[slot.key] = trouble
    keeper.review_selection(roster.slots, selected, unfinished)
    return keeper.abandoned.troubles.keys() & unfinished.keys()


def _has_edited_what_is_watched(cycle: Cycle) -> bool:
    kind, scope = cycle.tracked.kind, cycle.tracked.kind.roster.scope
    may_have = cycle.has_patched or any(keys[0] == "status" for keys in scope.fields)
    if cycle.deleting or not (may_have and kind.roster.follows_edits):
        return False
    before, after = cycle.ledger.essence, kind.essence_of(cycle.body)
    return not same(scope.project(before), scope.project(after))


def _must_reread(cycle: Cycle) -> bool:
    """Whether a patch has changed the essence, and the other handlers are to see that."""
    kind = cycle.tracked.kind
    is_wanted = kind.services.settings.execution.reread_after_patch and not cycle.deleting
    if not is_wanted or cycle.body is cycle.first_body:
        return False
    return not same(kind.essence_of(cycle.body), cycle.ledger.essence)


def _is_any_due(cycle: Cycle, keys: Iterable[str]) -> bool:
    ledger, now = cycle.ledger, time.time()
    return any(key in ledger.records and is_due(ledger.records[key], ledger, now) for key in keys)
