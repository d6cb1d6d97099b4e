"""Which conversions to chain, to get from one version to another."""

from collections.abc import Iterable

Hop = tuple[str, str]


def shortest_routes(hops: Iterable[Hop]) -> dict[Hop, list[Hop]]:
    """For each pair that has a route. Ties don't depend on the order of declaration."""
    ordered = sorted(hops)
    routes: dict[Hop, list[Hop]] = {}
    for start in {source for source, _ in ordered}:
        found: dict[str, list[Hop]] = {start: []}
        reached = [start]
        for here in reached:
            for hop in ordered:
                if hop[0] == here and hop[1] not in found:
                    found[hop[1]] = [*found[here], hop]
                    reached.append(hop[1])
        routes |= {(start, end): route for end, route in found.items() if route}
    return routes
