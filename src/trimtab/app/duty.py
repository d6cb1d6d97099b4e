"""Does what the election decides: puts a shard's objects on duty, drains them, or drops them."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import logging
import secrets
import socket
from collections.abc import Callable, Coroutine
from typing import Any, Final

from trimtab.app.serving import Serving
from trimtab.client.tenure import Tenure, clock
from trimtab.core.errors import TrimtabError
from trimtab.core.retries import growing_delay
from trimtab.core.settings import ElectionSettings
from trimtab.engine.objects import WatchedObject
from trimtab.engine.services import Services
from trimtab.runtime.election import Election
from trimtab.runtime.leases import Candidate
from trimtab.runtime.threads import CountingExecutor, SideLoop

_NEXT_TRY: Final = 60.0

logger = logging.getLogger("trimtab.election")


class Duty:
    def __init__(self, serving: Serving, services: Services) -> None:
        self._serving, self._services = serving, services
        settings, self._client = services.settings.election, services.client._twin()
        _check(settings)
        own = Candidate(
            services.identity.name,
            f"{socket.gethostname()}_{secrets.token_hex(6)}",
            settings.namespace or self._client.namespace,
            services.shards,
        )
        self._side = SideLoop("trimtab-election")
        self.election = Election(self._client._transport, own, settings, self)
        self._context = contextvars.copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._failed_drains = 0
        services.loop.set_default_executor(CountingExecutor(thread_name_prefix="asyncio"))
        logger.info("Taking part in the election in %s, as %s.", own.namespace, own.identity)

    async def start(self) -> None:
        self._look_at_watches()
        await self._side.run(self.election.start())

    def _look_at_watches(self) -> None:
        patience = self._services.settings.election.lease_duration
        self.election.is_impaired = any(it.is_down_for(patience) for it in self._serving.watchers)
        if not self._services.workers.closed:
            self._services.loop.call_later(1, self._look_at_watches)

    async def retire(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._side.run(self.election.retire())

    async def leave(self) -> None:
        await self._side.run(self.election.leave())

    async def close(self) -> None:
        """A thread that is still at work keeps its Lease, for as long as the process lives."""

        async def close() -> None:
            await self.election.has_left()
            await self._client.close()

        await self.leave()
        closing = asyncio.run_coroutine_threadsafe(close(), self._side.loop)
        closing.add_done_callback(lambda _: self._side.close())
        await asyncio.to_thread(concurrent.futures.wait, [closing], 0.2)

    def take(self, tenures: list[Tenure]) -> None:
        self._soon(lambda: self._serving.take(tenures))

    def drain(self, tenure: Tenure) -> None:
        self._soon(lambda: self._spawn(self._drain(tenure)))

    def drop(self, tenure: Tenure) -> None:
        def drop() -> None:
            self._serving.leave(tenure)
            for task in tenure.tasks:
                task.cancel()

        self._soon(drop)

    def _soon(self, work: Callable[[], None]) -> None:
        self._services.loop.call_soon_threadsafe(work, context=self._context)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _drain(self, tenure: Tenure) -> None:
        grace, objects = self._services.settings.process.grace_period, self._serving.leave(tenure)
        for daemon in self._services.daemons:
            if daemon.tracked.tenure is tenure and daemon.handler.callee.is_async:
                self._services.loop.call_later(daemon.grace, daemon.task.cancel)
        if await _falls_idle(tenure, grace + 0.5):
            await send_leftovers(objects)
        if await _falls_idle(tenure, 0.1):
            tenure.end(is_given_up=True)
            self._failed_drains = 0
        elif tenure.is_valid:
            self._keep_for_now(tenure)
        self._side.loop.call_soon_threadsafe(self.election.look_again)

    def _keep_for_now(self, tenure: Tenure) -> None:
        """Each try stalls a shard's other objects, so they get ever rarer."""
        services = self._services
        jobs = [*services.workers.running.items(), *((it, it.task) for it in services.daemons)]
        slow = next((str(it) for it, task in jobs if task in tenure.tasks), "a thread")
        self._failed_drains += 1
        wait = growing_delay(self._failed_drains, _NEXT_TRY, 60 * _NEXT_TRY)
        logger.warning(
            "Shard %d stays here, and none moves for %g s, since %s did not stop in %g s.",
            *(tenure.shard, wait, slow, services.settings.process.grace_period),
        )
        tenure.is_draining, tenure.stays_until = False, clock() + 2 * wait
        self.election.sheds_after = clock() + wait
        self._serving.take([tenure])


async def send_leftovers(objects: list[WatchedObject]) -> None:
    """What handlers did and could not write yet. Otherwise they would run again."""
    writes = [asyncio.create_task(it.send_leftovers()) for it in objects if it.has_leftovers]
    with contextlib.suppress(TrimtabError, TimeoutError):
        async with asyncio.timeout(2):
            await asyncio.gather(*writes, return_exceptions=True)


async def _falls_idle(tenure: Tenure, seconds: float) -> bool:
    end = clock() + seconds
    while tenure.is_busy and clock() < end:
        await asyncio.sleep(0.02)
    return not tenure.is_busy


def _check(settings: ElectionSettings) -> None:
    if not settings.lease_duration > settings.renew_deadline > 1.2 * settings.retry_period > 0:
        raise TrimtabError(
            "In settings.election, lease_duration must be more than renew_deadline, and that "
            "more than 1.2 times retry_period, which is above 0."
        )
