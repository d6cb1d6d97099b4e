"""Tries converters on generated objects, and finds a smallest one on which they fail."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trimtab.conversion.converters import Converter, kind_converter_of
from trimtab.conversion.kind_converter import KindConverter
from trimtab.conversion.losses import find_loss, lost_paths
from trimtab.conversion.reviews import ConversionError
from trimtab.conversion.steps import HUB
from trimtab.errors import ModelError, TrimtabError
from trimtab.handlers.registry import declarations_in
from trimtab.kube.schemas import content_of, schema_of
from trimtab.schema.definitions import definition_of
from trimtab.values.json import Json, encode


class ConverterCheckError(TrimtabError, AssertionError):
    """Converters have failed on `body`."""

    def __init__(self, why: str, body: Mapping[str, Any]) -> None:
        content = content_of(body)
        super().__init__(
            f"{why}\nA smallest such {body['apiVersion']} object: {encode(content).decode()}"
        )
        self.body = body


def check_converters(
    *converters: Callable[..., Any] | Converter,
    crd: Mapping[str, Any] | None = None,
    examples: int = 100,
) -> None:
    """Try converters on generated objects, up to `examples` for each pair of versions.

    Give it functions, a Converter, or nothing for all that `on.convert` has declared. An untyped
    converter needs its `crd=`. Raises ConverterCheckError, with a smallest object that fails.
    """
    __tracebackhide__ = True
    functions = [it for it in converters if not isinstance(it, Converter)]
    whole = [kind_converter_of(it) for it in converters if isinstance(it, Converter)]
    declared = list(declarations_in().converters.values())
    if functions:
        # Those that a decorator has declared are tried with its options.
        own = [it for it in declared if set(functions) == it.functions()]
        whole += own or [kind_converter_of(Converter(*functions))]
    if not (whole := whole or declared):
        raise TrimtabError(
            "There is no converter to check. Import the operator first, or name some."
        )
    for converter in whole:
        try_converter(converter, crd, examples)


def try_converter(
    converter: KindConverter, crd: Mapping[str, Any] | None, examples: int = 100
) -> None:
    __tracebackhide__ = True
    if crd is not None and not converter.models:
        converter.use_crd(dict(crd))
    for source, target in _pairs(converter):
        _Trial(converter, source, target).run(examples)


def _pairs(converter: KindConverter) -> Iterator[tuple[str, str]]:
    if converter.models:
        versions = [it for it in converter.models if it != HUB]
    elif converter.crd is not None:
        versions = [it["name"] for it in converter.crd["spec"]["versions"]]
    else:
        raise TrimtabError("Give crd=, so that objects can be made for an untyped converter.")
    return itertools.permutations(sorted(versions), 2)


class _Trial:
    def __init__(self, converter: KindConverter, source: str, target: str) -> None:
        self._converter, self._source, self._target = converter, source, target
        if converter.models:
            own = definition_of(converter.models[source])
            self._group, self._kind = own.group, own.kind
            self._schema = converter.graph.schema(source)
        else:
            crd = converter.crd or {}
            self._group, self._kind = crd["spec"]["group"], crd["spec"]["names"]["kind"]
            self._schema = schema_of(crd, source)

    def run(self, examples: int) -> None:
        __tracebackhide__ = True
        try:
            import hypothesis
        except ImportError:
            raise TrimtabError(
                "Trying converters needs Trimtab's extra `dev`: `pip install hypothesis`."
            ) from None
        from trimtab.testing.strategies import values_of

        fields = content_of(self._schema.get("properties", {}))
        settings = hypothesis.settings(
            max_examples=examples,
            derandomize=True,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            verbosity=hypothesis.Verbosity.quiet,
        )
        failures: list[ConverterCheckError] = []

        @settings
        @hypothesis.given(values_of(self._schema | {"type": "object", "properties": fields}))
        def holds(content: Json) -> None:
            envelope = {"apiVersion": f"{self._group}/{self._source}", "kind": self._kind}
            body = envelope | {"metadata": {"name": "example", "namespace": "default"}} | content
            hypothesis.assume(self._misfit(body) is None)
            if (why := self._converter.run_blocking(self._problem(body))) is not None:
                failures.append(ConverterCheckError(why, body))
                raise AssertionError

        try:
            with contextlib.suppress(AssertionError, hypothesis.errors.Flaky):
                holds()
        except (hypothesis.errors.Unsatisfiable, hypothesis.errors.InvalidArgument):
            raise TrimtabError(
                f"No {self._kind} at {self._source} could be made up that its model accepts. Give "
                "the fields that validators check a pattern, bounds or a default."
            ) from None
        if failures:
            raise failures[-1]

    def _misfit(self, body: Json) -> str | None:
        model = self._converter.models.get(body["apiVersion"].rpartition("/")[2])
        try:
            if model is not None:
                model.from_body(body)
        except ModelError as error:
            return str(error)
        return None

    async def _problem(self, body: Json) -> str | None:
        route = f"{self._source} -> {self._target}"
        try:
            there, back = await self._round_trip(body, keeps=True)
            if (misfit := self._misfit(there)) is not None:
                return f"{route} gives an invalid object. {misfit}."
            if (await self._round_trip(body, keeps=True))[0] != there:
                return f"{route} gives another result each time. A converter must be pure."
            if (lost := self._difference(body, back)) is not None:
                return f"{route} -> {self._source} does not bring back {lost}."
            # What is kept would hide this, until the field is edited.
            once = (await self._round_trip(body, keeps=False))[1]
            if lost := self._difference(once, (await self._round_trip(once, keeps=False))[1]):
                return f"{route} -> {self._source} changes {lost} each time, so the two disagree."
        except ConversionError as error:
            return str(error)
        return None

    async def _round_trip(self, body: Json, *, keeps: bool) -> tuple[Json, Json]:
        convert = self._converter.convert_checked
        there = await convert(body, f"{self._group}/{self._target}", keeps=keeps)
        return there, await convert(there, body["apiVersion"], keeps=keeps)

    def _difference(self, before: Json, after: Json) -> str | None:
        loss = find_loss(content_of(before), content_of(after), self._schema)
        paths = [".".join(it) for it in lost_paths(loss)]
        return ", ".join(paths) if paths else None
