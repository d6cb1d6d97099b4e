"""Writes the classes and annotations for the schemas of imported CRDs.

Objects whose schemas differ only in their descriptions share a class. A class is written after
those that it uses, so the module needs no forward references.
"""

from collections.abc import Collection
from typing import Any, Final

from trimtab.codegen.classes import DOCSTRING, Type, call, class_source, type_of
from trimtab.codegen.crd_checks import Form, form_of, take_bounds, take_list_type, take_rules
from trimtab.codegen.crd_defaults import default_of
from trimtab.codegen.crd_reading import MalformedError
from trimtab.codegen.names import class_name, singular
from trimtab.kube.schemas import ENVELOPE, INT_OR_STRING, LIST_TYPE, PRESERVE
from trimtab.schema.defaults import fits
from trimtab.values.json import Json, canonical

# The fields that lead to a schema, after the name of its kind.
Path = tuple[str, ...]

_EITHER: Final[Json] = {"anyOf": [{"type": "integer"}, {"type": "string"}]}
_GO_QUANTITY: Final = (
    r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))"
    r"(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$"
)
# What Go's generator writes over and over gets a name. The first that fits is used.
_INT_OR_STRINGS: Final[dict[str, Json]] = {
    "Quantity": _EITHER | {"pattern": _GO_QUANTITY},
    "IntOrString": _EITHER,
}
ALIASES: Final = {
    **{k: f"Annotated[int | str, {call('Keywords', it)}]" for k, it in _INT_OR_STRINGS.items()},
    # Not `trimtab.k8s.Int32`, since the server lets a custom resource have larger values there,
    # and Go's generator gives unsigned fields that format too.
    "Int32": f"Annotated[int, {call('Keywords', {'format': 'int32'})}]",
    "AtomicList": call("Keywords", {LIST_TYPE: "atomic"}),
}
# These belong to the place where an object is used, and not to its class.
_OF_THE_USE: Final = ("description", "default", "nullable")
_ANNOTATION: Final = "x-trimtab-annotation"


