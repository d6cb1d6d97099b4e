"""`trimtab.Client`: any resource, as plain dicts."""

import asyncio
import copy
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Final, Literal, Self, TypedDict, Unpack

from trimtab.client.collection import Collection
from trimtab.client.discovery import Discovery
from trimtab.client.errors import (
    GoneError,
    NotFoundError,
    ServerError,
    TooManyRequestsError,
    UnreachableError,
)
from trimtab.client.kubeconfig import find_connection
from trimtab.client.transport import JSON_PATCH, MERGE_PATCH, Request, Transport, retry_after
from trimtab.client.wire import encode_for_apply, parse_body, parse_header
from trimtab.core.documents import check_manifest
from trimtab.core.labels import Requirements, field_selector, label_selector
from trimtab.core.resources import Resource, Selector, parse_selector
from trimtab.core.retries import growing_delay
from trimtab.core.settings import OperatorSettings
from trimtab.core.values import Json, encode, to_json

# "pods", "deployments.apps", ("example.com", "v1", "widgets"), or a handler's `resource`.
ResourceName = str | tuple[str, str] | tuple[str, str, str] | Resource
PatchBody = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_PATCH_TYPES: Final = {
    "merge": MERGE_PATCH,
    "json": JSON_PATCH,
    "strategic": "application/strategic-merge-patch+json",
}
_LIST_ATTEMPTS: Final = 3
_WATCH_ATTEMPTS: Final = 8


class Selection(TypedDict, total=False):
    namespace: str | None
    all_namespaces: bool
    labels: Requirements | str
    fields: Mapping[str, str] | str


class PatchOptions(TypedDict, total=False):
    namespace: str | None
    type: Literal["merge", "json", "strategic"]
    subresource: str | None


class ApplyOptions(TypedDict, total=False):
    namespace: str | None
    field_manager: str
    force: bool
    subresource: str | None


class DeleteOptions(TypedDict, total=False):
    namespace: str | None
    uid: str | None
    propagation: Literal["Background", "Foreground", "Orphan"]
    missing_ok: bool


class WatchEvent(TypedDict):
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: Json


class Client:
    """Use it as `async with trimtab.Client() as client`, or take a handler's `client` argument.

    A call with no namespace uses the client's: the one given here, else the context's.
    """

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        *,
        context: str | None = None,
        namespace: str | None = None,
        settings: OperatorSettings | None = None,
    ) -> None:
        self._transport = Transport(
            lambda: find_connection(kubeconfig, context), settings or OperatorSettings()
        )
        self._discovery = Discovery(self._transport)
        self._namespace = namespace
        self._owns_transport = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._owns_transport:
            await self._transport.close()

    @property
    def namespace(self) -> str:
        return self._namespace or self._transport.connection.namespace

    def in_namespace(self, namespace: str | None) -> Self:
        """A client on the same connections, with another default namespace."""
        other = copy.copy(self)
        other._namespace = namespace or self._namespace
        other._owns_transport = False
        return other

    async def resource(self, name: ResourceName) -> Resource:
        """What the server says of a resource: its kind, scope, subresources and verbs."""
        if isinstance(name, Resource):
            if name.kind:
                return name
            name = (name.group, name.version, name.plural)
        return await self._discovery.find(
            parse_selector((name,) if isinstance(name, str) else name)
        )

    async def get(
        self,
        resource: ResourceName,
        name: str,
        *,
        namespace: str | None = None,
        subresource: str | None = None,
    ) -> Json:
        found = await self.resource(resource)
        path = found.path(self._or_default(namespace), name, subresource)
        return await self._send(found, Request("GET", path))

    async def list(self, resource: ResourceName, **selection: Unpack[Selection]) -> list[Json]:
        """Every matching object, read in pages from one consistent snapshot."""
        return (await _list(await self._collection(resource, **selection)))[0]

    async def create(self, body: Mapping[str, Any], *, namespace: str | None = None) -> Json:
        resource, manifest, namespace = await self._manifest(body, namespace)
        request = Request("POST", resource.path(namespace), body=encode(manifest), repeatable=False)
        return await self._send(resource, request)

    async def patch(
        self, resource: ResourceName, name: str, patch: PatchBody, **options: Unpack[PatchOptions]
    ) -> Json:
        """A merge patch, or a JSON patch if `patch` is a list, unless `type=` says otherwise."""
        _only(options, PatchOptions)
        found, data = await self.resource(resource), to_json(patch, "patch")
        kind = options.get("type") or ("merge" if isinstance(data, dict) else "json")
        if kind not in _PATCH_TYPES:
            raise ValueError(f"type= is one of {', '.join(_PATCH_TYPES)}, not {kind!r}.")
        request = Request(
            "PATCH",
            found.path(
                self._or_default(options.get("namespace")), name, options.get("subresource")
            ),
            body=encode(data),
            content_type=_PATCH_TYPES[kind],
            # A JSON patch can append to a list, so repeating it is not harmless.
            repeatable=kind != "json",
        )
        return await self._send(found, request)

    async def apply(self, body: Mapping[str, Any], **options: Unpack[ApplyOptions]) -> Json:
        """Server-side apply. With `force=True` it takes fields over from other managers."""
        _only(options, ApplyOptions)
        resource, manifest, namespace = await self._manifest(body, options.get("namespace"))
        request = Request(
            "PATCH",
            resource.path(
                namespace, manifest["metadata"].get("name", ""), options.get("subresource")
            ),
            {
                "fieldManager": options.get("field_manager", "trimtab"),
                "force": "true" if options.get("force") else None,
            },
            encode_for_apply(manifest),
            "application/apply-patch+yaml",
        )
        return await self._send(resource, request)

    async def delete(
        self, resource: ResourceName, name: str, **options: Unpack[DeleteOptions]
    ) -> None:
        """With `uid=`, only that very object; another of its name is a ConflictError."""
        _only(options, DeleteOptions)
        found = await self.resource(resource)
        body: Json = {"propagationPolicy": options.get("propagation", "Background")}
        if uid := options.get("uid"):
            body["preconditions"] = {"uid": uid}
        path = found.path(self._or_default(options.get("namespace")), name)
        try:
            await self._transport.send(Request("DELETE", path, body=encode(body)))
        except NotFoundError:
            if not options.get("missing_ok"):
                raise

    async def watch(
        self, resource: ResourceName, **selection: Unpack[Selection]
    ) -> AsyncGenerator[WatchEvent, None]:
        """ADDED for each object that exists, then every change, across reconnections."""
        async with aclosing(_watch(await self._collection(resource, **selection))) as events:
            async for event in events:
                yield event

    def _or_default(self, namespace: str | None) -> str:
        return self.namespace if namespace is None else namespace

    async def _send(self, resource: Resource, request: Request) -> Json:
        return parse_body((await self._transport.send(request)).data, resource)

    async def _manifest(self, body: object, namespace: str | None) -> tuple[Resource, Json, str]:
        manifest = to_json(body, "body")
        check_manifest(manifest, "The body")
        group, _, version = manifest["apiVersion"].rpartition("/")
        resource = await self._discovery.find(Selector(group, version, kind=manifest["kind"]))
        return (
            resource,
            manifest,
            self._or_default(namespace or manifest["metadata"].get("namespace")),
        )

    async def _collection(
        self, resource: ResourceName, **selection: Unpack[Selection]
    ) -> Collection:
        _only(selection, Selection)
        namespace, everywhere = selection.get("namespace"), selection.get("all_namespaces")
        if everywhere and namespace is not None:
            raise ValueError("Give either namespace= or all_namespaces=True, not both.")
        labels, fields = selection.get("labels", ""), selection.get("fields", "")
        return Collection(
            self._transport,
            await self.resource(resource),
            None if everywhere else self._or_default(namespace),
            labels if isinstance(labels, str) else label_selector(labels),
            fields if isinstance(fields, str) else field_selector(fields),
        )


