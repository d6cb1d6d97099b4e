"""What a field's `Annotated[...]` and a resource's class keywords can say about its CRD."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Final, Literal

from trimtab.errors import DeclarationError
from trimtab.kube.quantities import PATTERN, parse_quantity
from trimtab.kube.schemas import INT_OR_STRING, LIST_KEYS, LIST_TYPE, PRESERVE, RULES
from trimtab.values.json import Json

# Notes for the step that makes a schema structural. They never reach a CRD.
IMMUTABLE: Final = "x-trimtab-immutable"
PROBLEM: Final = "x-trimtab-problem"
WIRE_NAMES: Final = "x-trimtab-wire-names"
# By field, the other names that the model reads it by, and the paths into other fields.
ALIASES: Final = "x-trimtab-aliases"
# Which model a schema is of, and which one a field's `default_factory` is.
MODEL: Final = "x-trimtab-model"
DEFAULT_MODEL: Final = "x-trimtab-default-model"
# An enum whose `_missing_` may find members for other values.
OPEN_ENUM: Final = "x-trimtab-open-enum"
# A string whose pattern is in the syntax of Python's `re`, and not of Rust's.
PYTHON_PATTERN: Final = "x-trimtab-python-pattern"
# A string that the model strips, or decodes, before it checks it.
STRIPPED: Final = "x-trimtab-stripped"
ENCODED: Final = "x-trimtab-encoded"
# A string whose length the model counts in bytes.
BYTES: Final = "x-trimtab-bytes"
# Keywords that go into the CRD as they are.
VERBATIM: Final = "x-trimtab-verbatim"


class _Inherited(str):
    """Tells our own `extra="allow"`, which no CRD shows, from one that a user asks for."""


KEEP_UNKNOWN: Final[Any] = _Inherited("allow")

_REASONS: Final = (
    "FieldValueInvalid",
    "FieldValueForbidden",
    "FieldValueRequired",
    "FieldValueDuplicate",
)


@dataclass(frozen=True, slots=True)
class Rule:
    """A CEL expression that the API server checks. It spells fields as the wire does.

    Put it in `Annotated[...]`, or in a class's `rules=`. `message`, or the CEL in
    `message_expression`, is what the sender is told; `field_path` and `reason` go with that.
    """

    rule: str
    message: str | None = None
    _: KW_ONLY
    message_expression: str | None = None
    field_path: str | None = None
    reason: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.rule, str) or not self.rule.strip():
            raise DeclarationError("Rule takes a CEL expression, as in Rule('self > 0')")
        if self.reason not in (None, *_REASONS):
            raise DeclarationError(f"a Rule's reason= is one of {', '.join(_REASONS)}")

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Json:
        return with_rules(handler(schema), [self])


def with_rules(schema: Json, rules: Iterable[Rule]) -> Json:
    return schema | {RULES: [*schema.get(RULES, ()), *map(_as_json, rules)]}


def _as_json(rule: Rule) -> Json:
    # The server wants a message to be one line, and a rule of several lines to have one.
    is_long = len(rule.rule.strip().splitlines()) > 1
    message = (rule.message or "").strip() or (f"failed rule: {rule.rule}" if is_long else "")
    keys = {
        "rule": rule.rule,
        "message": " ".join(line.strip() for line in message.splitlines()),
        "messageExpression": rule.message_expression,
        "fieldPath": rule.field_path,
        "reason": rule.reason,
    }
    return {key: value for key, value in keys.items() if value}


@dataclass(frozen=True, slots=True, init=False)
class ListMap:
    """A list whose items these fields tell apart: `Annotated[list[Port], ListMap("name")]`."""

    keys: tuple[str, ...]

    def __init__(self, *keys: str) -> None:
        if not keys or not all(isinstance(key, str) and key for key in keys):
            raise DeclarationError("ListMap takes the names of fields, as in ListMap('name')")
        object.__setattr__(self, "keys", keys)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Json:
        return {**handler(schema), LIST_TYPE: "map", LIST_KEYS: list(self.keys)}


class _Flag:
    def __init__(self, name: str, keywords: Json) -> None:
        self._name = name
        self._keywords = keywords

    def __repr__(self) -> str:
        return f"trimtab.{self._name}"

    def __call__(self) -> "_Flag":
        return self

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Json:
        if PRESERVE in self._keywords:
            return dict(self._keywords)
        return {**handler(schema), **self._keywords}


# The field can't be changed, set or removed once its parent exists.
Immutable: Final = _Flag("Immutable", {IMMUTABLE: True})
# A list of scalars, none of them twice.
ListSet: Final = _Flag("ListSet", {LIST_TYPE: "set"})
# The server stores the value unchecked. The model still checks it.
Schemaless: Final = _Flag("Schemaless", {PRESERVE: True})


class _Quantity:
    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Json:
        return {INT_OR_STRING: True, "pattern": PATTERN}

    @staticmethod
    def _check(value: int | str) -> int | str:
        parse_quantity(value)
        return value


Quantity = Annotated[int | str, _Quantity()]


@dataclass(frozen=True, slots=True)
class Column:
    """A column of `kubectl get`, for `columns=`, as in `Column("Size", "spec.size")`.

    `path` spells fields as the wire does. The type comes from the schema, unless `type=` says.
    `wide=True` shows it only with `-o wide`.
    """

    name: str
    path: str
    _: KW_ONLY
    type: Literal["string", "integer", "number", "boolean", "date"] | None = None
    description: str | None = None
    wide: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(it, str) and it for it in (self.name, self.path)):
            raise DeclarationError("Column takes a name and a path: Column('Size', 'spec.size')")
        if self.type not in (None, "string", "integer", "number", "boolean", "date"):
            raise DeclarationError("a Column's type= is string, integer, number, boolean or date")


@dataclass(frozen=True, slots=True)
class Scale:
    """The fields behind `kubectl scale`, and autoscalers."""

    spec: str = "spec.replicas"
    status: str = "status.replicas"
    selector: str | None = None
