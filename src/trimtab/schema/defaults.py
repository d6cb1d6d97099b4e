"""Tells whether the API server would take a default.

pydantic does not check a default, so `Field(0, ge=1)` is a working model. The server does, and
refuses the whole CRD over one that does not fit. CEL rules are not tried here.
"""

import ipaddress
import math
import re
import uuid
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, Final

from pydantic_core import SchemaError, SchemaValidator, Url, core_schema

from trimtab.kube.schemas import INT_OR_STRING, LIST_KEYS, LIST_TYPE, OPEN, enum_of, field_schema
from trimtab.values.json import Json, canonical

_TYPES: Final = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
}
_DATE: Final = r"\d{4}-\d\d-\d\d"
_MOMENT: Final = rf"(?i){_DATE}T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)"
# Each raises a ValueError, or returns something false, for a text that is not of its format.
_PARSERS: Final[dict[str, Callable[[str], object]]] = {
    "date": lambda text: re.fullmatch(_DATE, text) and date.fromisoformat(text),
    "date-time": lambda text: re.fullmatch(_MOMENT, text) and datetime.fromisoformat(text.upper()),
    "uri": Url,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "cidr": ipaddress.ip_interface,
    "uuid": uuid.UUID,
    **{f"uuid{n}": lambda text, n=n: uuid.UUID(text).version == n for n in (3, 4, 5)},
}


def fits(value: Any, schema: Json) -> bool:
    if value is None:
        return bool(schema.get("nullable")) or schema is OPEN
    types = _TYPES.get(type(value), set())
    if type(value) is float and value.is_integer():
        types = types | {"integer"}
    if schema.get(INT_OR_STRING) and not types & {"integer", "string"}:
        return False
    if "type" in schema and schema["type"] not in types:
        return False
    if (allowed := enum_of(schema)) is not None and value not in allowed:
        return False
    if isinstance(value, dict):
        return _has_size(value, schema, "Properties") and _fields_fit(value, schema)
    if isinstance(value, list):
        return _has_size(value, schema, "Items") and _items_fit(value, schema)
    if isinstance(value, str):
        return _has_size(value, schema, "Length") and _text_fits(value, schema)
    return isinstance(value, bool) or _number_fits(value, schema)


def _has_size(value: Any, schema: Json, unit: str) -> bool:
    return bool(schema.get(f"min{unit}", 0) <= len(value) <= schema.get(f"max{unit}", math.inf))


def _fields_fit(value: Json, schema: Json) -> bool:
    return value.keys() >= {*schema.get("required", ())} and all(
        (field := field_schema(schema, key)) is not None and fits(it, field)
        for key, it in value.items()
    )


def _items_fit(value: list[Any], schema: Json) -> bool:
    if not all(fits(item, schema.get("items", OPEN)) for item in value):
        return False
    if schema.get(LIST_TYPE) not in ("map", "set"):
        return True
    keys = schema.get(LIST_KEYS)
    identities = {canonical([it.get(key) for key in keys] if keys else it) for it in value}
    return len(identities) == len(value)


def _text_fits(value: str, schema: Json) -> bool:
    try:
        if "pattern" in schema:
            validator = SchemaValidator(core_schema.str_schema(pattern=schema["pattern"]))
            validator.validate_python(value)
        parse = _PARSERS.get(schema.get("format", ""))
        return parse is None or bool(parse(value))
    except (SchemaError, ValueError):
        return False


def _number_fits(value: float, schema: Json) -> bool:
    if not math.isfinite(value) or (schema.get("type") != "number" and _overflows(value, schema)):
        return False
    for key, sign in (("minimum", 1), ("maximum", -1)):
        margin = sign * (value - schema[key]) if key in schema else 1
        if margin < 0 or (margin == 0 and schema.get(f"exclusive{key.capitalize()}")):
            return False
    return "multipleOf" not in schema or value % schema["multipleOf"] == 0


def _overflows(value: float, schema: Json) -> bool:
    return ("type" in schema or INT_OR_STRING in schema) and not -(2**63) <= value < 2**63
