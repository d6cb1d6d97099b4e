"""The decorators `on.convert`, `on.validate` and `on.mutate`."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from trimtab.conversion.kind_converter import KindConverter
from trimtab.conversion.steps import ends_of, name_of
from trimtab.errors import DeclarationError
from trimtab.handlers.declaring.checks import Part, select
from trimtab.handlers.declaring.decorators import Decorator, decorator_for
from trimtab.handlers.declaring.options import AdmissionOptions
from trimtab.handlers.registry import Role, declarations_in
from trimtab.schema.definitions import crd_name_of, definition_of, is_resource_class

_F = TypeVar("_F", bound=Callable[..., Any])


def validate(*resource: Part, **options: Unpack[AdmissionOptions]) -> Decorator:
    """Run before the API server accepts a write. Any exception denies it.

        @trimtab.on.validate("widgets", operations=["CREATE", "UPDATE"])
        def check(spec):
            if spec["size"] > 100:
                raise trimtab.AdmissionError("size is at most 100", code=422)

    `operations=`, `subresource=` and the filters choose the requests. `side_effects=True` says that
    it has some and heeds `dryrun`, and `persistent=` whether the webhook stays after a clean exit.
    While the operator is away those requests are refused, unless `ignore_failures=True`.
    """
    return decorator_for(Role.VALIDATE, resource, options)


def mutate(*resource: Part, **options: Unpack[AdmissionOptions]) -> Decorator:
    """Run before the API server validates a write. Edit the object through `patch` or `obj`.

        @trimtab.on.mutate("widgets", operations=["CREATE"])
        def fill_in(spec, patch):
            patch.spec["size"] = spec.get("size", 1)

    The options are `on.validate`'s, and here too any exception denies the request.
    """
    return decorator_for(Role.MUTATE, resource, options)


@overload
def convert(*resource: str, lossless: bool | None = None) -> Decorator: ...
@overload
def convert(function: _F, /) -> _F: ...
def convert(*resource: Any, lossless: bool | None = None) -> Any:
    """Convert between versions: those that the function's annotations name, or any of a CRD's.

        @trimtab.on.convert
        def up(old: WidgetV1) -> WidgetV2:
            return WidgetV2(spec=SpecV2(replicas=old.spec.size))

    Given a CRD's group and plural, it takes one `f(body, desired_version) -> dict` instead.
    `lossless=` keeps in an annotation what the other version can't hold, which is the default only
    for typed functions. Raises DeclarationError if two functions convert the same versions.
    """

    def decorate(function: _F, /) -> _F:
        converters = declarations_in().converters
        if resource:
            key: str | tuple[str, str] = _crd_name(function, resource)
        else:
            own = next(definition_of(it) for it in ends_of(function) if is_resource_class(it))
            key = (own.group, own.kind)
        converter = converters.get(key) or KindConverter()
        converter.add(function, lossless, is_typed=not resource)
        converters[key] = converter
        return function

    if len(resource) == 1 and callable(function := resource[0]) and not isinstance(function, type):
        resource = ()
        return decorate(function)
    return decorate


def _crd_name(function: Any, resource: tuple[Any, ...]) -> str:
    try:
        selector, model = select(resource, {})
        if model is not None:
            return crd_name_of(model)
        if not (selector.group and selector.name) or selector.version:
            raise DeclarationError("name the group and the plural, as in ('example.com', 'dbs')")
    except DeclarationError as error:
        raise DeclarationError(f"Converter {name_of(function)!r}: {error}.") from None
    return f"{selector.name}.{selector.group}"
