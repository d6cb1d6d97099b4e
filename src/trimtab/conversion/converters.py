"""`Converter` and `StarConverter`: a kind's conversion functions, behind a review."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Final, TypeVar

from trimtab.conversion.lossless import ObjectConversion, VersionGraph
from trimtab.conversion.reviews import (
    ConversionError,
    ConversionRequest,
    problem_of,
    refusal_of,
    title_of,
)
from trimtab.conversion.routes import Hop, shortest_routes
from trimtab.conversion.steps import HUB, Step, UntypedStep, ends_of, name_of, takes, version_of
from trimtab.errors import DeclarationError
from trimtab.kube.schemas import schema_of, storage_version
from trimtab.schema.definitions import definition_of, is_resource_class
from trimtab.values.json import Json
from trimtab.values.text import shorten

if TYPE_CHECKING:
    from trimtab.conversion.typed import TypedStep

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")

_MAX_WARNINGS: Final = 1000

logger = logging.getLogger("trimtab.conversion")


class Converter:
    """Converts one kind's objects and answers its conversion reviews, without an operator.

    Give it one `f(body, desired_version) -> dict`, or typed functions like `up` and `down`; a mix
    is a DeclarationError. `lossless=` keeps in an annotation what the other version can't hold, and
    is the default for typed ones. `crd=` tells an untyped one the versions and their schemas.
    """

    def __init__(
        self,
        *functions: Callable[..., Any],
        lossless: bool | None = None,
        crd: Mapping[str, Any] | None = None,
    ) -> None:
        self._lossless = lossless
        self._untyped: UntypedStep | None = None
        self._typed: dict[Hop, TypedStep] = {}
        self._models: dict[str, Any] = {}
        # The typed functions' group and kind.
        self._kind = ("", "")
        self._crd = None if crd is None else dict(crd)
        self._graph: VersionGraph | None = None
        self._warnings: set[object] = set()
        for function in functions:
            self._add(function, lossless, is_typed=takes(function, 1) and not takes(function, 2))

    def review(self, review: Mapping[str, Any]) -> dict[str, Any]:
        """Answer a ConversionReview. Whatever goes wrong is a failure in the answer."""
        return self._run_blocking(self.areview(review))

    async def areview(self, review: Mapping[str, Any]) -> dict[str, Any]:
        """`review`, for a caller on an event loop."""
        try:
            request = ConversionRequest.from_review(review)
        except ConversionError as error:
            return refusal_of(review, error).to_review()
        try:
            desired = request.desired_api_version
            objects = [await self._convert(body, desired) for body in request.objects]
            return request._answer(objects).to_review()
        except ConversionError as error:
            if self._is_first(message := shorten(str(error), 2000)):
                logger.error("%s", message, exc_info=error.__cause__)
            return request.fail(message).to_review()

    def convert(self, body: Mapping[str, Any], version: str) -> dict[str, Any]:
        """One object at that version, like `"v2"`. Raises ConversionError."""
        return self._run_blocking(self.aconvert(body, version))

    async def aconvert(self, body: Mapping[str, Any], version: str) -> dict[str, Any]:
        """`convert`, for a caller on an event loop."""
        if (problem := problem_of(body := dict(body))) is not None:
            raise ConversionError(f"The body {problem}.")
        group = body["apiVersion"].rpartition("/")[0]
        return await self._convert(body, version if "/" in version else f"{group}/{version}")

    async def _convert(self, body: Json, desired: str, *, keeps: bool = True) -> Json:
        if body["apiVersion"] == desired:
            return body
        group, _, source = body["apiVersion"].rpartition("/")
        to_group, _, target = desired.rpartition("/")
        try:
            if group != to_group:
                raise ConversionError(f"{desired} is in another group")
            if self._typed and self._kind != (group, body.get("kind", self._kind[1])):
                own_group, own_kind = self._kind
                raise ConversionError(f"the converters are for {own_kind} in {own_group}")
            return await ObjectConversion(self._graph or self._build_graph(), body).to(
                target, keeps=keeps
            )
        except (ConversionError, RecursionError) as error:
            why = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            text = f"{title_of(body)} can't be converted from {source} to {target}: {why}"
            raise ConversionError(f"{text.rstrip('.')}.") from error.__cause__

    def _add(self, function: Callable[..., Any], lossless: bool | None, *, is_typed: bool) -> None:
        if not isinstance(lossless, bool | None):
            raise DeclarationError(f"lossless= is True or False, not {lossless!r}.")
        if self._untyped or (self._typed and not is_typed):
            raise DeclarationError(
                f"Converter {name_of(function)!r}: an untyped one must be its kind's only one."
            )
        self._graph = None
        if not is_typed:
            self._untyped = UntypedStep(function, lossless=bool(lossless))
            return
        from trimtab.conversion.typed import TypedStep

        step = TypedStep(function, lossless=lossless is not False)
        hop = (version_of(step.source), version_of(step.target))
        own = definition_of(step.target if hop[0] == HUB else step.source)
        if self._typed and self._kind != (own.group, own.kind):
            raise DeclarationError(f"Converter {step.name!r} is not for {self._kind[1]}.")
        if hop in self._typed:
            raise DeclarationError(
                f"{self._typed[hop].name} and {step.name} both convert {hop[0]} to {hop[1]}."
            )
        for version, model in zip(hop, (step.source, step.target), strict=True):
            if (known := self._models.get(version, model)) is not model:
                raise DeclarationError(
                    f"Converter {step.name!r}: {model.__name__} and {known.__name__} are both "
                    f"{'its hub' if version == HUB else version}. Keep one."
                )
        self._models |= dict(zip(hop, (step.source, step.target), strict=True))
        self._typed[hop], self._kind = step, (own.group, own.kind)

    def _use_crd(self, crd: Json) -> None:
        """The cluster's word on the storage version counts for more than the classes'."""
        self._crd, self._graph = crd, None

    def _build_graph(self) -> VersionGraph:
        crd, untyped = self._crd, self._untyped
        schemas = (
            {it["name"]: schema_of(crd, it["name"]) for it in crd["spec"]["versions"]}
            if crd
            else {}
        )
        routes: dict[Hop, list[tuple[Hop, Step]]] = {
            ends: [(hop, self._typed[hop]) for hop in route]
            for ends, route in shortest_routes(self._typed).items()
        }
        storage = storage_version(crd) if crd else None
        served = schemas
        if self._typed:
            from trimtab.conversion.typed import schema_for

            schemas = {version: schema_for(model) for version, model in self._models.items()}
            own = (definition_of(it) for it in self._models.values() if is_resource_class(it))
            storage = storage or next((it.version for it in own if it.storage), None)

        def route(source: str, target: str) -> list[tuple[Hop, Step]] | None:
            if untyped is None:
                return routes.get((source, target))
            return [((source, target), untyped)]

        self._graph = VersionGraph(
            route=route,
            schema=lambda version: schemas.get(version, {}),
            served=lambda version: (served or schemas).get(version, {}),
            storage=storage,
            is_first=self._is_first,
        )
        return self._graph

    def _has_route(self, source: str, target: str) -> bool:
        return (self._graph or self._build_graph()).route(source, target) is not None

    def _functions(self) -> set[Callable[..., Any]]:
        return {it.function for it in (*self._typed.values(), self._untyped) if it}

    @property
    def _is_async(self) -> bool:
        return any(it.is_async for it in (*self._typed.values(), self._untyped) if it)

    def _is_first(self, warning: object) -> bool:
        if len(self._warnings) >= _MAX_WARNINGS:
            self._warnings.clear()
        is_first = warning not in self._warnings
        self._warnings.add(warning)
        return is_first

    def _run_blocking(self, work: Coroutine[Any, Any, _T]) -> _T:
        """With plain functions the work never suspends, so it needs no event loop."""
        if self._is_async:
            if asyncio._get_running_loop() is None:
                return asyncio.run(work)
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, work).result()
        try:
            work.send(None)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        work.close()
        raise TypeError("A converter that awaits something must be an `async def`.")


class StarConverter(Converter):
    """Converts through `hub`, so that each version needs only a function to it and one from it."""

    def __init__(self, hub: type[Any], *, lossless: bool = True) -> None:
        from trimtab.schema.reading import is_model

        if not is_model(hub):
            raise DeclarationError(f"A hub is a class derived from trimtab.Model, not {hub!r}.")
        super().__init__(lossless=lossless)
        self._hub = hub

    def register(self, function: _F) -> _F:
        """Add a function to or from the hub. It works as a decorator too."""
        if self._hub not in ends_of(function):
            raise DeclarationError(
                f"Converter {name_of(function)!r} must take or return {self._hub.__name__}."
            )
        self._add(function, self._lossless, is_typed=True)
        return function
