"""An event loop whose time jumps to its next alarm, so that every sleep on it is virtual.

It does not wait for threads, so handlers that wait on it are `async def`.
"""

import asyncio
import selectors

_DAY = 86400.0


class _JumpingSelector(selectors.SelectSelector):
    """Where the loop would block, this moves the time instead."""

    def __init__(self, jump):
        super().__init__()
        self._jump = jump

    def select(self, timeout=None):
        if timeout != 0:
            self._jump(timeout)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now = self._until = 0.0
        self._has_alarms = False
        super().__init__(_JumpingSelector(self._jump))

    def time(self):
        return self._now

    def advance(self, seconds):
        """Run all that is due within so many seconds."""
        self._run_for(seconds)
        self._now = self._until

    def run_out(self):
        """Move past every pending alarm, and those that they set, until there is none."""
        self._run_for(_DAY)
        assert not self._has_alarms, "It is still busy after a day."

    def _run_for(self, seconds):
        self._until = self._now + seconds
        self.run_forever()

    def _jump(self, timeout):
        self._has_alarms = timeout is not None
        if timeout is None or self._now + timeout > self._until:
            self.stop()
        else:
            self._now += timeout


class VirtualClock:
    """The controller's clock seam, on a `VirtualLoop`."""

    def __init__(self, loop):
        self.monotonic = loop.time
        self.call_later = loop.call_later
        self.call_soon = loop.call_soon

    def now(self):
        return 1_800_000_000 + self.monotonic()
