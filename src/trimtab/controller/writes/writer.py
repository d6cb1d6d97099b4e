"""The writer: one of the three seams through which a controller reaches the outside."""

from collections.abc import Sequence
from typing import Final, Protocol

from trimtab.client.http.requests import APPLY_PATCH, JSON_PATCH, Request
from trimtab.client.http.transport import Transport
from trimtab.client.wire import Header, encode_for_apply
from trimtab.kube.resources import Resource
from trimtab.values.json import Json, encode

# Dropped fields are found from the reply, so the server is spared its own search for them.
_UNCHECKED: Final = "fieldValidation=Ignore"


class Writer(Protocol):
    """Each call makes one write, and returns the object as it was stored or raises the refusal."""

    async def patch(
        self, resource: Resource, header: Header, operations: list[Json], *, status: bool
    ) -> bytes:
        """A JSON patch to a handled object, or to its status. It is attempted only once."""

    async def patch_child(
        self, resource: Resource, body: Json, operations: Sequence[Json], *, dry_run: bool = False
    ) -> bytes:
        """A JSON patch under the operator's field manager."""

    async def apply(self, resource: Resource, manifest: Json) -> bytes:
        """A forced server-side apply under the operator's field manager."""

    async def try_create(self, resource: Resource, manifest: Json) -> None:
        """Raises what creating it would. Nothing is stored."""

    async def delete(self, resource: Resource, header: Header) -> None:
        """Delete the object with that UID, and never another of its name."""


class ServerWriter:
    """Writes to the API server."""

    def __init__(self, transport: Transport, field_manager: str) -> None:
        self._transport = transport
        self._field_manager = field_manager

    async def patch(
        self, resource: Resource, header: Header, operations: list[Json], *, status: bool
    ) -> bytes:
        path = resource.path(header.namespace, header.name, "status" if status else None)
        # The pass repeats it later, since an object that keeps failing must not sit on a worker.
        request = Request(
            "PATCH",
            path,
            _UNCHECKED,
            encode(operations),
            JSON_PATCH,
            repeatable=False,
            log_warnings=False,
        )
        return (await self._transport.send(request)).data

    async def patch_child(
        self, resource: Resource, body: Json, operations: Sequence[Json], *, dry_run: bool = False
    ) -> bytes:
        params = {"fieldManager": self._field_manager, "dryRun": "All" if dry_run else None}
        request = Request("PATCH", _path(resource, body), params, encode(operations), JSON_PATCH)
        return (await self._transport.send(request)).data

    async def apply(self, resource: Resource, manifest: Json) -> bytes:
        request = Request(
            "PATCH",
            _path(resource, manifest),
            {"fieldManager": self._field_manager, "force": "true"},
            encode_for_apply(manifest),
            APPLY_PATCH,
            max_retries=2,
        )
        return (await self._transport.send(request)).data

    async def try_create(self, resource: Resource, manifest: Json) -> None:
        path = resource.path(manifest["metadata"].get("namespace"))
        await self._transport.send(Request("POST", path, {"dryRun": "All"}, encode(manifest)))

    async def delete(self, resource: Resource, header: Header) -> None:
        options = {"propagationPolicy": "Background", "preconditions": {"uid": header.uid}}
        path = resource.path(header.namespace, header.name)
        await self._transport.send(Request("DELETE", path, body=encode(options)))


def _path(resource: Resource, body: Json) -> str:
    return resource.path(body["metadata"].get("namespace"), body["metadata"]["name"])
