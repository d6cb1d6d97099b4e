"""The change handlers' part of a pass: each gets its turn, unless the pass is cut short."""

from collections.abc import Collection, Iterable, Iterator

from trimtab.controller.changes.calls import ChangeCalls
from trimtab.controller.changes.groups import run_group
from trimtab.controller.changes.items import run_items
from trimtab.controller.changes.ordering import in_order
from trimtab.controller.changes.planning import Situation, candidates, is_due, upcoming
from trimtab.controller.pass_context import PassContext
from trimtab.controller.selection import Selection
from trimtab.handlers.registry import Role
from trimtab.kube.standard_status import gravest
from trimtab.schema.definitions import ResourceClass
from trimtab.values.json import same


async def run_change_handlers(
    calls: ChangeCalls,
    selection: Selection,
    resuming: Collection[str],
    rejected: Collection[ResourceClass | None],
) -> bool:
    """Whether every handler has had its turn. Those of the `rejected` models wait."""
    context, kind, ledger = calls.context, calls.obj.kind, calls.ledger
    if not (ledger.records or resuming or context.deleting):
        return True
    parked = () if context.deleting else _parked(context, selection)
    situation = Situation(context.deleting, ledger.is_creating(parked), resuming)
    if not context.deleting:
        ledger.expect(upcoming(kind.handlers.changes, ledger).difference(parked))
    if not ledger.upcoming.isdisjoint(kind.item_lists):
        # The state may be written before an item handler's turn, and has to know its list's keys.
        await kind.load_list_keys()
    left, is_done = {group.key: group for group in kind.handlers.changes}, False
    for group in map(left.__getitem__, _order(calls, situation)):
        if not await context.may_go_on():
            break
        if rejected and any(it.model in rejected for it in group.handlers):
            continue
        if group.key not in parked:
            is_items = Role.ITEM in group.roles
            await (run_items(calls, group) if is_items else run_group(calls, group, situation))
        del left[group.key]
        ledger.expect(ledger.upcoming - {group.key})
        if left and _must_reread(context) and _is_any_due(calls, left):
            calls.obj.wake()
            break
    else:
        is_done = not left
    # This is not reached after an error or a cancellation, which may have cut a call short.
    ledger.expect(set())
    return is_done


def has_edited_what_is_watched(context: PassContext) -> bool:
    """Whether the edits so far are a change to the change handlers, for the next pass."""
    kind, scope = context.obj.kind, context.obj.kind.handlers.scope
    may_have = context.has_patched or any(keys[0] == "status" for keys in scope.fields)
    if context.deleting or not (may_have and kind.handlers.follows_edits):
        return False
    before, after = context.ledger.essence, kind.essence_of(context.body)
    return not same(scope.project(before), scope.project(after))


def _order(calls: ChangeCalls, situation: Situation) -> Iterator[str]:
    lifecycle, groups = calls.shared.settings.execution.lifecycle, calls.obj.kind.handlers.changes
    if lifecycle is None:
        yield from (group.key for group in groups)
        return
    reason, due = None, {}
    for group in groups:
        found = candidates(group, calls.ledger, situation)
        if found and found[1]:
            reason, due[group.key] = reason or found[0], found[1][0]
    yield from [group.key for group in groups if group.key not in due]
    if reason is not None:
        yield from in_order(due, lifecycle, calls, reason)


def _parked(context: PassContext, selection: Selection) -> Collection[str]:
    """The handlers that were tried and are unfinished, and keep their place without running.

    With the standard status, each does so while its own filters don't select the object, since
    skipping it would make the object ready. Otherwise they do while no handler's labels match.
    """
    handlers, keeper, ledger = context.obj.kind.handlers, context.obj.status, context.ledger
    if keeper is None or not handlers.may_abandon_work:
        if selection.has_wanted_metadata():
            return ()
        return {it.parent or key for key, it in ledger.records.items() if it.attempts}
    selected, unfinished = [], {}
    for group in handlers.changes:
        if selection.is_claimed(group.handlers, is_known=True):
            selected.append(group.key)
            continue
        family = ledger.families([group.key])
        records = {key: it for key, it in ledger.records.items() if key in family}
        if failure := gravest(ledger.failures(records, even_if_edited=True)):
            unfinished[group.key] = failure
    keeper.review_selection(handlers.changes, selected, unfinished)
    return keeper.abandoned.failures.keys() & unfinished.keys()


def _must_reread(context: PassContext) -> bool:
    """Whether a patch has changed the essence, and the other handlers are to see that."""
    kind = context.obj.kind
    is_wanted = kind.settings.execution.reread_after_patch and not context.deleting
    if not is_wanted or context.body is context.first_body:
        return False
    return not same(kind.essence_of(context.body), context.ledger.essence)


def _is_any_due(calls: ChangeCalls, keys: Iterable[str]) -> bool:
    ledger, now = calls.ledger, calls.shared.clock.now()
    return any(key in ledger.records and is_due(ledger.records[key], ledger, now) for key in keys)
