"""The types of generated models' fields that plain Python types don't cover."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Final

from pydantic import PlainSerializer
from pydantic_core import core_schema

from trimtab.kube.quantities import PATTERN, parse_quantity
from trimtab.kube.schemas import PRESERVE
from trimtab.schema.markers import VERBATIM
from trimtab.values.json import Json


@dataclass(frozen=True, slots=True, eq=False)
class Keywords:
    """Keywords that go into a CRD as they are: `Annotated[str, Keywords({"format": "uri"})]`.

    Only the API server checks them. The model does not.
    """

    keywords: Mapping[str, Any]

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Json:
        inner = handler(schema)
        return {**inner, VERBATIM: {**inner.get(VERBATIM, {}), **self.keywords}}


@dataclass(frozen=True, slots=True)
class _Bits:
    bits: int

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return core_schema.int_schema(ge=-(2 ** (self.bits - 1)), lt=2 ** (self.bits - 1))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Json:
        # The format says as much as the two bounds would.
        own = {"minimum": -(2 ** (self.bits - 1)), "exclusiveMaximum": 2 ** (self.bits - 1)}
        others = {key: it for key, it in handler(schema).items() if own.get(key) != it}
        return others | {"format": f"int{self.bits}"}


Int32 = Annotated[int, _Bits(32)]
Int64 = Annotated[int, _Bits(64)]


class _Quantity:
    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return core_schema.no_info_plain_validator_function(self._check)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Json:
        # A CRD's int-or-string would refuse 0.5, and no other type is either a number or a text.
        # So the field has no type. The bounds refuse lists and mappings that hold anything.
        return {PRESERVE: True, VERBATIM: {"pattern": PATTERN, "maxItems": 0, "maxProperties": 0}}

    @staticmethod
    def _check(value: Any) -> Any:
        if not isinstance(value, int | float | str):
            raise ValueError("it is not a quantity, like 2, 0.5, 500m or 10Gi")
        parse_quantity(value)
        return value


Quantity = Annotated[int | float | str, _Quantity()]


def _serializer(timespec: str) -> PlainSerializer:
    def write(moment: datetime) -> str:
        return moment.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z")

    return PlainSerializer(write, when_used="json")


# The server keeps whole seconds of the first, and demands exactly six more digits of the second.
Time = Annotated[datetime, _serializer("seconds")]
MicroTime = Annotated[datetime, _serializer("microseconds")]

# The context of a validation whose input was read as JSON, and not given in code.
FROM_WIRE: Final = object()


def is_from_wire(info: core_schema.ValidationInfo) -> bool:
    return info.mode == "json" or info.context is FROM_WIRE


class _MayGrow:
    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return core_schema.with_info_wrap_validator_function(self._check, handler(source))

    @staticmethod
    def _check(value: Any, check: Any, info: core_schema.ValidationInfo) -> Any:
        return value if isinstance(value, str) and is_from_wire(info) else check(value)


# On a `Literal`: a later server may send other texts, which are kept. In code they are typos.
MayGrow: Final = _MayGrow()
