"""One run of one reconciler, as far as children go: what it ensures, and what is then pruned."""

from typing import TYPE_CHECKING, Any

from trimtab.core.children import VERSION, Mark, address_of, owner_reference, title_of
from trimtab.core.digests import digest
from trimtab.core.errors import ChildError
from trimtab.core.resources import Resource
from trimtab.core.unset_fields import leave_to_server, unset_fields
from trimtab.core.values import Json
from trimtab.engine.children import cleanup, former_names
from trimtab.engine.children.converging import Convergence, Wish
from trimtab.engine.children.generated_names import GeneratedName
from trimtab.engine.children.manifests import prepare
from trimtab.engine.children.requests import ChildRequests, Wanted

if TYPE_CHECKING:
    from trimtab.engine.children.reconciler_state import ReconcilerState


class Ensurer:
    def __init__(self, state: "ReconcilerState", parent: Json, owned: list[Resource]) -> None:
        self._state, self._parent, self._owned = state, parent, owned
        self.tracked = tracked = state.tracked
        services = tracked.kind.services
        self._related, self._transport = services.related, services.client._transport
        # The digest of each one's manifest.
        self._ensured: dict[tuple[str, str | None, str], str] = {}
        # The version of each child that this run has seen, by UID.
        self.seen: dict[str, str] = {}
        self.has_written = False
        self.has_failed = False
        # Calls of `ensure` that have not ended.
        self.unfinished = 0
        # A child that must be gone before it can be made again.
        self.leaving: str | None = None
        self.is_over = False

    async def ensure(self, given: Any, wish: Wish) -> Json:
        if self.is_over:
            raise RuntimeError("`children` works only until its reconciler returns.")
        try:
            return await self._ensure(given, wish)
        except BaseException:
            # The reconciler may catch it, but what it meant to ensure is then not known.
            self.has_failed = True
            raise

    async def _ensure(self, given: Any, wish: Wish) -> Json:
        related = self._related
        resource, manifest, stem = await prepare(
            given, self.tracked, self._state.handler, self._owned
        )
        store = await related.store_for(resource, manifest["metadata"].get("namespace"))
        if stem is not None:
            await self._inherit_name(resource, manifest["metadata"], stem, wish)
        mark = await self._put_marks_on(resource, manifest, wish)
        # After the digest, so that a child's mark does not depend on which defaults its CRD has.
        unset = unset_fields(given, manifest) if resource.is_custom else []
        left = unset and leave_to_server(manifest, unset, await related.schema_of(resource))
        wanted = Wanted(
            resource, manifest, mark, digest(left, mark.digest) if left else mark.digest
        )
        requests = ChildRequests(self._transport, related.marks, store, wanted)
        convergence = Convergence(self._state, requests, wish)
        try:
            live = await convergence.run()
        except ChildError:
            if left:  # The CRD may have lost a default since we read it.
                related.forget_schema(resource)
            raise
        finally:
            self.has_written = self.has_written or convergence.has_written
        metadata = live["metadata"]
        self.seen[metadata["uid"]] = metadata["resourceVersion"]
        if metadata.get("deletionTimestamp"):
            self.leaving = f"waiting for the old {wanted} to go"
        return live

    async def _inherit_name(
        self, resource: Resource, metadata: Json, stem: str, wish: Wish
    ) -> None:
        parent, namespace = address_of(self._parent), metadata.get("namespace")
        generated = GeneratedName(self._state, parent, resource, namespace, stem)
        if (first := await generated.first_owner(keep=wish.keep)) != self.tracked.header.uid:
            metadata["name"] = generated.name_for(first)
            metadata.setdefault("annotations", {})[self._related.marks.first_owner] = first

    async def _put_marks_on(self, resource: Resource, manifest: Json, wish: Wish) -> Mark:
        """Also gives the parent the finalizer or the note that such a child needs."""
        tracked, namespace = self.tracked, manifest["metadata"].get("namespace")
        uid, own_namespace = tracked.header.uid, tracked.header.namespace
        mark = Mark(VERSION, uid, address_of(self._parent), self._state.key, address_of(manifest))
        mark.keep = wish.keep
        may_be_owned = own_namespace in (None, namespace)
        owner = owner_reference(self._parent) if may_be_owned and not wish.keep else None
        self._related.marks.put_on(manifest, mark, owner)
        key = (resource.name, namespace, manifest["metadata"]["name"])
        if self._ensured.setdefault(key, mark.digest) != mark.digest:
            title = title_of(resource.kind, *key[1:])
            raise ChildError(f"It ensures {title} twice, differently. Give each its own name.")
        if not (may_be_owned or wish.keep) or self._related.is_elsewhere(namespace):
            await cleanup.take(tracked, namespace, needs_finalizer=not (may_be_owned or wish.keep))
        return mark

    async def prune(self) -> None:
        tracked, names = self.tracked, {it.name for it in self._owned}
        await former_names.list_children(tracked, self._owned)
        for child in self._related.children_of(tracked.header.uid):
            if child.key in self._ensured or child.key[0] not in names or child.is_doomed:
                continue
            body = child.body()
            mark = child.marks.read(body)
            if mark and mark.reconciler == self._state.key and cleanup.may_delete(tracked, body):
                await cleanup.delete(tracked, child.resource, child.header)
                self.has_written = True
