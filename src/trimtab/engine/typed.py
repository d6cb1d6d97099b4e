"""Gives handlers their typed `obj`, and finds the objects that a model rejects."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from trimtab.core.errors import ModelError, PermanentError, TrimtabError
from trimtab.core.values import Json
from trimtab.engine.tracked import Tracked
from trimtab.schema.definitions import ResourceClass

if TYPE_CHECKING:
    from trimtab.engine.arguments import Call


def build_obj(call: "Call") -> Any:
    """An object on its way out is given as far as it fits, so that it can be cleaned up after."""
    model, body = call.handler.model, call.body()
    if model is None:
        return None
    try:
        return _read(call.tracked, model, body)
    except ModelError as error:
        if not (call.tracked.deleting or call.tracked.gone):
            raise PermanentError(str(error)) from None
    from trimtab.schema.reading import salvage

    call.is_salvaged = True
    return salvage(model, body)


def _read(tracked: Tracked, model: ResourceClass, body: Mapping[str, Any]) -> Any:
    """A misfit in `status` is no reason to wait, since only a handler would correct it."""
    try:
        return model.from_body(body)
    except ModelError as error:
        if "status" not in body:
            raise
        try:
            model.from_body({key: value for key, value in body.items() if key != "status"})
        except ModelError:
            raise error from None
        if tracked.kind.is_first(str(error)):
            tracked.logger.warning("%s. Handlers get that part as plain JSON.", error)
    from trimtab.schema.reading import salvage

    return salvage(model, dict(body))


def comes_of_bad_data(error: BaseException) -> bool:
    """Whether a missing or mistyped field could cause it, so that no retry would help."""
    kinds = AttributeError | LookupError | TypeError | ValueError
    return isinstance(error, kinds) and not isinstance(error, TrimtabError)


def rejections(
    tracked: Tracked, body: Json, models: Iterable[ResourceClass]
) -> dict[ResourceClass, str]:
    """Why each model that rejects the object does. News is logged and posted."""
    found = {}
    for model in models:
        try:
            _read(tracked, model, body)
        except ModelError as error:
            found[model] = str(error)
    text = next(iter(found.values()), None)
    if text is not None and text != tracked.rejection:
        tracked.logger.error("%s. Its handlers wait until it is corrected.", text.rstrip("."))
        tracked.post_warning("Invalid", text)
    tracked.rejection = text
    return found
