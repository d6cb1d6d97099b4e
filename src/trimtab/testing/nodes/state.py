"""The cluster as the simulated parts see it, and the queue from which each takes its work."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Final

from trimtab.client.api_server import ApiServer
from trimtab.client.errors import ConflictError, NotFoundError
from trimtab.client.http.requests import Request
from trimtab.errors import TrimtabError
from trimtab.kube.resources import Resource
from trimtab.testing.mirror import Key, Mirror, key_of
from trimtab.values.json import Json, encode
from trimtab.values.text import printable

logger = logging.getLogger("trimtab.nodes")

_FIRST_RETRY: Final = 0.5
_LONGEST_RETRY: Final = 15.0


class ClusterState:
    """The bodies in its mirrors are shared, so nobody edits them."""

    def __init__(self, server: ApiServer) -> None:
        self.server = server
        self.mirrors: dict[str, Mirror] = {}
        self.pods = self._mirror("", "pods", "Pod")
        self.services = self._mirror("", "services", "Service")
        self.secrets = self._mirror("", "secrets", "Secret")
        self.config_maps = self._mirror("", "configmaps", "ConfigMap")
        self.claims = self._mirror("", "persistentvolumeclaims", "PersistentVolumeClaim")
        self.volumes = self._mirror("", "persistentvolumes", "PersistentVolume", namespaced=False)
        self.nodes = self._mirror("", "nodes", "Node", namespaced=False)
        self.namespaces = self._mirror("", "namespaces", "Namespace", namespaced=False)
        self.classes = self._mirror(
            "storage.k8s.io", "storageclasses", "StorageClass", namespaced=False
        )

    def find(self, namespace: str, kind: str, name: str) -> Json | None:
        return self.mirrors[kind].objects.get((namespace, name))

    async def create(self, resource: Resource, body: Json) -> Json:
        path = resource.path(body["metadata"].get("namespace"))
        request = Request("POST", path, body=encode(body), repeatable=False, log_warnings=False)
        return await self.server.send(resource, request)

    async def patch(self, body: Json, patch: Json, subresource: str | None = None) -> None:
        """Merge the patch into that very version of the object. Raises ConflictError otherwise."""
        mirror, (namespace, name) = self.mirrors[body["kind"]], key_of(body)
        version = {"resourceVersion": body["metadata"]["resourceVersion"]}
        patch = patch | {"metadata": patch.get("metadata", {}) | version}
        reply = await self.server.patch(
            mirror.resource, name, patch, namespace=namespace, subresource=subresource
        )
        mirror.take(reply)

    async def delete(self, body: Json) -> None:
        """Delete that very object, with no grace period."""
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": body["metadata"]["uid"]}}
        path = self.mirrors[body["kind"]].resource.path(*key_of(body))
        await self.server.transport.send(Request("DELETE", path, body=encode(options)))

    def _mirror(self, group: str, plural: str, kind: str, *, namespaced: bool = True) -> Mirror:
        resource = Resource(group, "v1", plural, kind, namespaced=namespaced)
        self.mirrors[kind] = Mirror(self.server, resource)
        return self.mirrors[kind]


class SyncQueue:
    """Calls `sync` for each object of a mirror that has changed, one at a time."""

    def __init__(self, mirror: Mirror, sync: Callable[[Json], Awaitable[None]]) -> None:
        self._mirror, self._sync = mirror, sync
        self._due: dict[Key, None] = {}
        self._has_work = asyncio.Event()
        self._alarms: dict[Key, asyncio.TimerHandle] = {}
        self._retry_delays: dict[Key, float] = {}
        mirror.on_change(self.add)

    def add(self, key: Key) -> None:
        self._due[key] = None
        self._has_work.set()

    def add_where(self, is_wanted: Callable[[Json], object]) -> None:
        for key, body in self._mirror.objects.items():
            if is_wanted(body):
                self.add(key)

    def add_at(self, key: Key, moment: float) -> None:
        """Sync it again at that time, unless something else has it synced first."""
        if moment < math.inf:
            loop = asyncio.get_running_loop()
            self._alarms[key] = loop.call_later(moment - time.time(), self.add, key)

    async def run(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            keys, self._due = self._due, {}
            for key in keys:
                await self._sync_one(key)

    async def _sync_one(self, key: Key) -> None:
        if alarm := self._alarms.pop(key, None):
            alarm.cancel()
        delay = self._retry_delays.pop(key, _FIRST_RETRY)
        if (body := self._mirror.objects.get(key)) is None:
            return
        try:
            await self._sync(body)
        except Exception as error:  # One object's trouble must not hold up the others.
            # Losing a race with another writer is routine. A refusal may be a user's webhook's.
            if delay == _FIRST_RETRY and not isinstance(error, ConflictError | NotFoundError):
                text = printable(f"The nodes can't update {body['kind']} {key[1]}: {error}")
                logger.warning("%s", text, exc_info=not isinstance(error, TrimtabError))
            self._retry_delays[key] = min(2 * delay, _LONGEST_RETRY)
            self.add_at(key, time.time() + delay)
