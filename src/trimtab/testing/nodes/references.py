"""What a pod refers to and does not find: Secrets, ConfigMaps, their keys, and claims.

The messages are the kubelet's and the scheduler's own, since users' code may match them.
"""

from collections.abc import Callable, Iterator
from typing import Final

from trimtab.values.json import Json

# Finds an object in the pod's namespace, by its kind and name.
Lookup = Callable[[str, str], Json | None]

# A real cluster publishes this ConfigMap in every namespace, so no pod waits for it.
_ROOT_CA: Final = ("ConfigMap", "kube-root-ca.crt")


def missing_variable(container: Json, namespace: str, find: Lookup) -> str:
    """Why the container's environment can't be made, or "" if it can."""
    for source in container.get("envFrom", ()):
        for field, kind in (("configMapRef", "ConfigMap"), ("secretRef", "Secret")):
            if _is_required(kind, it := source.get(field)) and not find(kind, it.get("name", "")):
                return _not_found(kind, it.get("name", ""))
    for variable in container.get("env", ()):
        for field, kind in (("configMapKeyRef", "ConfigMap"), ("secretKeyRef", "Secret")):
            if not _is_required(kind, it := variable.get("valueFrom", {}).get(field)):
                continue
            name = it.get("name", "")
            if (found := find(kind, name)) is None:
                return _not_found(kind, name)
            # A ConfigMap's `binaryData` can be mounted, but can't be put into a variable.
            if it["key"] not in found.get("data", ()):
                return f"couldn't find key {it['key']} in {kind} {namespace}/{name}"
    return ""


def missing_mount(pod: Json, find: Lookup) -> str:
    """Why one of the pod's volumes can't be mounted, or "" if all can."""
    spec = pod["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    mounted = {mount["name"] for it in containers for mount in it.get("volumeMounts", ())}
    # A kubelet skips the volumes that no container mounts.
    for volume in (it for it in spec.get("volumes", ()) if it["name"] in mounted):
        for kind, source in _sources(volume):
            if problem := _missing_files(kind, source, find):
                return f'MountVolume.SetUp failed for volume "{volume["name"]}" : {problem}'
    for name in claim_names(pod):
        if (claim := find("PersistentVolumeClaim", name)) is None:
            return f"Unable to attach or mount volumes: {_not_found('PersistentVolumeClaim', name)}"
        if not is_bound(claim):
            return f'Unable to attach or mount volumes: persistentvolumeclaim "{name}" is not bound'
    return ""


def claim_names(pod: Json) -> Iterator[str]:
    for volume in pod["spec"].get("volumes", ()):
        if "persistentVolumeClaim" in volume:
            yield volume["persistentVolumeClaim"]["claimName"]
        elif "ephemeral" in volume:
            yield f"{pod['metadata']['name']}-{volume['name']}"


def is_bound(claim: Json) -> bool:
    return bool(claim.get("status", {}).get("phase") == "Bound")


def _sources(volume: Json) -> Iterator[tuple[str, Json]]:
    for holder in (volume, *(volume.get("projected", {}).get("sources") or ())):
        if "configMap" in holder:
            yield "ConfigMap", holder["configMap"]
        if "secret" in holder:
            # A plain volume says `secretName` where a projected one says `name`.
            yield "Secret", {"name": holder["secret"].get("secretName", "")} | holder["secret"]


def _missing_files(kind: str, source: Json, find: Lookup) -> str:
    if not _is_required(kind, source):
        return ""
    if (found := find(kind, source.get("name", ""))) is None:
        return _not_found(kind, source.get("name", ""))
    for item in source.get("items", ()):
        if item["key"] not in (*found.get("data", ()), *found.get("binaryData", ())):
            if kind == "Secret":
                return f"references non-existent secret key: {item['key']}"
            return f"configmap references non-existent config key: {item['key']}"
    return ""


def _is_required(kind: str, reference: Json | None) -> bool:
    if reference is None:
        return False
    return not reference.get("optional") and (kind, reference.get("name")) != _ROOT_CA


def _not_found(kind: str, name: str) -> str:
    return f'{kind.lower()} "{name}" not found'
