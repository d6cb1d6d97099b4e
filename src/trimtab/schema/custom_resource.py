"""`CustomResource`, the base class of typed resources."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, Unpack

from pydantic import Field, PydanticUndefinedAnnotation

from trimtab.errors import DeclarationError
from trimtab.schema import definitions, dumping, reading
from trimtab.schema.definitions import Definition, Keywords
from trimtab.schema.models import Model, ObjectMeta, StandardStatus
from trimtab.values.json import Json


def _blank_metadata() -> ObjectMeta:
    return ObjectMeta.__pydantic_validator__.validate_python({})  # type: ignore[no-any-return]


class CustomResource(Model):
    """One version of a kind. Give it `spec` and `status` fields, and `group=` and `version=`.

        class Widget(trimtab.CustomResource, group="example.com", version="v1"):
            spec: WidgetSpec
            status: trimtab.StandardStatus | None = None

    `kind=`, `plural=`, `scope=`, `short_names=`, `categories=`, `columns=`, `scale=` and `rules=`
    shape its CRD. Of a kind's several versions, one needs `storage=True`; `served=` and
    `deprecated=` retire the others. `external=True` is for a kind whose CRD and status are someone
    else's. A mistake in these is a DeclarationError.
    """

    __definition__: ClassVar[Definition | None] = None

    api_version: str = ""
    kind: str = ""
    metadata: ObjectMeta = Field(default_factory=_blank_metadata)

    def __init_subclass__(cls, **keywords: Unpack[Keywords]) -> None:
        super().__init_subclass__(rules=keywords.pop("rules", ()))
        if keywords:
            try:
                cls.__definition__ = definitions.parse_keywords(cls.__name__, keywords)
            except DeclarationError as error:
                raise DeclarationError(f"Class {cls.__name__}: {error}.") from None

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        super().__pydantic_init_subclass__()
        if cls.__definition__ is not None and "version" in keywords:
            # In time, because `defer_build` has put off the validator until now.
            cls.__pydantic_fields__["api_version"].default = cls.__definition__.api_version
            cls.__pydantic_fields__["kind"].default = cls.__definition__.kind
            cls.model_rebuild(raise_errors=False)
            definitions.register(cls)

    @classmethod
    def crd(cls) -> dict[str, Any]:
        """The CustomResourceDefinition, with every version of this kind declared so far.

        Raises DeclarationError if a CRD can't express the models.
        """
        from trimtab.schema.crds import make_crd

        return make_crd(definitions.versions_of(cls))

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        """Read an object as the wire has it. Raises ModelError, naming the fields that misfit."""
        return reading.read(cls, body)

    def to_body(self) -> dict[str, Any]:
        """The object as the wire has it, with any fields that the model does not know."""
        definition, body = definitions.definition_of(type(self)), dumping.dump(self)
        metadata = dumping.without_blanks(body.get("metadata", {}))
        own = {"apiVersion": definition.api_version, "kind": definition.kind}
        return body | own | {"metadata": metadata}

    def __trimtab_json__(self) -> Json:
        return self.to_body()

    @classmethod
    def _has_standard_status(cls) -> bool:
        try:
            cls.model_rebuild()
        except PydanticUndefinedAnnotation as error:
            raise DeclarationError(f"Class {cls.__name__}: {error.message}.") from None
        field = cls.__pydantic_fields__.get("status")
        return field is not None and any(
            isinstance(it, type) and issubclass(it, StandardStatus)
            for it in reading.alternatives(field.annotation)
        )
