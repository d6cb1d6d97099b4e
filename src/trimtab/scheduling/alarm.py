"""An alarm holds at most one call for later. Setting it again replaces that call."""

from collections.abc import Callable
from typing import Any

from trimtab.scheduling.clock import Clock, Scheduled


class Alarm:
    """It refers to its callback only while it is set, so it makes no cycle with its owner."""

    __slots__ = ("_clock", "_due", "_scheduled")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._scheduled: Scheduled | None = None
        self._due = 0.0

    @property
    def is_set(self) -> bool:
        return self._scheduled is not None

    def set(self, delay: float | None, callback: Callable[..., object], *args: Any) -> None:
        """Call it after so many seconds. If the delay is None, the alarm is only cancelled."""
        self.cancel()
        if delay is not None:
            self._due = self._clock.monotonic() + delay
            self._scheduled = self._clock.call_later(delay, self._ring, callback, args)

    def set_unless_sooner(self, delay: float, callback: Callable[[], object]) -> None:
        if self._scheduled is None or self._due > self._clock.monotonic() + delay:
            self.set(delay, callback)

    def cancel(self) -> None:
        if self._scheduled is not None:
            self._scheduled.cancel()
            self._scheduled = None

    def _ring(self, callback: Callable[..., object], args: tuple[Any, ...]) -> None:
        self._scheduled = None
        callback(*args)
