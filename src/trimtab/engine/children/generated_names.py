"""Finds the child that a `generateName` stood for under an earlier parent of the same name.

A generated name follows from the UID of the parent that first made the child. A later parent
keeps that name, and notes that UID on the child, so that the parent after it can tell it too.
"""

from collections.abc import Iterable
from typing import Final

import msgspec

from trimtab.client.requests import Request
from trimtab.client.wire import parse_body, parse_header, parse_page
from trimtab.core.children import STEM_LENGTH, SUFFIX_LENGTH, controller_of, generated_name
from trimtab.core.resources import Resource
from trimtab.core.values import Json
from trimtab.engine.children.former_names import all_marks, read_mark
from trimtab.engine.children.reconciler_state import ReconcilerState

_METADATA_ONLY: Final = (
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)


class GeneratedName(msgspec.Struct, frozen=True):
    """One `generateName` of one reconciler on one parent."""

    state: ReconcilerState
    # The parent's `Kind.group/namespace/name`.
    parent: str
    resource: Resource
    namespace: str | None
    stem: str

    def name_for(self, owner: str) -> str:
        return generated_name(self.stem, self.state.handler.id, owner)

    async def first_owner(self, *, keep: bool) -> str:
        """The UID from which the child's name follows. For a new child, it is its parent's."""
        state, tracked = self.state, self.state.tracked
        related, uid = tracked.kind.services.related, tracked.header.uid
        key = (self.resource.name, self.namespace, self.stem)
        if state.inherited and key in state.inherited:
            return state.inherited[key]
        if related.find(self.resource, self.namespace, self.name_for(uid)):
            return uid
        watched = (
            related.children_of(uid) if keep else [*related.children_of(uid), *related.orphans()]
        )
        address = self.parent.encode()  # To look for it is far cheaper than to decode each mark.
        found = self._pick(
            it.body()
            for it in watched
            if it.key[:2] == key[:2] and self._may_be_named(it.header.name) and address in it.raw
        )
        if found is None and (keep or len(all_marks(tracked)) > 1):
            # A second claim would hide the data in the first, so a watch that may be behind, and
            # that shows only children with our label, is not enough.
            found = self._pick(await self._list())
        if found not in (None, uid):
            state.inherited = (state.inherited or {}) | {key: found}
        return found or uid

    def _may_be_named(self, name: str) -> bool:
        return name[:-SUFFIX_LENGTH] == self.stem[:STEM_LENGTH]

    def _pick(self, bodies: Iterable[Json]) -> str | None:
        """Of several, this parent's own child wins, and then the one that was made last."""
        tracked, uid = self.state.tracked, self.state.tracked.header.uid
        candidates = []
        for body in bodies:
            metadata, mark = body["metadata"], read_mark(tracked, body)
            if metadata["name"] == self.name_for(uid):
                return uid
            if mark is None or mark.parent != self.parent:
                continue
            if mark.owner != uid and (controller_of(body) or metadata.get("deletionTimestamp")):
                continue  # It goes with its earlier parent.
            noted = (metadata["annotations"].get(it.first_owner) for it in all_marks(tracked))
            first = next(filter(None, noted), mark.owner)
            if metadata["name"] == self.name_for(first):
                candidates.append((mark.owner == uid, metadata.get("creationTimestamp", ""), first))
        return max(candidates)[2] if candidates else None

    async def _list(self) -> list[Json]:
        """The metadata of the objects whose names could have been generated from the stem."""
        transport, resource = self.state.tracked.kind.services.client._transport, self.resource
        envelope = {"apiVersion": resource.api_version, "kind": resource.kind}
        found: list[Json] = []
        token = None
        while True:
            params = {"limit": transport.settings.watching.chunk_size, "continue": token}
            request = Request("GET", resource.path(self.namespace), params, accept=_METADATA_ONLY)
            page = parse_page((await transport.send(request)).data)
            for raw in map(bytes, page.items or ()):
                if self._may_be_named(parse_header(raw).name):
                    found.append(parse_body(raw, resource) | envelope)
            if not (token := page.metadata.token):
                return found
