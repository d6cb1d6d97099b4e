"""A reconciler's `children` argument."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any, ClassVar, Protocol, TypedDict, Unpack, overload

from trimtab.client.api import Typed, as_class, check_options
from trimtab.client.blocking import wait_on
from trimtab.controller.reconcile.children.converging import EnsureOptions
from trimtab.controller.reconcile.children.ensuring import Ensurer
from trimtab.errors import PermanentError
from trimtab.handlers.arguments.reporter import Answer
from trimtab.kube.readiness import Outlook, readiness
from trimtab.kube.resources import Resource
from trimtab.scheduling.workers import WorkerPermit
from trimtab.values.json import Json, to_json


class _ClientModel(Protocol):
    attribute_map: ClassVar[Any]


class EnsureKeywords(TypedDict, total=False):
    adopt: bool
    recreate: bool
    keep: bool


class Children:
    """The `children` argument of an `async def` reconciler. It works until that returns."""

    def __init__(self, ensurer: Ensurer, permit: WorkerPermit) -> None:
        self._ensurer = ensurer
        self._permit = permit
        # The UIDs of the ensured children whose kinds have no status.
        self._statusless: set[str] = set()

    @overload
    def ensure(
        self, manifest: Typed, **options: Unpack[EnsureKeywords]
    ) -> Coroutine[Any, Any, Typed]: ...
    @overload
    def ensure(
        self, manifest: "Mapping[str, Any] | _ClientModel", **options: Unpack[EnsureKeywords]
    ) -> Coroutine[Any, Any, Json]: ...
    def ensure(self, manifest: Any, **options: Unpack[EnsureKeywords]) -> Any:
        """Make the child what the manifest says, and return it as it now is.

        `adopt=True` takes over an object that nobody controls, `recreate=True` deletes it if an
        immutable field differs, and `keep=True` has it outlive both pruning and its parent.

        Raises ChildError if the object is someone else's, or the server refuses the manifest. Every
        field in the manifest is kept as it says, so leave out `replicas` if an autoscaler sets it.
        """
        check_options(options, EnsureKeywords)
        allowed = EnsureOptions(*(bool(options.get(it)) for it in ("adopt", "recreate", "keep")))
        if allowed.keep and allowed.recreate:
            raise PermanentError(
                "keep=True never deletes a child, and recreate=True does. Drop one."
            )
        self._ensurer.expect()
        return self._ensure(manifest, allowed)

    async def _ensure(self, manifest: Any, options: EnsureOptions) -> Any:
        with self._ensurer.counting():
            live = await self._permit.work(self._ensurer.ensure(manifest, options))
            # Only the schema says whether a status is still to come, and `ready` can't await.
            is_custom = Resource(live["apiVersion"].rpartition("/")[0], "", "").is_custom
            is_in_doubt = is_custom and not live.get("status")
            if is_in_doubt and not await self._permit.work(self._ensurer.allows_status(live)):
                self._statusless.add(live["metadata"]["uid"])
            return as_class(type(manifest), live)

    def ready(self, child: Any) -> Answer:
        """Whether a child that `ensure` returned is ready, at its present generation.

        It does not wait, and need not be awaited. Raises TypeError if given a manifest.
        """
        return Answer(_is_ready(child, self._statusless))


class BlockingChildren:
    """`Children`, as a `def` reconciler gets it."""

    def __init__(self, children: Children, loop: asyncio.AbstractEventLoop) -> None:
        self._children = children
        self._loop = loop

    @overload
    def ensure(self, manifest: Typed, **options: Unpack[EnsureKeywords]) -> Typed: ...
    @overload
    def ensure(
        self, manifest: "Mapping[str, Any] | _ClientModel", **options: Unpack[EnsureKeywords]
    ) -> Json: ...
    def ensure(self, manifest: Any, **options: Unpack[EnsureKeywords]) -> Any:
        """Make the child what the manifest says, and return it. See `Children.ensure`."""
        return wait_on(self._loop, self._children.ensure(manifest, **options))

    def ready(self, child: Any) -> bool:
        """Whether a child that `ensure` returned is ready. It does not wait for that."""
        return bool(self._children.ready(child))


def _is_ready(child: Any, statusless: set[str]) -> bool:
    body = child if isinstance(child, dict) else to_json(child, "the child")
    if not isinstance(body, dict) or not (body.get("metadata") or {}).get("uid"):
        raise TypeError("children.ready() takes what children.ensure() returned, not a manifest.")
    has_status = body["metadata"]["uid"] not in statusless
    return readiness(body, has_status=has_status).outlook is Outlook.READY
