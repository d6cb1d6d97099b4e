"""Posts pods' events in the background, so that no pod waits for one."""

import asyncio
import contextlib
import time
from typing import Final

from trimtab.client.errors import APIError, UnreachableError
from trimtab.kube.resources import Resource
from trimtab.testing.nodes.pod_events import PodEvent, event_body
from trimtab.testing.nodes.state import ClusterState
from trimtab.values.json import Json

_EVENTS: Final = Resource("", "v1", "events", "Event")


class Recorder:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._unsent: asyncio.Queue[tuple[Json, PodEvent]] = asyncio.Queue()

    def record(self, pod: Json, event: PodEvent) -> None:
        self._unsent.put_nowait((pod, event))

    async def run(self) -> None:
        while True:
            pod, event = await self._unsent.get()
            # As in Kubernetes, an event may be lost. A namespace that is being deleted takes none.
            with contextlib.suppress(APIError, UnreachableError):
                await self._state.create(_EVENTS, event_body(pod, event, time.time()))
