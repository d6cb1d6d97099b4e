"""Reads an object as a handler's model, and finds the models that reject it."""

from collections.abc import Iterable, Mapping
from typing import Any

from trimtab.errors import ModelError, TrimtabError
from trimtab.handlers.calling.objects import AnyObject
from trimtab.schema.definitions import ResourceClass
from trimtab.values.json import Json, clone


def read_as(model: ResourceClass, obj: AnyObject, body: Mapping[str, Any]) -> Any:
    """The object as that model. Raises ModelError if it does not fit.

    A `status` that does not fit is let through, since only a handler can mend it.
    """
    try:
        return model.from_body(body)
    except ModelError as error:
        if "status" not in body:
            raise
        try:
            model.from_body({key: value for key, value in body.items() if key != "status"})
        except ModelError:
            raise error from None
        if obj.kind.is_first(str(error)):
            obj.logger.warning("%s. Handlers get that part as plain JSON.", error)
    return salvaged(model, body)


def salvaged(model: type[Any], body: Mapping[str, Any]) -> Any:
    """The object as far as it fits the model. The other parts are copies of the plain JSON."""
    from trimtab.schema.reading import salvage

    return salvage(model, clone(dict(body)))


def comes_of_bad_data(error: BaseException) -> bool:
    """Whether a missing or mistyped field could cause it, so that no retry would help."""
    kinds = AttributeError | LookupError | TypeError | ValueError
    return isinstance(error, kinds) and not isinstance(error, TrimtabError)


class CheckedModels:
    """Reads one version of an object as each of a kind's models."""

    __slots__ = ("_body", "_unused", "rejections")

    def __init__(self, models: Iterable[ResourceClass], obj: AnyObject, body: Json) -> None:
        self._body = body
        self._unused: dict[ResourceClass, Any] = {}
        # For each model that rejects the object, the reason.
        self.rejections: dict[ResourceClass, str] = {}
        for model in models:
            try:
                typed = read_as(model, obj, body)
            except ModelError as error:
                self.rejections[model] = str(error)
            else:
                self._unused[model] = typed

    def take(self, model: ResourceClass) -> Any:
        """What was read, or None. Only one call gets it, since a handler may edit it."""
        return self._unused.pop(model, None)

    def of(self, body: Json) -> "CheckedModels | None":
        """This reading if it was made from that very body, and otherwise None."""
        return self if body is self._body else None
