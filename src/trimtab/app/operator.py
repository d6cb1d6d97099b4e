"""One operator, from its startup handlers to its cleanup handlers."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Final

import msgspec

from trimtab.app.duty import Duty, send_leftovers
from trimtab.app.health import Checks, Endpoint, serve_health
from trimtab.app.serving import Serving
from trimtab.app.tracing import find_tracing
from trimtab.app.watchdog import watching_the_loop
from trimtab.client.api import Client
from trimtab.client.crds import install_crds
from trimtab.core.children import Marks
from trimtab.core.identity import Identity, prefix_of
from trimtab.core.indexes import Index
from trimtab.core.meter import Meter, Recorder
from trimtab.core.namespaces import Namespaces
from trimtab.core.settings import OperatorSettings
from trimtab.core.values import Json
from trimtab.core.views import Memo
from trimtab.engine.activities import run_activity
from trimtab.engine.children.watches import Related
from trimtab.engine.logins import Logins
from trimtab.engine.posting import EventPoster, current_poster
from trimtab.engine.services import Observer, Services
from trimtab.registry.handlers import OperatorRegistry, Role
from trimtab.runtime.threads import Threads
from trimtab.runtime.workers import Workers
from trimtab.webhooks.address import WebhookOptions

if TYPE_CHECKING:
    from trimtab.app.metrics import Metrics
    from trimtab.webhooks.service import Webhooks

# The variable by which the test kit names a file to create once the watches are open.
STARTED_FILE: Final = "_TRIMTAB_STARTED_FILE"

_LAST_WRITES: Final = 2.0
_PROBES_LAST: Final = 10.0

logger = logging.getLogger("trimtab.app")


class Config(msgspec.Struct, frozen=True):
    registry: OperatorRegistry
    settings: OperatorSettings
    identity: Identity
    namespaces: Namespaces = msgspec.field(default_factory=Namespaces)
    kubeconfig: str | None = None
    context: str | None = None
    health: Endpoint | None = None
    # With 0 there is no election, and with 1 a leader.
    shards: int = 0
    # Whether a name that several groups have is an error, as in Kopf, or means kubectl's choice.
    refuses_namesakes: bool = False
    observer: Observer | None = None
    # The CRDs to install before anything else, and whether breaking changes may go in.
    crds: Sequence[Json] = ()
    force: bool = False
    webhooks: WebhookOptions = msgspec.field(default_factory=WebhookOptions)
    # What startup handlers fill, and each object gets a copy of.
    memo: object = None
    extensions: Sequence["Extension"] = ()
    after_startup: Callable[[], None] | None = None
    # Called once every watch is open or has reported why it is not.
    on_started: Callable[[Serving], None] | None = None


# It runs after the startup handlers. What it puts on the stack ends after the cleanup handlers.
Extension = Callable[["Operator", contextlib.AsyncExitStack], Awaitable[None]]


class Operator:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._handlers = config.registry._handlers
        self._stopping = asyncio.Event()
        self._phase = "starting"
        client = Client(config.kubeconfig, context=config.context, settings=config.settings)
        client._discovery.refuses_namesakes = config.refuses_namesakes
        poster = EventPoster(client._transport, config.identity.name)
        current_poster.set(poster)
        self.services = Services(
            config.settings,
            config.identity,
            client,
            Memo() if config.memo is None else config.memo,
            Workers(config.settings.queueing),
            Threads(config.settings.execution),
            poster,
            asyncio.get_running_loop(),
            Related(client._transport, Marks(prefix_of(config.identity.name)), config.namespaces),
            config.observer,
            config.registry._converters_by_crd(),
            shards=config.shards,
        )
        self._read_registry()
        # Set once admission handlers have what they need: the startup handlers' work, and indexes.
        self.is_admitting = asyncio.Event()
        self._failure: BaseException | None = None
        self._probing = asyncio.Lock()
        self._probed: tuple[float, dict[str, Any]] = (0, {})
        self._webhooks: Webhooks | None = None
        self._duty: Duty | None = None
        self.serving = Serving(config.registry, self.services, config.namespaces)
        self._metrics: Metrics | None = None

    def _read_registry(self) -> None:
        """Again after the startup handlers, which may declare more."""
        services, transport = self.services, self.services.client._transport
        for name in self.config.registry._index_names():
            services.indexes.setdefault(name, Index())
        if transport.login is None and any(it.role is Role.LOGIN for it in self._handlers):
            transport.login = Logins(self._handlers, services)

    def stop(self) -> None:
        self._stopping.set()

    def fail_with(self, task: asyncio.Task[Any]) -> None:
        """A callback for a task that must last as long as the operator."""
        if not task.cancelled() and task.exception() is not None:
            self._failure = task.exception()
            self.stop()

    async def run(self) -> None:
        services = self.services
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(services.client)
            stack.callback(services.threads.close)
            stack.callback(asyncio.create_task(services.poster.run()).cancel)
            if self.config.health:
                await self._answer_probes(self.config.health, stack)
            if await self._until_stopped(self._start_up(stack)):
                try:
                    await self._until_stopped(self._serve())
                finally:
                    await self._shut_down()
        if self._failure is not None:
            raise self._failure

    async def _answer_probes(self, endpoint: Endpoint, stack: contextlib.AsyncExitStack) -> None:
        from trimtab.app.metrics import Metrics

        metrics = self._metrics = Metrics(self.serving, self.services)
        self.services.client._transport.meter = Meter([metrics])
        self.services.workers.waited = metrics.waited
        checks = Checks(self._problems, self._is_ready, self._probe, metrics.page)
        await stack.enter_async_context(serve_health(endpoint, checks))

    def _observe(self, stack: contextlib.AsyncExitStack) -> None:
        """After the startup handlers, which may set a tracer provider or change the settings."""
        config, transport = self.config, self.services.client._transport
        if (tracing := find_tracing(config.identity.name, stack)) is not None:
            recorders: list[Recorder | None] = [self._metrics, tracing]
            transport.meter = Meter(filter(None, recorders))
        if (patience := config.settings.execution.blocking_warning) is not None:
            stack.enter_context(watching_the_loop(patience))

    async def _probe(self) -> dict[str, Any]:
        async with self._probing:
            if self._phase != "starting" and time.monotonic() > self._probed[0]:
                results = await run_activity(Role.PROBE, self._handlers, self.services)
                self._probed = (time.monotonic() + _PROBES_LAST, results)
        return self._probed[1]

    def _problems(self) -> dict[str, str]:
        own = {"operator": self._phase} if self._phase else {}
        if self._duty is not None and (problem := self._duty.election.problem):
            own["leases"] = problem
        return self.serving.problems() | (self._webhooks.problems if self._webhooks else {}) | own

    def _is_ready(self) -> bool:
        """A Service skips a pod that is not ready, whose watches may then wait for its webhooks."""
        if self._webhooks is None:
            return not self._problems()
        return self._webhooks.is_serving and self._phase != "stopping"

    async def _until_stopped(self, work: Coroutine[Any, Any, None]) -> bool:
        """Whether the work came to its end first."""
        task, stopping = asyncio.create_task(work), asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([task, stopping], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                task.result()
            return task.done()
        finally:
            stopping.cancel()
            task.cancel()

    async def _start_up(self, stack: contextlib.AsyncExitStack) -> None:
        config, services = self.config, self.services
        crds = list(config.crds)
        if services.converters:  # Before anything else, since even a read may need them.
            crds = (await self._listen(stack)).wired(crds)
        for name in await install_crds(services.client, crds, force=config.force):
            logger.info("Installed the CRD %s.", name)
        if self._webhooks is not None:
            await self._webhooks.wire_conversions()
        await run_activity(Role.STARTUP, self._handlers, services)
        self._read_registry()
        if config.after_startup is not None:
            config.after_startup()
        self._observe(stack)
        await services.client._transport.log_in()
        if config.shards:
            self._duty = Duty(self.serving, services)
            stack.push_async_callback(self._duty.close)
        for extension in config.extensions:
            await extension(self, stack)
        if config.registry._has_webhooks and config.settings.admission.server is None:
            await (self._webhooks or await self._listen(stack)).admit()
        elif self._webhooks is None and config.webhooks != WebhookOptions():
            logger.warning("The --webhook flags have no effect: Trimtab's server is not in use.")

    async def _listen(self, stack: contextlib.AsyncExitStack) -> "Webhooks":
        from trimtab.webhooks.service import Setup, Webhooks

        config = self.config
        setup = Setup(config.registry, config.webhooks, config.namespaces, self.serving.find_memo)
        self._webhooks = Webhooks(setup, self.services)
        stack.push_async_callback(self._webhooks.stop)
        await self._webhooks.listen()
        return self._webhooks

    async def _serve(self) -> None:
        if not self.services.indexes:
            self._admit()
        await self.serving.start()
        self._admit()
        self._phase = ""
        announcing = asyncio.create_task(self._announce())
        try:
            await self.serving.follow()
        finally:
            announcing.cancel()

    def _admit(self) -> None:
        self.is_admitting.set()
        if self._webhooks is not None:
            self._webhooks.open()

    async def _announce(self) -> None:
        for watcher in self.serving.watchers:
            await watcher.tried.wait()
        # Only now, so that no shard is given up for a replica that is still listing.
        if self._duty is not None:
            await self._duty.start()
        logger.info("The operator has started.")
        if self.config.on_started:
            self.config.on_started(self.serving)

    async def _shut_down(self) -> None:
        services, process = self.services, self.config.settings.process
        self._phase = "stopping"
        services.workers.close()
        if self._duty is not None:
            await self._duty.retire()
        await self.serving.stop()
        handlers = dict(services.workers.running)
        if handlers or services.daemons:
            logger.info("Stopping. Running handlers have %g s to finish.", process.grace_period)
        await asyncio.gather(
            _finish(handlers, process.grace_period),
            *(_finish({it: it.task}, it.grace) for it in services.daemons),
        )
        await send_leftovers(self.serving.objects())
        if self._duty is not None:
            await self._duty.leave()
        try:
            async with asyncio.timeout(process.cleanup_timeout):
                await run_activity(Role.CLEANUP, self._handlers, services)
        except TimeoutError:
            logger.warning(
                "The cleanup handlers did not finish within settings.process.cleanup_timeout."
            )
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WRITES):
                    await services.poster.flush()


async def _finish(tasks: dict[Any, asyncio.Task[None]], grace: float) -> None:
    if not tasks:
        return
    _, late = await asyncio.wait(tasks.values(), timeout=grace)
    for owner, task in tasks.items():
        if task in late:
            logger.warning("Gave up waiting for %s after %g s.", owner, grace)
            task.cancel()
    if late:
        await asyncio.wait(late, timeout=1)
