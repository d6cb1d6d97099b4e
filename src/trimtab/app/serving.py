"""Keeps the informers in step with the resources that the cluster serves.

It polls discovery, which costs a 304 and needs no right to watch CRDs.
"""

import asyncio
import contextlib
import logging
import time
from typing import Final

from trimtab.app import status_schema
from trimtab.app.assignments import Assignments
from trimtab.app.config import Config
from trimtab.app.kind_informers import KindInformers
from trimtab.cache.informer import Informer
from trimtab.client.api_server import ApiServer
from trimtab.client.errors import ServerError, TooManyRequestsError
from trimtab.client.lease_hold import LeaseHold
from trimtab.controller.controller import Controller
from trimtab.controller.parts import Parts
from trimtab.controller.reconcile.children.watches import Interest
from trimtab.controller.served_kind import ServedKind
from trimtab.controller.worker import ObjectWorker
from trimtab.errors import TrimtabError
from trimtab.handlers.arguments.views import Memo
from trimtab.handlers.event_poster import EventPoster
from trimtab.handlers.handler_set import HandlerSet
from trimtab.handlers.registry import Handler
from trimtab.kube.resources import Resource, Selector
from trimtab.kube.standard_status import FIELDS
from trimtab.scheduling.clock import pause
from trimtab.state.essence import counts_annotations

# Seconds between looks: while a named resource is missing, with selectors that new CRDs may
# match, and otherwise. A watch that ends or gets a 404 asks for a look too.
_WHILE_MISSING: Final = 1.0
_WITH_WILDCARDS: Final = 3.0
_OTHERWISE: Final = 60.0
_SHORTEST_GAP: Final = 0.2

logger = logging.getLogger("trimtab.app")


