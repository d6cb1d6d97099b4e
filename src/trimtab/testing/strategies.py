"""Generates values that fit a structural schema. CEL rules are not heeded."""

import base64
import math
import re
from typing import Any, Final

from hypothesis import strategies as st

from trimtab.kube.quantities import PATTERN
from trimtab.kube.schemas import (
    INT_OR_STRING,
    LIST_KEYS,
    LIST_TYPE,
    PRESERVE,
    enum_of,
    with_loosened_checks,
)
from trimtab.values.json import Json, canonical

_LARGEST: Final = 2**31 - 1
_LETTERS: Final = "abcxyz019-./: é"
_WORDS: Final = st.text(_LETTERS, max_size=8)
_KEYS: Final = st.text("abc", min_size=1, max_size=3)
_ANYTHING: Final = st.recursive(
    st.integers(0, 9) | _WORDS | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=2),
    max_leaves=3,
)
_FORMATS: Final[dict[str, st.SearchStrategy[str]]] = {
    "date-time": st.datetimes().map(lambda it: f"{it.replace(microsecond=0).isoformat()}Z"),
    "date": st.dates().map(str),
    "uuid": st.uuids(version=4).map(str),
    "uuid4": st.uuids(version=4).map(str),
    "ipv4": st.ip_addresses(v=4).map(str),
    "ipv6": st.ip_addresses(v=6).map(str),
    "cidr": st.ip_addresses(v=4).map(lambda it: f"{it}/32"),
    "uri": _KEYS.map(lambda it: f"https://{it}.example/"),
    "hostname": _KEYS.map(lambda it: f"{it}.example"),
    "email": _KEYS.map(lambda it: f"{it}@example.com"),
    "byte": st.binary(min_size=1, max_size=6).map(lambda it: base64.b64encode(it).decode()),
}
_QUANTITIES: Final = st.builds(
    "{}{}".format, st.integers(1, 4096), st.sampled_from(["Gi", "Mi", "", "m", "G", ".5Gi"])
)


def values_of(schema: Json) -> st.SearchStrategy[Any]:
    """As the server stores them, so with their defaults filled in."""
    schema = with_loosened_checks(schema)
    if choices := enum_of(schema):
        return st.sampled_from(choices)
    if schema.get(INT_OR_STRING):
        return _texts(schema) | _integers({"minimum": 0} | schema)
    if "type" not in schema and schema.get("pattern") == PATTERN:
        return _QUANTITIES | st.sampled_from([2, 0.5])
    kinds = {
        "string": _texts,
        "integer": _integers,
        "number": _numbers,
        "boolean": lambda _: st.booleans(),
        "array": _lists,
        "object": _objects,
    }
    values: st.SearchStrategy[Any] = kinds.get(schema.get("type", ""), lambda _: _ANYTHING)(schema)
    # A default is valid even where the schema does not tell what the model demands.
    is_plain = not isinstance(schema.get("default", {}), dict)
    return st.just(schema["default"]) | values if is_plain else values


def _texts(schema: Json) -> st.SearchStrategy[str]:
    shortest, longest = schema.get("minLength", 0), schema.get("maxLength", _LARGEST)
    if schema.get("pattern") == PATTERN:
        return _QUANTITIES
    if "pattern" in schema and _is_python_pattern(schema["pattern"]):
        printable = st.characters(min_codepoint=32, max_codepoint=126)
        matching = st.from_regex(schema["pattern"], alphabet=printable)
        return matching.filter(lambda it: shortest <= len(it) <= longest)
    plain = st.text(_LETTERS, min_size=shortest, max_size=min(longest, shortest + 8))
    return _FORMATS.get(schema.get("format", ""), plain)


def _is_python_pattern(pattern: str) -> bool:
    """Hypothesis reads no other. For one like `\\p{L}`, the model picks among plain texts."""
    try:
        return bool(re.compile(pattern))
    except re.error:
        return False


def _integers(schema: Json) -> st.SearchStrategy[int]:
    step = int(schema.get("multipleOf", 1)) or 1
    low = schema.get("minimum", min(-_LARGEST, schema.get("maximum", 0) - 1))
    high = schema.get("maximum", max(_LARGEST, low + 1))
    low = math.floor(low) + 1 if schema.get("exclusiveMinimum") else math.ceil(low)
    high = math.ceil(high) - 1 if schema.get("exclusiveMaximum") else math.floor(high)
    return st.integers(-(-low // step), high // step).map(lambda it: it * step)


def _numbers(schema: Json) -> st.SearchStrategy[float]:
    if "multipleOf" in schema:
        return _integers(schema)
    low = schema.get("minimum", min(-_LARGEST, schema.get("maximum", 0) - 1))
    return st.floats(
        low,
        schema.get("maximum", max(_LARGEST, low + 1)),
        exclude_min=bool(schema.get("exclusiveMinimum")),
        exclude_max=bool(schema.get("exclusiveMaximum")),
        allow_subnormal=False,
    )


def _lists(schema: Json) -> st.SearchStrategy[list[Any]]:
    def identity(item: Any) -> bytes:
        return canonical(
            [item.get(it) for it in schema[LIST_KEYS]] if LIST_KEYS in schema else item
        )

    fewest = schema.get("minItems", 0)
    return st.lists(
        values_of(schema.get("items", {})),
        min_size=fewest,
        max_size=min(schema.get("maxItems", _LARGEST), fewest + 3),
        unique_by=identity if schema.get(LIST_TYPE) in ("map", "set") else None,
    )


def _objects(schema: Json) -> st.SearchStrategy[Json]:
    fields, others = schema.get("properties"), schema.get("additionalProperties")
    if not fields and (others or schema.get(PRESERVE)):
        fewest = schema.get("minProperties", 0)
        values = values_of(others) if isinstance(others, dict) else _ANYTHING
        most = min(schema.get("maxProperties", _LARGEST), fewest + 2)
        return st.dictionaries(_KEYS, values, min_size=fewest, max_size=most)
    fields = fields or {}
    always = {key for key, it in fields.items() if "default" in it}.union(
        schema.get("required", ())
    )
    return st.fixed_dictionaries(
        {key: values_of(it) for key, it in fields.items() if key in always},
        optional={key: values_of(it) for key, it in fields.items() if key not in always},
    )
