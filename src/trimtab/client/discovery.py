"""Learns which resources the cluster serves. A broken API group costs nothing but itself."""

import asyncio
import difflib
import logging
from collections.abc import Container, Iterator
from typing import Final

from msgspec.structs import replace

from trimtab.client.errors import APIError, UnknownResourceError, UnreachableError
from trimtab.client.http.requests import JSON, Request
from trimtab.client.http.transport import Transport
from trimtab.kube.resources import Resource, Selector
from trimtab.values.json import Json, decode

_AGGREGATED: Final = ",".join(
    [f"{JSON};g=apidiscovery.k8s.io;v={v};as=APIGroupDiscoveryList" for v in ("v2", "v2beta1")]
    + [JSON]
)
_GROUP_TIMEOUT: Final = 5.0

logger = logging.getLogger("trimtab.client")


class Discovery:
    def __init__(self, transport: Transport, *, refuses_namesakes: bool) -> None:
        self._transport = transport
        # Kopf's rule: a name that several groups have means none of them, unless one is the core.
        self.refuses_namesakes = refuses_namesakes
        self._announced: set[str] = set()
        self._lock = asyncio.Lock()
        self._begun = self._finished = 0
        self._etags: dict[str, str | None] = {}
        self._by_root: dict[str, list[Resource]] = {}
        self._found: dict[Selector, Resource] = {}
        self.resources: list[Resource] = []

    async def refresh(self, max_retries: int | None = None) -> None:
        """Read discovery anew. Callers who wait together share one read, begun after all asked."""
        asked = self._begun
        async with self._lock:
            if self._finished > asked:
                return
            self._begun += 1
            for root in ("/api", "/apis"):
                await self._read(root, max_retries)
            self._finished = self._begun

    async def find(self, selector: Selector) -> Resource:
        if selector not in self._found:
            if not selector.select(self.resources):
                await self.refresh()
            found = self.choose(selector, self.resources)
            if not found and selector.name:  # To kubectl, `Pods` are pods.
                found = self.choose(replace(selector, name=selector.name.lower()), self.resources)
            if len(found) != 1:
                raise UnknownResourceError(self.explain(selector))
            self._found[selector] = found[0]
        return self._found[selector]

    def choose(
        self, selector: Selector, resources: list[Resource], in_use: Container[Resource] = ()
    ) -> list[Resource]:
        """The resources that it means. A namesake that appears later displaces none in use."""
        found = selector.select(resources)
        if len(found) < 2 or not selector.names_one_kind:
            return found
        chosen = [it for it in found if it in in_use]
        if self.refuses_namesakes:
            return chosen or found
        chosen = chosen or selector.choose(found)
        others = ", ".join(it.name for it in found if it not in chosen)
        text = f"{selector} is taken for {chosen[0].name}, not for {others}."
        if others and text not in self._announced:
            self._announced.add(text)
            logger.warning("%s To be sure, name its group too.", text)
        return chosen

    def explain(self, selector: Selector) -> str:
        """Why a selector does not give exactly one resource, and what to do."""
        if found := selector.select(self.resources):
            names = ", ".join(sorted(resource.name for resource in found))
            return f"The resource {selector} is ambiguous. Use one of: {names}."
        wanted = str(selector).lower()
        spellings = {
            spelling: resource
            for resource in self.resources
            for spelling in (resource.plural, resource.singular, resource.name, repr(resource))
        }
        close = difflib.get_close_matches(wanted, spellings, n=1, cutoff=0.8)
        hint = f" (did you mean {spellings[close[0]]!r}?)" if close else ""
        return f"The cluster has no resource {selector}. Install its CRD, or check the name{hint}."

    async def _read(self, root: str, max_retries: int | None) -> None:
        etag = self._etags.get(root)
        request = Request("GET", root, accept=_AGGREGATED, etag=etag, max_retries=max_retries)
        reply = await self._transport.send(request)
        if reply.code == 304:
            return
        try:
            document = decode(reply.data)
            aggregated = document["kind"] == "APIGroupDiscoveryList"
        except (ValueError, KeyError, TypeError):
            connection = self._transport.connection
            raise UnreachableError(
                f"{connection.server} is not a Kubernetes API server. Check `server` in "
                f"{connection.source}."
            ) from None
        groups = (document.get("items") or ()) if aggregated else await self._read_groups(document)
        self._by_root[root] = [it for group in groups for it in self._resources_of(group)]
        self._etags[root] = reply.etag if aggregated else None
        self.resources = [resource for each in self._by_root.values() for resource in each]
        self._found.clear()

    def _resources_of(self, group: Json) -> Iterator[Resource]:
        """`group` is an item of an aggregated discovery document."""
        name, seen = group.get("metadata", {}).get("name", ""), set()
        for version in group.get("versions") or ():  # The preferred one comes first.
            listed, place = version.get("resources") or (), (name, version["version"])
            if version.get("freshness") == "Stale" and not listed:  # Keep what it last served.
                yield from (it for it in self.resources if (it.group, it.version) == place)
            for it in listed:
                yield Resource(
                    name,
                    version["version"],
                    it["resource"],
                    (it.get("responseKind") or {}).get("kind", ""),
                    it.get("singularResource", ""),
                    frozenset(it.get("shortNames") or ()),
                    frozenset(it.get("categories") or ()),
                    frozenset(sub["subresource"] for sub in it.get("subresources") or ()),
                    namespaced=it["scope"] == "Namespaced",
                    preferred=it["resource"] not in seen,
                    verbs=frozenset(it.get("verbs") or ()),
                )
                seen.add(it["resource"])

    async def _read_groups(self, document: Json) -> list[Json]:
        """Older servers, and some gateways, take one request for each version of each group.

        Their answers are put into the form of aggregated discovery.
        """

        async def read(name: str, versions: list[str]) -> Json:
            found = await asyncio.gather(*(self._read_version(name, it) for it in versions))
            return {"metadata": {"name": name}, "versions": found}

        groups = {"": document.get("versions") or []}
        for group in document.get("groups") or ():
            groups[group["name"]] = [it["version"] for it in group["versions"]]
        return await asyncio.gather(*map(read, groups, groups.values()))

    async def _read_version(self, group: str, version: str) -> Json:
        request = Request("GET", Resource(group, version, "").api_path, max_retries=0)
        try:
            async with asyncio.timeout(_GROUP_TIMEOUT):
                reply = await self._transport.send(request)
            listing = list(decode(reply.data)["resources"] or ())
        except (APIError, UnreachableError, TimeoutError, ValueError, KeyError):
            return {"version": version, "freshness": "Stale"}
        resources = [_as_aggregated(it, listing) for it in listing if "/" not in it["name"]]
        return {"version": version, "resources": resources}


def _as_aggregated(entry: Json, listing: list[Json]) -> Json:
    """In the older form, a subresource is an entry of its own, named like `pods/status`."""
    paths = (it["name"].partition("/") for it in listing)
    subresources = [sub for plural, _, sub in paths if plural == entry["name"] and sub]
    return entry | {
        "resource": entry["name"],
        "responseKind": {"kind": entry["kind"]},
        "singularResource": entry.get("singularName") or entry["kind"].lower(),
        "scope": "Namespaced" if entry["namespaced"] else "Cluster",
        "subresources": [{"subresource": it} for it in subresources],
    }
