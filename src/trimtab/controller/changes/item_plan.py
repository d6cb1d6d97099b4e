"""Works out which items of a list need a call of an `on.item` handler. It is pure.

An item's record holds the item as the handler last handled it, and as it last tried it. After a
crash, the item may also be in any state that a call which was cut short had been given.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from trimtab.errors import PermanentError
from trimtab.state.records import Reason, Record, distinct, item_record_key
from trimtab.values.comparing import DiffRules, follow
from trimtab.values.json import MISSING, UNKNOWN, Json, canonical, same, scalar_text
from trimtab.values.list_keys import ListKeys
from trimtab.values.matching import identify, identities, identity_of
from trimtab.values.paths import Keys, Path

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


class KeyedLists(msgspec.Struct, frozen=True):
    """The versions of one list that matter to a pass, each with its items by key."""

    # The fields that identify an item now, and those that did in the old list.
    rule: Keys
    earlier_rule: Keys
    old: _Earlier
    # The versions that earlier passes were working towards when they were cut short.
    begun: list[_Earlier]
    new: Keyed
    item_keys: ListKeys


def key_lists(
    path: Path, old: Any, new: Any, begun: Sequence[Any], diff_rules: DiffRules, keys: ListKeys
) -> KeyedLists:
    """Given the essences that hold the lists at `path`. Raises PermanentError for a bad new one."""
    for step in path.steps:
        old, new, keys = follow(step, old, new, keys)
    if new is MISSING or new is None:
        new = []
    if not isinstance(new, list):
        raise PermanentError(f"{path.text} is a {type(new).__name__}, not a list")
    olds, rules = _as_list(old), diff_rules.identity_rules(keys)
    rule = _choose_rule(path, olds, new, rules)
    return KeyedLists(
        rule,
        _rule_of(olds, rule, rules),
        _earlier(olds, rule, rules),
        [_earlier(_as_list(path.values(it)[0]), rule, rules) for it in begun],
        _keyed(new, rule),
        keys.child(),
    )


def _choose_rule(path: Path, old: list[Any], new: list[Any], rules: list[Keys]) -> Keys:
    """The first rule that tells apart the items of both lists or, failing that, of the new one."""
    if (found := identify(old, new, rules) or identify([], new, rules if new else [])) is not None:
        return found[0]
    if any(scalar_text(item) is None for item in new):
        tried = " or ".join("/".join(rule) for rule in rules)
        raise PermanentError(
            f"the items of {path.text} can't be told apart: not each has its own {tried}. Correct "
            "the list, or say which field identifies an item with key="
        )
    # The empty rule takes a scalar as its own key, and a repeated scalar as one item.
    if new:
        return ()
    return next((rule for rule in rules if any(identity_of(item, rule) for item in old)), ())


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value is UNKNOWN else []


def _rule_of(items: list[Any], otherwise: Keys, rules: list[Keys]) -> Keys:
    return next((it for it in (*rules, ()) if identities(items, it)), otherwise)


def _earlier(items: list[Any], rule: Keys, rules: list[Keys]) -> _Earlier:
    keyed = _keyed(items, rule)
    if len(keyed) == len(items):
        return _Earlier(keyed, has_unknowns=False)
    # An item that today's rule can't name counts as removed, under the key that it had then.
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


def plan_items(lists: KeyedLists, pending: dict[str, Record], parent: str) -> dict[str, Record]:
    """A record for each item that needs a call, ordered by index, with a removal first."""
    unfinished: dict[str, Record] = {}
    for record in pending.values():
        if item := record.item:
            # Its key is worked out afresh, in case another identity rule applies by now.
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
    key: str, lists: KeyedLists, record: Record | None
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
            # The item is back, but a failed call may have half removed it, so it is added again.
            had, tried = None, had
    elif had is None:
        was_at = next((it.items[key][0] for it in lists.begun if key in it.items), 0)
    if now is None:
        # An addition that was tried may have left something behind.
        old = next((it for it in (had, tried, *begun) if it is not None), None)
        if old is None:
            return None
        item = {"key": key, "index": was_at, "old": old}
        return Reason.DELETE, item, _other_states(old, had, begun)
    item = {"key": key, "index": index}
    if had is None or None in begun:
        item = item if tried is None else item | {"tried": tried}
        return Reason.CREATE, item, _other_states(None, had, begun)
    for old in (had, *begun):
        if not same(old, now):
            return Reason.UPDATE, item | {"old": old}, _other_states(old, had, begun)
    return None


def _other_states(old: Any, had: Any, begun: list[Any]) -> tuple[Any, ...]:
    """The states that the item may be in, other than the one that the next call starts from."""
    if old is had and not begun:
        return ()
    return distinct(it for it in (had, *begun) if not same(it, old))
