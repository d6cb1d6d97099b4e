"""The client as `def` handlers get it: the same calls, which block."""

import asyncio
import builtins
import copy
from collections.abc import Coroutine, Generator, Mapping
from typing import Any, TypeVar, Unpack, overload

from trimtab.client.api import (
    ApplyOptions,
    Client,
    DeleteOptions,
    GetOptions,
    PatchBody,
    PatchOptions,
    ResourceName,
    Selection,
    Typed,
    WaitOptions,
)
from trimtab.client.following import TypedWatchEvent, WatchEvent
from trimtab.client.lease_hold import current_hold
from trimtab.kube.resources import Resource
from trimtab.schema.definitions import ResourceClass
from trimtab.values.json import Json

_T = TypeVar("_T")


class BlockingClient:
    """`Client` without `await`, as a `def` handler or a test gets it. You don't make one yourself.

    The options and errors are `Client`'s. A call on the operator's event loop, which would block
    it, raises RuntimeError.
    """

    def __init__(self, client: Client, loop: asyncio.AbstractEventLoop) -> None:
        self._client = client
        self._loop = loop
        # A thread that a handler starts has no context, but may be given this client.
        self._lease_hold = current_hold.get()

    def _wait(self, call: Coroutine[Any, Any, _T]) -> _T:
        token = current_hold.set(current_hold.get() or self._lease_hold)
        try:
            return wait_on(self._loop, call)
        finally:
            current_hold.reset(token)

    @property
    def namespace(self) -> str:
        """The namespace of calls that name none."""
        return self._client.namespace

    def in_namespace(self, namespace: str | None) -> "BlockingClient":
        """A client on the same connections, with another default namespace."""
        other: BlockingClient = copy.copy(self)
        other._client = self._client.in_namespace(namespace)
        return other

    def resource(self, name: ResourceName | ResourceClass) -> Resource:
        """What the server says of a resource. Raises UnknownResourceError."""
        return self._wait(self._client.resource(name))

    @overload
    def get(self, resource: type[Typed], name: str, **options: Unpack[GetOptions]) -> Typed: ...
    @overload
    def get(self, resource: ResourceName, name: str, **options: Unpack[GetOptions]) -> Json: ...
    def get(self, resource: Any, name: str, **options: Unpack[GetOptions]) -> Any:
        """Read one object, or its `subresource=`. Raises NotFoundError."""
        return self._wait(self._client.get(resource, name, **options))

    @overload
    def list(
        self, resource: type[Typed], **selection: Unpack[Selection]
    ) -> builtins.list[Typed]: ...
    @overload
    def list(
        self, resource: ResourceName, **selection: Unpack[Selection]
    ) -> builtins.list[Json]: ...
    def list(self, resource: Any, **selection: Unpack[Selection]) -> Any:
        """Every object that matches `labels=` and `fields=`. See `Client.list`."""
        return self._wait(self._client.list(resource, **selection))

    @overload
    def create(self, body: Typed, *, namespace: str | None = None) -> Typed: ...
    @overload
    def create(self, body: Mapping[str, Any], *, namespace: str | None = None) -> Json: ...
    def create(self, body: Any, *, namespace: str | None = None) -> Any:
        """Create the object, and return it. Raises ConflictError if the name is taken."""
        return self._wait(self._client.create(body, namespace=namespace))

    @overload
    def patch(
        self, resource: type[Typed], name: str, patch: PatchBody, **options: Unpack[PatchOptions]
    ) -> Typed: ...
    @overload
    def patch(
        self, resource: ResourceName, name: str, patch: PatchBody, **options: Unpack[PatchOptions]
    ) -> Json: ...
    def patch(
        self, resource: Any, name: str, patch: PatchBody, **options: Unpack[PatchOptions]
    ) -> Any:
        """Edit an object by a merge patch, or a JSON patch if it is a list. See `Client.patch`."""
        return self._wait(self._client.patch(resource, name, patch, **options))

    @overload
    def apply(self, body: Typed, **options: Unpack[ApplyOptions]) -> Typed: ...
    @overload
    def apply(self, body: Mapping[str, Any], **options: Unpack[ApplyOptions]) -> Json: ...
    def apply(self, body: Any, **options: Unpack[ApplyOptions]) -> Any:
        """Create or update the object by server-side apply. See `Client.apply`."""
        return self._wait(self._client.apply(body, **options))

    def delete(
        self, resource: ResourceName | ResourceClass, name: str, **options: Unpack[DeleteOptions]
    ) -> None:
        """Start an object's deletion. Raises NotFoundError, unless `missing_ok=True`."""
        self._wait(self._client.delete(resource, name, **options))

    @overload
    def wait_ready(
        self, resource: type[Typed], name: str, **options: Unpack[WaitOptions]
    ) -> Typed: ...
    @overload
    def wait_ready(
        self, resource: ResourceName, name: str, **options: Unpack[WaitOptions]
    ) -> Json: ...
    @overload
    def wait_ready(self, resource: Typed, **options: Unpack[WaitOptions]) -> Typed: ...
    @overload
    def wait_ready(self, resource: Mapping[str, Any], **options: Unpack[WaitOptions]) -> Json: ...
    def wait_ready(self, resource: Any, name: Any = None, **options: Unpack[WaitOptions]) -> Any:
        """The object once it is ready. Raises NotReadyError if it fails or `timeout=` runs out."""
        return self._wait(self._client.wait_ready(resource, name, **options))

    @overload
    def watch(
        self, resource: type[Typed], **selection: Unpack[Selection]
    ) -> Generator[TypedWatchEvent[Typed], None, None]: ...
    @overload
    def watch(
        self, resource: ResourceName, **selection: Unpack[Selection]
    ) -> Generator[WatchEvent, None, None]: ...
    def watch(self, resource: Any, **selection: Unpack[Selection]) -> Any:
        """Yield ADDED for each object that exists, then every change. See `Client.watch`."""
        events = self._client.watch(resource, **selection)

        async def take() -> Any:
            return await anext(events)

        try:
            while True:
                yield self._wait(take())
        finally:
            if not self._loop.is_closed():
                asyncio.run_coroutine_threadsafe(events.aclose(), self._loop)


def wait_on(loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, _T]) -> _T:
    if asyncio._get_running_loop() is loop:  # noqa: SLF001
        call.close()
        raise RuntimeError(
            "This call blocks, so it works only in the thread of the `def` handler that got it. "
            "On the event loop, use an `async def` handler's client."
        )
    return asyncio.run_coroutine_threadsafe(call, loop).result()