class Shapes:
    """The classes of one module. `taken` are the names that it has other uses for."""

    def __init__(self, taken: Collection[str], *, is_own: bool) -> None:
        self._is_own = is_own
        self.sources: list[str] = []
        self.used_aliases: set[str] = set()
        self._taken = {*taken, *ALIASES}
        self._names: dict[bytes, str] = {}

    def add_kind(self, name: str, keywords: Json, schema: Json) -> None:
        """`keywords` are its class keywords, other than those that come from the schema."""
        fields = {k: it for k, it in schema.get("properties", {}).items() if k not in ENVELOPE}
        if "" in fields:
            raise MalformedError("it has a top-level field with an empty name")
        self._add_class(name, schema | {"properties": fields}, (name,), keywords)

    def _class_of(self, schema: Json, path: Path = (), *, is_item: bool = False) -> str:
        own = {key: it for key, it in schema.items() if key not in _OF_THE_USE}
        identity = canonical(without_descriptions(own))
        if is_named_for_kind := path[1:] in (("spec",), ("status",)):
            path = (".".join(path),)
        if identity in self._names and not is_named_for_kind:
            return self._names[identity]
        self._taken.add(name := class_name(path, self._taken))
        if identity in self._names:  # Whoever uses a kind expects its spec under its own name.
            self.sources.append(f"{name} = {self._names[identity]}\n")
        else:
            self._names[identity] = name
            # A field has the whole of its description, so its class only repeats the beginning.
            text = schema.get("description", "")
            own["description"] = text if is_item else text.partition("\n\n")[0]
            self._add_class(name, own, path)
        return name

    def _add_class(self, name: str, schema: Json, path: Path, of_kind: Json | None = None) -> None:
        rest = {k: it for k, it in schema.items() if k not in ("type", "properties", "description")}
        required = schema.get("required", ())
        fields = {
            key: self._field(it, (*path, key), is_required=key in required)
            for key, it in schema["properties"].items()
        }
        if all(key in fields and "default" not in fields[key] for key in required):
            rest.pop("required", None)
        rules = take_rules(schema, rest)
        keywords = (of_kind or {}) | {k: v for k, v in (("rules", rules), ("keywords", rest)) if v}
        own = {"properties": fields, "required": required, DOCSTRING: schema.get("description", "")}
        base, inherited = ("Kind", {"api_version", *ENVELOPE}) if of_kind else ("Shape", set())
        source = class_source(name, [base], keywords, own, lambda it: it[_ANNOTATION], inherited)
        self.sources.append(source)

    def _field(self, schema: Json, path: Path, *, is_required: bool) -> Json:
        """The field as `class_source` takes it."""
        rest, field = dict(schema), {DOCSTRING: "\n\n".join(_descriptions(schema))}
        # Making a CRD drops a default that it can't vouch for, unless that is given verbatim.
        if "default" in schema and fits(schema["default"], schema):
            del rest["default"]
        is_optional = not (is_required or "default" in schema)
        annotation = self._annotation(schema, rest, path, is_optional=is_optional)
        if "default" in schema:
            try:
                field["default"] = default_of(schema["default"], schema, self._class_of)
            except MalformedError as error:
                raise MalformedError(f"the default of {'.'.join(path)} {error}") from None
        return field | {_ANNOTATION: annotation}

    def _annotation(
        self,
        schema: Json,
        rest: Json,
        path: Path,
        *,
        is_optional: bool = False,
        is_item: bool = False,
    ) -> Type:
        """`rest` has the keywords that are still to be said."""
        form = form_of(schema)
        rest.pop("description", None)
        if form is Form.CLASS:
            own = Type(self._class_of(schema, path, is_item=is_item))
            rest = {key: it for key, it in rest.items() if key in _OF_THE_USE}
        else:
            own = self._plain_type(schema, rest, path)
            own = own.marked(*take_bounds(schema, rest), *take_rules(schema, rest))
        # The None of an optional field means that it is absent, and an enum refuses null anyway.
        has_none = "nullable" in rest and not is_optional and form not in (Form.ANY, Form.LITERAL)
        if has_none:
            del rest["nullable"]
        if rest:
            own = own.marked(call("Keywords", rest))
        # `Annotated[str | None, ...]` is shorter to read than `Annotated[str, ...] | None`.
        return Type(Type(own.text).or_none().text, own.markers) if has_none or is_optional else own

    def _plain_type(self, schema: Json, rest: Json, path: Path) -> Type:
        form = form_of(schema)
        if form is Form.INT_OR_STRING:
            return self._int_or_string(rest)
        if form is Form.ANY:  # Unless it is told otherwise, a CRD lets `Any` be null.
            del rest[PRESERVE]
            rest.setdefault("nullable", False)
            return Type("Any")
        said: Json = {"type": rest.pop("type")}
        if form is Form.DATETIME:
            del rest["format"]
            return Type("datetime")
        if form is Form.LITERAL:
            said["enum"] = rest.pop("enum")
        elif form is Form.OBJECT and not rest.pop(PRESERVE, False):
            rest[PRESERVE] = False
        elif (said["type"], rest.get("format")) == ("integer", "int32"):
            del rest["format"]
            return Type(self._alias("Int32"))
        elif (said["type"], rest.get("format")) == ("integer", "int64"):
            said["format"] = rest.pop("format")
        elif form in (Form.LIST, Form.MAPPING):
            key = "items" if form is Form.LIST else "additionalProperties"
            inner, within = rest.pop(key), (*path[:-1], singular(path[-1]))
            said[key] = {_ANNOTATION: self._annotation(inner, dict(inner), within, is_item=True)}
            said |= take_list_type(schema, rest) if form is Form.LIST else {}
        own = type_of(said, lambda it: it.get(_ANNOTATION))
        # Someone else may add values to their CRD, and objects with those must still be read.
        if form is Form.LITERAL and said["type"] == "string" and not self._is_own:
            return own.marked("MayGrow")
        if form is Form.LIST and rest.get(LIST_TYPE) == "atomic":
            del rest[LIST_TYPE]
            return own.marked(self._alias("AtomicList"))
        return own

    def _int_or_string(self, rest: Json) -> Type:
        del rest[INT_OR_STRING]
        for name, keywords in _INT_OR_STRINGS.items():
            if all(rest.get(key) == it for key, it in keywords.items()):
                for key in keywords:
                    del rest[key]
                return Type(self._alias(name))
        return Type("int | str")

    def _alias(self, name: str) -> str:
        self.used_aliases.add(name)
        return name


def _descriptions(schema: Any) -> list[str]:
    """That of a field, and then those of its items, unless these have a class to hold theirs."""
    inner = schema.get("items") or schema.get("additionalProperties")
    has_more = isinstance(inner, dict) and form_of(inner) is not Form.CLASS
    texts = [schema.get("description"), *(_descriptions(inner) if has_more else ())]
    return list(dict.fromkeys(filter(None, texts)))


def without_descriptions(schema: Json) -> Json:
    """A form of the schema that is equal for all that take the same values."""
    bare = {key: it for key, it in schema.items() if key != "description"}
    for key, it in bare.items():
        if key == "properties":
            bare[key] = {name: without_descriptions(field) for name, field in it.items()}
        elif key in ("items", "additionalProperties") and isinstance(it, dict):
            bare[key] = without_descriptions(it)
        elif key == "required":
            bare[key] = sorted(it)
    return bare
