"""Turns models into what goes on the wire: the same bytes in every process, and no idle nulls."""

import functools
from dataclasses import dataclass
from typing import Any, Final

from pydantic import BaseModel, SecretBytes, SecretStr

from trimtab.core.values import Json, canonical

_SCALARS: Final = frozenset({str, int, bool, float, type(None)})


@dataclass(frozen=True, slots=True)
class _Style:
    # In a merge patch, a None that was given removes its key.
    is_patch: bool
    has_defaults: bool = True


_WHOLE: Final = _Style(is_patch=False)


def dump(model: BaseModel) -> Json:
    return _dump(model, _WHOLE)


def dump_patch(model: BaseModel, *, defaults: bool = True) -> Json:
    """For a handler's result. Secret strings stay masked."""
    return _dump(model, _Style(is_patch=True, has_defaults=defaults))


def _dump(model: BaseModel, style: _Style) -> Json:
    # No warnings: they quote values, and an object that the model rejected is written as it is.
    data: Json = _tidy(model, model.model_dump(mode="json", by_alias=True, warnings=False), style)
    return data


@functools.cache
def _fields(model: type[BaseModel]) -> list[tuple[str, str, bool]]:
    """Each one's name, its name on the wire, and whether its default is None."""
    return [
        (name, field.serialization_alias or name, field.default is None)
        for name, field in model.__pydantic_fields__.items()
    ]


def _tidy(value: Any, data: Any, style: _Style) -> Any:
    """`data` is pydantic's dump of `value`. A custom serializer may have given it any shape."""
    if isinstance(data, dict):
        if isinstance(value, BaseModel):
            _tidy_fields(value, data, style)
        elif isinstance(value, dict) and len(value) == len(data):
            for key, child in zip(list(data), value.values(), strict=True):
                if type(child) not in _SCALARS:
                    data[key] = _tidy(child, data[key], style)
    elif isinstance(data, list):
        if isinstance(value, set | frozenset):
            data.sort(key=canonical)
        elif isinstance(value, list | tuple) and len(value) == len(data):
            style = style if style.has_defaults else _Style(is_patch=True)
            for index, item in enumerate(value):
                if type(item) not in _SCALARS:
                    data[index] = _tidy(item, data[index], style)
    elif isinstance(value, SecretStr | SecretBytes) and not style.is_patch:
        secret = value.get_secret_value()
        return secret if isinstance(secret, str) else secret.decode()
    return data


def _tidy_fields(model: BaseModel, data: Json, style: _Style) -> None:
    values, given = model.__dict__, model.__pydantic_fields_set__
    for name, key, is_optional in _fields(type(model)):
        if key not in data:
            continue
        value = values.get(name)
        if value is None and is_optional:
            if not (style.is_patch and name in given):
                del data[key]
        elif not (style.has_defaults or name in given) and _is_default(model, name):
            del data[key]
        elif type(value) not in _SCALARS:
            data[key] = _tidy(value, data[key], style)


def _is_default(model: BaseModel, name: str) -> bool:
    field, values = type(model).__pydantic_fields__[name], model.__dict__
    return bool(values[name] == field.get_default(call_default_factory=True, validated_data=values))
