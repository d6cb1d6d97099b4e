"""A reconciler's `children` argument."""

import asyncio
from collections.abc import Coroutine, Generator, Mapping
from typing import Any, ClassVar, Protocol, TypedDict, Unpack, overload

from trimtab.client.api import Typed, as_class, check_options
from trimtab.client.blocking import wait_on
from trimtab.core.errors import PermanentError
from trimtab.core.readiness import Outlook, allows_status, readiness
from trimtab.core.resources import Resource
from trimtab.core.values import Json, to_json
from trimtab.engine.children.converging import Wish
from trimtab.engine.children.ensuring import Ensurer
from trimtab.runtime.workers import Turn


class _ClientModel(Protocol):
    attribute_map: ClassVar[Any]


class EnsureOptions(TypedDict, total=False):
    adopt: bool
    recreate: bool
    keep: bool


class Answer:
    """True or false, awaited or not: a forgotten `await` must never read as ready."""

    __slots__ = ("_value",)

    def __init__(self, value: bool) -> None:
        self._value = value

    def __bool__(self) -> bool:
        return self._value

    def __await__(self) -> Generator[Any, None, bool]:
        yield from ()
        return self._value

    def __eq__(self, other: object) -> bool:
        return other == self._value

    def __hash__(self) -> int:
        return hash(self._value)

    def __int__(self) -> int:
        return int(self._value)

    def __radd__(self, count: int) -> int:
        return count + self._value

    def __repr__(self) -> str:
        return repr(self._value)

    __trimtab_json__ = __bool__


class Children:
    def __init__(self, ensurer: Ensurer, turn: Turn) -> None:
        self._ensurer = ensurer
        self._turn = turn
        # The UIDs of the ensured children whose kinds have no status.
        self._statusless: set[str] = set()

    @overload
    def ensure(
        self, manifest: Typed, **options: Unpack[EnsureOptions]
    ) -> Coroutine[Any, Any, Typed]: ...
    @overload
    def ensure(
        self, manifest: "Mapping[str, Any] | _ClientModel", **options: Unpack[EnsureOptions]
    ) -> Coroutine[Any, Any, Json]: ...
    def ensure(self, manifest: Any, **options: Unpack[EnsureOptions]) -> Any:
        """Make the child what the manifest says, and return it as it now is.

        `adopt=True` takes over an object that nobody controls, `recreate=True` deletes it if an
        immutable field differs, and `keep=True` has it outlive both pruning and its parent.
        """
        check_options(options, EnsureOptions)
        wish = Wish(*(bool(options.get(it)) for it in ("adopt", "recreate", "keep")))
        if wish.keep and wish.recreate:
            raise PermanentError(
                "keep=True never deletes a child, and recreate=True does. Drop one."
            )
        # Counted now, so that a forgotten `await` does not get the child pruned.
        self._ensurer.unfinished += 1
        return self._ensure(manifest, wish)

    async def _ensure(self, manifest: Any, wish: Wish) -> Any:
        try:
            live = await self._turn.work(self._ensurer.ensure(manifest, wish))
            is_custom = Resource(live["apiVersion"].rpartition("/")[0], "", "").is_custom
            if is_custom and not live.get("status"):
                await self._turn.work(self._read_schema(live))
            return as_class(type(manifest), live)
        finally:
            self._ensurer.unfinished -= 1

    async def _read_schema(self, live: Json) -> None:
        """Only the schema says whether a status is still to come, and `ready` can't await."""
        services = self._ensurer.tracked.kind.services
        resource = await services.client.resource((live["apiVersion"], live["kind"]))
        if not allows_status(await services.related.schema_of(resource)):
            self._statusless.add(live["metadata"]["uid"])

    def ready(self, child: Any) -> Answer:
        """Whether a child that `ensure` returned is ready, at its present generation."""
        return Answer(_is_ready(child, self._statusless))


class BlockingChildren:
    """`Children`, as a `def` reconciler gets it."""

    def __init__(self, children: Children, loop: asyncio.AbstractEventLoop) -> None:
        self._children = children
        self._loop = loop

    @overload
    def ensure(self, manifest: Typed, **options: Unpack[EnsureOptions]) -> Typed: ...
    @overload
    def ensure(
        self, manifest: "Mapping[str, Any] | _ClientModel", **options: Unpack[EnsureOptions]
    ) -> Json: ...
    def ensure(self, manifest: Any, **options: Unpack[EnsureOptions]) -> Any:
        return wait_on(self._loop, self._children.ensure(manifest, **options))

    def ready(self, child: Any) -> bool:
        return bool(self._children.ready(child))


def _is_ready(child: Any, statusless: set[str]) -> bool:
    body = child if isinstance(child, dict) else to_json(child, "the child")
    if not isinstance(body, dict) or not (body.get("metadata") or {}).get("uid"):
        raise TypeError("children.ready() takes what children.ensure() returned, not a manifest.")
    has_status = body["metadata"]["uid"] not in statusless
    return readiness(body, has_status=has_status).outlook is Outlook.READY
