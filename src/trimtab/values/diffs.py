"""What a diff is, how it prints, and how it is applied.

The path of a `remove` leads into the old value. Every other path leads into the new one.
"""

import enum
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from trimtab.values.json import MISSING, Placeholder, clone, encode
from trimtab.values.paths import Keys


class DiffOperation(enum.StrEnum):
    """What a `DiffItem` does. Each equals its string: "add", "change", "remove" or "move"."""

    ADD = "add"
    CHANGE = "change"
    REMOVE = "remove"
    MOVE = "move"

    def __repr__(self) -> str:
        return repr(self.value)


class DiffItem(NamedTuple):
    """One difference. It equals the plain tuple `(op, path, old, new)`."""

    op: DiffOperation
    path: Keys
    old: Any
    new: Any

    @property
    def operation(self) -> DiffOperation:
        """Kopf's name for `op`."""
        return self.op

    @property
    def field(self) -> Keys:
        """Kopf's name for `path`."""
        return self.path

    @property
    def old_index(self) -> int | None:
        """For a move, where the item was."""
        return None

    def __repr__(self) -> str:
        return repr(tuple(self))


class Move(DiffItem):
    """A move has a fifth value, which stays out of the tuple so that entries unpack alike."""

    old_index: int = -1

    @classmethod
    def of(cls, path: Keys, old: Any, new: Any, old_index: int) -> Self:
        move = tuple.__new__(cls, (DiffOperation.MOVE, path, old, new))
        move.old_index = old_index
        return move


class Diff(tuple[DiffItem, ...]):
    """A sequence of differences. It equals a list or a tuple of the same entries."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | tuple):
            return NotImplemented
        return tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def apply(self, old: Any) -> Any:
        """The new value, given the old one, which is left as it is. A misfit is a ValueError."""
        try:
            return _apply(self, clone(old))
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError("This diff was not made from that value.") from error

    def describe(self, *, values: bool = True, limit: int = 20) -> list[str]:
        """A short line for each of the first `limit` entries. `values=False` hides the values."""
        lines = [_describe(entry, values) for entry in self[:limit]]
        return [*lines, f"and {len(self) - limit} more"] if len(self) > limit else lines


def _apply(entries: Sequence[DiffItem], value: Any) -> Any:
    # Removed items leave a gap at first, since other entries still count old indexes.
    root = [value]
    gapped: dict[int, list[Any]] = {}
    for entry in entries:
        if entry.op == "remove":
            parent: Any = root
            *above, last = ("0", *entry.path)
            for key in above:
                parent = parent[int(key) if isinstance(parent, list) else key]
            if isinstance(parent, list):
                parent[int(last)] = MISSING
                gapped[id(parent)] = parent
            else:
                del parent[last]
    result = _build([entry for entry in entries if entry.op != "remove"], root[0], 0)
    for items in gapped.values():
        items[:] = [item for item in items if item is not MISSING]
    return None if result is MISSING else result


def _build(entries: Iterable[DiffItem], value: Any, depth: int) -> Any:
    """Apply the entries, none of them a removal, whose first `depth` keys lead to `value`."""
    below: dict[str, list[DiffItem]] = {}
    for entry in entries:
        if len(entry.path) > depth:
            below.setdefault(entry.path[depth], []).append(entry)
        elif entry.op != "move":
            return clone(entry.new)
    if below and isinstance(value, list):
        value = _rearrange(value, below, depth + 1)
        for key, group in below.items():
            value[int(key)] = _build(group, value[int(key)], depth + 1)
    else:
        for key, group in below.items():
            value[key] = _build(group, value[key] if key in value else MISSING, depth + 1)  # noqa: SIM401
    return value


def _rearrange(items: list[Any], below: dict[str, list[DiffItem]], length: int) -> list[Any]:
    """Put added and moved items at their indexes, and the others in order between them."""
    placed = {}
    for key, group in below.items():
        for entry in group:
            if len(entry.path) == length and entry.old_index is not None:
                placed[int(key)], items[entry.old_index] = items[entry.old_index], MISSING
            elif len(entry.path) == length and entry.op == "add":
                placed[int(key)] = None
    others = [item for item in reversed(items) if item is not MISSING]
    size = len(others) + len(placed)
    return [placed[index] if index in placed else others.pop() for index in range(size)]


def _describe(entry: DiffItem, values: bool) -> str:
    keys = "".join(
        f".{key}" if key and "." not in key else f"[{_brief(key)}]" for key in entry.path
    )
    text = f"{entry.op} {keys.removeprefix('.')}".rstrip()
    if entry.op == "move":
        text += f" (was at {entry.old_index})"
    if not values:
        return text
    if entry.op == "change":
        return f"{text}: {_brief(entry.old)} -> {_brief(entry.new)}"
    return f"{text}: {_brief(entry.old if entry.op == 'remove' else entry.new)}"


def _brief(value: Any) -> str:
    if isinstance(value, Placeholder):
        return str(value)
    text = encode(value).decode().replace('"\\u0000unknown"', "UNKNOWN")
    return text if len(text) <= 80 else text[:77] + "..."
