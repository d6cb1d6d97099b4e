"""pydantic's JSON Schema for a model, with notes on what only the Python side knows."""

import dataclasses
import enum
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import chain
from typing import Any, Final, Literal

from pydantic import (
    BaseModel,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
)
from pydantic.json_schema import GenerateJsonSchema

from trimtab.errors import DeclarationError
from trimtab.schema.definitions import ResourceClass
from trimtab.schema.dumping import dump
from trimtab.schema.markers import (
    ALIASES,
    BYTES,
    DEFAULT_MODEL,
    ENCODED,
    KEEP_UNKNOWN,
    MODEL,
    OPEN_ENUM,
    PROBLEM,
    PYTHON_PATTERN,
    STRIPPED,
    VERBATIM,
    WIRE_NAMES,
    with_rules,
)
from trimtab.schema.models import Model, ObjectMeta
from trimtab.schema.reading import alternatives, is_model
from trimtab.schema.shapes import Shape
from trimtab.values.json import MISSING, Json

_FLAGS: Final = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
# pydantic makes a description of each class's docstring, but editing ours must not change users'
# CRDs. These classes keep the descriptions that they were released with, and our others have none.
_DESCRIPTIONS: Final = {
    "AiohttpSession": (
        "All requests go through this session, with its own TLS and headers. It is closed for you."
    ),
    "Column": "A column of `kubectl get`. Its type comes from the schema, unless `type=` says.",
    "ConnectionInfo": "Each `*_data` is PEM, as it is or in base64.",
    "CustomResource": (
        "One version of a kind. Give it `spec` and `status` fields, and `group=` and `version=`."
    ),
    "ErrorsMode": (
        "What an exception means when it is neither a TemporaryError nor a PermanentError."
    ),
    "Migration": "How far a migration has got.",
    "Model": "A pydantic model whose `snake_case` fields are `camelCase` on the wire.",
    "Reason": "Why a change handler is called.",
    "Resource": "One version of one kind, as the API server describes it.",
    "Scale": "The fields behind `kubectl scale`, and autoscalers.",
    "StandardStatus": "How the resource is doing. Its operator keeps this current.",
}
# pydantic follows these keys even inside a default, so there they go by other names for a while.
_HIDDEN: Final = {"$ref": "x-trimtab-ref", "$defs": "x-trimtab-defs"}
_MORE_FRAMES: Final = 1500
_TEXTS: Final = {"type": "object", "additionalProperties": {"type": "string"}}
# The parts of a nested `metadata` that someone writes. The others are the server's to set.
_TEMPLATE_METADATA: Final = {
    "type": "object",
    "properties": {
        **{name: {"type": "string"} for name in ("name", "generateName", "namespace")},
        "labels": _TEXTS,
        "annotations": _TEXTS,
        "finalizers": {"type": "array", "items": {"type": "string"}},
    },
}


def json_schema(
    model: type[BaseModel] | ResourceClass,
    mode: Literal["validation", "serialization"] = "validation",
) -> Json:
    try:
        schema = _with_enough_stack(
            lambda: model.model_json_schema(by_alias=True, mode=mode, schema_generator=_Generator)
        )
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        reason = error.message.strip().split("\n")[0]
        raise DeclarationError(f"pydantic can't describe it: {reason.rstrip('.')}") from None
    return dict(_with_keys_renamed(schema, {hidden: key for key, hidden in _HIDDEN.items()}))


