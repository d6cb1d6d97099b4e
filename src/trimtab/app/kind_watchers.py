"""One resource's watchers, and the objects that they hold."""

import asyncio
import functools
import logging
from collections.abc import Iterator, Mapping

from trimtab.client.collection import Collection
from trimtab.client.tenure import Tenure
from trimtab.client.wire import Header
from trimtab.core.labels import holds, label_selector
from trimtab.core.namespaces import Namespaces
from trimtab.core.settings import selected_for
from trimtab.core.shards import shard_of
from trimtab.core.text import printable
from trimtab.engine.objects import WatchedObject
from trimtab.engine.services import Kind
from trimtab.runtime.store import Store
from trimtab.runtime.watcher import Watcher
from trimtab.runtime.workers import Turn

logger = logging.getLogger("trimtab.watch")


class KindWatchers:
    def __init__(
        self,
        kind: Kind,
        namespaces: Namespaces,
        look_again: asyncio.Event,
        tenures: Mapping[int, Tenure],
    ) -> None:
        self._held = tenures
        # For each watcher, the shards that it has caught up with since they were taken.
        self._duties: dict[Watcher, dict[int, Tenure]] = {}
        self.kind = kind
        self._has_reported_uid = False
        self._namespaces = namespaces
        self._look_again = look_again
        services, resource = kind.services, kind.resource
        watching = services.settings.watching
        chosen = (watching.label_selectors, watching.field_selectors, watching.shard_selectors)
        labels, fields, shards = (selected_for(resource, it) for it in chosen)
        self._labels = kind.roster.common_labels if watching.filter_on_server and not labels else {}
        self.stores: list[Store[WatchedObject]] = []
        self.watchers: list[Watcher] = []
        for namespace in namespaces.watched(is_namespaced=resource.namespaced):
            collection = Collection(
                services.client._transport,
                resource,
                namespace,
                labels or label_selector(self._labels),
                fields,
                shards,
            )
            duties = dict(tenures)
            self.stores.append(Store(functools.partial(self._admit, duties)))
            self.stores[-1].follows_strays = not labels
            self.watchers.append(Watcher(collection, self.stores[-1], self._may_have_changed))
            self._duties[self.watchers[-1]] = duties
        self._tasks = {asyncio.create_task(watcher.run()) for watcher in self.watchers}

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

    def take(self, tenures: list[Tenure]) -> None:
        """Not before the store has all that their last holder wrote, or handlers would repeat."""

        async def take(watcher: Watcher) -> None:
            await watcher.catch_up()
            self._duties[watcher] |= {
                it.shard: it for it in tenures if self._held.get(it.shard) is it
            }
            self.review_duty()

        for watcher in self.watchers:
            self._tasks.add(task := asyncio.create_task(take(watcher)))
            task.add_done_callback(self._tasks.discard)

    def review_duty(self) -> None:
        for watcher, duties in self._duties.items():
            for shard in [it for it in duties if self._held.get(it) is not duties[it]]:
                del duties[shard]
            for entry in watcher.store.entries.values():
                entry.set_duty(*self._duty_of(entry.header, duties))

    def _duty_of(self, header: Header, duties: dict[int, Tenure]) -> tuple[bool, Tenure | None]:
        services = self.kind.services
        if not services.shards:
            return not services.pauses, None
        tenure = duties.get(shard_of(header.namespace, header.name, services.shards))
        return tenure is not None and not services.pauses, tenure

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for entry in self.objects():
            entry.retire()

    def _admit(self, duties: dict[int, Tenure], header: Header, raw: bytes) -> WatchedObject | None:
        if header.namespace and header.namespace not in self._namespaces:
            return None
        labels = header.labels or {}
        if not all(holds(test, labels.get(key)) for key, test in self._labels.items()):
            return None
        if not (header.has_uid or self.kind.roster.is_passive):
            self._report_missing_uid(header)
            return None
        entry = WatchedObject(self.kind, header, raw)
        entry.is_on_duty, entry.tenure = self._duty_of(header, duties)
        return entry

    def _report_missing_uid(self, header: Header) -> None:
        """Once for each kind, since its other objects are likely the same."""
        if not self._has_reported_uid:
            self._has_reported_uid = True
            logger.error(
                "%s %s has no uid, so it is skipped, as are any others like it: state and writes "
                "are tied to the uid. For such a kind, declare only on.event and on.index.",
                self.kind.resource.name,
                printable(header.uid.removeprefix("/")),
            )

    def _may_have_changed(self) -> None:
        self.kind.schema_may_have_changed()
        if self.kind.resource.is_custom:
            self._look_again.set()
