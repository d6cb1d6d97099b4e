"""Runs blocking functions in threads: fresh work first, and none that can block the exit."""

import asyncio
import contextlib
import contextvars
import itertools
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from trimtab.client.lease_hold import current_hold
from trimtab.scheduling.queue import Priority
from trimtab.settings import ExecutionSettings

_T = TypeVar("_T")
_Work = Callable[[], None]


def new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


class SideLoop:
    """An event loop in a thread of its own, for what handlers must not hold up."""

    def __init__(self, name: str) -> None:
        self.loop = new_loop()
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=[self._serve], name=name, daemon=True).start()

    async def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)

    def _serve(self) -> None:
        self.loop.run_forever()
        if tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks, timeout=1))


class CountingExecutor(ThreadPoolExecutor):
    """Counts the threads of `asyncio.to_thread` against the Lease, as they outlast their tasks."""

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        lease_hold = current_hold.get()
        counted = fn if lease_hold is None else lease_hold.counting_thread()(fn)
        return super().submit(counted, *args, **kwargs)


class Threads:
    """A thread pool. The standard one has no priorities, and waits for stuck threads at exit."""

    def __init__(self, settings: ExecutionSettings) -> None:
        self._settings = settings
        self._queue: queue.PriorityQueue[tuple[int, int, _Work | None]] = queue.PriorityQueue()
        self._order = itertools.count()
        self._threads = 0
        # A call that was cancelled still takes up its thread, so only the thread counts it off.
        self._unfinished: set[_Work] = set()

    async def run(self, function: Callable[[], Any], priority: Priority) -> Any:
        future, work = _prepare(function)
        if (executor := self._settings.executor) is not None:
            executor.submit(work)
            return await future
        self._unfinished.add(work)
        self._queue.put((priority, next(self._order), work))
        if self._threads < min(len(self._unfinished), self._settings.max_workers):
            self._threads += 1
            threading.Thread(target=self._serve, name="trimtab-handler", daemon=True).start()
        return await future

    async def run_alone(self, function: Callable[[], Any]) -> Any:
        """Run it in a thread of its own, outside the pool, since it may run for very long."""
        future, work = _prepare(function)
        threading.Thread(target=work, name="trimtab-daemon", daemon=True).start()
        return await future

    def close(self) -> None:
        for _ in range(self._threads):
            self._queue.put((-1, next(self._order), None))
        self._threads = 0

    def _serve(self) -> None:
        while work := self._queue.get()[2]:
            work()
            self._unfinished.discard(work)
            # An idle thread must not keep the object of its last call alive.
            del work


def _prepare(function: Callable[[], Any]) -> tuple[asyncio.Future[Any], _Work]:
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future = loop.create_future()

    def settle(result: Any, error: BaseException | None) -> None:
        if future.cancelled():
            return
        if error is None:
            future.set_result(result)
        elif isinstance(error, StopIteration):  # A future can't carry this one.
            future.set_exception(RuntimeError("the function raised StopIteration"))
        else:
            future.set_exception(error)

    def work() -> None:
        if future.cancelled():
            return
        result = failure = None
        try:
            result = context.run(function)
        except BaseException as error:
            failure = error
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(settle, result, failure)

    return future, work
