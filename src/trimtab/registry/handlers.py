"""A declared handler, and the registry that collects them."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trimtab.conversion.converters import Converter
from trimtab.core.differ import Lists
from trimtab.core.errors import DeclarationError
from trimtab.core.paths import Keys, Path
from trimtab.core.resources import Selector
from trimtab.core.retries import RetryPolicy
from trimtab.registry.callees import Callee
from trimtab.schema.definitions import ResourceClass, crd_name_of, is_resource_class


class Role(enum.StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    RESUME = "resume"
    FIELD = "field"
    ITEM = "item"
    SUBHANDLER = "subhandler"
    RECONCILE = "reconcile"
    EVENT = "event"
    TIMER = "timer"
    DAEMON = "daemon"
    VALIDATE = "validate"
    MUTATE = "mutate"
    STARTUP = "startup"
    CLEANUP = "cleanup"


@dataclass(frozen=True, slots=True)
class Filters:
    """A test is a value to equal, PRESENT, ABSENT or a Callee. None is no test."""

    labels: Mapping[str, Any] = field(default_factory=dict)
    annotations: Mapping[str, Any] = field(default_factory=dict)
    when: Callee | None = None
    value: Any = None
    old: Any = None
    new: Any = None


@dataclass(frozen=True, slots=True)
class Timing:
    initial_delay: float | Callee | None = None
    interval: float | None = None
    sharp: bool = False
    idle: float | None = None
    cancellation_backoff: float | None = None
    cancellation_timeout: float | None = None


@dataclass(frozen=True, slots=True)
class Admission:
    operations: tuple[str, ...] = ()
    subresource: str | None = None
    persistent: bool | None = None
    side_effects: bool = False
    ignore_failures: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Handler:
    id: str
    role: Role
    callee: Callee
    selector: Selector | None
    # The class that it was declared for, if any.
    model: ResourceClass | None
    path: Path | None
    filters: Filters
    policy: RetryPolicy
    timing: Timing
    param: Any
    # The keys under `status` at which its result lands.
    result_at: Keys
    lists: Lists | None
    key: Keys
    # It runs only if what it watches differs from its baseline.
    needs_change: bool
    optional: bool
    deleted: bool
    admission: Admission
    owns: tuple[Selector, ...]
    watches: tuple[tuple[Selector, Callable[[Any], Any]], ...]

    @property
    def is_webhook(self) -> bool:
        return self.role in (Role.VALIDATE, Role.MUTATE)

    def __str__(self) -> str:
        nouns = {Role.TIMER: "Timer", Role.DAEMON: "Daemon", Role.RECONCILE: "Reconciler"}
        return f"{nouns.get(self.role, 'Handler')} {self.id!r}"


class OperatorRegistry:
    """The handlers of one operator, in the order of their declaration."""

    def __init__(self) -> None:
        self.handlers: list[Handler] = []
        # Each with whether the standard status is on for it.
        self.standard_statuses: list[tuple[Selector, bool]] = []
        # By their classes' group and kind or, if untyped, by the name of their CRD.
        self.converters: dict[str | tuple[str, str], Converter] = {}

    @property
    def has_webhooks(self) -> bool:
        return bool(self.converters) or any(it.is_webhook for it in self.handlers)

    def converters_by_crd(self) -> dict[str, Converter]:
        """Only once all classes are declared, since any of a kind's may say its plural."""
        found: dict[str, Converter] = {}
        for key, converter in self.converters.items():
            models = filter(is_resource_class, converter._models.values())
            name = key if isinstance(key, str) else crd_name_of(next(models))
            if found.setdefault(name, converter) is not converter:
                raise DeclarationError(
                    f"{name} has typed converters and an untyped one. Drop some."
                )
        return found


default_registry = OperatorRegistry()
