"""Rewrites a CRD's objects in its storage version, so that older versions can be dropped.

Each step is safe to repeat, and `storedVersions` is trimmed last, so it may be interrupted.
"""

import asyncio
import base64
import hashlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Final

from trimtab.client.api import Client, api_server_of
from trimtab.client.api_server import ApiServer
from trimtab.client.collection import Collection, Listing
from trimtab.client.errors import (
    APIError,
    ConflictError,
    ExpiredSnapshotError,
    GoneError,
    NotFoundError,
    ServerError,
    TooManyRequestsError,
    UnreachableError,
)
from trimtab.client.http.requests import MERGE_PATCH, METADATA, METADATA_LIST, Request
from trimtab.client.http.transport import Transport
from trimtab.client.schemas import CRDS
from trimtab.client.wire import parse_page
from trimtab.conversion.managers import ManagerTranslator
from trimtab.errors import TrimtabError
from trimtab.kube.resources import Resource
from trimtab.kube.schemas import served_versions, storage_version
from trimtab.values.json import Json, decode, encode
from trimtab.values.text import shorten

_RACES: Final = 10
_PASSES: Final = 3
_MOST_LISTED: Final = 1000
# So many failures in a row have one cause, such as a webhook that is down.
_MOST_FAILURES_IN_A_ROW: Final = 100
# Seconds for other API servers to notice a CRD's edit.
_SETTLES_IN: Final = 3.0


@dataclass(slots=True)
class Migration:
    """How far a migration has got."""

    crd: str
    storage_version: str
    stored_versions: list[str]
    # The server's estimate, until the last page.
    total: int = 0
    migrated: int = 0
    # Those that were deleted meanwhile.
    vanished: int = 0
    failed: int = 0
    # Why, by `namespace/name`, for the first thousand.
    failures: dict[str, str] = field(default_factory=dict)


class MigrationError(TrimtabError):
    """Not everything was rewritten, so `storedVersions` stays. `migration` says what failed."""

    def __init__(self, why: str, migration: Migration) -> None:
        listed = "".join(f"\n  {name}: {text}" for name, text in migration.failures.items())
        super().__init__(f"{why} storedVersions of {migration.crd} is left as it is.{listed}")
        self.migration = migration


@dataclass(frozen=True, slots=True)
class Supervision:
    """What an operator adds to a migration that it runs beside its handlers."""

    # Each may delay the migration, or end it by raising.
    before_write: Callable[[], Awaitable[None]]
    before_trim: Callable[[], Awaitable[None]]
    # The UIDs of the objects that are known to be at the storage version. More are added.
    rewritten: set[str]


@dataclass(frozen=True, slots=True)
class MigrationOptions:
    dry_run: bool
    concurrency: int
    on_progress: Callable[[Migration], object] | None
    supervision: Supervision | None = None


async def migrate_resources(
    client: Client,
    crd_name: str,
    *,
    dry_run: bool = False,
    concurrency: int = 16,
    on_progress: Callable[[Migration], object] | None = None,
) -> Migration:
    """Store all of a CRD's objects at its storage version, and then trim its `storedVersions`.

    `concurrency` objects are rewritten at a time, `on_progress` is given the counts so far, and
    `dry_run` stores nothing. Raises MigrationError, and trims nothing, unless every object was
    rewritten. It is safe to interrupt and run again.
    """
    if concurrency < 1:
        raise ValueError(f"concurrency= is 1 or more, not {concurrency}.")
    options = MigrationOptions(dry_run, concurrency, on_progress)
    return await run_migration(client, crd_name, options)


