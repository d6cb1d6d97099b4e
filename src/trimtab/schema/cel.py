"""What the API server demands of a field before it takes a CEL rule on it."""

import math
import re
from typing import Final

from trimtab.kube.schemas import INT_OR_STRING, enum_of
from trimtab.values.json import Json

_RESERVED: Final = frozenset(
    "true false null in as break const continue else for function if import let loop package "  # noqa: SIM905
    "namespace return var void while".split()
)
_ESCAPES: Final = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}

# The server prices a rule for the worst request that it could get, and has a budget for each.
_LARGEST_REQUEST: Final = 3 * 2**20
_BUDGET: Final = 10_000_000
# It expects at least so many items of an unbounded list or mapping. How many depends on their type.
_FEWEST_EXPECTED: Final = 1000


def identifier(name: str) -> str | None:
    """A field's name as a rule spells it. None if no rule can."""
    if not re.fullmatch(r"[A-Za-z_./-][A-Za-z0-9_./-]*", name):
        return None
    escaped = re.sub(r"__|[./-]", lambda match: _ESCAPES[match[0]], name)
    return f"__{name}__" if name in _RESERVED else escaped


def mentions(rules: str, name: str) -> bool:
    """Whether those rules may use a field of that name."""
    return re.search(rf"(?<!\w){re.escape(identifier(name) or name)}(?!\w)", rules) is not None


def has_typed_items(schema: Json) -> bool:
    """CEL has no type for a list or mapping whose items have none."""
    items = schema.get("items") or schema.get("additionalProperties")
    if not (items and isinstance(items, dict)):
        return True
    return ("type" in items or INT_OR_STRING in items) and has_typed_items(items)


def is_too_costly_to_compare(schema: Json, copies: float) -> bool:
    """Whether the server surely refuses `self == oldSelf`, where an object has so many `copies`."""
    if schema.get("type") == "array":
        size = schema.get("maxItems", _FEWEST_EXPECTED)
    elif "additionalProperties" in schema:
        size = schema.get("maxProperties", _FEWEST_EXPECTED)
    elif enum_of(schema) or schema.get("format") in ("date", "date-time"):
        return False
    elif schema.get("type") == "string" or INT_OR_STRING in schema:
        size = 4 * schema["maxLength"] if "maxLength" in schema else _LARGEST_REQUEST - 2
    else:
        return False
    # With no bound, a request could be all empty values: two characters and a comma each.
    copies = _LARGEST_REQUEST // 3 if math.isinf(copies) else copies
    return bool((math.ceil(size / 10) + 2) * copies > _BUDGET)
