"""Runs the simulated parts together, from making the Nodes to removing them."""

import asyncio
import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from trimtab.client.api_server import ApiServer
from trimtab.client.errors import APIError, ConflictError, UnreachableError
from trimtab.client.http.requests import Request
from trimtab.client.schemas import CRDS
from trimtab.kube.readiness import Outlook, readiness
from trimtab.kube.resources import Resource
from trimtab.settings import OperatorSettings
from trimtab.testing.mirror import Key, Mirror
from trimtab.testing.nodes import inventory
from trimtab.testing.nodes.kubelet import Kubelet
from trimtab.testing.nodes.load_balancer import LoadBalancer
from trimtab.testing.nodes.provisioner import Provisioner
from trimtab.testing.nodes.recorder import Recorder
from trimtab.testing.nodes.scheduler import Scheduler
from trimtab.testing.nodes.state import ClusterState
from trimtab.values.json import Json, decode

_REPLICA_SETS: Final = Resource("apps", "v1", "replicasets", "ReplicaSet")
_NOT_READY: Final = "node.kubernetes.io/not-ready"
_CLEANUP_TIMEOUT: Final = 5.0
# CRDs tend to come several at a time, and discovery lists each a moment after it is established.
_CRD_QUIET: Final = 0.3


class Simulation:
    def __init__(self, kubeconfig: Path, on_new_kinds: Callable[[], None]) -> None:
        """`on_new_kinds` is called in another thread, after CRDs have been installed."""
        self._server = ApiServer.from_kubeconfig(kubeconfig, None, OperatorSettings())
        self._state = ClusterState(self._server)
        self._recorder = Recorder(self._state)
        self._on_new_kinds = on_new_kinds
        # The paths of the objects that are to be deleted at the end.
        self._made: list[str] = []
        self.kubelet = Kubelet(self._state, self._recorder)
        # It is set once the Nodes exist and Kubernetes' controllers are at work.
        self.has_started = threading.Event()

    async def run(self) -> None:
        """Run until cancelled."""
        state, provisioner = self._state, Provisioner(self._state)
        scheduler, balancer = Scheduler(state, self._recorder), LoadBalancer(state)
        queues = (self.kubelet.queue, scheduler.queue, balancer.queue)
        try:
            async with asyncio.TaskGroup() as tasks:
                for mirror in state.mirrors.values():
                    tasks.create_task(mirror.run())
                for mirror in state.mirrors.values():
                    await mirror.is_listed.wait()
                await self._make_inventory()
                for part in (*queues, provisioner.claims, provisioner.volumes, self._recorder):
                    tasks.create_task(part.run())
                crds = Mirror(self._server, CRDS)
                tasks.create_task(crds.run())
                tasks.create_task(self._announce_new_kinds(crds))
                await self._wait_for_controllers()
                self.has_started.set()
        finally:
            await self._remove_inventory()
            await self._server.aclose()

    async def _make(self, resource: Resource, body: Json) -> None:
        """Create it for as long as the simulation runs. One that exists is used, and stays."""
        with contextlib.suppress(ConflictError):
            await self._state.create(resource, body)
            self._made.append(resource.path(None, body["metadata"]["name"]))

    async def _make_inventory(self) -> None:
        state = self._state
        version = decode((await self._server.transport.send(Request("GET", "/version"))).data)
        for name in inventory.NODE_IPS:
            node = inventory.node(name, version["gitVersion"], time.time())
            await self._make(state.nodes.resource, node)
            await self._untaint(name)
        has_default = any(
            it["metadata"].get("annotations", {}).get(inventory.DEFAULT_CLASS) == "true"
            for it in state.classes.objects.values()
        )
        await self._make(
            state.classes.resource, inventory.storage_class(is_default=not has_default)
        )

    async def _untaint(self, name: str) -> None:
        """The API server taints a new Node as not ready, for a controller that is not running."""
        nodes = self._state.nodes
        node = await self._server.send(
            nodes.resource, Request("GET", nodes.resource.path(None, name))
        )
        taints = [it for it in node["spec"].get("taints", ()) if it["key"] != _NOT_READY]
        nodes.take(await self._server.patch(nodes.resource, name, {"spec": {"taints": taints}}))

    async def _remove_inventory(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLEANUP_TIMEOUT):
                for path in self._made:
                    with contextlib.suppress(APIError, UnreachableError):
                        await self._server.transport.send(Request("DELETE", path, max_retries=0))

    async def _wait_for_controllers(self) -> None:
        """The controller manager has no sign of being at work, other than doing some."""
        name, labels = f"nodes-probe-{secrets.token_hex(4)}", {"trimtab": "nodes-probe"}
        pod = {"containers": [{"name": "none", "image": "none"}]}
        template = {"metadata": {"labels": labels}, "spec": pod}
        probe: Json = {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"name": name, "namespace": "kube-system"},
            "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
        }
        self._made.append(path := _REPLICA_SETS.path("kube-system", name))
        probe = await self._state.create(_REPLICA_SETS, probe)
        while "observedGeneration" not in probe["status"]:
            await asyncio.sleep(0.03)
            probe = await self._server.send(_REPLICA_SETS, Request("GET", path))
        await self._server.transport.send(Request("DELETE", path))
        self._made.remove(path)

    async def _announce_new_kinds(self, crds: Mirror) -> None:
        def established() -> set[Key]:
            found = crds.objects.items()
            return {key for key, it in found if readiness(it).outlook is Outlook.READY}

        await crds.is_listed.wait()
        known, has_changed = established(), asyncio.Event()
        crds.on_change(lambda _: has_changed.set())
        while await has_changed.wait():
            await asyncio.sleep(_CRD_QUIET)
            has_changed.clear()
            before, known = known, established()
            if known - before:
                await asyncio.to_thread(self._on_new_kinds)
