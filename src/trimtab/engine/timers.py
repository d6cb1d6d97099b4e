"""Timers: their ticks take turns in the queue, like passes."""

import asyncio

from trimtab.core.retries import SHORTEST_RETRY
from trimtab.core.state import Progress
from trimtab.engine.runners import Runner
from trimtab.engine.tracked import Tracked
from trimtab.registry.handlers import Handler
from trimtab.runtime.queue import Priority
from trimtab.runtime.workers import Turn


class Timer(Runner):
    """Between ticks it is an entry in the loop's schedule, not a task."""

    __slots__ = ("_alarm", "_says_ready")

    def __init__(self, tracked: Tracked, handler: Handler) -> None:
        super().__init__(tracked, handler)
        self._alarm: asyncio.TimerHandle | None = None
        self._says_ready = False
        self._tick_in(self._initial_delay())

    @property
    def maintains(self) -> bool:
        return (self.handler.timing.interval, self.handler.timing.idle) != (None, None)

    def stop(self) -> None:
        super().stop()
        if self._alarm is not None:
            self._alarm.cancel()

    def edited(self) -> None:
        timing = self.handler.timing
        if timing.idle is not None and timing.interval is None and not self.attempts:
            self._tick_in(timing.idle)

    def is_behind(self, generation: int) -> bool:
        return self.vouches and self.generation < generation

    def catch_up(self) -> None:
        if self.vouches and not self.is_running and self.is_behind(self._newest_generation()):
            self._tick_in(0)

    async def run(self, turn: Turn) -> None:
        tracked, timing, loop = self.tracked, self.handler.timing, self.tracked.kind.services.loop
        if self.is_stopping or tracked.gone:
            return
        tracked.claim_task()
        began = loop.time()
        if timing.idle is not None and (early := tracked.changed_at + timing.idle - began) > 0.001:
            self._tick_in(early)
            return
        self.is_running = True
        try:
            verdict = await self._attempt(turn, will_repeat=timing.interval is not None)
        finally:
            self.is_running = False
        if self.is_stopping:
            tracked.wake()
        elif verdict.progress is Progress.RETRYING:
            self._tick_in(max(verdict.delay, SHORTEST_RETRY))
        elif timing.interval is not None:
            elapsed = (loop.time() - began) % timing.interval if timing.sharp else 0
            self._tick_in(timing.interval - elapsed)
        self.catch_up()

    def _heard(self, ready: bool | None) -> bool | None:
        """`ready=True` waits for the end of the call, which may yet raise or return a result."""
        if ready is not None:
            self.vouches, self._says_ready = True, ready
        return False if ready is False else None

    def _call_ended(self) -> bool:
        keeper, says_ready, self._says_ready = self.tracked.status_keeper, self._says_ready, False
        if not (says_ready and keeper is not None and keeper.is_held):
            return False
        keeper.report(None, None, True)
        return True

    def _tick_in(self, delay: float) -> None:
        services = self.tracked.kind.services
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm = services.loop.call_later(
            delay, services.workers.add, self, Priority.BACKGROUND
        )
