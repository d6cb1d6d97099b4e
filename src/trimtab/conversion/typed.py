"""Runs a typed converter: on whole objects, on partial ones, and on those that don't fit."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from trimtab.conversion.reviews import ConversionError
from trimtab.conversion.standins import ROUNDS, Filler, agreed
from trimtab.conversion.steps import ENVELOPE, Draft, ends_of, is_async, name_of, relabelled
from trimtab.core.errors import DeclarationError
from trimtab.core.schemas import OPEN, field_schema, prune
from trimtab.core.values import MISSING, Json, canonical
from trimtab.schema.crds import resource_schema
from trimtab.schema.definitions import is_resource_class
from trimtab.schema.dumping import dump_converted
from trimtab.schema.generator import json_schema
from trimtab.schema.models import tolerating
from trimtab.schema.reading import describe, salvage
from trimtab.schema.structural import structural


@functools.cache
def schema_for(model: type[BaseModel]) -> Json:
    try:
        return (
            resource_schema(model) if is_resource_class(model) else structural(json_schema(model))
        )
    except DeclarationError:  # A hub is never served, so no CRD need be able to express it.
        return OPEN


class TypedStep:
    def __init__(self, function: Callable[..., Any], *, lossless: bool) -> None:
        self.source: Any
        self.target: Any
        self.source, self.target = ends_of(function)
        self.name, self.is_lossless = name_of(function), lossless
        self.is_async = is_async(function)
        self.function = function
        self._names, self._skipped = _wire_names(self.source), _skipped(self.target)

    async def run(self, draft: Draft, source: str, target: str) -> Draft:
        metadata = draft.metadata
        # The server's field manager takes these off an object before it cuts it up.
        may_be_cut = "managedFields" not in metadata and "creationTimestamp" in metadata
        obj, fits = self._read(draft, draft.content)
        if not fits or may_be_cut or draft.is_partial:
            filler = Filler(0)
            filler.fill(self.source, draft.content, ENVELOPE | {"status"} - draft.content.keys())
            if filler.lacks_required or (filler.has_gaps and (may_be_cut or draft.is_partial)):
                return await self._run_with_gaps(draft, filler)
        result = await self._call(obj, fits, draft, draft.content)
        return self._draft(draft, result, self._content(result, draft.is_partial))

    async def _run_with_gaps(self, draft: Draft, gaps: Filler) -> Draft:
        is_partial = draft.is_partial or gaps.lacks_required or gaps.lacks_defaults
        results: dict[int, Json] = {}
        content: Any
        first, failure, skip = None, None, ENVELOPE | {"status"} - draft.content.keys()
        for number in range(ROUNDS):
            if number % 2 in results:
                continue
            content = Filler(number).fill(self.source, draft.content, skip)
            try:
                result = await self._call(self._read(draft, content)[0], False, draft, content)
            except Exception as error:
                # With only defaults in it, it is as good as a whole object.
                if not number and not gaps.lacks_required:
                    raise
                failure = failure or error
            else:
                first, results[number % 2] = first or result, self._content(result, is_partial)
        if len(results) == 2:
            content = agreed(
                results[0], results[1], None if is_partial else schema_for(self.target)
            )
        elif not gaps.lacks_required:
            content = results[0]
        elif "managedFields" in draft.metadata and failure is not None:
            raise failure  # It is a stored object, which must not be passed off as an empty one.
        else:
            content = MISSING
        content = {} if content is MISSING else content
        if is_partial:
            absent = self._names - draft.content.keys()
            emptied = draft.content.keys() & {"spec"} & _wire_names(self.target)
            content = {key: {} for key in emptied} | content
            content = {key: value for key, value in content.items() if key not in absent}
        converted = self._draft(draft, first, content, may_relabel=not gaps.lacks_required)
        converted.is_partial = is_partial
        return converted

    def _read(self, draft: Draft, content: Json) -> tuple[BaseModel, bool]:
        """The object, and whether it fits its model."""
        model, names, body = self.source, self._names, dict(content)
        if "metadata" in names:
            body["metadata"] = metadata = dict(draft.metadata)
            metadata.pop("managedFields", None)
        if "status" not in names:
            body.pop("status", None)
        try:
            # Sorted as the server has it, since a converter may make a list of a mapping.
            return model.__pydantic_validator__.validate_json(canonical(body)), True
        except Exception:
            return salvage(model, body), False

    async def _call(self, obj: BaseModel, fits: bool, draft: Draft, content: Json) -> BaseModel:
        try:
            result = self.function(obj)
            if type(result) is self.target:
                return result  # type: ignore[no-any-return]
            result = await result if inspect.isawaitable(result) else result
        except ValidationError:
            # A value that the other version refuses must not stall every watch.
            try:
                with tolerating(wrong_types=not fits):
                    result = self.function(self._read(draft, content)[0])
                    result = await result if inspect.isawaitable(result) else result
            except ValidationError as error:
                why = describe(error, None)
                raise ConversionError(
                    f"{self.name} made an invalid {error.title}: {why}"
                ) from error
        if not isinstance(result, self.target):
            wanted, got = self.target.__name__, type(result).__name__
            raise ConversionError(f"{self.name} must return a {wanted}, not a {got}")
        return result  # type: ignore[no-any-return]

    def _content(self, result: BaseModel, is_partial: bool) -> Json:
        return dump_converted(result, self._skipped, defaults=not is_partial)

    def _draft(
        self, draft: Draft, result: BaseModel | None, content: Json, *, may_relabel: bool = True
    ) -> Draft:
        given = () if result is None else result.__pydantic_fields_set__
        if "status" not in given and (status := draft.content.get("status")) is not None:
            known = field_schema(schema_for(self.target), "status")
            if known is None and not is_resource_class(self.target):
                content["status"] = status
            elif known is not None:
                content["status"] = prune(status, known, mistyped=True)
        converted = draft.with_content(content)
        if "metadata" in given and may_relabel:
            own = getattr(getattr(result, "metadata", None), "__dict__", {})
            converted.metadata = relabelled(draft.metadata, own)
        return converted


def _wire_names(model: type[BaseModel]) -> frozenset[str]:
    model.model_rebuild(raise_errors=False)
    fields = model.__pydantic_fields__
    return frozenset(field.serialization_alias or name for name, field in fields.items())


def _skipped(model: type[BaseModel]) -> set[str]:
    return {"api_version", "kind", "metadata"} if is_resource_class(model) else {"metadata"}
