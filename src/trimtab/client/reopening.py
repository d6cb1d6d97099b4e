"""Notes how each watch ends, and decides how soon to open the next.

The end of a watch is routine, however it comes about: servers time them out, and load balancers
close them. But watches that can't bring anything, because each is closed as it opens or always
in the middle of its first event, must neither be opened in a hot loop nor be relied on.
"""

import math
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Final

from trimtab.client.collection import Collection, RawEvent
from trimtab.client.errors import WatchClosedError
from trimtab.values.backoff import growing_delay

# A watch that stays open for this long has had the time to bring what was waiting.
PROVEN_AFTER: Final = 0.25

# Fruitless watches in a row. The second number takes some 15 s, which no passing hiccup does.
_LIST_AFTER: Final = 5
_REPORT_AFTER: Final = 8
_LONGEST_DELAY: Final = 10.0


class Reopening:
    def __init__(self) -> None:
        # Watches in a row that could not have brought anything.
        self._fruitless = 0
        # Whether the last one lacked the server's orderly end.
        self.was_closed = False

    @property
    def is_futile(self) -> bool:
        """If so, the caller must list before each watch, or it would hear of nothing."""
        return self._fruitless >= _LIST_AFTER

    @property
    def is_lastingly_futile(self) -> bool:
        return self._fruitless >= _REPORT_AFTER

    @property
    def delay(self) -> float:
        return growing_delay(self._fruitless, 0.1, _LONGEST_DELAY) if self._fruitless else 0

    async def watch(
        self, collection: Collection, since: str
    ) -> AsyncGenerator[list[RawEvent], None]:
        """Like `Collection.events`, but to be closed is no error."""
        proven_at, has_advanced, is_mid_event = math.inf, False, False
        self.was_closed = False
        try:
            async with aclosing(collection.events(since)) as batches:
                async for events in batches:
                    proven_at = min(proven_at, time.monotonic() + PROVEN_AFTER)
                    if events and events[-1][1].resource_version != since:
                        has_advanced, self._fruitless = True, 0
                    yield events
        except WatchClosedError as error:
            self.was_closed, is_mid_event = True, error.is_mid_event
        finally:  # A watch that has worked counts, even if an error ends it.
            works = has_advanced or (time.monotonic() >= proven_at and not is_mid_event)
            if works:
                self._fruitless = 0
        if not works:
            self._fruitless += 1