def _only(options: Mapping[str, object], known: type) -> None:
    if unknown := options.keys() - known.__annotations__:
        names = ", ".join(known.__annotations__)
        raise TypeError(f"There is no option {min(unknown)!r}. There are: {names}.")


async def _list(collection: Collection) -> tuple[list[Json], str]:
    attempts = 0
    while True:
        bodies, version = [], ""
        try:
            async for page in collection.pages():
                version = page.metadata.version
                bodies += [parse_body(bytes(raw), collection.resource) for raw in page.items or ()]
        except GoneError:
            attempts += 1
            if attempts == _LIST_ATTEMPTS:
                raise
        else:
            return bodies, version


async def _watch(collection: Collection) -> AsyncGenerator[WatchEvent, None]:
    known: dict[str, bytes] = {}
    version, failures = None, 0
    while True:
        if version is None:
            bodies, version = await _list(collection)
            before, known = known, {body["metadata"]["uid"]: encode(body) for body in bodies}
            for uid in before.keys() - known.keys():
                yield {"type": "DELETED", "object": parse_body(before[uid], collection.resource)}
            for body in bodies:
                meta = body["metadata"]
                if meta["uid"] not in before:
                    yield {"type": "ADDED", "object": body}
                elif parse_header(before[meta["uid"]]).resource_version != meta["resourceVersion"]:
                    yield {"type": "MODIFIED", "object": body}
        delay = collection.transport.settings.watching.reconnect_backoff
        try:
            async with aclosing(collection.events(version)) as batches:
                async for events in batches:
                    for kind, header, raw in events:
                        version, failures = header.resource_version, 0
                        if kind == "BOOKMARK":
                            continue
                        known[header.uid] = raw
                        if kind == "DELETED":
                            del known[header.uid]
                        yield {"type": kind, "object": parse_body(raw, collection.resource)}  # type: ignore[typeddict-item]
            failures = 0
        except GoneError:
            version = None
        except (TooManyRequestsError, ServerError, UnreachableError) as error:
            failures += 1
            if failures == _WATCH_ATTEMPTS:
                raise
            delay = max(growing_delay(failures, 0.25, 15), retry_after(error))
        await asyncio.sleep(delay)
