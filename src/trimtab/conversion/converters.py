"""`Converter` and `StarConverter`: the public facades over a `KindConverter`."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from trimtab.conversion.kind_converter import KindConverter
from trimtab.conversion.steps import ends_of, name_of, takes
from trimtab.errors import DeclarationError

_F = TypeVar("_F", bound=Callable[..., Any])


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
        self._converter = KindConverter(None if crd is None else dict(crd))
        for function in functions:
            is_typed = takes(function, 1) and not takes(function, 2)
            self._converter.add(function, lossless, is_typed=is_typed)

    def review(self, review: Mapping[str, Any]) -> dict[str, Any]:
        """Answer a ConversionReview. Whatever goes wrong is a failure in the answer."""
        return self._converter.run_blocking(self.areview(review))

    async def areview(self, review: Mapping[str, Any]) -> dict[str, Any]:
        """`review`, for a caller on an event loop."""
        return await self._converter.review(review)

    def convert(self, body: Mapping[str, Any], version: str) -> dict[str, Any]:
        """One object at that version, like `"v2"`. Raises ConversionError."""
        return self._converter.run_blocking(self.aconvert(body, version))

    async def aconvert(self, body: Mapping[str, Any], version: str) -> dict[str, Any]:
        """`convert`, for a caller on an event loop."""
        return await self._converter.convert(body, version)


class StarConverter(Converter):
    """Converts through `hub`, so that each version needs only a function to it and one from it."""

    def __init__(self, hub: type[Any], *, lossless: bool = True) -> None:
        from trimtab.schema.reading import is_model

        if not is_model(hub):
            raise DeclarationError(f"A hub is a class derived from trimtab.Model, not {hub!r}.")
        super().__init__()
        self._hub, self._lossless = hub, lossless

    def register(self, function: _F) -> _F:
        """Add a function to or from the hub. It works as a decorator too."""
        if self._hub not in ends_of(function):
            raise DeclarationError(
                f"Converter {name_of(function)!r} must take or return {self._hub.__name__}."
            )
        self._converter.add(function, self._lossless, is_typed=True)
        return function


def kind_converter_of(converter: Converter) -> KindConverter:
    return converter._converter  # noqa: SLF001
