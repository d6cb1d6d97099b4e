"""One API server, as one event loop reaches it: the transport, and what discovery has learned.

Trimtab's own code is handed an `ApiServer`. Users get a `Client`, which is a facade over one that
also resolves resources' names, checks options and converts to and from typed classes.
"""

import contextlib
import os
from typing import Any, Final, Self

from trimtab.client.auth.kubeconfig import find_connection
from trimtab.client.discovery import Discovery
from trimtab.client.errors import NotFoundError
from trimtab.client.http.requests import JSON_PATCH, MERGE_PATCH, Request
from trimtab.client.http.transport import Transport
from trimtab.client.wire import parse_body
from trimtab.kube.resources import Resource, Selector
from trimtab.settings import OperatorSettings
from trimtab.values.json import Json, encode

_IN_BACKGROUND: Final = {"propagationPolicy": "Background"}


class ApiServer:
    """Its methods that take a name look in the connection's own namespace."""

    def __init__(self, transport: Transport, *, refuses_namesakes: bool = False) -> None:
        self.transport = transport
        self.settings = transport.settings
        self.discovery = Discovery(transport, refuses_namesakes=refuses_namesakes)

    @classmethod
    def from_kubeconfig(
        cls,
        file: str | os.PathLike[str] | None,
        context: str | None,
        settings: OperatorSettings,
        *,
        refuses_namesakes: bool = False,
    ) -> Self:
        """The file is not read until the first request needs it."""
        transport = Transport(lambda: find_connection(file, context), settings)
        return cls(transport, refuses_namesakes=refuses_namesakes)

    @property
    def namespace(self) -> str:
        return self.transport.connection.namespace

    def twin(self) -> "ApiServer":
        """The same server for another event loop, with connections of its own."""
        return ApiServer(self.transport.twin(), refuses_namesakes=self.discovery.refuses_namesakes)

    async def aclose(self) -> None:
        await self.transport.close()

    async def resource_of(self, manifest: Json) -> Resource:
        group, _, version = manifest["apiVersion"].rpartition("/")
        return await self.discovery.find(Selector(group, version, kind=manifest["kind"]))

    async def send(self, resource: Resource, request: Request) -> Json:
        """Send a request whose reply is an object of that resource, and decode the reply."""
        return parse_body((await self.transport.send(request)).data, resource)

    async def get(self, resource: Resource, name: str) -> Json | None:
        """The object, or None if it does not exist."""
        try:
            return await self.send(resource, Request("GET", resource.path(self.namespace, name)))
        except NotFoundError:
            return None

    async def create(self, resource: Resource, body: Json) -> Json:
        data = encode({"apiVersion": resource.api_version, "kind": resource.kind} | body)
        request = Request("POST", resource.path(self.namespace), body=data, repeatable=False)
        return await self.send(resource, request)

    async def patch(
        self,
        resource: Resource,
        name: str,
        patch: Any,
        *,
        namespace: str | None = None,
        subresource: str | None = None,
        content_type: str = MERGE_PATCH,
    ) -> Json:
        path = resource.path(self.namespace if namespace is None else namespace, name, subresource)
        # A JSON patch can append to a list, so repeating it is not harmless.
        repeatable = content_type != JSON_PATCH
        request = Request("PATCH", path, None, encode(patch), content_type, repeatable=repeatable)
        return await self.send(resource, request)

    async def delete(self, resource: Resource, name: str) -> None:
        """It is no error if the object has gone already."""
        request = Request(
            "DELETE", resource.path(self.namespace, name), body=encode(_IN_BACKGROUND)
        )
        with contextlib.suppress(NotFoundError):
            await self.transport.send(request)
