"""What follows when handlers' filters do not select an object, or stop selecting it."""

from collections.abc import Collection

from trimtab.controller.changes.ledger import Ledger
from trimtab.controller.objects import ControlledObject
from trimtab.controller.selection import Selection
from trimtab.kube.standard_status import gravest


def claim_status(obj: ControlledObject, selection: Selection) -> bool:
    """Whether this pass keeps the object's standard status.

    An object that no handler selects may be another operator's, so its status is left alone.
    """
    keeper, handlers = obj.status, obj.kind.handlers
    if keeper is None:
        return False
    is_known = keeper.work is not None
    if handlers.claims_all or obj.rejection is not None:
        is_claimed = True
    elif obj.deleting and is_known:
        is_claimed = selection.has_wanted_metadata()
    else:
        is_claimed = selection.is_claimed(handlers.claiming, is_known=is_known)
    if is_claimed:
        keeper.claim()
    return is_claimed or keeper.let_go(selection.generation)


def park_handlers(obj: ControlledObject, ledger: Ledger, selection: Selection) -> Collection[str]:
    """The keys of the handlers that were tried and are unfinished, and must now wait.

    With the standard status, a handler waits while its own filters don't select the object, since
    to skip it would make the object ready. Otherwise they all wait while no handler's labels match.
    """
    handlers, keeper = obj.kind.handlers, obj.status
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