async def run_migration(client: Client, crd_name: str, options: MigrationOptions) -> Migration:
    transport, dry_run = api_server_of(client).transport, options.dry_run
    crd = await _find_crd(client, crd_name)
    name, storage = crd["metadata"]["name"], storage_version(crd)
    for _ in range(_PASSES):
        migration = Migration(name, storage, crd["status"]["storedVersions"])
        await _Rewriter(transport, crd, migration, options).run(options.concurrency)
        if migration.failed:
            verb = "can't be" if dry_run else "were not"
            raise MigrationError(f"{migration.failed} objects {verb} rewritten, so", migration)
        for _ in range(_RACES):
            if options.supervision:
                await options.supervision.before_trim()
            before, crd = crd, await _find_crd(client, name)
            if storage_version(crd) != storage:
                why = f"The storage version changed to {storage_version(crd)} meanwhile, so"
                raise MigrationError(why, migration)
            # It may have been changed and changed back, so all objects are gone over again.
            if any(crd["metadata"][it] != before["metadata"][it] for it in ("uid", "generation")):
                break
            if dry_run or await _trim(client, crd, migration):
                return migration
    raise MigrationError("The CRD keeps being edited, so", migration)


async def has_managers_at_retired_versions(server: ApiServer, crd: Json) -> bool:
    """Whether some object has `managedFields` at a version that the CRD does not serve."""
    group, plural = crd["spec"]["group"], crd["spec"]["names"]["plural"]
    served = {f"{group}/{it}" for it in served_versions(crd)}
    resource = Resource(group, storage_version(crd), plural)
    objects = Collection(server.transport, resource, is_metadata_only=True)
    async for raw in Listing(objects, max_retries=3):
        entries = decode(raw)["metadata"].get("managedFields") or ()
        if any(it.get("apiVersion") not in served for it in entries):
            return True
    return False


async def _find_crd(client: Client, name: str) -> Json:
    server = api_server_of(client)
    crd = await server.get(CRDS, name)
    if crd is None and (resource := await client.resource(name)).is_custom:
        crd = await server.get(CRDS, resource.name)
    if crd is None:
        raise TrimtabError(f"{name} has no CRD. Only custom resources can be migrated.")
    return crd


async def _trim(client: Client, crd: Json, migration: Migration) -> bool:
    wanted = [migration.storage_version]
    if crd["status"]["storedVersions"] != wanted:
        unchanged = {"resourceVersion": crd["metadata"]["resourceVersion"]}
        patch = {"metadata": unchanged, "status": {"storedVersions": wanted}}
        try:
            await client.patch(CRDS, migration.crd, patch, subresource="status")
        except ConflictError:
            return False
    migration.stored_versions = wanted
    return True


