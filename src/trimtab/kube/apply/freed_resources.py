"""What deleting an object gives back: its node ports, and its share of a quota.

A dry run of an object's replacement is refused for these while the old object still holds them.
"""

import re
from decimal import Decimal

from trimtab.kube.apply.immutables import is_service
from trimtab.kube.quantities import parse_quantity
from trimtab.values.json import Json

_QUOTA = re.compile(r"exceeded quota: .*, requested: (\S+), used: (\S+), limited: (\S+)")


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
