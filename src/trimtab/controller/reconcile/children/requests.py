"""The requests about one child. Each write's reply goes into the store, ahead of the watch."""

from collections.abc import Mapping

import msgspec

from trimtab.cache.labelled_store import LabelledStore
from trimtab.cache.reads import Reads
from trimtab.client.errors import APIError, ConflictError
from trimtab.client.wire import parse_body, parse_header
from trimtab.controller.reconcile.children.index import Child
from trimtab.controller.writes.writer import Writer
from trimtab.kube.labels import field_selector
from trimtab.kube.resources import Resource
from trimtab.state.child_marks import Mark, Marks, title_of
from trimtab.values.json import Json


class DesiredChild(msgspec.Struct, frozen=True):
    """A child as it should be."""

    resource: Resource
    # The manifest has the operator's marks on it already.
    manifest: Json
    mark: Mark
    # It differs whenever the manifest does. The mark's digest does not tell a model's field that
    # is left to the server from one that is set to its default.
    manifest_id: str

    @property
    def place(self) -> tuple[str | None, str]:
        metadata = self.manifest["metadata"]
        return metadata.get("namespace"), metadata["name"]

    def __str__(self) -> str:
        return title_of(self.resource.kind, *self.place)


class LiveChild(msgspec.Struct, frozen=True):
    """One version of the object that has the child's name."""

    raw: bytes
    body: Json
    # None if it lacks our label, or if the watch has told of its end already.
    child: Child | None

    @property
    def version(self) -> str:
        return str(self.body["metadata"]["resourceVersion"])


class ChildRequests(msgspec.Struct, frozen=True):
    reads: Reads
    writer: Writer
    marks: Marks
    store: LabelledStore[Child]
    wanted: DesiredChild

    async def read(self) -> LiveChild | None:
        """Read the child by listing its name, because an operator's role need not include `get`."""
        namespace, name = self.wanted.place
        found = await self.list(namespace, {"metadata.name": name})
        return self._take(found[0]) if found else None

    async def list(self, namespace: str | None, fields: Mapping[str, str]) -> tuple[bytes, ...]:
        """Objects of the child's kind."""
        return await self.reads.list(self.wanted.resource, namespace, fields=field_selector(fields))

    async def apply(self, over: LiveChild | None) -> LiveChild:
        """Raises ConflictError unless the object is still that version or, for None, absent."""
        manifest = self.wanted.manifest
        # No object has this version, so the apply can create one, and nothing else.
        conditions = {"resourceVersion": "1"}
        if over is not None:
            conditions = {key: over.body["metadata"][key] for key in ("uid", "resourceVersion")}
        guarded = manifest | {"metadata": manifest["metadata"] | conditions}
        try:
            return self._take(await self.writer.apply(self.wanted.resource, guarded))
        except APIError as error:
            # For a namesake, the server faults the UID before it looks at the version.
            if any(it.get("field") == "metadata.uid" for it in error.causes):
                raise ConflictError(409, error.message) from None
            raise

    async def patch(self, live: LiveChild, *edits: Json) -> LiveChild:
        """Raises ConflictError unless the object is still that version."""
        return self._take(await self._patch(live, edits, dry_run=False))

    async def set_managed_fields(self, live: LiveChild, *entries: Json) -> LiveChild:
        # The server takes an empty list for no change, and one empty entry for none.
        value = entries or ({},)
        return await self.patch(
            live, {"op": "add", "path": "/metadata/managedFields", "value": value}
        )

    async def try_patch(self, live: LiveChild, *edits: Json) -> Json:
        """What the server would store. Nothing is stored."""
        return parse_body(await self._patch(live, edits, dry_run=True), self.wanted.resource)

    async def try_create(self, manifest: Json) -> None:
        """Raises what creating it would. Nothing is stored."""
        await self.writer.try_create(self.wanted.resource, manifest)

    async def _patch(self, live: LiveChild, edits: tuple[Json, ...], *, dry_run: bool) -> bytes:
        unchanged = {"op": "add", "path": "/metadata/resourceVersion", "value": live.version}
        resource, operations = self.wanted.resource, [unchanged, *edits]
        return await self.writer.patch_child(resource, live.body, operations, dry_run=dry_run)

    def _take(self, raw: bytes) -> LiveChild:
        header = parse_header(raw)
        is_watched = self.marks.label in (header.labels or ())
        child = self.store.take(header, raw) if is_watched else None
        return LiveChild(raw, parse_body(raw, self.wanted.resource), child)
