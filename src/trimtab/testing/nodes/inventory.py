"""The objects that exist while the simulation runs: three Nodes and a StorageClass."""

from typing import Final

from trimtab.testing.nodes import addresses
from trimtab.testing.nodes.containers import timestamp
from trimtab.values.json import Json

PROVISIONER: Final = "simulated.trimtab"
STORAGE_CLASS: Final = "standard"
DEFAULT_CLASS: Final = "storageclass.kubernetes.io/is-default-class"

# Three, so that three replicas that refuse to share a node or a zone all find a place.
_ZONES: Final = {"node-1": "zone-a", "node-2": "zone-b", "node-3": "zone-c"}
NODE_IPS: Final = {name: str(addresses.NODES[number]) for number, name in enumerate(_ZONES, 1)}
_CAPACITY: Final = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "1000"}


def node(name: str, version: str, now: float) -> Json:
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/region": "local",
        "topology.kubernetes.io/zone": _ZONES[name],
    }
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), timestamp(now))
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": _CAPACITY,
            "allocatable": _CAPACITY,
            "conditions": [ready | times | {"message": "simulated: no container runs here"}],
            "addresses": [
                {"type": "InternalIP", "address": NODE_IPS[name]},
                {"type": "Hostname", "address": name},
            ],
            "nodeInfo": {
                "kubeletVersion": version,
                "operatingSystem": "linux",
                "architecture": "amd64",
                "containerRuntimeVersion": "simulated://1",
            },
        },
    }


def storage_class(*, is_default: bool) -> Json:
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {
            "name": STORAGE_CLASS,
            "annotations": {DEFAULT_CLASS: str(is_default).lower()},
        },
        "provisioner": PROVISIONER,
        "allowVolumeExpansion": True,
    }
