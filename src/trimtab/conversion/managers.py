"""Translates `managedFields` to another version, renamed paths included.

Only the converter knows which field became which, and it may run anywhere. So the server is
asked: a dry-run apply of one new field conflicts with the owners of the old ones that it changes.
"""

import asyncio
from typing import Final, TypeVar

from trimtab.client.errors import APIError, ConflictError
from trimtab.client.http.requests import APPLY_PATCH, Request
from trimtab.client.http.transport import Transport
from trimtab.client.wire import encode_for_apply
from trimtab.kube.apply import managed_fields
from trimtab.kube.apply.managed_fields import Path
from trimtab.kube.apply.places import Place, place_of, places, with_other_values
from trimtab.kube.resources import Resource
from trimtab.kube.schemas import OPEN, schema_of
from trimtab.values.json import Json, canonical, decode

_K = TypeVar("_K")
_V = TypeVar("_V")

_MOST_REMEMBERED: Final = 1000


class ManagerTranslator:
    def __init__(self, transport: Transport, crd: Json, resource: Resource) -> None:
        self._transport = transport
        self._crd = crd
        self._resource = resource
        # Most objects have one of a few sets of paths, so each is worked out once.
        self._shapes: dict[bytes, list[Json]] = {}
        self._sources: dict[object, set[Path]] = {}
        self._asking = asyncio.Lock()

    async def translated(self, metadata: Json) -> list[Json] | None:
        """The entries at the new version, or None if they all are already."""
        entries, wanted = metadata.get("managedFields") or [], self._resource.api_version
        if all(it.get("apiVersion") == wanted for it in entries):
            return None
        shape = canonical([(it.get("apiVersion"), it.get("fieldsV1")) for it in entries])
        if (fields := self._shapes.get(shape)) is None:
            fields = await self._translate(metadata, entries)
            _remember(self._shapes, shape, fields)
        moved = [
            entry | {"apiVersion": wanted, "fieldsV1": own}
            for entry, own in zip(entries, fields, strict=True)
            if own
        ]
        # The server takes an empty list for no change.
        return managed_fields.merged(moved) or [{}]

    async def _translate(self, metadata: Json, entries: list[Json]) -> list[Json]:
        crd, target = self._crd, self._resource.version
        fields = [it.get("fieldsV1") or {} for it in entries]
        versions = [it.get("apiVersion", "").rpartition("/")[2] for it in entries]
        if crd["spec"].get("conversion", {}).get("strategy") != "Webhook":
            return fields
        path = self._resource.path(metadata.get("namespace"), metadata["name"])
        reply = await self._transport.send(Request("GET", path, max_retries=2, log_warnings=False))
        new = places(decode(reply.data), schema_of(crd, target))
        known = {it["name"] for it in crd["spec"]["versions"]}
        for version in known.intersection(versions) - {target}:
            theirs = {
                n: set(managed_fields.owned(fields[n]))
                for n, it in enumerate(versions)
                if it == version
            }
            old = {it for paths in theirs.values() for it in paths if it[0] != "f:metadata"}
            taken = [place_of(it, schema_of(crd, version) or OPEN) for it in old]
            origins = {
                path: await self._origins(metadata, place, version, taken, new)
                for path, place in new.items()
                if path not in old and (place.is_leaf or place.path[-1][0] == "k")
            }
            for number, paths in theirs.items():
                fields[number] = managed_fields.as_fields(_moved(paths, origins, new))
        return fields

    async def _origins(
        self, metadata: Json, place: Place, version: str, taken: list[Place], new: dict[Path, Place]
    ) -> set[Path]:
        """The owned paths of the old version that a new place is made from."""
        key = (version, place.pattern, frozenset(it.pattern for it in taken))
        async with self._asking:
            if (patterns := self._sources.get(key)) is None:
                conflicts = await self._conflicts(metadata, place)
                patterns = {
                    it.pattern
                    for it in taken
                    if managed_fields.as_in_conflicts(it.path) in conflicts
                }
                _remember(self._sources, key, patterns)
        if not patterns and place.pattern[-1] == "*":
            # To change an item's name is to add another, which conflicts with nothing.
            return {
                it.path
                for it in taken
                if it.path not in new and it.pattern[-1] == "*" and it.names == place.names
            }
        return {
            it.path
            for it in taken
            if it.pattern in patterns
            and all(a == b for a, b in zip(it.names, place.names, strict=False))
        }

    async def _conflicts(self, metadata: Json, place: Place) -> set[str]:
        if not place.is_leaf:
            return set()
        for content in with_other_values(place):
            if found := await self._try(metadata, place, content):
                return found
        return set()

    async def _try(self, metadata: Json, place: Place, content: Json) -> set[str]:
        resource = self._resource
        is_status = place.path[0] == "f:status" and "status" in resource.subresources
        envelope = {"apiVersion": resource.api_version, "kind": resource.kind}
        request = Request(
            "PATCH",
            resource.path(
                metadata.get("namespace"), metadata["name"], "status" if is_status else None
            ),
            {"fieldManager": "trimtab-migrate", "dryRun": "All"},
            encode_for_apply(envelope | {"metadata": {"name": metadata["name"]}} | content),
            APPLY_PATCH,
            max_retries=1,
            log_warnings=False,
        )
        try:
            await self._transport.send(request)
        except ConflictError as error:
            return {cause.get("field", "") for cause in error.causes}
        except APIError:
            pass  # The made-up value may well be refused.
        return set()


def _moved(paths: set[Path], origins: dict[Path, set[Path]], new: dict[Path, Place]) -> set[Path]:
    moved = {it for it in paths if it in new or it[0] == "f:metadata"}
    for path, old in origins.items():
        if old.isdisjoint(paths):
            continue
        moved.add(path)
        # Whoever has a field of an item has its keys too.
        for length, step in enumerate(path, start=1):
            if step[0] == "k" and path[:length] in origins:
                moved.add(path[:length])
                moved.update((*path[:length], f"f:{key}") for key in decode(step[2:]))
    return moved


def _remember(cache: dict[_K, _V], key: _K, value: _V) -> None:
    if len(cache) >= _MOST_REMEMBERED:
        del cache[next(iter(cache))]
    cache[key] = value
