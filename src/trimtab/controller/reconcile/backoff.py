"""How long a reconciler waits: after errors, and when it seems to keep waking itself."""

from collections.abc import Iterable
from typing import Final

import msgspec

from trimtab.values.backoff import growing_delay

FIRST_BACKOFF: Final = 0.25
_LONGEST_BACKOFF: Final = 300.0

# An event that comes later than this after a run was not caused by that run.
_ECHO: Final = 0.5
# A streak longer than this is slowed down.
_TOLERATED: Final = 10.0
_LONGEST_DAMPING: Final = 60.0

# A field is fought over once it has been put back this often, each time within this many seconds
# of the last. That is long enough for a rival that only looks every ten minutes.
_REPAIRS_IN_A_FIGHT: Final = 5
_LONGEST_LULL: Final = 900.0


def backoff(failures: int, first: float, chance: float) -> float:
    """The seconds to wait. `chance` is random, from 0 to 1, to spread objects that fail at once."""
    return round(growing_delay(failures, first, max(first, _LONGEST_BACKOFF)) * (1 + chance / 2), 2)


class LoopDamper(msgspec.Struct):
    """Counts runs that follow hard on one another, each by the odds that it caused the next."""

    streak: float = 0.0
    ended: float = float("-inf")

    def woken(self, now: float, self_caused: float) -> None:
        self.streak = self.streak + self_caused if now <= self.ended + _ECHO else 0.0

    def run_ended(self, now: float) -> None:
        self.ended = now

    def time_left(self, now: float) -> float:
        return self.ended + self.delay - now

    @property
    def delay(self) -> float:
        excess = min(self.streak - _TOLERATED, 20)
        return min(_LONGEST_DAMPING, 0.1 * 2**excess) if excess > 0 else 0.0


class Repairs:
    """Counts how often a reconciler has put back each field, to tell a fight from a stray edit."""

    __slots__ = ("_counts", "_fight")

    def __init__(self) -> None:
        # By child and field: the repairs in a row, and the time of the last. The oldest is first.
        self._counts: dict[tuple[str, str], tuple[int, float]] = {}
        self._fight = ("", float("-inf"))

    def count(self, child: str, fields: Iterable[str], now: float) -> list[str]:
        """Notes one repair of these fields, and returns those of them that are fought over."""
        counts, contested = self._counts, []
        while counts and counts[oldest := next(iter(counts))][1] < now - _LONGEST_LULL:
            del counts[oldest]
        for field in fields:
            count = counts.pop((child, field), (0, now))[0] + 1
            counts[child, field] = (count, now)
            if count >= _REPAIRS_IN_A_FIGHT:
                contested.append(field)
        return contested

    def note_fight(self, description: str, now: float) -> None:
        self._fight = (description, now)

    def fight(self, now: float) -> str | None:
        """The description of a fight that is recent enough to be why the reconciler is slowed."""
        description, noted = self._fight
        return description if now - noted <= _LONGEST_DAMPING else None
