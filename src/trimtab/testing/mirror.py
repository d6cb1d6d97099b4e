"""A copy in memory of all the objects of one resource, kept current by a watch."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import Final

from trimtab.client.api_server import ApiServer
from trimtab.client.collection import Collection
from trimtab.client.following import follow
from trimtab.client.wire import is_later
from trimtab.errors import TrimtabError
from trimtab.kube.resources import Resource
from trimtab.values.json import Json

# An object's namespace, which is empty at the cluster's scope, and its name.
Key = tuple[str, str]

_RETRY_DELAY: Final = 1.0


def key_of(body: Json) -> Key:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


class Mirror:
    def __init__(self, server: ApiServer, resource: Resource) -> None:
        self.resource = resource
        self.objects: dict[Key, Json] = {}
        self.is_listed = asyncio.Event()
        self._collection = Collection(server.transport, resource)
        self._watched_version = "0"
        self._listeners: list[Callable[[Key], object]] = []

    def on_change(self, listener: Callable[[Key], object]) -> None:
        """Have it called whenever an object comes, changes or goes."""
        self._listeners.append(listener)

    def take(self, body: Json) -> None:
        """Keep a version that a request has brought, unless the watch is past it already.

        If it is, the object may have been deleted since, and must not come back.
        """
        if is_later(body["metadata"]["resourceVersion"], self._watched_version):
            self._keep(body)

    def clear(self) -> None:
        for key in list(self.objects):
            self._drop(key)

    async def run(self) -> None:
        """Follow the resource until cancelled, through any outage of the server."""
        while True:
            try:
                await self._follow()
            except TrimtabError:
                await asyncio.sleep(_RETRY_DELAY)

    async def _follow(self) -> None:
        async with aclosing(follow(self._collection)) as batches:
            listed = [event["object"] for event in await anext(batches)]
            for key in self.objects.keys() - map(key_of, listed):
                self._drop(key)
            for body in listed:
                self._keep(body)
            self.is_listed.set()
            async for events in batches:
                for event in events:
                    self._watched_version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "DELETED":
                        self._drop(key_of(event["object"]))
                    else:
                        self._keep(event["object"])

    def _keep(self, body: Json) -> None:
        known = self.objects.get(key := key_of(body))
        version = body["metadata"]["resourceVersion"]
        if known is None or is_later(version, known["metadata"]["resourceVersion"]):
            self.objects[key] = body
            self._tell(key)

    def _drop(self, key: Key) -> None:
        self.objects.pop(key, None)
        self._tell(key)

    def _tell(self, key: Key) -> None:
        for listener in self._listeners:
            listener(key)
