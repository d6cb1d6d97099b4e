"""The clock: one of the three seams through which a controller reaches the outside."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any, Protocol


class Scheduled(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since 1970, for times that are stored or shown."""

    def monotonic(self) -> float:
        """Seconds that never go back, for how long something has taken."""

    def call_later(self, delay: float, callback: Callable[..., object], /, *args: Any) -> Scheduled:
        """Only for the event loop's own thread."""

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Safe in any thread, even in one that outlives the event loop."""


class SystemClock:
    """The machine's own time, with callbacks on the running event loop."""

    now = staticmethod(time.time)
    monotonic = staticmethod(time.monotonic)

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def call_later(self, delay: float, callback: Callable[..., object], /, *args: Any) -> Scheduled:
        return self._loop.call_later(delay, callback, *args)

    def call_soon(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)


def timestamp(seconds: float | None = None) -> str:
    """That moment, or else the present one, as Kubernetes writes it."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


async def pause(seconds: float | None, stop: asyncio.Event) -> None:
    """Sleep for so long, or until the event is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await stop.wait()
