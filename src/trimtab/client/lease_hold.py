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
    """The Lease is lost. That cancels its work, so this error is a cancellation too."""


class LeaseHold:
    """One unbroken hold of one Lease. Its methods are safe in any thread."""

    def __init__(self, shard: int, until: float) -> None:
        self.shard = shard
        self.until = until
        # What is at work under this hold. A thread goes on after its task is cancelled.
        self.tasks: set[asyncio.Task[Any]] = set()
        self.threads: set[object] = set()
        self.is_draining = self.was_given_up = False
        # After a drain has failed, no other is tried before this time.
        self.stays_until = 0.0
        self._has_ended = False
        # Each wakes one caller of `wait_until_idle`, on that caller's own event loop.
        self._wakers: set[Callable[[], object]] = set()

    @property
    def is_valid(self) -> bool:
        """Once false it stays so, even if a renewal succeeds after all."""
        if clock() >= self.until:
            self._has_ended = True
        return not self._has_ended

    @property
    def is_busy(self) -> bool:
        return bool(self.tasks or self.threads)

    async def wait_until_idle(self, seconds: float | None = None) -> bool:
        """Whether all its tasks and threads have ended within that time."""
        work_ended = asyncio.Event()
        wake = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, work_ended.set)
        self._wakers.add(wake)
        try:
            async with asyncio.timeout(seconds):
                while self.is_busy:
                    await work_ended.wait()
                    work_ended.clear()
        except TimeoutError:
            return not self.is_busy
        finally:
            self._wakers.discard(wake)
        return True

    def extend(self, until: float) -> None:
        if self.is_valid:
            self.until = until

    def begin_drain(self) -> None:
        self.is_draining = True

    def abandon_drain(self, stays_until: float) -> None:
        self.is_draining, self.stays_until = False, stays_until

    def end(self, *, is_given_up: bool = False) -> None:
        self.was_given_up = self.was_given_up or (is_given_up and self.is_valid)
        self._has_ended = True

    def check(self) -> None:
        if not self.is_valid:
            raise LeaseLostError(f"This replica no longer holds shard {self.shard}.")

    def enter(self) -> None:
        """The running task, and whatever it starts, work under this hold from now on."""
        self.check()
        current_hold.set(self)
        if (task := asyncio.current_task()) is not None and task not in self.tasks:
            self.tasks.add(task)
            task.add_done_callback(self._task_ended)

    def run(self, function: Callable[[], Any]) -> Any:
        """Call it in this thread, unless the hold has ended while it waited for a thread."""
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
            self._wake()

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        self._wake()

    def _wake(self) -> None:
        for wake in tuple(self._wakers):
            with contextlib.suppress(RuntimeError):  # The waiter's loop has closed.
                wake()


current_hold: ContextVar[LeaseHold | None] = ContextVar("trimtab.lease_hold", default=None)


def check_hold() -> None:
    if (lease_hold := current_hold.get()) is not None:
        lease_hold.check()
