"""Lists a collection and then follows it, as bodies, for callers that have no store."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, Final, Generic, Literal, TypedDict, TypeVar

from trimtab.client.collection import Collection
from trimtab.client.errors import (
    GoneError,
    ReplyTooLargeError,
    ServerError,
    TooManyRequestsError,
    UnreachableError,
    retry_after,
)
from trimtab.client.reopening import Reopening
from trimtab.client.wire import GarbledError, parse_body, parse_header
from trimtab.values.backoff import growing_delay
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


async def list_all(collection: Collection) -> tuple[list[Json], str]:
    return await _list(collection, lambda raw: parse_body(raw, collection.resource))


async def _list(collection: Collection, read: Callable[[bytes], _T]) -> tuple[list[_T], str]:
    attempts = 0
    while True:
        items, version = [], ""
        try:
            async for page in collection.pages():
                version = page.metadata.version
                items += [read(bytes(raw)) for raw in page.items or ()]
        except GoneError:
            attempts += 1
            if attempts == _LIST_ATTEMPTS:
                raise
        else:
            return items, version


async def follow(collection: Collection) -> AsyncGenerator[list[WatchEvent], None]:
    """Events in batches. The first is the whole list, even if that is empty."""
    known: dict[str, bytes] = {}
    version, failures, expiries, reopening = None, 0, 0, Reopening()
    while True:
        if version is None or reopening.is_futile:
            before = known
            raws, version = await _list(collection, bytes)
            known = {parse_header(raw).uid: raw for raw in raws}
            yield _differences(before, known, collection)
            del raws, before  # Or they would keep old versions for as long as the watch lasts.
        try:
            async with aclosing(reopening.watch(collection, version)) as batches:
                async for events in batches:
                    batch: list[Any] = []
                    for kind, header, raw in events:
                        version, failures, expiries = header.resource_version, 0, 0
                        if kind == "BOOKMARK":
                            continue
                        known[header.uid] = raw
                        if kind == "DELETED":
                            del known[header.uid]
                        batch.append({"type": kind, "object": parse_body(raw, collection.resource)})
                    if batch:
                        yield batch
            failures, expiries, delay = 0, 0, reopening.delay
        except GoneError:
            version, expiries = None, expiries + 1
            delay = growing_delay(expiries, 0.05, _LONGEST_BACKOFF)
        except (TooManyRequestsError, ServerError, UnreachableError) as error:
            failures += 1
            if failures == _WATCH_ATTEMPTS or isinstance(error, ReplyTooLargeError):
                raise
            if isinstance(error, GarbledError):  # Watching again might bring the same line.
                version = None
            delay = max(growing_delay(failures, 0.25, _LONGEST_BACKOFF), retry_after(error))
        await asyncio.sleep(max(delay, collection.transport.settings.watching.reconnect_backoff))


def _differences(
    before: dict[str, bytes], after: dict[str, bytes], collection: Collection
) -> list[WatchEvent]:
    def event(kind: Any, raw: bytes) -> WatchEvent:
        return {"type": kind, "object": parse_body(raw, collection.resource)}

    events = [event("DELETED", before[uid]) for uid in before.keys() - after.keys()]
    for uid, raw in after.items():
        if uid not in before:
            events.append(event("ADDED", raw))
        elif parse_header(before[uid]).resource_version != parse_header(raw).resource_version:
            events.append(event("MODIFIED", raw))
    return events
