"""The watches behind `owns=` and `watches=`. Each is shared by all reconcilers that need it."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from trimtab.client.collection import Collection
from trimtab.client.schemas import read_schema
from trimtab.client.transport import Transport
from trimtab.client.wire import Header, parse_body, parse_header
from trimtab.core.children import Mark, Marks
from trimtab.core.drift import Difference
from trimtab.core.errors import TrimtabError
from trimtab.core.namespaces import Namespaces
from trimtab.core.resources import Resource
from trimtab.core.text import redact
from trimtab.core.values import Json
from trimtab.core.views import Body
from trimtab.registry.handlers import Handler
from trimtab.runtime.labelled import LabelledStore
from trimtab.runtime.store import Entry, Store, is_later
from trimtab.runtime.watcher import Watcher

if TYPE_CHECKING:
    from trimtab.engine.tracked import Tracked

Name = tuple[str | None, str]
Place = tuple[Resource, str | None]

logger = logging.getLogger("trimtab.objects")


class Settled(msgspec.Struct, frozen=True):
    """A version of a child that is as an apply of its manifest would leave it."""

    manifest_id: str
    raw: bytes
    # What the server and webhooks have made of that manifest. None until it is first needed.
    differences: frozenset[Difference] | None


class Child(Entry):
    __slots__ = ("is_doomed", "is_reported", "marks", "owner", "related", "resource", "settled")

    def __init__(
        self, related: "Related", resource: Resource, header: Header, raw: bytes, marks: Marks
    ) -> None:
        super().__init__(header, raw)
        self.related, self.resource = related, resource
        # The operator's, or those of an earlier name of it. Only the first are watched.
        self.marks = marks
        self.owner = ""
        # We have deleted it, though the watch may not have said so yet.
        self.is_doomed = False
        # A warning has said that its reconciler is gone.
        self.is_reported = False
        self.settled: Settled | None = None
        related._index(self)

    @property
    def key(self) -> tuple[str, str | None, str]:
        return self.resource.name, self.header.namespace, self.header.name

    def body(self) -> Json:
        return parse_body(self.raw, self.resource)

    def mark(self) -> Mark | None:
        return self.marks.read(self.body())

    def hold(self, header: Header, raw: bytes) -> None:
        super().hold(header, raw)
        if (before := self.owner) != (header.labels or {}).get(self.marks.label):
            self.related._index(self)
            self._tell(before)

    def observed(self, event: str | None, raw: bytes, is_news: bool) -> None:
        if self.gone:
            self.related._forget(self)
        if is_news and event is not None:
            self._tell(self.owner)

    def _tell(self, owner: str) -> None:
        parent = self.related.parents.get(owner)
        for state in (parent.reconciling or {}).values() if parent else ():
            state.child_changed(self)


class Interest(msgspec.Struct, frozen=True):
    """One entry of one reconciler's `watches=`."""

    handler: Handler
    parents: Resource
    function: Callable[[Any], Any]


class _Watched(Entry):
    """It keeps no body, only whom that concerned, so that they also hear when it stops to."""

    __slots__ = ("_concerned", "_related", "_resource")

    def __init__(self, related: "Related", resource: Resource, header: Header) -> None:
        super().__init__(header, b"")
        self._related, self._resource = related, resource
        self._concerned: tuple[tuple[Interest, Name], ...] = ()

    def hold(self, header: Header, raw: bytes) -> None:
        self.header = header

    def observed(self, event: str | None, raw: bytes, is_news: bool) -> None:
        before, related = self._concerned, self._related
        if raw:
            interests = related._interests.get(self._resource, ())
            self._concerned = tuple((it, name) for it in interests for name in self._ask(it, raw))
        for interest, name in {*before, *self._concerned} if event is not None else ():
            namespace = (name[0] or self.header.namespace) if interest.parents.namespaced else None
            parent = related._named.get((interest.parents, namespace, name[1]))
            for state in (parent.reconciling or {}).values() if parent else ():
                if state.handler is interest.handler:
                    state.watched_changed()

    def _ask(self, interest: Interest, raw: bytes) -> list[Name]:
        body: Json = {}
        try:
            body = parse_body(raw, self._resource)
            names = list(interest.function(Body(body)) or ())
            if not all(isinstance(it, tuple | list) and len(it) == 2 for it in names):
                raise TypeError("it must return a list of (namespace, name) pairs")
            return [(namespace and str(namespace), str(name)) for namespace, name in names]
        except Exception as error:
            secrets = (body.get("data") or {}).values() if self._resource.is_secret else ()
            if (key := (interest, type(error))) not in self._related._complaints:
                self._related._complaints.add(key)
                logger.error(
                    "%s misses changes to %s %s, because its function in watches= failed: %s",
                    *(interest.handler, self._resource.kind, self.header.name),
                    redact(f"{type(error).__name__}: {error}", secrets),
                )
            return []


