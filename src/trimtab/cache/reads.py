"""Reads: one of the three seams through which a controller reaches the outside."""

from collections.abc import Callable
from typing import Any, Protocol

from trimtab.cache.informer import Informer
from trimtab.cache.store import Store
from trimtab.client.api_server import ApiServer
from trimtab.client.collection import Collection, Listing, reread
from trimtab.client.http.requests import METADATA_LIST
from trimtab.client.schemas import read_list_keys, read_schema
from trimtab.client.wire import Header
from trimtab.kube.resources import Resource, Selector
from trimtab.values.json import Json
from trimtab.values.list_keys import ListKeys


class Reads(Protocol):
    """Objects come as the server's bytes. A refusal is an `APIError`."""

    async def get(self, resource: Resource, header: Header) -> bytes | None:
        """That very object as it is now, or None if it is gone."""

    async def list(
        self,
        resource: Resource,
        namespace: str | None,
        *,
        labels: str | None = None,
        fields: str | None = None,
    ) -> tuple[bytes, ...]: ...

    async def list_metadata(
        self, resource: Resource, namespace: str | None, is_wanted: Callable[[bytes], bool]
    ) -> tuple[bytes, ...]:
        """The objects that pass the test, each with only its metadata."""

    def informer(
        self,
        resource: Resource,
        namespace: str | None,
        store: Store[Any],
        labels: str | None = None,
    ) -> Informer:
        """An informer that keeps the store true once it is run."""

    async def find(self, selector: Selector) -> Resource: ...

    async def rediscover(self, resource: Resource) -> Resource:
        """The resource with the subresources that it has by now."""

    async def schema(self, resource: Resource) -> Json | None:
        """A custom resource's schema, or None if we may not read it."""

    async def list_keys(self, resource: Resource) -> ListKeys: ...


class ServerReads:
    """Reads from the API server."""

    def __init__(self, server: ApiServer, on_doubt: Callable[[], None]) -> None:
        """`on_doubt` is called when a watch suggests that a CRD has changed or gone."""
        self._transport = server.transport
        self._discovery = server.discovery
        self._on_doubt = on_doubt

    async def get(self, resource: Resource, header: Header) -> bytes | None:
        return await reread(self._transport, resource, header)

    async def list(
        self,
        resource: Resource,
        namespace: str | None,
        *,
        labels: str | None = None,
        fields: str | None = None,
    ) -> tuple[bytes, ...]:
        collection = Collection(self._transport, resource, namespace, labels, fields)
        return tuple([raw async for raw in Listing(collection)])

    async def list_metadata(
        self, resource: Resource, namespace: str | None, is_wanted: Callable[[bytes], bool]
    ) -> tuple[bytes, ...]:
        collection = Collection(self._transport, resource, namespace, accept=METADATA_LIST)
        return tuple([raw async for raw in Listing(collection) if is_wanted(raw)])

    def informer(
        self,
        resource: Resource,
        namespace: str | None,
        store: Store[Any],
        labels: str | None = None,
    ) -> Informer:
        collection = Collection(self._transport, resource, namespace, labels)
        return Informer(collection, store, self._on_doubt if resource.is_custom else lambda: None)

    async def find(self, selector: Selector) -> Resource:
        return await self._discovery.find(selector)

    async def rediscover(self, resource: Resource) -> Resource:
        await self._discovery.refresh()
        return next((it for it in self._discovery.resources if it == resource), resource)

    async def schema(self, resource: Resource) -> Json | None:
        return await read_schema(self._transport, resource)

    async def list_keys(self, resource: Resource) -> ListKeys:
        return await read_list_keys(self._transport, resource)
