"""Runs an `on.item` handler once for each item that was added, changed or removed.

The handler's baseline moves to the new list at once. Each item that still needs a call gets a
record, which holds the item as the handler last handled it, and as it last tried it.
After a crash, an item may also be in the state that a call which was cut short left it in.
"""

from collections.abc import Sequence
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from trimtab.controller.changes.calls import ChangeCalls, Step
from trimtab.controller.changes.planning import further_call, retries_of
from trimtab.errors import PermanentError
from trimtab.handlers.calling.caller import Attempt
from trimtab.handlers.calling.context import CallContext
from trimtab.handlers.calling.edits import Edit
from trimtab.handlers.calling.filters import FilterError, passes_when, selects_metadata
from trimtab.handlers.handler_set import HandlerGroup
from trimtab.handlers.registry import Handler
from trimtab.state.records import Progress, Reason, Record, distinct, item_record_key
from trimtab.values.comparing import compare, follow
from trimtab.values.diffs import DiffOperation
from trimtab.values.json import MISSING, UNKNOWN, Json, canonical, clone, same, scalar_text
from trimtab.values.list_keys import ListKeys
from trimtab.values.matching import identify, identities, identity_of
from trimtab.values.patches import nest
from trimtab.values.paths import Keys, value_at

# An item's record keeps its operation in the place of a reason.
_OPERATIONS: Final = {
    Reason.CREATE: DiffOperation.ADD,
    Reason.UPDATE: DiffOperation.CHANGE,
    Reason.DELETE: DiffOperation.REMOVE,
}

# Each key's index and item.
Keyed = dict[str, tuple[int, Any]]


class _Earlier(msgspec.Struct, frozen=True):
    """A list as it once was."""

    items: Keyed
    # Only digests are left of some items, so one that is not found may have been there.
    has_unknowns: bool

    def get(self, key: str) -> tuple[int, Any]:
        """The index and the item, which is None if it was not there."""
        return self.items.get(key, (0, UNKNOWN if self.has_unknowns else None))


class _Lists(msgspec.Struct, frozen=True):
    rule: Keys
    old: _Earlier
    # Those that passes which were cut short had begun to work towards.
    begun: list[_Earlier]
    new: Keyed
    item_keys: ListKeys


async def run_items(calls: ChangeCalls, group: HandlerGroup) -> None:
    ledger = calls.ledger
    record, pending = ledger.records.get(group.key), ledger.children(group.key)
    if calls.context.deleting or not (record or pending) or calls.must_wait(record):
        return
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
    await calls.context.breathe()
    due = {} if lists is None else _plan(lists, pending, group.key)
    await calls.context.breathe()
    calls.settle(group.key)
    ledger.replace_children(group.key, due)
    if call is not None and lists is not None:
        await _ItemCalls(calls, call, lists, body).run(due)


def _key_lists(call: CallContext, begun: tuple[Any, ...]) -> _Lists:
    path, keys = call.handler.path, call.obj.kind.list_keys
    assert path is not None
    old, new = call.old, call.new
    for step in path.steps:
        old, new, keys = follow(step, old, new, keys)
    if new is MISSING or new is None:
        new = []
    if not isinstance(new, list):
        raise PermanentError(f"{path.text} is a {type(new).__name__}, not a list")
    olds = _as_list(old)
    rules = call.rules.identity_rules(keys)
    # The last rule takes a scalar as its own key, and a repeated one as one item.
    found = identify(olds, new, rules) or identify([], new, [] if not new else rules)
    if found is None and any(scalar_text(item) is None for item in new):
        tried = " or ".join("/".join(rule) for rule in rules)
        raise PermanentError(
            f"the items of {path.text} can't be told apart: not each has its own {tried}. Correct "
            "the list, or say which field identifies an item with key="
        )
    if found is not None:
        rule = found[0]
    else:
        rule = next(
            (it for it in rules if not new and any(identity_of(item, it) for item in olds)), ()
        )
    before = _earlier(olds, rule, rules)
    begun_lists = [_earlier(_as_list(path.values(it)[0]), rule, rules) for it in begun]
    if any(it.has_unknowns for it in (before, *begun_lists)):
        call.obj.logger.warning(
            "%s can't tell whether items were removed from %s while the operator was down, "
            "because the list is too large to remember.",
            call.handler,
            path.text,
        )
    earlier = _rule_of(olds, rule, rules)
    if earlier != rule and call.obj.kind.is_first((call.handler.id, earlier, rule)):
        call.obj.logger.warning(
            "%s gets other keys for the items of %s than before, because not each has its own %s.",
            call.handler,
            path.text,
            "/".join(earlier) or "value",
        )
    return _Lists(rule, before, begun_lists, _keyed(new, rule), keys.child())


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value is UNKNOWN else []


def _rule_of(items: list[Any], otherwise: Keys, rules: list[Keys]) -> Keys:
    return next((it for it in (*rules, ()) if identities(items, it)), otherwise)