class Serving:
    def __init__(
        self,
        config: Config,
        server: ApiServer,
        poster: EventPoster,
        parts: Parts,
        look_again: asyncio.Event,
    ) -> None:
        self.kinds: dict[Resource, KindInformers] = {}
        self.assignments = Assignments(config.shards)
        self._declarations, self._settings, self._identity = (
            config.declarations,
            config.settings,
            config.identity,
        )
        self._namespaces = config.namespaces
        self._transport, self._discovery = server.transport, server.discovery
        self._poster, self._parts, self._look_again = poster, parts, look_again
        # What can't be served, and why.
        self._problems: dict[str, str] = {}
        self._handlers: list[Handler] = []
        self._selectors: list[Selector] = []
        self._seen: list[Resource] = []

    @property
    def informers(self) -> list[Informer]:
        own = [informer for served in self.kinds.values() for informer in served.informers]
        return own + self._parts.child_watches.informers

    def problems(self) -> dict[str, str]:
        return self._problems | {str(it): it.problem for it in self.informers if it.problem}

    def pause(self, who: str, why: str | None) -> None:
        """Start no handler while anyone has a reason. None takes it back."""
        for served in self.kinds.values() if self.assignments.pause(who, why) else ():
            served.review_assignments()

    def take(self, lease_holds: list[LeaseHold]) -> None:
        self.assignments.take(lease_holds)
        for served in () if self._parts.workers.closed else self.kinds.values():
            served.take(lease_holds)

    def leave(self, lease_hold: LeaseHold) -> list[ObjectWorker]:
        """Start nothing more for that shard. Returns its objects."""
        self.assignments.leave(lease_hold)
        for served in self.kinds.values():
            served.review_assignments()
        return [it for it in self.objects() if it.lease_hold is lease_hold]

    def objects(self) -> list[ObjectWorker]:
        return [entry for served in self.kinds.values() for entry in served.objects()]

    def find_memo(self, uid: str) -> Memo | None:
        """Safe in any thread."""
        stores = (store for served in list(self.kinds.values()) for store in served.stores)
        return next((entry.memo for store in stores if (entry := store.entries.get(uid))), None)

    async def start(self) -> None:
        """Raises if the cluster can't be reached: at the start, that is likely a mistake."""
        self._handlers = [
            it for it in self._declarations.handlers if it.selector and not it.is_webhook
        ]
        self._selectors = list({it.selector: None for it in self._handlers if it.selector})
        try:
            await self._discovery.refresh(max_retries=3)
        except (TooManyRequestsError, ServerError):  # It is there, but busy or still starting.
            await self._discovery.refresh()
        self.pause(
            "indexes", "the indexes are being filled" if self._parts.caller.shared.indexes else None
        )
        await self._adjust(is_start=True)
        for served in self.kinds.values():
            await served.fill_indexes()
        self.pause("indexes", None)
        for selector, is_enabled in self._declarations.standard_statuses:
            if is_enabled and not (selector.select(self.kinds) or self._problems):
                logger.warning(
                    "standard_status() has no effect on %s: it has no handler.", selector
                )

    async def follow(self) -> None:
        has_wildcards = not all(selector.names_one_kind for selector in self._selectors)
        while not self._settings.scanning.disabled:
            wait = (
                _WHILE_MISSING
                if self._problems
                else _WITH_WILDCARDS
                if has_wildcards
                else _OTHERWISE
            )
            began = time.monotonic()
            await pause(wait, self._look_again)
            await asyncio.sleep(max(0.0, began + _SHORTEST_GAP - time.monotonic()))
            self._look_again.clear()
            try:
                await self._discovery.refresh()
            except TrimtabError as error:
                logger.debug("Discovery failed; keeping what it last said. %s", error)
            else:
                await self._adjust()
                await self._recheck_schemas()
        await asyncio.Future()

    async def stop(self) -> None:
        for served in self.kinds.values():
            await served.stop()
        await self._parts.child_watches.stop()

    async def _recheck_schemas(self) -> None:
        for served in self.kinds.values():
            with contextlib.suppress(TrimtabError):
                is_lacking = served.kind.lacking_status_schema is not None
                if is_lacking and await status_schema.check_schema(served.kind, self._parts.reads):
                    for entry in served.objects():
                        entry.wake()

    async def _adjust(self, *, is_start: bool = False) -> None:
        listed = self._discovery.resources
        # An API server that is starting lists only some CRDs, so a 404 must confirm a loss.
        lost = self.kinds.keys() - set(listed)
        unconfirmed = [it for it in lost if not self.kinds[it].is_missing]
        child_watches = self._parts.child_watches
        unconfirmed += (it for it in child_watches.resources if it not in (*listed, *unconfirmed))
        if self._seen is listed and not any(it.is_missing for it in child_watches.informers):
            return
        self._seen = listed + unconfirmed if unconfirmed else listed
        problems: dict[str, str] = {}
        wanted = self._one_version_each(self._resolve(problems), problems)
        standard = {
            it for it in wanted if status_schema.is_wanted(it, wanted[it], self._declarations)
        }
        for resource in standard:
            if (obstacle := status_schema.obstacle(resource)) is not None:
                if is_start:
                    raise TrimtabError(obstacle)
                problems[repr(resource)] = obstacle
        owned, interests = self._relatives(wanted, problems)
        for name in problems.keys() - self._problems.keys():
            logger.warning("%s", problems[name])
        self._problems = problems
        for resource, served in list(self.kinds.items()):
            if wanted.get(resource) != served.kind.handlers.all:
                logger.info("No longer serving %r.", resource)
                await self._drop(
                    self.kinds.pop(resource),
                    is_deleted=all(it.name != resource.name for it in self._seen),
                )
        # Before the parents, so that no reconciler misses a child or a change.
        await child_watches.adjust(
            {it for each in owned.values() for it in each}, interests, set(listed)
        )
        for resource, handlers in wanted.items():
            if resource not in self.kinds:
                await self._serve(resource, handlers, has_standard_status=resource in standard)
            self.kinds[resource].kind.discovered(
                resource, {it: owned[it] for it in handlers if it.owns}
            )
        owners = {it.name: it for it, handlers in wanted.items() if _stateful(handlers)}
        for resource, served in self.kinds.items():
            served.kind.set_owns_objects(owners.get(resource.name, resource) == resource)

    async def _serve(
        self, resource: Resource, handlers: list[Handler], *, has_standard_status: bool
    ) -> None:
        logger.info("Serving %r.", resource)
        parts, builder = self._parts, self._identity.format.builder
        declared = HandlerSet(
            handlers, self._settings, standard_status=has_standard_status, builder=builder
        )
        _warn_of_idle_handlers(resource, declared)
        kind = ServedKind(
            resource, declared, self._identity, parts.caller.shared, self._poster, parts.reads
        )
        if has_standard_status:
            with contextlib.suppress(TrimtabError):
                await status_schema.check_schema(kind, parts.reads)
        self.kinds[resource] = KindInformers(
            Controller(kind, parts),
            self._transport,
            self._namespaces,
            self.assignments,
            self._look_again,
        )

    async def _drop(self, served: KindInformers, *, is_deleted: bool) -> None:
        await served.stop()
        if is_deleted:
            for store in served.stores:
                for uid in list(store.entries):
                    store.remove(uid)
            return
        # Its objects live on under another version, and must never be in two passes at once.
        running = self._parts.workers.running
        while busy := [running[entry] for entry in served.objects() if entry in running]:
            for entry in served.objects():
                if entry not in running:
                    entry.mark_gone()
            await asyncio.wait(busy)
        for entry in served.objects():
            entry.mark_gone()
            entry.retire()

    def _resolve(self, problems: dict[str, str]) -> dict[Resource, list[Handler]]:
        selected = {selector: self._select(selector, problems) for selector in self._selectors}
        wanted: dict[Resource, list[Handler]] = {}
        for handler in self._handlers:
            assert handler.selector is not None
            for resource in selected[handler.selector]:
                if handler.is_passive or "patch" in resource.verbs or resource in self.kinds:
                    wanted.setdefault(resource, []).append(handler)
                elif handler.selector.names_one_kind:
                    problems[str(handler.selector)] = (
                        f"{resource.name} can't be patched, so only on.event works for it."
                    )
        return wanted

    def _relatives(
        self, wanted: dict[Resource, list[Handler]], problems: dict[str, str]
    ) -> tuple[dict[Handler, list[Resource]], dict[Resource, list[Interest]]]:
        """What reconcilers own and watch."""
        owned: dict[Handler, list[Resource]] = {}
        interests: dict[Resource, list[Interest]] = {}
        for parents, handlers in wanted.items():
            for handler in handlers:
                owned[handler] = [
                    it for each in handler.owns for it in self._select(each, problems)
                ]
                for selector, function in handler.watches:
                    for resource in self._select(selector, problems):
                        interests.setdefault(resource, []).append(
                            Interest(handler, parents, function)
                        )
        return owned, interests

    def _select(self, selector: Selector, problems: dict[str, str]) -> list[Resource]:
        in_use = {*self.kinds, *self._parts.child_watches.resources}
        found = self._discovery.choose(selector, self._seen, in_use)
        if selector.names_one_kind and len(found) != 1:
            if found := [resource for resource in found if resource in in_use]:
                return found
            waiting = "" if self._settings.scanning.disabled else " Waiting for it."
            problems[str(selector)] = self._discovery.explain(selector) + waiting
        watchable = [resource for resource in found if {"list", "watch"} <= resource.verbs]
        if selector.names_one_kind and found and not watchable:
            problems[str(selector)] = (
                f"{found[0].name} can't be watched, so its handlers never run."
            )
        return watchable

    def _one_version_each(
        self, wanted: dict[Resource, list[Handler]], problems: dict[str, str]
    ) -> dict[Resource, list[Handler]]:
        """An object has one state and one finalizer, so one version of its kind must own them."""
        owners: dict[str, Resource] = {}
        for resource in sorted(wanted, key=lambda it: not it.preferred):
            stateful = _stateful(wanted[resource])
            if not stateful or (owner := owners.setdefault(resource.name, resource)) is resource:
                continue
            covered = {(it.id, it.role) for it in wanted[owner]}
            if lost := [it.id for it in stateful if (it.id, it.role) not in covered]:
                problems[repr(resource)] = (
                    f"The handlers {', '.join(lost)} do not run, because {resource.name} is "
                    f"handled at {owner.version}. Every object is seen at that version, so "
                    "declare them for it."
                )
            wanted[resource] = [it for it in wanted[resource] if it not in stateful]
        return {resource: handlers for resource, handlers in wanted.items() if handlers}


def _stateful(handlers: list[Handler]) -> list[Handler]:
    return [handler for handler in handlers if not handler.is_passive]


def _warn_of_idle_handlers(resource: Resource, declared: HandlerSet) -> None:
    handlers = declared.all
    standard = {("status", name) for name in FIELDS if name != "conditions"}
    for handler in handlers if declared.has_standard_status else ():
        if handler.needs_change and handler.path and handler.path.anchor in standard:
            logger.warning(
                "%s never runs: the standard status is bookkeeping, and no change. To follow it, "
                "use on.event.",
                handler,
            )
    counters = (("metadata", "generation"), ("status", "observedGeneration"))
    for handler in handlers if counts_annotations(resource.api_version, resource.kind) else ():
        if handler.needs_change and handler.path and handler.path.anchor in counters:
            logger.warning(
                "%s never runs: a Deployment's generation rises whenever state is stored on it, "
                "so it does not count as a change. Watch field='spec' instead.",
                handler,
            )
