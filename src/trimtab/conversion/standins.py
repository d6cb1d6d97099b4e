"""Fills the gaps in a partial object, so that a converter written for whole ones can run.

It is run twice, with different stand-ins, and what both results agree on does not depend on them.
"""

import datetime
import decimal
import enum
import ipaddress
import typing
import uuid
from collections.abc import Mapping, Sequence, Set
from typing import Any, Final

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from trimtab.schema.reading import alternatives, is_model, key_in, likeliest
from trimtab.values.json import MISSING, Json, same

# Converters parse texts, so several shapes are tried. Even and odd rounds differ in every gap.
_TEXT_PAIRS: Final = (
    ("1", "97"),
    ("1Gi", "97Gi"),
    ("a:1", "b:97"),
    ("a/a.1.1:1", "b/b.97.2:97"),
    ("1.1.1", "97.2.2"),
)
_TEXTS: Final = tuple(text for pair in _TEXT_PAIRS for text in pair)
ROUNDS: Final = len(_TEXTS)
_SCALARS: Final[tuple[tuple[Any, tuple[Any, Any]], ...]] = (
    (bool, (False, True)),
    (datetime.datetime, ("2001-01-01T01:01:01Z", "2097-02-02T02:02:02Z")),
    (datetime.date, ("2001-01-01", "2097-02-02")),
    (datetime.time, ("01:01:01", "02:02:02")),
    (datetime.timedelta, ("PT1S", "P97D")),
    (uuid.UUID, (str(uuid.UUID(int=1)), str(uuid.UUID(int=97)))),
    (ipaddress.IPv4Address, ("192.0.2.1", "198.51.100.97")),
)


class Filler:
    """One round of stand-ins."""

    def __init__(self, number: int) -> None:
        self._number = number
        # Of several choices, `choices[-side]` is the first in even rounds and the last in odd ones.
        self._side = number % 2
        self._inside: list[type[BaseModel]] = []
        self.lacks_required = False
        # The server leaves a null where it has cut out a mapping's or a list's last entry.
        self.has_nulls = False
        # The names of the fields that the object lacks.
        self.keys: set[str] = set()

    def fill(self, model: type[BaseModel], value: Json, skip: Set[str] = frozenset()) -> Json:
        model.model_rebuild()
        filled = dict(value)
        for name, field in model.__pydantic_fields__.items():
            key = key_in(value, name, field)
            if key in skip or (key not in value and field.default is None):
                continue
            if value.get(key, MISSING) is None and not _takes_none(field.annotation):
                self.has_nulls = True
                del filled[key]
            if key in filled:
                filled[key] = self._within(field.annotation, value[key])
                continue
            self.keys.add(key)
            if (stand_in := self._for_field(field)) is not MISSING:
                filled[key] = stand_in
        return filled

    def _within(self, annotation: Any, value: Any) -> Any:
        if not isinstance(value, dict | list):
            return value
        options = alternatives(annotation)
        if isinstance(value, dict) and (models := [it for it in options if is_model(it)]):
            return self.fill(likeliest(models, value), value)
        for arguments in filter(None, map(typing.get_args, options)):
            if isinstance(value, dict):
                return {key: self._within(arguments[-1], it) for key, it in value.items()}
            return [self._within(arguments[0], item) for item in value]
        return value

    def _for_field(self, field: FieldInfo) -> Any:
        if field.is_required():
            self.lacks_required = True
            return self._make(field.annotation, field.metadata, field.examples or ())
        if not self._side:
            return MISSING
        # The even round has the default, so this must be something else.
        before, default = self.lacks_required, getattr(field.default, "value", field.default)
        value = self._make(field.annotation, field.metadata)
        if value == default:
            value = Filler(self._number - 1)._make(field.annotation, field.metadata)
        self.lacks_required = before
        return value

    def _make(self, annotation: Any, bounds: Sequence[Any] = (), given: Sequence[Any] = ()) -> Any:
        options = [it for it in alternatives(annotation) if it is not type(None)]
        if not options:
            return None
        side = self._side
        kind: Any = str if str in options else options[-side]
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is typing.Literal:
            given = [getattr(it, "value", it) for it in arguments]
            return given[-side]
        if is_model(kind):
            if kind in self._inside:
                return {}
            self._inside.append(kind)
            made = self.fill(kind, {})
            self._inside.pop()
            return made
        if len(given) > 1 and self._number < 2:
            return given[-side]
        kind = origin or kind
        return self._of_class(kind if isinstance(kind, type) else str, arguments, bounds)

    def _of_class(self, kind: type, arguments: tuple[Any, ...], bounds: Sequence[Any]) -> Any:
        side, count = self._side, self._side + (self._number > 1)
        if issubclass(kind, enum.Enum):
            return list(kind)[-side].value
        for known, values in _SCALARS:
            if issubclass(kind, known):
                return values[side]
        if issubclass(kind, int | float | decimal.Decimal):
            return _number(bounds, side)
        if issubclass(kind, Mapping):
            item = self._make(arguments[-1] if arguments else str)
            return {f"{_TEXTS[self._number]}{n}": item for n in range(count)}
        if issubclass(kind, tuple) and arguments and ... not in arguments:
            return [self._make(it) for it in arguments]
        if issubclass(kind, list | tuple | Set) or kind is Sequence:
            return [self._make(arguments[0] if arguments else str)] * count
        return _TEXTS[self._number]


def _takes_none(annotation: Any) -> bool:
    return any(it in (type(None), Any, object) for it in alternatives(annotation))


def _number(bounds: Sequence[Any], side: int) -> Any:
    """The two sides' numbers are far apart, so that few comparisons treat them alike."""
    found = {
        name: getattr(it, name)
        for it in bounds
        for name in ("ge", "gt", "le", "lt")
        if isinstance(getattr(it, name, None), int | float)
    }
    low = found.get("ge", found["gt"] + 1 if "gt" in found else None)
    high = found.get("le", found["lt"] - 1 if "lt" in found else None)
    if low is None:
        low = 1 if high is None or high > 1 else high - 1
    if not side:
        return low
    return low + 4999 if high is None else min(low + 4999, high)


def agreed(a: Any, b: Any) -> Any:
    """What both have, or MISSING."""
    if same(a, b):
        return a
    if isinstance(a, dict) and isinstance(b, dict):
        both = {key: agreed(value, b[key]) for key, value in a.items() if key in b}
        return {key: value for key, value in both.items() if value is not MISSING} or MISSING
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        items = list(map(agreed, a, b))
        return MISSING if MISSING in items else items
    return MISSING
