"""Gives up the ownership of what the operator writes into objects that a manifest applies.

With server-side apply, a field that the operator owns makes the next manifest conflict if it
differs, and outlives its parent, so that a leftover `caBundle` gets a CRD refused. A field that
nobody owns stays until a manifest sets it or drops its parent.
"""

from typing import Final

from trimtab.client.api_server import ApiServer
from trimtab.kube.apply import managed_fields
from trimtab.kube.resources import Resource
from trimtab.values.json import Json

# The server names the manager of a patch after the client's User-Agent.
_MANAGER: Final = "trimtab"


def is_shared(body: Json) -> bool:
    """Whether someone else has written to it, other than to its status."""
    entries = body["metadata"].get("managedFields") or ()
    return any(not _is_ours(it) and not it.get("subresource") for it in entries)


async def disown(server: ApiServer, resource: Resource, body: Json, *keys: str) -> None:
    """Give up the fields at and under that path.

    That takes a write of its own, since every write comes to own the fields that it changes.
    """
    if not is_shared(body):
        return
    metadata, prefix, entries = body["metadata"], tuple(f"f:{it}" for it in keys), []
    for entry in metadata["managedFields"]:
        owned = list(managed_fields.owned(entry.get("fieldsV1") or {})) if _is_ours(entry) else []
        kept = [path for path in owned if path[: len(prefix)] != prefix]
        if kept == owned:
            entries.append(entry)
        elif kept:
            entries.append(entry | {"fieldsV1": managed_fields.as_fields(kept)})
    if entries != metadata["managedFields"]:
        edit = {"resourceVersion": metadata["resourceVersion"], "managedFields": entries}
        await server.patch(resource, metadata["name"], {"metadata": edit})


def _is_ours(entry: Json) -> bool:
    return (entry.get("manager"), entry.get("operation")) == (_MANAGER, "Update")
