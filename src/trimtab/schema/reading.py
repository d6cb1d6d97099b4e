"""Makes models from objects: strictly, or as far as a rejected object allows."""

import functools
import types
import typing
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Annotated, Any, Final, TypeVar

from pydantic import AliasChoices, BaseModel, RootModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from trimtab.errors import ModelError
from trimtab.values.json import MISSING, encode, to_json
from trimtab.values.text import shorten

_M = TypeVar("_M", bound=BaseModel)

_MOST_PROBLEMS: Final = 5


def read(model: type[_M], body: Mapping[str, Any]) -> _M:
    # As JSON, so that strict models take times as strings, and nothing is shared with `body`.
    data = encode(body if type(body) is dict else to_json(body, "body"))
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        why = describe(error, body)
    except Exception as error:  # pydantic passes on what is no ValueError.
        why = f"a validator raised {type(error).__name__}: {error}"
    raise ModelError(f"It does not fit the model {model.__name__}: {why}")


def describe(error: ValidationError, body: Any) -> str:
    """The error's problems in one line, with the fields' paths and none of their values."""
    problems = list(dict.fromkeys(_problems(error, body)))
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS} more"]
    return "; ".join(problems)


def _problems(error: ValidationError, body: Any) -> Iterator[str]:
    for problem in error.errors(include_url=False, include_context=False, include_input=False):
        keys, node = [], body
        for number, step in enumerate(problem["loc"], start=1):
            # pydantic puts the names of a union's members among the keys.
            is_index = isinstance(node, list) and isinstance(step, int) and step < len(node)
            if is_index or (isinstance(node, Mapping) and step in node):
                keys.append(str(step))
                node = node[step]
            elif body is None or (number == len(problem["loc"]) and problem["type"] == "missing"):
                keys.append(str(step))
        text = shorten(problem["msg"].removeprefix("Value error, "), 300)
        yield f"{'.'.join(keys)}: {text}" if keys else text


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, or the one type, without `Annotated` and aliases."""
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        return alternatives(typing.get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [it for member in typing.get_args(annotation) for it in alternatives(member)]
    if type(annotation).__name__ == "TypeAliasType":
        return alternatives(annotation.__value__)
    return [annotation]


def salvage(model: type[_M], body: Mapping[str, Any]) -> _M:
    """A model in which the parts that fit are parsed, and the others stand as they are.

    In place of JSON, `body` may hold what a constructor was given.
    """
    try:
        return model.model_validate_json(encode(body))
    except Exception:
        model.model_rebuild()
    values, rest = {}, dict(body)
    for name, field in model.__pydantic_fields__.items():
        value = rest.pop(key_in(rest, name, field), rest.pop(name, MISSING))
        if value is not MISSING:
            values[name] = _salvage_value(field.annotation, value)
    made = model.model_construct(**values)
    if made.__pydantic_extra__ is not None:
        made.__pydantic_extra__.update(rest)
    return made


def key_in(value: Mapping[str, Any], name: str, field: FieldInfo) -> str:
    """The alias that a field has in `value`, or else the one that it is written under."""
    if isinstance(field.validation_alias, AliasChoices):
        for choice in field.validation_alias.choices:
            if isinstance(choice, str) and choice in value:
                return choice
    return field.serialization_alias or name


def _salvage_value(annotation: Any, value: Any) -> Any:
    try:
        return _adapter(annotation).validate_json(encode(value))
    except Exception:
        options = alternatives(annotation)
    if isinstance(value, dict) and (models := [it for it in options if is_model(it)]):
        return salvage(likeliest(models, value), value)
    for option in options:
        origin, arguments = typing.get_origin(option), typing.get_args(option)
        if not (isinstance(origin, type) and arguments):
            continue
        if isinstance(value, dict) and issubclass(origin, Mapping):
            return {key: _salvage_value(arguments[-1], it) for key, it in value.items()}
        if isinstance(value, list) and issubclass(origin, Sequence | Set):
            return [_salvage_value(arguments[0], item) for item in value]
    return value


def is_model(annotation: Any) -> bool:
    is_class = isinstance(annotation, type) and typing.get_origin(annotation) is None
    return is_class and issubclass(annotation, BaseModel) and not issubclass(annotation, RootModel)


def likeliest(models: list[type[BaseModel]], value: Mapping[str, Any]) -> type[BaseModel]:
    """The member of a union that the value is most like. A matching literal is likely its tag."""
    return max(models, key=lambda it: _likeness(it, value))


def _likeness(model: type[BaseModel], value: Mapping[str, Any]) -> int:
    score = 0
    for name, field in model.__pydantic_fields__.items():
        if (key := key_in(value, name, field)) in value:
            is_literal = typing.get_origin(field.annotation) is typing.Literal
            score += 100 if is_literal and value[key] in typing.get_args(field.annotation) else 1
    return score


@functools.lru_cache(maxsize=1024)
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
