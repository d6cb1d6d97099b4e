"""The client as `def` handlers get it: the same calls, which block."""

import asyncio
from collections.abc import Coroutine, Generator, Mapping
from typing import Any, TypeVar, Unpack

from trimtab.client.api import (
    ApplyOptions,
    Client,
    DeleteOptions,
    PatchBody,
    PatchOptions,
    ResourceName,
    Selection,
    WatchEvent,
)
from trimtab.core.resources import Resource
from trimtab.core.values import Json

_T = TypeVar("_T")


class BlockingClient:
    """See `trimtab.Client` for what each call does."""

    def __init__(self, client: Client, loop: asyncio.AbstractEventLoop) -> None:
        self._client = client
        self._loop = loop

    def _wait(self, call: Coroutine[Any, Any, _T]) -> _T:
        if asyncio._get_running_loop() is self._loop:
            call.close()
            raise RuntimeError(
                "This client blocks, so it works only in the thread of the `def` handler that "
                "got it. On the event loop, use an `async def` handler's client."
            )
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    @property
    def namespace(self) -> str:
        return self._client.namespace

    def in_namespace(self, namespace: str | None) -> "BlockingClient":
        return BlockingClient(self._client.in_namespace(namespace), self._loop)

    def resource(self, name: ResourceName) -> Resource:
        return self._wait(self._client.resource(name))

    def get(
        self,
        resource: ResourceName,
        name: str,
        *,
        namespace: str | None = None,
        subresource: str | None = None,
    ) -> Json:
        call = self._client.get(resource, name, namespace=namespace, subresource=subresource)
        return self._wait(call)

    def list(self, resource: ResourceName, **selection: Unpack[Selection]) -> list[Json]:
        return self._wait(self._client.list(resource, **selection))

    def create(self, body: Mapping[str, Any], *, namespace: str | None = None) -> Json:
        return self._wait(self._client.create(body, namespace=namespace))

    def patch(
        self, resource: ResourceName, name: str, patch: PatchBody, **options: Unpack[PatchOptions]
    ) -> Json:
        return self._wait(self._client.patch(resource, name, patch, **options))

    def apply(self, body: Mapping[str, Any], **options: Unpack[ApplyOptions]) -> Json:
        return self._wait(self._client.apply(body, **options))

    def delete(self, resource: ResourceName, name: str, **options: Unpack[DeleteOptions]) -> None:
        self._wait(self._client.delete(resource, name, **options))

    def watch(
        self, resource: ResourceName, **selection: Unpack[Selection]
    ) -> Generator[WatchEvent, None, None]:
        events = self._client.watch(resource, **selection)

        async def take() -> WatchEvent:
            return await anext(events)

        try:
            while True:
                yield self._wait(take())
        finally:
            if not self._loop.is_closed():
                asyncio.run_coroutine_threadsafe(events.aclose(), self._loop)
