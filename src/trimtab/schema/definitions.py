"""What a resource's class keywords say, and the classes that have been declared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol, Self, TypedDict, TypeGuard

from trimtab.errors import DeclarationError
from trimtab.kube.names import check_group, check_kind, check_name, plural_of
from trimtab.kube.resources import Selector
from trimtab.schema.markers import Column, Rule, Scale
from trimtab.values.spelling import hint_for


class Keywords(TypedDict, total=False):
    group: str
    version: str
    kind: str
    plural: str
    scope: Literal["Namespaced", "Cluster"]
    short_names: Sequence[str]
    categories: Sequence[str]
    storage: bool
    served: bool
    deprecated: bool | str
    columns: Sequence[Column] | Mapping[str, str]
    scale: bool | Scale
    rules: Sequence[Rule]
    external: bool
    crd_patch: Mapping[str, Any]
    version_patch: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Definition:
    """One version of a kind. What is None is left to the other versions, or to the default."""

    group: str
    version: str
    kind: str
    plural: str | None
    scope: str | None
    short_names: tuple[str, ...]
    categories: tuple[str, ...]
    storage: bool | None
    served: bool
    deprecated: bool | str
    columns: tuple[Column, ...]
    scale: Scale | None
    # Someone else installs its CRD and keeps its status.
    external: bool
    # Merge patches of the CRD, and of this version's entry in it, for what no keyword says.
    crd_patch: Mapping[str, Any] = field(hash=False)
    version_patch: Mapping[str, Any] = field(hash=False)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def selector(self) -> Selector:
        return Selector(self.group, self.version, kind=self.kind)


class TypedResource(Protocol):
    """What Trimtab needs of a `CustomResource`. Naming that class would import pydantic."""

    __definition__: ClassVar[Definition | None]

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self: ...
    def to_body(self) -> dict[str, Any]: ...
    @classmethod
    def model_json_schema(
        cls, *, by_alias: bool, mode: Any, schema_generator: Any
    ) -> dict[str, Any]: ...
    @classmethod
    def _has_standard_status(cls) -> bool: ...


ResourceClass = type[TypedResource]

# In the order of declaration. Importing a module again replaces its classes.
declared: dict[tuple[str, ...], ResourceClass] = {}


def register(model: ResourceClass) -> None:
    definition = definition_of(model)
    key = (definition.group, definition.kind, definition.version, model.__qualname__)
    declared.pop(key, None)
    declared[key] = model


def is_resource_class(value: object) -> TypeGuard[ResourceClass]:
    return isinstance(value, type) and hasattr(value, "__definition__")


def definition_of(model: ResourceClass) -> Definition:
    if model.__definition__ is None:
        raise DeclarationError(
            f"{model.__name__} names no resource. Declare it as in `class {model.__name__}"
            "(trimtab.CustomResource, group='example.com', version='v1')`"
        )
    return model.__definition__


def has_standard_status(model: ResourceClass) -> bool:
    # The method is private so that users' models don't offer it. It is a method so that this
    # module need not import pydantic.
    return model._has_standard_status()  # noqa: SLF001


def versions_of(model: ResourceClass) -> dict[str, ResourceClass]:
    """The classes of its kind, by version. Of two for one version, the later counts."""
    own = definition_of(model)
    found = {key[2]: it for key, it in declared.items() if key[:2] == (own.group, own.kind)}
    return found | {own.version: model}


def crd_name_of(model: ResourceClass) -> str:
    own = definition_of(model)
    plurals = (definition_of(it).plural for it in versions_of(model).values())
    return f"{next(filter(None, plurals), plural_of(own.kind))}.{own.group}"


def own_kinds() -> list[dict[str, ResourceClass]]:
    """The versions of each kind whose CRD is this program's to make."""
    kinds: dict[tuple[str, ...], dict[str, ResourceClass]] = {}
    for (group, kind, version, _), model in declared.items():
        if definition_of(model).external:
            continue
        first = kinds.setdefault((group, kind), {}).setdefault(version, model)
        if first is not model:
            raise DeclarationError(
                f"{first.__name__} and {model.__name__} are both {kind} at {group}/{version}. "
                "Give one of them another version= or kind=."
            )
    return list(kinds.values())


def parse_keywords(class_name: str, given: Mapping[str, Any]) -> Definition:
    known = Keywords.__annotations__
    for name in given.keys() - known:
        hint = hint_for(name, known, shown_as="{}=")
        raise DeclarationError(f"there is no class keyword {name}=; {hint}")
    if "group" not in given or "version" not in given:
        raise DeclarationError("it needs both group= and version=, like 'example.com' and 'v1'")
    for name in ("storage", "served", "external"):
        if not isinstance(given.get(name, False), bool):
            raise DeclarationError(f"{name}= is True or False, not {given[name]!r}")
    if given.get("scope") not in (None, "Namespaced", "Cluster"):
        raise DeclarationError(f"scope= is 'Namespaced' or 'Cluster', not {given['scope']!r}")
    if not isinstance(deprecated := given.get("deprecated", False), bool | str):
        raise DeclarationError("deprecated= is True, or the warning that clients are to get")
    if not isinstance(scale := given.get("scale", False), bool | Scale):
        raise DeclarationError("scale= is True, or a trimtab.Scale that names the fields")
    plural = given.get("plural")
    return Definition(
        group=_group(given),
        version=check_name(given["version"], "version", "v1"),
        kind=check_kind(given.get("kind", class_name)),
        plural=None if plural is None else check_name(plural, "plural", "databases"),
        scope=given.get("scope"),
        short_names=_names(given, "short_names", "db"),
        categories=_names(given, "categories", "all"),
        storage=given.get("storage"),
        served=given.get("served", True),
        deprecated=deprecated,
        columns=_columns(given.get("columns", ())),
        scale=Scale() if scale is True else scale or None,
        external=given.get("external", False),
        crd_patch=_patch(given, "crd_patch"),
        version_patch=_patch(given, "version_patch"),
    )


def _group(given: Mapping[str, Any]) -> str:
    """Only a CRD's group needs a dot. That of Pods is empty, and that of Deployments is `apps`."""
    group = given["group"]
    if given.get("external") and (group == "" or (isinstance(group, str) and "." not in group)):
        return group and check_name(group, "group", "apps")
    return check_group(group)


def _names(given: Mapping[str, Any], keyword: str, example: str) -> tuple[str, ...]:
    names = given.get(keyword, ())
    if not isinstance(names, list | tuple):
        raise DeclarationError(f"{keyword}= is a list, like [{example!r}]")
    return tuple(check_name(name, f"name in {keyword}=", example) for name in names)


def _patch(given: Mapping[str, Any], keyword: str) -> Mapping[str, Any]:
    if not isinstance(patch := given.get(keyword, {}), dict):
        raise DeclarationError(f"{keyword}= is a dict, which is applied as a merge patch")
    if patch and given.get("external"):
        raise DeclarationError(f"{keyword}= has no effect with external=True, so drop one of them")
    return patch


def _columns(columns: Any) -> tuple[Column, ...]:
    if isinstance(columns, Mapping):
        return tuple(Column(name, path) for name, path in columns.items())
    if not isinstance(columns, list | tuple) or not all(isinstance(it, Column) for it in columns):
        raise DeclarationError(
            "columns= is a mapping like {'Size': 'spec.size'}, or a list of trimtab.Column"
        )
    return tuple(columns)
