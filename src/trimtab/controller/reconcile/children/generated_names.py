"""Finds the child that a `generateName` stood for under an earlier parent of the same name.

A generated name follows from the UID of the parent that first made the child. A later parent
keeps that name, and notes that UID on the child, so that the parent after it can tell it too.
"""

from collections.abc import Iterable

import msgspec

from trimtab.client.wire import parse_body, parse_header
from trimtab.controller.reconcile.children.family import Family
from trimtab.controller.reconcile.reconciler_state import ReconcilerState
from trimtab.kube.resources import Resource
from trimtab.state.child_marks import STEM_LENGTH, SUFFIX_LENGTH, controller_of, generated_name
from trimtab.values.json import Json


class GeneratedName(msgspec.Struct, frozen=True):
    """One `generateName` of one reconciler on one parent."""

    family: Family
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
        family, key = self.family, (self.resource.name, self.namespace, self.stem)
        uid = family.parent.header.uid
        if key in self.state.first_owners:
            return self.state.first_owners[key]
        if family.watches.index.find(self.resource, self.namespace, self.name_for(uid)):
            return uid
        watched = family.children() if keep else [*family.children(), *family.watches.orphans()]
        address = self.parent.encode()  # To look for it is far cheaper than to decode each mark.
        found = self._pick(
            it.body()
            for it in watched
            if it.key[:2] == key[:2] and self._may_be_named(it.header.name) and address in it.raw
        )
        if found is None and (keep or family.marks.former):
            # A second claim would hide the data in the first, so a watch that may be behind, and
            # that shows only children with our label, is not enough.
            found = self._pick(await self._list())
        if found is not None and found != uid:
            self.state.first_owners[key] = found
        return found or uid

    def _may_be_named(self, name: str) -> bool:
        return name[:-SUFFIX_LENGTH] == self.stem[:STEM_LENGTH]

    def _pick(self, bodies: Iterable[Json]) -> str | None:
        """Of several, this parent's own child wins, and then the one that was made last."""
        marks, uid = self.family.marks, self.family.parent.header.uid
        candidates = []
        for body in bodies:
            metadata, mark = body["metadata"], marks.read(body)
            if metadata["name"] == self.name_for(uid):
                return uid
            if mark is None or mark.parent != self.parent:
                continue
            if mark.owner != uid and (controller_of(body) or metadata.get("deletionTimestamp")):
                continue  # It goes with its earlier parent.
            noted = (metadata["annotations"].get(it.first_owner) for it in marks.all)
            first = next(filter(None, noted), mark.owner)
            if metadata["name"] == self.name_for(first):
                candidates.append((mark.owner == uid, metadata.get("creationTimestamp", ""), first))
        return max(candidates)[2] if candidates else None

    async def _list(self) -> list[Json]:
        """The metadata of the objects whose names could have been generated from the stem."""
        resource = self.resource
        envelope = {"apiVersion": resource.api_version, "kind": resource.kind}
        found = await self.family.reads.list_metadata(
            resource, self.namespace, lambda raw: self._may_be_named(parse_header(raw).name)
        )
        return [parse_body(raw, resource) | envelope for raw in found]
