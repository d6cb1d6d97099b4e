"""The right to work on a shard's objects, which every handler's start and every write checks."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any

# Unlike `time.monotonic`, this one runs on while the machine is suspended.
clock: Callable[[], float] = (
    functools.partial(time.clock_gettime, time.CLOCK_BOOTTIME)
    if hasattr(time, "CLOCK_BOOTTIME")
    else time.monotonic
)


class LeaseLostError(asyncio.CancelledError):
    """The work is about to be cancelled anyway, so it ends in the same way."""


class LeaseHold:
    """One unbroken hold of one Lease. Threads share it."""

    def __init__(self, shard: int, until: float) -> None:
        self.shard = shard
        self.until = until
        # What is at work under it. A thread goes on after its task is cancelled.
        self.tasks: set[asyncio.Task[Any]] = set()
        self.threads: set[object] = set()
        self.is_draining = self.was_given_up = False
        # It could not be drained, and is not asked again before then.
        self.stays_until = 0.0
        self._has_ended = False

    @property
    def is_valid(self) -> bool:
        """Once false it stays so, even if a renewal succeeds after all."""
        if clock() >= self.until:
            self._has_ended = True
        return not self._has_ended

    @property
    def is_busy(self) -> bool:
        return bool(self.tasks or self.threads)

    def end(self, *, is_given_up: bool = False) -> None:
        self.was_given_up = self.was_given_up or (is_given_up and self.is_valid)
        self._has_ended = True

    def check(self) -> None:
        if not self.is_valid:
            raise LeaseLostError(f"This replica no longer holds shard {self.shard}.")

    def enter(self) -> None:
        """The running task, and whatever it starts, is bound by it from now on."""
        self.check()
        current_hold.set(self)
        if (task := asyncio.current_task()) is not None and task not in self.tasks:
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)

    def run(self, function: Callable[[], Any]) -> Any:
        """In a thread, which it may have waited for."""
        with self.counting_thread():
            self.check()
            return function()

    @contextlib.contextmanager
    def counting_thread(self) -> Generator[None, None, None]:
        self.threads.add(token := object())
        try:
            yield
        finally:
            self.threads.discard(token)


current_hold: ContextVar[LeaseHold | None] = ContextVar("trimtab.lease_hold", default=None)


def check_hold() -> None:
    if (lease_hold := current_hold.get()) is not None:
        lease_hold.check()
