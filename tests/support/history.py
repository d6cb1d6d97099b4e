"""Records every version of a kind's objects. Polling would miss those that last a moment."""

import asyncio
import contextlib
import threading

import trimtab


class History:
    def __init__(self, cluster, resource):
        self.versions = []
        self._cluster, self._resource = cluster, resource
        self._is_watching = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._record()), daemon=True)

    def __enter__(self):
        self._thread.start()
        assert self._is_watching.wait(30)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    def of(self, body):
        """The object's versions, up to and including the one that the server has now."""
        metadata = self._cluster.get(body)["metadata"]

        def so_far():
            own = [it for it in self.versions if it["metadata"]["uid"] == metadata["uid"]]
            newest = int(own[-1]["metadata"]["resourceVersion"]) if own else 0
            return newest >= int(metadata["resourceVersion"]) and own

        return self._cluster.wait_until(so_far, "the watch to catch up")

    def ready(self, body):
        """The status of each version that was ready."""
        return [it["status"] for it in self.of(body) if it.get("status", {}).get("ready")]

    async def _record(self):
        self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
        with contextlib.suppress(asyncio.CancelledError):
            async with trimtab.Client(self._cluster.control_plane.kubeconfig) as client:
                await client.list(self._resource, namespace=self._cluster.namespace)
                self._is_watching.set()
                while True:
                    # The chaos test takes the server away for longer than one watch waits.
                    with contextlib.suppress(trimtab.TrimtabError):
                        events = client.watch(self._resource, namespace=self._cluster.namespace)
                        async for event in events:
                            self.versions.append(event["object"])
                    await asyncio.sleep(0.1)
