"""Works out the diff of two JSON values, as a whole or as seen through a path."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec

from trimtab.errors import DeclarationError
from trimtab.values.diffs import Diff, DiffItem, DiffOperation, Move
from trimtab.values.json import MISSING, same
from trimtab.values.list_keys import NO_KEYS, ListKeys
from trimtab.values.matching import match_items
from trimtab.values.paths import Each, Key, Keys, Path, Step

Lists = Literal["items", "whole"]
KeySpec = str | tuple[str, ...] | list[str]
_Steps = tuple[Step, ...]

_ADD, _CHANGE, _REMOVE = DiffOperation.ADD, DiffOperation.CHANGE, DiffOperation.REMOVE
# Several times faster than a named tuple's own constructor.
_make = partial(tuple.__new__, DiffItem)


class DiffRules(msgspec.Struct, frozen=True):
    # None leaves it to the path: lists are whole unless the path reaches into one.
    by_item: bool | None = True
    key: Keys = ()
    # For diffs of whole lists only: null counts as absence, and `1` as `True`.
    loose: bool = False

    def identity_rules(self, keys: ListKeys) -> list[Keys]:
        """The sets of fields that may identify a list's items, in the order to try them."""
        return [fields for fields in (self.key, keys.keys, ("name",)) if fields]


class Change(NamedTuple):
    """What a handler sees. `old` and `new` are MISSING where there was or is nothing."""

    old: Any
    new: Any
    diff: Diff


def diff(old: Any, new: Any, *, key: KeySpec | None = None, lists: Lists = "items") -> Diff:
    """The differences between two JSON values, such that `diff(old, new).apply(old) == new`.

    Lists are compared item by item, unless `lists=` says otherwise. `key=` names the field, or the
    fields, that tell items apart. Failing that, their `name` does, or else their content.
    """
    rules = DiffRules(by_item=check_lists(lists) == "items", key=parse_key(key, lists))
    old, new = (
        dict(side) if type(side) is not dict and isinstance(side, Mapping) else side
        for side in (old, new)
    )
    return compare(old, new, None, rules).diff


def check_lists(lists: Any) -> Any:
    if lists not in ("items", "whole"):
        raise DeclarationError(f"lists= is 'items' or 'whole', not {lists!r}")
    return lists


def parse_key(key: KeySpec | None, lists: Lists | None) -> Keys:
    if key is None:
        return ()
    names = (key,) if isinstance(key, str) else key
    if not (isinstance(names, list | tuple) and names and all(n and type(n) is str for n in names)):
        raise DeclarationError(f"key= is a field's name or a tuple of names, not {key!r}")
    if lists == "whole":
        raise DeclarationError("key= matches items, which lists='whole' turns off; drop one")
    return tuple(names)


def compare(
    old: Any, new: Any, path: Path | None, rules: DiffRules, keys: ListKeys = NO_KEYS
) -> Change:
    steps = path.steps if path else ()
    into_list = path is not None and path.has_list_brackets
    for position, step in enumerate(steps):
        if isinstance(step, Each):
            walk = _Walk(rules, by_item=True)
            walk.along(steps[position:], old, new, (), (), keys)
            old, new = ([] if side is MISSING else side for side in (old, new))
            return Change(old, new, Diff(walk.entries))
        if isinstance(step, Key) and step.index is not None:
            into_list = into_list or isinstance(old, list) or isinstance(new, list)
        old, new, keys = follow(step, old, new, keys)
    by_item = into_list if rules.by_item is None else rules.by_item
    walk = _Walk(rules, by_item)
    walk.values(old, new, (), (), keys)
    return Change(old, new, Diff(walk.entries))


def follow(step: Step, old: Any, new: Any, keys: ListKeys) -> tuple[Any, Any, ListKeys]:
    """Take one step, other than `[]`, on both sides."""
    assert not isinstance(step, Each)
    below = keys.child(step.name if isinstance(step, Key) else None)
    return step.follow(old), step.follow(new), below