class Related:
    def __init__(self, transport: Transport, marks: Marks, namespaces: Namespaces) -> None:
        self.marks = marks
        self.namespaces = namespaces
        self.on_doubt: Callable[[], None] = lambda: None
        # Those of kinds that have a reconciler, by UID and by name.
        self.parents: dict[str, Tracked] = {}
        self._named: dict[tuple[Resource, str | None, str], Tracked] = {}
        self._transport = transport
        self._owned: dict[Place, Watcher] = {}
        self._watched: dict[Place, Watcher] = {}
        self._interests: dict[Resource, list[Interest]] = {}
        self._tasks: dict[Watcher, asyncio.Task[None]] = {}
        self._by_owner: dict[str, list[Child]] = {}
        self._by_name: dict[tuple[Resource, str | None, str], Child] = {}
        self._complaints: set[object] = set()
        # The children that still have the marks of an earlier name of the operator, by UID.
        self._former: dict[str, Child] = {}
        self._listed: set[tuple[Marks, Resource, str | None]] = set()
        self._schemas: dict[Resource, Json] = {}
        # So that many parents make one request for a list or a schema between them.
        self._reading = asyncio.Lock()

    @property
    def watchers(self) -> list[Watcher]:
        return list(self._tasks)

    @property
    def resources(self) -> set[Resource]:
        """Those whose watches have not met a 404."""
        places = (*self._owned.items(), *self._watched.items())
        return {resource for (resource, _), watcher in places if not watcher.is_missing}

    def adopt(self, parent: "Tracked") -> None:
        header = parent.header
        self.parents[header.uid] = parent
        self._named[parent.kind.resource, header.namespace, header.name] = parent

    def disown(self, parent: "Tracked") -> None:
        key = (parent.kind.resource, parent.header.namespace, parent.header.name)
        if self.parents.get(parent.header.uid) is parent:
            del self.parents[parent.header.uid]
        if self._named.get(key) is parent:
            del self._named[key]

    def children_of(self, uid: str) -> list[Child]:
        return [it for it in self._by_owner.get(uid, ()) if not it.is_doomed]

    def find(self, resource: Resource, namespace: str | None, name: str) -> Child | None:
        child = self._by_name.get((resource, namespace, name))
        return None if child is None or child.is_doomed else child

    def orphans(self) -> Iterator[Child]:
        """The children whose parents this process does not know."""
        for uid in self._by_owner.keys() - self.parents.keys():
            yield from self.children_of(uid)

    def is_elsewhere(self, namespace: str | None) -> bool:
        """Whether the watches that every start opens would miss a child there."""
        names = self.namespaces.names
        return bool(namespace and names and namespace not in names)

    async def adjust(
        self,
        owned: Iterable[Resource],
        interests: dict[Resource, list[Interest]],
        served: set[Resource],
    ) -> None:
        """Returns once each new watch has listed, or has said why it can't."""
        self._interests = interests
        self._schemas.clear()
        for watchers in (self._owned, self._watched):
            for place in [it for it in watchers if it[0] not in served and watchers[it].is_missing]:
                watcher = watchers.pop(place)
                self._tasks.pop(watcher).cancel()
                for uid in list(watcher.store.entries):
                    watcher.store.remove(uid)
        for resource in owned:
            for namespace in self.namespaces.watched(is_namespaced=resource.namespaced):
                self._owned_at(resource, namespace)
        for resource in interests:
            for namespace in self.namespaces.watched(is_namespaced=resource.namespaced):
                if (resource, namespace) not in self._watched:
                    store = Store(lambda header, _, it=resource: _Watched(self, it, header))  # type: ignore[misc]
                    self._watched[resource, namespace] = self._start(resource, namespace, store)
        for watcher in self.watchers:
            await watcher.tried.wait()

    async def store_for(self, resource: Resource, namespace: str | None) -> LabelledStore[Child]:
        """Raises unless it holds all that exists."""
        is_narrow = resource.namespaced and self.namespaces.names
        watcher = self._owned_at(resource, namespace if is_narrow else None)
        await self._has_listed(watcher)
        assert isinstance(watcher.store, LabelledStore)
        return watcher.store

    async def check(
        self, owned: Iterable[Resource], handler: Handler, elsewhere: list[str]
    ) -> None:
        """Raises unless all that a reconciler depends on has been listed."""
        for resource in owned:
            for namespace in (
                *self.namespaces.watched(is_namespaced=resource.namespaced),
                *(elsewhere if resource.namespaced else ()),
            ):
                await self.store_for(resource, namespace)
        for (resource, _), watcher in list(self._watched.items()):
            if any(it.handler is handler for it in self._interests.get(resource, ())):
                await self._has_listed(watcher)

    def collections(
        self, resource: Resource, labels: str, elsewhere: list[str]
    ) -> Iterator[Collection]:
        """Where a parent's children of that kind may be."""
        scopes = self.namespaces.watched(is_namespaced=resource.namespaced)
        for namespace in (*scopes, *(elsewhere if scopes != (None,) else ())):
            yield Collection(self._transport, resource, namespace, labels)

    async def list_former(self, marks: Marks, resource: Resource, elsewhere: list[str]) -> None:
        """Adds the children of an earlier name to `children_of`.

        One list for each place is enough, since nobody makes more of them.
        """
        for collection in self.collections(resource, marks.label, elsewhere):
            if (place := (marks, resource, collection.namespace)) in self._listed:
                continue
            async with self._reading:
                if place in self._listed:
                    continue
                async for page in collection.pages():
                    for raw in map(bytes, page.items or ()):
                        header = parse_header(raw)
                        is_taken_over = self.find(resource, header.namespace, header.name)
                        if not is_taken_over and header.uid not in self._former:
                            Child(self, resource, header, raw, marks)
                self._listed.add(place)

    async def schema_of(self, resource: Resource) -> Json:
        """That of a custom kind of children. It is empty if we may not read it."""
        if resource not in self._schemas:
            async with self._reading:
                if resource not in self._schemas:
                    self._schemas[resource] = await read_schema(self._transport, resource) or {}
        return self._schemas[resource]

    def forget_schema(self, resource: Resource) -> None:
        self._schemas.pop(resource, None)

    async def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def _has_listed(self, watcher: Watcher) -> None:
        if not watcher.has_listed:
            await watcher.tried.wait()
            if not watcher.has_listed:
                raise TrimtabError(f"Can't watch {watcher}. {watcher.problem}")

    def _owned_at(self, resource: Resource, namespace: str | None) -> Watcher:
        if (resource, namespace) not in self._owned:
            store = LabelledStore(
                lambda header, raw: Child(self, resource, header, raw, self.marks)
            )
            self._owned[resource, namespace] = self._start(
                resource, namespace, store, self.marks.label
            )
        return self._owned[resource, namespace]

    def _start(
        self,
        resource: Resource,
        namespace: str | None,
        store: Store[Any],
        labels: str | None = None,
    ) -> Watcher:
        collection = Collection(self._transport, resource, namespace, labels)
        watcher = Watcher(
            collection, store, lambda: self.on_doubt() if resource.is_custom else None
        )
        # Not in the context of whichever handler needed it first.
        self._tasks[watcher] = asyncio.create_task(watcher.run(), context=contextvars.Context())
        return watcher

    def _index(self, child: Child) -> None:
        self._forget(child)
        header = child.header
        child.owner = (header.labels or {}).get(child.marks.label, "")
        self._by_owner.setdefault(child.owner, []).append(child)
        if child.marks is not self.marks:
            self._former[header.uid] = child
            return
        if (taken_over := self._former.pop(header.uid, None)) is not None:
            self._forget(taken_over)
        key = (child.resource, header.namespace, header.name)
        # A slow watch may tell of a namesake that has gone since.
        other = self._by_name.get(key)
        if other is None or is_later(header.resource_version, other.header.resource_version):
            self._by_name[key] = child

    def _forget(self, child: Child) -> None:
        key = (child.resource, child.header.namespace, child.header.name)
        if self._by_name.get(key) is child:
            del self._by_name[key]
        if child in (siblings := self._by_owner.get(child.owner, [])):
            siblings.remove(child)
            if not siblings:
                del self._by_owner[child.owner]
