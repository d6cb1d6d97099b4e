"""pydantic's JSON Schema for a model, with notes on what only the Python side knows."""

import enum
import math
import re
from datetime import datetime
from typing import Any, Final

from pydantic import (
    BaseModel,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    SecretBytes,
    SecretStr,
)
from pydantic.json_schema import GenerateJsonSchema

from trimtab.core.errors import DeclarationError
from trimtab.core.schemas import RULES
from trimtab.core.values import Json
from trimtab.schema.dumping import dump
from trimtab.schema.markers import KEEP_UNKNOWN, PROBLEM, WIRE_NAMES
from trimtab.schema.models import Model
from trimtab.schema.reading import is_model

# The default is a model with nothing set, so the server may as well fill in its fields.
DEFAULTS_TO_EMPTY: Final = "x-trimtab-defaults-to-empty"

_FLAGS: Final = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s"}


def json_schema(model: type[BaseModel]) -> Json:
    try:
        return model.model_json_schema(by_alias=True, schema_generator=_Generator)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        reason = error.message.strip().split("\n")[0]
        raise DeclarationError(f"pydantic can't describe it: {reason.rstrip('.')}") from None


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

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
            flags += "x" if pattern.flags & re.VERBOSE else ""
            result["pattern"] = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        return result

    def datetime_schema(self, schema: Any) -> Json:
        is_naive = schema.get("tz_constraint") == "naive"  # The server's format needs a zone.
        return {"type": "string"} if is_naive else super().datetime_schema(schema)

    def enum_schema(self, schema: Any) -> Json:
        is_flag = issubclass(schema["cls"], enum.Flag)  # Its members combine.
        return {"type": "integer"} if is_flag else super().enum_schema(schema)

    def default_schema(self, schema: Any) -> Json:
        result, default = super().default_schema(schema), schema.get("default")
        if isinstance(default, SecretStr | SecretBytes) or (
            isinstance(default, float) and not math.isfinite(default)
        ):
            result.pop("default", None)  # The model fills it in.
        elif isinstance(default, datetime) and not default.tzinfo and "date-time" in str(result):
            result[PROBLEM] = "has a default with no time zone. Give it one, or use NaiveDatetime"
        # Other factories may give a new value each time, which a CRD can't.
        return (
            result | {DEFAULTS_TO_EMPTY: True}
            if is_model(schema.get("default_factory"))
            else result
        )

    def encode_default(self, dft: Any) -> Any:
        return dump(dft) if isinstance(dft, BaseModel) else super().encode_default(dft)

    def model_schema(self, schema: Any) -> Json:
        result, model = super().model_schema(schema), schema["cls"]
        if model.model_config.get("extra") is KEEP_UNKNOWN:
            result.pop("additionalProperties", None)
        if issubclass(model, Model) and model.__rules__:
            result[RULES] = [*result.get(RULES, ()), *(it._as_json() for it in model.__rules__)]
        return result

    def model_fields_schema(self, schema: Any) -> Json:
        result = super().model_fields_schema(schema)
        properties, names = result["properties"], {}
        for name, field in schema["fields"].items():
            names[name] = field.get("serialization_alias", name)
            read_as = field.get("validation_alias", name)
            if names[name] not in properties and not field.get("serialization_exclude"):
                properties[read_as if isinstance(read_as, str) else name] = {
                    PROBLEM: f"is written as {names[name]!r}, which the server would drop. Give "
                    "it one name with Field(alias=...), and no SkipJsonSchema"
                }
        for field in schema.get("computed_fields", ()):
            wire_name = field.get("alias", field["property_name"])
            properties[wire_name] = self.generate_inner(field["return_schema"])
        return result | {WIRE_NAMES: names}
