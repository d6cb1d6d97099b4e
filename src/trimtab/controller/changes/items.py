"""Calls an `on.item` handler once for each item that was added, changed or removed.

The handler's baseline moves to the new list at once, and each item that still needs a call gets
a record of its own. `item_plan.py` works those records out.
"""

from typing import Any, Final

from msgspec.structs import replace

from trimtab.controller.changes.calls import ChangeCalls, PlannedCall
from trimtab.controller.changes.item_plan import KeyedLists, key_lists, plan_items
from trimtab.controller.changes.progress import further_call, retries_of
from trimtab.errors import PermanentError
from trimtab.handlers.calling.caller import Attempt
from trimtab.handlers.calling.context import CallContext
from trimtab.handlers.calling.edits import Edit
from trimtab.handlers.calling.filters import FilterError, passes_when, selects_metadata
from trimtab.handlers.handler_set import HandlerGroup
from trimtab.handlers.registry import Handler
from trimtab.state.records import Progress, Reason, Record
from trimtab.values.comparing import compare
from trimtab.values.diffs import DiffOperation
from trimtab.values.json import MISSING, Json, clone
from trimtab.values.patches import nest
from trimtab.values.paths import value_at

# An item's record keeps its operation in the place of a reason.
_OPERATIONS: Final = {
    Reason.CREATE: DiffOperation.ADD,
    Reason.UPDATE: DiffOperation.CHANGE,
    Reason.DELETE: DiffOperation.REMOVE,
}


async def call_items(calls: ChangeCalls, group: HandlerGroup) -> None:
    ledger = calls.ledger
    record, pending = ledger.records.get(group.key), ledger.children(group.key)
    await calls.obj.kind.load_list_keys()
    old, begun = ledger.baseline(group), record.begun if record else ()
    reason = Reason.CREATE if old is None else Reason.UPDATE
    body = calls.context.body
    wholes = [calls.prepare(handler, reason, old, record) for handler in group.handlers]
    try:
        call = next((it for it in wholes if selects_metadata(it, body)), None)
        lists = None if call is None else _key_lists(call, begun)
    except (PermanentError, FilterError) as error:
        # Whatever the settings, the baseline stays: no item of this change was handled.
        outcome = Attempt(wholes[0], str(wholes[0].handler), None).failed(error)
        failed = Record(
            old,
            Progress.FAILED,
            reason,
            attempts=1,
            started=round(wholes[0].started, 3),
            message=outcome.verdict.message,
            seen=(ledger.fingerprint,),
            begun=begun,
        )
        ledger.put(group.key, failed)
        return
    await calls.context.yield_to_loop()
    due = {} if lists is None else plan_items(lists, pending, group.key)
    await calls.context.yield_to_loop()
    calls.settle(group.key)
    ledger.replace_children(group.key, due)
    if call is not None and lists is not None:
        await _ItemCalls(calls, call, lists, body).run(due)


def _key_lists(call: CallContext, begun: tuple[Any, ...]) -> KeyedLists:
    """Raises PermanentError if the new list's items can't be told apart."""
    path, kind, logger = call.handler.path, call.obj.kind, call.obj.logger
    assert path is not None
    lists = key_lists(path, call.old, call.new, begun, call.rules, kind.list_keys)
    if any(it.has_unknowns for it in (lists.old, *lists.begun)):
        logger.warning(
            "%s can't tell whether items were removed from %s while the operator was down, "
            "because the list is too large to remember.",
            *(call.handler, path.text),
        )
    earlier = lists.earlier_rule
    if earlier != lists.rule and kind.is_first((call.handler.id, earlier, lists.rule)):
        logger.warning(
            "%s gets other keys for the items of %s than before, because not each has its own %s.",
            *(call.handler, path.text, "/".join(earlier) or "value"),
        )
    return lists


class _ItemCalls:
    """The calls of one handler in one pass.

    They share one copy of the body, since a copy for each would take quadratic time.
    """

    def __init__(
        self, calls: ChangeCalls, call: CallContext, lists: KeyedLists, body: Json
    ) -> None:
        self._calls = calls
        self._whole = call
        self._lists = lists
        self._body = body
        self._typed_cache: dict[Handler, Any] = {}

    async def run(self, due: dict[str, Record]) -> None:
        for name, first in due.items():
            record: Record | None = first
            while record is not None:
                if not await self._calls.context.may_go_on():
                    return
                record = await self._run_item(name, record)

    async def _run_item(self, name: str, record: Record) -> Record | None:
        """Returns the record for a further call, if its success has left one to be made."""
        calls = self._calls
        if not calls.is_due(record):
            calls.wake_at(record.retry_at)
            return None
        planned = self._planned(name, record)
        try:
            is_selected = passes_when(planned.attempt.call)
        except FilterError as error:
            await calls.book_filter_error(planned, error)
            return None
        if is_selected:
            await calls.run(planned, lambda: calls.invoke(planned.attempt.call))
        else:
            calls.settle(name, planned.done)
        left = calls.ledger.records.get(name)
        if record.reason is Reason.DELETE and left is None:
            self._remove_result(planned)
        return planned.done if left is planned.done else None

    def _planned(self, name: str, record: Record) -> PlannedCall:
        assert record.item is not None and record.reason is not None
        whole, lists, item, op = self._whole, self._lists, record.item, _OPERATIONS[record.reason]
        handler, key, is_removal = whole.handler, item["key"], op is DiffOperation.REMOVE
        old, new = item.get("old", MISSING), MISSING if is_removal else lists.new[key][1]
        change = compare(clone(old), clone(new), None, whole.rules, lists.item_keys)
        given = {"op": op, "key": key, "index": item["index"], "diff": change.diff} | {
            side: None if value is MISSING else value
            for side, value in (("old", change.old), ("new", change.new))
        }
        call = CallContext(
            whole.shared,
            handler,
            whole.obj,
            whole.body,
            whole.reason,
            whole.old,
            whole.new,
            retries_of(record),
            given,
            self._typed_cache,
        )
        title = f"{handler} for {key!r}"
        attempt = Attempt(call, title, None if is_removal else (*handler.result_at, key))
        tried = item | {"tried": new} if op is DiffOperation.ADD else item
        pending = Record(
            None, reason=record.reason, parent=record.parent, item=tried, begun=record.begun
        )
        done = None
        # A removal takes the item away, whatever state it is in.
        begun = () if is_removal else record.cut_short
        if begun and (further := further_call(begun, old, new)):
            from_there = {"key": key, "index": item["index"], "old": further[0]}
            done = replace(pending, reason=Reason.UPDATE, item=from_there, begun=further[1])
        return PlannedCall(name, attempt, pending, done, built=() if is_removal else (new,))

    def _remove_result(self, planned: PlannedCall) -> None:
        keys = ("status", *self._whole.handler.result_at, planned.attempt.call.given["key"])
        if value_at(self._body, keys) is not MISSING:
            self._calls.context.add_edit(Edit(planned.attempt.title, nest(keys, None)))
