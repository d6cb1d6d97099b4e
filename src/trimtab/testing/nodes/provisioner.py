"""Makes, grows and deletes volumes for claims, as a CSI driver's sidecars would.

It stands in for the driver of every StorageClass. Kubernetes' own controller does the binding.
"""

from typing import Final

from trimtab.kube.quantities import parse_quantity
from trimtab.testing.nodes.inventory import PROVISIONER
from trimtab.testing.nodes.references import is_bound
from trimtab.testing.nodes.state import ClusterState, SyncQueue
from trimtab.values.json import Json

# The binder sets this on a claim once it has found no existing volume for it. Before Kubernetes
# 1.23 it set only the beta key, and it still sets both.
_WANTED_FROM: Final = "volume.beta.kubernetes.io/storage-provisioner"
_PROVISIONED_BY: Final = "pv.kubernetes.io/provisioned-by"


class Provisioner:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.claims = SyncQueue(state.claims, self._sync_claim)
        self.volumes = SyncQueue(state.volumes, self._sync_volume)
        for mirror in (state.classes, state.volumes):
            mirror.on_change(lambda _: self.claims.add_where(_lacks_storage))

    async def _sync_claim(self, claim: Json) -> None:
        metadata, spec = claim["metadata"], claim["spec"]
        if "deletionTimestamp" in metadata or not _lacks_storage(claim):
            return
        name = spec.get("volumeName") or f"pvc-{metadata['uid']}"
        volume = self._state.find("", "PersistentVolume", name)
        if volume and is_bound(claim):
            capacity = {"capacity": {"storage": spec["resources"]["requests"]["storage"]}}
            await self._state.patch(volume, {"spec": capacity})
            await self._state.patch(claim, {"status": capacity}, "status")
        elif not (volume or spec.get("volumeName")):
            found = self._state.find("", "StorageClass", spec.get("storageClassName", ""))
            if found and _WANTED_FROM in metadata.get("annotations", ()):
                volumes = self._state.volumes
                volumes.take(
                    await self._state.create(volumes.resource, _volume(name, claim, found))
                )

    async def _sync_volume(self, volume: Json) -> None:
        spec = volume["spec"]
        if (
            spec.get("csi", {}).get("driver") == PROVISIONER
            and spec["persistentVolumeReclaimPolicy"] == "Delete"
            and volume["status"].get("phase") == "Released"
            and "deletionTimestamp" not in volume["metadata"]
        ):
            await self._state.delete(volume)


def _lacks_storage(claim: Json) -> bool:
    held = claim["status"].get("capacity", {}).get("storage", 0)
    return parse_quantity(held) < parse_quantity(claim["spec"]["resources"]["requests"]["storage"])


def _volume(name: str, claim: Json, storage_class: Json) -> Json:
    metadata, spec = claim["metadata"], claim["spec"]
    reference = {key: metadata[key] for key in ("namespace", "name", "uid")}
    driver = metadata["annotations"][_WANTED_FROM]
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {_PROVISIONED_BY: driver}},
        "spec": {
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "volumeAttributesClassName": spec.get("volumeAttributesClassName"),
            "storageClassName": spec["storageClassName"],
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim"} | reference,
            "csi": {"driver": PROVISIONER, "volumeHandle": name},
        },
    }
