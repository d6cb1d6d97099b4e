"""Converts state that was stored while the handlers were at another version of the kind.

A baseline is only a part of an object. So it is laid over the object as it now is at the old
version, and that is converted. Whatever the handlers never knew then shows no change.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from trimtab.cache.reads import Reads
from trimtab.client.errors import ForbiddenError, NotFoundError
from trimtab.client.wire import parse_body
from trimtab.controller.objects import ControlledObject
from trimtab.controller.selection import Selection
from trimtab.controller.writes.storage import Storage
from trimtab.conversion.kind_converter import KindConverter
from trimtab.conversion.reviews import ConversionError
from trimtab.state import conversion_annotation
from trimtab.state.digests import digest
from trimtab.state.records import Record, State
from trimtab.values.json import UNKNOWN, Json, encode, same
from trimtab.values.patches import merge, nest


class StateConversion:
    def __init__(
        self,
        obj: ControlledObject,
        seen: Selection,
        state: State,
        converter: KindConverter | None,
        reads: Reads,
    ) -> None:
        self._obj, self._body, self._essence, self._state = obj, seen.body, seen.essence, state
        self._converter, self._reads = converter, reads
        kind = obj.kind
        self._scope = dataclasses.replace(
            state.scope, has_standard_status=kind.handlers.has_standard_status
        )
        self._finalizer = kind.settings.persistence.finalizer
        # The object as it now is, at the version that the state was stored at.
        self._old_body: Json | None = None
        self._problem = ""

    async def run(self, storage: Storage) -> State:
        obj, state = self._obj, self._state
        self._old_body = await self._at_old_version()
        earlier = self._scope.essence(self._old_body or self._body, self._finalizer)
        # Digests stand for values that are found only at the old version.
        state = storage.reread(self._body, earlier) or state
        baselines = {
            id(baseline): baseline
            for it in state.records.values()
            for baseline in (it.baseline, *it.begun)
            if baseline is not None and it.item is None
        }
        converted = {
            key: await self._baseline(baseline, earlier)
            for key, baseline in (baselines | {id(state.baseline): state.baseline}).items()
        }
        state = state.map_baselines(lambda baseline: converted[id(baseline)])
        marks = {digest(earlier, obj.header.uid): digest(self._essence, obj.header.uid)}
        records = {
            self._renamed(key): replace(
                await self._with_item_converted(record) if record.item else record,
                seen=tuple(marks.get(it, it) for it in record.seen),
                parent=record.parent and self._renamed(record.parent),
            )
            for key, record in state.records.items()
        }
        if self._problem:
            text = (
                f"Its state can't be converted from {state.api_version}, because {self._problem}. "
                "It is taken as it is now, so update handlers miss any edit that was pending."
            )
            obj.warn("StateNotConverted", text)
        return replace(state, records=records)

    async def _at_old_version(self) -> Json | None:
        obj, version = self._obj, self._state.api_version.rpartition("/")[2]
        if self._converter is not None:
            try:
                return await self._converter.convert(self._body, version)
            except ConversionError:
                self._converter = None
        resource = dataclasses.replace(obj.kind.resource, version=version)
        try:
            raw = await self._reads.get(resource, obj.header)
        except (NotFoundError, ForbiddenError):
            return None
        return None if raw is None else parse_body(raw, resource)

    async def _baseline(self, remembered: Any, earlier: Json) -> Any:
        old = self._scope.recall(remembered, self._scope, earlier)
        if same(old, earlier):
            return self._essence
        then, scope = self._old_body, self._obj.kind.handlers.scope
        is_alike = then is not None and same(_content(then), _content(self._body))
        if is_alike and self._converter is None:
            # The two versions differ only in name, so the baseline holds for both.
            return scope.recall(remembered, self._scope, self._essence)
        if then is None or self._converter is None:
            self._problem = "the operator has no converter for that version"
        elif encode(UNKNOWN) in encode(old):
            self._problem = "only digests of it were stored"
        else:
            try:
                return await self._converted(old, then)
            except ConversionError as error:
                self._problem = str(error).rstrip(".")
        return self._essence

    async def _converted(self, essence: Json, then: Json) -> Json:
        assert self._converter is not None
        metadata = {k: v for k, v in then["metadata"].items() if k not in ("labels", "annotations")}
        metadata = merge(metadata, essence.get("metadata", {})) | {"managedFields": []}
        if text := then["metadata"].get("annotations", {}).get(conversion_annotation.ANNOTATION):
            metadata = merge(metadata, {"annotations": {conversion_annotation.ANNOTATION: text}})
        envelope = {"apiVersion": then["apiVersion"], "kind": then["kind"], "metadata": metadata}
        status = merge(then.get("status"), essence.get("status", {}))
        body = essence | envelope | ({"status": status} if status else {})
        kind = self._obj.kind
        converted = await self._converter.convert(body, kind.resource.version)
        return kind.handlers.scope.essence(converted, self._finalizer)

    async def _with_item_converted(self, record: Record) -> Record:
        item = dict(record.item or {})
        for side in item.keys() & {"old", "tried"}:
            item[side] = await self._item(item[side], record.parent)
        begun = [None if it is None else await self._item(it, record.parent) for it in record.begun]
        return replace(record, item=item, begun=tuple(begun))

    async def _item(self, item: Any, handler: str | None) -> Any:
        """Convert an item by putting it into each remembered field, until one gives it back."""
        then = self._old_body
        groups = (it for it in self._obj.kind.handlers.changes if it.key == handler)
        path = next((it.handlers[0].path for it in groups), None)
        if then is None or self._converter is None or path is None:
            return item
        earlier = self._scope.essence(then, self._finalizer)
        for keys in self._scope.fields:
            try:
                none, one = [
                    path.values(await self._converted(merge(earlier, nest(keys, it)), then))[0]
                    for it in ([], [item])
                ]
            except ConversionError:
                continue
            if isinstance(one, list) and len(one) == 1 and one != none:
                return one[0]
        return item

    def _renamed(self, key: str) -> str:
        """A handler's id ends in its field, which may have another name now."""
        reasons = self._obj.kind.handlers.reasons
        name, _, rest = key.partition("/")
        if not rest or any(key == it or key.startswith((f"{it}/", f"{it}[")) for it in reasons):
            return key
        successors = list(self._successors(name))
        return successors[0] + rest[len(rest.partition("/")[0]) :] if len(successors) == 1 else key

    def _successors(self, name: str) -> Iterator[str]:
        known = self._state.records.keys()
        groups = self._obj.kind.handlers.changes
        return (it.key for it in groups if it.key.startswith(f"{name}/") and it.key not in known)


def _content(body: Json) -> Json:
    return {key: value for key, value in body.items() if key not in ("apiVersion", "metadata")}
