"""Lets through the texts that a model takes, but that the server's check of them would refuse.

The check moves into an `anyOf`, beside patterns for those texts. So the server still refuses
ordinary mistakes, and the model judges the rest.
"""

from typing import Final

from trimtab.kube.schemas import RULES, enum_of
from trimtab.schema import cel
from trimtab.schema.go_patterns import misjudged_texts
from trimtab.schema.markers import ENCODED, OPEN_ENUM, PYTHON_PATTERN, STRIPPED, VERBATIM
from trimtab.values.json import Json

# By format, what pydantic takes and the server does not.
_OTHER_SPELLINGS: Final = {
    # The server wants what an HTTP request could ask for: no `s3://bucket#key`, no lone `%`.
    "uri": ":",
    # An address with a zone.
    "ipv6": ":.*%",
    # A lone address, a mask like 255.0.0.0, or a zone.
    "cidr": r"^[0-9a-fA-F]*[.:][0-9a-fA-F.:]*(/[0-9]+\.[0-9.]+|%.+)?$",
    **dict.fromkeys(("uuid", "uuid3", "uuid4", "uuid5"), r"^(urn:uuid:|\{)"),
}
_ANYTHING: Final = "^"
_PADDED: Final = r"^[^!-~]|[^!-~]$"


def lenient(schema: Json, outer_rules: str = "", *, is_ruled: bool = False) -> Json:
    """The schema with its checks loosened at every level, and without the notes that say how.

    `is_ruled` says that a CEL rule among `outer_rules` may use this value.
    """
    rules = " ".join((outer_rules, *(it["rule"] for it in schema.get(RULES, ()))))
    # The model does not check what was given verbatim, so there the server's verdict stands.
    verbatim = {key: schema[key] for key in schema.get(VERBATIM, ()) if key in schema}
    own = {key: it for key, it in schema.items() if key != VERBATIM and key not in verbatim}
    return _loosened(own, rules, is_ruled=is_ruled or RULES in schema) | verbatim


def _loosened(schema: Json, rules: str, *, is_ruled: bool) -> Json:
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = lenient(schema[key], rules, is_ruled=is_ruled)
    if "properties" in schema:
        schema["properties"] = {
            name: lenient(it, rules, is_ruled=cel.mentions(rules, name))
            for name, it in schema["properties"].items()
        }

    # Under a rule the enum stays, since the server prices the rule by its longest value.
    # Elsewhere it goes into `anyOf`, where it refuses nothing but still names the usual values.
    if schema.pop(OPEN_ENUM, False) and not is_ruled:
        schema["anyOf"] = [{"enum": enum_of(schema)}, {"pattern": _ANYTHING}]
        return {key: it for key, it in schema.items() if key not in ("enum", "allOf")}
    is_python, is_stripped = schema.pop(PYTHON_PATTERN, False), schema.pop(STRIPPED, False)
    # The model counts another text than the one that is sent. But the server prices a CEL rule by
    # this bound, and without it might refuse the CRD.
    if (schema.pop(ENCODED, False) or is_stripped) and not is_ruled:
        schema.pop("maxLength", None)
    checks, others = {}, []
    if schema.get("format") in _OTHER_SPELLINGS:
        checks["format"] = schema.pop("format")
        others.append(_OTHER_SPELLINGS[checks["format"]])
    if "pattern" in schema:
        texts = misjudged_texts(schema["pattern"], is_python=is_python)
        if is_stripped:
            texts.append(_PADDED)
        if texts:
            checks["pattern"], others = schema.pop("pattern"), others + texts
    return schema | {"anyOf": [checks, {"pattern": "|".join(others)}]} if others else schema
