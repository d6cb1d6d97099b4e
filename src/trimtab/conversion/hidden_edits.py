"""Finds the kept values that would hide an edit, with few conversions.

Say that v2's `exact` overrides its `size`, and v1 has only `size`. If `size` is edited at v1 and
the kept `exact` is put back, the next read shows the old size, so that `exact` must go. Only a
conversion back can tell, and it costs as much for one value as for all. So values are tried a
field at a time, and one conversion judges that field in every item.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, Final

from trimtab.values.json import Json
from trimtab.values.paths import Keys

_MOST_TRIALS: Final = 200
# For more kept values than `_LARGE`, whose trials take long. The API server waits 30 s.
_MOST_LARGE_TRIALS: Final = 60
_LARGE: Final = 1000
# More keys than this at one place are the names of entries, and not of fields.
_MOST_FIELDS: Final = 32
_SAMPLES: Final = 8

# The paths of the edits that are hidden if just these kept values are put back.
Trial = Callable[[frozenset[Keys]], Awaitable[set[Keys]]]
# For the path of each hidden edit, that of the kept value which is thought to hide it.
_Blame = dict[Keys, Keys]


class OutOfTrialsError(Exception):
    """The search has stopped. What it has not tried is kept."""


class HiderSearch:
    def __init__(self, marks: dict[Keys, str], trial: Trial, edited: Json, converted: Json) -> None:
        """`marks` has a mark of each kept value, by its path in `converted`."""
        self._marks, self._trial = marks, trial
        self._edited, self._converted = edited, converted
        self._limit = _MOST_TRIALS if len(marks) <= _LARGE else _MOST_LARGE_TRIALS
        self._results: dict[frozenset[Keys], set[Keys]] = {}
        self._harmless: set[Keys] = set()
        self._shapes = _shapes(marks)
        self.hiders: set[Keys] = set()

    async def run(self) -> None:
        """Fills in `hiders`."""
        await self._by_halves(_grouped(self._marks, self._shapes.__getitem__), self._field)

    async def _hidden_by(self, paths: Iterable[Keys]) -> set[Keys]:
        """The edits that these values hide, if the harmless ones are put back with them."""
        tried = frozenset(self._harmless.union(paths))
        if tried not in self._results:
            if len(self._results) >= self._limit:
                raise OutOfTrialsError
            self._results[tried] = await self._trial(tried)
        return self._results[tried]

    async def _by_halves(
        self, groups: Sequence[list[Keys]], settle: Callable[[list[Keys]], Awaitable[None]]
    ) -> None:
        """Keeps the groups that hide nothing, and hands each other one to `settle`."""
        paths = [path for group in groups for path in group]
        if not paths or not await self._hidden_by(paths):
            self._harmless.update(paths)
        elif len(paths) == 1:
            self.hiders.update(paths)
        elif len(groups) == 1:
            await settle(paths)
        else:
            await self._by_halves(groups[: len(groups) // 2], settle)
            await self._by_halves(groups[len(groups) // 2 :], settle)

    async def _field(self, paths: list[Keys]) -> None:
        """The values of one field in several items, of which some hide an edit."""
        hidden = await self._hidden_by(paths)
        for blame in self._guesses(paths, hidden):
            if await self._confirms(blame, paths):
                return
        if len(hidden) > 1 and await self._confirms(await self._traced(paths, hidden), paths):
            return
        # Several values hide the same edit, then. Equal ones are likely to behave alike.
        classes = _grouped(paths, self._marks.__getitem__)
        await self._by_halves(classes if len(classes) <= _SAMPLES else [paths], self._crowd)

    def _guesses(self, paths: list[Keys], hidden: set[Keys]) -> Iterator[_Blame]:
        """Blame the value in the edited item: most converters keep items' names or positions."""
        for spell in (_with_names, lambda path, _: path):
            owners = {}
            for path in paths:
                steps = zip(spell(path, self._converted), self._shapes[path], strict=True)
                owners[tuple(step for step, field in steps if field is None)] = path
            known, depth = set().union(*owners), self._shapes[paths[0]].count(None)
            items = {
                edit: tuple(it for it in spell(edit, self._edited) if it in known)[:depth]
                for edit in hidden
            }
            if all(it in owners for it in items.values()):
                yield {edit: owners[it] for edit, it in items.items()}

    async def _traced(self, paths: list[Keys], hidden: set[Keys]) -> _Blame:
        """Numbers the values. Each trial then reveals one bit of every culprit's number."""
        numbers = dict.fromkeys(hidden, 0)
        for bit in (1 << it for it in range(len(paths).bit_length())):
            tried = (path for number, path in enumerate(paths, 1) if number & bit)
            for edit in hidden & await self._hidden_by(tried):
                numbers[edit] |= bit
        is_clear = all(0 < it <= len(paths) for it in numbers.values())
        return {edit: paths[it - 1] for edit, it in numbers.items()} if is_clear else {}

    async def _confirms(self, blame: _Blame, paths: list[Keys]) -> bool:
        """If the blame holds up, it settles these paths."""
        suspects = sorted(set(blame.values()))
        others = set(paths).difference(suspects)
        if not suspects or await self._hidden_by(others):
            return False
        # One suspect might hide all the edits. So half of them must hide their own, and no more.
        if half := set(suspects[1::2]):
            expected = {edit for edit, path in blame.items() if path in half}
            if await self._hidden_by(others | half) != expected:
                return False
        self._harmless |= others
        self.hiders.update(suspects)
        return True

    async def _crowd(self, paths: list[Keys]) -> None:
        """To try thousands one by one would take too long, so a sample may speak for all."""
        if len(paths) > 2 * _SAMPLES:
            for number in range(_SAMPLES):
                if not await self._hidden_by([paths[number * (len(paths) - 1) // (_SAMPLES - 1)]]):
                    break
            else:
                self.hiders.update(paths)
                return
        await self._by_halves([[it] for it in paths], self._crowd)


def _grouped(paths: Iterable[Keys], key: Callable[[Keys], Hashable]) -> list[list[Keys]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return list(groups.values())


def _shapes(paths: Collection[Keys]) -> dict[Keys, tuple[str | None, ...]]:
    """Each path with None for the steps that pick an item. Values of one field share a shape."""
    shapes: dict[Keys, tuple[str | None, ...]] = dict.fromkeys(paths, ())
    depth = 0
    while paths := [it for it in paths if len(it) > depth]:
        for siblings in _grouped(paths, shapes.__getitem__):
            steps, rests = {it[depth] for it in siblings}, {it[depth + 1 :] for it in siblings}
            # Outside any item, several keys with the same fields under them are a map's entries.
            is_map = None not in shapes[siblings[0]] and len(steps) > max(2, len(rests))
            are_items = is_map or len(steps) > _MOST_FIELDS or all(map(str.isdecimal, steps))
            for path in siblings:
                shapes[path] += (None if are_items else path[depth],)
        depth += 1
    return shapes


def _with_names(path: Keys, value: Any) -> Keys:
    """The path with the names of list items for their positions, where they have names."""
    steps = []
    for step in path:
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
            steps.append(str(value.get("name", step)) if isinstance(value, dict) else step)
        else:
            value = value.get(step) if isinstance(value, dict) else None
            steps.append(step)
    return tuple(steps)
