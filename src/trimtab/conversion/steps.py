"""A user's conversion function, checked when it is declared, and what it is run on."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, Protocol

from trimtab.conversion.reviews import ConversionError
from trimtab.errors import DeclarationError
from trimtab.kube.schemas import content_of
from trimtab.schema.definitions import declared, definition_of, is_resource_class
from trimtab.values.json import Json, clone, to_json

# What a star's centre is called, in routes and in the annotation. No version can be named so.
HUB: Final = "(hub)"


@dataclass(slots=True)
class Draft:
    """An object on its way. Its parts may be shared, so they are replaced, never edited."""

    group: str
    kind: str
    metadata: Json
    # All fields but `apiVersion`, `kind` and `metadata`.
    content: Json
    # Server-side apply has cut fields out of it.
    is_partial: bool = False
    # Its schema in the CRD, for as long as the object is as the server sent it.
    schema: Json | None = None

    def with_content(self, content: Json) -> "Draft":
        return Draft(self.group, self.kind, self.metadata, content, self.is_partial)

    def body(self, version: str) -> Json:
        envelope = {"apiVersion": f"{self.group}/{version}", "kind": self.kind}
        return {**envelope, "metadata": self.metadata, **self.content}


class Step(Protocol):
    name: str
    is_lossless: bool
    is_async: bool

    async def run(self, draft: Draft, source: str, target: str) -> Draft: ...


class UntypedStep:
    """A function of a body and a version, which converts between any two versions."""

    def __init__(self, function: Callable[..., Any], *, lossless: bool) -> None:
        self.name, self.is_lossless = name_of(function), lossless
        self.is_async = is_async(function)
        self.function = function
        if not takes(function, 2):
            raise DeclarationError(
                f"Converter {self.name!r} must take two arguments, as in "
                "`def convert(body, desired_version) -> dict`."
            )

    async def run(self, draft: Draft, source: str, target: str) -> Draft:
        result = self.function(clone(draft.body(source)), target)
        result = await result if inspect.isawaitable(result) else result
        body = to_json(result, "its result")
        if not isinstance(body, dict):
            raise ConversionError(f"{self.name} returned {type(result).__name__}, not the object")
        content = content_of(body)
        if "status" in draft.content:
            content.setdefault("status", draft.content["status"])
        converted = draft.with_content(content)
        converted.metadata = relabelled(draft.metadata, body.get("metadata") or {})
        return converted


def relabelled(metadata: Json, given: Json) -> Json:
    """Only labels and annotations may change. An edited copy replaces them; anything else adds."""
    is_copy = "name" in given and given["name"] == metadata.get("name")
    for key in ("labels", "annotations"):
        before, own = metadata.get(key) or {}, given.get(key) or {}
        if (after := own if is_copy else before | own) != before:
            metadata = metadata | {key: after}
    return metadata


def ends_of(function: Callable[..., Any]) -> tuple[type[Any], type[Any]]:
    """The classes that a typed converter takes and returns."""
    from trimtab.schema.reading import is_model

    name = name_of(function)
    example = "as in `def up(old: DatabaseV1) -> DatabaseV2`"
    if not takes(function, 1):
        raise DeclarationError(f"Converter {name!r} must take one argument, {example}.")
    try:
        try:
            hints = typing.get_type_hints(function)
        except NameError:  # A postponed annotation can't see a function's local classes.
            hints = typing.get_type_hints(function, localns=_classes_near(function))
    except (NameError, TypeError) as error:
        raise DeclarationError(f"Converter {name!r}: {error}. Declare its classes first.") from None
    ends = hints.get(next(iter(inspect.signature(function).parameters))), hints.get("return")
    if not all(map(is_model, ends)):
        raise DeclarationError(f"Converter {name!r} must name its two classes, {example}.")
    known = [definition_of(it) for it in ends if is_resource_class(it)]
    if not known:
        raise DeclarationError(f"Converter {name!r} must take or return a trimtab.CustomResource.")
    if len({(it.group, it.kind) for it in known}) > 1:
        raise DeclarationError(
            f"Converter {name!r} converts a {known[0].kind} to a {known[1].kind}. Give both "
            "classes the same group= and kind=."
        )
    if version_of(ends[0]) == version_of(ends[1]):
        raise DeclarationError(f"Converter {name!r} takes and returns {known[0].version}.")
    return typing.cast(tuple[type[Any], type[Any]], ends)


def _classes_near(function: Callable[..., Any]) -> dict[str, Any]:
    classes = {it.__name__: it for it in declared.values()}
    frame = inspect.currentframe()
    scope = getattr(function, "__qualname__", "").rpartition(".<locals>.")[0]
    while frame is not None and frame.f_code.co_qualname != scope:
        frame = frame.f_back
    return classes | (dict(frame.f_locals) if frame else {})


def version_of(model: Any) -> str:
    return definition_of(model).version if is_resource_class(model) else HUB


def takes(function: Any, count: int) -> bool:
    if not callable(function):
        raise DeclarationError(f"A converter is a function, not {function!r}.")
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True


def name_of(function: Any) -> str:
    return getattr(function, "__name__", None) or repr(function)


def is_async(function: Any) -> bool:
    layers = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, layers))
