"""Binds each new pod to a node, or says in its status why it can't be."""

import functools
import time
from typing import Final

from trimtab.client.http.requests import Request
from trimtab.testing.mirror import Key, key_of
from trimtab.testing.nodes.inventory import NODE_IPS
from trimtab.testing.nodes.placement import Layout, choose_node, unavailable
from trimtab.testing.nodes.pod_events import PodEvent
from trimtab.testing.nodes.pod_status import has_ended, with_condition
from trimtab.testing.nodes.recorder import Recorder
from trimtab.testing.nodes.references import claim_names, is_bound
from trimtab.testing.nodes.state import ClusterState, SyncQueue
from trimtab.values.json import Json, encode

_NAME: Final = "default-scheduler"
_SELECTED_NODE: Final = "volume.kubernetes.io/selected-node"


class Scheduler:
    def __init__(self, state: ClusterState, recorder: Recorder) -> None:
        self._state, self._recorder = state, recorder
        self._unschedulable: set[Key] = set()
        self.queue = SyncQueue(state.pods, self._sync)
        for mirror in (state.pods, state.nodes, state.claims, state.classes, state.namespaces):
            mirror.on_change(self._try_again)

    def _try_again(self, _: Key) -> None:
        while self._unschedulable:
            self.queue.add(self._unschedulable.pop())

    async def _sync(self, pod: Json) -> None:
        spec = pod["spec"]
        is_held = spec.get("schedulingGates") or "deletionTimestamp" in pod["metadata"]
        if spec.get("nodeName") or is_held or spec["schedulerName"] != _NAME:
            return
        self._unschedulable.add(key_of(pod))
        layout = self._layout()
        if problem := self._claim_problem(pod):
            node, problem = None, unavailable(len(layout.nodes), problem)
        else:
            node, problem = choose_node(pod, layout)
        if node is None:
            await self._refuse(pod, problem)
        elif await self._provide_volumes(pod, node):
            self._unschedulable.discard(key_of(pod))
            await self._bind(pod, node)

    def _layout(self) -> Layout:
        state = self._state
        nodes = {name: it for (_, name), it in state.nodes.objects.items() if name in NODE_IPS}
        pods = state.pods.objects.values()
        return Layout(
            nodes,
            [it for it in pods if it["spec"].get("nodeName") in nodes and not has_ended(it)],
            self._namespace_labels,
        )

    def _namespace_labels(self, name: str) -> dict[str, str]:
        namespace = self._state.find("", "Namespace", name)
        return namespace["metadata"].get("labels", {}) if namespace else {}

    def _claims(self, pod: Json) -> dict[str, Json | None]:
        find = functools.partial(self._state.find, key_of(pod)[0], "PersistentVolumeClaim")
        return {name: find(name) for name in claim_names(pod)}

    def _claim_problem(self, pod: Json) -> str:
        for name, claim in self._claims(pod).items():
            if claim is None:
                return f'persistentvolumeclaim "{name}" not found'
            if "deletionTimestamp" in claim["metadata"]:
                return f'persistentvolumeclaim "{name}" is being deleted'
            found = self._state.find("", "StorageClass", claim["spec"].get("storageClassName", ""))
            is_late = found and found["volumeBindingMode"] == "WaitForFirstConsumer"
            if not is_bound(claim) and not is_late:
                return "pod has unbound immediate PersistentVolumeClaims"
        return ""

    async def _provide_volumes(self, pod: Json, node: str) -> bool:
        """Ask for the volumes that wait for their first consumer. Returns whether all are bound."""
        unbound = [it for it in self._claims(pod).values() if it and not is_bound(it)]
        for claim in unbound:
            if _SELECTED_NODE not in claim["metadata"].get("annotations", ()):
                await self._state.patch(
                    claim, {"metadata": {"annotations": {_SELECTED_NODE: node}}}
                )
        return not unbound

    async def _refuse(self, pod: Json, message: str) -> None:
        before = pod["status"].get("conditions", [])
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        conditions = with_condition(before, refusal | {"message": message}, time.time())
        if conditions != before:
            await self._state.patch(pod, {"status": {"conditions": conditions}}, "status")
            self._recorder.record(pod, PodEvent("Warning", "FailedScheduling", message, _NAME))

    async def _bind(self, pod: Json, node: str) -> None:
        pods, (namespace, name) = self._state.pods, key_of(pod)
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name, "uid": pod["metadata"]["uid"]},
            "target": {"kind": "Node", "name": node},
        }
        path = pods.resource.path(namespace, name, "binding")
        await self._state.server.transport.send(Request("POST", path, body=encode(binding)))
        message = f"Successfully assigned {namespace}/{name} to {node}"
        self._recorder.record(pod, PodEvent("Normal", "Scheduled", message, _NAME))
        # The next pod's placement must count this one, though the watch may not have shown it yet.
        if (known := pods.objects.get((namespace, name))) and "nodeName" not in known["spec"]:
            pods.objects[namespace, name] = known | {"spec": known["spec"] | {"nodeName": node}}
