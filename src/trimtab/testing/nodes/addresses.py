"""Addresses for nodes, pods and load balancers.

All are from ranges that are reserved for documentation and tests, so an operator that connects to
one does not reach a stranger.
"""

from collections.abc import Container
from ipaddress import IPv4Network
from typing import Final

NODES: Final = IPv4Network("192.0.2.0/24")
PODS: Final = IPv4Network("198.18.0.0/16")
LOAD_BALANCERS: Final = IPv4Network("198.19.0.0/16")


class AddressPool:
    """Hands out a network's addresses in turn, so that a replaced pod gets a new one."""

    def __init__(self, network: IPv4Network) -> None:
        self._network = network
        self._last = 0

    def take(self, in_use: Container[str | None]) -> str:
        for _ in range(self._network.num_addresses):
            self._last = self._last % (self._network.num_addresses - 2) + 1
            if str(self._network[self._last]) not in in_use:
                break
        return str(self._network[self._last])
