"""Runs a coroutine on an event loop of its own, beside code that blocks."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from typing import Any


class Background:
    """It starts at once. Whoever made it must call `stop`, and look at `error`."""

    def __init__(self, work: Coroutine[Any, Any, None], name: str) -> None:
        self.error: Exception | None = None
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._task = self._loop.create_task(work)
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def call(self, function: Callable[[], object]) -> None:
        """Call it on the loop, unless the work has ended."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function)

    def stop(self) -> None:
        self.call(self._task.cancel)
        self._thread.join()

    def _run(self) -> None:
        with self._runner, contextlib.suppress(asyncio.CancelledError):
            try:
                self._loop.run_until_complete(self._task)
            except Exception as error:
                self.error = error
                while isinstance(self.error, ExceptionGroup):
                    self.error = self.error.exceptions[0]
