"""Reads: one of the three seams through which a controller reaches the outside."""

from collections.abc import Callable
from typing import Any, Final, Protocol

from trimtab.cache.informer import Informer
from trimtab.cache.store import Store
from trimtab.client.api_server import ApiServer
from trimtab.client.collection import Collection, reread
from trimtab.client.http.requests import Request
from trimtab.client.schemas import read_list_keys, read_schema
from trimtab.client.wire import Header, parse_page
from trimtab.kube.resources import Resource, Selector
from trimtab.values.json import Json
from trimtab.values.list_keys import ListKeys

_METADATA_ONLY: Final = (
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)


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
        """One that keeps the store true once it is run."""

    async def find(self, selector: Selector) -> Resource: ...

    async def rediscover(self, resource: Resource) -> Resource:
        """The resource with the subresources that it has by now."""

    async def schema(self, resource: Resource) -> Json | None:
        """A custom resource's, or None if we may not read it."""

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
        pages = Collection(self._transport, resource, namespace, labels, fields).pages()
        return tuple([bytes(raw) async for page in pages for raw in page.items or ()])

    async def list_metadata(
        self, resource: Resource, namespace: str | None, is_wanted: Callable[[bytes], bool]
    ) -> tuple[bytes, ...]:
        found: tuple[bytes, ...] = ()
        token = None
        while True:
            params = {"limit": self._transport.settings.watching.chunk_size, "continue": token}
            request = Request("GET", resource.path(namespace), params, accept=_METADATA_ONLY)
            page = parse_page((await self._transport.send(request)).data)
            found += tuple(filter(is_wanted, map(bytes, page.items or ())))
            if not (token := page.metadata.token):
                return found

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
