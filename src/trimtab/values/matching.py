"""Decides which item of an old list is which item of a new one, and which of them moved."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress, count
from operator import eq, itemgetter, ne, not_
from typing import Any, Final

import msgspec

from trimtab.values.json import canonical, encode, same, scalar_text
from trimtab.values.paths import Keys

# With repeated items, an exact common subsequence takes a bit of memory for each pair of an old
# and a new item. Past this many pairs, repeats are paired in order, which can cost extra moves.
MAX_EXACT_PAIRS: Final = 400_000_000

_NONE: Final = -1

# What stands for an item when items are compared: equal only if the items are.
Token = Hashable
_Matcher = Callable[[Sequence[Token], Sequence[Token]], "Matching"]


class Matching(msgspec.Struct):
    # For each new item, its index in the old list, or -1 if it was added.
    origins: list[int]
    # The new indexes of the items that moved.
    moved: set[int]
    # The old indexes of the items that are gone.
    removed: list[int]
    # The new indexes of paired items that differ from what they were.
    changed: list[int]

    @property
    def added(self) -> list[int]:
        if _NONE not in self.origins:
            return []
        return [index for index, origin in enumerate(self.origins) if origin == _NONE]


def identities(items: Sequence[Any], fields: Keys) -> list[str] | None:
    """Each item's key, or None unless all have one and no two share it.

    With no fields, an item is a scalar and its own key.
    """
    try:
        if len(fields) == 1:  # One string field is the usual case, so it has a fast path.
            keys = list(map(itemgetter(fields[0]), items))
            if set(map(type, keys)) == {str}:
                return keys if len(set(keys)) == len(keys) else None
        columns = [[item[name] for item in items] for name in fields] or [list(items)]
    except (KeyError, TypeError):
        return None
    for column in columns:
        if set(map(type, column)) != {str}:
            column[:] = map(scalar_text, column)
            if None in column:
                return None
    keys = columns[0] if len(columns) == 1 else list(map("/".join, zip(*columns, strict=True)))
    return keys if len(set(keys)) == len(keys) else None


def identity_of(item: Any, fields: Keys) -> str | None:
    keys = identities([item], fields)
    return keys[0] if keys else None


def identify(
    old: Sequence[Any], new: Sequence[Any], rules: Iterable[Keys]
) -> tuple[Keys, list[str], list[str]] | None:
    """The first rule that identifies every item of both lists, with the keys that it gives."""
    for fields in rules:
        new_keys = identities(new, fields)
        old_keys = None if new_keys is None else identities(old, fields)
        if old_keys is not None and new_keys is not None:
            return fields, old_keys, new_keys
    return None


def match_items(old: list[Any], new: list[Any], rules: Iterable[Keys]) -> Matching:
    if (identified := identify(old, new, rules)) is None:
        if {*map(type, old), *map(type, new)} == {str}:
            return _match(old, new, _match_by_content)
        return _match(list(map(canonical, old)), list(map(canonical, new)), _match_by_content)
    matching = _match(identified[1], identified[2], _match_by_key)
    is_paired = [origin != _NONE for origin in matching.origins]
    olds = list(map(old.__getitem__, compress(matching.origins, is_paired)))
    differs = _differing(olds, list(compress(new, is_paired)))
    matching.changed = list(compress(compress(count(), is_paired), differs))
    return matching


def _differing(old: list[Any], new: list[Any]) -> Iterable[bool]:
    """For each pair of items, whether they differ."""
    alike = list(map(eq, old, new))
    # `==` misses a `1` that became `True`. Encoding all the equal pairs at once rules that out.
    olds, news = list(compress(old, alike)), list(compress(new, alike))
    return map(not_, alike if encode(olds) == encode(news) else map(same, old, new))


def _match(a: Sequence[Token], b: Sequence[Token], match_middle: _Matcher) -> Matching:
    """Most edits are local, so what the lists start and end with alike is set aside first."""
    head, tail = _common_ends(a, b)
    middle = match_middle(a[head : len(a) - tail], b[head : len(b) - tail])
    if not head and not tail:
        return middle
    shifted = [origin if origin == _NONE else origin + head for origin in middle.origins]
    return Matching(
        [*range(head), *shifted, *range(len(a) - tail, len(a))],
        {index + head for index in middle.moved},
        [index + head for index in middle.removed],
        [index + head for index in middle.changed],
    )


def _match_by_key(a: Sequence[Token], b: Sequence[Token]) -> Matching:
    places = dict(zip(a, range(len(a)), strict=True))
    origins = [places.pop(key, _NONE) for key in b]
    moved = {index for index, origin in enumerate(origins) if origin != _NONE}
    return Matching(origins, moved.difference(_longest_rising(origins)), list(places.values()), [])


def _common_ends(a: Sequence[Token], b: Sequence[Token]) -> tuple[int, int]:
    """How many items the lists share at their starts, and how many more at their ends."""
    shorter = min(len(a), len(b))
    head = next(compress(count(), map(ne, a, b)), shorter)
    tail = next(compress(count(), map(ne, reversed(a), reversed(b))), shorter)
    return head, min(tail, shorter - head)


def _match_by_content(a: Sequence[Token], b: Sequence[Token]) -> Matching:
    """Items of a longest common subsequence have stayed, and other equal items have moved.

    Between two items that stayed, the remaining old and new items are paired in order as changed.
    """
    if set(a).isdisjoint(b):
        paired = list(range(min(len(a), len(b))))
        origins = paired + [_NONE] * (len(b) - len(paired))
        return Matching(origins, set(), list(range(len(paired), len(a))), paired)
    origins = _common_subsequence(a, b)
    anchors = [(origin, index) for index, origin in enumerate(origins) if origin != _NONE]
    moved = _pair_equal_leftovers(a, b, origins)
    taken = set(origins)
    changed: list[int] = []
    last_old = last_new = -1
    for next_old, next_new in (*anchors, (len(a), len(b))):
        if next_old - last_old > 1 and next_new - last_new > 1:
            olds = [i for i in range(last_old + 1, next_old) if i not in taken]
            news = [j for j in range(last_new + 1, next_new) if origins[j] == _NONE]
            for i, j in zip(olds, news, strict=False):
                origins[j] = i
                changed.append(j)
        last_old, last_new = next_old, next_new
    removed = sorted(set(range(len(a))).difference(origins))
    return Matching(origins, set(moved), removed, changed)


def _pair_equal_leftovers(a: Sequence[Token], b: Sequence[Token], origins: list[int]) -> list[int]:
    """Fill `origins` in for unpaired items that have an unpaired equal, and return their places."""
    # Equal old items form a linked list: `first` holds its head, and `following` its links.
    first: dict[Token, int] = {}
    following, taken = [_NONE] * len(a), set(origins)
    for i in reversed(range(len(a))):
        if i not in taken:
            following[i], first[a[i]] = first.get(a[i], _NONE), i
    paired = []
    for j, origin in enumerate(origins):
        if origin == _NONE and (i := first.get(b[j], _NONE)) != _NONE:
            origins[j], first[b[j]] = i, following[i]
            paired.append(j)
    return paired


def _common_subsequence(a: Sequence[Token], b: Sequence[Token]) -> list[int]:
    """For each item of `b` in a longest common subsequence its index in `a`, else -1."""
    places = dict(zip(a, range(len(a)), strict=True))
    if len(places) == len(a) and len(set(b)) == len(b):
        return _keep_rising([places.get(item, _NONE) for item in b])
    if len(a) * len(b) <= MAX_EXACT_PAIRS:
        return _exact_subsequence(a, b)
    origins = [_NONE] * len(b)
    _pair_equal_leftovers(a, b, origins)
    return _keep_rising(origins)


def _exact_subsequence(a: Sequence[Token], b: Sequence[Token]) -> list[int]:
    """The classic table, with each row held as the bits of one integer.

    Bit i of a row is 0 where item i of `a` makes the common subsequence longer.
    """
    wanted = set(b)
    places: dict[Token, int] = {}
    for i, item in enumerate(a):
        if item in wanted:
            places[item] = places.get(item, 0) | 1 << i
    row = full = (1 << len(a)) - 1
    rows = []
    for item in b:
        if hits := row & places.get(item, 0):
            row = ((row + hits) | (row - hits)) & full
        rows.append(row)
    origins = [_NONE] * len(b)
    i, j = len(a) - 1, len(b) - 1
    while i >= 0 and j >= 0:
        if a[i] == b[j]:
            origins[j] = i
            i, j = i - 1, j - 1
        elif rows[j] >> i & 1:
            i -= 1
        else:
            j -= 1
    return origins


def _keep_rising(origins: list[int]) -> list[int]:
    """`origins` with -1 for every item outside a longest rising subsequence."""
    kept = [_NONE] * len(origins)
    for index in _longest_rising(origins):
        kept[index] = origins[index]
    return kept


def _longest_rising(origins: list[int]) -> list[int]:
    """The places of a longest rising subsequence of the paired items, which need not move."""
    # For each length, the smallest origin that ends a subsequence of it, and that origin's place.
    ends: list[int] = []
    places: list[int] = []
    previous = [_NONE] * len(origins)
    for index, origin in enumerate(origins):
        if origin == _NONE:
            continue
        length = len(ends) if not ends or origin > ends[-1] else bisect_left(ends, origin)
        if length:
            previous[index] = places[length - 1]
        if length == len(ends):
            ends.append(origin)
            places.append(index)
        else:
            ends[length], places[length] = origin, index
    run = []
    index = places[-1] if places else _NONE
    while index != _NONE:
        run.append(index)
        index = previous[index]
    return run
