"""Reads a kind's schema from its CRD or from the server's OpenAPI document."""

import asyncio
import logging
from typing import Any

import msgspec

from trimtab.client.errors import BadRequestError, ForbiddenError, NotFoundError
from trimtab.client.http.requests import Request
from trimtab.client.http.transport import Transport
from trimtab.kube.resources import Resource
from trimtab.kube.schemas import list_keys_of, schema_of
from trimtab.values.json import Json, decode
from trimtab.values.list_keys import NO_KEYS, ListKeys

CRDS = Resource(
    "apiextensions.k8s.io",
    "v1",
    "customresourcedefinitions",
    "CustomResourceDefinition",
    namespaced=False,
)
_REFUSALS = (BadRequestError, ForbiddenError, NotFoundError)

logger = logging.getLogger("trimtab.client")


class _Components(msgspec.Struct):
    schemas: dict[str, Any] = {}


class _OpenAPI(msgspec.Struct):
    components: _Components


async def read_list_keys(transport: Transport, resource: Resource) -> ListKeys:
    """The fields that identify its lists' items, or none if we may not read its schema.

    A passing error is raised, since items must not be matched one way now and another way later.
    """
    found = await _read(transport, resource)
    return NO_KEYS if found is None else list_keys_of(*found)


async def read_schema(transport: Transport, resource: Resource) -> Json | None:
    """The resource's schema, or None if we may not read it."""
    found = await _read(transport, resource)
    return None if found is None else found[0]


async def _read(transport: Transport, resource: Resource) -> tuple[Json, Json] | None:
    """The schema, and those that its references point to."""
    if resource.is_custom:
        try:
            reply = await transport.send(Request("GET", CRDS.path(name=resource.name)))
        except _REFUSALS:
            pass
        else:
            return schema_of(decode(reply.data), resource.version), {}
    try:
        # A new CRD takes a moment to appear in the document.
        for delay in (0, 0.3, 1):
            await asyncio.sleep(delay)
            if (found := await _from_openapi(transport, resource)) is not None:
                return found
    except (*_REFUSALS, msgspec.DecodeError):
        pass
    logger.debug("The schema of %s can't be read, so it is not used.", resource.name)
    return None


async def _from_openapi(transport: Transport, resource: Resource) -> tuple[Json, Json] | None:
    try:
        reply = await transport.send(Request("GET", f"/openapi/v3{resource.api_path}"))
    except NotFoundError:
        return None
    schemas = msgspec.json.decode(reply.data, type=_OpenAPI).components.schemas
    wanted = {"group": resource.group, "version": resource.version, "kind": resource.kind}
    for schema in schemas.values():
        if wanted in schema.get("x-kubernetes-group-version-kind", ()):
            return schema, schemas
    return None
