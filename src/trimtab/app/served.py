"""One resource's watchers, and the objects that they hold."""

import asyncio
from collections.abc import Iterator

from trimtab.client.collection import Collection
from trimtab.client.wire import Header
from trimtab.core.labels import holds, label_selector
from trimtab.core.namespaces import Namespaces
from trimtab.core.settings import selected_for
from trimtab.engine.objects import WatchedObject
from trimtab.engine.services import Kind
from trimtab.runtime.store import Store
from trimtab.runtime.watcher import Watcher
from trimtab.runtime.workers import Turn


class ServedKind:
    def __init__(self, kind: Kind, namespaces: Namespaces, look_again: asyncio.Event) -> None:
        self.kind = kind
        self._namespaces = namespaces
        self._look_again = look_again
        services, resource = kind.services, kind.resource
        watching = services.settings.watching
        chosen = (watching.label_selectors, watching.field_selectors, watching.shard_selectors)
        labels, fields, shards = (selected_for(resource, it) for it in chosen)
        self._labels = kind.roster.common_labels if watching.filter_on_server and not labels else {}
        self.stores: list[Store[WatchedObject]] = []
        self.watchers: list[Watcher] = []
        for namespace in (resource.namespaced and namespaces.names) or (None,):
            collection = Collection(
                services.client._transport,
                resource,
                namespace,
                labels or label_selector(self._labels),
                fields,
                shards,
            )
            self.stores.append(Store(self._admit))
            self.stores[-1].follows_strays = not labels
            self.watchers.append(Watcher(collection, self.stores[-1], self._may_have_changed))
        self._tasks = [asyncio.create_task(watcher.run()) for watcher in self.watchers]

    @property
    def is_missing(self) -> bool:
        return any(watcher.is_missing for watcher in self.watchers)

    def objects(self) -> Iterator[WatchedObject]:
        return (entry for store in self.stores for entry in store.entries.values())

    async def fill_indexes(self) -> None:
        """A watch that can't list is waited for, since handlers would trust an empty index."""
        for watcher in self.watchers if self.kind.roster.indexes else ():
            while not (watcher.has_listed or watcher.is_missing):
                await asyncio.sleep(0.05)
            for entry in list(self.objects()):
                assert entry.indexing is not None
                await entry.indexing.run(Turn())

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for entry in self.objects():
            entry.retire()

    def _admit(self, header: Header, raw: bytes) -> WatchedObject | None:
        if header.namespace and header.namespace not in self._namespaces:
            return None
        labels = header.labels or {}
        if not all(holds(test, labels.get(key)) for key, test in self._labels.items()):
            return None
        return WatchedObject(self.kind, header, raw)

    def _may_have_changed(self) -> None:
        self.kind.schema_may_have_changed()
        if self.kind.resource.is_custom:
            self._look_again.set()
