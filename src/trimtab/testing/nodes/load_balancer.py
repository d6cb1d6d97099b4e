"""Gives each Service of the type LoadBalancer an address, at which nothing listens."""

from trimtab.testing.nodes import addresses
from trimtab.testing.nodes.state import ClusterState, SyncQueue
from trimtab.values.json import Json


class LoadBalancer:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._addresses = addresses.AddressPool(addresses.LOAD_BALANCERS)
        self.queue = SyncQueue(state.services, self._sync)

    async def _sync(self, service: Json) -> None:
        # The API server itself clears the address when a Service gets another type.
        if service["spec"]["type"] != "LoadBalancer" or _ingress(service):
            return
        services = self._state.services.objects.values()
        address = service["spec"].get("loadBalancerIP") or self._addresses.take(
            {it.get("ip") for each in services for it in _ingress(each)}
        )
        status = {"loadBalancer": {"ingress": [{"ip": address}]}}
        await self._state.patch(service, {"status": status}, "status")


def _ingress(service: Json) -> list[Json]:
    ingress: list[Json] = service["status"].get("loadBalancer", {}).get("ingress", [])
    return ingress
