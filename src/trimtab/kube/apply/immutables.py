"""What the built-in kinds refuse or ignore in an update, and what a deleted object gives back."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Final

from trimtab.kube.apply.managed_fields import Path
from trimtab.kube.quantities import parse_quantity
from trimtab.values.json import Json

_IMMUTABLE = re.compile(
    r"immutable|may not change|(can ?not|may not) be (changed|updated|modified)|cannot change"
    r"|updates to .* are forbidden",
    re.IGNORECASE,
)
_PERHAPS_IMMUTABLE = re.compile(
    rf"{_IMMUTABLE.pattern}|can't be (changed|updated|modified)|updates may not", re.IGNORECASE
)
# The kinds whose deletion takes more along than a manifest can bring back.
_VOLUMES: Final = (("", "PersistentVolume"), ("", "PersistentVolumeClaim"))
_HOLDERS: Final = (("", "Namespace"), ("apiextensions.k8s.io", "CustomResourceDefinition"))
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"')
_QUOTA = re.compile(r"exceeded quota: .*, requested: (\S+), used: (\S+), limited: (\S+)")
_CLUSTER_IP: Final = ("clusterIP", "clusterIPs")
_SIGNING_REQUEST: Final = ("request", "signerName", "usages", "expirationSeconds")


def says_immutable(message: str) -> bool:
    """A rule in a CRD may put it in any words, so False proves nothing."""
    # The word must be the server's, and not part of a name or value that it quotes.
    return _PERHAPS_IMMUTABLE.search(_QUOTED.sub("", message)) is not None


def states_immutable(causes: list[dict[str, str]]) -> bool:
    """Whether a validation has said so in Kubernetes' own words, which leaves nothing to guess."""
    return any(_IMMUTABLE.search(_QUOTED.sub("", it.get("message", ""))) for it in causes)


def refuses_resizing(message: str) -> bool:
    """Whether a claim's class forbids it. That is a 403, though no right is lacking."""
    return "pvc can be resized" in message


def is_volume(body: Json) -> bool:
    return _group_and_kind(body) in _VOLUMES


def loss_by_deletion(live: Json) -> str | None:
    """What would go with the object, for the kinds that are never deleted on a guess."""
    if _group_and_kind(live) in _HOLDERS:
        return "all of its objects"
    is_pending = (live.get("status") or {}).get("phase") == "Pending"
    if is_volume(live) and (live["kind"] == "PersistentVolume" or not is_pending):
        return "its data"
    return None


def is_denial(message: str) -> bool:
    """Whether a webhook or an admission policy has refused, and not the kind's own validation."""
    return re.search(r"denied (the )?request", message) is not None


def is_service(body: Json) -> bool:
    return (body["apiVersion"], body["kind"]) == ("v1", "Service")


def ignored_change(manifest: Json, live: Json, named: Collection[Path]) -> str | None:
    """Describes a change that the server would accept, and yet not make.

    `named` are the fields of our earlier manifests.
    """
    wanted, spec = manifest.get("spec"), live.get("spec")
    if not isinstance(wanted := wanted or {}, dict) or not isinstance(spec, dict):
        return None
    if is_service(live) and spec.get("clusterIP") == "None":
        is_ours = any(it in wanted or ("f:spec", f"f:{it}") in named for it in _CLUSTER_IP)
        needs_address = wanted.get("type") != "ExternalName"
        if is_ours and needs_address and not any(map(wanted.get, _CLUSTER_IP)):
            return "spec.clusterIP: a headless Service stays headless."
    if live["kind"] == "CertificateSigningRequest" and "certificates.k8s.io/" in live["apiVersion"]:
        for name in _SIGNING_REQUEST:
            if (name in wanted or ("f:spec", f"f:{name}") in named) and wanted.get(
                name
            ) != spec.get(name):
                return f"spec.{name}: a signing request stays as it was made."
    return None


def without_own_node_ports(manifest: Json, live: Json) -> Json:
    """A Service's manifest, less the node ports that the live one gives up when it goes."""
    if not is_service(live) or not (spec := manifest.get("spec")):
        return manifest
    held = {it.get("nodePort") for it in live["spec"].get("ports", ())}
    held.add(live["spec"].get("healthCheckNodePort"))

    def less(mapping: Json, name: str) -> Json:
        return {key: it for key, it in mapping.items() if key != name or it not in held}

    ports = [less(it, "nodePort") for it in spec.get("ports", ())]
    return manifest | {"spec": less(spec, "healthCheckNodePort") | {"ports": ports}}


def fits_quota_without(live: Json, message: str) -> bool:
    """Whether that refusal is by a quota which has room once the live object is gone."""
    if (match := _QUOTA.search(message)) is None:
        return False
    try:
        requested, used, limited = map(_amounts, match.groups())
        return all(
            used[name] - _usage(live, name) + amount <= limited[name]
            for name, amount in requested.items()
        )
    except (KeyError, ValueError):
        return False


def _group_and_kind(body: Json) -> tuple[str, str]:
    return body["apiVersion"].rpartition("/")[0], body["kind"]


def _amounts(text: str) -> dict[str, Decimal]:
    pairs = (it.partition("=") for it in text.split(","))
    return {name: parse_quantity(amount) for name, _, amount in pairs}


def _usage(live: Json, name: str) -> Decimal:
    """How much of a quota's resource the object takes up."""
    spec = live.get("spec") or {}
    storage_class, _, name = name.rpartition(".storageclass.storage.k8s.io/")
    if storage_class and storage_class != spec.get("storageClassName"):
        return Decimal(0)
    if name.startswith("count/"):
        return Decimal(1)
    if name == "services.loadbalancers":
        return Decimal(spec.get("type") == "LoadBalancer")
    if name == "services.nodeports":
        return Decimal(sum("nodePort" in it for it in spec.get("ports", ())))
    if live["kind"] == "Pod" and live.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return Decimal(0)
    if name == f"{live['kind'].lower()}s":
        return Decimal(1)
    side = "limits" if name.startswith("limits.") else "requests"
    name = name.removeprefix(f"{side}.")

    def amount(holder: Json) -> Decimal:
        return parse_quantity(holder.get("resources", {}).get(side, {}).get(name, 0))

    # Init containers run one by one before the others, except those that keep running.
    starting = spec.get("initContainers", ())
    running = [*spec.get("containers", ()), *(it for it in starting if it.get("restartPolicy"))]
    return max(amount(spec), sum(map(amount, running), Decimal(0)), *map(amount, starting))