class _Walk:
    """Collects entries. `was` and `now` are a value's paths in the old and the new document."""

    def __init__(self, rules: DiffRules, by_item: bool) -> None:
        self.rules = rules
        self.by_item = by_item
        self.loose = rules.loose and not by_item
        self.entries: list[DiffItem] = []

    def values(self, old: Any, new: Any, was: Keys, now: Keys, keys: ListKeys) -> None:
        if self.loose:
            old, new = MISSING if old is None else old, MISSING if new is None else new
            if old == new:
                return
        if isinstance(old, dict) and isinstance(new, dict):
            self.mappings(old, new, was, now, keys)
        elif same(old, new):
            return
        elif self.by_item and isinstance(old, list) and isinstance(new, list):
            self.lists(old, new, was, now, keys)
        else:
            self.entries.append(_entry(old, new, was, now))

    def mappings(
        self, old: dict[str, Any], new: dict[str, Any], was: Keys, now: Keys, keys: ListKeys
    ) -> None:
        if old.keys() != new.keys():
            for name in new:
                if name not in old:
                    self.values(MISSING, new[name], (), (*now, name), NO_KEYS)
            for name in old:
                if name not in new:
                    self.values(old[name], MISSING, (*was, name), (), NO_KEYS)
        for name, before in old.items():
            after = new.get(name, before)
            if before != after or not (self.loose or type(before) is str or same(before, after)):
                self.values(before, after, (*was, name), (*now, name), keys.child(name))

    def along(
        self, steps: _Steps, old: Any, new: Any, was: Keys, now: Keys, keys: ListKeys
    ) -> None:
        """Compare what the steps lead to as whole values. Paths get one index for each `[]`."""
        for position, step in enumerate(steps):
            if not isinstance(step, Each):
                old, new, keys = follow(step, old, new, keys)
                continue
            olds: Any = [] if old is MISSING else old
            news: Any = [] if new is MISSING else new
            if isinstance(olds, list) and isinstance(news, list):
                self.lists(olds, news, was, now, keys, steps[position + 1 :])
                return
            break
        if not same(old, new):
            self.entries.append(_entry(old, new, was, now))

    def lists(
        self,
        old: list[Any],
        new: list[Any],
        was: Keys,
        now: Keys,
        keys: ListKeys,
        rest: _Steps | None = None,
    ) -> None:
        """Compare item by item: in depth or, after a path's `[]`, along the `rest` of that path."""
        matching = match_items(old, new, self.rules.identity_rules(keys))
        inner, entries, origins = keys.child(), self.entries, matching.origins
        start, is_nested = len(entries), False
        compare_item = self.values if rest is None else partial(self.along, rest)
        if rest:
            for i in matching.removed:
                compare_item(old[i], MISSING, (*was, str(i)), now, inner)
            for j in matching.added:
                compare_item(MISSING, new[j], was, (*now, str(j)), inner)
        else:
            entries += [_make((_REMOVE, (*was, str(i)), old[i], None)) for i in matching.removed]
            entries += [_make((_ADD, (*now, str(j)), None, new[j])) for j in matching.added]
            for j in sorted(matching.moved):
                entries.append(Move.of((*now, str(j)), old[origins[j]], new[j], origins[j]))
        for j in matching.changed:
            before, after = old[origins[j]], new[j]
            if type(before) is str and not rest:  # A fast path: a string has nothing inside.
                entries.append(_make((_CHANGE, (*now, str(j)), before, after)))
            else:
                is_nested = True
                compare_item(before, after, (*was, str(origins[j])), (*now, str(j)), inner)
        # Changes of strings alone, or moves alone, are in order already.
        is_resized = matching.removed or len(old) != len(new)
        if is_resized or is_nested or (matching.moved and matching.changed):
            # Entries go by index, and at one index a removal comes first.
            depth = max(len(was), len(now))
            entries[start:] = sorted(
                entries[start:], key=lambda it: 2 * int(it[1][depth]) + (it[0] is not _REMOVE)
            )


def _entry(old: Any, new: Any, was: Keys, now: Keys) -> DiffItem:
    if old is MISSING:
        return _make((_ADD, now, None, new))
    if new is MISSING:
        return _make((_REMOVE, was, old, None))
    return _make((_CHANGE, now, old, new))
