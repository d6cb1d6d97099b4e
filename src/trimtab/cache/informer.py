"""Keeps a store true to the cluster, for one resource in one namespace or in all.

It lists, then watches from the list's version, and never gives up:

    the watch ends or goes silent   watch again from the last version seen
    the watch is closed             the same, once it is clear that history was not rewound
    each watch is closed at once    back off, list before each watch, and soon say so in `problem`
    410, or history was rewound     list again; what the list lacks was deleted meanwhile
    404                             the CRD may be gone: ask for discovery, and list again
    any other error                 say so in `problem`, back off, and go on where we were
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable
from typing import Any, Final

from msgspec.structs import replace

from trimtab.cache.store import Store, is_later
from trimtab.client.collection import Collection, RawEvent, reread
from trimtab.client.errors import (
    ForbiddenError,
    GoneError,
    NotFoundError,
    ReplyTooLargeError,
    TooManyRequestsError,
    retry_after,
)
from trimtab.client.reopening import PROVEN_AFTER, Reopening
from trimtab.client.wire import GarbledError, parse_header
from trimtab.errors import TrimtabError
from trimtab.values.backoff import growing_delay

_LONGEST_BACKOFF: Final = 10.0
_REPEAT_PROBLEM: Final = 300.0
_LAG_LOOKS: Final = 25

logger = logging.getLogger("trimtab.watch")


class _FutileError(TrimtabError):
    def __init__(self) -> None:
        super().__init__(
            "Each watch is closed before it brings anything, so changes are found late, by "
            "listing. Check any proxy or load balancer on the way."
        )


class Informer:
    def __init__(
        self, collection: Collection, store: Store[Any], kind_may_have_changed: Callable[[], None]
    ) -> None:
        self.store = store
        self.problem: str | None = "not started yet"
        # Whether its last attempt got a 404.
        self.is_missing = False
        self.tried = asyncio.Event()
        self._collection = collection
        self._kind_may_have_changed = kind_may_have_changed
        self._version: str | None = None
        self.has_listed = False
        self._failures = 0
        self._reopening = Reopening()
        self._reported: tuple[type, float] | None = None
        # When the server last said anything on it.
        self.heard = time.monotonic()
        self._attempt: asyncio.Timeout | None = None
        # When the last whole list was asked for, and the time before which none will do.
        self._listed_at = self._lists_after = 0.0
        self._failed_at = 0.0

    @property
    def place(self) -> tuple[str, str]:
        return self._collection.resource.name, self._collection.namespace or ""

    def is_down_for(self, seconds: float) -> bool:
        is_lasting = not self.has_listed or time.monotonic() > self._failed_at + seconds
        return self._reported is not None and is_lasting

    async def catch_up(self) -> None:
        """Returns once the store has all that anyone had written before the call.

        A watch does not say how far it has got, so it is compared with a list. Only one that lags
        is started over, since that would cost event handlers some events.
        """
        began = time.monotonic()
        with contextlib.suppress(TrimtabError):
            if self.has_listed and await self._reaches_list():
                return
        self._lists_after = began
        if self._attempt is not None and not self._attempt.expired():
            self._attempt.reschedule(0)
        while self._listed_at < began:
            await asyncio.sleep(0.02)

    async def _reaches_list(self) -> bool:
        lost, newest = set(self.store.entries), "0"
        async for page in self._collection.pages(max_retries=1):
            for header in map(parse_header, map(bytes, page.items or ())):
                lost.discard(header.uid)
                if is_later(header.resource_version, newest):
                    newest = header.resource_version
        for _ in range(_LAG_LOOKS):
            is_there = self._version is not None and not is_later(newest, self._version)
            if is_there and lost.isdisjoint(self.store.entries):
                return True
            await asyncio.sleep(0.02)
        return False

    def __str__(self) -> str:
        namespace = self._collection.namespace
        return self._collection.resource.name + (f" in {namespace}" if namespace else "")

    async def run(self) -> None:
        while True:
            delay = self._collection.transport.settings.watching.reconnect_backoff
            try:
                await self._run_once()
                self._failures, delay = 0, max(delay, self._reopening.delay)
                if self._reopening.is_lastingly_futile:
                    self._fail(_FutileError())
                # The server ends a CRD's watches when the CRD is edited.
                self._kind_may_have_changed()
            except GoneError:
                logger.debug("The watch of %s has expired; listing again.", self)
                self._version = None
                self._failures += 1
                delay = max(delay, growing_delay(self._failures, 0.05, _LONGEST_BACKOFF))
            except Exception as error:
                delay = max(delay, self._fail(error))
            await asyncio.sleep(delay * random.uniform(1, 1.2))

    async def _run_once(self) -> None:
        if self._listed_at < self._lists_after or self._reopening.is_futile:
            self._version = None
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as self._attempt:
                    await self._list_and_watch()
        finally:
            self._attempt = None

    async def _list_and_watch(self) -> None:
        if self._version is not None and (self.problem or self._reopening.was_closed):
            # After a restore from backup, a watch from our version would stay silent for good.
            latest = await self._collection.latest_version()
            if latest.isdecimal() and is_later(self._version, latest):
                self._version = None
        if self._version is None:
            await self._list()
        if self._version is not None:
            await self._watch(self._version)

    async def _list(self) -> None:
        self.store.begin_list()
        known, listed, version, asked = set(self.store.entries), set(), "", time.monotonic()
        async for page in self._collection.pages(max_retries=None if self.has_listed else 1):
            version = page.metadata.version
            for item in page.items or ():
                header = parse_header(raw := bytes(item))
                listed.add(header.uid)
                self.store.put(header, raw, initial=not self.has_listed)
        self.has_listed = True
        for uid in known - listed:
            if not await self._remove(uid, None):
                return
        self._version, self._listed_at = version, asked
        self.store.end_list(version, listed)

    async def _watch(self, since: str) -> None:
        reopening = self._reopening
        with contextlib.ExitStack() as stack:
            async with contextlib.aclosing(reopening.watch(self._collection, since)) as batches:
                async for events in batches:
                    self.heard = time.monotonic()
                    if reopening.is_lastingly_futile:  # To open is not enough then.
                        loop = asyncio.get_running_loop()
                        stack.callback(loop.call_later(PROVEN_AFTER, self._recover).cancel)
                    elif self.problem:
                        self._recover()
                    if not await self._apply(events):
                        return

    async def _apply(self, events: list[RawEvent]) -> bool:
        """False if the watch must be started over."""
        for kind, header, raw in events:
            if kind == "DELETED":
                if not await self._remove(header.uid, raw):
                    return False
            elif kind != "BOOKMARK":
                self.store.put(header, raw)
            self._version, self._failures = header.resource_version, 0
        return True

    async def _remove(self, uid: str, raw: bytes | None) -> bool:
        """False if the object is still there, and has only lost the labels that we select."""
        collection, entry = self._collection, self.store.entries.get(uid)
        if (
            entry
            and collection.labels
            and self.store.follows_strays
            and await reread(collection.transport, collection.resource, entry.header)
        ):
            # Its later edits must still be seen, to be skipped. So labels are matched here now.
            logger.debug("An object has left the selector of %s; watching without it.", self)
            self._collection, self._version = replace(collection, labels=None), None
            return False
        self.store.remove(uid, raw)
        return True

    def _recover(self) -> None:
        if self._reported:
            logger.info("Watching %s again.", self)
        self.problem, self._reported, self.is_missing = None, None, False
        self.tried.set()

    def _fail(self, error: Exception) -> float:
        self._failures += 1
        self._failed_at = self._failed_at if self.problem else time.monotonic()
        self.problem = str(error) or type(error).__name__
        self.is_missing = isinstance(error, NotFoundError)
        if isinstance(error, ForbiddenError) and "cluster scope" in error.message:
            if self._collection.resource.namespaced:
                self.problem += " Or serve one namespace, with -n."
        elif isinstance(error, GarbledError | ReplyTooLargeError):
            self._version = None  # Watching again might bring the same line.
        elif isinstance(error, NotFoundError):
            self._version = None
            self._kind_may_have_changed()
        # A CRD that is new or on its way out answers like this for a moment.
        passing = isinstance(error, TooManyRequestsError | NotFoundError) and self._failures < 4
        kind, when = self._reported or (None, 0)
        if not passing and (kind is not type(error) or time.monotonic() > when + _REPEAT_PROBLEM):
            self._reported = (type(error), time.monotonic())
            surprise = None if isinstance(error, TrimtabError) else error
            logger.error(
                "Can't watch %s; will keep trying. %s", self, self.problem, exc_info=surprise
            )
        if not passing:
            self.tried.set()
        return max(growing_delay(self._failures, 0.25, _LONGEST_BACKOFF), retry_after(error))