def _with_enough_stack(describe: Callable[[], Json]) -> Json:
    """pydantic takes some 40 frames for each nested model, so Python's limit allows only 23."""
    try:
        return describe()
    except RecursionError:
        limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _MORE_FRAMES)
    try:
        return describe()
    finally:
        sys.setrecursionlimit(limit)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def generate_inner(self, schema: Any) -> Json:
        result, cls = super().generate_inner(schema), schema.get("cls")
        if isinstance(cls, type) and cls.__module__.startswith("trimtab.") and cls.__doc__:
            described = self.resolve_ref_schema(result)
            if described.get("description") == inspect.cleandoc(cls.__doc__):
                if cls.__name__ in _DESCRIPTIONS:
                    described["description"] = _DESCRIPTIONS[cls.__name__]
                else:
                    del described["description"]
        for key in result.keys() & {"default", VERBATIM}:
            result[key] = _with_keys_renamed(result[key], _HIDDEN)
        return result

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        what = getattr(schema.get("cls"), "__name__", schema["type"])
        return {
            PROBLEM: f"has a type ({what}) that JSON can't hold. Use a plain type, or describe "
            "it with Annotated[..., pydantic.WithJsonSchema(...)]"
        }

    def str_schema(self, schema: Any) -> Json:
        result = super().str_schema(schema)
        if isinstance(pattern := schema.get("pattern"), re.Pattern):  # pydantic drops its flags.
            flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
            result["pattern"] = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        engine = schema.get("regex_engine", self._config.regex_engine)
        if pattern and (isinstance(pattern, re.Pattern) or engine == "python-re"):
            result[PYTHON_PATTERN] = True
        if schema.get("strip_whitespace", self._config.str_strip_whitespace):
            result[STRIPPED] = True
        return result

    def bytes_schema(self, schema: Any) -> Json:
        is_encoded = self._config.val_json_bytes != "utf8"
        return super().bytes_schema(schema) | {BYTES: True, ENCODED: is_encoded}

    def json_schema(self, schema: Any) -> Json:
        return {"type": "string"}  # A `pydantic.Json` is written as a text too.

    def datetime_schema(self, schema: Any) -> Json:
        is_naive = schema.get("tz_constraint") == "naive"  # The server's format needs a zone.
        return {"type": "string"} if is_naive else super().datetime_schema(schema)

    def enum_schema(self, schema: Any) -> Json:
        kind = schema["cls"]
        if issubclass(kind, enum.Flag):  # Its members combine.
            return {"type": "integer"}
        finds_others = inspect.getattr_static(kind, "_missing_") is not vars(enum.Enum)["_missing_"]
        return super().enum_schema(schema) | {OPEN_ENUM: finds_others}

    def default_schema(self, schema: Any) -> Json:
        default = schema.get("default")
        if any(map(_is_unprintable, _leaves(default))):  # The model fills it in.
            return self.generate_inner(schema["schema"])
        result = super().default_schema(schema)
        if isinstance(default, datetime) and not default.tzinfo and "date-time" in str(result):
            result[PROBLEM] = "has a default with no time zone. Give it one, or use NaiveDatetime"
        # Only a model counts as a factory. Another may give a new value each time, as no CRD can.
        factory = schema.get("default_factory")
        return result | {DEFAULT_MODEL: id(factory)} if is_model(factory) else result

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, list | tuple):
            return [self.encode_default(it) for it in dft]
        if isinstance(dft, dict) and all(type(key) is str for key in dft):
            return {key: self.encode_default(it) for key, it in dft.items()}
        return dump(dft) if isinstance(dft, BaseModel) else super().encode_default(dft)

    def model_schema(self, schema: Any) -> Json:
        result, model = super().model_schema(schema), schema["cls"]
        if model.model_config.get("extra") is KEEP_UNKNOWN:
            result.pop("additionalProperties", None)
        if issubclass(model, Model) and model.__rules__:
            result = with_rules(result, model.__rules__)
        if issubclass(model, Shape):
            result = _as_shape(result, model)
        return result | {MODEL: id(model)}

    def model_fields_schema(self, schema: Any) -> Json:
        result = super().model_fields_schema(schema)
        properties, names = result["properties"], {}
        aliases = _aliases(schema["fields"], properties)
        for name, field in schema["fields"].items():
            names[name] = field.get("serialization_alias", name)
            read_as = field.get("validation_alias", name)
            is_read = names[name] in properties or [names[name]] in chain(*aliases.values())
            if not is_read and not field.get("serialization_exclude"):
                properties[read_as if isinstance(read_as, str) else name] = {
                    PROBLEM: f"is written as {names[name]!r}, which the server would drop. Give "
                    "it one name with Field(alias=...), and no SkipJsonSchema"
                }
        for field in schema.get("computed_fields", ()):
            wire_name = field.get("alias", field["property_name"])
            properties[wire_name] = self.generate_inner(field["return_schema"])
        return result | {WIRE_NAMES: names, ALIASES: aliases}

    def dataclass_args_schema(self, schema: Any) -> Json:
        result = super().dataclass_args_schema(schema)
        fields = {it["name"]: it for it in schema["fields"]}
        return result | {ALIASES: _aliases(fields, result["properties"])}

    def typed_dict_schema(self, schema: Any) -> Json:
        result = super().typed_dict_schema(schema)
        return result | {ALIASES: _aliases(schema["fields"], result["properties"])}


def _with_keys_renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): _with_keys_renamed(it, names) for key, it in value.items()}
    return [_with_keys_renamed(it, names) for it in value] if isinstance(value, list) else value


def _as_shape(schema: Json, model: type[Shape]) -> Json:
    """In a shape, None stands for an absent field and not for a null."""
    properties = {name: _without_null(it) for name, it in schema.get("properties", {}).items()}
    metadata = model.__pydantic_fields__.get("metadata")
    if metadata is not None and ObjectMeta in alternatives(metadata.annotation):
        properties["metadata"] = _TEMPLATE_METADATA
    return schema | {
        "properties": properties,
        VERBATIM: _with_keys_renamed(model.__keywords__, _HIDDEN),
    }


def _without_null(field: Json) -> Json:
    if "anyOf" not in field or field.get("default", MISSING) is not None:
        return field
    return field | {"anyOf": [it for it in field["anyOf"] if it != {"type": "null"}]}


def _paths(name: str, field: Json) -> list[list[Any]]:
    """Where the model looks for a field, in order."""
    alias = field.get("validation_alias", name)
    if isinstance(alias, str):
        return [[alias]]
    return alias if isinstance(alias[0], list) else [alias]


def _aliases(fields: Json, properties: Json) -> dict[str, list[list[Any]]]:
    """Each field's other names. pydantic lists only its first plain alias, or else its name."""
    found = {}
    for name, field in fields.items():
        paths = _paths(name, field)
        listed = next((it[0] for it in paths if len(it) == 1), name)
        if listed in properties and (others := [it for it in paths if it != [listed]]):
            found[listed] = others
    return found


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, it.name) for it in dataclasses.fields(value)]
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(part)
    else:
        yield value


def _is_unprintable(value: Any) -> bool:
    """Whether a default must stay out of the CRD: anyone may read that, and JSON has no NaN."""
    is_secret = isinstance(value, Secret | SecretStr | SecretBytes)
    return is_secret or (isinstance(value, float) and not math.isfinite(value))
