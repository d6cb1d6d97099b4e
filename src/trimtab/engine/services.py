"""What all handlers of one operator share, and what those of one resource do."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from trimtab.client.api import Client
from trimtab.client.schemas import read_list_keys
from trimtab.conversion.converters import Converter
from trimtab.core.identity import Identity
from trimtab.core.indexes import Index
from trimtab.core.item_lists import ItemList
from trimtab.core.listkeys import NO_KEYS, ListKeys
from trimtab.core.meter import Meter
from trimtab.core.resources import Resource
from trimtab.core.settings import OperatorSettings
from trimtab.core.state import State
from trimtab.core.values import Json
from trimtab.engine.children.watches import Related
from trimtab.engine.posting import EventPoster
from trimtab.engine.roster import Roster
from trimtab.registry.handlers import Handler, Role
from trimtab.runtime.threads import Threads
from trimtab.runtime.workers import Workers

if TYPE_CHECKING:
    from trimtab.engine.daemons import Daemon
    from trimtab.engine.tracked import Tracked

_MAX_WARNINGS = 1000


class PassReport(msgspec.Struct):
    """What came of a pass."""

    state: State | None = None
    # Handlers that failed for good in it, whether or not the state keeps that.
    failures: list[str] = []
    # What kept it from finishing.
    problem: str = ""
    has_more_work: bool = False
    # No pass has ended, but the standard status was written.
    is_status_only: bool = False


Observer = Callable[["Tracked", PassReport], None]


class Services(msgspec.Struct, frozen=True):
    settings: OperatorSettings
    identity: Identity
    client: Client
    memo: Any
    workers: Workers
    threads: Threads
    poster: EventPoster
    loop: asyncio.AbstractEventLoop
    related: Related
    observer: Observer | None = None
    # By the name of their CRD.
    converters: Mapping[str, Converter] = {}
    indexes: dict[str, Index[Any, Any]] = {}
    # Why no handler may run for now, by who says so.
    pauses: dict[str, str] = {}
    daemons: set["Daemon"] = set()
    # In all, or 0 with no election.
    shards: int = 0

    @property
    def meter(self) -> Meter | None:
        return self.client._transport.meter


class Kind:
    """One resource that the operator serves."""

    def __init__(self, resource: Resource, roster: Roster, services: Services) -> None:
        self.resource = resource
        self.roster = roster
        self.services = services
        # False where another version of the kind keeps the state and the finalizer.
        self.owns_objects = True
        # What each reconciler's `owns=` stands for in this cluster.
        self.owned: dict[Handler, list[Resource]] = {}
        self.list_keys: ListKeys | None = None
        self.item_lists = self._item_lists()
        # The schema of `status`, if it drops a part of the standard status.
        self.lacking_status_schema: Json | None = None
        self._keys_are_stale = True
        self._keys_lock = asyncio.Lock()
        self._warnings: dict[object, None] = {}
        self.predecessors = [
            it for it in services.identity.predecessors if resource.is_custom or not it.presumed
        ]

    def essence_of(self, body: Json) -> Json:
        return self.roster.scope.essence(body, self.services.settings.persistence.finalizer)

    def is_first(self, warning: object) -> bool:
        """True once for each warning, so that a thousand objects don't repeat it."""
        if warning in self._warnings:
            return False
        if len(self._warnings) >= _MAX_WARNINGS:
            del self._warnings[next(iter(self._warnings))]
        self._warnings[warning] = None
        return True

    def schema_may_have_changed(self) -> None:
        self._keys_are_stale = self._keys_are_stale or self.resource.is_custom

    async def load_list_keys(self) -> None:
        async with self._keys_lock:
            if self._keys_are_stale:
                transport = self.services.client._transport
                self.list_keys = await read_list_keys(transport, self.resource)
                self._keys_are_stale = False
                self.item_lists = self._item_lists()

    def _item_lists(self) -> dict[str, ItemList]:
        firsts = {slot.key: slot.handlers[0] for slot in self.roster.slots}
        return {
            key: ItemList(it.path, it.key, self.list_keys or NO_KEYS)
            for key, it in firsts.items()
            if it.role is Role.ITEM and it.path
        }

    async def status_has_moved(self) -> bool:
        """Whether the CRD has gained or lost its status subresource since we last looked."""
        had = "status" in self.resource.subresources
        discovery = self.services.client._discovery
        await discovery.refresh()
        self.resource = next(
            (it for it in discovery.resources if it == self.resource), self.resource
        )
        return had != ("status" in self.resource.subresources)