def _earlier(items: list[Any], rule: Keys, rules: list[Keys]) -> _Earlier:
    keyed = _keyed(items, rule)
    if len(keyed) == len(items):
        return _Earlier(keyed, has_unknowns=False)
    # An item that today's rule can't name is gone, under the key that it had.
    own = _keyed(items, _rule_of(items, rule, rules))
    unnamed = {key: it for key, it in own.items() if identity_of(it[1], rule) is None}
    has_unknowns = any(identity_of(it, rule) is None and _has_unknown(it) for it in items)
    return _Earlier(unnamed | keyed, has_unknowns)


def _has_unknown(item: Any) -> bool:
    return canonical(UNKNOWN) in canonical(item)


def _keyed(items: list[Any], rule: Keys) -> Keyed:
    keys: Sequence[str | None] = identities(items, rule) or [
        identity_of(item, rule) for item in items
    ]
    keyed: Keyed = {}
    for index, (key, item) in enumerate(zip(keys, items, strict=True)):
        if key is not None:
            keyed.setdefault(key, (index, item))
    return keyed


def _plan(lists: _Lists, pending: dict[str, Record], parent: str) -> dict[str, Record]:
    """A record for each item that needs a call, by index, a removal first."""
    unfinished: dict[str, Record] = {}
    for record in pending.values():
        if item := record.item:
            # Keyed afresh, in case another identity rule applies by now.
            key = identity_of(item.get("tried", item.get("old")), lists.rule)
            unfinished[item["key"] if key is None else key] = record
    keys: dict[str, object] = {**unfinished, **lists.old.items, **lists.new}
    for earlier in lists.begun:
        keys |= earlier.items
    planned = []
    for key in keys:
        before = unfinished.get(key)
        if (plan := _plan_item(key, lists, before)) is not None:
            reason, item, begun = plan
            if before is None or before.reason is not reason:
                record = Record(None, reason=reason, parent=parent, item=item, begun=begun)
            else:
                record = replace(before, item=item, begun=begun)
            planned.append(((item["index"], reason is not Reason.DELETE), key, record))
    planned.sort(key=lambda it: it[0])
    return {item_record_key(parent, key): record for _, key, record in planned}


def _plan_item(
    key: str, lists: _Lists, record: Record | None
) -> tuple[Reason, Json, tuple[Any, ...]] | None:
    """The next call's operation, the record's item, and what else the item may be like by now.

    Throughout, None is the state in which the item does not exist.
    """
    index, now = lists.new.get(key, (0, None))
    was_at, had = lists.old.get(key)
    tried, begun = None, [it.get(key)[1] for it in lists.begun]
    if record is not None and record.item:
        was_at, had, tried = record.item["index"], record.item.get("old"), record.item.get("tried")
        begun[:0] = record.begun
        if record.reason is Reason.DELETE and record.attempts and now is not None:
            # It may be half removed, so it is added again.
            had, tried = None, had
    elif had is None:
        was_at = next((it.items[key][0] for it in lists.begun if key in it.items), 0)
    if now is None:
        # An addition that was tried may have left something behind.
        old = next((it for it in (had, tried, *begun) if it is not None), None)
        if old is None:
            return None
        return Reason.DELETE, {"key": key, "index": was_at, "old": old}, _but(old, had, begun)
    item = {"key": key, "index": index}
    if had is None or None in begun:
        item = item if tried is None else item | {"tried": tried}
        return Reason.CREATE, item, _but(None, had, begun)
    for old in (had, *begun):
        if not same(old, now):
            return Reason.UPDATE, item | {"old": old}, _but(old, had, begun)
    return None


def _but(old: Any, had: Any, begun: list[Any]) -> tuple[Any, ...]:
    """The states that the item may be in, other than the one that the next call starts from."""
    if old is had and not begun:
        return ()
    return distinct(it for it in (had, *begun) if not same(it, old))


class _ItemCalls:
    """The calls of one handler in one pass.

    They share one copy of the body, since a copy for each would take quadratic time.
    """

    def __init__(self, calls: ChangeCalls, call: CallContext, lists: _Lists, body: Json) -> None:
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
        if calls.must_wait(record):
            return None
        step = self._step(name, record)
        try:
            is_selected = passes_when(step.attempt.call)
        except FilterError as error:
            await calls.book_filter_error(step, error)
            return None
        if is_selected:
            await calls.run(step, lambda: calls.invoke(step.attempt.call))
        else:
            calls.settle(name, step.done)
        left = calls.ledger.records.get(name)
        if record.reason is Reason.DELETE and left is None:
            self._remove_result(step)
        return step.done if left is step.done else None

    def _step(self, name: str, record: Record) -> Step:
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
        return Step(name, attempt, pending, done, built=() if is_removal else (new,))

    def _remove_result(self, step: Step) -> None:
        keys = ("status", *self._whole.handler.result_at, step.attempt.call.given["key"])
        if value_at(self._body, keys) is not MISSING:
            self._calls.context.add_edit(Edit(step.attempt.title, nest(keys, None)))
