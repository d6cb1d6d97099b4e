"""Serves admission through `settings.admission.server`, and keeps what `.managed` names.

Like Kopf, it needs only `create` and `patch` on the configurations.
"""

import asyncio
import base64
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from typing import Any, Final

from trimtab.app.operator import Operator
from trimtab.client.errors import ConflictError, ForbiddenError
from trimtab.errors import TrimtabError
from trimtab.scheduling.clock import pause
from trimtab.values.json import Json
from trimtab.webhooks.address import Address
from trimtab.webhooks.admission import Hook, HookContext
from trimtab.webhooks.configurations import Configuration, configurations_for
from trimtab.webhooks.hooks import ADMISSION_ROLES, hook_path, hooks_of
from trimtab.webhooks.https import RefusedError

_LOOKS_AGAIN: Final = 5.0

logger = logging.getLogger("trimtab.webhooks")


class OwnServer:
    def __init__(self, operator: Operator) -> None:
        config, caller = operator.config, operator.parts.caller
        self._operator, self._api_server = operator, operator.server
        self._settings, handlers = config.settings.admission, config.declarations.handlers
        context = HookContext(
            caller,
            caller,
            operator.server.discovery,
            operator.poster,
            config.namespaces,
            operator.serving.find_memo,
            operator.is_admitting,
        )
        # A configuration of the user's own names a handler by its id, or names none.
        every = [it for role in ADMISSION_ROLES for it in handlers if it.role is role]
        self._hooks = {"": Hook(every, context)}
        for role in ADMISSION_ROLES:
            for name, own in hooks_of(handlers, role).items():
                path = hook_path(role, name).removeprefix("/")
                self._hooks[path] = self._hooks[own[0].id] = Hook(own, context)
        self._configurations: list[Configuration] = []
        self._config: Mapping[str, Any] | None = None
        self._news = asyncio.Event()
        self._written: dict[Configuration, list[Json]] = {}

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        server, config = self._settings.server, self._operator.config
        if managed := self._settings.managed:
            self._configurations = await configurations_for(
                self._api_server, config.declarations.handlers, managed, config.namespaces
            )
        async with contextlib.AsyncExitStack() as stack:
            if hasattr(server, "__aenter__"):
                server = await stack.enter_async_context(server)
            listening = asyncio.create_task(self._listen(server))
            stack.push_async_callback(_end, listening)
            waiting = asyncio.create_task(self._news.wait())
            await asyncio.wait([listening, waiting], timeout=10, return_when="FIRST_COMPLETED")
            waiting.cancel()
            if listening.done():
                listening.result()
            listening.add_done_callback(self._operator.fail_with)
            await self._write()
            stack.push_async_callback(self._withdraw)
            stack.push_async_callback(_end, asyncio.create_task(self._keep()))
            yield

    async def answer(
        self,
        request: Mapping[str, Any],
        *,
        webhook: str | None = None,
        headers: Mapping[str, str] | None = None,
        sslpeer: Mapping[str, Any] | None = None,
    ) -> Json:
        if (hook := self._hooks.get(webhook or "")) is None:
            raise RefusedError(404, "This operator has no such webhook.")
        return await hook.review(request, dict(headers or {}), dict(sslpeer or {}))

    async def _listen(self, server: Any) -> None:
        configs = server(self.answer)
        try:
            async for self._config in configs:
                self._news.set()
        finally:
            if hasattr(configs, "aclose"):
                await configs.aclose()

    async def _keep(self) -> None:
        while self._configurations:
            self._news.clear()
            await pause(_LOOKS_AGAIN, self._news)
            try:
                await self._write()
            except TrimtabError as error:
                logger.warning("Can't update the webhook configurations; will try again. %s", error)

    async def _write(self, *, only_persistent: bool = False) -> None:
        if not (self._config and self._configurations):
            return
        service = self._config.get("service")
        address = Address(
            "", (None, 0), (self._config.get("url") or "").rstrip("/"), service and dict(service)
        )
        authorities = base64.b64decode(self._config.get("caBundle") or "")
        await self._api_server.discovery.refresh()
        for it in self._configurations:
            hooks = it.webhooks(
                self._api_server.discovery.resources,
                address,
                authorities,
                only_persistent=only_persistent,
            )
            if hooks != self._written.get(it):
                await self._put(it, hooks)
                self._written[it] = hooks

    async def _put(self, configuration: Configuration, hooks: list[Json]) -> None:
        resource, name = configuration.resource, configuration.name
        try:
            if configuration not in self._written:
                with contextlib.suppress(ConflictError):
                    await self._api_server.create(resource, {"metadata": {"name": name}})
            await self._api_server.patch(resource, name, {"webhooks": hooks})
        except ForbiddenError:
            if hooks:
                raise

    async def _withdraw(self) -> None:
        with contextlib.suppress(TrimtabError, TimeoutError):
            async with asyncio.timeout(2):
                await self._write(only_persistent=True)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=5)
