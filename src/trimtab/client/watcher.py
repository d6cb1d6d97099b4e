"""The list-then-watch loop, on which both informers and `Client.watch` are built.

It lists a collection, watches from the list's version, and reopens each watch that ends:

    what happens                       next state   so it goes on by
    the watch ends or goes silent      LISTED       watching from the last version seen
    the watch is closed, or fails      IN_DOUBT     the same, unless history was rewound
    410, 404 or a garbled reply        UNLISTED     listing again
    watch after watch brings nothing   UNLISTED     listing before each further watch

The end of a watch is routine, however it comes about: servers time them out, and load balancers
close them. But watches that can't bring anything, because each is closed as it opens or always
in the middle of its first event, must neither be opened in a hot loop nor be relied on.
"""

import asyncio
import enum
import math
import random
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Final

import msgspec

from trimtab.client.collection import Collection, Listing, RawEvent
from trimtab.client.errors import (
    GoneError,
    NotFoundError,
    ReplyTooLargeError,
    WatchClosedError,
    retry_after,
)
from trimtab.client.wire import GarbledError, is_later
from trimtab.values.backoff import growing_delay

# A watch that stays open for this long has had the time to bring what was waiting.
PROVEN_AFTER: Final = 0.25

# Fruitless watches in a row. The second number takes some 15 s, which no passing hiccup does.
_LIST_AFTER: Final = 5
_REPORT_AFTER: Final = 8
_LONGEST_REOPENING: Final = 10.0


class State(enum.Enum):
    # There is no version to watch from.
    UNLISTED = enum.auto()
    # The caller has all that happened up to `Watcher.version`.
    LISTED = enum.auto()
    # The same, but contact was lost since. If the server was restored from a backup meanwhile, a
    # watch from that version would stay silent for good.
    IN_DOUBT = enum.auto()


class Changes(msgspec.Struct, gc=False):
    """What has arrived on a watch, without bookmarks. A watch's first are empty: it has opened."""

    events: Iterator[RawEvent]


class WatchEnded:
    """A watch has ended without an error, and another will be opened."""


class Watcher:
    def __init__(
        self,
        collection: Collection,
        *,
        longest_backoff: float,
        first_list_retries: int | None = None,
        checks_history: bool = False,
    ) -> None:
        """Without `checks_history`, it watches on from its version even when that is in doubt."""
        self.collection = collection
        self.state = State.UNLISTED
        self.version = ""
        # Since the last event or routine end of a watch: errors other than 410, and 410s.
        self.failures = self._expiries = 0
        # Watches in a row that could not have brought anything.
        self._fruitless = 0
        self._next_attempt = 0.0
        self._longest_backoff = longest_backoff
        self._list_retries = first_list_retries
        self._checks_history = checks_history

    @property
    def is_lastingly_futile(self) -> bool:
        return self._fruitless >= _REPORT_AFTER

    async def steps(self) -> AsyncGenerator[Listing | Changes | WatchEnded, None]:
        """Go on from the present state, until an error is raised.

        The caller reads each step to its end before it asks for the next. To carry on after an
        error, whether raised here or while a step was read, it calls `failed` and then this again.
        """
        while True:
            await asyncio.sleep(self._next_attempt - time.monotonic())
            if self._fruitless >= _LIST_AFTER or await self._is_history_rewound():
                self.state = State.UNLISTED
            if self.state is State.UNLISTED:
                yield (listing := Listing(self.collection, max_retries=self._list_retries))
                self.version, self._list_retries = listing.version, None
            self.state = State.LISTED
            async with aclosing(self._watch()) as batches:
                async for changes in batches:
                    yield changes
            self.failures = self._expiries = 0
            self._back_off(
                self._fruitless and growing_delay(self._fruitless, 0.1, _LONGEST_REOPENING)
            )
            yield WatchEnded()

    def failed(self, error: Exception) -> None:
        """Choose where the next `steps` goes on, and how long it waits first."""
        # After a reply that can't be read, watching again might bring the same one.
        if isinstance(error, GoneError | NotFoundError | GarbledError | ReplyTooLargeError):
            self.state = State.UNLISTED
        elif self.state is State.LISTED:
            self.state = State.IN_DOUBT
        if isinstance(error, GoneError):
            self._expiries += 1
            self._back_off(growing_delay(self._expiries, 0.05, self._longest_backoff))
        else:
            self.failures += 1
            delay = growing_delay(self.failures, 0.25, self._longest_backoff)
            self._back_off(max(delay, retry_after(error)))

    def start_over(self, collection: Collection) -> None:
        """Have the next `steps` begin with a list of that collection."""
        self.collection, self.state = collection, State.UNLISTED

    def _back_off(self, delay: float) -> None:
        least = self.collection.transport.settings.watching.reconnect_backoff
        self._next_attempt = time.monotonic() + max(delay, least) * random.uniform(1, 1.2)

    async def _is_history_rewound(self) -> bool:
        if self.state is not State.IN_DOUBT or not self._checks_history:
            return False
        latest = await self.collection.latest_version()
        return latest.isdecimal() and is_later(self.version, latest)

    async def _watch(self) -> AsyncGenerator[Changes, None]:
        """One watch request. It is fruitless unless it brings news or stays open for a while."""
        since, proven_at, has_advanced, is_mid_event = self.version, math.inf, False, False
        try:
            async with aclosing(self.collection.events(since)) as batches:
                async for events in batches:
                    if proven_at == math.inf:
                        proven_at = time.monotonic() + PROVEN_AFTER
                    if events and events[-1][1].resource_version != since:
                        has_advanced, self._fruitless = True, 0
                    yield Changes(self._advance_through(events))
        except WatchClosedError as error:
            self.state, is_mid_event = State.IN_DOUBT, error.is_mid_event
        finally:  # A watch that has worked counts, even if an error ends it.
            has_worked = has_advanced or (time.monotonic() >= proven_at and not is_mid_event)
            if has_worked:
                self._fruitless = 0
        if not has_worked:
            self._fruitless += 1

    def _advance_through(self, events: list[RawEvent]) -> Iterator[RawEvent]:
        """The version moves past an event only once the caller is done with it.

        So if the caller fails on one, the next watch brings that event again, and no earlier one.
        """
        for event in events:
            if event[0] != "BOOKMARK":
                yield event
            self.version = event[1].resource_version
            self.failures = self._expiries = 0
