"""Lists a collection and then follows it, as bodies, for callers that have no store."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any, Final, Generic, Literal, TypedDict, TypeVar

from trimtab.client.collection import Collection, Listing, RawEvent
from trimtab.client.errors import (
    GoneError,
    ReplyTooLargeError,
    ServerError,
    TooManyRequestsError,
    UnreachableError,
)
from trimtab.client.retrying import retry_on
from trimtab.client.watcher import Changes, State, Watcher
from trimtab.client.wire import parse_body, parse_header
from trimtab.kube.resources import Resource
from trimtab.values.json import Json

_T = TypeVar("_T")

_LIST_ATTEMPTS: Final = 3
_WATCH_ATTEMPTS: Final = 8
_LONGEST_BACKOFF: Final = 15.0


class WatchEvent(TypedDict):
    """What `Client.watch` yields: what happened, and the object as it then was."""

    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: Json


class TypedWatchEvent(TypedDict, Generic[_T]):
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: _T


async def list_all(collection: Collection) -> list[Json]:
    """If the list's snapshot expires between two pages, it starts over."""

    async def list_once() -> list[Json]:
        return [parse_body(raw, collection.resource) async for raw in Listing(collection)]

    return await retry_on(GoneError, _LIST_ATTEMPTS, list_once)


async def follow(collection: Collection) -> AsyncGenerator[list[WatchEvent], None]:
    """Events in batches. The first is the whole list, even if that is empty.

    Unlike an informer, it gives up: at once on a refusal, and on other errors after a few.
    """
    watcher = Watcher(collection, longest_backoff=_LONGEST_BACKOFF)
    known, expired_lists = _KnownObjects(collection.resource), 0
    while True:
        try:
            async with aclosing(watcher.steps()) as steps:
                async for step in steps:
                    if isinstance(step, Listing):
                        yield await known.replace(step)
                        expired_lists = 0
                    elif isinstance(step, Changes) and (batch := known.update(step.events)):
                        yield batch
        except (GoneError, TooManyRequestsError, ServerError, UnreachableError) as error:
            if watcher.state is State.UNLISTED:  # The transport has retried the list's requests.
                expired_lists += 1
                if not isinstance(error, GoneError) or expired_lists == _LIST_ATTEMPTS:
                    raise
            watcher.failed(error)
            if watcher.failures == _WATCH_ATTEMPTS or isinstance(error, ReplyTooLargeError):
                raise


class _KnownObjects:
    """What the caller has been told of, so that a later list can be turned into events."""

    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        self._by_uid: dict[str, bytes] = {}

    async def replace(self, listing: Listing) -> list[WatchEvent]:
        after = {parse_header(raw).uid: raw async for raw in listing}
        before, self._by_uid = self._by_uid, after
        events = [self._event("DELETED", before[uid]) for uid in before.keys() - after.keys()]
        for uid, raw in after.items():
            if uid not in before:
                events.append(self._event("ADDED", raw))
            elif parse_header(before[uid]).resource_version != parse_header(raw).resource_version:
                events.append(self._event("MODIFIED", raw))
        return events

    def update(self, changes: Iterable[RawEvent]) -> list[WatchEvent]:
        events = []
        for kind, header, raw in changes:
            if kind == "DELETED":
                self._by_uid.pop(header.uid, None)
            else:
                self._by_uid[header.uid] = raw
            events.append(self._event(kind, raw))
        return events

    def _event(self, kind: Any, raw: bytes) -> WatchEvent:
        return {"type": kind, "object": parse_body(raw, self._resource)}
