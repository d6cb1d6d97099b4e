"""Keeps one object's entries in the indexes current. It runs before its other handlers."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from trimtab.client.wire import TooDeepError
from trimtab.controller.objects import ControlledObject
from trimtab.handlers.calling.caller import Attempt, Caller
from trimtab.handlers.calling.context import CallContext, snapshot
from trimtab.handlers.calling.filters import first_selected
from trimtab.handlers.handler_set import HandlerGroup
from trimtab.handlers.retries import NO_RETRIES, Retries
from trimtab.scheduling.workers import WorkerPermit
from trimtab.state.records import Progress
from trimtab.values.json import Json


class Indexing:
    __slots__ = ("_caller", "_failed", "_lock", "_obj", "_version")

    def __init__(self, obj: ControlledObject, caller: Caller) -> None:
        self._obj, self._caller = obj, caller
        self._version: str | None = None
        self._lock = asyncio.Lock()
        # For each function that has failed: its retries, and the time before which it is not asked.
        self._failed: dict[str, tuple[Retries, float]] = {}

    def __str__(self) -> str:
        return f"The indexing of {self._obj}"

    async def run(self, permit: WorkerPermit) -> None:
        obj = self._obj
        async with self._lock:
            if self._version == (version := obj.header.resource_version) or obj.gone:
                return
            try:
                body = obj.body()
            except TooDeepError as error:
                obj.logger.error("It is not indexed. %s", error)
            else:
                for group in obj.kind.handlers.indexes:
                    await self._index(group, body, permit)
            self._version = version

    def forget(self) -> None:
        for group in self._obj.kind.handlers.indexes:
            self._put(group, {})

    async def _index(self, group: HandlerGroup, body: Json, permit: WorkerPermit) -> None:
        obj, shared = self._obj, self._caller.shared
        retries, due = self._failed.get(group.key, (NO_RETRIES, 0.0))
        calls = (
            CallContext(shared, it, obj, snapshot(body), retries=retries) for it in group.handlers
        )
        if (call := first_selected(calls, body)) is None or shared.clock.now() < due:
            self._put(group, {})
            return

        async def run() -> None:
            result = await self._caller.call(call, permit)
            if result is not None:  # None keeps what it gave before.
                self._put(group, result if isinstance(result, Mapping) else {None: result})

        attempt = Attempt(call, str(call.handler), None, logging.DEBUG)
        outcome = await self._caller.attempt(attempt, run)
        if outcome.edits and obj.kind.is_first((group.key, "patch")):
            obj.logger.warning("%s's patch is ignored: indexes only read.", call.handler)
        verdict = outcome.verdict
        self._failed.pop(group.key, None)
        if verdict.progress is not Progress.DONE:
            delay = verdict.delay if verdict.progress is Progress.RETRYING else float("inf")
            self._failed[group.key] = (attempt.counted, shared.clock.now() + delay)
            self._put(group, {})

    def _put(self, group: HandlerGroup, entries: Mapping[Any, Any]) -> None:
        obj, index = self._obj, self._caller.shared.indexes[group.handlers[0].id]
        index.put(f"{obj.header.uid}/{group.key}", {} if obj.gone else entries)
