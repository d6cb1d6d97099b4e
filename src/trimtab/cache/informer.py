"""Keeps a store true to the cluster, for one resource in one namespace or in all.

A `Watcher` lists and watches. The informer puts what that brings into the store, removes what a
later list lacks, and never gives up: after an error it says so in `problem`, and carries on.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from trimtab.cache.store import AnyStore, Take
from trimtab.client.collection import Collection, Listing, reread
from trimtab.client.errors import ForbiddenError, GoneError, NotFoundError, TooManyRequestsError
from trimtab.client.watcher import PROVEN_AFTER, Changes, State, Watcher
from trimtab.client.wire import is_later, parse_header
from trimtab.errors import TrimtabError
from trimtab.values.backoff import growing_delay

_LONGEST_BACKOFF: Final = 10.0
_REPEAT_PROBLEM: Final = 300.0
# While a watch has yet to bring what a list has shown: for how long it may bring nothing before it
# is opened again, and then before it is started over, and how long it may take each time in all.
_MOST_SILENCE: Final = 0.5
_MOST_SILENCE_WHEN_REOPENED: Final = 3.0
_MOST_LAG: Final = 30.0
_LIST_ATTEMPTS: Final = 4
# The shards of one move arrive within some seconds. A list that is younger begins again for them.
_GATHERING: Final = 5.0

logger = logging.getLogger("trimtab.watch")


class _FutileError(TrimtabError):
    def __init__(self) -> None:
        super().__init__(
            "Each watch is closed before it brings anything, so changes are found late, by "
            "listing. Check any proxy or load balancer on the way."
        )


class _StrayError(Exception):
    """An object that seemed deleted is still there, and has only lost the labels we select."""


class _OvertakenError(Exception):
    """Another call of `catch_up` has come, which needs a later list."""


class Informer:
    def __init__(
        self, collection: Collection, store: AnyStore, kind_may_have_changed: Callable[[], None]
    ) -> None:
        self.store = store
        self.problem: str | None = "not started yet"
        self.has_listed = False
        # Whether its last attempt got a 404, or a 403.
        self.is_missing = self.is_forbidden = False
        # Set once a watch has opened, or `problem` says why none can.
        self.tried = asyncio.Event()
        # When the server last sent anything on the watch.
        self.heard = time.monotonic()
        self._watcher = Watcher(
            collection, longest_backoff=_LONGEST_BACKOFF, first_list_retries=1, checks_history=True
        )
        self._kind_may_have_changed = kind_may_have_changed
        # Set after each step and each failure, for those who wait for some progress.
        self._progress = asyncio.Event()
        # Making this expire interrupts the present list or watch.
        self._interruption: asyncio.Timeout | None = None
        # When the last whole list was asked for, and the time before which none will do.
        self._listed_at = self._lists_after = 0.0
        self._catching_up = asyncio.Lock()
        self._catch_ups_asked = self._catch_ups_done = 0
        self._take: Take | None = None
        self._failing_since = 0.0
        # The type of the error that was last logged, and when.
        self._reported: tuple[type, float] | None = None

    def __str__(self) -> str:
        name, namespace = self.place
        return f"{name} in {namespace}" if namespace else name

    @property
    def place(self) -> tuple[str, str]:
        collection = self._watcher.collection
        return collection.resource.name, collection.namespace or ""

    def is_down_for(self, seconds: float) -> bool:
        is_lasting = not self.has_listed or time.monotonic() > self._failing_since + seconds
        return self._reported is not None and is_lasting

    async def run(self) -> None:
        watcher = self._watcher
        while True:
            if self._listed_at < self._lists_after:
                watcher.start_over(watcher.collection)
            try:
                await self._follow_until_interrupted()
            except _StrayError:
                # Its later edits must still be seen, so labels are now matched on our side.
                logger.debug("An object has left the selector of %s; watching without it.", self)
                watcher.start_over(replace(watcher.collection, labels=None))
                self._kind_may_have_changed()
            except GoneError as error:
                logger.debug("The watch of %s has expired; listing again.", self)
                watcher.failed(error)
            except Exception as error:
                watcher.failed(error)
                self._report(error)
            self._progress.set()

    async def wait_for_list(self) -> None:
        """Returns once the store holds a whole list, or the resource has turned out to be gone."""
        await self._until(lambda: self.has_listed or self.is_missing)

    async def catch_up(self, take: Take | None = None) -> None:
        """Returns once the store has all that anyone had written before the call.

        A watch does not say how far it has got, so it is compared with a list, whose objects are
        also given to `take`. Starting over would cost event handlers some events, so that is the
        last resort.

        Calls that come during a list share the next one. The last `take` stands for
        all of theirs.
        """
        self._catch_ups_asked = own = self._catch_ups_asked + 1
        self._take = take
        async with self._catching_up:
            gives_way_until = time.monotonic() + _GATHERING
            while self._catch_ups_done < own:
                asked = self._catch_ups_asked
                with contextlib.suppress(_OvertakenError):
                    await self._catch_up(gives_way_until)
                    self._catch_ups_done = asked

    async def _catch_up(self, gives_way_until: float) -> None:
        began = time.monotonic()
        for attempt in range(1, _LIST_ATTEMPTS + 1) if self.has_listed else ():
            try:
                is_there = await self._compare_with_list(gives_way_until)
            except (TrimtabError, TimeoutError) as error:
                logger.debug("Can't list %s to catch up. %s", self, error)
                await asyncio.sleep(growing_delay(attempt, 0.1, _LONGEST_BACKOFF))
                continue
            except _OvertakenError:
                raise
            except Exception:
                # Callers run in the background, and would never hear of it. Starting over is safe.
                logger.exception("Can't catch up with %s; listing again. Please report this.", self)
                break
            if await self._advances_until(is_there, _MOST_SILENCE):
                return
            if self._watcher.state is not State.UNLISTED:
                self._interrupt()  # It is opened again where it was, so no event is lost.
            if await self._advances_until(is_there, _MOST_SILENCE_WHEN_REOPENED):
                return
            break
        self._lists_after = max(self._lists_after, began)
        self._interrupt()
        await self._until(lambda: self._listed_at >= began)

    def _interrupt(self) -> None:
        if self._interruption is not None and not self._interruption.expired():
            self._interruption.reschedule(0)

    def _known(self) -> dict[str, None]:
        """The UIDs in the store. A set of them would take two to four times the memory."""
        return dict.fromkeys(itertools.chain(self.store.entries, self.store.left_out))

    async def _compare_with_list(self, gives_way_until: float) -> Callable[[], bool]:
        """Returns a test of whether the watch has got as far as a fresh list."""
        watcher, store, unlisted, newest = self._watcher, self.store, self._known(), "0"
        take, asked = self._take, self._catch_ups_asked
        async for raw in Listing(watcher.collection, max_retries=1):
            if asked != self._catch_ups_asked and time.monotonic() < gives_way_until:
                raise _OvertakenError
            header = parse_header(raw)
            unlisted.pop(header.uid, None)
            if is_later(header.resource_version, newest):
                newest = header.resource_version
            if take is not None:
                take(header, raw)
        deleted = list(unlisted)

        def is_there() -> bool:
            while deleted and not (deleted[-1] in store.entries or deleted[-1] in store.left_out):
                deleted.pop()
            is_behind = watcher.state is State.UNLISTED or is_later(newest, watcher.version)
            return not (is_behind or deleted)

        return is_there

    async def _advances_until(self, is_there: Callable[[], bool], patience: float) -> bool:
        """False if the watch stands still for so long before it is there, or takes far too long."""
        for _ in range(round(_MOST_LAG / patience)):
            before = self._watcher.version
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._until(is_there)
            if is_there() or self._watcher.version == before:
                break
        return is_there()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.clear()
            await self._progress.wait()

    async def _follow_until_interrupted(self) -> None:
        try:
            async with asyncio.timeout(None) as self._interruption:
                await self._follow()
        except TimeoutError:
            self._kind_may_have_changed()
        finally:
            self._interruption = None

    async def _follow(self) -> None:
        watcher, store = self._watcher, self.store
        with contextlib.ExitStack() as until_watch_ends:
            async with contextlib.aclosing(watcher.steps()) as steps:
                async for step in steps:
                    if isinstance(step, Changes):
                        self.heard = time.monotonic()
                        if self.problem:
                            self._recover_if_proven(until_watch_ends)
                        for kind, header, raw in step.events:
                            if kind == "DELETED":
                                await self._remove(header.uid, raw)
                            else:
                                store.put(header, raw)
                    elif isinstance(step, Listing):
                        await self._take_list(step)
                    else:
                        until_watch_ends.close()
                        self._watch_ended()
                    self._progress.set()

    async def _take_list(self, listing: Listing) -> None:
        self.store.begin_list()
        known, listed, asked = self._known(), set(), time.monotonic()
        async for raw in listing:
            header = parse_header(raw)
            listed.add(header.uid)
            self.store.put(header, raw, initial=not self.has_listed)
        self.has_listed = True
        for uid in [it for it in known if it not in listed]:
            await self._remove(uid, None)
        self._listed_at = asked
        self.store.end_list(listing.version, listed)

    async def _remove(self, uid: str, raw: bytes | None) -> None:
        collection, store = self._watcher.collection, self.store
        if collection.labels and store.follows_strays:
            header = entry.header if (entry := store.entries.get(uid)) else None
            if raw and uid in store.left_out:  # Its shard may come here later.
                header = parse_header(raw)
            if header and await reread(collection.transport, collection.resource, header):
                raise _StrayError
        store.remove(uid, raw)

    def _watch_ended(self) -> None:
        if self._watcher.is_lastingly_futile:
            self._report(_FutileError())
        # The server ends a CRD's watches when the CRD is edited.
        self._kind_may_have_changed()

    def _recover_if_proven(self, until_watch_ends: contextlib.ExitStack) -> None:
        """A watch has opened. After many that were closed at once, it must also stay open."""
        if self._watcher.is_lastingly_futile:
            timer = asyncio.get_running_loop().call_later(PROVEN_AFTER, self._recover)
            until_watch_ends.callback(timer.cancel)
        else:
            self._recover()

    def _recover(self) -> None:
        if self._reported:
            logger.info("Watching %s again.", self)
        self.problem = self._reported = None
        self.is_missing = self.is_forbidden = False
        self.tried.set()

    def _report(self, error: Exception) -> None:
        now = time.monotonic()
        if not self.problem:
            self._failing_since = now
        self.problem = str(error) or type(error).__name__
        is_denied_everywhere = (
            isinstance(error, ForbiddenError) and "cluster scope" in error.message
        )
        if is_denied_everywhere and self._watcher.collection.resource.namespaced:
            self.problem += " Or serve one namespace, with -n."
        self.is_missing = isinstance(error, NotFoundError)
        self.is_forbidden = isinstance(error, ForbiddenError)
        if self.is_missing:
            self._kind_may_have_changed()
        # A CRD that is new or on its way out answers with these errors for a moment.
        if isinstance(error, TooManyRequestsError | NotFoundError) and self._watcher.failures < 4:
            return
        kind, when = self._reported or (None, 0)
        if kind is not type(error) or now > when + _REPEAT_PROBLEM:
            self._reported = (type(error), now)
            surprise = None if isinstance(error, TrimtabError) else error
            logger.error(
                "Can't watch %s; will keep trying. %s", self, self.problem, exc_info=surprise
            )
        self.tried.set()
