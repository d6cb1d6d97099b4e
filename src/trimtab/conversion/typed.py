"""Runs a typed converter: on whole objects, on partial ones, and on those that don't fit."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from trimtab.conversion.reviews import ConversionError
from trimtab.conversion.standins import ROUNDS, Filler, agreed
from trimtab.conversion.steps import Draft, ends_of, is_async, name_of, relabelled
from trimtab.errors import DeclarationError
from trimtab.kube.apply.managed_fields import absent_fields
from trimtab.kube.schemas import ENVELOPE, OPEN, field_schema, lacks_defaults, prune
from trimtab.schema.crds import resource_schema
from trimtab.schema.definitions import is_resource_class
from trimtab.schema.dumping import dump_converted
from trimtab.schema.generator import json_schema
from trimtab.schema.models import tolerating
from trimtab.schema.reading import describe, salvage
from trimtab.schema.structural import structural
from trimtab.values.json import MISSING, Json, canonical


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
        obj, fits = self._read(draft, draft.content)
        may_be_cut = draft.schema is not None and _has_been_applied(draft.metadata)
        if not fits or may_be_cut or draft.is_partial:
            gaps = Filler(0)
            gaps.fill(self.source, draft.content, _unfilled(draft))
            is_cut = draft.is_partial or (may_be_cut and gaps.keys and _is_cut(draft, source, gaps))
            if gaps.lacks_required or gaps.has_nulls or (gaps.keys and is_cut):
                return await self._run_with_gaps(draft, gaps, is_cut=bool(is_cut))
        result = await self._call(obj, fits, draft, draft.content)
        return self._draft(draft, result, self._content(result, draft.is_partial))

    async def _run_with_gaps(self, draft: Draft, gaps: Filler, *, is_cut: bool) -> Draft:
        results: dict[int, Json] = {}
        content: Any
        first, failure = None, None
        for number in range(ROUNDS):
            if number % 2 in results:
                continue
            content = Filler(number).fill(self.source, draft.content, _unfilled(draft))
            try:
                result = await self._call(self._read(draft, content)[0], False, draft, content)
            except Exception as error:
                # The first round fills in only defaults, so it fails as a whole object would.
                if not number and not gaps.lacks_required:
                    raise
                failure = failure or error
            else:
                first, results[number % 2] = first or result, self._content(result, True)
        may_be_stored = "managedFields" in draft.metadata and draft.content.get("spec")
        if len(results) == 2:
            content = agreed(results[0], results[1])
        elif not gaps.lacks_required:
            content = results[0]
        elif may_be_stored and not is_cut and failure is not None:
            raise failure  # A stored object must not be passed off as an empty one.
        else:
            content = MISSING
        absent = self._names - draft.content.keys()
        emptied = draft.content.keys() & {"spec"} & _wire_names(self.target)
        content = {key: {} for key in emptied} | ({} if content is MISSING else content)
        content = {key: value for key, value in content.items() if key not in absent}
        converted = self._draft(draft, first, content, may_relabel=not gaps.lacks_required)
        converted.is_partial = True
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


def _unfilled(draft: Draft) -> frozenset[str]:
    return ENVELOPE if draft.content.get("status") is not None else ENVELOPE | {"status"}


def _has_been_applied(metadata: Json) -> bool:
    """Only server-side apply cuts objects up, and only those that it has applied before."""
    if "managedFields" not in metadata:
        return "creationTimestamp" in metadata
    return any(it.get("operation") == "Apply" for it in metadata["managedFields"] or ())


def _is_cut(draft: Draft, version: str, gaps: Filler) -> bool:
    """A whole object has the defaults of its CRD, and the fields that were applied to it."""
    # A status that a converter has carried over has not been given its defaults.
    if lacks_defaults(draft.content, draft.schema or {}, but="status"):
        return True
    return any(
        not gaps.keys.isdisjoint(absent_fields(entry.get("fieldsV1") or {}, draft.body(version)))
        for entry in draft.metadata.get("managedFields") or ()
        if (entry.get("operation"), entry.get("apiVersion"))
        == ("Apply", f"{draft.group}/{version}")
    )


def _wire_names(model: type[BaseModel]) -> frozenset[str]:
    model.model_rebuild(raise_errors=False)
    fields = model.__pydantic_fields__
    return frozenset(field.serialization_alias or name for name, field in fields.items())


def _skipped(model: type[BaseModel]) -> set[str]:
    return {"api_version", "kind", "metadata"} if is_resource_class(model) else {"metadata"}
