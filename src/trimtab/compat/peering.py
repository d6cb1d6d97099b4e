"""Kopf's peering: operators note themselves in one object, and all but the highest pause.

Operators of equal priority all pause, until only one is left.
"""

import asyncio
import contextlib
import getpass
import logging
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from typing import Any, Final

from trimtab.client.api_server import ApiServer
from trimtab.client.collection import Collection
from trimtab.client.errors import ForbiddenError, NotFoundError
from trimtab.client.following import follow
from trimtab.errors import TrimtabError
from trimtab.kube.labels import field_selector
from trimtab.kube.namespaces import Namespaces
from trimtab.kube.resources import Resource, Selector
from trimtab.scheduling.clock import pause
from trimtab.settings import PeeringSettings
from trimtab.values.json import Json

_GROUPS: Final = ("kopf.dev", "zalando.org")
# Seconds for a peer that was active to notice our entry and pause.
_HANDOVER: Final = 1.0
_LOOKS_AGAIN: Final = 10.0

logger = logging.getLogger("trimtab.peering")


def own_id(*, is_manual: bool) -> str:
    """A person's id is the same each time, so that `resume` undoes `freeze`."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A pod's user may have no name.
        user = "unknown"
    name = f"{user}@{socket.gethostname().removesuffix('.local')}"
    unique = f"{name}/{time.strftime('%Y%m%d%H%M%S', time.gmtime())}/{secrets.token_hex(2)}"
    return os.environ.get("POD_ID") or (name if is_manual else unique)


def entry(priority: int, lifetime: float) -> Json | None:
    seen = {"lastseen": datetime.now(UTC).isoformat()}
    return {"priority": int(priority), "lifetime": int(lifetime)} | seen if lifetime > 0 else None


async def collections(server: ApiServer, name: str, namespaces: Namespaces) -> list[Collection]:
    """Where the peering objects of that name would be."""
    await server.discovery.refresh(max_retries=3)
    plural = "kopfpeerings" if namespaces.patterns else "clusterkopfpeerings"
    found = (Selector(group, plural=plural).select(server.discovery.resources) for group in _GROUPS)
    return [
        Collection(
            server.transport, resource, namespace, fields=field_selector({"metadata.name": name})
        )
        for resources in found
        for resource in resources
        for namespace in namespaces.watched(is_namespaced=resource.namespaced)
    ]


async def note(server: ApiServer, resource: Resource, body: Json, peers: Json) -> Json:
    name, namespace = body["metadata"]["name"], body["metadata"].get("namespace")
    subresource = "status" if "status" in resource.subresources else None
    return await server.patch(
        resource, name, {"status": peers}, namespace=namespace, subresource=subresource
    )


def _expiry_of(peer: Any) -> float:
    try:
        seen = datetime.fromisoformat(peer["lastseen"])
        seen = seen if seen.tzinfo else seen.replace(tzinfo=UTC)
        return seen.timestamp() + int(peer.get("lifetime", 60))
    except KeyError:
        return float("inf")
    except (TypeError, ValueError, AttributeError):
        return 0


class Peering:
    def __init__(
        self,
        server: ApiServer,
        settings: PeeringSettings,
        namespaces: Namespaces,
        identity: str,
        on_change: Callable[[str | None], None],
    ) -> None:
        self._server, self._settings, self._namespaces = server, settings, namespaces
        self._identity, self._on_change = identity, on_change
        self._objects: dict[str, tuple[Resource, Json]] = {}
        self._watches: dict[tuple[Resource, str | None], asyncio.Task[None]] = {}
        self._news = asyncio.Event()
        self._reason: str | None = None
        self._complaint = ""

    @contextlib.asynccontextmanager
    async def taking_part(self) -> AsyncIterator[None]:
        tasks = []
        try:
            await self._step()
            if self._reason is None and any(self._peers()):
                await asyncio.sleep(_HANDOVER)
            tasks.append(asyncio.create_task(self._keep()))
            yield
        finally:
            for each in (*self._watches.values(), *tasks):
                each.cancel()
            with contextlib.suppress(TrimtabError, TimeoutError):
                async with asyncio.timeout(2):
                    for resource, body in self._objects.values():
                        await note(self._server, resource, body, {self._identity: None})

    async def _keep(self) -> None:
        while True:
            now, lifetime = time.time(), self._settings.lifetime
            ends = [_expiry_of(peer) - now for _, peer in self._peers()]
            longest = 1 if self._reason and not self._objects else _LOOKS_AGAIN
            await pause(max(0.05, min(longest, lifetime / 4, *ends)), self._news)
            self._news.clear()
            await self._step()

    async def _step(self) -> None:
        try:
            await self._find()
            for uid, (resource, body) in list(self._objects.items()):
                with contextlib.suppress(NotFoundError):
                    await self._renew(uid, resource, body)
        except TrimtabError as error:
            self._complain(error)
        self._decide()

    async def _find(self) -> None:
        if self._watches and not any(it.done() for it in self._watches.values()):
            return
        for collection in await collections(self._server, self._settings.name, self._namespaces):
            key = (collection.resource, collection.namespace)
            if key not in self._watches or self._watches[key].done():
                listed = asyncio.Event()
                self._watches[key] = asyncio.create_task(self._watch(collection, listed))
                await listed.wait()

    async def _watch(self, collection: Collection, listed: asyncio.Event) -> None:
        try:
            async with contextlib.aclosing(follow(collection)) as batches:
                async for events in batches:
                    for event in events:
                        metadata = event["object"]["metadata"]
                        self._objects.pop(metadata["uid"], None)
                        is_served = metadata.get("namespace", "") in self._namespaces
                        if is_served and event["type"] != "DELETED":
                            self._objects[metadata["uid"]] = (collection.resource, event["object"])
                    listed.set()
                    self._news.set()
        except TrimtabError as error:
            self._complain(error)
            listed.set()
            await asyncio.sleep(60 if isinstance(error, ForbiddenError) else 1)
        finally:
            listed.set()

    async def _renew(self, uid: str, resource: Resource, body: Json) -> None:
        settings, now = self._settings, time.time()
        peers = body.get("status") or {}
        edits: Json = {name: None for name, peer in peers.items() if _expiry_of(peer) <= now}
        if (
            self._identity not in peers
            or _expiry_of(peers[self._identity]) < now + settings.lifetime / 2
        ):
            edits[self._identity] = entry(settings.priority, settings.lifetime)
        if edits:
            newest = await note(self._server, resource, body, edits)
            if uid in self._objects:
                self._objects[uid] = (resource, newest)
            if not settings.stealth:
                logger.debug("Renewed its entry in the peering %r.", settings.name)

    def _peers(self) -> list[tuple[str, Json]]:
        return [
            (name, peer)
            for _, body in self._objects.values()
            for name, peer in (body.get("status") or {}).items()
            if name != self._identity and _expiry_of(peer) > time.time()
        ]

    def _decide(self) -> None:
        own, reason = self._settings.priority, None
        sharded = self._server.settings.watching.shard_selectors
        for name, peer in self._peers():
            theirs = peer.get("priority", 0)
            if isinstance(theirs, int) and (theirs > own or (theirs == own and not sharded)):
                reason = (
                    f"the peer {name} has {'a higher' if theirs > own else 'the same'} priority"
                )
        if self._settings.mandatory and not self._objects:
            reason = f"the peering object {self._settings.name!r} does not exist"
        if reason is not None and self._reason is None:
            logger.info("Pausing, because %s.", reason)
        elif reason is None and self._reason is not None:
            logger.info("Resuming after the pause.")
        self._reason = reason
        self._on_change(reason)

    def _complain(self, error: TrimtabError) -> None:
        if str(error) != self._complaint:
            self._complaint = str(error)
            logger.warning("Can't take part in the peering; --standalone turns it off. %s", error)
