"""One resource's informers, which hand its objects to its controller."""

import asyncio
import functools
from collections.abc import Iterator

from trimtab.app.assignments import Assignments
from trimtab.cache.informer import Informer
from trimtab.cache.store import Store
from trimtab.client.collection import Collection
from trimtab.client.http.transport import Transport
from trimtab.client.lease_hold import LeaseHold
from trimtab.client.wire import Header
from trimtab.controller.controller import Controller
from trimtab.controller.worker import ObjectWorker
from trimtab.kube.labels import holds, label_selector
from trimtab.kube.namespaces import Namespaces
from trimtab.settings import selected_for


class KindInformers:
    def __init__(
        self,
        controller: Controller,
        transport: Transport,
        namespaces: Namespaces,
        assignments: Assignments,
        look_again: asyncio.Event,
    ) -> None:
        """`look_again` is set when a watch suggests that the kind's CRD has changed."""
        self.kind = kind = controller.kind
        self._controller, self._namespaces = controller, namespaces
        self._assignments, self._look_again = assignments, look_again
        resource, watching = kind.resource, kind.settings.watching
        chosen = (watching.label_selectors, watching.field_selectors, watching.shard_selectors)
        labels, fields, shards = (selected_for(resource, it) for it in chosen)
        self._labels = (
            kind.handlers.common_labels if watching.filter_on_server and not labels else {}
        )
        selector = labels or label_selector(self._labels)
        self.stores: list[Store[ObjectWorker]] = []
        # For each informer, the shards that it has caught up with since they were taken.
        self._caught_up: dict[Informer, dict[int, LeaseHold]] = {}
        for namespace in namespaces.watched(is_namespaced=resource.namespaced):
            caught_up = dict(assignments.lease_holds)
            store = Store(functools.partial(self._admit, caught_up), follows_strays=not labels)
            collection = Collection(transport, resource, namespace, selector, fields, shards)
            self.stores.append(store)
            self._caught_up[Informer(collection, store, self._may_have_changed)] = caught_up
        self.informers = list(self._caught_up)
        self._tasks = {asyncio.create_task(informer.run()) for informer in self.informers}

    @property
    def is_missing(self) -> bool:
        return any(informer.is_missing for informer in self.informers)

    def objects(self) -> Iterator[ObjectWorker]:
        return (entry for store in self.stores for entry in store.entries.values())

    async def fill_indexes(self) -> None:
        """A watch that can't list is waited for, since handlers would trust an empty index."""
        if not self.kind.handlers.indexes:
            return
        for informer in self.informers:
            await informer.wait_for_list()
            for worker in list(self.objects()):
                await worker.fill_indexes()

    def take(self, lease_holds: list[LeaseHold]) -> None:
        """Handle those shards' objects, once the store has all that their last holder wrote.

        From an older version of an object, handlers that have already run would run again.
        """

        async def take(informer: Informer) -> None:
            await informer.catch_up()
            held = filter(self._assignments.holds, lease_holds)
            self._caught_up[informer] |= {it.shard: it for it in held}
            self.review_assignments()

        for informer in self.informers:
            self._tasks.add(task := asyncio.create_task(take(informer)))
            task.add_done_callback(self._tasks.discard)

    def review_assignments(self) -> None:
        for informer, caught_up in self._caught_up.items():
            for lost in [it for it in caught_up.values() if not self._assignments.holds(it)]:
                del caught_up[lost.shard]
            for worker in informer.store.entries.values():
                worker.assign(*self._assignments.of(worker.header, caught_up))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for worker in self.objects():
            worker.retire()

    def _admit(
        self, caught_up: dict[int, LeaseHold], header: Header, raw: bytes
    ) -> ObjectWorker | None:
        if header.namespace and header.namespace not in self._namespaces:
            return None
        labels = header.labels or {}
        if not all(holds(test, labels.get(key)) for key, test in self._labels.items()):
            return None
        if (worker := self._controller.worker_for(header, raw)) is not None:
            worker.admit(*self._assignments.of(header, caught_up))
        return worker

    def _may_have_changed(self) -> None:
        self.kind.schema_may_have_changed()
        if self.kind.resource.is_custom:
            self._look_again.set()
