"""Tells whether a child must and can be made anew. Deleting one is the last resort."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Final

from trimtab.client.errors import (
    APIError,
    BadRequestError,
    ConflictError,
    ForbiddenError,
    InvalidError,
    refuses_content,
)
from trimtab.client.wire import parse_header
from trimtab.controller.reconcile.children.requests import ChildRequests, LiveChild
from trimtab.kube.apply.clashes import in_place_update
from trimtab.kube.apply.drift import Evidence, differences
from trimtab.kube.apply.dropped_fields import field_names
from trimtab.kube.apply.freed_resources import fits_quota_without, without_own_node_ports
from trimtab.kube.apply.immutables import is_service, loss_by_deletion, states_immutable
from trimtab.kube.apply.managed_fields import Path, other_managers
from trimtab.values.json import Json

# How many selections of others' fields are tried, before all of them are taken together.
_SELECTIONS: Final = 32


async def passing_update(
    requests: ChildRequests, live: LiveChild, dropped: Iterable[Path]
) -> list[Json] | None:
    """The patch that brings in the manifest's content and undoes the least of what others set.

    None if their fields are not what is in the way. Nothing is stored.
    """
    manifest, manager = requests.wanted.manifest, requests.marks.manager
    update, undoings = in_place_update(manifest, live.body, dropped, manager)

    async def passes(chosen: Sequence[Json]) -> bool:
        return await accepts(requests, live, *update, *chosen)

    if not undoings or await passes(()):
        return None
    selections = (
        it for size in range(1, len(undoings)) for it in itertools.combinations(undoings, size)
    )
    for chosen in itertools.islice(selections, _SELECTIONS):
        if await passes(chosen):
            return [*update, *chosen]
    if not await passes(needed := undoings):
        return None
    for edit in undoings:
        if await passes(fewer := [it for it in needed if it is not edit]):
            needed = fewer
    return [*update, *needed]


async def accepts(requests: ChildRequests, live: LiveChild, *edits: Json) -> bool:
    """Whether that patch passes a dry run."""
    try:
        await requests.try_patch(live, *edits)
    except APIError as error:
        is_refusal = isinstance(error, ForbiddenError) or refuses_content(error)
        if isinstance(error, ConflictError) or not is_refusal:
            raise
        return False
    return True


def reason_to_keep(requests: ChildRequests, live: LiveChild, error: APIError) -> str | None:
    """Why that refusal of an update must not cost the child, and what to do instead."""
    wanted, manager = requests.wanted, requests.marks.manager
    faulted = {it.get("field", "") for it in error.causes}
    if any(it.startswith("status.") for it in faulted):
        return "Its status is in the way: undo the change, or first migrate what the status names."
    if isinstance(error, InvalidError) and states_immutable(error.causes):
        return None
    if loss := loss_by_deletion(live.body):
        return (
            f"To make it again would lose {loss}. Make the manifest agree with it, "
            "or delete it yourself."
        )
    mark = requests.marks.read(live.body)
    found = differences(wanted.manifest, live.body, manager, is_custom=wanted.resource.is_custom)
    if (mark is not None and mark.digest == wanted.mark.digest) or any(
        it.evidence is Evidence.TAKEN
        and ".".join(field_names(it.path)) in faulted
        and other_managers(it.path, live.body, manager)
        for it in found
    ):
        return (
            "What someone else has set can't be undone. Put it in the manifest, "
            "or delete the child yourself."
        )
    return None


async def creation_refusal(requests: ChildRequests, live: LiveChild) -> APIError | None:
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


async def address_refusal(requests: ChildRequests, live: LiveChild) -> str | None:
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
