"""Reads a kind's list keys from its CRD or from the server's OpenAPI document."""

import asyncio
import logging
from typing import Any

import msgspec

from trimtab.client.errors import BadRequestError, ForbiddenError, NotFoundError
from trimtab.client.transport import Request, Transport
from trimtab.core.listkeys import NO_KEYS, ListKeys, from_schema
from trimtab.core.resources import Resource
from trimtab.core.values import decode

_CRDS = Resource("apiextensions.k8s.io", "v1", "customresourcedefinitions", namespaced=False)
_REFUSALS = (BadRequestError, ForbiddenError, NotFoundError)

logger = logging.getLogger("trimtab.client")


class _Components(msgspec.Struct):
    schemas: dict[str, Any] = {}


class _OpenAPI(msgspec.Struct):
    components: _Components


async def read_list_keys(transport: Transport, resource: Resource) -> ListKeys:
    """No keys if we may not read them. Passing errors are raised: identity must not flap."""
    if resource.is_custom:
        try:
            reply = await transport.send(Request("GET", _CRDS.path(name=resource.name)))
        except _REFUSALS:
            pass
        else:
            versions = {it["name"]: it for it in decode(reply.data)["spec"]["versions"]}
            schema = versions.get(resource.version, {}).get("schema", {})
            return from_schema(schema.get("openAPIV3Schema"))
    try:
        # A new CRD takes a moment to appear in the document.
        for delay in (0, 0.3, 1):
            await asyncio.sleep(delay)
            if (keys := await _from_openapi(transport, resource)) is not None:
                return keys
    except (*_REFUSALS, msgspec.DecodeError):
        pass
    logger.debug("The schema of %s can't be read, so its list keys are not used.", resource.name)
    return NO_KEYS


async def _from_openapi(transport: Transport, resource: Resource) -> ListKeys | None:
    try:
        reply = await transport.send(Request("GET", f"/openapi/v3{resource.api_path}"))
    except NotFoundError:
        return None
    schemas = msgspec.json.decode(reply.data, type=_OpenAPI).components.schemas
    wanted = {"group": resource.group, "version": resource.version, "kind": resource.kind}
    for schema in schemas.values():
        if wanted in schema.get("x-kubernetes-group-version-kind", ()):
            return from_schema(schema, schemas)
    return None
