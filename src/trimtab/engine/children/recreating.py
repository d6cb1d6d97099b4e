"""Tells whether a child can be made anew, so that none is deleted for a refused manifest."""

import contextlib

from trimtab.client.errors import APIError, BadRequestError, ForbiddenError, refuses_content
from trimtab.client.wire import parse_header
from trimtab.core.drift import other_managers
from trimtab.core.immutables import fits_quota_without, is_service, without_own_node_ports
from trimtab.core.paths import value_at
from trimtab.core.values import Json
from trimtab.engine.children.requests import ChildRequests, Live


def enlargers(manifest: Json, live: Json, manager: str) -> list[str]:
    """The other managers who have resized a claim. Their edit must never cost its data."""
    size = ("spec", "resources", "requests", "storage")
    if live["kind"] != "PersistentVolumeClaim" or value_at(manifest, size) == value_at(live, size):
        return []
    return sorted(other_managers(tuple(f"f:{it}" for it in size), live, manager))


async def creation_refusal(requests: ChildRequests, live: Live) -> APIError | None:
    """What the server would answer to the manifest once the live object is gone, if not yes."""
    try:
        await requests.try_create(without_own_node_ports(requests.wanted.manifest, live.body))
    except APIError as error:
        # The name is checked last of all, and quotas just before it.
        if error.reason == "AlreadyExists" or fits_quota_without(live.body, error.message):
            return None
        if isinstance(error, ForbiddenError) or refuses_content(error):
            return error
        raise
    return None


async def address_refusal(requests: ChildRequests, live: Live) -> str | None:
    """Says which other Service has the manifest's cluster IP. A dry run does not check that."""
    manifest = requests.wanted.manifest
    spec = (manifest.get("spec") or {}) if is_service(manifest) else {}
    address = spec.get("clusterIP") or next(iter(spec.get("clusterIPs") or ()), None)
    if address in (None, "None"):
        return None
    for namespace in (None, requests.wanted.place[0]):
        # Our role may reach only this namespace, and before 1.31 the server has no such selector.
        with contextlib.suppress(ForbiddenError, BadRequestError):
            found = await requests.list(namespace, {"spec.clusterIP": str(address)})
            for other in map(parse_header, found):
                if other.uid != live.body["metadata"]["uid"]:
                    return f"the Service {other.namespace}/{other.name} has the IP {address}."
            return None
    return None
