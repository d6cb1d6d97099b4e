"""JSON Schema's checks of single values, as the API server spells and understands them."""

import math
from typing import Any, Final

from trimtab.kube.schemas import INT_OR_STRING, PRESERVE
from trimtab.schema.go_patterns import is_go_pattern
from trimtab.schema.markers import BYTES, ENCODED, PYTHON_PATTERN, STRIPPED
from trimtab.values.json import Json

# The server's `duration`, `byte` and `email` refuse values that pydantic writes.
_FORMATS: Final = frozenset(
    {"date", "date-time", "uri", "hostname", "ipv4", "ipv6", "cidr", "mac", "password"}
    | {"uuid", "uuid3", "uuid4", "uuid5", "int32", "int64", "k8s-short-name", "k8s-long-name"}
)
_RENAMED_FORMATS: Final = {"ipv4network": "cidr", "ipv6network": "cidr", "uuid1": "uuid"}
_TYPES: Final = {str: "string", bool: "boolean", int: "integer", float: "number"}


def scalar_checks(node: Json) -> Json:
    """The node's checks that the server can make, with the notes that `leniency` needs."""
    checks = counts(node, "Length")
    checks |= {key: True for key in (ENCODED, PYTHON_PATTERN, STRIPPED) if node.get(key)}
    if (name := _RENAMED_FORMATS.get(node.get("format", ""), node.get("format"))) in _FORMATS:
        checks["format"] = name
    if node.get(BYTES):  # One character may be several bytes.
        checks.pop("minLength", None)
    if name in ("base64", "base64url"):  # A pattern would be of the decoded text.
        checks[ENCODED] = True
    elif "pattern" in node and is_go_pattern(node["pattern"], is_python=PYTHON_PATTERN in checks):
        checks["pattern"] = node["pattern"]
    # The server keeps the step as a float, and misjudges fractions and large floats by it.
    step = node.get("multipleOf", 0)
    if 0 < step < 2**53 and step == int(step) and node.get("type") != "number":
        checks["multipleOf"] = step
    return checks | _bound(node, "minimum", 1) | _bound(node, "maximum", -1)


def counts(node: Json, unit: str) -> Json:
    """Its bounds on the number of `Items`, say, less those that overflow on the server."""
    return {key: node[key] for key in (f"min{unit}", f"max{unit}") if node.get(key, 2**63) < 2**63}


def _bound(node: Json, key: str, sign: int) -> Json:
    flag = f"exclusive{key.capitalize()}"
    closed, open_ = node.get(key), node.get(flag)
    if isinstance(open_, bool):  # It is in the server's spelling already.
        closed, open_ = (None, closed) if open_ else (closed, None)
    is_open = open_ is not None and (closed is None or sign * open_ >= sign * closed)
    value = open_ if is_open else closed
    # The server keeps a bound as a float, and turns that into a 64-bit integer.
    if not isinstance(value, int | float) or not abs(value) < 2**63 or float(value) != value:
        return {}
    # For a whole value the server drops the bound's fraction, so that 0 would not be less than 0.5.
    is_cut = value != int(value) and sign * value < 0
    return {key: value, flag: True} if is_open and not is_cut else {key: value}


def one_of(values: list[Any]) -> Json:
    """The schema of an enum. Infinities are left out, since no JSON object could hold one."""
    values = [it for it in values if not isinstance(it, float) or math.isfinite(it)]
    return type_of_values(values) | {"enum": values}


def type_of_values(values: list[Any]) -> Json:
    types = {_TYPES.get(type(value), "any") for value in values}
    if types == {"integer", "string"}:
        return {INT_OR_STRING: True}
    if types == {"integer", "number"}:
        return {"type": "number"}
    return {"type": types.pop()} if len(types) == 1 and "any" not in types else {PRESERVE: True}


def allow_null(schema: Json, *, absence_is_null: bool) -> Json:
    """Make the schema nullable. An `enum` always refuses null, except from inside an `allOf`."""
    if "enum" not in schema:
        return schema | {"nullable": True}
    rest = {key: value for key, value in schema.items() if key != "nullable"}
    if absence_is_null:  # The server drops the null, and the model reads the absence as None.
        return rest
    values = rest.pop("enum")
    return rest | {"nullable": True, "allOf": [{"enum": values}]}
