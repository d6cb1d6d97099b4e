"""Works out the diff of two JSON values, as a whole or as seen through a path."""

from collections.abc import Iterator, Mapping
from functools import partial
from operator import itemgetter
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
            entries = _compare_each(old, new, steps[position + 1 :], rules, keys, ((), ()))
            old, new = ([] if side is MISSING else side for side in (old, new))
            return Change(old, new, Diff(entries))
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

    def lists(self, old: list[Any], new: list[Any], was: Keys, now: Keys, keys: ListKeys) -> None:
        matching = match_items(old, new, self.rules.identity_rules(keys))
        inner, entries, origins = keys.child(), self.entries, matching.origins
        start, is_nested = len(entries), False
        entries += [_make((_REMOVE, (*was, str(i)), old[i], None)) for i in matching.removed]
        entries += [_make((_ADD, (*now, str(j)), None, new[j])) for j in matching.added]
        for j in sorted(matching.moved):
            entries.append(Move.of((*now, str(j)), old[origins[j]], new[j], origins[j]))
        for j in matching.changed:
            before, after = old[origins[j]], new[j]
            if type(before) is str:  # A shortcut: a string that differs has nothing inside.
                entries.append(_make((_CHANGE, (*now, str(j)), before, after)))
            else:
                is_nested = True
                self.values(before, after, (*was, str(origins[j])), (*now, str(j)), inner)
        # Changes of strings alone, or moves alone, are in order as they are.
        if (
            matching.removed
            or len(old) != len(new)
            or is_nested
            or (matching.moved and matching.changed)
        ):
            entries[start:] = _by_index(entries[start:], len(now))


def _entry(old: Any, new: Any, was: Keys, now: Keys) -> DiffItem:
    if old is MISSING:
        return _make((_ADD, now, None, new))
    if new is MISSING:
        return _make((_REMOVE, was, old, None))
    return _make((_CHANGE, now, old, new))


def _differing_items(
    old: list[Any], new: list[Any], rules: list[Keys]
) -> Iterator[tuple[int, int, bool]]:
    """Yield (old index or -1, new index or -1, moved). A moved and changed item comes twice."""
    matching = match_items(old, new, rules)
    origins = matching.origins
    yield from ((i, -1, False) for i in matching.removed)
    yield from ((-1, j, False) for j in matching.added)
    yield from ((origins[j], j, True) for j in sorted(matching.moved))
    yield from ((origins[j], j, False) for j in matching.changed)


def _by_index(entries: list[DiffItem], depth: int) -> list[DiffItem]:
    if len(entries) < 2:
        return entries
    ranks = [2 * int(entry[1][depth]) + (entry[0] is not _REMOVE) for entry in entries]
    return [entry for _, entry in sorted(zip(ranks, entries, strict=True), key=itemgetter(0))]


def _compare_each(
    old: Any,
    new: Any,
    rest: tuple[Step, ...],
    rules: DiffRules,
    keys: ListKeys,
    paths: tuple[Keys, Keys],
) -> list[DiffItem]:
    """Entries for a `[]` and the steps after it: one index for each `[]`, and whole values."""
    was, now = paths
    olds: Any = [] if old is MISSING else old
    news: Any = [] if new is MISSING else new
    if not (isinstance(olds, list) and isinstance(news, list)):
        return [] if same(old, new) else [_entry(old, new, was, now)]
    entries: list[DiffItem] = []
    for i, j, moved in _differing_items(olds, news, rules.identity_rules(keys)):
        before, after = olds[i] if i >= 0 else MISSING, news[j] if j >= 0 else MISSING
        places = (*was, str(i)), (*now, str(j))
        if moved:
            entries += [] if rest else [Move.of(places[1], before, after, i)]
            continue
        inner = keys.child()
        for position, step in enumerate(rest):
            if isinstance(step, Each):
                entries += _compare_each(before, after, rest[position + 1 :], rules, inner, places)
                break
            before, after, inner = follow(step, before, after, inner)
        else:
            entries += [] if same(before, after) else [_entry(before, after, *places)]
    return _by_index(entries, len(now))
