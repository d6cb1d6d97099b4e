"""Posts Kubernetes events in the background, at a limited rate. They never delay a handler."""

import asyncio
import logging
import secrets
import time
from collections import OrderedDict
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Final

import msgspec

from trimtab.client.errors import ForbiddenError, NotFoundError
from trimtab.client.http.requests import MERGE_PATCH, Request
from trimtab.client.http.transport import Transport
from trimtab.errors import TrimtabError
from trimtab.kube.resources import Resource
from trimtab.scheduling.clock import timestamp
from trimtab.values.json import Json, encode
from trimtab.values.text import shorten

_EVENTS: Final = Resource("", "v1", "events")
# Each object may have this many at once, and then one more in each interval.
_BURST: Final = 25
_INTERVAL: Final = 60.0
_PER_SECOND: Final = 50
_MAX_QUEUED: Final = 1000
_MAX_REMEMBERED: Final = 4096

logger = logging.getLogger("trimtab.events")

current_poster: ContextVar["EventPoster"] = ContextVar("trimtab.poster")

Backoffs = float | Iterable[float] | None


class _Series(msgspec.Struct):
    """An event and its repeats, which are counted rather than posted anew."""

    body: Json
    count: int = 0
    is_posted: bool = False
    is_queued: bool = False
    backoffs: Backoffs = None


class EventPoster:
    def __init__(self, transport: Transport, operator_name: str) -> None:
        self.settings = transport.settings.posting
        self.transport = transport
        self._operator_name = operator_name
        self._loop = asyncio.get_running_loop()
        self.queue: asyncio.Queue[_Series] = asyncio.Queue(_MAX_QUEUED)
        self._series: OrderedDict[object, _Series] = OrderedDict()
        # For each object, the time at which its allowance is full again.
        self._full_at: OrderedDict[object, float] = OrderedDict()
        self._complaints: set[type] = set()

    def post(
        self, reference: Json, kind: str, reason: str, message: str, backoffs: Backoffs = None
    ) -> None:
        """Safe to call from any thread."""
        if self.settings.enabled and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(
                self._accept,
                reference,
                kind,
                shorten(reason, 128),
                shorten(message, 1024),
                self.settings.default_backoffs if backoffs is None else backoffs,
            )

    def post_line(self, reference: Json, level: int, text: str) -> None:
        """Post a line of an object's log."""
        kind = "Warning" if level >= logging.WARNING else "Normal"
        if level >= logging.ERROR:
            kind = self.settings.error_type
        self.post(reference, kind, "Logging", text, self.settings.logging_backoffs)

    async def run(self) -> None:
        while True:
            series = await self.queue.get()
            series.is_queued = False
            try:
                await self._send(series)
            except TrimtabError as error:
                self._complain(error)
            self.queue.task_done()
            await asyncio.sleep(1 / _PER_SECOND)

    async def flush(self) -> None:
        await asyncio.sleep(0)
        await self.queue.join()

    def _accept(
        self, reference: Json, kind: str, reason: str, message: str, backoffs: Backoffs
    ) -> None:
        subject, now = tuple(reference.values()), time.monotonic()
        key = (subject, kind, reason, message)
        series = self._series.get(key) or _Series(self._body(reference, kind, reason, message))
        _remember(self._series, key, series)
        series.count, series.backoffs = series.count + 1, backoffs
        if series.is_queued:
            return
        full_at = max(self._full_at.get(subject, now), now) + _INTERVAL
        if full_at > now + _BURST * _INTERVAL or self.queue.full():
            logger.debug("Too many events; dropped one about %s.", reference["name"])
            return
        _remember(self._full_at, subject, full_at)
        series.is_queued = True
        self.queue.put_nowait(series)

    def _body(self, reference: Json, kind: str, reason: str, message: str) -> Json:
        return {
            "metadata": {"name": self._new_name()},
            "involvedObject": reference,
            "type": kind,
            "reason": reason,
            "message": message,
            "source": {"component": self.settings.reporting_component},
            "reportingComponent": self.settings.reporting_component,
            "reportingInstance": self.settings.reporting_instance or self._operator_name,
            "firstTimestamp": timestamp(),
        }

    async def _send(self, series: _Series) -> None:
        namespace = series.body["involvedObject"].get("namespace") or "default"
        latest = {"count": series.count, "lastTimestamp": timestamp()}
        metadata = series.body["metadata"]
        if series.is_posted:
            path = _EVENTS.path(namespace, metadata["name"])
            try:
                await self.transport.send(Request("PATCH", path, None, encode(latest), MERGE_PATCH))
            except (NotFoundError, ForbiddenError):  # It has expired, or we may only create.
                metadata["name"] = self._new_name()
            else:
                return
        body = encode(series.body | latest)
        await self.transport.send(
            Request("POST", _EVENTS.path(namespace), None, body, backoffs=series.backoffs)
        )
        series.is_posted = True

    def _new_name(self) -> str:
        # An event is not named after its object, since some objects' names would be illegal.
        return f"{self.settings.event_name_prefix}{secrets.token_hex(8)}"

    def _complain(self, error: TrimtabError) -> None:
        is_routine = type(error) in self._complaints or "being terminated" in str(error)
        if not is_routine:
            self._complaints.add(type(error))
        logger.log(
            logging.DEBUG if is_routine else logging.WARNING, "Can't post an event: %s", error
        )


def _remember(recent: OrderedDict[object, Any], key: object, value: object) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > _MAX_REMEMBERED:
        recent.popitem(last=False)