class _Rewriter:
    def __init__(
        self, transport: Transport, crd: Json, migration: Migration, options: MigrationOptions
    ) -> None:
        spec, storage = crd["spec"], migration.storage_version
        # The storage version first, since it needs no conversion.
        self._versions = sorted(served_versions(crd), key=lambda it: it == storage)[::-1]
        if not self._versions:
            raise TrimtabError(f"{migration.crd} serves no version. Serve one, to migrate it.")
        [version] = (it for it in spec["versions"] if it["name"] == self._versions[0])
        self._resource = Resource(
            spec["group"],
            version["name"],
            spec["names"]["plural"],
            spec["names"]["kind"],
            subresources=frozenset(version.get("subresources") or ()),
            namespaced=spec["scope"] == "Namespaced",
        )
        self._transport, self._crd, self._migration = transport, crd, migration
        self._translator = ManagerTranslator(transport, crd, self._resource)
        self._params = {"dryRun": "All"} if options.dry_run else None
        self._on_progress = options.on_progress or (lambda _: None)
        self._supervision = options.supervision
        self._failures_in_a_row = 0

    async def run(self, concurrency: int) -> None:
        if self._migration.stored_versions != [self._migration.storage_version]:
            await self._await_storage()
        queue: asyncio.Queue[Json | None] = asyncio.Queue(concurrency * 16)

        async def work() -> None:
            while (metadata := await queue.get()) is not None:
                await self._migrate(metadata)

        async def feed() -> None:
            async for metadata in self._objects():
                await queue.put(metadata)
            for _ in range(concurrency):
                await queue.put(None)

        tasks = [asyncio.create_task(it) for it in (feed(), *(work() for _ in range(concurrency)))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _await_storage(self) -> None:
        """Wait until the server stores the new version. Until then it would rewrite nothing."""
        resource, deadline = self._resource, time.monotonic() + 30
        name = f"{resource.group}/{self._migration.storage_version}/{resource.kind}"
        wanted = base64.b64encode(hashlib.sha256(name.encode()).digest()[:8]).decode()
        while True:
            listing = decode((await self._transport.send(Request("GET", resource.api_path))).data)
            own = [it for it in listing["resources"] if it["name"] == resource.plural]
            if own and own[0].get("storageVersionHash", wanted) == wanted:
                break
            if time.monotonic() > deadline:
                raise MigrationError("The server does not store that version, so", self._migration)
            await asyncio.sleep(0.1)
        times = (it.get("time") for it in self._crd["metadata"].get("managedFields") or ())
        edited = max((datetime.fromisoformat(it).timestamp() for it in times if it), default=0)
        await asyncio.sleep(min(_SETTLES_IN, edited + _SETTLES_IN - time.time()))

    async def _objects(self) -> AsyncIterator[Json]:
        migration, versions = self._migration, list(self._versions)
        token, listed, expiries = None, 0, 0
        while True:
            params = {"limit": self._transport.settings.watching.chunk_size, "continue": token}
            path = replace(self._resource, version=versions[0]).path()
            request = Request("GET", path, params, accept=METADATA_LIST, log_warnings=False)
            request.max_retries = 2 if versions[1:] else None
            try:
                page = parse_page((await self._transport.send(request)).data)
            except GoneError as error:
                if (expiries := expiries + 1) > _RACES:
                    raise
                # The token on offer skips only what was created since, in the new version.
                token = error.token if isinstance(error, ExpiredSnapshotError) else None
                if token is None:
                    listed = migration.migrated = migration.vanished = 0
                continue
            except (ServerError, TooManyRequestsError) as error:
                # One object that can't be converted spoils a page, but not at its own version.
                del versions[0]
                if not versions:
                    why = f"The objects can't be listed: {shorten(str(error), 500)}. So"
                    raise MigrationError(why, migration) from None
                continue
            listed += len(page.items or ())
            token, versions = page.metadata.token, list(self._versions)
            expiries = 0 if params["continue"] else expiries
            migration.total = listed + (page.metadata.remaining or 0)
            self._on_progress(migration)
            for item in page.items or ():
                yield decode(item)["metadata"]
            if not token:
                return

    async def _migrate(self, metadata: Json) -> None:
        migration = self._migration
        try:
            await self._rewrite(metadata)
        except NotFoundError:
            migration.vanished += 1
        except (APIError, UnreachableError, RecursionError) as error:
            migration.failed += 1
            self._failures_in_a_row += 1
            if len(migration.failures) < _MOST_LISTED:
                name = "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
                migration.failures[name] = shorten(str(error), 500)
            # An operator has time, and must reach the objects beyond a namespace of bad ones.
            if self._failures_in_a_row == _MOST_FAILURES_IN_A_ROW and not self._supervision:
                raise MigrationError(
                    f"{_MOST_FAILURES_IN_A_ROW} objects in a row failed, so", migration
                ) from None
        else:
            migration.migrated += 1
            self._failures_in_a_row = 0
            if self._supervision:
                self._supervision.rewritten.add(metadata["uid"])
        self._on_progress(migration)

    async def _rewrite(self, metadata: Json) -> None:
        """Even an empty patch makes the server store the object anew, at the storage version."""
        path = self._resource.path(metadata.get("namespace"), metadata["name"])
        is_stored_anew = self._migration.stored_versions == [self._migration.storage_version]
        if self._supervision and metadata["uid"] in self._supervision.rewritten:
            is_stored_anew = True
        for attempt in range(1, _RACES + 1):
            patch = {}
            if (entries := await self._translator.translated(metadata)) is not None:
                unchanged = metadata["resourceVersion"]
                patch["metadata"] = {"resourceVersion": unchanged, "managedFields": entries}
            elif is_stored_anew:
                return
            if self._supervision:
                await self._supervision.before_write()
            request = Request("PATCH", path, self._params, encode(patch), MERGE_PATCH, METADATA)
            request.max_retries, request.log_warnings = 3, False
            try:
                await self._transport.send(request)
                return
            except ConflictError:
                if attempt == _RACES:
                    raise
            reply = await self._transport.send(Request("GET", path, accept=METADATA))
            metadata = decode(reply.data)["metadata"]
