"""`Model`, and the models of what every typed resource has: metadata and a status."""

import contextlib
import difflib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trimtab.errors import DeclarationError
from trimtab.kube.standard_status import Phase
from trimtab.schema import dumping, reading
from trimtab.schema.markers import KEEP_UNKNOWN, ListMap, Rule


def to_wire_name(name: str) -> str:
    """pydantic's own would turn `k8s_name` into `k8SName`."""
    first, *others = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in others)


def _refuse_unknown(model: type["Model"], names: Any, error: type[Exception]) -> None:
    """Unknown fields are kept when they come from the server. In code they are typos."""
    if model.model_config.get("extra") is not KEEP_UNKNOWN:
        return
    model.model_rebuild(raise_errors=False)  # Until it is built, some aliases are not known.
    fields = model.__pydantic_fields__
    for name in names - fields.keys():
        is_alias = any(name == field.alias for field in fields.values())
        if not (is_alias or name in model.__pydantic_computed_fields__):
            close = difflib.get_close_matches(name, fields, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(fields)}."
            raise error(f"{model.__name__} has no field {name!r}. {hint}")


_tolerance: ContextVar[bool | None] = ContextVar("trimtab.tolerance", default=None)


@contextlib.contextmanager
def tolerating(*, wrong_types: bool) -> Iterator[None]:
    """Lets code make models from values that they refuse: out of bounds or, if asked, any."""
    token = _tolerance.set(wrong_types)
    try:
        yield
    finally:
        _tolerance.reset(token)


def _is_tolerated(error: ValidationError) -> bool:
    if (wrong_types := _tolerance.get()) is None:
        return False
    kinds = (it["type"] for it in error.errors(include_url=False))
    return wrong_types or not any(it.endswith(("missing", "_type", "_parsing")) for it in kinds)


if TYPE_CHECKING:
    _Base = BaseModel
else:

    class _Meta(type(BaseModel)):
        # The check is not in `__init__`, since pydantic would then call that for what it reads
        # from the server too.
        def __call__(cls, /, *args, **fields):
            if not fields.keys() <= cls.__pydantic_fields__.keys():
                _refuse_unknown(cls, fields.keys(), TypeError)
            try:
                return super().__call__(*args, **fields)
            except ValidationError as error:
                if not _is_tolerated(error):
                    raise
            return reading.salvage(cls, fields)

    class _Base(BaseModel, metaclass=_Meta):
        @classmethod
        def model_validate(cls, obj, *args, **options):
            """Make the model from a mapping, as pydantic does. Raises its ValidationError."""
            try:
                return super().model_validate(obj, *args, **options)
            except ValidationError as error:
                if not (_is_tolerated(error) and isinstance(obj, dict)):
                    raise
            return reading.salvage(cls, obj)

        def __setattr__(self, name, value):
            is_known = name in (self.__pydantic_extra__ or ()) or hasattr(type(self), name)
            if not (is_known or name.startswith("_")):
                _refuse_unknown(type(self), {name}, AttributeError)
            super().__setattr__(name, value)


class Model(_Base):
    """A pydantic model whose `snake_case` fields are `camelCase` on the wire.

    Derive a resource's spec and its parts from it; the class keyword `rules=` takes `Rule`s. An
    unknown field is kept if it comes from the server, and is a TypeError in code. Your docstrings
    become descriptions in the CRD.
    """

    model_config = ConfigDict(
        alias_generator=to_wire_name,
        populate_by_name=True,
        extra=KEEP_UNKNOWN,
        use_attribute_docstrings=True,
        protected_namespaces=(),
        defer_build=True,
    )
    __rules__: ClassVar[tuple[Rule, ...]] = ()
    __sends_only_set_fields__: ClassVar[bool] = False

    def __init_subclass__(cls, *, rules: Sequence[Rule] = (), **keywords: Any) -> None:
        if keywords:
            raise DeclarationError(
                f"Class {cls.__name__}: a Model has no class keyword {min(keywords)}=. For a "
                "resource, derive from trimtab.CustomResource."
            )
        if not isinstance(rules, list | tuple) or not all(isinstance(it, Rule) for it in rules):
            raise DeclarationError(f"Class {cls.__name__}: rules= is a list of trimtab.Rule.")
        super().__init_subclass__()
        cls.__rules__ = (*cls.__rules__, *rules)

    def __trimtab_json__(self) -> Any:
        return dumping.dump_patch(self)


class OwnerReference(Model):
    """An owner, in `metadata.owner_references`. An object whose owners have all gone is deleted."""

    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class ObjectMeta(Model):
    """A typed resource's `metadata`. `uid` and the like are empty until the server has set them."""

    __is_object_meta__: ClassVar[bool] = True

    name: str = ""
    generate_name: str | None = None
    namespace: str | None = None
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: list[str] = Field(default_factory=list)
    owner_references: list[OwnerReference] = Field(default_factory=list)


class Condition(Model):
    """One of a status's `conditions`. Its `status` is "True", "False" or "Unknown", not a bool."""

    type: str
    status: str = Field(description="True, False or Unknown.")
    reason: str | None = None
    message: str | None = None
    observed_generation: int | None = None
    last_transition_time: datetime | None = None


class StandardStatus(Model):
    """How the resource is doing. Its operator keeps this current.

    Make it, or a subclass, the type of a resource's `status`. Fields that you add need defaults.
    Handlers don't set `ready` or `phase`: they call `report`, or raise.
    """

    ready: bool = Field(default=False, description="Whether observedGeneration is ready for use.")
    phase: Annotated[Phase | str, Field(union_mode="left_to_right")] = Field(
        default=Phase.PENDING,
        description="Pending, Progressing, Complete, Reconciling, Failed or Terminating.",
    )
    version: str | None = Field(default=None, description="The version of what it runs.")
    message: str | None = Field(default=None, description="The last report, or what is wrong.")
    observed_generation: int = Field(
        default=-1, description="The generation that ready and phase describe."
    )
    conditions: Annotated[list[Condition], ListMap("type")] = Field(
        default_factory=list, description="Ready, Reconciling and Stalled, and any others."
    )

    def __trimtab_json__(self) -> Any:
        """A handler may return the status that it read, and what it left alone says nothing."""
        patch = dumping.dump_patch(self, defaults=False)
        for key in ("ready", "phase", "observedGeneration"):
            patch.pop(key, None)
        return patch
